// Calls of the layers in kernels/layers.h. A message is a rank's tokens.
#ifndef BENCH_LATENCY_LAYERS_H
#define BENCH_LATENCY_LAYERS_H

#include <memory>
#include <vector>

#include "bench/harness/call.h"
#include "bench/harness/harness.h"
#include "bench/kernels/layers.h"

namespace bench {

constexpr size_t kTokenBytes = size_t{kPacks} * SL_PACK_BYTES;
constexpr size_t kMaxTokens = 256;

// The tokens in a message, or 0 unless they are whole and at most kMaxTokens.
unsigned TokensIn(size_t bytes);

std::unique_ptr<Call> MakeNorm(Harness &harness, unsigned tokens, bool fused);

// A buffer for the harness's longest message.
std::vector<sl_moe> MakeMoeBuffer(Harness &harness);
std::unique_ptr<Call> MakeMoe(Harness &harness, const std::vector<sl_moe> &buffer, unsigned tokens);

}  // namespace bench

#endif
