// Any routing gives the reference's result, and each rank the lists and rows that it should have.
#include <climits>
#include <numeric>

#include "samples/cli/lib/convert.h"
#include "tests/moe/kernels/layer_call.h"

namespace {

using Routing = MoeTest;

struct Lists {
  std::vector<sl_u32> counts, starts = {0}, row_of, weight_bits;
};

Lists ExpectedLists(const TestMoe &buffer, const LayerCall &call, int rank) {
  const sl_moe_config &config = buffer.config();
  Lists lists;
  for (int expert = 0; expert < static_cast<int>(config.experts); expert++) {
    if (RankOfExpert(expert, config.experts, buffer.ranks()) != rank) continue;
    for (int source = 0; source < buffer.ranks(); source++) {
      const Tokens &tokens = call.tokens(source);
      for (sl_u32 slot = 0; slot < tokens.count * config.top_k; slot++) {
        if (tokens.ids[slot] != expert) continue;
        lists.row_of.push_back((source * config.max_tokens) + (slot / config.top_k));
        lists.weight_bits.push_back(Bits(tokens.weights[slot]));
      }
    }
    lists.counts.push_back(lists.row_of.size() - lists.starts.back());
    lists.starts.push_back(lists.row_of.size());
  }
  return lists;
}

// Each row that an entry names is its token, and every other is still NaN.
void ExpectRows(const TestMoe &buffer, const LayerCall &call, int rank, const Lists &lists) {
  const sl_moe_config &config = buffer.config();
  const sl_moe_received &got = buffer.moe(rank).received;
  size_t rows = size_t{config.max_tokens} * buffer.ranks();
  size_t bytes = size_t{config.hidden} * sl_type_bytes(config.type);
  std::vector<char> all = buffer.Read(rank, got.rows, rows * got.row_bytes);
  for (size_t row = 0; row < rows; row++) {
    std::string want(bytes, '\xFF');
    if (std::count(lists.row_of.begin(), lists.row_of.end(), row) != 0) {
      const Tokens &tokens = call.tokens(static_cast<int>(row / config.max_tokens));
      want.assign(&tokens.rows[row % config.max_tokens * bytes], bytes);
    }
    ASSERT_EQ(std::string(&all[row * got.row_bytes], bytes), want) << "row " << row;
  }
}

void ExpectRightWithItsLists(const TestMoe &buffer, const LayerCall &call) {
  buffer.Poison();
  ASSERT_TRUE(call.Run());
  for (int rank = 0; rank < buffer.ranks(); rank++) {
    SCOPED_TRACE("rank " + std::to_string(rank));
    const sl_moe_received &got = buffer.moe(rank).received;
    Lists want = ExpectedLists(buffer, call, rank);
    ASSERT_EQ(buffer.moe(rank).local_experts, want.counts.size());
    EXPECT_EQ(buffer.Read(rank, got.counts, want.counts.size()), want.counts);
    EXPECT_EQ(buffer.Read(rank, got.starts, want.starts.size()), want.starts);
    EXPECT_EQ(buffer.Read(rank, got.row_of, want.row_of.size()), want.row_of);
    EXPECT_EQ(buffer.Read(rank, reinterpret_cast<sl_u32 *>(got.weights), want.row_of.size()),
              want.weight_bits);
    ExpectRows(buffer, call, rank, want);
  }
}

// Counts from 0 to most, which differ between neighbours.
std::vector<sl_u32> Uneven(int ranks, sl_u32 most) {
  std::vector<sl_u32> counts(ranks);
  for (int rank = 0; rank < ranks; rank++) counts[rank] = most - (rank % (most + 1));
  return counts;
}

TEST_P(Routing, RanksWithNoTokensTakePart) {
  for (const Kernels &kernels : {Fused(), Split()}) {
    TestMoe buffer = Open(4, MoeConfig(3, 20, 8, 2));
    for (const std::vector<sl_u32> &counts :
         {std::vector<sl_u32>{0, 3, 0, 1}, {0, 0, 0, 0}, {2, 0, 0, 0}}) {
      ExpectRightWithItsLists(buffer, LayerCall(buffer, counts, {kernels}));
    }
  }
}

TEST_P(Routing, ARepeatedIdCountsTwiceMinusOneIsSkippedAndAnInvalidIdIsReported) {
  TestMoe buffer = Open(2, MoeConfig(1, 1, 8, 4));
  std::vector<Tokens> tokens = FreshTokens(buffer.config(), {0, 1}, {3, 3, -1, 8});
  element_set(tokens[1].rows.data(), 0, SL_F32, 1);
  tokens[1].weights = {0.5F, 0.25F, kNaN, 1};
  LayerCall call(buffer, tokens);
  ExpectRightWithItsLists(buffer, call);
  EXPECT_EQ(call.Output(1), std::vector<float>{3});
  EXPECT_EQ(buffer.Skipped(0).invalid_ids, 0U);
  EXPECT_EQ(buffer.Skipped(1).invalid_ids, 1U);
  EXPECT_EQ(buffer.Skipped(1).dropped_ids, 0U);
}

TEST_P(Routing, NoInvalidIdPassesForAnExpertsAndTheirCountAddsUp) {
  const std::vector<int> ids = {-2, INT_MIN, INT_MAX, 5, 0x7FFF, 0x8001, 0x10002, -0xFFFD, -1};
  TestMoe buffer = Open(3, MoeConfig(2, 300, 5, ids.size()));
  for (sl_u64 calls = 1; calls <= 2; calls++) {
    LayerCall call(buffer, FreshTokens(buffer.config(), {2, 0, 1}, ids));
    ExpectRightWithItsLists(buffer, call);
    EXPECT_EQ(call.Output(2), std::vector<float>(300, 0));
    for (int rank = 0; rank < 3; rank++) {
      EXPECT_EQ(buffer.Skipped(rank).invalid_ids, calls * 8 * call.tokens(rank).count);
    }
  }
}

TEST_P(Routing, EveryChoiceOfEveryTokenMayGoToOneExpert) {
  TestMoe buffer = Open(4, MoeConfig(9, 8, 8, SL_MOE_MAX_TOP_K));
  for (int expert : {0, 7}) {
    LayerCall call(buffer, FreshTokens(buffer.config(), {9, 9, 9, 9}, {expert}));
    ExpectRightWithItsLists(buffer, call);
  }
}

TEST_P(Routing, ExpertsNeedNotDivideAmongOneToNineRanks) {
  for (int ranks = 1; ranks <= UpTo(9, GetParam()); ranks++) {
    for (int experts : {1, std::max(ranks - 1, 2), ranks + 1, (3 * ranks) + 2}) {
      SCOPED_TRACE(std::to_string(experts) + " experts on " + std::to_string(ranks));
      TestMoe buffer = Open(ranks, MoeConfig(3, 5, experts, 3));
      ExpectRightWithItsLists(buffer, LayerCall(buffer, Uneven(ranks, 3), {Fused(), 2, 7}));
    }
  }
}

TEST_P(Routing, TheMostExpertsAreFoundAtEachEndOfEachRank) {
  TestMoe buffer = Open(3, MoeConfig(1, 4, SL_MOE_MAX_EXPERTS, 6));
  const std::vector<int> ends = {0, 5461, 5462, 10922, 10923, SL_MOE_MAX_EXPERTS - 1};
  LayerCall call(buffer, FreshTokens(buffer.config(), {0, 1, 0}, ends), {Fused(), 1, 1});
  ExpectRightWithItsLists(buffer, call);
}

TEST_P(Routing, TheLastOfTheMostTokensArrives) {
  TestMoe buffer = Open(1, MoeConfig(SL_MOE_MAX_TOKENS, 1, 1, 1));
  std::vector<Tokens> tokens = FreshTokens(buffer.config(), {SL_MOE_MAX_TOKENS}, {-1});
  tokens[0].ids.back() = 0;
  ExpectRightWithItsLists(buffer, LayerCall(buffer, tokens, {Fused(), 1, 1}));
}

TEST_P(Routing, AnyGridGivesTheSameLists) {
  TestMoe buffer = Open(3, MoeConfig(14, 530, 7, 3));
  const std::vector<std::pair<unsigned, unsigned>> grids = {{1, 1},  {1, 2},   {5, 3},  {1, 33},
                                                            {7, 64}, {2, 180}, {1, 512}};
  for (auto [blocks, threads] : grids) {
    SCOPED_TRACE(std::to_string(blocks) + " blocks of " + std::to_string(threads));
    ExpectRightWithItsLists(buffer, LayerCall(buffer, {14, 1, 5}, {Fused(), blocks, threads}));
  }
}

// They take two passes, and a warp that ran ahead would overwrite the counts in shared memory.
TEST_P(Routing, TheWarpsOfABlockListManyExpertsInStep) {
  TestMoe buffer = Open(2, MoeConfig(8, 1, 1200, SL_MOE_MAX_TOP_K));
  ExpectRightWithItsLists(buffer, LayerCall(buffer, {8, 8}, {Fused(), 1, 64}));
}

TEST_P(Routing, TopKMayLieEitherSideOfABatch) {
  for (sl_u32 top_k : {1, 7, 8, 9, 16, 17, 31, 32}) {
    TestMoe buffer = Open(2, MoeConfig(3, 9, 40, top_k));
    ExpectRightWithItsLists(buffer, LayerCall(buffer, {3, 2}, {Split(), 1, 5}));
  }
}

TEST_P(Routing, TheSumFollowsTheChoicesOrderWhereverTheExpertsLive) {
  for (int ranks : {1, 2, 4}) {
    TestMoe buffer = Open(ranks, MoeConfig(1, 1, 8, 4));
    std::vector<Tokens> tokens = FreshTokens(buffer.config(), Uneven(ranks, 1), {7, 0, 3, 1});
    element_set(tokens[0].rows.data(), 0, SL_F32, 1);
    tokens[0].weights = {1e8F / 8, 1, -1e8F / 4, 0.5F};
    LayerCall call(buffer, tokens);
    EXPECT_TRUE(call.Run());
    EXPECT_EQ(call.Output(0), std::vector<float>{1});
  }
}

TEST_P(Routing, TeamsKeepToThemselves) {
  for (int stride : {1, 2}) {
    sl_moe_config config = MoeConfig(3, 20, 5, 2);
    config.team_size = 2;
    config.team_stride = stride;
    TestMoe buffer = Open(4, config);
    EXPECT_EQ(buffer.moe(1).ranks, 2);
    EXPECT_EQ(buffer.moe(1).local_experts, stride == 1 ? 2U : 3U);
    for (int calls = 0; calls < 3; calls++) EXPECT_TRUE(LayerCall(buffer, {3, 1, 2, 3}).Run());
  }
}

TEST_P(Routing, ManyRanks) {
  int ranks = UpTo(SL_MAX_RANKS, GetParam());
  TestMoe buffer = Open(ranks, MoeConfig(2, 4, ranks + 3, 3));
  ExpectRightWithItsLists(buffer, LayerCall(buffer, Uneven(ranks, 2), {Fused(), 1, 3}));
}

INSTANTIATE_TEST_SUITE_P(, Routing, MoeTest::Params(), ByName());

}  // namespace
