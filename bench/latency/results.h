// A run's results, and what follows from them. Nothing here needs CUDA.
#ifndef BENCH_LATENCY_RESULTS_H
#define BENCH_LATENCY_RESULTS_H

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "bench/harness/call.h"

namespace bench {

// A figure that was not measured is NaN, and so is all that is derived from it.
using Figure = double;
constexpr Figure kNotMeasured = std::numeric_limits<double>::quiet_NaN();

// The 50th, 10th and 90th percentiles.
struct Summary {
  Figure median, low, high;
};

Summary Summarize(std::vector<double> samples);

// Not measured unless both are positive: noise can take a short latency below zero.
Figure Ratio(Figure a, Figure b);

// In microseconds. A bounce is a store and then a load that sees it, each way.
struct Floor {
  Figure round_trip = kNotMeasured, bounce = kNotMeasured;

  Figure RemoteStore() const { return bounce / 2 - round_trip; }
  Figure AllReduce() const { return 2 * round_trip + RemoteStore(); }
};

// In GB/s, read and written.
struct Streaming {
  Figure copy = kNotMeasured, masked = kNotMeasured;
};

constexpr int kLateMs = 5;

// The microseconds of a call whose ranks come together, and from the start of one that is kLateMs
// late; and the smallest step of the clock that deadlines read.
struct Waiting {
  size_t bytes = 0;
  Figure prompt = kNotMeasured, late = kNotMeasured, clock_step_ns = kNotMeasured;
};

struct Row {
  std::string name;
  Family family;
  size_t bytes;
  Summary raw;   // microseconds for a call
  Figure empty;  // and its share of an empty kernel
  size_t wrong;

  bool IsBf16() const {
    return family == Family::kTiles || family == Family::kBare || family == Family::kNorm ||
           family == Family::kMoe;
  }
  Figure Latency() const { return raw.median - empty; }
};

enum class Basis { kSimulated, kLoopback, kSharedGpu, kAcrossGpus };

struct Results {
  std::string device;
  Basis basis = Basis::kSimulated;
  int ranks = 0;
  bool multicast = false;
  size_t calls = 0, replays = 0;
  Floor floor;
  Streaming streaming;
  Waiting waiting;
  std::vector<Row> rows;  // by rising size
  std::vector<std::string> notes;

  // In the order in which they first appear.
  std::vector<std::string> Names() const;
  std::vector<size_t> Sizes() const;

  // A row with a wrong value counts for neither.
  Figure Latency(const std::string &name, size_t bytes) const;
  Figure BestLatency(Family family, size_t bytes) const;
};

// What is printed beside a row. Bandwidths are in GB/s, as nccl-tests defines them.
struct Derived {
  Figure algbw, busbw;
  Figure over_floor, over_session, over_barrier, over_nccl;
};

Derived Derive(const Results &results, const Row &row);

struct Crossover {
  std::string first, second;
  size_t smallest, largest;  // of the sizes at which both ran
  size_t from;               // second is faster here and at every larger size; 0 if it never is
};

// For those pairs of algorithms that both ran.
std::vector<Crossover> Crossovers(const Results &results);

struct Target {
  std::string what;
  Figure value;
  double goal;
  bool at_least;

  bool Met() const { return at_least ? value >= goal : value <= goal; }
};

// A target over a range of sizes takes the worst of those that ran.
std::vector<Target> Targets(const Results &results);

}  // namespace bench

#endif
