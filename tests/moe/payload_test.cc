// Rows of any size, type and content cross, both ways.
#include <cmath>

#include "tests/moe/kernels/layer_call.h"

namespace {

constexpr sl_u32 kSentinel = 0xFFFFFFFF;
constexpr sl_u32 kEscaped = 0x7FFFFFFF;

using Payload = MoeTest;

// Either side of a pack, of a group of scales, of a pack of scales and of a piece of a row.
TEST_P(Payload, AnyHiddenSizeAndAlignmentWorksInEveryType) {
  for (sl_type type : kTypes) {
    for (bool fp8 : {false, true}) {
      for (sl_u32 hidden : {1, 7, 8, 9, 17, 127, 128, 129, 512, 513, 1025}) {
        sl_moe_config config = MoeConfig(2, hidden, 3, 2, type);
        config.fp8 = fp8;
        TestMoe buffer = Open(2, config);
        Manner manner;
        for (size_t skew : {0, sl_type_bytes(type), 8}) {
          manner.skew = skew;
          ASSERT_TRUE(LayerCall(buffer, {2, 1}, manner).Run())
              << Name(type) << (fp8 ? " as fp8, " : ", ") << hidden << " values, skew " << skew;
        }
      }
    }
  }
}

// Expert 0 is on the other rank, and returns what it gets.
TEST_P(Payload, EverySixteenBitPatternAndTheSentinelCross) {
  std::vector<sl_pack> packs = EveryHalfPattern();
  packs.push_back({{kSentinel, 0x80000000, 0x80000001, kSentinel}});
  for (sl_type type : kTypes) {
    TestMoe buffer = Open(2, MoeConfig(1, packs.size() * sl_elements(type), 2, 1, type));
    std::vector<Tokens> tokens = FreshTokens(buffer.config(), {0, 1}, {0});
    std::memcpy(tokens[1].rows.data(), packs.data(), tokens[1].rows.size());
    tokens[1].weights = {1};
    ASSERT_TRUE(LayerCall(buffer, tokens).Run()) << Name(type);

    const auto *rows = reinterpret_cast<const sl_pack *>(buffer.moe(0).received.rows);
    std::vector<sl_pack> want = packs;
    want.back().word[0] = want.back().word[3] = kEscaped;
    EXPECT_EQ(buffer.Read(0, rows + packs.size(), packs.size()), want);
  }
}

TEST_P(Payload, AResultThatIsTheSentinelComesBackAsNaN) {
  TestMoe buffer = Open(2, MoeConfig(1, 4, 2, 1));
  LayerCall call(buffer, FreshTokens(buffer.config(), {0, 1}, {0}));
  for (int rank : {0, 1}) call.LaunchSteps(rank, {kSend | kReceive});
  buffer.Poison();
  for (int rank : {0, 1}) call.LaunchSteps(rank, {kReturn | kCombine | kEnd});
  buffer.cluster().Wait();
  buffer.ExpectNoFault();
  for (float value : call.Output(1)) EXPECT_TRUE(std::isnan(value));
}

TEST_P(Payload, EveryE4m3CodeCrossesAndSoDoCodesAndScalesThatAreTheSentinel) {
  constexpr size_t kHidden = 5 * 128;
  for (sl_type type : {SL_F32, SL_BF16}) {
    sl_moe_config config = MoeConfig(1, kHidden, 2, 1, type);
    config.fp8 = true;
    TestMoe buffer = Open(2, config);
    std::vector<Tokens> tokens = FreshTokens(config, {1, 0}, {1});
    std::vector<char> &codes = tokens[0].rows;
    for (size_t i = 0; i < 264; i++) codes[i] = static_cast<char>(std::min<size_t>(i, 0xFF));
    tokens[0].scales = {0.5F, FromBits(1), 3, FromBits(kSentinel), -0.0F};
    ASSERT_TRUE(LayerCall(buffer, tokens).Run());

    const sl_moe_received &got = buffer.moe(1).received;
    codes[259] = codes[263] = 0x7F;
    EXPECT_EQ(buffer.Read(1, got.rows, kHidden), codes);
    EXPECT_EQ(buffer.Read(1, reinterpret_cast<sl_u32 *>(got.scales), 5),
              (std::vector<sl_u32>{Bits(0.5F), 1, Bits(3), kEscaped, Bits(-0.0F)}));
  }
}

TEST_P(Payload, AWeightMayHaveAnyBits) {
  TestMoe buffer = Open(2, MoeConfig(4, 4, 2, 1));
  std::vector<Tokens> tokens = FreshTokens(buffer.config(), {4, 0}, {1});
  tokens[0].weights = {FromBits(kSentinel), 0, FromBits(1), -kInf};
  EXPECT_TRUE(LayerCall(buffer, tokens).Run());
}

INSTANTIATE_TEST_SUITE_P(, Payload, MoeTest::Params(), ByName());

}  // namespace
