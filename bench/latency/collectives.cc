// Times the kit beside NCCL and the machine's floor. docs/performance.md has the method.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "bench/harness/all_reduce.h"
#include "bench/latency/layers.h"
#include "bench/latency/machine.h"
#include "bench/latency/options.h"
#include "bench/latency/report.h"
#include "samples/cli/lib/output_file.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

// A contender that can run here. make returns null for a size that it cannot take.
struct Entrant {
  std::string name;
  Family family;
  std::function<std::unique_ptr<Call>(size_t bytes)> make;
  std::string sizes_taken;
};

std::vector<std::string> Names() {
  std::vector<std::string> names;
  for (const Contender &contender : Contenders()) names.emplace_back(contender.name);
  names.insert(names.end(), {"norm_fused", "norm_unfused", "moe", "local"});
  return names;
}

// Counted lines rest on an assumption that some links break, so they run only when they are named.
bool Wants(const Options &options, const std::string &name) {
  if (options.only.empty()) return name != "atomic";
  return std::find(options.only.begin(), options.only.end(), name) != options.only.end();
}

Family FamilyOf(const Contender &contender) {
  if (contender.transport == Transport::kLlSession) return Family::kLlSession;
  if (contender.transport == Transport::kBarrier) return Family::kBarrier;
  if (contender.transport == Transport::kNcclAllReduce) return Family::kNccl;
  if (contender.transport == Transport::kBare) return Family::kBare;
  return contender.transport == Transport::kTiles ? Family::kTiles : Family::kRounds;
}

void EnterAllReduces(const Options &options, Stage &stage, const Symmetric &memory,
                     std::vector<Entrant> *entrants, std::vector<std::string> *notes) {
  for (const Contender &contender : Contenders()) {
    if (!Wants(options, contender.name)) continue;
    std::string obstacle = Obstacle(contender, stage, memory);
    if (!obstacle.empty()) {
      notes->push_back(Format("%s is left out: %s", contender.name, obstacle.c_str()));
      continue;
    }
    auto make = [&stage, &memory, &contender](size_t bytes) {
      return MakeAllReduce(stage, memory, contender, BestKernel(contender, stage.ranks()), bytes);
    };
    entrants->push_back({contender.name, FamilyOf(contender), make,
                         "sizes at which it has a resident thread for each unit"});
  }
}

void EnterLayers(const Options &options, Stage &stage, std::vector<Entrant> *entrants) {
  std::string taken = Format("1 to %zu tokens of %s", kMaxTokens, SizeName(kTokenBytes).c_str());
  for (bool fused : {true, false}) {
    auto make = [&stage, fused](size_t bytes) {
      return TokensIn(bytes) == 0 ? nullptr : MakeNorm(stage, TokensIn(bytes), fused);
    };
    const char *name = fused ? "norm_fused" : "norm_unfused";
    if (Wants(options, name)) entrants->push_back({name, Family::kNorm, make, taken});
  }
  auto make = [&stage, buffer = std::vector<sl_moe>()](size_t bytes) mutable {
    if (TokensIn(bytes) == 0) return std::unique_ptr<Call>();
    if (buffer.empty()) buffer = MakeMoeBuffer(stage);
    return MakeMoe(stage, buffer, TokensIn(bytes));
  };
  if (Wants(options, "moe")) entrants->push_back({"moe", Family::kMoe, make, taken});
}

// The contenders take turns at each size, so that a drifting clock changes their ratios least.
// Standard error shows whose turn it is, and thus whose a fault is.
void Sweep(const Options &options, const std::vector<Entrant> &entrants, Stage &stage, Timer &timer,
           Results *results) {
  std::vector<size_t> runs(entrants.size());
  for (size_t bytes : options.sizes) {
    Figure empty = TimeEmptyKernel(stage, timer, results->calls);
    (void)std::fprintf(stderr, "%s: ", SizeName(bytes).c_str());
    for (size_t e = 0; e < entrants.size(); e++) {
      std::unique_ptr<Call> call = entrants[e].make(bytes);
      if (call == nullptr) continue;
      (void)std::fprintf(stderr, "%s ", entrants[e].name.c_str());
      Outcome outcome = timer.Measure(*call, results->calls);
      results->rows.push_back({entrants[e].name, entrants[e].family, bytes,
                               Summarize(outcome.microseconds), empty, outcome.wrong});
      runs[e]++;
    }
    (void)std::fputc('\n', stderr);
  }
  for (size_t e = 0; e < entrants.size(); e++) {
    if (runs[e] == options.sizes.size()) continue;
    results->notes.push_back(entrants[e].name + " takes only " + entrants[e].sizes_taken);
  }
}

Results Run(const Options &options, Stage &stage, const Symmetric &memory) {
  bool simulated = stage.simulated();
  Results results;
  results.device = stage.device_name();
  if (!simulated) results.basis = stage.loopback() ? Basis::kLoopback : Basis::kAcrossGpus;
  results.ranks = stage.ranks();
  results.multicast = stage.multicast();
  results.calls = options.calls.value_or(simulated ? 1 : 100);
  results.replays = options.replays.value_or(simulated ? 1 : 21);

  Timer timer(stage, options.warm_ups.value_or(simulated ? 0 : 3), results.replays);
  std::vector<Entrant> entrants;
  EnterAllReduces(options, stage, memory, &entrants, &results.notes);
  EnterLayers(options, stage, &entrants);

  results.floor = MeasureFloor(stage, memory, timer);
  Sweep(options, entrants, stage, timer, &results);
  if (Wants(options, "local")) results.streaming = MeasureStreaming(stage, timer);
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

bool Write(const std::string &path, const std::string &text) {
  return path.empty() || output_file_write(path.c_str(), text.data(), text.size(), "", 0);
}

exit_status Main(int argc, char **argv) {
  Options options;
  if (!ParseOptions(argc, argv, Names(), &options)) return STATUS_BAD_INPUT;
  if (options.help) {
    return std::fputs(Usage(Names()).c_str(), stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  }
  if (!Writable(options.json) || !Writable(options.plot)) return STATUS_BAD_INPUT;

  (void)setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);  // CUDA starts before team_create sets it
  int ranks = options.ranks ? static_cast<int>(*options.ranks) : DefaultRanks();
  if (Simulated() && !options.plot.empty()) {
    log_error("--plot needs times, and the simulator has none");
    return STATUS_BAD_INPUT;
  }
  bool shortened = Simulated() && DropSlowSizes(ranks, &options.sizes);
  Stage stage(ranks, options.sizes.back());
  Symmetric memory(stage);
  Results results = Run(options, stage, memory);
  if (shortened) {
    results.notes.push_back("sizes above " + SizeName(options.sizes.back()) +
                            " are slow to simulate, and are left out: -b asks for one");
  }

  bool ok = std::fputs(Text(results).c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  ok &= Write(options.json, Json(results));
  ok &= Write(options.plot, Plot(results));
  if (results.rows.empty() && !Wants(options, "local")) ok = log_error("no contender could run");
  for (const Row &row : results.rows) {
    if (row.wrong == 0) continue;
    ok = log_error("%s got %zu values wrong at %zu bytes", row.name.c_str(), row.wrong, row.bytes);
  }
  return ok ? STATUS_DONE : STATUS_FAILED;
}

}  // namespace
}  // namespace bench

int main(int argc, char **argv) { return bench::Main(argc, argv); }
