// The contenders for an all-reduce, and a call of each.
#ifndef BENCH_HARNESS_ALL_REDUCE_H
#define BENCH_HARNESS_ALL_REDUCE_H

#include <memory>
#include <string>
#include <vector>

#include "bench/harness/call.h"
#include "bench/harness/symmetric.h"
#include "bench/kernels/kernels.h"

namespace bench {

enum Trait : unsigned {
  kGridStride = 1,  // it is no round kernel
  kUsesMulticast = 2,
  kNeedsMulticast = 4 | kUsesMulticast,
  kMasks = 8,
  kHasTelemetry = 16 | kMasks,
  kAddsInAnyOrder = 32,
  kLoops = 64,  // a launch runs it many times
};

struct Contender {
  const char *name;
  Family family;
  sl_wire wire;  // of its channel
  size_t unit_bytes;
  unsigned traits;
  sl_form form = SL_FORM_ROUNDS;

  sl_type type() const { return form == SL_FORM_ROUNDS ? SL_F32 : SL_BF16; }
  bool Is(Trait trait) const { return (traits & trait) == trait; }
};

const std::vector<Contender> &Contenders();
const std::vector<Kernel> &Kernels();

// The contender's kernel for this rank count, else the one for any, else null.
const Kernel *KernelOf(const char *contender, int ranks);

// The same. A contender that leaves the form to the plan has tiled_one_shot's and tiled_two_shot's,
// and this gives the first.
const Kernel *BestKernel(const Contender &contender, int ranks);

// Why the contender cannot run here at any size, or "".
std::string WhyUnsupported(const Contender &contender, const Harness &harness,
                           const Symmetric &memory);

// The symmetric memory that it needs on each rank for the harness's longest message.
size_t SymmetricBytes(const Contender &contender, const Harness &harness, const Symmetric &memory);

// Null if a round kernel's grid would not be resident. A round kernel's message is padded to whole
// blocks. kernel is null for ncclAllReduce.
std::unique_ptr<Call> MakeAllReduce(Harness &harness, const Symmetric &memory,
                                    const Contender &contender, const Kernel *kernel, size_t bytes);

}  // namespace bench

#endif
