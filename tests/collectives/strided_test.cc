// The strided all-gather puts the ranks' columns side by side, bit for bit.
#include "tests/collectives/kernels/decode_call.h"

namespace {

using Half = std::uint16_t;

struct Job {
  sl_u32 rows, columns;
  size_t skew = 0;    // in elements
  int left_out = -1;  // by the filter
};

class GatherCall : public DecodeCall<Gathering> {
 public:
  GatherCall(const TestChannel &channel, Job job)
      : DecodeCall(channel, StridedKernel()), job_(job) {
    for (int rank : everyone()) {
      Prepare(rank, 1 + (rank % 2), 5);
      std::vector<Half> in(size_t{job.rows} * job.columns);
      for (size_t i = 0; i < in.size(); i++) in[i] = Value(rank, i);
      size_t skew = job.skew * sizeof(Half);
      args(rank) = {channel[rank],
                    ArrayOf(in, skew),
                    BlankArray<Half>(in.size() * ranks(), skew),
                    job.rows,
                    job.columns,
                    sl_ranks_without(sl_ranks_first(SL_MAX_RANKS), job.left_out),
                    ArrayOf<sl_status>({SL_OK})};
    }
  }

  std::vector<Half> Out(int rank) const { return ReadArray<Half>(rank, args(rank).out); }

 private:
  // The last column is NaN, as the padding of a vocabulary may be.
  Half Value(int rank, size_t i) const {
    return static_cast<Half>((i + 1) % job_.columns == 0 ? 0x7FC1 + rank
                                                         : Hash(rank, i, job_.rows) % 0xFFFF);
  }

  testing::AssertionResult Compare(int rank, const std::vector<int> &live,
                                   bool faulted) const override {
    std::vector<Half> out = Out(rank);
    for (size_t i = 0; i < out.size(); i++) {
      size_t column = i % job_.columns, row = i / job_.columns / ranks();
      int source = static_cast<int>(i / job_.columns % ranks());
      bool counts = source != job_.left_out && Contains(SetOf(live), source);
      Half want = counts ? Value(source, (row * job_.columns) + column) : 0;
      if (out[i] != want && !(faulted && out[i] == Untouched<Half>()))
        return testing::AssertionFailure()
               << "element " << i << " is " << out[i] << ", not " << want;
    }
    return testing::AssertionSuccess();
  }

  Job job_;
};

void ExpectGathered(const TestChannel &channel, const std::vector<Job> &jobs,
                    const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<GatherCall>(channel, jobs), live);
}

using Strided = LinkAndWireTest;

TEST_P(Strided, RowsOfAnyLengthLieSideBySideAndADroppedRanksAreZeros) {
  TestChannel channel = Exactly(3, 7);
  ExpectGathered(channel, {{3, 16}, {0, 8}, {4, 19, 1}, {2, 0}, {5, 1, 0, 2}, {1, 9}});
  ResetTo(channel, {0, 2});
  ExpectGathered(channel, {{3, 11}}, {0, 2});
}

INSTANTIATE_TEST_SUITE_P(, Strided, Strided::Params(), ByName());

TEST(StridedShapes, NineRanks) {
  ExpectGathered(TestChannel(Cluster(Link::kMulticast, 9), SL_SENTINEL, 4), {{3, 10}});
}

TEST(StridedShapes, RanksThatDisagreeOnTheRowsAreTold) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, 4);
  GatherCall call(channel, {3, 8});
  call.args(1).rows = 2;
  call.RunAll();
  EXPECT_TRUE(channel.Faulted(0, SL_MISMATCH, "rows is 2 on rank 1 and 3 on rank 0"));
  EXPECT_TRUE(channel.Faulted(1, SL_MISMATCH, "rows is 3 on rank 0 and 2 on rank 1"));
  EXPECT_EQ(call.Out(0), std::vector<Half>(size_t{2} * 3 * 8, Untouched<Half>()));
}

TEST(StridedDeath, DISABLED_LeavesNoWrongColumn) {
  const TestChannel &channel = DoomedChannel(4);
  auto later = CallsFor<GatherCall, Job>(channel, {{2, 9}});
  ExpectADeathIsSurvived(channel, CallsFor<GatherCall, Job>(channel, {{3, 12}}), later);
}

}  // namespace
