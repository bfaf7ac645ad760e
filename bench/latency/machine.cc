#include "bench/latency/machine.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "bench/kernels/kernels.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

constexpr size_t kProbeCalls = 4;  // each is far longer than its launch

class Empty : public Call {
 public:
  explicit Empty(Stage &stage) : stage_(stage) { stage.Resident(Probes().empty, {1, 1}); }
  void Prepare(bool) override {}
  void Enqueue() override {
    for (int r = 0; r < stage_.ranks(); r++) stage_.Launch(r, Probes().empty, {1, 1});
  }
  size_t CountWrong(size_t) override { return 0; }

 private:
  Stage &stage_;
};

// Dependent loads round a ring of lines that stays in L2.
class Chase : public Call {
 public:
  Chase(Stage &stage, unsigned steps)
      : stage_(stage),
        steps_(steps),
        ring_(stage.Allocate(0, kLines * kLineBytes)),
        last_(stage.Allocate(0, sizeof(char *))) {
    std::vector<char *> words(kLines * kWords);
    for (size_t step = 0; step < kLines; step++) words[Line(step) * kWords] = Address(step + 1);
    stage.Upload(0, ring_.get(), words);
  }
  void Prepare(bool) override { stage_.Fill(0, last_.get(), 0, sizeof(char *)); }
  void Enqueue() override {
    stage_.Launch(0, Probes().chase, {1, 1}, Address(0), steps_, last_.get());
  }
  size_t CountWrong(size_t) override {
    return stage_.Download<char *>(0, last_.get(), 1)[0] != Address(steps_);
  }
  bool Involves(int rank) const override { return rank == 0; }

 private:
  static constexpr size_t kLines = 1024, kWords = kLineBytes / sizeof(char *);
  static size_t Line(size_t step) { return step * 389 % kLines; }  // odd, so it visits them all
  char *Address(size_t step) const { return ring_.get() + Line(step) * kLineBytes; }

  Stage &stage_;
  unsigned steps_;
  DeviceMemory ring_, last_;
};

// Between ranks 0 and 1.
class PingPong : public Call {
 public:
  PingPong(Stage &stage, const Symmetric &memory, unsigned bounces)
      : stage_(stage),
        bounces_(bounces),
        own_{memory.Flags(0, 0), memory.Flags(1, 1)},
        peer_{memory.Flags(0, 1), memory.Flags(1, 0)} {
    static_assert((kBounceLines + 1) * kLineBytes <= Symmetric::kFlagBytes);
    stage.Resident(Probes().ping_pong, {1, 1});
  }
  void Prepare(bool) override { before_ = Count(0); }
  void Enqueue() override {
    for (int r : {1, 0}) {
      stage_.Launch(r, Probes().ping_pong, {1, 1}, own_[r], peer_[r], bounces_, r == 0);
    }
  }
  size_t CountWrong(size_t runs) override {
    return (Count(0) != before_ + runs * bounces_) + (Count(1) != before_ + runs * bounces_);
  }
  bool Involves(int rank) const override { return rank < 2; }

 private:
  unsigned Count(int rank) const {
    return stage_.Download<unsigned>(rank, own_[rank] + kBounceLines * kLineBytes, 1)[0];
  }

  Stage &stage_;
  unsigned bounces_, before_ = 0;
  char *own_[2], *peer_[2];
};

// A pass over arrays on rank 0.
class Stream : public Call {
 public:
  enum Kind { kMemcpy, kCopyKernel, kAccumulate };

  Stream(Stage &stage, Kind kind, size_t bytes)
      : stage_(stage),
        kind_(kind),
        bytes_(bytes),
        sum_(stage.Allocate(0, bytes)),
        in_(stage.Allocate(0, bytes)),
        out_(stage.Allocate(0, bytes)) {}

  double BytesMoved() const { return static_cast<double>(bytes_ * (kind_ == kAccumulate ? 3 : 2)); }

  void Prepare(bool corrupt) override {
    uint64_t seed = FreshSeed();
    expected_.resize(bytes_ / sizeof(float));
    for (size_t i = 0; i < expected_.size(); i++) expected_[i] = MadeUp(seed, 0, i);
    stage_.Upload(0, sum_.get(), expected_);
    stage_.Fill(0, out_.get(), 0xFF, bytes_);
    if (kind_ != kAccumulate) return;

    std::vector<float> in(expected_.size());
    for (size_t i = 0; i < in.size(); i++) {
      bool bad = corrupt && i % 3 == 0;
      in[i] = bad ? NAN : MadeUp(seed, 1, i);
      expected_[i] += bad ? 0 : in[i];
    }
    stage_.Upload(0, in_.get(), in);
  }

  void Enqueue() override {
    Grid grid = GridOver(bytes_ / SL_PACK_BYTES);
    if (kind_ == kAccumulate) {
      stage_.Launch(0, Probes().accumulate, grid, sum_.get(), in_.get(), out_.get(), 1e3f);
    } else if (kind_ == kCopyKernel) {
      stage_.Launch(0, Probes().copy, grid, sum_.get(), out_.get());
    } else {
      check_cuda(
          cudaMemcpyAsync(out_.get(), sum_.get(), bytes_, cudaMemcpyDeviceToDevice, stage_.Use(0)));
    }
  }

  size_t CountWrong(size_t) override {
    return stage_.Download<float>(0, out_.get(), expected_.size()) != expected_;
  }
  bool Involves(int rank) const override { return rank == 0; }

 private:
  Stage &stage_;
  Kind kind_;
  size_t bytes_;
  DeviceMemory sum_, in_, out_;
  std::vector<float> expected_;
};

Figure MedianOf(Timer &timer, Call &call, size_t calls, const std::string &name) {
  Outcome outcome = timer.Measure(call, calls);
  require(outcome.wrong == 0, (name + " timed out or gave a wrong result").c_str());
  return Summarize(outcome.microseconds).median;
}

size_t ProbeCalls(const Stage &stage) { return stage.simulated() ? 1 : kProbeCalls; }

}  // namespace

Figure TimeEmptyKernel(Stage &stage, Timer &timer, size_t calls) {
  Empty empty(stage);
  return MedianOf(timer, empty, calls, "the empty kernel");
}

Floor MeasureFloor(Stage &stage, const Symmetric &memory, Timer &timer) {
  unsigned steps = stage.simulated() ? 20 : 4000;
  size_t calls = ProbeCalls(stage);
  Chase chase(stage, steps);
  PingPong ping_pong(stage, memory, steps);
  Figure bounces = MedianOf(timer, ping_pong, calls, "the ping-pong");
  Figure loads = MedianOf(timer, chase, calls, "the pointer chase");
  Figure empty = TimeEmptyKernel(stage, timer, calls);
  return {(loads - empty) / steps, (bounces - empty) / steps};
}

Streaming MeasureStreaming(Stage &stage, Timer &timer) {
  size_t bytes = stage.simulated() ? 1 << 13 : 1 << 28;  // well past any L2
  auto gigabytes_per_second = [&](Stream::Kind kind) {
    Stream stream(stage, kind, bytes);
    return stream.BytesMoved() / 1e3 / MedianOf(timer, stream, ProbeCalls(stage), "a local pass");
  };
  Figure copy = gigabytes_per_second(Stream::kMemcpy);
  copy = std::max(copy, gigabytes_per_second(Stream::kCopyKernel));
  return {copy, gigabytes_per_second(Stream::kAccumulate)};
}

}  // namespace bench
