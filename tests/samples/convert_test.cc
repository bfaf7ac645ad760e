/* Holds the samples' conversions to CUDA's own, on the host. */
#include "samples/cli/lib/convert.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gtest/gtest.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

namespace {

uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

float cuda_widen(uint16_t bits, sl_type type) {
  __half_raw f16;
  __nv_bfloat16_raw bf16;
  f16.x = bits;
  bf16.x = bits;
  return type == SL_F16 ? __half2float(f16) : __bfloat162float(bf16);
}

uint16_t cuda_narrow(float value, sl_type type) {
  return type == SL_F16 ? __half_raw(__float2half_rn(value)).x
                        : __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
}

uint16_t narrow(float value, sl_type type) {
  uint16_t bits = 0;
  element_set(&bits, 0, type, value);
  return bits;
}

uint16_t narrow_double(double value, sl_type type) {
  uint16_t bits = 0;
  element_set_double(&bits, 0, type, value);
  return bits;
}

/* Halfway from a finite pattern to the next one from zero, or to where overflow begins. */
double midpoint_after(uint16_t bits, sl_type type) {
  double here = cuda_widen(bits, type), next = cuda_widen(bits + 1, type);
  return here + (isinf(next) ? here - cuda_widen(bits - 1, type) : next - here) / 2;
}

class Convert : public testing::TestWithParam<sl_type> {};

TEST_P(Convert, WidensEveryPatternAsCudaDoes) {
  for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
    uint16_t bits = pattern;
    float got = element_get(&bits, 0, GetParam()), expected = cuda_widen(bits, GetParam());
    if (isnan(expected)) {
      ASSERT_TRUE(isnan(got)) << pattern;
    } else {
      ASSERT_EQ(bits_of(got), bits_of(expected)) << pattern;
    }
  }
}

TEST_P(Convert, NarrowsEveryPatternAsCudaDoes) {
  for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
    /* As bf16, the patterns also span all of f32's range. */
    for (float value : {cuda_widen(pattern, SL_F16), cuda_widen(pattern, SL_BF16)}) {
      ASSERT_EQ(narrow(value, GetParam()), cuda_narrow(value, GetParam())) << pattern;
    }
  }
}

TEST_P(Convert, RoundsAtAndBesideEveryMidpointAsCudaDoes) {
  for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
    if (!isfinite(cuda_widen(pattern, GetParam()))) continue;
    float middle = (float)midpoint_after(pattern, GetParam());
    for (float value : {nextafterf(middle, -INFINITY), middle, nextafterf(middle, INFINITY)}) {
      ASSERT_EQ(narrow(value, GetParam()), cuda_narrow(value, GetParam())) << pattern;
    }
  }
}

TEST_P(Convert, TouchesOnlyItsElement) {
  uint16_t data[3] = {0xAAAA, 0xAAAA, 0xAAAA};
  element_set(data, 1, GetParam(), -1.5f);
  EXPECT_EQ(element_get(data, 1, GetParam()), -1.5f);
  EXPECT_EQ(data[0], 0xAAAA);
  EXPECT_EQ(data[2], 0xAAAA);
}

INSTANTIATE_TEST_SUITE_P(, Convert, testing::Values(SL_F16, SL_BF16),
                         [](const testing::TestParamInfo<sl_type> &info) {
                           return info.param == SL_F16 ? "f16" : "bf16";
                         });

TEST(ConvertDouble, RoundsToF16OnceAsCudaDoes) {
  for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
    if (!isfinite(cuda_widen(pattern, SL_F16))) continue;
    double middle = midpoint_after(pattern, SL_F16);
    for (double value : {nextafter(middle, -INFINITY), middle, nextafter(middle, INFINITY)}) {
      ASSERT_EQ(narrow_double(value, SL_F16), __half_raw(__double2half(value)).x) << pattern;
    }
  }
}

TEST(ConvertDouble, RoundsToBf16ThroughF32) {
  EXPECT_EQ(narrow_double(1 + 0x1p-8 + 0x1p-40, SL_BF16), narrow(1.0f, SL_BF16));
}

}  // namespace
