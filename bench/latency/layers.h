// Calls of the layers in kernels/layers.h. A message is a rank's tokens.
#ifndef BENCH_LATENCY_LAYERS_H
#define BENCH_LATENCY_LAYERS_H

#include <memory>

#include "bench/harness/call.h"
#include "bench/harness/harness.h"
#include "bench/kernels/layers.h"

namespace bench {

constexpr size_t kTokenBytes = size_t{kPacks} * SL_PACK_BYTES;
constexpr size_t kMaxTokens = 256;

// Each is null unless the message is whole tokens, and at most kMaxTokens.
std::unique_ptr<Call> MakeNorm(Harness &harness, size_t bytes, bool fused);
std::unique_ptr<Call> MakeMoe(Harness &harness, size_t bytes);

}  // namespace bench

#endif
