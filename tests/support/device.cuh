// What the tests' kernels share.
#ifndef TESTS_SUPPORT_DEVICE_CUH
#define TESTS_SUPPORT_DEVICE_CUH

#include <sluice/sluice.h>

#include "tests/support/kernel.h"

// The instance of a kernel template for a type, which is thus a compile-time constant, as for
// users. NOLINTBEGIN(bugprone-macro-parentheses): a template's name cannot take them.
#define KERNEL_FOR(type, kernel) \
  ((type) == SL_F32 ? kernel<SL_F32> : (type) == SL_F16 ? kernel<SL_F16> : kernel<SL_BF16>)
// NOLINTEND(bugprone-macro-parentheses)

SL_DEVICE unsigned ThreadIndex() { return (blockIdx.x * blockDim.x) + threadIdx.x; }

SL_DEVICE sl_mask MaskOf(sl_u32 bits) {
  sl_mask mask;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) mask.keep[e] = (bits >> e & 1) != 0;
  return mask;
}

SL_DEVICE sl_u32 BitsOf(sl_mask mask, sl_type type) {
  sl_u32 bits = 0;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) bits |= static_cast<sl_u32>(mask.keep[e])
                                                              << e;
  return bits & ((1U << sl_elements(type)) - 1);
}

#endif
