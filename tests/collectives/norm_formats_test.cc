// The fused norms give the host's bits in every format, scale layout and kind of gain.
#include "tests/collectives/kernels/norm_formats.h"

#include <cmath>
#include <functional>

#include "samples/cli/lib/convert.h"
#include "tests/support/call.h"
#include "tests/support/format_reference.h"

namespace {

using Floats = std::vector<float>;

constexpr float kEpsilon = 1e-6F, kGlobalScale = 37.3F, kCalibrated = 0.03F;
constexpr int kResidual = -1, kGain = -2;
constexpr sl_form kSequence = SL_FORM_SCATTER;

struct Job {
  sl_form form;
  sl_type type;
  sl_u32 tokens, hidden;
  sl_format format = SL_FP8_F32;
  sl_scale_layout layout = SL_SCALES_ROW_MAJOR;
  sl_scaling scaling = SL_PER_GROUP;
  bool gain_is_f32 = false, gain_plus_one = false;
  size_t skew = 0;                      // elements by which arrays miss their alignment
  std::vector<unsigned> blocks = {64};  // by rank, repeated: at most so many
  Floats weights = {};

  // Element i of a rank's input, of kResidual or of kGain.
  std::function<float(int which, size_t i)> value = [](int which, size_t i) {
    return std::ldexp(Ordinary(Hash(which + 2, i)), static_cast<int>(i / 24 % 5) - 4);
  };

  sl_type gain_type() const { return gain_is_f32 ? SL_F32 : type; }
  size_t row_bytes() const { return size_t{hidden} * sl_type_bytes(type); }
  size_t code_bytes() const { return format == SL_NVFP4 ? hidden / 2 : hidden; }
  size_t group() const { return scaling == SL_PER_GROUP ? GroupSize(format) : hidden; }
  size_t scale_bytes() const { return format == SL_FP8_F32 ? 4 : 1; }
  size_t scale_columns() const {
    return ((hidden + group() - 1) / group() * scale_bytes() + 3) / 4 * 4;
  }
  size_t scale_rows() const {
    size_t unit = std::array<size_t, 3>{1, 4, 128}[layout];
    return (tokens + unit - 1) / unit * unit;
  }

  // Where byte k of row m's scales lies.
  size_t ScaleAt(size_t m, size_t k) const {
    if (layout == SL_SCALES_ROW_MAJOR) return (m * scale_columns()) + k;
    if (layout == SL_SCALES_COLUMN_MAJOR) return (((k / 4 * scale_rows()) + m) * 4) + (k % 4);
    return (m / 128 * 128 * scale_columns()) + (k / 4 * 512) + (m % 32 * 16) + (m % 128 / 32 * 4) +
           (k % 4);
  }
};

Bytes Array(const Job &job, int which) {
  sl_type type = which == kGain ? job.gain_type() : job.type;
  size_t count = size_t{job.hidden} * (which == kGain ? 1 : job.tokens);
  Bytes bytes(count * sl_type_bytes(type));
  for (size_t i = 0; i < count; i++) element_set(bytes.data(), i, type, job.value(which, i));
  return bytes;
}

// Rounds, and gives a NaN the GPU's bits.
float Put(Bytes &bytes, size_t i, sl_type type, float value) {
  element_set(bytes.data(), i, type, value);
  if (std::isnan(value)) {
    size_t size = sl_type_bytes(type);
    std::memset(&bytes[i * size], 0xFF, size);
    bytes[((i + 1) * size) - 1] = 0x7F;
  }
  return element_get(bytes.data(), i, type);
}

// The residual, out, codes and scales.
using Outputs = std::array<Bytes, 4>;

Bytes FreshScales(const Job &job) {
  Bytes scales((job.scale_rows() * job.scale_columns()) + 4, kUntouchedByte);
  if (job.scaling == SL_PER_TENSOR) std::memcpy(scales.data(), &kCalibrated, sizeof kCalibrated);
  return scales;
}

void AddCodes(const Job &job, size_t token, const Floats &row, bool dropped, Bytes &codes,
              Bytes &scales) {
  Bytes own(job.scale_columns());
  for (size_t first = 0; first < row.size() && !dropped; first += job.group()) {
    Floats values(&row[first], row.data() + std::min(first + job.group(), row.size()));
    QuantizedGroup group = QuantizeGroup(values, job.format, kGlobalScale);
    std::memcpy(&own[first / job.group() * job.scale_bytes()], &group.scale, job.scale_bytes());
    for (size_t e = 0; e < values.size(); e++) {
      int code = job.scaling == SL_PER_TENSOR ? Quantized(values[e], kCalibrated) : group.codes[e];
      size_t bit = ((token * job.hidden) + first + e) * (job.format == SL_NVFP4 ? 4 : 8);
      codes[bit / 8] |= code << (bit % 8);
    }
  }
  for (size_t k = 0; k < own.size() && job.scaling != SL_PER_TENSOR; k++)
    scales[job.ScaleAt(token, k)] = own[k];
}

// The tokens whose residual a rank has.
std::pair<size_t, size_t> Owned(const Job &job, int rank, int ranks) {
  if (job.form != kSequence) return {0, job.tokens};
  size_t share = (job.tokens + ranks - 1) / ranks;
  return {std::min<size_t>(rank * share, job.tokens),
          std::min<size_t>((rank + 1) * share, job.tokens)};
}

// For every token. Only the factors come from the current device.
Outputs Reference(const Job &job, const std::vector<int> &live, int ranks) {
  size_t count = size_t{job.tokens} * job.hidden;
  Floats x(count);
  for (int rank : live) {
    Bytes in = Array(job, rank);
    for (size_t i = 0; i < count; i++)
      x[i] = std::fma(job.weights.empty() ? 1 : job.weights[rank],
                      element_get(in.data(), i, job.type), x[i]);
  }
  Bytes residual = Array(job, kResidual), gain = Array(job, kGain), out(residual.size());
  for (size_t i = 0; i < count; i++)
    x[i] = Put(residual, i, job.type,
               Put(out, i, job.type, x[i]) + element_get(residual.data(), i, job.type));

  DeviceArray rows(residual);
  DeviceArray<float> on_device(job.tokens);
  if (count != 0)
    Launch(FactorsKernel(), {job.tokens, 32},
           {rows.get(), job.type, job.hidden, kEpsilon, on_device.get()});
  Floats factors = on_device.Read(), row(job.hidden);

  std::vector<bool> dropped(job.tokens, true);
  for (int rank : live) {
    auto [first, end] = Owned(job, rank, ranks);
    for (size_t token = first; token < end; token++) dropped[token] = false;
  }
  Bytes codes(job.tokens * job.code_bytes()), scales = FreshScales(job);
  for (size_t token = 0; token < job.tokens; token++) {
    for (size_t h = 0, i = token * job.hidden; h < job.hidden; h++, i++) {
      float w = element_get(gain.data(), h, job.gain_type());
      row[h] = Put(out, i, job.type, x[i] * factors[token] * (job.gain_plus_one ? 1 + w : w));
    }
    AddCodes(job, token, row, dropped[token], codes, scales);
  }
  return {residual, out, codes, scales};
}

class FormattedCall : public KernelCall<Formatted> {
 public:
  FormattedCall(const TestChannel &channel, Job job, const std::vector<int> &live = {})
      : KernelCall(channel, FormattedKernel(job.form)), job_(std::move(job)) {
    cluster().Use(live.empty() ? 0 : live[0]);
    want_ = Reference(job_, live.empty() ? everyone() : live, ranks());
    size_t skew = job_.skew * sl_type_bytes(job_.type);
    for (int rank : everyone()) {
      Prepare(rank, job_.blocks[rank % job_.blocks.size()], TileThreads(ranks()));
      Bytes own = OwnRows(Array(job_, kResidual), rank);
      void *residual = ArrayOf(own, skew);
      sl_norm norm = {job_.tokens,
                      job_.hidden,
                      kEpsilon,
                      ArrayOf(Array(job_, kGain), job_.skew * sl_type_bytes(job_.gain_type())),
                      residual,
                      residual,
                      BlankArray<char>(own.size(), skew),
                      BlankArray<char>(want_[2].size(), job_.skew),
                      reinterpret_cast<float *>(ArrayOf(FreshScales(job_))),
                      job_.scaling};
      sl_norm_options options = {job_.format, job_.layout, ArrayOf(Floats{kGlobalScale}),
                                 job_.gain_is_f32, job_.gain_plus_one};
      args(rank) = {channel[rank], sl_keep_all(), ArrayOf(Array(job_, rank), skew), norm, options,
                    job_.type,     job_.form,     ArrayOf(std::vector{SL_OK})};
      if (!job_.weights.empty()) args(rank).filter.weights = ArrayOf(job_.weights);
      norms_.push_back(norm);
      before_.push_back(Result(rank));
    }
  }

  std::vector<sl_status> Statuses(int rank) const { return Read(rank, &Formatted::fault); }
  bool Untouched(int rank) const { return Result(rank) == before_[rank]; }

  Outputs Result(int rank) const {
    const sl_norm &norm = norms_[rank];
    return {ReadArray(rank, norm.residual_out), ReadArray(rank, norm.out),
            ReadArray(rank, norm.codes), ReadArray(rank, norm.scales)};
  }

  // After a fault, a byte may also be as it was.
  testing::AssertionResult SuccessesAreRight(int rank, const std::vector<int> &) const {
    Outputs got = Result(rank),
            want = {OwnRows(want_[0], rank), OwnRows(want_[1], rank), want_[2], want_[3]};
    const Outputs &other = Statuses(rank)[0] == SL_OK ? want : before_[rank];
    for (size_t part = 0; part < want.size(); part++) {
      for (size_t i = 0; i < want[part].size(); i++) {
        if (got[part][i] == want[part][i] || got[part][i] == other[part][i]) continue;
        return testing::AssertionFailure()
               << "byte " << i << " of output " << part << " is " << +got[part][i] << " and not "
               << +want[part][i] << " on rank " << rank << ": " << job_.tokens << " x "
               << job_.hidden << ' ' << Name(job_.type) << ", form " << job_.form << ", format "
               << job_.format << ", layout " << job_.layout;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  Bytes OwnRows(const Bytes &all, int rank) const {
    auto [first, end] = Owned(job_, rank, ranks());
    return {all.data() + (first * job_.row_bytes()), all.data() + (end * job_.row_bytes())};
  }

  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override {
    if (Statuses(rank)[0] != SL_OK)
      return testing::AssertionFailure() << "status " << Statuses(rank)[0];
    return SuccessesAreRight(rank, live);
  }

  Job job_;
  Outputs want_;
  std::vector<sl_norm> norms_;  // as they were before a test spoiled them
  std::vector<Outputs> before_;
};

TestChannel Open(Link link, int ranks, sl_u32 tiles, sl_wire wire = SL_SENTINEL,
                 sl_u32 timeout_ms = kPatientMs) {
  return {Cluster(link, ranks), WithTiles(Config(0, wire, SL_MULTICAST_AUTO, timeout_ms), tiles)};
}

void ExpectRight(const TestChannel &channel, const std::vector<Job> &jobs,
                 const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<FormattedCall>(channel, jobs, live), live);
}

using EveryFormat = LinkAndWireTest;

// The forms take turns on one channel. Rows have one to three tiles and mostly end inside a group,
// in more passes than one, and in other grids on each rank. Each link has other settings.
TEST_P(EveryFormat, EqualsTheHostInEveryFormLayoutAndGain) {
  std::vector<Job> jobs;
  for (sl_format format : kFormats) {
    for (sl_form form :
         {kSequence, (format + wire()) % 2 == 0 ? SL_FORM_ONE_SHOT : SL_FORM_TWO_SHOT}) {
      if (form == kSequence && format == SL_NVFP4 && wire() == SL_SENTINEL) continue;
      sl_u32 n = Hash(jobs.size(), static_cast<size_t>(link()), wire());
      Job job = {form,
                 kTypes[n % 3],
                 form == kSequence ? 3 + (n / 3 % 3) : 2,
                 std::array{6U, 650U, 512U, 130U, 562U}[n / 9 % 5],
                 format,
                 static_cast<sl_scale_layout>((format + static_cast<int>(link())) % 3)};
      job.gain_is_f32 = n / 45 % 2 == 0;
      job.gain_plus_one = n / 90 % 2 == 0;
      job.skew = n / 180 % 2;
      job.blocks = {3, 7};
      jobs.push_back(job);
    }
  }
  ExpectRight(Open(link(), UpTo(2, link()), 4, wire()), jobs);
}

INSTANTIATE_TEST_SUITE_P(, EveryFormat, LinkAndWireTest::Params(), ByName());

TEST(SwizzledScales, GoOnPastTheFirst128Rows) {
  ExpectRight(Open(Link::kLoopback, 1, 2),
              {{SL_FORM_ONE_SHOT, SL_BF16, 131, 72, SL_NVFP4, SL_SCALES_SWIZZLED}});
}

// Rows of zeros, of NaN, with an infinity, and of one negative value, whose e2m1 codes are all
// ones.
TEST(HostileRows, EqualTheHost) {
  std::vector<Job> jobs;
  for (sl_format format : kFormats) {
    jobs.push_back({kSequence, kTypes[format % 3], 4, 200, format});
    jobs.back().gain_plus_one = true;
    jobs.back().value = [](int which, size_t i) {
      if (which != 1 || i < 200) return 0.0F;
      return i == 399 ? FromBits(0xFFFFFFFF) : i == 599 ? -kInf : -1.0F;
    };
  }
  ExpectRight(Open(Link::kLoopback, 2, 2, SL_LL), jobs);
  jobs.back().form = SL_FORM_TWO_SHOT;
  ExpectRight(Open(Link::kLoopback, 2, 2), jobs);
}

TEST(TheSequenceParallelNorm, TakesEveryScalingAndWeightsAndNoTokens) {
  std::vector<Job> jobs(5, {kSequence, SL_BF16, 5, 601});
  jobs[0].scaling = SL_PER_TOKEN;
  jobs[1].tokens = 0;
  jobs[2].scaling = SL_PER_TENSOR;
  jobs[3].weights = {0.25F, -3, 1};
  jobs[4].tokens = 1;
  ExpectRight(Open(Link::kLoopback, 3, 2), jobs);
}

using SequenceParallelByRanks = testing::TestWithParam<int>;

// A tile has 64 packs up to 4 ranks, and 32 above. The last ranks have no token.
TEST_P(SequenceParallelByRanks, GivesZerosForADroppedRanksTokens) {
  int ranks = GetParam();
  TestChannel channel = Open(Link::kMulticast, ranks, 3, ranks == 5 ? SL_LL : SL_SENTINEL);
  std::vector<Job> jobs = {
      {kSequence, ranks == 5 ? SL_F32 : SL_BF16, ranks - 1U, 300, SL_FP8_UE8M0,
       SL_SCALES_COLUMN_MAJOR},
      {kSequence, SL_F16, 3, 290, ranks == 5 ? SL_NVFP4 : SL_MXFP8, SL_SCALES_SWIZZLED}};
  ExpectRight(channel, jobs);
  std::vector<int> live = AllBut(channel, {1});
  ResetTo(channel, live);
  ExpectRight(channel, jobs, live);
}

INSTANTIATE_TEST_SUITE_P(, SequenceParallelByRanks, testing::Values(4, 5, 8));

TEST(TheSequenceParallelNorm, NamesALateRankAndWritesNothing) {
  TestChannel channel = Open(Link::kLoopback, 2, 2, SL_SENTINEL, kHastyMs);
  FormattedCall call(channel, {kSequence, SL_BF16, 3, 600});
  call.RunOn({0});
  EXPECT_EQ(call.Statuses(0)[0], SL_TIMEOUT);
  EXPECT_EQ(channel.Missing(0), std::vector{1});
  EXPECT_TRUE(call.Untouched(0));
}

TEST(TheSequenceParallelNorm, NamesRanksThatDifferInFormatOrScaling) {
  for (bool in_format : {true, false}) {
    TestChannel channel = Open(Link::kLoopback, 2, 2);
    FormattedCall call(channel, {kSequence, SL_BF16, 2, 600});
    if (in_format) call.args(1).options.format = SL_MXFP8;
    if (!in_format) call.args(1).norm.scaling = SL_PER_TOKEN;
    call.RunAll();
    EXPECT_TRUE(channel.Faulted(0, SL_MISMATCH,
                                std::string("format is ") +
                                    (in_format ? "SL_MXFP8" : "FP8 per token") +
                                    " on rank 1 and SL_FP8_F32 on rank 0"));
    EXPECT_TRUE(call.Untouched(0) && call.Untouched(1));
  }
}

void ExpectRefused(sl_status status, const std::string &words, const Job &job,
                   const std::function<void(Formatted &)> &spoil = {}, int ranks = 1) {
  SCOPED_TRACE(words);
  TestChannel channel = Open(Link::kLoopback, ranks, 2);
  FormattedCall call(channel, job);
  if (spoil) spoil(call.args(0));
  call.RunOn({0});
  EXPECT_EQ(call.Statuses(0)[0], status);
  EXPECT_TRUE(channel.Faulted(0, status, words));
  EXPECT_TRUE(call.Untouched(0));
}

TEST(WhatTheOptionsCannotDo, IsRefusedByName) {
  Job job = {SL_FORM_ONE_SHOT, SL_BF16, 1, 32, SL_NVFP4};
  ExpectRefused(SL_INVALID, "a global scale", job,
                [](Formatted &f) { f.options.global_scale = nullptr; });
  ExpectRefused(SL_INVALID, "an even number", job, [](Formatted &f) { f.norm.hidden = 31; });
  ExpectRefused(SL_INVALID, "SL_PER_GROUP", job,
                [](Formatted &f) { f.norm.scaling = SL_PER_TENSOR; });
  job.form = kSequence;
  ExpectRefused(SL_UNSUPPORTED, "on an SL_LL channel", job);
  job.format = SL_FP8_F32, job.layout = SL_SCALES_COLUMN_MAJOR;
  ExpectRefused(SL_INVALID, "SL_PER_GROUP", job,
                [](Formatted &f) { f.norm.scaling = SL_PER_TOKEN; });
  ExpectRefused(SL_INVALID, "an sl_format", job,
                [](Formatted &f) { std::memset(&f.options.format, 7, sizeof(sl_format)); });
  ExpectRefused(SL_INVALID, "an sl_scale_layout", job,
                [](Formatted &f) { f.options.scale_layout = static_cast<sl_scale_layout>(3); });
  ExpectRefused(SL_INVALID, "norm.codes is null", job,
                [](Formatted &f) { f.norm.codes = nullptr; });
  ExpectRefused(SL_INVALID, "hidden values", job, [](Formatted &f) { f.norm.hidden = 0; });
  ExpectRefused(SL_UNSUPPORTED, "only f32, f16 and bf16", job,
                [](Formatted &f) { f.type = SL_F64; });
  ExpectRefused(SL_UNSUPPORTED, "at most 8 ranks", job, {}, 9);
  job.hidden = 1025;
  ExpectRefused(SL_UNSUPPORTED, "each tile of a row", job);
}

// ---- sequence_parallel_test.py runs these ----

TEST(Simulated, DISABLED_Traffic) {
  ExpectRight(Open(Link::kUnicast, 8, 4), {{SL_FORM_TWO_SHOT, SL_BF16, 8, 2048}});
  ExpectRight(Open(Link::kUnicast, 8, 8), {{kSequence, SL_BF16, 8, 2048}});
}

TEST(Simulated, DISABLED_Death) {
  static const TestChannel *kept = nullptr;  // never destroyed, which a dead GPU would not allow
  kept = new TestChannel(Open(Link::kUnicast, 3, 2, SL_SENTINEL, kHastyMs));
  const TestChannel &channel = *kept;
  std::vector<FormattedCall> calls =
      CallsFor<FormattedCall>(channel, std::vector<Job>(2, {kSequence, SL_BF16, 5, 600, SL_MXFP8}));
  ExpectADeathIsSurvived(
      channel, calls,
      CallsFor<FormattedCall>(channel, std::vector<Job>{{kSequence, SL_BF16, 3, 100}},
                              std::vector{0, 2}));
}

}  // namespace
