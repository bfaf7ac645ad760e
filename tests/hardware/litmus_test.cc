// Whether this machine keeps the assumptions beyond PTX. A case's name starts with their number.
#include "tests/hardware/kernels/litmus.h"

#include "tests/hardware/trials.h"
#include "tests/support/user_window.h"
#include "tests/support/values.h"

namespace {

constexpr unsigned kThreads = 128;

// Of a batch. Slots are first reused in the third trial, and a float counts the last exactly.
constexpr sl_u32 kLeastTrials = 3, kMostTrials = 1 << 16;

class Assumption : public testing::TestWithParam<Link> {
 protected:
  // A kernel runs all the trials of a batch. If it has one before it, each trial launches both.
  static void Try(Kernel<Litmus> kernel, Kernel<Litmus> before = nullptr, bool early = false) {
    Cluster cluster = WholeMachine(GetParam());
    unsigned blocks = FullGrid(cluster, kernel, kThreads);
    if (before != nullptr) blocks = std::min(blocks, FullGrid(cluster, before, kThreads));
    const Shape shape = {blocks / 2 * 2, kThreads};
    const unsigned threads = shape.blocks.x * kThreads;
    const size_t bytes = sizeof(sl_pack) * threads * (kLitmusRows + cluster.ranks());
    UserWindow window(cluster, bytes);
    std::vector<sl_window> views(cluster.ranks());
    for (int rank = 0; rank < cluster.ranks(); rank++) views[rank] = window.View(rank, 0);

    auto batch = [&](sl_u32 trials, const std::vector<Tally *> &tallies) {
      for (int rank = 0; rank < cluster.ranks(); rank++) {
        cluster.Use(rank);
        char *own = views[rank].base + (rank * views[rank].stride);
        Must(cudaMemsetAsync(own, 0, bytes, cluster.stream(rank)));
      }
      cluster.Wait();
      for (sl_u32 n = before != nullptr ? 1 : trials; n <= trials; n++) {
        for (int rank = 0; rank < cluster.ranks(); rank++) {
          Litmus args = {views[rank], n, tallies[rank]};
          if (before != nullptr) cluster.Launch(rank, before, shape, args);
          cluster.Launch(rank, kernel, shape, args, nullptr, early);
        }
      }
    };
    RunTrials(cluster, threads, kLeastTrials, before != nullptr ? kMostQueued : kMostTrials, batch);
  }
};

// For the assumptions that concern no multicast access.
class UnicastAssumption : public Assumption {};

TEST_P(UnicastAssumption, 1AStoreWaitsForTheLoadThatItDependsOn) { Try(DependentStoreKernel()); }

TEST_P(Assumption, 2WritesLandBeforeTheNextKernel) { Try(NextKernel(), WriteKernel()); }

TEST_P(Assumption, 2WritesLandBeforeThePdlWaitReturns) {
  NeedPdl();
  Try(NextKernel(), WriteKernel(), true);
}

TEST_P(Assumption, 3APackTearsOnlyIntoHalves) { Try(TearingKernel()); }

TEST_P(Assumption, 4AGpuFenceLandsLocalStores) {
  if (GetParam() == Link::kLoopback) Skip("PTX promises this within one GPU");
  Try(OverwriteKernel());
}

TEST_P(UnicastAssumption, 5AWarpsAtomicsOnALineLandTogether) {
  NeedPdl();  // vector atomics came with it
  Try(WarpAtomicsKernel());
}

INSTANTIATE_TEST_SUITE_P(, Assumption, testing::ValuesIn(kLinks), ByName());
INSTANTIATE_TEST_SUITE_P(, UnicastAssumption, testing::Values(Link::kUnicast, Link::kLoopback),
                         ByName());

}  // namespace
