// The fused norm gives the bits of the unfused steps, however it is run.
#include <cmath>

#include "samples/cli/lib/convert.h"
#include "tests/collectives/kernels/collective_call.h"
#include "tests/collectives/kernels/norm_call.h"

namespace {

constexpr std::array<sl_form, 2> kShots = {SL_FORM_ONE_SHOT, SL_FORM_TWO_SHOT};

TestChannel Open(Link link, int ranks, sl_u32 tiles, sl_wire wire = SL_SENTINEL,
                 sl_u32 timeout_ms = kPatientMs) {
  return {Cluster(link, ranks), WithTiles(Config(0, wire, SL_MULTICAST_AUTO, timeout_ms), tiles)};
}

TEST(UnfusedSteps, GiveTheSameBitsInAnyBlockAndAreAccurate) {
  UseFirstGpu();
  for (sl_u32 hidden : {1, 77, 2051, 9000}) {
    NormJob job = {SL_F32, 1, hidden, SL_FORM_ONE_SHOT, SL_PER_TOKEN};
    Normed want = RunUnfused(job, {0}, 1024);
    for (unsigned threads : {1, 31, 32, 33, 180}) {
      Normed got = RunUnfused(job, {0}, threads);
      ASSERT_EQ(std::tie(got.out, got.codes), std::tie(want.out, want.codes))
          << threads << " threads";
    }

    // The norm of a constant row is the gain.
    job.value = [](int rank, size_t i) { return rank == 0 ? Ordinary(Hash(i)) : 0; };
    Normed varied = RunUnfused(job, {0});
    job.value = [](int rank, size_t) { return rank == 0 ? 1024.0F : 0; };
    Normed gain = RunUnfused(job, {0});
    double squares = 0;
    for (size_t i = 0; i < hidden; i++) squares += std::pow(Ordinary(Hash(i)), 2);
    for (size_t i = 0; i < hidden; i++) {
      double exact = Ordinary(Hash(i)) / std::sqrt((squares / hidden) + 1e-6) *
                     element_get(gain.out.data(), i, SL_F32);
      ASSERT_NEAR(element_get(varied.out.data(), i, SL_F32), exact, 2e-6 * std::fabs(exact));
    }
  }
}

using FusedNorm = LinkAndWireTest;

// Rows of one to five tiles, in more passes than one, and in other grids on each rank.
TEST_P(FusedNorm, EqualsThemForEveryTypeFormAndScaling) {
  const std::array<std::optional<sl_scaling>, 4> scalings = {std::nullopt, SL_PER_TOKEN,
                                                             SL_PER_GROUP, SL_PER_TENSOR};
  std::vector<NormJob> jobs;
  for (sl_form form : kShots) {
    for (std::optional<sl_scaling> scaling : scalings) {
      auto n = static_cast<unsigned>(jobs.size() + static_cast<size_t>(link()) + wire());
      NormJob job = {
          kTypes[n % 3], 1 + (n / 2 % 3), std::array{8U, 1101U, 1024U, 131U, 520U}[n % 5],
          form,          scaling,         n};
      job.blocks = {5, 11, 7};
      job.skew = n % 4 == 1 ? 1 : 0;
      job.in_place = n % 2 == 0;
      jobs.push_back(job);
    }
  }
  ExpectNormed(Open(link(), UpTo(3, link()), 7, wire()), jobs);
}

INSTANTIATE_TEST_SUITE_P(, FusedNorm, LinkAndWireTest::Params(), ByName());

using FusedNormByRanks = testing::TestWithParam<int>;

TEST_P(FusedNormByRanks, EqualsThemWithAndWithoutADroppedRank) {
  int ranks = GetParam();
  TestChannel channel = Open(Link::kUnicast, ranks, 4);
  std::vector<NormJob> jobs = {
      {SL_BF16, ranks > 8 ? 1U : 2U, 2600, SL_FORM_TWO_SHOT, SL_PER_TOKEN}};
  if (ranks <= 8) jobs.push_back({SL_F16, 1, 1000, SL_FORM_ONE_SHOT, SL_PER_GROUP});
  ExpectNormed(channel, jobs);
  std::vector<int> live = AllBut(channel, {1});
  ResetTo(channel, live);
  ExpectNormed(channel, jobs, live);
}

INSTANTIATE_TEST_SUITE_P(, FusedNormByRanks, testing::Values(2, 5, 8, 9, 19));

TEST(AToken, HasTheSameBitsAloneAndInABatch) {
  constexpr sl_u32 kHidden = 7168;
  TestChannel channel = Open(Link::kLoopback, 2, 14);
  NormJob batch = {SL_BF16, 3, kHidden, SL_FORM_TWO_SHOT};
  batch.value = [](int rank, size_t i) { return Ordinary(Hash(rank, i)); };
  NormJob alone = {SL_BF16, 1, kHidden, SL_FORM_ONE_SHOT};
  alone.value = [](int rank, size_t i) { return Ordinary(Hash(rank, i + (size_t{2} * kHidden))); };
  NormCall first(channel, batch), second(channel, alone);
  first.LaunchAll();
  second.RunAll();
  EXPECT_TRUE(first.Right());
  Bytes all = first.Result(1).out;
  EXPECT_EQ(second.Result(0).out, Bytes(all.end() - (2 * ptrdiff_t{kHidden}), all.end()));
}

TEST(ARow, MayHave64KiB) {
  ExpectNormed(Open(Link::kLoopback, 2, 32), {{SL_F32, 1, 16384, SL_FORM_TWO_SHOT, SL_PER_TOKEN}});
}

// In bf16, 1 + 2^-8 is 1. A sum that was not rounded first would leave 2^-8.
float Cancelling(int rank, size_t) { return std::array{-1.0F, 1.0F, 0x1p-8F}[rank + 1]; }

TEST(TheSum, IsRoundedBeforeTheResidualIsAdded) {
  TestChannel channel = Open(Link::kLoopback, 2, 1);
  for (sl_form form : kShots) {
    NormJob job = {SL_BF16, 1, 8, form};
    job.value = Cancelling;
    NormCall call(channel, job);
    call.RunAll();
    for (int rank : {0, 1}) EXPECT_EQ(call.Result(rank).residual, Bytes(16));
  }
}

TEST(TheSum, OfEveryAlgorithmAndFormLeavesTheSameResidualUnfused) {
  auto by = [](sl_algorithm algorithm) {
    CollectiveJob job(Kind::kAllReduce, SL_BF16, 8, algorithm);
    job.value = Cancelling;
    job.shapes = {{1, 32}};
    return job;
  };
  for (const CollectiveJob &job :
       {by(SL_ONE_SHOT), by(SL_TWO_SHOT), by(SL_ATOMIC), by(SL_IN_SWITCH), Tiled(by(SL_ONE_SHOT)),
        Tiled(by(SL_TWO_SHOT))}) {
    sl_config config =
        job.algorithm == SL_ATOMIC ? Config(32, SL_COUNTED) : WithTiles(Staged(32, SL_SENTINEL), 1);
    TestChannel channel(Cluster(Link::kMulticast, 2), config);
    CollectiveCall call(channel, job);
    call.RunAll();
    Bytes sum = call.Output(1);
    NormJob rest = {SL_BF16, 1, 8, SL_FORM_ONE_SHOT};
    rest.value = [&](int rank, size_t i) {
      return rank == NormJob::kResidual ? Cancelling(rank, i) : element_get(sum.data(), i, SL_BF16);
    };
    EXPECT_EQ(RunUnfused(rest, {0}).residual, Bytes(16)) << Describe(job);
  }
}

// The norm of a constant row is the gain, which is far above 448 times this scale.
TEST(ACalibratedScale, SaturatesTheCodesAlsoWhereTheQuotientOverflows) {
  TestChannel channel = Open(Link::kLoopback, 1, 1);
  for (sl_form form : kShots) {
    NormJob job = {SL_F32, 1, 4, form, SL_PER_TENSOR};
    job.value = [](int, size_t) { return 1.0F; };
    NormCall call(channel, job);
    const float scale = 0.01F, gain[] = {1e37F, -1e37F, 5, kInf};
    Upload(call.args(0).norm.scales, &scale, sizeof scale);
    Upload(const_cast<void *>(call.args(0).norm.gain), gain, sizeof gain);
    call.RunAll();
    EXPECT_EQ(call.Result(0).codes, (Bytes{0x7E, 0xFE, 0x7E, 0x7F}));
  }
}

TEST(TheSettings, MayLeaveOutTheResidualOrAnyOutputAndMayWeighTheRanks) {
  std::vector<NormJob> jobs;
  for (sl_form form : kShots) {
    jobs.insert(jobs.end(), 5, {SL_F16, 2, 203, form, SL_PER_TOKEN});
    jobs.end()[-1].residual = false;
    jobs.end()[-2].residual_out = false;
    jobs.end()[-3].out = false;
    jobs.end()[-4].weights = {0.25F, -3};
    jobs.end()[-5].tokens = 0;
  }
  ExpectNormed(Open(Link::kLoopback, 2, 1), jobs);
}

TEST(ARow, OfZerosOrWithANaNOrAnInfinityStillEqualsThem) {
  std::vector<NormJob> jobs;
  for (sl_form form : kShots) {
    for (sl_type type : kTypes) {
      jobs.push_back({type, 3, 600, form, SL_PER_TOKEN});
      jobs.back().value = [](int rank, size_t i) {
        if (i < 600) return 0.0F;
        return rank == 1 && i % 600 == 599 ? (i < 1200 ? FromBits(0xFFFFFFFF) : -kInf) : 1.0F;
      };
    }
  }
  ExpectNormed(Open(Link::kLoopback, 2, 3), jobs);
}

TEST(ALateRank, IsNamedAndNoRowIsWritten) {
  for (sl_form form : kShots) {
    TestChannel channel = Open(Link::kLoopback, 2, 4, SL_SENTINEL, kHastyMs);
    NormCall call(channel, {SL_BF16, 2, 1500, form, SL_PER_TOKEN});
    call.RunOn({0});
    EXPECT_EQ(call.Status(0), SL_TIMEOUT);
    EXPECT_EQ(channel.Missing(0), std::vector{1});
    EXPECT_TRUE(call.Untouched(0));
  }
}

void ExpectRefused(sl_status status, const std::string &words, const NormJob &job,
                   const std::function<void(Fused &)> &spoil = {}, int ranks = 1) {
  SCOPED_TRACE(words);
  TestChannel channel = Open(Link::kLoopback, ranks, 2);
  NormCall call(channel, job);
  if (spoil) spoil(call.args(0));
  call.RunOn({0});
  EXPECT_EQ(call.Status(0), status);
  EXPECT_TRUE(channel.Faulted(0, status, words));
  EXPECT_TRUE(call.Untouched(0));
}

TEST(WhatTheNormCannotDo, IsRefusedByName) {
  NormJob job = {SL_F32, 1, 300, SL_FORM_ONE_SHOT, SL_PER_GROUP};
  const char *settings = "the norm needs hidden values and a gain";
  ExpectRefused(SL_INVALID, settings, job, [](Fused &f) { f.norm.gain = nullptr; });
  ExpectRefused(SL_INVALID, settings, job, [](Fused &f) { f.norm.hidden = 0; });
  ExpectRefused(SL_INVALID, settings, job, [](Fused &f) { f.norm.scales = nullptr; });
  ExpectRefused(SL_INVALID, settings, job,
                [](Fused &f) { f.norm.scaling = static_cast<sl_scaling>(3); });
  ExpectRefused(SL_INVALID, "that form", job, [](Fused &f) { f.form = SL_FORM_SCATTER; });
  ExpectRefused(SL_UNSUPPORTED, "at most 64 KiB", job, [](Fused &f) { f.norm.hidden = 16385; });
  ExpectRefused(SL_UNSUPPORTED, "above 8 ranks", job, {}, 9);
  const char *whole = "each tile of a row needs a block and a slot";
  ExpectRefused(SL_UNSUPPORTED, whole, {SL_F32, 1, 513, SL_FORM_ONE_SHOT});
  job.blocks = {1};
  ExpectRefused(SL_UNSUPPORTED, whole, job);

  TestChannel channel = Open(Link::kLoopback, 1, 2, SL_LL);
  NormCall call(channel, job);
  channel.cluster().Launch(0, FusedKernel(SL_F64), {2, TileThreads(1)}, call.args(0));
  channel.cluster().Wait();
  EXPECT_TRUE(channel.Faulted(0, SL_UNSUPPORTED, "the norm takes only f32, f16 and bf16"));
}

}  // namespace
