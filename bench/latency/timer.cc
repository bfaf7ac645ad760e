#include "bench/latency/timer.h"

#include <algorithm>
#include <chrono>
#include <future>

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

void Timer::Queue(int rank) const {
  cudaStream_t stream = harness_.Use(rank);
  check_cuda(cudaEventRecord(ranks_[rank].begin, stream));
  check_cuda(cudaGraphLaunch(ranks_[rank].graph, stream));
  check_cuda(cudaEventRecord(ranks_[rank].end, stream));
}

// A kernel holds each rank back until all are queued, or the first one's time would include its
// wait for the last one's launch. But NCCL warns that cudaGraphLaunch may block until its GPU makes
// progress. So each rank has a thread, and a launch that blocks ends the holding back.
double Timer::ReplayMicroseconds(bool *held) {
  constexpr std::chrono::milliseconds kLongestHold(500);
  const std::vector<sl_channel> &channels = harness_.Channel(SL_SENTINEL, true);
  ticket_++;
  for (int r = 0; r < harness_.ranks(); r++) {
    harness_.Launch(r, Probes().start, {1, 1}, channels[r], signal_, ticket_);
  }
  std::vector<std::future<void>> queued;
  for (int r = 0; r < harness_.ranks(); r++) {
    if (ranks_[r].graph != nullptr)
      queued.push_back(std::async(std::launch::async, &Timer::Queue, this, r));
  }
  auto deadline = std::chrono::steady_clock::now() + kLongestHold;
  for (const std::future<void> &rank : queued) {
    *held = *held && rank.wait_until(deadline) == std::future_status::ready;
  }
  __atomic_store_n(&signal_->ticket, ticket_, __ATOMIC_RELEASE);
  for (std::future<void> &rank : queued) rank.get();
  harness_.Finish();
  require(__atomic_load_n(&signal_->expired, __ATOMIC_ACQUIRE) == 0,
          "the host took seconds to queue a replay, so the ranks did not start together: "
          "do not serialise launches with a profiler or CUDA_LAUNCH_BLOCKING");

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
    double each = ReplayMicroseconds(&outcome.held) / static_cast<double>(calls * call.Repeats());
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
