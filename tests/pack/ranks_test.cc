// Rank masks, on the host and in a kernel.
#include <sluice/base/ranks.h>

#include <climits>

#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/launch.h"
#include "tests/support/values.h"

namespace {

// Every rank, and numbers that are none, each with a set and with its complement.
std::vector<RanksCase> EveryNumber() {
  std::vector<int> numbers = FirstRanks(SL_MAX_RANKS + 2);
  numbers.insert(numbers.end(), {-1, -63, -64, -128, 191, 192, 256, INT_MAX, INT_MIN});
  std::vector<RanksCase> cases;
  for (int number : numbers) {
    for (sl_u64 flip : {0ULL, ~0ULL}) {
      RanksCase &c = cases.emplace_back();
      c.a = {{0x9E3779B97F4A7C15ULL ^ flip, 0x0123456789ABCDEFULL ^ flip}};
      c.b = {{0xFF00FF00FF00FF00ULL, 0x0F0F0F0F0F0F0F0FULL}};
      c.number = number;
    }
  }
  return cases;
}

void ExpectSetAlgebra(const RanksCase &c) {
  SCOPED_TRACE(c.number);
  EXPECT_EQ(c.has != 0, c.number >= 0 && c.number < SL_MAX_RANKS && Contains(c.a, c.number));
  for (int rank = 0; rank < SL_MAX_RANKS; rank++) {
    ASSERT_EQ(Contains(c.first, rank), rank < c.number) << rank;
    ASSERT_EQ(Contains(c.with, rank), Contains(c.a, rank) || rank == c.number) << rank;
    ASSERT_EQ(Contains(c.without, rank), Contains(c.a, rank) && rank != c.number) << rank;
    ASSERT_EQ(Contains(c.both, rank), Contains(c.a, rank) && Contains(c.b, rank)) << rank;
  }
}

TEST(RankSets, HoldRanks0To127AndIgnoreOtherNumbersOnTheHost) {
  for (RanksCase c : EveryNumber()) {
    c.first = sl_ranks_first(c.number);
    c.with = sl_ranks_with(c.a, c.number);
    c.without = sl_ranks_without(c.a, c.number);
    c.both = sl_ranks_and(c.a, c.b);
    c.has = sl_ranks_has(c.a, c.number) ? 1 : 0;
    ExpectSetAlgebra(c);
  }
}

TEST(RankSets, HoldRanks0To127AndIgnoreOtherNumbersInAKernel) {
  UseFirstGpu();
  for (const RanksCase &c : Evaluate(RanksKernel(), EveryNumber())) ExpectSetAlgebra(c);
}

}  // namespace
