// What the machine itself can do: launch an empty kernel, reach L2 and a peer, stream memory, and
// end a long wait.
#ifndef BENCH_LATENCY_MACHINE_H
#define BENCH_LATENCY_MACHINE_H

#include "bench/harness/symmetric.h"
#include "bench/latency/results.h"
#include "bench/latency/timer.h"

namespace bench {

// The microseconds for each node of a graph of `calls` empty kernels on every rank.
Figure TimeEmptyKernel(Harness &harness, Timer &timer, size_t calls);

// These log an error and exit if a probe's result is wrong.
Floor MeasureFloor(Harness &harness, const Symmetric &memory, Timer &timer);
Streaming MeasureStreaming(Harness &harness, Timer &timer);

// Of `tiled`, at the longest message.
Waiting MeasureWaiting(Harness &harness, const Symmetric &memory, Timer &timer);

}  // namespace bench

#endif
