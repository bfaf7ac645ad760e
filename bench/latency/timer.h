// Checks a call, and times it as the nodes of a CUDA graph on every rank.
#ifndef BENCH_LATENCY_TIMER_H
#define BENCH_LATENCY_TIMER_H

#include <vector>

#include "bench/harness/call.h"
#include "bench/harness/harness.h"
#include "bench/kernels/probes.h"

namespace bench {

struct Outcome {
  std::vector<double> microseconds;  // for one operation, in each replay, on the slowest rank
  size_t wrong = 0;
  bool held = true;  // the ranks were held back until all were queued, in every replay
};

class Timer {
 public:
  Timer(Harness &harness, size_t warm_ups, size_t replays);
  ~Timer();
  Timer(const Timer &) = delete;
  Timer &operator=(const Timer &) = delete;

  // Runs the call once on corrupt input, and then replays a graph of `calls` calls on clean input.
  // Both results are checked. The simulator's time is virtual, so there it returns no times.
  Outcome Measure(Call &call, size_t calls);

 private:
  struct Rank {
    cudaEvent_t begin, end;
    cudaGraphExec_t graph;  // null if the call does not involve the rank
  };

  void Capture(Call &call, size_t calls);
  void Queue(int rank) const;
  double ReplayMicroseconds(bool *held);

  Harness &harness_;
  size_t warm_ups_, replays_;
  std::vector<Rank> ranks_;
  StartSignal *signal_ = nullptr;
  unsigned ticket_ = 0;
};

}  // namespace bench

#endif
