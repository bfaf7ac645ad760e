// The benchmark's checks notice wrong results.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <atomic>

#include "bench/harness/all_reduce.h"
#include "bench/latency/layers.h"
#include "bench/latency/timer.h"

static std::atomic<bool> launches_block;

// Stands before the runtime's own, and can block until the graph has run, as NCCL warns it may.
extern "C" cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  auto *launch = reinterpret_cast<decltype(&cudaGraphLaunch)>(dlsym(RTLD_NEXT, "cudaGraphLaunch"));
  cudaError_t result = launch(graphExec, stream);
  return result == cudaSuccess && launches_block ? cudaStreamSynchronize(stream) : result;
}

namespace bench {
namespace {

constexpr int kRanks = 2;

// Does its work the first time, and then no more.
class RunsOnce : public Call {
 public:
  explicit RunsOnce(Call &call) : call_(call) {}
  void Prepare(bool corrupt) override { call_.Prepare(corrupt); }
  void Enqueue() override {
    if (queued_++ == 0) call_.Enqueue();
  }
  size_t CountWrong(size_t runs) override { return call_.CountWrong(runs); }

 private:
  Call &call_;
  int queued_ = 0;
};

class Calls : public testing::Test {
 protected:
  void SetUp() override {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) GTEST_SKIP() << "there is no GPU";
    harness_ = std::make_unique<Harness>(kRanks, kTokenBytes);
    memory_ = std::make_unique<Symmetric>(*harness_);
  }

  std::unique_ptr<Call> Sum(const Contender &contender, size_t bytes) {
    return MakeAllReduce(*harness_, *memory_, contender, BestKernel(contender, kRanks), bytes);
  }

  // A right result does not pass for that of the next input.
  void ExpectRightAndThenWrong(Call &call, size_t values) {
    call.Prepare(true);
    call.Enqueue();
    harness_->Finish();
    EXPECT_EQ(call.CountWrong(1), 0U);
    call.Prepare(true);
    EXPECT_EQ(call.CountWrong(1), kRanks * values);
  }

  std::unique_ptr<Harness> harness_;
  std::unique_ptr<Symmetric> memory_;
};

TEST_F(Calls, EveryValueOfAnAllReduceIsChecked) {
  for (const Contender &contender : Contenders()) {
    if (!WhyUnsupported(contender, *harness_, *memory_).empty() || contender.Is(kAddsInAnyOrder))
      continue;
    SCOPED_TRACE(contender.name);
    size_t bytes = contender.family == Family::kBare ? 1024 : 48;  // it takes whole blocks
    size_t counters = contender.Is(kHasTelemetry) ? kRanks + 2 : 0;
    ExpectRightAndThenWrong(*Sum(contender, bytes),
                            bytes / sl_type_bytes(contender.type()) + counters);
  }
}

TEST_F(Calls, EveryValueOfALayerIsChecked) {
  ExpectRightAndThenWrong(*MakeNorm(*harness_, kTokenBytes, true), size_t{2} * kHidden);
  ExpectRightAndThenWrong(*MakeNorm(*harness_, kTokenBytes, false), size_t{2} * kHidden);
  ExpectRightAndThenWrong(*MakeMoe(*harness_, kTokenBytes), kHidden);
}

TEST_F(Calls, TheTimerChecksTheReplaysAndTimesOnlyRealOnes) {
  Timer timer(*harness_, 1, 2);
  std::unique_ptr<Call> call = Sum(Contenders().front(), 48);
  Outcome outcome = timer.Measure(*call, 3);
  EXPECT_EQ(outcome.wrong, 0U);
  EXPECT_EQ(outcome.microseconds.size(), harness_->simulated() ? 0U : 2U);
  RunsOnce lazy(*call);
  EXPECT_EQ(timer.Measure(lazy, 3).wrong, kRanks * 24U);
}

TEST_F(Calls, AGraphLaunchThatBlocksHoldsUpNoOtherRankAndIsReported) {
  Timer timer(*harness_, 0, 2);
  std::unique_ptr<Call> call = Sum(Contenders().front(), 48);
  EXPECT_TRUE(timer.Measure(*call, 1).held);
  launches_block = true;
  Outcome outcome = timer.Measure(*call, 1);
  launches_block = false;
  EXPECT_EQ(outcome.wrong, 0U);
  EXPECT_FALSE(outcome.held);
}

}  // namespace
}  // namespace bench
