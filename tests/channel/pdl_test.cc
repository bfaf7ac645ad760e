// A kernel that starts early, and waits for the one before it ahead of sl_begin, sees all that it
// wrote.
#include "tests/channel/kernels/reduce_call.h"

namespace {

constexpr sl_u32 kPacks = 6;

void LaunchEarly(const ReduceCall &call, int rank, bool waits) {
  Reduce args = call.args(rank);
  args.dependent = waits;
  call.LaunchWith(rank, args, nullptr, /*early=*/true);
}

class DependentLaunch : public LinkAndWireTest {
 protected:
  void SetUp() override { NeedPdl(); }

  // The call's input reaches the consumer only through a producer.
  static testing::AssertionResult SumsWhatIsProduced(bool waits) {
    TestChannel channel = AtMost(2, kPacks);
    ReduceCall call(channel, Reduction(kPacks));
    KernelCall producer(channel, ProduceKernel());
    for (int rank : call.everyone()) {
      producer.Prepare(rank, 1, kPacks);
      producer.args(rank) = {call.args(rank).in, producer.BlankArray<sl_pack>(kPacks), kPacks};
      call.args(rank).in = producer.args(rank).to;
    }
    for (int rank : call.everyone()) {
      producer.Launch(rank);
      LaunchEarly(call, rank, waits);
    }
    channel.cluster().Wait();
    return call.Right();
  }
};

TEST_P(DependentLaunch, AConsumerSeesWhatAProducerWritesAfterItsTrigger) {
  for (int attempt = 0; attempt < 3; attempt++) EXPECT_TRUE(SumsWhatIsProduced(true));
}

// Shows that the test above can fail. Only the simulator is sure to start a consumer early.
TEST_P(DependentLaunch, DISABLED_AConsumerThatDoesNotWaitMissesIt) {
  int attempt = 0;
  while (attempt < 20 && SumsWhatIsProduced(false)) attempt++;
  EXPECT_LT(attempt, 20);
}

TEST_P(DependentLaunch, CallsThatTriggerAtOnceEachGetTheirOwnEpoch) {
  TestChannel channel = AtMost(2, 4);
  std::vector<ReduceCall> calls = ReduceCalls(channel, std::vector(8, kPacks));
  for (const ReduceCall &call : calls) {
    for (int rank : call.everyone()) LaunchEarly(call, rank, true);
  }
  ExpectAllRight(channel, calls);
}

INSTANTIATE_TEST_SUITE_P(, DependentLaunch, LinkAndWireTest::Params(), ByName());

}  // namespace
