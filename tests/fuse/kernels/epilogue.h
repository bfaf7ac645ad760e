// Kernels over the epilogues. Each case holds arguments, then results.
#ifndef TESTS_FUSE_KERNELS_EPILOGUE_H
#define TESTS_FUSE_KERNELS_EPILOGUE_H

#include <sluice/types.h>

#include "tests/support/kernel.h"

struct Fp8Case {
  float values[SL_MAX_ELEMENTS];
  SL_IMPL_ALIGNED(8) unsigned char codes[SL_MAX_ELEMENTS];
  float scale;

  SL_IMPL_ALIGNED(8) unsigned char narrowed[SL_MAX_ELEMENTS], quantized[SL_MAX_ELEMENTS];
  float widened[SL_MAX_ELEMENTS], dequantized[SL_MAX_ELEMENTS];
  float peak, peak_of_four, own_scale;
};
Kernel<Cases<Fp8Case>> Fp8Kernel();

// One block's folds, with a case for each thread. The calls share a scratch, and have no barrier
// between them.
struct FoldCase {
  float value;
  double wide;

  float sum, max;
  double wide_sum;
  float team_sum, team_max;  // in the whole teams of `width` threads
};

struct Fold {
  FoldCase *cases;
  int width;
};
Kernel<Fold> FoldKernel();

// One block's whole epilogue over a row. The arrays without a type have the kernel's.
struct Epilogue {
  sl_u32 count;
  const void *sum, *gain;
  void *residual, *out;
  float epsilon;
  bool per_group;
  unsigned char *codes;  // of out
  float *scales;
  void *restored;  // from codes and scales
};
Kernel<Epilogue> EpilogueKernel(sl_type type);

#endif
