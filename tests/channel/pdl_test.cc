// A kernel that starts early, and waits for the one before it ahead of sl_begin, sees all that it
// wrote.
#include "tests/channel/kernels/reduce_call.h"

namespace {

constexpr sl_u32 kPacks = 6;

class DependentLaunch : public LinkAndWireTest {
 protected:
  void SetUp() override {
    UseFirstGpu();
    int major = 0;
    Must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    if (major < 9) Skip("needs sm_90");
  }

  static void LaunchEarly(const TestChannel &channel, int rank, Shape shape, Reduce args) {
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {
        shape.blocks, shape.threads, 0, channel.cluster().stream(rank), &early, 1};
    void *parameter = &args;
    channel.cluster().Use(rank);
    Must(cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(ReduceKernel(wire())),
                             &parameter));
  }

  // The call's input reaches the consumer only through a producer.
  static testing::AssertionResult SumsWhatIsProduced(bool waits) {
    TestChannel channel = AtMost(2, kPacks);
    const Cluster &cluster = channel.cluster();
    ReduceCall call(channel, Reduction(kPacks));
    std::vector<DeviceArray<sl_pack>> produced;
    for (int rank = 0; rank < channel.ranks(); rank++) {
      cluster.Fit(rank, ProduceKernel(), 1, kPacks);
      produced.emplace_back(kPacks);
    }
    for (int rank = 0; rank < channel.ranks(); rank++) {
      Reduce args = call.Args(rank);
      cluster.Launch(rank, ProduceKernel(), {1, kPacks}, {args.in, produced[rank].get(), kPacks});
      args.in = produced[rank].get();
      args.dependent = waits;
      LaunchEarly(channel, rank, call.shape(rank), args);
    }
    cluster.Wait();
    return call.Summed();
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
  std::vector<ReduceCall> calls;
  while (calls.size() < 8) calls.emplace_back(channel, Reduction(kPacks));
  for (const ReduceCall &call : calls) {
    for (int rank = 0; rank < channel.ranks(); rank++) {
      Reduce args = call.Args(rank);
      args.dependent = true;
      LaunchEarly(channel, rank, call.shape(rank), args);
    }
  }
  channel.cluster().Wait();
  for (const ReduceCall &call : calls) EXPECT_TRUE(call.Summed());
}

INSTANTIATE_TEST_SUITE_P(, DependentLaunch, LinkAndWireTest::Params(), ByName());

}  // namespace
