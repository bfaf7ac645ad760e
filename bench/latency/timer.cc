#include "bench/latency/timer.h"

#include <algorithm>

#include "samples/cli/lib/require.h"

namespace bench {

Timer::Timer(Harness &harness, size_t warm_ups, size_t replays)
    : harness_(harness), warm_ups_(warm_ups), replays_(replays), ranks_(harness.ranks()) {
  check_cuda(cudaHostAlloc(reinterpret_cast<void **>(&signal_), sizeof *signal_,
                           cudaHostAllocMapped | cudaHostAllocPortable));
  *signal_ = {};
  harness.Resident(Probes().start, {1, 1});
  for (int r = 0; r < harness.ranks(); r++) {
    harness.Use(r);
    check_cuda(cudaEventCreate(&ranks_[r].begin));
    check_cuda(cudaEventCreate(&ranks_[r].end));
  }
}

Timer::~Timer() {
  for (const Rank &rank : ranks_) {
    check_cuda(cudaEventDestroy(rank.begin));
    check_cuda(cudaEventDestroy(rank.end));
  }
  check_cuda(cudaFreeHost(signal_));
}

// All ranks capture at once, because NCCL takes their calls as a group.
void Timer::Capture(Call &call, size_t calls) {
  std::vector<int> involved;
  for (int r = 0; r < harness_.ranks(); r++) {
    if (call.Involves(r)) involved.push_back(r);
  }
  for (int r : involved) {
    check_cuda(cudaStreamBeginCapture(harness_.Use(r), cudaStreamCaptureModeRelaxed));
  }
  for (size_t i = 0; i < calls; i++) call.Enqueue();
  std::vector<cudaGraph_t> graphs(ranks_.size());
  for (int r : involved) check_cuda(cudaStreamEndCapture(harness_.Use(r), &graphs[r]));
  for (int r : involved) {
    cudaStream_t stream = harness_.Use(r);
    check_cuda(cudaGraphInstantiate(&ranks_[r].graph, graphs[r], 0));
    check_cuda(cudaGraphDestroy(graphs[r]));
    check_cuda(cudaGraphUpload(ranks_[r].graph, stream));
  }
  harness_.Finish();
}

// One thread launches the ranks in turn, so a kernel holds each back until all are queued. Without
// it the first rank's time would include its wait for the last one's launch.
double Timer::ReplayMicroseconds() {
  const std::vector<sl_channel> &channels = harness_.Channel(SL_SENTINEL, true);
  ticket_++;
  for (int r = 0; r < harness_.ranks(); r++) {
    harness_.Launch(r, Probes().start, {1, 1}, channels[r], signal_, ticket_);
  }
  for (int r = 0; r < harness_.ranks(); r++) {
    if (ranks_[r].graph == nullptr) continue;
    cudaStream_t stream = harness_.Use(r);
    check_cuda(cudaEventRecord(ranks_[r].begin, stream));
    check_cuda(cudaGraphLaunch(ranks_[r].graph, stream));
    check_cuda(cudaEventRecord(ranks_[r].end, stream));
  }
  __atomic_store_n(&signal_->ticket, ticket_, __ATOMIC_RELEASE);
  harness_.Finish();
  require(__atomic_load_n(&signal_->expired, __ATOMIC_ACQUIRE) == 0,
          "the host took seconds to queue a replay, so the ranks did not start together: lower -n, "
          "and do not serialise launches with a profiler or CUDA_LAUNCH_BLOCKING");

  float slowest = 0;
  for (int r = 0; r < harness_.ranks(); r++) {
    if (ranks_[r].graph == nullptr) continue;
    float milliseconds = 0;
    harness_.Use(r);
    check_cuda(cudaEventElapsedTime(&milliseconds, ranks_[r].begin, ranks_[r].end));
    slowest = std::max(slowest, milliseconds);
  }
  return 1e3 * slowest;
}

Outcome Timer::Measure(Call &call, size_t calls) {
  call.Prepare(true);
  call.Enqueue();  // also lets NCCL connect, which it would otherwise do during the capture
  harness_.Finish();
  Outcome outcome{{}, call.CountWrong(1)};

  call.Prepare(false);
  Capture(call, calls);
  for (size_t replay = 0; replay < warm_ups_ + replays_; replay++) {
    double each = ReplayMicroseconds() / static_cast<double>(calls);
    if (replay >= warm_ups_ && !harness_.simulated()) outcome.microseconds.push_back(each);
  }
  for (Rank &rank : ranks_) {
    if (rank.graph != nullptr) check_cuda(cudaGraphExecDestroy(rank.graph));
    rank.graph = nullptr;
  }
  outcome.wrong += call.CountWrong(calls * (warm_ups_ + replays_));
  return outcome;
}

}  // namespace bench
