// What the others see when a GPU dies or stalls in the middle of its work.
//
// fault_injection_test.py runs one of these in each process, under the simulator's --die or
// --stall. It knows how many packs a rank sends.
#include "tests/channel/kernels/reduce_call.h"

namespace {

constexpr sl_u32 kLanes = 2;
constexpr sl_u32 kRounds = 3;
constexpr size_t kLaunches = 2;
constexpr sl_u32 kDeadlineMs = 2000;

std::vector<ReduceCall> LaunchEverywhere(const TestChannel &channel) {
  Reduction reduction(kLanes * kRounds);
  reduction.threads = kLanes;
  std::vector<ReduceCall> calls;
  while (calls.size() < kLaunches) calls.emplace_back(channel, reduction);
  for (const ReduceCall &call : calls) call.LaunchAll();
  return calls;
}

class FaultInjection : public LinkAndWireTest {
 protected:
  // A rank on every GPU. It is never destroyed, which a dead GPU would not allow.
  static const TestChannel &Open() {
    static const TestChannel *channel = nullptr;
    channel = new TestChannel(Exactly(UpTo(SL_MAX_RANKS, link()), kLanes, kDeadlineMs));
    return *channel;
  }
};

TEST_P(FaultInjection, ADeadRankIsNamedNoPartialSumSucceedsAndTheRestGoOn) {
  const TestChannel &channel = Open();
  ReduceCall afterwards(channel, Reduction(kLanes * kRounds));
  std::vector<ReduceCall> calls = LaunchEverywhere(channel);
  std::vector<int> dead = WaitAndFindDead(channel.cluster());
  ASSERT_EQ(dead.size(), 1U);

  std::vector<int> survivors = AllBut(channel, dead);
  bool named = false;
  for (int rank : survivors) {
    sl_fault fault = channel.Fault(rank);
    named |= Contains(fault.missing, dead[0]);
    sl_status worst = SL_OK;
    for (const ReduceCall &call : calls) {
      EXPECT_TRUE(call.SuccessesAreSums(rank, FirstRanks(channel.ranks())));
      for (sl_status status : call.Statuses(rank)) worst = std::max(worst, status);
    }
    EXPECT_LE(worst, SL_TIMEOUT);
    EXPECT_EQ(fault.status, worst) << "the host and the kernels of rank " << rank << " disagree";
  }
  EXPECT_TRUE(named);

  ResetTo(channel, survivors);
  afterwards.LaunchOn(survivors);
  EXPECT_EQ(WaitAndFindDead(channel.cluster()), dead);
  EXPECT_TRUE(afterwards.Summed(survivors));
}

TEST_P(FaultInjection, AStallChangesNoResult) {
  const TestChannel &channel = Open();
  std::vector<ReduceCall> calls = LaunchEverywhere(channel);
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (const ReduceCall &call : calls) EXPECT_TRUE(call.Summed());
}

INSTANTIATE_TEST_SUITE_P(, FaultInjection,
                         testing::Combine(testing::Values(Link::kMulticast, Link::kUnicast),
                                          testing::Values(SL_SENTINEL, SL_LL)),
                         ByName());

}  // namespace
