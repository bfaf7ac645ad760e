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

std::vector<ReduceCall> Calls(const TestChannel &channel) {
  Reduction reduction(kLanes * kRounds);
  reduction.threads = kLanes;
  return CallsFor<ReduceCall>(channel, std::vector(kLaunches, reduction));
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
  std::vector<ReduceCall> later = ReduceCalls(channel, {kLanes * kRounds});
  ExpectADeathIsSurvived(channel, Calls(channel), later);
}

TEST_P(FaultInjection, AStallChangesNoResult) {
  const TestChannel &channel = Open();
  RunAndCheck(channel, Calls(channel));
}

INSTANTIATE_TEST_SUITE_P(, FaultInjection,
                         testing::Combine(testing::Values(Link::kMulticast, Link::kUnicast),
                                          testing::Values(SL_SENTINEL, SL_LL)),
                         ByName());

}  // namespace
