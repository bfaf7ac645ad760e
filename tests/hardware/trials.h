// Runs full grids for a time: $SLUICE_CASE_MS milliseconds for each case, by default 2000.
#ifndef TESTS_HARDWARE_TRIALS_H
#define TESTS_HARDWARE_TRIALS_H

#include <climits>

#include "tests/hardware/kernels/tally.h"
#include "tests/support/cluster.h"

// The most trials in a batch that launches each. The host then never waits for room in a queue.
constexpr sl_u32 kMostQueued = 128;

// Every GPU, and at least two ranks; or four ranks in loopback.
Cluster WholeMachine(Link link);

// The most blocks that are resident on every rank. It loads the kernel.
template <class Args>
unsigned FullGrid(const Cluster &cluster, Kernel<Args> kernel, unsigned threads) {
  unsigned blocks = INT_MAX;
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    blocks = cluster.Fit(rank, kernel, blocks, threads).blocks.x;
  }
  return blocks;
}

// Queues `size` trials on every rank, which adds to its own tally.
using Batch = std::function<void(sl_u32 size, const std::vector<Tally *> &tallies)>;

// Runs a batch of `least` trials, and then ever larger ones up to `most`, until the time is up or
// one has gone wrong. Prints the tally, and expects that nothing was wrong.
void RunTrials(const Cluster &cluster, unsigned threads, sl_u32 least, sl_u32 most,
               const Batch &batch);

#endif
