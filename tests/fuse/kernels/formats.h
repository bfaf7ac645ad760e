// A kernel in which neighbouring threads quantise a group, with settings known only at run time.
#ifndef TESTS_FUSE_KERNELS_FORMATS_H
#define TESTS_FUSE_KERNELS_FORMATS_H

#include <sluice/fuse/format_types.h>

#include "tests/support/kernel.h"

struct FormatCase {
  sl_type type;
  sl_format format;
  float global_scale;
  bool quantizes;  // or else word and scale are given
  float values[SL_MAX_ELEMENTS];

  sl_u32 word[2], scale;
  float dequantized[SL_MAX_ELEMENTS];
};
Kernel<Cases<FormatCase>> FormatKernel();

#endif
