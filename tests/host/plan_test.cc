// A plan gives the channel that a workload needs, and for each message a launch that fits it.
#include "tests/channel/kernels/tile.h"
#include "tests/collectives/kernels/norm.h"
#include "tests/support/test_channel.h"

namespace {

constexpr sl_u64 kKiB = 1024, kMiB = kKiB * kKiB;

sl_workload Work(int ranks, sl_u64 max_bytes, sl_form form = SL_FORM_AUTO) {
  sl_workload work = {};
  work.ranks = ranks;
  work.max_bytes = max_bytes;
  work.form = form;
  return work;
}

sl_plan Plan(const sl_workload &work, sl_u64 bytes) {
  sl_plan plan;
  Must(sl_make_plan(&work, bytes, &plan));
  return plan;
}

sl_plan Plan(const sl_workload &work) { return Plan(work, work.max_bytes); }

double Memory(const sl_workload &work) {
  sl_config config = Plan(work).config;
  size_t bytes = 0;
  Must(sl_channel_bytes(&config, work.ranks, &bytes));
  return static_cast<double>(bytes);
}

TEST(APlan, GivesTwoShotFourTimesTheMessageOnAnyNumberOfRanks) {
  for (int ranks = 1; ranks <= SL_MAX_RANKS; ranks++) {
    sl_u64 bytes = 40 * TileBytes(ranks, SL_FORM_TWO_SHOT);
    sl_workload work = Work(ranks, bytes, SL_FORM_TWO_SHOT);
    EXPECT_EQ(Plan(work).config.tiles, 40U);
    EXPECT_EQ(Plan(work).config.lanes, 0U);
    double share = Memory(work) / static_cast<double>(bytes);
    EXPECT_TRUE(share > 4 && share < (ranks > 16 && ranks % 2 != 0 ? 4.32 : 4.1))
        << share << " on " << ranks;
    EXPECT_TRUE(Plan(work).threads % 32 == 0 && Plan(work).threads <= 1024) << ranks;
  }
}

TEST(APlan, Keeps4MiBOfAGradientBucketInFlightInMemoryThatDoesNotGrow) {
  for (int ranks : {4, 8, 16, 32, 64, 128}) {
    sl_workload work = Work(ranks, 25 * kMiB);
    sl_plan plan = Plan(work);
    EXPECT_EQ(plan.form, SL_FORM_TWO_SHOT);
    EXPECT_GE(plan.config.tiles * TileBytes(ranks, plan.form), 4 * kMiB) << ranks;
    EXPECT_LE(plan.config.tiles * plan.threads, 132U * 2048) << "an H100 holds them all at once";
    EXPECT_LT(Memory(work), 17.0 * kMiB);
    EXPECT_EQ(Memory(work), Memory(Work(ranks, ~0ULL)));
  }
}

TEST(APlan, TakesOneShotOnlyForWhatIsSmallAndFitsOnePass) {
  sl_workload work = Work(8, 4 * kMiB);
  EXPECT_EQ(Plan(work, 0).form, SL_FORM_ONE_SHOT);
  EXPECT_EQ(Plan(work, (512 * kKiB) - 1).form, SL_FORM_ONE_SHOT);
  EXPECT_EQ(Plan(work, 512 * kKiB).form, SL_FORM_TWO_SHOT);
  EXPECT_EQ(Plan(work, 16).config.tiles, Plan(work).config.tiles);

  work.max_bytes = 512 * kKiB;  // 128 tiles, each of 1 KiB in one-shot
  EXPECT_EQ(Plan(work, 128 * kKiB).form, SL_FORM_ONE_SHOT);
  EXPECT_EQ(Plan(work, (128 * kKiB) + 1).form, SL_FORM_TWO_SHOT);
  work.config.one_shot_bytes = 100;
  EXPECT_EQ(Plan(work, 100).form, SL_FORM_TWO_SHOT);
}

TEST(APlan, BuildsOnTheConfigurationThatItIsGiven) {
  sl_workload rounds = Work(8, 4 * kKiB, SL_FORM_ROUNDS), tiles = Work(8, 8 * kKiB, SL_FORM_GATHER);
  rounds.config.timeout_ms = 77;
  tiles.config = Plan(rounds).config;
  sl_config both = Plan(tiles).config;
  EXPECT_EQ(std::tuple(both.lanes, both.tiles, both.timeout_ms), std::tuple(256U, 16U, 77U));
  rounds.config = both;
  rounds.max_bytes = 16;
  EXPECT_EQ(Plan(rounds).config.lanes, 256U);
  EXPECT_LT(Memory(Work(8, ~0ULL, SL_FORM_ROUNDS)), 33.0 * kMiB);

  sl_workload teams = Work(64, 8 * kKiB, SL_FORM_TWO_SHOT);
  teams.config.team_size = 8;
  EXPECT_EQ(std::pair(Plan(teams).config.tiles, Plan(teams).threads), std::pair(2U, 256U));
}

void ExpectRefused(const sl_workload &work, sl_u64 bytes, sl_status status,
                   const std::string &words) {
  sl_plan plan = Untouched<sl_plan>();
  EXPECT_TRUE(FailsWith(sl_make_plan(&work, bytes, &plan), status, words));
  EXPECT_EQ(std::tuple(plan.blocks, plan.threads, plan.config.tiles), std::tuple(0U, 0U, 0U));
}

TEST(APlan, ThatCannotBeMadeIsRefusedWithTheCause) {
  EXPECT_EQ(sl_make_plan(nullptr, 0, nullptr), SL_INVALID);
  ExpectRefused(Work(0, 16), 16, SL_INVALID, "1 to 128 ranks, not 0");
  ExpectRefused(Work(129, 16), 16, SL_INVALID, "1 to 128 ranks, not 129");
  ExpectRefused(Work(8, 16), 17, SL_INVALID, "17 bytes is above workload.max_bytes, 16");
  ExpectRefused(Work(8, 16, static_cast<sl_form>(6)), 16, SL_INVALID, "workload.form is 6");
  sl_workload work = Work(8, 16);
  work.config.wire = SL_COUNTED;
  ExpectRefused(work, 16, SL_INVALID, "tiles need SL_SENTINEL or SL_LL");

  work = Work(9, kMiB, SL_FORM_ONE_SHOT);
  work.row_bytes = 64 * kKiB;
  ExpectRefused(work, 16, SL_UNSUPPORTED, "above 8 ranks the norm takes two-shot");
  work.form = SL_FORM_GATHER;
  ExpectRefused(work, 16, SL_INVALID, "does not take that form");
  work.form = SL_FORM_AUTO;
  work.row_bytes++;
  ExpectRefused(work, 16, SL_UNSUPPORTED, "at most 64 KiB");
}

class ALaunch : public testing::Test {
 protected:
  void SetUp() override { UseFirstGpu(); }

  template <class Args>
  static const void *Entry(Kernel<Args> kernel) {
    return reinterpret_cast<const void *>(kernel);
  }
};

TEST_F(ALaunch, HasABlockForEachTileUpToWhatIsResidentAndTheKernelOfItsForm) {
  sl_workload work = Work(8, 25 * kMiB);
  work.kernel = Entry(RoutingKernel());
  work.two_shot_kernel = Entry(WalkKernel());
  EXPECT_EQ(Plan(work, 0).blocks, 1U);
  EXPECT_EQ(std::pair(Plan(work, 3073).blocks, Plan(work, 3073).kernel),
            std::pair(4U, work.kernel));

  sl_plan plan = Plan(work);
  unsigned resident = 0;
  Must(sl_grid(plan.kernel, static_cast<int>(plan.threads), 0, ~0ULL, 1, &resident));
  EXPECT_EQ(plan.kernel, work.two_shot_kernel);
  EXPECT_LE(plan.blocks, resident);
  EXPECT_GT(2 * plan.blocks, std::min(resident, plan.config.tiles));
  work.shared_bytes = 100 * kKiB;
  EXPECT_EQ(Plan(work).shared_bytes, work.shared_bytes);
  EXPECT_LT(Plan(work).blocks, plan.blocks);
}

TEST_F(ALaunch, OfTheSequenceParallelNormHasABlockForEachTileOfARanksTokens) {
  sl_workload work = Work(8, 2 * 2 * 7000);
  work.row_bytes = work.max_bytes / 2;
  work.form = SL_FORM_SCATTER;
  work.kernel = Entry(FusedKernel(SL_BF16));
  EXPECT_EQ(std::pair(Plan(work).config.tiles, Plan(work).blocks), std::pair(56U, 56U));
  work.ranks = 9;
  ExpectRefused(work, work.max_bytes, SL_UNSUPPORTED, "at most 8 ranks");
}

TEST_F(ALaunch, SpreadsOneTokenOverManyBlocks) {
  sl_workload work = Work(8, 2 * 7168);
  work.row_bytes = work.max_bytes;
  work.kernel = Entry(FusedKernel(SL_BF16));
  EXPECT_EQ(std::pair(Plan(work).form, Plan(work).blocks), std::pair(SL_FORM_ONE_SHOT, 14U));
  work.max_bytes *= 4096;
  EXPECT_EQ(Plan(work).blocks % 4, 0U) << "whole rows of four tiles";

  work.row_bytes = 64 * kKiB;
  work.form = SL_FORM_ONE_SHOT;
  work.sharers = 32;
  work.shared_bytes = 100 * kKiB;
  ExpectRefused(work, work.max_bytes, SL_UNSUPPORTED, "resident");
}

}  // namespace
