// Element masks, the tests that yield them, and select.
#include <bitset>
#include <cmath>

#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/typed.h"

namespace {

class Mask : public TypedTest {
 protected:
  // All 256 masks as a, so that for f32 the four flags that do not count take every value too.
  static std::vector<MaskCase> EveryMask() {
    std::vector<MaskCase> cases(256);
    for (sl_u32 a = 0; a < 256; a++) {
      cases[a].a = a;
      cases[a].b = Hash(a) & 0xFF;
      cases[a].pack = {{0xFFFFFFFF, 0x80000001, 0x7FC17C01, Hash(a, 1)}};
      cases[a].otherwise = {{Hash(a, 2), 0xFF81FF81, 0x80008000, Hash(a, 3)}};
    }
    return Evaluate(MaskKernel(type()), cases);
  }

  static sl_u32 Within(const sl_pack &pack, float limit) {
    MaskCase c = {};
    c.pack = pack;
    c.limit = limit;
    return Evaluate(MaskKernel(type()), {c})[0].within;
  }

  // A mask of four elements, repeated as PackOf repeats values.
  static sl_u32 Repeated(sl_u32 four) { return (four | four << 4) & FullMask(type()); }
};

TEST_P(Mask, LogicWorksElementByElement) {
  sl_u32 full = FullMask(type());
  for (const MaskCase &c : EveryMask()) {
    ASSERT_EQ(c.if_a, c.a != 0 ? full : 0);
    ASSERT_EQ(c.a_and_b, c.a & c.b & full);
    ASSERT_EQ(c.a_or_b, (c.a | c.b) & full);
    ASSERT_EQ(c.not_a, ~c.a & full);
  }
}

TEST_P(Mask, CountAnyAndAllSeeOnlyTheTypesElements) {
  for (const MaskCase &c : EveryMask()) {
    int count = static_cast<int>(std::bitset<8>(c.a & FullMask(type())).count());
    ASSERT_EQ(c.count_a, count) << c.a;
    ASSERT_EQ(c.any_a != 0, count != 0) << c.a;
    ASSERT_EQ(c.all_a != 0, count == elements()) << c.a;
  }
}

TEST_P(Mask, SelectKeepsEveryBit) {
  for (const MaskCase &c : EveryMask()) {
    for (int e = 0; e < elements(); e++) {
      ASSERT_EQ(ElementBits(c.selected, e, type()),
                ElementBits(Selects(c.a, e) ? c.pack : c.otherwise, e, type()))
          << "mask " << c.a << ", element " << e;
    }
  }
}

TEST_P(Mask, InsideEndsAtTheCount) {
  std::vector<MaskCase> cases;
  std::vector<sl_u32> want;
  for (sl_u64 index : {3ULL, 1ULL << 30, 1ULL << 40}) {
    for (int left = -9; left <= 17; left++) {
      MaskCase &c = cases.emplace_back();
      c.index = index;
      c.count = (index * elements()) + left;
      want.push_back((1U << std::clamp(left, 0, elements())) - 1);
    }
  }
  cases = Evaluate(MaskKernel(type()), cases);
  for (size_t i = 0; i < cases.size(); i++) {
    EXPECT_EQ(cases[i].inside, want[i]) << "pack " << cases[i].index << " of " << cases[i].count;
  }
}

TEST_P(Mask, WithinAndFiniteAgreeWithTheHostOnEveryHalfPattern) {
  std::vector<MaskCase> cases;
  for (const sl_pack &pack : EveryHalfPattern()) {
    MaskCase &c = cases.emplace_back();
    c.pack = pack;
    c.limit = 100.3F;
  }
  for (const MaskCase &c : Evaluate(MaskKernel(type()), cases)) {
    for (int e = 0; e < elements(); e++) {
      float value = Element(c.pack, e, type());
      ASSERT_EQ(Selects(c.within, e), std::fabs(value) <= c.limit) << value;
      ASSERT_EQ(Selects(c.finite, e), std::isfinite(value)) << value;
    }
  }
}

TEST_P(Mask, FiniteTakesTheLargestNumberAndNoInfinity) {
  MaskCase c = {};
  c.pack = PackOf({kInf, -kInf}, type());
  for (int e = 2; e < elements(); e++) {
    SetElementBits(c.pack, e, type(), ElementBits(c.pack, e, type()) - 1);
  }
  EXPECT_EQ(Evaluate(MaskKernel(type()), {c})[0].finite, FullMask(type()) & ~3U);
}

TEST_P(Mask, WithinIncludesTheLimitAndComparesInFp32) {
  sl_pack pack = PackOf({2, -2, 2.5F, -1}, type());
  EXPECT_EQ(Within(pack, 2), Repeated(0b1011));
  EXPECT_EQ(Within(pack, std::nextafter(2.0F, 0.0F)), Repeated(0b1000));
}

TEST_P(Mask, NanFailsEveryLimitAndEverythingFailsANanLimit) {
  sl_pack pack = PackOf({kNaN, -kInf, 0, -kNaN}, type());
  EXPECT_EQ(Within(pack, kInf), Repeated(0b0110));
  EXPECT_EQ(Within(pack, kNaN), 0U);
}

TEST_P(Mask, WithinTellsSubnormalsFromZero) {
  sl_pack pack = PackOf({0, -0.0F}, type());
  SetElementBits(pack, 2, type(), 1);
  SetElementBits(pack, 3, type(), 2);
  EXPECT_EQ(Within(pack, 0), FullMask(type()) & ~0b1100U);
  EXPECT_EQ(Within(pack, Element(pack, 2, type())), FullMask(type()) & ~0b1000U);
}

INSTANTIATE_TEST_SUITE_P(, Mask, testing::ValuesIn(kTypes), ByName());

}  // namespace
