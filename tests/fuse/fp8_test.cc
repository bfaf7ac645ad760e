// FP8 gives the bits of CUDA's own host conversions and of IEEE division.
#include <cfloat>
#include <cmath>

#include "tests/fuse/kernels/epilogue.h"
#include "tests/support/e4m3_reference.h"
#include "tests/support/typed.h"

namespace {

// Every e4m3 number and every midpoint, times scale, with the floats on either side.
std::vector<float> Boundaries(float scale) {
  std::vector<float> values;
  for (int code = 0; code < kNaNCode; code++) {
    float next = code + 1 < kNaNCode ? Decode(code + 1) : 480;
    for (float point : {Decode(code) * scale, (Decode(code) + next) / 2 * scale}) {
      for (float value : {std::nextafter(point, 0.0F), point, std::nextafter(point, kInf)}) {
        values.insert(values.end(), {value, -value});
      }
    }
  }
  return values;
}

void AddCases(std::vector<Fp8Case> &cases, const std::vector<float> &values, float scale) {
  for (size_t i = 0; i < values.size(); i++) {
    if (i % SL_MAX_ELEMENTS == 0) cases.emplace_back().scale = scale;
    cases.back().values[i % SL_MAX_ELEMENTS] = values[i];
  }
}

class Fp8 : public testing::Test {
 protected:
  void SetUp() override { UseFirstGpu(); }

  static Fp8Case Of(const std::vector<float> &values, float scale = 1) {
    std::vector<Fp8Case> cases;
    AddCases(cases, values, scale);
    return Evaluate(Fp8Kernel(), cases)[0];
  }
};

TEST_F(Fp8, NarrowsAsCudaDoesAtEveryBoundaryAndExponent) {
  std::vector<float> values = Boundaries(1);
  for (sl_u32 top = 0; top < 1U << 13; top++) {
    values.insert(values.end(), {FromBits(top << 19), FromBits(top << 19 | Hash(top) >> 13)});
  }
  std::vector<Fp8Case> cases;
  AddCases(cases, values, 1);
  for (const Fp8Case &c : Evaluate(Fp8Kernel(), cases)) {
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      float value = c.values[e];
      ASSERT_EQ(c.narrowed[e], std::isnan(value) ? kNaNCode : Encode(value)) << value;
    }
  }
}

TEST_F(Fp8, WidensAndDequantizesEveryCodeInEveryPlace) {
  std::vector<Fp8Case> cases(256);
  for (int i = 0; i < 256; i++) {
    cases[i].scale = std::abs(Ordinary(Hash(i)));
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) cases[i].codes[e] = (i + 37 * e) % 256;
  }
  for (const Fp8Case &c : Evaluate(Fp8Kernel(), cases)) {
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      ASSERT_TRUE(SameFloat(c.widened[e], Decode(c.codes[e])));
      ASSERT_TRUE(SameFloat(c.dequantized[e], Decode(c.codes[e]) * c.scale));
    }
  }
}

TEST_F(Fp8, QuantizesAsIeeeDivisionDoesAtEveryBoundary) {
  std::vector<Fp8Case> cases;
  for (float scale : {1.0F, 3.0F, 0.1F, 1 / 448.0F, 0x1.fffffep0F, 0x1.000002p-7F, kLeastScale,
                      1.7F * kLeastScale, FLT_MAX / 448, 0x1p126F, FLT_MAX, 0x1.000002p0F, 1e-30F,
                      FLT_MIN, 1e-41F, FLT_TRUE_MIN}) {
    AddCases(cases, Boundaries(scale), scale);
  }
  for (const Fp8Case &c : Evaluate(Fp8Kernel(), cases)) {
    ASSERT_TRUE(SameFloat(c.own_scale, ScaleFor(c.peak))) << c.peak;
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      ASSERT_EQ(c.quantized[e], Quantized(c.values[e], c.scale)) << c.values[e] << " / " << c.scale;
    }
  }
}

TEST_F(Fp8, SaturatesEveryFiniteValueAlsoWhereTheQuotientOverflows) {
  EXPECT_EQ(Decode(Of({1e37F}, 0.01F).quantized[0]), 448);
  EXPECT_EQ(Decode(Of({-3e38F}, 0.5F).quantized[0]), -448);

  std::vector<float> values = {FLT_MAX, -FLT_MAX, kInf, -kInf, kNaN, 0.0F, -0.0F};
  for (sl_u32 top = 0; top < 1U << 9; top++) values.push_back(FromBits(top << 23 | Hash(top) >> 9));
  std::vector<Fp8Case> cases;
  for (int power = -149; power < 128; power += 4)
    AddCases(cases, values, std::ldexp(1 + (std::abs(Ordinary(Hash(power))) / 9), power));
  for (const Fp8Case &c : Evaluate(Fp8Kernel(), cases)) {
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      ASSERT_EQ(c.quantized[e], Quantized(c.values[e], c.scale)) << c.values[e] << " / " << c.scale;
    }
  }
}

TEST_F(Fp8, AScaleThatIsZeroOrNotFiniteGivesOnlyNaN) {
  for (float scale : {0.0F, -0.0F, kInf, kNaN}) {
    Fp8Case c = Of({0, 1, -FLT_MAX, FLT_TRUE_MIN}, scale);
    EXPECT_EQ(Bytes(c.quantized, c.quantized + 8), Bytes(8, kNaNCode)) << scale;
  }
}

TEST_F(Fp8, WhatIsNotFiniteStaysOutOfThePeakAndBecomesNaN) {
  Fp8Case c = Of({kInf, -3, -kNaN, 2, -kInf, kNaN, 1000, -1001});
  EXPECT_EQ(c.peak, 1001);
  EXPECT_EQ(c.peak_of_four, 3);
  EXPECT_EQ(std::vector<int>(c.quantized, c.quantized + 8),
            (std::vector<int>{0x7F, 0xC4, 0x7F, 0x40, 0x7F, 0x7F, 0x7E, 0xFE}));
  EXPECT_EQ(std::vector<int>(c.narrowed, c.narrowed + 8),
            (std::vector<int>{0x7E, 0xC4, 0x7F, 0x40, 0xFE, 0x7F, 0x7E, 0xFE}));
}

TEST_F(Fp8, AGroupWithNothingToScaleGetsTheLeastScale) {
  EXPECT_EQ(Of({0.0F, -0.0F}).own_scale, kLeastScale);
  EXPECT_EQ(Of({kNaN, kInf, -kInf, kNaN, kNaN, kNaN, kNaN, kNaN}).own_scale, kLeastScale);
  EXPECT_EQ(Of({FLT_TRUE_MIN}).own_scale, kLeastScale);
}

TEST_F(Fp8, TheLargestFloatComesBackFinite) {
  float scale = Of({FLT_MAX}).own_scale;
  EXPECT_EQ(Decode(Of({-FLT_MAX}, scale).quantized[0]) * scale, -FLT_MAX);
}

}  // namespace
