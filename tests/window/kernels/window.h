// A kernel that makes one call of window.h for each case.
#ifndef TESTS_WINDOW_KERNELS_WINDOW_H
#define TESTS_WINDOW_KERNELS_WINDOW_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

enum class Access : std::uint8_t { kLoad, kStore, kAdd, kSum, kMulticastStore, kMulticastSum };

struct WindowCase {
  Access access;
  int peer;
  sl_u64 index;
  sl_u32 keep;   // kMulticastStore writes unless this is 0
  sl_pack pack;  // what is written, or what was read; kSum's is narrowed
  sl_ranks sources;
  const float *weights;
  sl_window window;
};
Kernel<Cases<WindowCase>> WindowKernel(sl_type type);

#endif
