// Each call gets its own data, whatever calls, replays and epochs came before it.
#include "tests/channel/kernels/reduce_call.h"
#include "tests/support/runs.h"

namespace {

class Reuse : public LinkAndWireTest {
 protected:
  static void ExpectEveryRunOfFiveSummed(bool in_place) {
    const std::array<sl_u32, 3> sizes = {0, 1, 64};
    const std::array<unsigned, 4> threads = {32, 33, 7, 64};
    TestChannel channel = Exactly(2, 64);
    std::vector<ReduceCall> calls;
    for (int digit : EveryRunOfFive()) {
      Reduction reduction(sizes[digit]);
      reduction.in_place = in_place;
      reduction.threads = threads[Hash(calls.size()) % threads.size()];
      reduction.blocks = 1 + (calls.size() % 3);
      calls.emplace_back(channel, reduction);
    }
    ASSERT_EQ(calls.size(), 243U + 4);

    LaunchWhileARankPauses(calls);
    ExpectAllRight(channel, calls);
  }
};

TEST_P(Reuse, EveryRunOfFiveSizesSumsInPlaceWhileARankPauses) { ExpectEveryRunOfFiveSummed(true); }

TEST_P(Reuse, EveryRunOfFiveSizesSumsOutOfPlaceWhileARankPauses) {
  ExpectEveryRunOfFiveSummed(false);
}

// Every lane but the first keeps tag 0 in a slot while the first lane's epoch comes round to 0.
TEST_P(Reuse, ALateSendersOldPacksAreNotAcceptedWhenTheirTagRecurs) {
  constexpr sl_u32 kLanes = 40;
  constexpr sl_u32 kSmallRounds = 4;
  TestChannel channel = Exactly(2, kLanes);
  Reduction wide(kLanes);
  wide.threads = kLanes;
  ReduceCall before(channel, wide);
  ReduceCall after(channel, wide);
  std::vector<ReduceCall> small = ReduceCalls(channel, std::vector(kSmallRounds, 1U));

  before.RunAll();
  SetEpochs(channel, 1, 0 - kSmallRounds);
  RunAndCheck(channel, small);
  after.Launch(0);
  ExpectWaiting(channel, 0);
  after.RunOn({1});

  EXPECT_TRUE(before.Right());
  for (const ReduceCall &call : small) EXPECT_TRUE(call.Right());
  EXPECT_TRUE(after.Right());
}

INSTANTIATE_TEST_SUITE_P(, Reuse, LinkAndWireTest::Params(), ByName());

}  // namespace
