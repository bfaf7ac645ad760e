// The block-scaled formats give the bits of CUDA's own host conversions.
#include "tests/fuse/kernels/formats.h"

#include <cfloat>
#include <cmath>

#include "tests/support/format_reference.h"
#include "tests/support/typed.h"

namespace {

using Floats = std::vector<float>;

int CodeBits(sl_format format) { return format == SL_NVFP4 ? 4 : 8; }

class Formats : public testing::TestWithParam<sl_format> {
 protected:
  void SetUp() override { UseFirstGpu(); }
  static sl_format format() { return GetParam(); }
  static size_t size() { return GroupSize(format()); }
  static float largest() { return format() == SL_NVFP4 ? 6 : 448; }

  // Fills the group up with zeros, and turns it so that its first value lies anywhere.
  void Add(Floats values, float global_scale = 1) {
    values.resize(size());
    auto turn = static_cast<ptrdiff_t>(Hash(groups_.size()) % size());
    std::rotate(values.begin(), values.begin() + turn, values.end());
    groups_.emplace_back(values, global_scale);
  }

  // Elements that the type does not have hold what would spoil any scale.
  void Check(sl_type type) const {
    size_t elements = sl_elements(type);
    std::vector<FormatCase> cases;
    for (const auto &[values, global_scale] : groups_) {
      for (size_t i = 0; i < size(); i += elements) {
        cases.push_back(
            {type, format(), global_scale, true, {0, 0, 0, 0, FLT_MAX, kNaN}, {}, 0, {}});
        std::copy_n(&values[i], elements, cases.back().values);
      }
    }
    cases = Evaluate(FormatKernel(), cases);

    const FormatCase *got = cases.data();
    for (const auto &[values, global_scale] : groups_) {
      QuantizedGroup want = QuantizeGroup(values, format(), global_scale);
      float unit = CodeUnit(format(), want.scale, global_scale);
      for (size_t i = 0; i < size(); i += elements, got++) {
        sl_u64 codes = 0;
        for (size_t e = 0; e < elements; e++)
          codes |= static_cast<sl_u64>(want.codes[i + e]) << (e * CodeBits(format()));
        ASSERT_EQ(std::pair(got->scale, sl_u64{got->word[1]} << 32 | got->word[0]),
                  std::pair(want.scale, codes))
            << testing::PrintToString(values) << " at " << i << " under " << global_scale;
        for (size_t e = 0; e < elements; e++)
          ASSERT_TRUE(
              SameFloat(got->dequantized[e], CodeValue(format(), want.codes[i + e]) * unit));
      }
    }
  }

  std::vector<std::pair<Floats, float>> groups_;
};

// With the floats on either side.
Floats Around(float value) {
  return {std::nextafter(value, 0.0F), value, std::nextafter(value, kInf)};
}

TEST_P(Formats, RoundEveryCodeAndMidpointAsCudaDoes) {
  for (float unit : {1.0F, 0x1p-9F, 0.8125F, 448.0F, 0x1p-127F, 0x1p119F}) {
    Floats values;
    for (int code = 0; CodeValue(format(), code) < largest(); code++) {
      float low = CodeValue(format(), code), high = CodeValue(format(), code + 1);
      for (float point : {low, (low + high) / 2}) {
        for (float value : Around(point * unit)) values.insert(values.end(), {value, -value});
      }
    }
    while (!values.empty()) {
      Floats group = {largest() * unit};
      for (; group.size() < size() && !values.empty(); values.pop_back())
        group.push_back(values.back());
      Add(group);
    }
  }
  Check(SL_BF16);
  Check(SL_F32);
}

TEST_P(Formats, ScaleAsCudaDoesAtEveryExponent) {
  for (int exponent = -158; exponent < 126; exponent++) {
    for (float peak : Around(std::ldexp(largest(), exponent)))
      Add({-peak, peak * Ordinary(Hash(exponent + 158)) / 8});
  }
  for (float peak : Around(1e-4F)) Add({peak});
  Add({FLT_MAX, -FLT_MAX / 3, 1});
  Add({FLT_TRUE_MIN, -FLT_TRUE_MIN});
  Check(SL_F16);
}

TEST_P(Formats, KeepZerosAndMarkWhatIsNotFinite) {
  Add({0.0F, -0.0F});
  Add(Floats(size(), -1));
  for (float bad : {kInf, -kInf, kNaN, -kNaN, FromBits(0xFFFFFFFF), FromBits(0x7F800001)}) {
    Add({bad, 3, -0.01F});
    Add(Floats(size(), bad));
  }
  for (sl_type type : kTypes) Check(type);
}

TEST_P(Formats, QuantizeOrdinaryGroupsUnderAnyGlobalScale) {
  for (int n = 0; n < 200; n++) {
    Floats values;
    for (size_t i = 0; i < size(); i++) values.push_back(std::ldexp(Ordinary(Hash(n, i)), n - 100));
    Add(values, std::ldexp(std::fabs(Ordinary(Hash(n))), 90 - n + (n % 19)));
  }
  for (float global_scale : {0.0F, -1.0F, kInf, kNaN}) Add({1, -2}, global_scale);
  for (float global_scale : Around(0x1p-100F)) Add({1e33F, 1e32F}, global_scale);
  for (float global_scale : Around(0x1p100F)) {
    for (float peak : {1.0F, 0x1.8p-107F}) Add({peak, -peak / 5}, global_scale);
  }
  Check(SL_BF16);
}

TEST_P(Formats, DequantizeEveryCodeAndEveryScale) {
  std::vector<FormatCase> cases;
  for (sl_u32 n = 0; n < 256; n++) {
    sl_u32 scale = format() == SL_FP8_F32 ? Hash(n) : n;
    cases.push_back(
        {SL_BF16, format(), 0.37F, false, {}, {Hash(n, 1) << 8 | n, Hash(n, 2)}, scale, {}});
  }
  for (const FormatCase &c : Evaluate(FormatKernel(), cases)) {
    int bits = CodeBits(format());
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      auto code = static_cast<int>(c.word[e * bits / 32] >> (e * bits % 32) & ((1U << bits) - 1));
      ASSERT_TRUE(SameFloat(c.dequantized[e], CodeValue(format(), code) *
                                                  CodeUnit(format(), c.scale, c.global_scale)));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Formats, testing::ValuesIn(kFormats));

// The reference shares its recipes with the kit, so these are worked out from the formats alone.
TEST(KnownGroups, HaveTheseCodes) {
  UseFirstGpu();
  auto first_of = [](sl_format format, float global_scale, std::array<float, 4> values) {
    FormatCase c = {SL_F32, format, global_scale, true, {}, {}, 0, {}};
    std::vector<FormatCase> cases(32, c);
    std::copy(values.begin(), values.end(), cases[0].values);
    c = Evaluate(FormatKernel(), cases)[0];
    return std::pair(c.scale, c.word[0]);
  };
  EXPECT_EQ(first_of(SL_MXFP8, 0, {448, 1, -0.0F, kInf}), std::pair(127U, 0x7F80387EU));
  EXPECT_EQ(first_of(SL_MXFP8, 0, {449, 1}), std::pair(128U, 0x3076U));
  EXPECT_EQ(first_of(SL_MXFP8, 0, {}), std::pair(0U, 0U));
  EXPECT_EQ(first_of(SL_FP8_UE8M0, 0, {}), std::pair(127U - 22, 0U));
  EXPECT_EQ(first_of(SL_NVFP4, 4, {-3, 1.25F, 0.125F, 0.25F}), std::pair(0x40U, 0x104FU));
}

}  // namespace
