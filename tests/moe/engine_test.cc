// Rows arrive in the layout that a library's GEMM takes, and its results come back from memory.
#include "tests/moe/kernels/engine_call.h"

namespace {

using Engines = MoeTest;

TEST_P(Engines, EveryPairingIsRightWithIdleRanksAndFewerTokensThanBefore) {
  for (auto [type, hidden] : {std::pair(SL_BF16, 264), {SL_F32, 7}, {SL_F16, 13}}) {
    for (const sl_moe_config &config : Pairings(MoeConfig(4, hidden, 10, 5, type))) {
      SCOPED_TRACE(Describe(config));
      TestMoe buffer = Open(UpTo(3, GetParam()), config);
      EXPECT_TRUE(EngineCall(buffer, {4, 3, 4}).Run());
      EXPECT_TRUE(EngineCall(buffer, {0, 2, 1}, {7, 32, true}).Run());
      EXPECT_TRUE(EngineCall(buffer, {1, 0, 0}, {1, 96, false, 4}).Run());
    }
  }
}

TEST_P(Engines, ARunOfSeveralChunksAndOfSharedRowsKeepsItsOrder) {
  for (auto [tokens, hidden, blocks] : {std::array<sl_u32, 3>{21, 4, 1}, {2, 1100, 8}}) {
    for (const sl_moe_config &config : Pairings(MoeConfig(tokens, hidden, 54, 27))) {
      SCOPED_TRACE(Describe(config));
      TestMoe buffer = Open(2, config);
      EXPECT_TRUE(EngineCall(buffer, {tokens, tokens - 1}, {blocks, 32}).Run());
    }
  }
}

TEST_P(Engines, RanksMayBeMoreThanAWordHasBitsAndMoreThanTheExperts) {
  int ranks = UpTo(40, GetParam());
  for (sl_u32 experts : {5, 80}) {
    sl_moe_config config = Pairings(MoeConfig(1, 4, experts, 4))[experts == 5 ? 1 : 3];
    TestMoe buffer = Open(ranks, config);
    EXPECT_TRUE(EngineCall(buffer, std::vector<sl_u32>(ranks, 1), {1, 32}).Run());
  }
}

TEST_P(Engines, EveryFormatArrivesInEveryLayoutOfScales) {
  size_t turn = 0;
  for (sl_format format : {SL_FP8_F32, SL_FP8_UE8M0, SL_MXFP8, SL_NVFP4}) {
    for (sl_scale_layout scales :
         {SL_SCALES_ROW_MAJOR, SL_SCALES_COLUMN_MAJOR, SL_SCALES_SWIZZLED}) {
      for (sl_type type : {SL_F32, SL_BF16}) {
        sl_moe_config config = Pairings(MoeConfig(67, 640, 6, 2, type))[turn++ / 3 % 4];
        config.fp8 = format == SL_FP8_F32;
        config.format = format;
        config.scale_layout = scales;
        SCOPED_TRACE(Describe(config));
        TestMoe buffer = Open(3, config);
        for (int calls = 0; calls < 2; calls++) EXPECT_TRUE(EngineCall(buffer, {2, 1, 2}).Run());
      }
    }
  }
}

// The later calls would take what an earlier one left in the escapes.
TEST_P(Engines, EveryBitOfAnOpaquePayloadArrives) {
  for (auto [values, scales] : {std::pair(1, 0), {37, 4}, {2040, 36}}) {
    sl_moe_config config = Pairings(MoeConfig(2, 8, 4, 2))[values == 37 ? 1 : 2];
    config.value_bytes = values;
    config.scale_bytes = scales;
    config.scale_layout = values == 37 ? SL_SCALES_ROW_MAJOR : SL_SCALES_COLUMN_MAJOR;
    TestMoe buffer = Open(2, config);
    for (int calls = 0; calls < 4; calls++) EXPECT_TRUE(EngineCall(buffer, {2, 2}).Run());
  }
}

TEST_P(Engines, AnIdThatIsAnExpertsInItsLowWordIsCountedAsInvalid) {
  TestMoe buffer = Open(2, MoeConfig(2, 4, 4, 3));
  auto id = [](size_t, size_t k) { return std::array<long long, 3>{1LL << 32, -1, 0xFFFFFFFF}[k]; };
  EXPECT_TRUE(EngineCall(buffer, {2, 0}, {}, id).Run());
  EXPECT_EQ(buffer.Skipped(0).invalid_ids, 4U);
}

TEST_P(Engines, RepeatedIdsFillAnExpertUntilItHasNoRoom) {
  TestMoe buffer = Open(2, Hasty(Pairings(MoeConfig(2, 4, 4, 2))[2]));
  auto id = [](size_t, size_t) { return 3; };
  EXPECT_TRUE(EngineCall(buffer, {1, 1}, {}, id).Run());
  EngineCall call(buffer, {2, 1}, {}, id);
  call.RunAll();
  EXPECT_TRUE(buffer.Faulted(1, SL_TOO_MANY_TOKENS, "since tokens repeat its id"));
  EXPECT_EQ(buffer.Read(1, buffer.moe(1).received.counts, 2), (std::vector<sl_u32>{0, 4}));
  EXPECT_TRUE(call.LeftItsOutputAlone(0));
}

TEST_P(Engines, AWarpWithFewerLanesThanChoicesIsRefused) {
  TestMoe buffer = Open(1, Hasty(MoeConfig(2, 160, 8, 5)));
  EXPECT_TRUE(EngineCall(buffer, {2}, {1, 37}).Run());
  EngineCall call(buffer, {2}, {1, 36});
  call.RunAll();
  EXPECT_TRUE(buffer.Faulted(0, SL_BAD_INDEX, "needs a lane for each choice"));
  EXPECT_TRUE(call.LeftItsOutputAlone(0));
}

TEST_P(Engines, ADeadRankIsNamedAndLeavesNoRowsAndNoOutput) {
  auto id = [](size_t, size_t k) { return 2 * static_cast<long long>(k); };
  for (const sl_moe_config &config : Pairings(Hasty(MoeConfig(2, 8, 3, 2)))) {
    for (bool dispatches : {false, true}) {
      SCOPED_TRACE(Describe(config));
      TestMoe buffer = Open(3, config);
      EngineCall call(buffer, {2, 1, 2}, {}, id);
      ASSERT_TRUE(EngineCall(buffer, {2, 2, 2}).Run());
      if (dispatches) call.Dispatch(2);
      call.RunOn({0, 1});
      EXPECT_TRUE(buffer.Faulted(0, SL_TIMEOUT, "nothing came from rank 2"));
      EXPECT_TRUE(call.LeftItsOutputAlone(0));
      if (dispatches) continue;
      EXPECT_EQ(buffer.Read(0, buffer.moe(0).received.counts, 1)[0], 0U);
      EXPECT_EQ(buffer.Read(0, buffer.moe(0).received.topk_ids, 12), std::vector<int>(12, -1));
    }
  }
}

// The last rank is dropped, so the others' rows keep the places that the results were made for.
TEST_P(Engines, ADroppedRanksExpertsAreLeftOut) {
  for (const sl_moe_config &config : Pairings(MoeConfig(3, 8, 6, 3))) {
    TestMoe buffer = Open(3, config);
    ASSERT_TRUE(EngineCall(buffer, {3, 3, 3}).Run());
    ResetTo(buffer, {0, 1});
    EngineCall call(buffer, {3, 2, 0});
    call.RunOn({0, 1});
    EXPECT_TRUE(call.Right({0, 1})) << Describe(config);
  }
}

// A list's tickets would return a rank's row once for each choice, unweighted.
TEST_P(Engines, InPerRankAnEntryHasNoTicket) {
  for (const std::vector<sl_u32> &tokens : {std::vector<sl_u32>{0, 1}, {2, 2}}) {
    TestMoe buffer = Open(2, Hasty(Pairings(MoeConfig(2, 4, 2, 1))[1]));
    LayerCall(buffer, FreshTokens(buffer.config(), tokens, {0})).RunAll();
    EXPECT_TRUE(buffer.Faulted(0, SL_BAD_TICKET, "ticket"));
  }
}

INSTANTIATE_TEST_SUITE_P(, Engines, MoeTest::Params(), ByName());

}  // namespace
