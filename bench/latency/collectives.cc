// Times the kit beside NCCL and the machine's floor. docs/performance.md has the method.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "bench/harness/all_reduce.h"
#include "bench/latency/layers.h"
#include "bench/latency/machine.h"
#include "bench/latency/options.h"
#include "bench/latency/plot.h"
#include "bench/latency/report.h"
#include "samples/cli/lib/output_file.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

// A contender that can run here. make returns null for a size that it cannot take.
struct Case {
  std::string name;
  Family family;
  std::function<std::unique_ptr<Call>(size_t bytes)> make;
  std::string sizes_taken;
};

std::vector<std::string> Names() {
  std::vector<std::string> names;
  for (const Contender &contender : Contenders()) names.emplace_back(contender.name);
  names.insert(names.end(), {"norm_fused", "norm_unfused", "moe", "local", "late"});
  return names;
}

// Counted lines rest on an assumption that some links break, so they run only when they are named.
bool Wants(const Options &options, const std::string &name) {
  if (options.only.empty()) return name != "atomic";
  return std::find(options.only.begin(), options.only.end(), name) != options.only.end();
}

void AddAllReduces(const Options &options, Harness &harness, const Symmetric &memory,
                   std::vector<Case> *cases, std::vector<std::string> *notes) {
  for (const Contender &contender : Contenders()) {
    if (!Wants(options, contender.name)) continue;
    std::string reason = WhyUnsupported(contender, harness, memory);
    if (!reason.empty()) {
      notes->push_back(Format("%s is left out: %s", contender.name, reason.c_str()));
      continue;
    }
    auto make = [&harness, &memory, &contender](size_t bytes) {
      return MakeAllReduce(harness, memory, contender, BestKernel(contender, harness.ranks()),
                           bytes);
    };
    cases->push_back({contender.name, contender.family, make,
                      "sizes at which it has a resident thread for each unit"});
  }
}

void AddLayers(const Options &options, Harness &harness, std::vector<Case> *cases) {
  std::string taken = Format("1 to %zu tokens of %s", kMaxTokens, SizeName(kTokenBytes).c_str());
  for (bool fused : {true, false}) {
    auto make = [&harness, fused](size_t bytes) { return MakeNorm(harness, bytes, fused); };
    const char *name = fused ? "norm_fused" : "norm_unfused";
    if (Wants(options, name)) cases->push_back({name, Family::kNorm, make, taken});
  }
  auto make = [&harness](size_t bytes) { return MakeMoe(harness, bytes); };
  if (Wants(options, "moe")) cases->push_back({"moe", Family::kMoe, make, taken});
}

bool WriteTable(const Options &options, const Results &results) {
  std::string text = Markdown(results);
  return options.table.empty() ||
         output_file_write(options.table.c_str(), text.data(), text.size(), "", 0);
}

// The contenders take turns at each size, so that a drifting clock changes their ratios least.
// Standard error shows whose turn it is, and thus whose a fault is.
void Sweep(const Options &options, const std::vector<Case> &cases, Harness &harness, Timer &timer,
           Results *results) {
  std::vector<size_t> runs(cases.size());
  for (size_t bytes : options.sizes) {
    Figure empty = TimeEmptyKernel(harness, timer, results->calls);
    (void)std::fprintf(stderr, "%s: ", SizeName(bytes).c_str());
    for (size_t e = 0; e < cases.size(); e++) {
      std::unique_ptr<Call> call = cases[e].make(bytes);
      if (call == nullptr) continue;
      (void)std::fprintf(stderr, "%s ", cases[e].name.c_str());
      Outcome outcome = timer.Measure(*call, results->calls);
      results->rows.push_back({cases[e].name, cases[e].family, bytes,
                               Summarize(outcome.microseconds), empty / call->Repeats(),
                               outcome.wrong});
      if (!outcome.held) {
        results->notes.push_back(cases[e].name + " at " + SizeName(bytes) +
                                 " blocked in cudaGraphLaunch, so its time includes the launch");
      }
      runs[e]++;
    }
    (void)std::fputc('\n', stderr);
    (void)WriteTable(options, *results);  // for a run that is cut short; Main checks the last one
  }
  for (size_t e = 0; e < cases.size(); e++) {
    if (runs[e] == options.sizes.size()) continue;
    results->notes.push_back(cases[e].name + " takes only " + cases[e].sizes_taken);
  }
}

Basis BasisOf(const Harness &harness) {
  if (harness.simulated()) return Basis::kSimulated;
  if (harness.loopback()) return Basis::kLoopback;
  return harness.shares_a_gpu() ? Basis::kSharedGpu : Basis::kAcrossGpus;
}

Results Run(const Options &options, Harness &harness, const Symmetric &memory) {
  bool simulated = harness.simulated();
  Results results;
  results.device = harness.device_name();
  results.basis = BasisOf(harness);
  results.ranks = harness.ranks();
  results.multicast = harness.multicast();
  results.calls = options.calls.value_or(simulated ? 1 : 100);
  results.replays = options.replays.value_or(simulated ? 1 : 21);

  Timer timer(harness, options.warm_ups.value_or(simulated ? 0 : 3), results.replays);
  std::vector<Case> cases;
  AddAllReduces(options, harness, memory, &cases, &results.notes);
  AddLayers(options, harness, &cases);

  results.floor = MeasureFloor(harness, memory, timer);
  Sweep(options, cases, harness, timer, &results);
  if (Wants(options, "late")) results.waiting = MeasureWaiting(harness, memory, timer);
  if (Wants(options, "local")) results.streaming = MeasureStreaming(harness, timer);
  return results;
}

int DefaultRanks() {
  int gpus = 0;
  (void)cudaGetDeviceCount(&gpus);  // team_create explains a failure
  return std::clamp(gpus, 2, SL_MAX_RANKS);
}

// A one-shot sends ranks * ranks * bytes in all, and the simulator is slow at that.
// This always keeps the first size, and returns whether it has dropped any.
bool DropSlowSizes(int ranks, std::vector<size_t> *sizes) {
  constexpr size_t kMostTraffic = 512 << 10;
  auto slow = std::upper_bound(sizes->begin() + 1, sizes->end(), kMostTraffic / ranks / ranks);
  bool any = slow != sizes->end();
  sizes->erase(slow, sizes->end());
  return any;
}

bool Writable(const std::string &path) { return path.empty() || output_file_check(path.c_str()); }

exit_status Main(int argc, char **argv) {
  Options options;
  if (!ParseOptions(argc, argv, Names(), &options)) return STATUS_BAD_INPUT;
  if (options.help) {
    return std::fputs(Usage(Names()).c_str(), stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  }
  if (!Writable(options.json) || !Writable(options.table) || !Writable(options.plot))
    return STATUS_BAD_INPUT;

  (void)setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);  // CUDA starts before team_create sets it
  int ranks = options.ranks ? static_cast<int>(*options.ranks) : DefaultRanks();
  if (Simulated() && !options.plot.empty()) {
    log_error("--plot needs times, and the simulator has none");
    return STATUS_BAD_INPUT;
  }
  bool shortened = Simulated() && DropSlowSizes(ranks, &options.sizes);
  Harness harness(ranks, options.sizes.back());
  Symmetric memory(harness);
  Results results = Run(options, harness, memory);
  if (shortened) {
    results.notes.push_back("sizes above " + SizeName(options.sizes.back()) +
                            " are slow to simulate, and are left out: -b asks for one");
  }

  bool ok = std::fputs(Text(results).c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  ok &= WriteTable(options, results);
  std::string json = Json(results);
  bool saved = false;
  if (!options.json.empty()) {
    saved = output_file_write(options.json.c_str(), json.data(), json.size(), "", 0);
    ok &= saved;
  }
  if (!options.plot.empty()) ok &= WritePlot(options.plot, json, saved);
  if (results.rows.empty() && !Wants(options, "local") && !Wants(options, "late")) {
    ok = log_error("no contender could run");
  }
  for (const Row &row : results.rows) {
    if (row.wrong == 0) continue;
    ok = log_error("%s got %zu values wrong at %zu bytes", row.name.c_str(), row.wrong, row.bytes);
  }
  return ok ? STATUS_DONE : STATUS_FAILED;
}

}  // namespace
}  // namespace bench

int main(int argc, char **argv) { return bench::Main(argc, argv); }
