// Runs plot.py, which is compiled in, so that the benchmark is one file to copy.
#ifndef BENCH_LATENCY_PLOT_H
#define BENCH_LATENCY_PLOT_H

#include <string>

namespace bench {

// Draws the results as an SVG, with $SLUICE_PYTHON or python3. If that fails it logs the error, and
// keeps the results in PATH.json unless they are `saved` already.
bool WritePlot(const std::string &path, const std::string &json, bool saved);

}  // namespace bench

#endif
