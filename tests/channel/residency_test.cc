// A grid from sl_grid waits only for blocks that can run.
#include "tests/channel/kernels/reduce_call.h"

namespace {

constexpr unsigned kThreads = 128;

using Residency = LinkAndWireTest;

// Each rank starts with a different one of two channels, whose kernel holds half of its share of
// the multiprocessors until the other rank's second kernel has run in the half that is left.
TEST_P(Residency, AGridForHalfTheMultiprocessorsFinishesWhileTheOtherHalfIsHeld) {
  Cluster cluster(link(), 2);
  cluster.Use(0);
  unsigned blocks = 0;
  Must(sl_grid(reinterpret_cast<const void *>(ReduceKernel(wire())), kThreads, 0, ~sl_u32{0},
               2 * cluster.get()->sharers, &blocks));
  Reduction reduction((2 * blocks * kThreads) + 1);  // more than a thread each would let fit
  reduction.threads = kThreads;
  reduction.blocks = blocks;

  TestChannel first(cluster, wire(), reduction.packs);
  TestChannel second(cluster, wire(), reduction.packs);
  const std::array<ReduceCall, 2> calls = {ReduceCall(first, reduction),
                                           ReduceCall(second, reduction)};
  std::vector<Stream> others = cluster.MakeStreams();

  for (int rank : {0, 1}) calls[rank].Launch(rank);
  for (int rank : {0, 1}) ExpectWaiting(first, rank);
  for (int rank : {0, 1}) calls[1 - rank].Launch(rank, others[rank].get());
  cluster.Wait();
  for (const Stream &stream : others) Must(cudaStreamSynchronize(stream.get()));
  for (const ReduceCall &call : calls) EXPECT_TRUE(call.Right());
}

INSTANTIATE_TEST_SUITE_P(, Residency, LinkAndWireTest::Params(), ByName());

}  // namespace
