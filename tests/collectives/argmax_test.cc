// Argmax over a thread, a warp, a block and the ranks, against a scan on the host.
#include <climits>
#include <cmath>

#include "tests/collectives/kernels/decode_call.h"

namespace {

struct Job {
  unsigned count, threads;
  int width = 0;
  int idle = -1;  // a rank that has no candidates
};

enum Row : std::uint8_t {
  kTies,
  kPlain,
  kAllNaN,
  kMasked,
  kZeros,
  kEndsOfTheIds,
  kNegative,
  kRows
};

Best BestOf(const std::vector<Best> &candidates) {
  Best best = {kNaN, -1};
  for (Best next : candidates) {
    if (std::isnan(next.value) || next.id < 0) continue;
    if (best.id < 0 || next.value > best.value || (next.value == best.value && next.id < best.id))
      best = next;
  }
  return {best.value == 0 ? 0 : best.value, best.id};
}

class ArgmaxCall : public DecodeCall<Choosing> {
 public:
  ArgmaxCall(const TestChannel &channel, Job job) : DecodeCall(channel, ArgmaxKernel()), job_(job) {
    for (int rank : everyone()) {
      Prepare(rank, kRows, job.threads);
      std::vector<Best> all;
      for (unsigned row = 0; row < kRows; row++) {
        for (Best candidate : Candidates(rank, row)) all.push_back(candidate);
      }
      size_t threads = size_t{kRows} * job.threads;
      args(rank) = {channel[rank],
                    ArrayOf(all),
                    Count(rank),
                    job.width,
                    BlankArray<Best>(threads),
                    BlankArray<Best>(threads),
                    BlankArray<Best>(kRows),
                    ArrayOf<sl_status>({SL_OK})};
    }
  }

 private:
  unsigned Count(int rank) const { return rank == job_.idle ? 0 : job_.count; }

  // Ids are in no order, so that neither the first thread nor the first rank wins a tie by its
  // place.
  std::vector<Best> Candidates(int rank, unsigned row) const {
    std::vector<Best> candidates;
    for (unsigned i = 0; i < Count(rank); i++) {
      sl_u32 hash = Hash(rank, row, i, job_.count);
      Best next = {Ordinary(hash), static_cast<int>(Hash(hash) >> 1)};
      if (row == kTies) next.value = static_cast<float>(hash % 3);
      if (row == kMasked) next.value = -kInf;
      if (row == kZeros) next.value = hash % 2 == 0 ? 0.0F : -0.0F;
      if (row == kEndsOfTheIds)
        next = {kInf, hash % 2 == 0 ? -1 - static_cast<int>(hash % 3) : rank == 1 ? 0 : INT_MAX};
      if (row == kNegative) next.value = FromBits(0x80000001U + (hash % 50));  // subnormal
      if (row == kAllNaN || hash % 5 == 0) next.value = hash % 2 == 0 ? kNaN : FromBits(~0U);
      candidates.push_back(next);
    }
    return candidates;
  }

  static bool Same(Best got, Best want) {
    return got.id == want.id && SameFloat(got.value, want.value);
  }

  testing::AssertionResult Compare(int rank, const std::vector<int> &live,
                                   bool faulted) const override {
    auto of_team = Read(rank, &Choosing::of_team), of_block = Read(rank, &Choosing::of_block);
    auto of_ranks = Read(rank, &Choosing::of_ranks);
    unsigned width = job_.width == 0 ? job_.threads : job_.width;
    for (unsigned row = 0; row < kRows; row++) {
      std::vector<Best> own = Candidates(rank, row), all;
      std::vector<std::vector<Best>> teams(job_.threads / width);
      for (unsigned i = 0; i < own.size(); i++) teams[i % job_.threads / width].push_back(own[i]);
      Best best = BestOf(own);
      for (unsigned thread = 0, at = row * job_.threads; thread < job_.threads; thread++, at++) {
        if (!Same(of_block[at], best) ||
            (job_.width != 0 && !Same(of_team[at], BestOf(teams[thread / width]))))
          return testing::AssertionFailure()
                 << "row " << row << ", thread " << thread << " is wrong";
      }
      for (int source : live) all.push_back(BestOf(Candidates(source, row)));
      if (!Same(of_ranks[row], BestOf(all)) && !(faulted && Same(of_ranks[row], BestOf({}))))
        return testing::AssertionFailure()
               << "row " << row << " has id " << of_ranks[row].id << ", not " << BestOf(all).id;
    }
    return testing::AssertionSuccess();
  }

  Job job_;
};

void ExpectChosen(const TestChannel &channel, const std::vector<Job> &jobs,
                  const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<ArgmaxCall>(channel, jobs), live);
}

using Argmax = LinkAndWireTest;

TEST_P(Argmax, TiesGoToTheLowerIdAndNaNsIdleAndDroppedRanksAreLeftOut) {
  TestChannel channel = Exactly(3, kRows);
  ExpectChosen(channel, {{9, 4, 2}, {3, 2, 0, 0}});
  ResetTo(channel, {0, 2});
  ExpectChosen(channel, {{5, 2}}, {0, 2});
}

INSTANTIATE_TEST_SUITE_P(, Argmax, Argmax::Params(), ByName());

TEST(ArgmaxShapes, AnyTeamAndBlock) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_SENTINEL, kRows);
  ExpectChosen(channel, {{100, 64, 32}, {40, 32, 16}, {30, 40, 8}, {5, 1, 1}, {70, 33}, {0, 4, 4}});
}

TEST(ArgmaxShapes, NineRanksOverHalfPacks) {
  ExpectChosen(TestChannel(Cluster(Link::kMulticast, 9), SL_LL8, kRows), {{2, 1}, {1, 1, 0, 8}});
}

TEST(ArgmaxDeath, DISABLED_LeavesNoWinnerOfPartOfTheRanks) {
  const TestChannel &channel = DoomedChannel(kRows);
  auto later = CallsFor<ArgmaxCall, Job>(channel, {{3, 1}});
  ExpectADeathIsSurvived(channel, CallsFor<ArgmaxCall, Job>(channel, {{2, 1}}), later);
}

}  // namespace
