// The attention merge against the softmax of the log-sum-exps, in fp64.
#include <cfloat>
#include <cmath>

#include "samples/cli/lib/convert.h"
#include "tests/collectives/kernels/decode_call.h"

namespace {

struct Job {
  Merger merger;
  sl_u32 tokens, heads, dim;  // heads are those that a rank gets
  sl_type type = SL_BF16;
  sl_base base = SL_BASE_E;
  unsigned salt = 0;
  int idle = -1;    // a rank with no keys, which by hand sends nothing
  size_t skew = 0;  // elements by which the outputs miss their alignment
  bool wants_lse = true;
  std::vector<Shape> shapes = {{2, 64}};  // by rank, repeated
};

// What the ranks hold of a head.
enum Head : std::uint8_t {
  kPlain,
  kSomeEmpty,
  kPadding,
  kLastAlone,
  kRising,
  kFarApart,
  kHuge,
  kLow,
  kHeads
};

class MergeCall : public DecodeCall<Merging> {
 public:
  MergeCall(const TestChannel &channel, Job job)
      : DecodeCall(channel, MergeKernel(job.merger, job.type)), job_(std::move(job)) {
    size_t bytes = sl_type_bytes(job_.type), rows = size_t{job_.tokens} * Heads();
    for (int rank : everyone()) {
      Shape shape = job_.shapes[rank % job_.shapes.size()];
      if (job_.merger == Merger::kByHand) shape = {static_cast<unsigned>(rows), 32};
      Prepare(rank, shape.blocks.x, shape.threads.x);
      std::vector<float> lse(rows);
      partials_.emplace_back(rows * job_.dim * bytes, 0xFF);  // NaN, and the sentinel
      for (size_t row = 0; row < rows; row++) {
        lse[row] = Lse(rank, row);
        for (size_t d = 0; d < job_.dim && std::isfinite(lse[row]); d++)
          element_set_double(partials_[rank].data(), (row * job_.dim) + d, job_.type,
                             Value(rank, row, d));
      }
      size_t got = size_t{job_.tokens} * job_.heads, skew = job_.skew * bytes;
      sl_merge merge = {job_.tokens,
                        Heads(),
                        job_.dim,
                        job_.base,
                        ArrayOf(partials_[rank], skew),
                        ArrayOf(lse),
                        BlankArray<unsigned char>(got * job_.dim * bytes, skew),
                        job_.wants_lse ? BlankArray<float>(got) : nullptr};
      args(rank) = {channel[rank], merge, static_cast<int>(job_.dim / 8), rank == job_.idle,
                    ArrayOf<sl_status>({SL_OK})};
    }
  }

  Bytes Out(int rank) const { return ReadArray(rank, args(rank).merge.out); }
  Bytes OutLse(int rank) const {
    return job_.wants_lse ? ReadArray(rank, args(rank).merge.lse) : Bytes();
  }

 private:
  sl_u32 Heads() const { return job_.heads * (job_.merger == Merger::kToOwners ? ranks() : 1); }
  Head KindOf(size_t row) const { return static_cast<Head>((row + job_.salt) % kHeads); }

  float Lse(int rank, size_t row) const {
    const std::array<float, 4> empty = {-kInf, kInf, kNaN, FromBits(~0U)};
    sl_u32 hash = Hash(rank, row, job_.salt);
    float plain = Ordinary(hash) / 4;
    // A rank that sends nothing is left out, though it has a log-sum-exp.
    if (rank == job_.idle) return job_.merger == Merger::kByHand ? plain : -kInf;
    switch (KindOf(row)) {
      case kSomeEmpty:
        return (rank + row / kHeads) % 2 == 0 ? empty[hash % 4] : plain;
      case kPadding:
        return empty[hash % 4];
      case kLastAlone:
        return rank == ranks() - 1 ? plain : -kInf;
      case kRising:
        return 1e4F + static_cast<float>(rank);
      case kFarApart:
        return rank % 3 == 1 ? FLT_MAX : -FLT_MAX;
      case kHuge:
        return 0;
      case kLow:
        return plain - 1e4F;
      default:
        return plain;
    }
  }

  double Value(int rank, size_t row, size_t d) const {
    double plain = Ordinary(Hash(rank, row, d, job_.salt));
    return KindOf(row) != kHuge ? plain : (job_.type == SL_F16 ? 6e4 : 3e38) * (1 + (plain / 200));
  }

  // The weights of the ranks that count, by rank, and the merged log-sum-exp.
  std::pair<std::vector<double>, double> Softmax(size_t row, const std::vector<int> &live) const {
    double base = job_.base == SL_BASE_2 ? 2 : std::exp(1.0), top = -HUGE_VAL, total = 0;
    std::vector<int> sources;
    for (int rank : live) {
      if (rank != job_.idle && std::isfinite(Lse(rank, row))) sources.push_back(rank);
    }
    std::vector<double> weights(ranks());
    for (int rank : sources) top = std::max<double>(top, Lse(rank, row));
    for (int rank : sources) total += weights[rank] = std::pow(base, Lse(rank, row) - top);
    for (int rank : sources) weights[rank] /= total;
    return {weights, top + (std::log(total) / std::log(base))};
  }

  testing::AssertionResult Compare(int rank, const std::vector<int> &live,
                                   bool faulted) const override {
    Bytes out = Out(rank), lse = OutLse(rank), blank(4, kUntouchedByte);
    double rounding = job_.type == SL_BF16 ? 0x1p-8 : job_.type == SL_F16 ? 0x1p-11 : 0;
    bool scatters = job_.merger == Merger::kToOwners;
    for (size_t i = 0; i < size_t{job_.tokens} * job_.heads; i++) {
      size_t row =
          (i / job_.heads * Heads()) + (scatters ? rank * job_.heads : 0) + (i % job_.heads);
      auto [weights, want_lse] = Softmax(row, live);
      for (size_t d = 0; d < job_.dim; d++) {
        double want = 0, size = 0;
        for (int source : live) {
          if (weights[source] == 0) continue;
          double term = weights[source] *
                        element_get(partials_[source].data(), (row * job_.dim) + d, job_.type);
          want += term, size += std::abs(term);
        }
        float got = element_get(out.data(), (i * job_.dim) + d, job_.type);
        if (faulted && got == element_get(blank.data(), 0, job_.type)) continue;
        double slack =
            KindOf(row) == kLastAlone ? 0 : (rounding * std::abs(want)) + (4e-6 * size) + 0x1p-25;
        if (size == 0 ? Bits(got) == 0 : std::abs(got - want) <= slack) continue;
        return testing::AssertionFailure()
               << "head " << row << ", value " << d << " is " << got << ", not " << want;
      }
      if (!job_.wants_lse) continue;
      float got = element_get(lse.data(), i, SL_F32);
      if (got == want_lse || (faulted && got == Untouched<float>())) continue;
      if (std::isinf(want_lse) ||
          !(std::abs(got - want_lse) <= 2e-6 + (0x1p-23 * std::abs(want_lse))))
        return testing::AssertionFailure()
               << "head " << row << " has the lse " << got << ", not " << want_lse;
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override {
    testing::AssertionResult right = DecodeCall::RightOn(rank, live);
    if (!right || job_.merger == Merger::kToOwners) return right;
    if (Out(rank) == Out(live[0]) && OutLse(rank) == OutLse(live[0])) return right;
    return testing::AssertionFailure() << "its bits differ from those of rank " << live[0];
  }

  Job job_;
  std::vector<Bytes> partials_;
};

void ExpectMerged(const TestChannel &channel, const std::vector<Job> &jobs,
                  const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<MergeCall>(channel, jobs), live);
}

Job With(Job job, const std::function<void(Job &)> &change) {
  change(job);
  return job;
}

using Merge = LinkAndWireTest;

TEST_P(Merge, LeavesOutEmptyShardsPaddingAndAnIdleRank) {
  ExpectMerged(AtMost(3, 40), {{Merger::kToAll, 2, 4, 16},
                               {Merger::kToOwners, 3, 2, 16, SL_BF16, SL_BASE_2, 1, 0},
                               {Merger::kToAll, 0, 4, 16},
                               {Merger::kToAll, 1, 8, 8, SL_F32, SL_BASE_2, 2, 1},
                               {Merger::kToOwners, 0, 1, 16},
                               {Merger::kToOwners, 2, 2, 8, SL_F16, SL_BASE_E, 3},
                               {Merger::kByHand, 2, 4, 24, SL_BF16, SL_BASE_E, 4, 1}});
}

TEST_P(Merge, LeavesOutADroppedRank) {
  TestChannel channel = Exactly(3, 24);
  ExpectMerged(channel, {{Merger::kToAll, 1, 8, 8}});  // which leaves its packs in the LL slots
  ResetTo(channel, {0, 2});
  ExpectMerged(channel,
               {{Merger::kToAll, 1, 8, 8, SL_BF16, SL_BASE_E, 1}, {Merger::kToOwners, 4, 1, 8}},
               {0, 2});
}

INSTANTIATE_TEST_SUITE_P(, Merge, Merge::Params(), ByName());

TEST(MergeShapes, AnyHeadSizeAlignmentAndGridTakesSeveralPasses) {
  TestChannel channel(Cluster(Link::kUnicast, 2), SL_SENTINEL, 70);
  std::vector<Job> jobs;
  for (sl_u32 dim : {1, 7, 64, 100, 128, 248, 249, 576}) {
    Merger merger = jobs.size() % 2 == 0 ? Merger::kToOwners : Merger::kToAll;
    jobs.push_back({merger,
                    2,
                    dim > 128 ? 1U : 3U,
                    dim,
                    SL_BF16,
                    SL_BASE_E,
                    dim > 128 ? 0 : dim,
                    -1,
                    jobs.size() % 3,
                    dim != 100,
                    {{1, 32}, {2, 96}}});
  }
  ExpectMerged(channel, jobs);
}

TEST(MergeShapes, AllFormsAndWireFormatsGiveTheSameBitsOnNineRanks) {
  constexpr int kRanks = 9;
  TestChannel sentinel(Cluster(Link::kUnicast, kRanks), SL_SENTINEL, 2 * kRanks);
  TestChannel ll(sentinel.cluster(), SL_LL, 2 * kRanks);
  auto to_all = CallsFor<MergeCall, Job>(
      sentinel, {{Merger::kToAll, 1, kRanks, 8}, {Merger::kByHand, 1, kRanks, 8}});
  auto to_owners = CallsFor<MergeCall, Job>(ll, {{Merger::kToOwners, 1, 1, 8}});
  RunAndCheck(sentinel, to_all);
  RunAndCheck(ll, to_owners);
  Bytes out, lse;
  for (int rank = 0; rank < kRanks; rank++) {
    for (unsigned char byte : to_owners[0].Out(rank)) out.push_back(byte);
    for (unsigned char byte : to_owners[0].OutLse(rank)) lse.push_back(byte);
  }
  for (const MergeCall &call : to_all) {
    EXPECT_EQ(call.Out(0), out);
    EXPECT_EQ(call.OutLse(0), lse);
  }
}

// decode_seeds_test.py has the GPUs for it.
TEST(MergeShapes, DISABLED_ThreeBatchesOfRanksWithADroppedOne) {
  TestChannel channel(Cluster(Link::kMulticast, 20), SL_SENTINEL, 16);
  std::vector<Job> jobs = {{Merger::kToAll, 1, 8, 4, SL_F32},
                           {Merger::kToOwners, 2, 1, 8, SL_BF16, SL_BASE_2, 0, 3}};
  ExpectMerged(channel, jobs);
  ResetTo(channel, AllBut(channel, {9}));
  ExpectMerged(channel, jobs, AllBut(channel, {9}));
}

// Runs a spoiled call on some of two ranks. Each must end with that status and those words, and
// write nothing.
void ExpectFault(const Job &job, const std::function<void(MergeCall &)> &spoil,
                 const std::vector<int> &ranks, sl_status status, const std::string &words,
                 sl_u32 lanes = 8, sl_wire wire = SL_SENTINEL) {
  TestChannel channel(Cluster(Link::kLoopback, 2), wire, lanes);
  MergeCall call(channel, job);
  std::vector<Bytes> before = {call.Out(0), call.Out(1)};
  std::vector<const void *> outs = {call.args(0).merge.out, call.args(1).merge.out};
  spoil(call);
  call.RunOn(ranks);
  for (int rank : ranks) {
    EXPECT_EQ(call.Statuses(rank)[0], status) << words;
    EXPECT_TRUE(channel.Faulted(rank, status, words));
    EXPECT_EQ(call.ReadArray(rank, outs[rank]), before[rank]) << words;
  }
}

TEST(MergeFaults, BadSettingsAreRefusedWithTheirCause) {
  constexpr auto kNoBase = static_cast<sl_base>(0);
  Job job = {Merger::kToOwners, 1, 2, 16};
  auto nothing = [](MergeCall &) {};
  ExpectFault(With(job, [](Job &j) { j.base = kNoBase; }), nothing, {1}, SL_INVALID,
              "neither SL_BASE_E nor");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.dim = 0; }, {1}, SL_INVALID, "needs heads, dim");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.heads = 0; }, {1}, SL_INVALID, "needs heads, dim");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.partial_lse = nullptr; }, {1}, SL_INVALID,
      "partial_lse");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.heads = 3; }, {1}, SL_INVALID,
      "a multiple of the ranks");
  ExpectFault(
      job, [](MergeCall &c) { c.shape(1).threads = 48; }, {1}, SL_UNSUPPORTED,
      "multiple of 32 threads");
  ExpectFault(With(job, [](Job &j) { j.type = SL_F64; }), nothing, {1}, SL_UNSUPPORTED,
              "only f32, f16 and bf16");
  ExpectFault(job, nothing, {1}, SL_UNSUPPORTED, "too few lanes", 2);
  ExpectFault(job, nothing, {1}, SL_UNSUPPORTED, "SL_LL8 carries half a pack", 8, SL_LL8);
  ExpectFault({Merger::kByHand, 1, 2, 16, SL_BF16, kNoBase}, nothing, {1}, SL_INVALID,
              "neither SL_BASE_E nor");
}

TEST(MergeFaults, RanksThatDisagreeAreToldInWhat) {
  Job job = {Merger::kToAll, 2, 2, 16};
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.base = SL_BASE_2; }, {0, 1}, SL_MISMATCH,
      "merge in base 2 on rank 1");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.tokens = 0; }, {0, 1}, SL_MISMATCH, "0 on rank 1");
  ExpectFault(
      job, [](MergeCall &c) { c.args(1).merge.tokens = 1; }, {0, 1}, SL_MISMATCH, "rows is");
  auto reshape = [](MergeCall &c) { c.args(1).merge.heads = 1, c.args(1).merge.dim = 32; };
  ExpectFault(job, reshape, {0, 1}, SL_MISMATCH, "hidden is");
}

TEST(MergeFaults, ALogSumExpThatNeverComesIsNotTakenForAnEmptyShard) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, 4, kHastyMs);
  MergeCall call(channel, {Merger::kByHand, 1, 1, 16});
  Bytes before = call.Out(0);
  call.args(1).stray = 1;
  call.RunAll();
  EXPECT_TRUE(channel.Faulted(0, SL_TIMEOUT, "nothing came from rank 1"));
  EXPECT_EQ(call.Out(0), before);
}

// decode_paths_test.py counts the path of these launches.
TEST(MergePlanned, DISABLED_OnEightRanks) {
  constexpr int kRanks = 8;
  Cluster cluster(Link::kMulticast, kRanks);
  for (Merger merger : {Merger::kToAll, Merger::kToOwners}) {
    Job job = {merger, 3, 2, 128};
    sl_workload work = {};
    work.ranks = kRanks;
    work.max_bytes = sl_merge_bytes(job.tokens, job.heads, job.dim, job.type);
    work.form = SL_FORM_ROUNDS;
    work.kernel = reinterpret_cast<const void *>(MergeKernel(merger, job.type));
    sl_plan plan;
    Must(sl_make_plan(&work, work.max_bytes, &plan));
    job.shapes = {{plan.blocks, plan.threads}};
    ExpectMerged(TestChannel(cluster, plan.config), {job});
  }
}

TEST(MergeDeath, DISABLED_LeavesNoHeadMergedFromPartOfItsSources) {
  const TestChannel &channel = DoomedChannel(3);
  std::vector<Job> jobs = {{Merger::kToAll, 1, 1, 16},
                           {Merger::kToOwners, 1, 1, 16, SL_BF16, SL_BASE_2, kLow}};
  auto later = CallsFor<MergeCall>(channel, jobs);
  ExpectADeathIsSurvived(channel, CallsFor<MergeCall>(channel, jobs), later);
}

}  // namespace
