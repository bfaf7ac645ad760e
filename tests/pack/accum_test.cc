// Masked multiply and accumulate, bit for bit against the host's IEEE arithmetic.
#include <cmath>

#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/typed.h"

namespace {

Floats Filled(float value) {
  Floats floats = {};
  std::fill(std::begin(floats.value), std::end(floats.value), value);
  return floats;
}

class Accum : public TypedTest {
 protected:
  static AccumCase Case(float sum, float value, float weight, sl_u32 keep) {
    AccumCase c = {};
    c.sum = Filled(sum);
    c.total = Filled(sum);
    c.pack = PackOf({value}, type());
    c.weight = weight;
    c.keep = keep;
    return c;
  }

  static void ExpectIeeeElement(const AccumCase &c, int e) {
    bool keep = Selects(c.keep, e);
    float value = Element(c.pack, e, type());
    float sum = c.sum.value[e];
    float total = c.total.value[e];
    volatile float product = c.weight * value;  // rounded before it is added to anything
    SCOPED_TRACE(testing::Message() << "sum " << sum << ", total " << total << ", value " << value
                                    << ", weight " << c.weight << ", kept " << keep);
    EXPECT_TRUE(SameFloat(c.fma.value[e], keep ? std::fma(c.weight, value, sum) : sum));
    EXPECT_TRUE(SameFloat(c.mul.value[e], keep ? product : 0.0F));
    EXPECT_TRUE(SameFloat(c.tally.value[e], keep ? total + c.weight : total));
    EXPECT_TRUE(SameFloat(c.mean.value[e], total == 0 ? 0 : sum / total));
    EXPECT_TRUE(SameFloat(c.mul_then_tally.value[e], product + c.sum.value[0]));
  }

  static void ExpectIeee(const std::vector<AccumCase> &cases) {
    for (const AccumCase &c : Evaluate(AccumKernel(type()), cases)) {
      for (int e = 0; e < elements() && !HasFailure(); e++) ExpectIeeeElement(c, e);
    }
  }
};

TEST_P(Accum, EveryStepRoundsOnceUnderEveryMask) {
  std::vector<AccumCase> cases(256);
  for (sl_u32 keep = 0; keep < 256; keep++) {
    AccumCase &c = cases[keep];
    c.keep = keep;
    c.pack = OrdinaryPack(keep, type());
    c.weight = Ordinary(Hash(keep, 0, 1));
    for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      c.sum.value[e] = Ordinary(Hash(keep, e, 2));
      c.total.value[e] = Ordinary(Hash(keep, e, 3));
    }
  }
  ExpectIeee(cases);
}

TEST_P(Accum, ZerosSubnormalsInfinitiesAndNanFollowIeee) {
  const std::vector<float> edges = {0,     -0.0F, 1,     -3,   FromBits(1), -1e-39F, 1e-38F,
                                    6e-8F, 6e4F,  3e38F, kInf, -kInf,       kNaN};
  std::vector<AccumCase> cases;
  for (float sum : edges) {
    for (float value : edges) {
      for (float weight : edges) {
        cases.push_back(Case(sum, value, weight, 0x55));
        cases.back().total = Filled(value);
      }
    }
  }
  ExpectIeee(cases);
}

TEST_P(Accum, MaskedValuesAndWeightsMayBeNanOrInfinite) {
  std::vector<AccumCase> cases;
  for (float poison : {kNaN, kInf, -kInf}) {
    cases.push_back(Case(-0.0F, poison, 2, 0));
    cases.push_back(Case(-0.0F, 2, poison, 0));
  }
  for (const AccumCase &c : Evaluate(AccumKernel(type()), cases)) {
    for (int e = 0; e < elements(); e++) {
      EXPECT_TRUE(SameFloat(c.fma.value[e], -0.0F));
      EXPECT_TRUE(SameFloat(c.tally.value[e], -0.0F));
      EXPECT_TRUE(SameFloat(c.mul.value[e], 0));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Accum, testing::ValuesIn(kTypes), ByName());

}  // namespace
