// No payload is taken for "not arrived", and no number is changed, with or without fast math.
#include "tests/channel/kernels/reduce_call.h"

namespace {

// Rank 0 sends the packs and rank 1 zeros, so each sum is rank 0's number.
void ExpectSummedWithZeros(const TestChannel &channel, const std::vector<sl_pack> &packs,
                           sl_type type) {
  Reduction reduction(static_cast<sl_u32>(packs.size()));
  reduction.type = type;
  reduction.threads = 128;
  reduction.input = [&packs](size_t i, int rank) { return rank == 0 ? packs[i] : sl_pack{}; };
  ReduceCall call(channel, reduction);
  call.RunAll();
  EXPECT_TRUE(call.Right()) << Name(type);
}

using Payloads = LinkAndWireTest;

TEST_P(Payloads, ZerosSubnormalsAndTheSentinelArriveInEveryWord) {
  std::vector<sl_pack> packs;
  for (sl_u32 word : {0U, 1U, 0x80000000U, 0x80000001U, 0x007FFFFFU, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    packs.push_back({{word, word, word, word}});
    for (int w = 0; w < 4; w++) {
      packs.push_back(PackOf({1}, SL_F32));
      packs.back().word[w] = word;
    }
  }
  TestChannel channel = AtMost(2, 8);
  for (sl_type type : kTypes) ExpectSummedWithZeros(channel, packs, type);
}

TEST_P(Payloads, EveryHalfPatternArrives) {
  ExpectSummedWithZeros(AtMost(2, 128), EveryHalfPattern(), wire() == SL_LL ? SL_F16 : SL_BF16);
}

INSTANTIATE_TEST_SUITE_P(, Payloads, LinkAndWireTest::Params(), ByName());

}  // namespace
