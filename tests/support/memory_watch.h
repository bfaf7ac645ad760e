// Tells whether device memory was left allocated. Another process on a GPU would confuse it.
#ifndef TESTS_SUPPORT_MEMORY_WATCH_H
#define TESTS_SUPPORT_MEMORY_WATCH_H

#include "tests/support/cluster.h"

inline std::vector<size_t> FreeMemory(const Cluster &cluster) {
  std::vector<size_t> available(cluster.ranks());
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    size_t total = 0;
    cluster.Use(rank);
    Must(cudaMemGetInfo(&available[rank], &total));
  }
  return available;
}

// Runs body twice. Only the second run counts: in the first, CUDA and NCCL may set up for good.
inline void ExpectNothingStaysAllocated(const Cluster &cluster, const std::function<void()> &body) {
  body();
  std::vector<size_t> before = FreeMemory(cluster);
  body();
  EXPECT_EQ(FreeMemory(cluster), before) << "free bytes by rank";
}

#endif
