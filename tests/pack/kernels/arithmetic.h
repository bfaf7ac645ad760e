// Kernels over the functions that need no peer. Each case holds arguments, then results.
#ifndef TESTS_PACK_KERNELS_ARITHMETIC_H
#define TESTS_PACK_KERNELS_ARITHMETIC_H

#include <sluice/types.h>

#include "tests/support/kernel.h"

struct Floats {
  float value[SL_MAX_ELEMENTS];
};

struct ConvertCase {
  sl_pack pack;
  Floats floats;

  Floats widened;    // pack
  sl_pack narrowed;  // floats
};
Kernel<Cases<ConvertCase>> ConvertKernel(sl_type type);

struct MaskCase {
  sl_pack pack, otherwise;
  sl_u32 a, b;
  float limit;
  sl_u64 index, count;

  sl_u32 if_a, inside, within, finite, a_and_b, a_or_b, not_a;
  int count_a, any_a, all_a;
  sl_pack selected;  // by a
};
Kernel<Cases<MaskCase>> MaskKernel(sl_type type);

struct AccumCase {
  Floats sum, total;
  sl_pack pack;
  sl_u32 keep;
  float weight;

  Floats fma, mul, tally, mean;
  Floats mul_then_tally;  // a product and a sum that a compiler could fuse
};
Kernel<Cases<AccumCase>> AccumKernel(sl_type type);

struct RanksCase {
  sl_ranks a, b;
  int number;

  sl_ranks first, with, without, both;
  int has;
};
Kernel<Cases<RanksCase>> RanksKernel();

// Loads pack number index of `from`, and stores `pack` there in `to`.
struct BufferCase {
  const void *from;
  void *to;
  sl_u64 index, count;
  sl_pack pack;

  sl_pack loaded;
};
Kernel<Cases<BufferCase>> BufferKernel(sl_type type);

#endif
