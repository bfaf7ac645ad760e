// The command line of the benchmark, after that of nccl-tests.
#ifndef BENCH_LATENCY_OPTIONS_H
#define BENCH_LATENCY_OPTIONS_H

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace bench {

// What is empty has a default that depends on the machine.
struct Options {
  std::vector<size_t> sizes;  // rising, and never empty
  std::optional<size_t> ranks, calls, warm_ups, replays;
  std::vector<std::string> only;
  std::string json, table, plot;
  bool help = false;
};

// names are those that --only takes.
std::string Usage(const std::vector<std::string> &names);

// Logs the error and returns false if the command line is bad.
bool ParseOptions(int argc, char **argv, const std::vector<std::string> &names, Options *options);

}  // namespace bench

#endif
