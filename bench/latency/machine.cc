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
  explicit Empty(Harness &harness) : harness_(harness) { harness.Resident(Probes().empty, {1, 1}); }
  void Prepare(bool) override {}
  void Enqueue() override {
    for (int r = 0; r < harness_.ranks(); r++) harness_.Launch(r, Probes().empty, {1, 1});
  }
  size_t CountWrong(size_t) override { return 0; }

 private:
  Harness &harness_;
};

// Dependent loads round a ring of lines that stays in L2.
class Chase : public Call {
 public:
  Chase(Harness &harness, unsigned steps)
      : harness_(harness),
        steps_(steps),
        ring_(harness.Allocate(0, kLines * kLineBytes)),
        last_(harness.Allocate(0, sizeof(char *))) {
    std::vector<char *> words(kLines * kWords);
    for (size_t step = 0; step < kLines; step++) words[Line(step) * kWords] = Address(step + 1);
    harness.Upload(0, ring_.get(), words);
  }
  void Prepare(bool) override { harness_.Fill(0, last_.get(), 0, sizeof(char *)); }
  void Enqueue() override {
    harness_.Launch(0, Probes().chase, {1, 1}, Address(0), steps_, last_.get());
  }
  size_t CountWrong(size_t) override {
    return harness_.Download<char *>(0, last_.get(), 1)[0] != Address(steps_);
  }
  bool Involves(int rank) const override { return rank == 0; }

 private:
  static constexpr size_t kLines = 1024, kWords = kLineBytes / sizeof(char *);
  static size_t Line(size_t step) { return step * 389 % kLines; }  // odd, so it visits them all
  char *Address(size_t step) const { return ring_.get() + Line(step) * kLineBytes; }

  Harness &harness_;
  unsigned steps_;
  DeviceMemory ring_, last_;
};

// Between ranks 0 and 1.
class PingPong : public Call {
 public:
  PingPong(Harness &harness, const Symmetric &memory, unsigned bounces)
      : harness_(harness),
        bounces_(bounces),
        own_{memory.Flags(0, 0), memory.Flags(1, 1)},
        peer_{memory.Flags(0, 1), memory.Flags(1, 0)} {
    static_assert((kBounceLines + 1) * kLineBytes <= Symmetric::kFlagBytes);
    harness.Resident(Probes().ping_pong, {1, 1});
  }
  void Prepare(bool) override { before_ = Count(0); }
  void Enqueue() override {
    for (int r : {1, 0}) {
      harness_.Launch(r, Probes().ping_pong, {1, 1}, own_[r], peer_[r], bounces_, r == 0);
    }
  }
  size_t CountWrong(size_t runs) override {
    return (Count(0) != before_ + runs * bounces_) + (Count(1) != before_ + runs * bounces_);
  }
  bool Involves(int rank) const override { return rank < 2; }

 private:
  unsigned Count(int rank) const {
    return harness_.Download<unsigned>(rank, own_[rank] + kBounceLines * kLineBytes, 1)[0];
  }

  Harness &harness_;
  unsigned bounces_, before_ = 0;
  char *own_[2], *peer_[2];
};

// A pass over arrays on rank 0.
class Stream : public Call {
 public:
  enum Kind { kMemcpy, kCopyKernel, kAccumulate };

  Stream(Harness &harness, Kind kind, size_t bytes)
      : harness_(harness),
        kind_(kind),
        bytes_(bytes),
        sum_(harness.Allocate(0, bytes)),
        in_(harness.Allocate(0, bytes)),
        out_(harness.Allocate(0, bytes)) {}

  double BytesMoved() const { return static_cast<double>(bytes_ * (kind_ == kAccumulate ? 3 : 2)); }

  void Prepare(bool corrupt) override {
    uint64_t seed = FreshSeed();
    expected_.resize(bytes_ / sizeof(float));
    for (size_t i = 0; i < expected_.size(); i++) expected_[i] = TestValue(seed, 0, i);
    harness_.Upload(0, sum_.get(), expected_);
    harness_.Fill(0, out_.get(), 0xFF, bytes_);
    if (kind_ != kAccumulate) return;

    std::vector<float> in(expected_.size());
    for (size_t i = 0; i < in.size(); i++) {
      bool bad = corrupt && i % 3 == 0;
      in[i] = bad ? NAN : TestValue(seed, 1, i);
      expected_[i] += bad ? 0 : in[i];
    }
    harness_.Upload(0, in_.get(), in);
  }

  void Enqueue() override {
    Grid grid = GridOver(bytes_ / SL_PACK_BYTES);
    if (kind_ == kAccumulate) {
      harness_.Launch(0, Probes().accumulate, grid, sum_.get(), in_.get(), out_.get(), 1e3f);
    } else if (kind_ == kCopyKernel) {
      harness_.Launch(0, Probes().copy, grid, sum_.get(), out_.get());
    } else {
      check_cuda(cudaMemcpyAsync(out_.get(), sum_.get(), bytes_, cudaMemcpyDeviceToDevice,
                                 harness_.Use(0)));
    }
  }

  size_t CountWrong(size_t) override {
    return harness_.Download<float>(0, out_.get(), expected_.size()) != expected_;
  }
  bool Involves(int rank) const override { return rank == 0; }

 private:
  Harness &harness_;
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

size_t ProbeCalls(const Harness &harness) { return harness.simulated() ? 1 : kProbeCalls; }

}  // namespace

Figure TimeEmptyKernel(Harness &harness, Timer &timer, size_t calls) {
  Empty empty(harness);
  return MedianOf(timer, empty, calls, "the empty kernel");
}

Floor MeasureFloor(Harness &harness, const Symmetric &memory, Timer &timer) {
  unsigned steps = harness.simulated() ? 20 : 4000;
  size_t calls = ProbeCalls(harness);
  Chase chase(harness, steps);
  PingPong ping_pong(harness, memory, steps);
  Figure bounces = MedianOf(timer, ping_pong, calls, "the ping-pong");
  Figure loads = MedianOf(timer, chase, calls, "the pointer chase");
  Figure empty = TimeEmptyKernel(harness, timer, calls);
  return {(loads - empty) / steps, (bounces - empty) / steps};
}

Streaming MeasureStreaming(Harness &harness, Timer &timer) {
  size_t bytes = harness.simulated() ? 1 << 13 : 1 << 28;  // well past any L2
  auto gigabytes_per_second = [&](Stream::Kind kind) {
    Stream stream(harness, kind, bytes);
    return stream.BytesMoved() / 1e3 / MedianOf(timer, stream, ProbeCalls(harness), "a local pass");
  };
  Figure copy = gigabytes_per_second(Stream::kMemcpy);
  copy = std::max(copy, gigabytes_per_second(Stream::kCopyKernel));
  return {copy, gigabytes_per_second(Stream::kAccumulate)};
}

}  // namespace bench
