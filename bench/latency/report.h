// A run's results as text, Markdown and JSON. What was not measured is a dash, null or left out.
#ifndef BENCH_LATENCY_REPORT_H
#define BENCH_LATENCY_REPORT_H

#include <string>

#include "bench/latency/results.h"

namespace bench {

// A table for each contender, in the columns of nccl-tests. Other lines start with #.
std::string Text(const Results &results);

// One table for the manual: a row for each size, and a column for each of the kit's contenders, for
// the floor, and for the fastest of each family of baselines.
std::string Markdown(const Results &results);

// One object, on one line.
std::string Json(const Results &results);

// Such as "8 B" or "256 KiB".
std::string SizeName(size_t bytes);

__attribute__((format(printf, 1, 2))) std::string Format(const char *format, ...);

}  // namespace bench

#endif
