// Reductions captured once in a graph on each rank, and replayed on other calls' values.
#ifndef TESTS_CHANNEL_KERNELS_REDUCE_GRAPH_H
#define TESTS_CHANNEL_KERNELS_REDUCE_GRAPH_H

#include "tests/channel/kernels/reduce_call.h"

class ReduceGraph {
 public:
  // Captures a call for each of these sizes, in packs.
  ReduceGraph(const TestChannel &channel, std::vector<sl_u32> sizes);

  // Calls of the graph's sizes, with values of their own.
  std::vector<ReduceCall> FreshCalls() const;

  // Queues on each rank: a copy of the calls' inputs, the graph, and a copy of its results back.
  void Replay(const std::vector<ReduceCall> &calls, const std::vector<int> &ranks) const;

 private:
  void Copy(int rank, void *to, const void *from, size_t bytes) const;

  const TestChannel *channel_;
  std::vector<sl_u32> sizes_;
  std::vector<ReduceCall> captured_;
  std::vector<Graph> graphs_;
};

#endif
