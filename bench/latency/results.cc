#include "bench/latency/results.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace bench {
namespace {

// The second of each is expected to win at the larger sizes.
constexpr std::pair<const char *, const char *> kCrossoverPairs[] = {
    {"tiled_one_shot", "tiled_two_shot"},
    {"tiled", "in_switch"},
    {"tiled", "nccl"},
    {"ll8", "sentinel"},
    {"ll8", "ll8_mc"},
    {"sentinel", "sentinel_mc"},
    {"one_shot", "two_shot"},
    {"two_shot", "atomic"},
    {"two_shot", "in_switch"},
    {"two_shot", "barrier_walk"},
    {"two_shot", "nccl"},
    {"in_switch", "nccl"},
    {"norm_fused", "norm_unfused"}};

// Interpolates between the two nearest samples.
double Percentile(const std::vector<double> &sorted, double share) {
  double place = share * static_cast<double>(sorted.size() - 1);
  auto below = static_cast<size_t>(place);
  double above = sorted[std::min(below + 1, sorted.size() - 1)];
  return sorted[below] + (place - static_cast<double>(below)) * (above - sorted[below]);
}

template <typename T>
std::vector<T> Distinct(const std::vector<Row> &rows, T Row::*member) {
  std::vector<T> found;
  for (const Row &row : rows) {
    if (std::find(found.begin(), found.end(), row.*member) == found.end()) {
      found.push_back(row.*member);
    }
  }
  return found;
}

// fmin and fmax pass over what was not measured.
Figure Least(const std::vector<Row> &rows, size_t bytes,
             const std::function<bool(const Row &)> &chosen) {
  Figure least = kNotMeasured;
  for (const Row &row : rows) {
    if (row.bytes == bytes && row.wrong == 0 && chosen(row))
      least = std::fmin(least, row.Latency());
  }
  return least;
}

Figure Worst(const Results &results, const std::function<Figure(size_t)> &ratio_at) {
  Figure worst = kNotMeasured;
  for (size_t bytes : results.Sizes()) {
    if (bytes >= 8 && bytes <= 256 << 10) worst = std::fmax(worst, ratio_at(bytes));
  }
  return worst;
}

}  // namespace

Summary Summarize(std::vector<double> samples) {
  if (samples.empty()) return {kNotMeasured, kNotMeasured, kNotMeasured};
  std::sort(samples.begin(), samples.end());
  return {Percentile(samples, 0.5), Percentile(samples, 0.1), Percentile(samples, 0.9)};
}

Figure Ratio(Figure a, Figure b) { return a > 0 && b > 0 ? a / b : kNotMeasured; }

std::vector<std::string> Results::Names() const { return Distinct(rows, &Row::name); }
std::vector<size_t> Results::Sizes() const { return Distinct(rows, &Row::bytes); }

Figure Results::Latency(const std::string &name, size_t bytes) const {
  return Least(rows, bytes, [&](const Row &row) { return row.name == name; });
}

Figure Results::BestLatency(Family family, size_t bytes) const {
  return Least(rows, bytes, [&](const Row &row) { return row.family == family; });
}

Derived Derive(const Results &results, const Row &row) {
  Figure algbw = Ratio(static_cast<double>(row.bytes) / 1e3, row.Latency());
  Figure over_floor = Ratio(row.Latency(), results.floor.AllReduce());
  if (row.family == Family::kMoe) {  // it is no all-reduce
    return {algbw, kNotMeasured, over_floor, kNotMeasured, kNotMeasured, kNotMeasured};
  }
  auto over = [&](Family family) {
    return Ratio(row.Latency(), results.BestLatency(family, row.bytes));
  };
  return {algbw,
          algbw * 2 * (results.ranks - 1) / results.ranks,
          over_floor,
          over(Family::kLlSession),
          over(Family::kBarrier),
          over(Family::kNccl)};
}

std::vector<Crossover> Crossovers(const Results &results) {
  std::vector<Crossover> found;
  for (const auto &[first, second] : kCrossoverPairs) {
    Crossover crossover{first, second, 0, 0, 0};
    for (size_t bytes : results.Sizes()) {
      Figure lead = results.Latency(first, bytes) - results.Latency(second, bytes);
      if (std::isnan(lead)) continue;
      if (crossover.smallest == 0) crossover.smallest = bytes;
      crossover.largest = bytes;
      if (lead <= 0) {
        crossover.from = 0;
      } else if (crossover.from == 0) {
        crossover.from = bytes;
      }
    }
    if (crossover.largest != 0) found.push_back(crossover);
  }
  return found;
}

std::vector<Target> Targets(const Results &results) {
  auto worst_over = [&](Family family) {
    return Worst(results, [&](size_t bytes) {
      return Ratio(results.Latency("tiled", bytes), results.BestLatency(family, bytes));
    });
  };
  Figure small = results.ranks == 2 ? results.Latency("tiled", 128) : kNotMeasured;
  Figure router = Worst(results, [&](size_t bytes) {
    return Ratio(results.Latency("tiled_router", bytes), results.Latency("tiled_one_shot", bytes));
  });
  return {
      {"128 B on 2 ranks, over the floor", Ratio(small, results.floor.AllReduce()), 1.07, false},
      {"8 B to 256 KiB, over the LL session", worst_over(Family::kLlSession), 0.85, false},
      {"8 B to 256 KiB, over the barrier kernel", worst_over(Family::kBarrier), 0.5, false},
      {"8 B to 256 KiB, the router over the unmasked sum", router, 1.05, false},
      {"local masked accumulation, over copy bandwidth",
       Ratio(results.streaming.masked, results.streaming.copy), 0.9, true}};
}

}  // namespace bench
