// Each call gets its own data, whatever calls, replays and epochs came before it.
#include "tests/channel/kernels/reduce_graph.h"
#include "tests/support/runs.h"

namespace {

class Reuse : public LinkAndWireTest {
 protected:
  // The ranks take turns to pause, each for as long as the other takes to queue seven calls.
  static void ExpectEveryRunOfFiveSummed(bool in_place) {
    const std::array<sl_u32, 3> sizes = {0, 1, 64};
    const std::array<unsigned, 4> threads = {32, 33, 7, 64};
    constexpr size_t kPause = 7;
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

    for (size_t first = 0; first < calls.size(); first += kPause) {
      int paused = static_cast<int>(first % 2);
      for (int rank : {1 - paused, paused}) {
        for (size_t i = first; i < std::min(first + kPause, calls.size()); i++) {
          calls[i].Launch(rank);
        }
        cudaError_t progress = cudaStreamQuery(channel.cluster().stream(rank));
        if (progress != cudaErrorNotReady) Must(progress);
      }
    }
    channel.cluster().Wait();
    for (size_t i = 0; i < calls.size(); i++) ASSERT_TRUE(calls[i].Summed()) << "call " << i;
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
  std::vector<ReduceCall> small;
  while (small.size() < kSmallRounds) small.emplace_back(channel, Reduction(1));

  before.LaunchAll();
  channel.cluster().Wait();
  SetEpochs(channel, 1, 0 - kSmallRounds);
  for (const ReduceCall &call : small) call.LaunchAll();
  channel.cluster().Wait();
  after.Launch(0);
  ExpectWaiting(channel, 0);
  after.Launch(1);
  channel.cluster().Wait();

  EXPECT_TRUE(before.Summed());
  for (const ReduceCall &call : small) EXPECT_TRUE(call.Summed());
  EXPECT_TRUE(after.Summed());
}

INSTANTIATE_TEST_SUITE_P(, Reuse, LinkAndWireTest::Params(), ByName());

}  // namespace
