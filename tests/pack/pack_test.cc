// sl_widen and sl_narrow, against CUDA's own host conversions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/typed.h"

namespace {

class HalfConversion : public TypedTest {
 protected:
  static float CudaWiden(sl_u32 bits) {
    auto half = static_cast<unsigned short>(bits);
    return type() == SL_F16 ? __half2float(__half_raw{half})
                            : __bfloat162float(__nv_bfloat16_raw{half});
  }

  static sl_u32 CudaNarrow(float value) {
    return type() == SL_F16 ? __half_raw(__float2half_rn(value)).x
                            : __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
  }

  static std::vector<sl_u32> Narrow(const std::vector<float> &values) {
    std::vector<ConvertCase> cases((values.size() + 7) / 8);
    for (size_t i = 0; i < values.size(); i++) cases[i / 8].floats.value[i % 8] = values[i];
    cases = Evaluate(ConvertKernel(type()), cases);
    std::vector<sl_u32> bits(values.size());
    for (size_t i = 0; i < values.size(); i++) {
      bits[i] = ElementBits(cases[i / 8].narrowed, static_cast<int>(i % 8), type());
    }
    return bits;
  }

  static void ExpectNarrowsLikeCuda(const std::vector<float> &values) {
    std::vector<sl_u32> got = Narrow(values);
    for (size_t i = 0; i < values.size(); i++) {
      ASSERT_EQ(got[i], CudaNarrow(values[i])) << "from the float with bits " << Bits(values[i]);
    }
  }
};

TEST_P(HalfConversion, WidensEveryPatternLikeCuda) {
  std::vector<ConvertCase> cases;
  for (const sl_pack &pack : EveryHalfPattern()) cases.emplace_back().pack = pack;
  cases = Evaluate(ConvertKernel(type()), cases);
  for (sl_u32 bits = 0; bits < 0x10000; bits++) {
    ASSERT_TRUE(SameFloat(cases[bits / 8].widened.value[bits % 8], CudaWiden(bits))) << bits;
  }
}

TEST_P(HalfConversion, EveryNumberSurvivesARoundTripAndNanStaysNan) {
  std::vector<float> values(0x10000);
  for (sl_u32 bits = 0; bits < 0x10000; bits++) values[bits] = CudaWiden(bits);
  std::vector<sl_u32> got = Narrow(values);
  for (sl_u32 bits = 0; bits < 0x10000; bits++) {
    ASSERT_TRUE(SameFloat(CudaWiden(got[bits]), values[bits])) << bits;
  }
}

TEST_P(HalfConversion, RoundsEveryMidpointAndItsNeighboursLikeCuda) {
  std::vector<float> values;
  for (sl_u32 bits = 0; std::isfinite(CudaWiden(bits)); bits++) {
    float low = CudaWiden(bits);
    float high = CudaWiden(bits + 1);
    float gap = std::isfinite(high) ? high - low : low - CudaWiden(bits - 1);
    float middle = low + (gap / 2);
    for (float value : {std::nextafter(middle, 0.0F), middle, std::nextafter(middle, kInf)}) {
      values.insert(values.end(), {value, -value});
    }
  }
  ASSERT_EQ(values.size(), 6U * (type() == SL_F16 ? 0x7C00 : 0x7F80));
  ExpectNarrowsLikeCuda(values);
}

TEST_P(HalfConversion, NarrowsWhatIsOutOfRangeLikeCuda) {
  float largest = std::numeric_limits<float>::max();
  ExpectNarrowsLikeCuda({largest, -largest, 1e10F, -1e10F, 1e-20F, FromBits(1), -FromBits(1)});
}

TEST_P(HalfConversion, NanWithOnlyLowPayloadBitsStaysNan) {
  for (sl_u32 bits : Narrow({FromBits(0x7F800001), FromBits(0xFF800001), FromBits(0xFFFFFFFF)})) {
    EXPECT_TRUE(std::isnan(CudaWiden(bits))) << bits;
  }
}

INSTANTIATE_TEST_SUITE_P(, HalfConversion, testing::Values(SL_F16, SL_BF16), ByName());

TEST(FloatConversion, KeepsEveryBit) {
  UseFirstGpu();
  ConvertCase c = {};
  c.pack = {{0x80000000, 0x80000001, 0xFF800001, 0x3F800001}};
  std::memcpy(c.floats.value, c.pack.word, sizeof c.pack.word);
  ConvertCase got = Evaluate(ConvertKernel(SL_F32), {c})[0];
  EXPECT_EQ(got.narrowed, c.pack);
  for (int e = 0; e < 4; e++) EXPECT_EQ(Bits(got.widened.value[e]), c.pack.word[e]);
}

TEST(PackCount, RoundsUpWithoutOverflow) {
  EXPECT_EQ(sl_packs(0, SL_F32), 0U);
  EXPECT_EQ(sl_packs(4, SL_F32), 1U);
  EXPECT_EQ(sl_packs(5, SL_F32), 2U);
  EXPECT_EQ(sl_packs(8, SL_F16), 1U);
  EXPECT_EQ(sl_packs(9, SL_BF16), 2U);
  EXPECT_EQ(sl_packs(~0ULL, SL_F16), 1ULL << 61);
}

}  // namespace
