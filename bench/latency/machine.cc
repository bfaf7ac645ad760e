#include "bench/latency/machine.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "bench/harness/all_reduce.h"
#include "bench/kernels/kernels.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

constexpr size_t kProbeCalls = 4;  // each is far longer than its launch

// A call on the first few ranks, whose state is in the function that times it.
struct Probe : Call {
  explicit Probe(int ranks) : ranks(ranks) {}
  void Prepare(bool corrupt) override { prepare(corrupt); }
  void Enqueue() override { enqueue(); }
  size_t CountWrong(size_t runs) override { return count_wrong(runs); }
  bool Involves(int rank) const override { return rank < ranks; }

  int ranks;
  std::function<void(bool corrupt)> prepare = [](bool) {};
  std::function<void()> enqueue;
  std::function<size_t(size_t runs)> count_wrong = [](size_t) { return 0; };
};

Figure MedianOf(Timer &timer, Call &call, size_t calls, const std::string &name) {
  Outcome outcome = timer.Measure(call, calls);
  require(outcome.wrong == 0, (name + " timed out or gave a wrong result").c_str());
  return Summarize(outcome.microseconds).median;
}

size_t ProbeCalls(const Harness &harness) { return harness.simulated() ? 1 : kProbeCalls; }

// Dependent loads round a ring of lines that stays in L2.
Figure TimeChase(Harness &harness, Timer &timer, unsigned steps) {
  constexpr size_t kLines = 1024, kWords = kLineBytes / sizeof(char *);
  DeviceMemory ring = harness.Allocate(0, kLines * kLineBytes);
  DeviceMemory last = harness.Allocate(0, sizeof(char *));
  auto line = [](size_t step) { return step * 389 % kLines; };  // odd, so it visits them all
  auto address = [&](size_t step) { return ring.get() + line(step) * kLineBytes; };
  std::vector<char *> words(kLines * kWords);
  for (size_t step = 0; step < kLines; step++) words[line(step) * kWords] = address(step + 1);
  harness.Upload(0, ring.get(), words);

  Probe probe(1);
  probe.prepare = [&](bool) { harness.Fill(0, last.get(), 0, sizeof(char *)); };
  probe.enqueue = [&] { harness.Launch(0, Probes().chase, {1, 1}, address(0), steps, last.get()); };
  probe.count_wrong = [&](size_t) {
    return harness.Download<char *>(0, last.get(), 1)[0] != address(steps);
  };
  return MedianOf(timer, probe, ProbeCalls(harness), "the pointer chase");
}

// Between ranks 0 and 1.
Figure TimePingPong(Harness &harness, const Symmetric &memory, Timer &timer, unsigned bounces) {
  static_assert((kBounceLines + 1) * kLineBytes <= Symmetric::kFlagBytes);
  char *own[] = {memory.Flags(0, 0), memory.Flags(1, 1)};
  char *peer[] = {memory.Flags(0, 1), memory.Flags(1, 0)};
  auto count = [&](int rank) {
    return harness.Download<unsigned>(rank, own[rank] + kBounceLines * kLineBytes, 1)[0];
  };
  unsigned before = 0;
  const void *kernel = Probes().ping_pong;
  harness.Resident(kernel, {1, 1});

  Probe probe(2);
  probe.prepare = [&](bool) { before = count(0); };
  probe.enqueue = [&] {
    for (int r : {1, 0}) harness.Launch(r, kernel, {1, 1}, own[r], peer[r], bounces, r == 0);
  };
  probe.count_wrong = [&](size_t runs) {
    return (count(0) != before + runs * bounces) + (count(1) != before + runs * bounces);
  };
  return MedianOf(timer, probe, ProbeCalls(harness), "the ping-pong");
}

enum Pass { kMemcpy, kCopyKernel, kAccumulate };

// The GB/s of a pass over arrays on rank 0.
Figure Bandwidth(Harness &harness, Timer &timer, Pass pass) {
  size_t bytes = harness.simulated() ? 1 << 13 : 1 << 28;  // well past any L2
  DeviceMemory sum = harness.Allocate(0, bytes), in = harness.Allocate(0, bytes);
  DeviceMemory out = harness.Allocate(0, bytes);
  std::vector<float> expected(bytes / sizeof(float));

  Probe probe(1);
  probe.prepare = [&](bool corrupt) {
    uint64_t seed = FreshSeed();
    for (size_t i = 0; i < expected.size(); i++) expected[i] = TestValue(seed, 0, i);
    harness.Upload(0, sum.get(), expected);
    harness.Fill(0, out.get(), 0xFF, bytes);
    if (pass != kAccumulate) return;

    std::vector<float> values(expected.size());
    for (size_t i = 0; i < values.size(); i++) {
      bool bad = corrupt && i % 3 == 0;
      values[i] = bad ? NAN : TestValue(seed, 1, i);
      expected[i] += bad ? 0 : values[i];
    }
    harness.Upload(0, in.get(), values);
  };
  probe.enqueue = [&] {
    Grid grid = GridOver(bytes / SL_PACK_BYTES);
    if (pass == kAccumulate) {
      harness.Launch(0, Probes().accumulate, grid, sum.get(), in.get(), out.get(), 1e3f);
    } else if (pass == kCopyKernel) {
      harness.Launch(0, Probes().copy, grid, sum.get(), out.get());
    } else {
      check_cuda(
          cudaMemcpyAsync(out.get(), sum.get(), bytes, cudaMemcpyDeviceToDevice, harness.Use(0)));
    }
  };
  probe.count_wrong = [&](size_t) {
    return harness.Download<float>(0, out.get(), expected.size()) != expected;
  };
  auto moved = static_cast<double>(bytes * (pass == kAccumulate ? 3 : 2));
  return moved / 1e3 / MedianOf(timer, probe, ProbeCalls(harness), "a local pass");
}

}  // namespace

Figure TimeEmptyKernel(Harness &harness, Timer &timer, size_t calls) {
  harness.Resident(Probes().empty, {1, 1});
  Probe probe(harness.ranks());
  probe.enqueue = [&] {
    for (int r = 0; r < harness.ranks(); r++) harness.Launch(r, Probes().empty, {1, 1});
  };
  return MedianOf(timer, probe, calls, "the empty kernel");
}

Floor MeasureFloor(Harness &harness, const Symmetric &memory, Timer &timer) {
  unsigned steps = harness.simulated() ? 20 : 4000;
  Figure bounces = TimePingPong(harness, memory, timer, steps);
  Figure loads = TimeChase(harness, timer, steps);
  Figure empty = TimeEmptyKernel(harness, timer, ProbeCalls(harness));
  return {(loads - empty) / steps, (bounces - empty) / steps};
}

Streaming MeasureStreaming(Harness &harness, Timer &timer) {
  Figure copy = Bandwidth(harness, timer, kMemcpy);
  copy = std::max(copy, Bandwidth(harness, timer, kCopyKernel));
  return {copy, Bandwidth(harness, timer, kAccumulate)};
}

// The delay is long enough for every waiting thread to be reading the abort word in host memory. A
// graph has one call, since a rank that woke slowly would catch up during the next delay.
Waiting MeasureWaiting(Harness &harness, const Symmetric &memory, Timer &timer) {
  const sl_u64 nanoseconds = harness.simulated() ? 1000 : kLateMs * sl_u64{1000000};
  const int late = 0;
  const Contender &tiled = Contenders().front();
  std::unique_ptr<Call> sum = MakeAllReduce(
      harness, memory, tiled, BestKernel(tiled, harness.ranks()), harness.most_bytes());
  DeviceMemory step = harness.Allocate(late, sizeof(sl_u64));
  harness.Resident(Probes().delay, {1, 1});
  auto delay = [&] { harness.Launch(late, Probes().delay, {1, 1}, nanoseconds, step.get()); };

  Probe alone(late + 1), both(harness.ranks());
  alone.enqueue = delay;
  both.prepare = [&](bool corrupt) { sum->Prepare(corrupt); };
  both.enqueue = [&] { delay(), sum->Enqueue(); };
  both.count_wrong = [&](size_t runs) { return sum->CountWrong(runs); };

  Waiting waiting{harness.most_bytes()};
  waiting.prompt = MedianOf(timer, *sum, ProbeCalls(harness), "the sum with no rank late");
  waiting.late = MedianOf(timer, both, 1, "the sum with a late rank");
  waiting.late -= MedianOf(timer, alone, 1, "the delay");
  auto least = static_cast<Figure>(harness.Download<sl_u64>(late, step.get(), 1)[0]);
  waiting.clock_step_ns = harness.simulated() ? kNotMeasured : least;
  return waiting;
}

}  // namespace bench
