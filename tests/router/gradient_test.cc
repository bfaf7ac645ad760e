// The router's backward pass gives a host reference's bits, by either algorithm.
#include <cmath>

#include "tests/router/kernels/gradient.h"
#include "tests/support/call.h"

namespace {

constexpr size_t kPacks = 23, kCount = (kPacks * 8) - 3;
constexpr float kLimit = 60000;

float Weight(int rank) { return static_cast<float>(1 + (rank % 3)); }

// Rank 0 has the only bad values, and element 1 overflows.
float Input(int rank, size_t i) {
  if (i == 1) return kLimit;
  return rank == 0 && i % 7 == 0 ? kNaN : static_cast<float>(Hash(rank, i) % 9);
}

float Upstream(int rank, size_t i) {
  return i == 1 ? kInf : static_cast<float>(Hash(i, rank) % 99);
}

class GradientCall : public KernelCall<Gradient> {
 public:
  GradientCall(const TestChannel &channel, sl_policy policy, bool mean, sl_algorithm algorithm)
      : KernelCall(channel, GradientKernel()) {
    std::vector<float> weights;
    for (int rank : everyone()) weights.push_back(Weight(rank));
    for (int rank : everyone()) {
      Prepare(rank, 1 + (rank % 2), 2);
      sl_router router = {policy,  mean,
                          kLimit,  ArrayOf(weights),
                          nullptr, ArrayOf(std::vector{SetOf(AllBut(channel, {0}))})};
      args(rank) = {channel[rank],          router, Filled(rank, Input),
                    Filled(rank, Upstream), kCount, algorithm};
    }
  }

  // With no rank live, every gradient must be zero.
  void ExpectOn(int rank, const std::vector<int> &live) const {
    std::vector<sl_pack> want(kPacks);
    for (size_t i = 0; i < kCount; i++)
      SetElement(want[i / 8], static_cast<int>(i % 8), SL_F16, Expected(rank, i, live));
    EXPECT_EQ(Read(rank, &Gradient::data), want) << "on rank " << rank;
  }

 private:
  sl_pack *Filled(int rank, float (*value)(int, size_t)) {
    std::vector<sl_pack> packs(kPacks);
    for (size_t i = 0; i < kCount; i++)
      SetElement(packs[i / 8], static_cast<int>(i % 8), SL_F16, value(rank, i));
    return ArrayOf(packs);
  }

  float Expected(int rank, size_t i, const std::vector<int> &live) const {
    const sl_router &router = args(0).router;
    auto keeps = [&](int source) {
      bool spoiled = std::isnan(Input(0, i)) && Contains(SetOf(live), 0);
      if (router.policy == SL_DROP_ELEMENT) return !spoiled;
      return source != 0 || (router.policy == SL_DROP_VALUE && !spoiled);
    };
    float sum = 0, kept = 0, upstream = 0;
    for (int source : live) {
      upstream += Upstream(source, i);
      sum += keeps(source) ? Weight(source) * Input(source, i) : 0;
      kept += keeps(source) ? Weight(source) : 0;
    }
    float divisor = router.mean ? kept : 1;
    return keeps(rank) && sum / divisor < 65520 ? upstream / divisor * Weight(rank) : 0;
  }
};

class Gradients : public LinkAndWireTest {};

TEST_P(Gradients, AreTheSameByEitherAlgorithmAndWithARankDropped) {
  for (int ranks : {3, 10}) {
    TestChannel channel = AtMost(ranks, 3);
    for (const std::vector<int> &live : {AllBut(channel, {}), AllBut(channel, {1})}) {
      ResetTo(channel, live);
      for (int job = 0; job < 6; job++) {
        SCOPED_TRACE(job);
        GradientCall call(channel, static_cast<sl_policy>(job / 2),
                          ((job / 2) + live.size()) % 2 != 0, static_cast<sl_algorithm>(job % 2));
        call.RunOn(live);
        channel.ExpectNoFault();
        for (int rank : live) call.ExpectOn(rank, live);
      }
    }
  }
}

TEST_P(Gradients, AreZeroWhereARankIsAbsent) {
  for (sl_algorithm algorithm : {SL_ONE_SHOT, SL_TWO_SHOT}) {
    TestChannel channel = Exactly(3, 3, kHastyMs);
    GradientCall call(channel, SL_DROP_VALUE, false, algorithm);
    call.RunOn({0, 2});
    EXPECT_EQ(channel.Missing(2), std::vector{1});
    call.ExpectOn(2, {});
  }
}

TEST_P(Gradients, CountOnlyARefusalOrAFault) {
  for (int mistake = 0; mistake < 3; mistake++) {
    TestChannel channel = Exactly(2, 3, kHastyMs);
    GradientCall call(channel, SL_DROP_VALUE, false, SL_TWO_SHOT);
    sl_router &router = call.args(1).router;
    router.telemetry = call.ArrayOf(std::vector<sl_telemetry>(1));
    if (mistake == 1) router.limit = -1;
    call.RunOn(mistake == 0 ? call.everyone() : std::vector{1});
    sl_telemetry got = call.ReadArray<sl_telemetry>(1, router.telemetry)[0];
    EXPECT_EQ(sl_integrity(&got), mistake == 0);
    EXPECT_EQ(got.values + got.dropped, 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(, Gradients, LinkAndWireTest::Params(), ByName());

}  // namespace
