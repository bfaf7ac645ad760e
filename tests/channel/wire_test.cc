// The pieces of a pack may land in any order, so a receiver must wait for each.
//
// The host plays rank 1 and writes its slot, which is why these tests know the layout.
#include <sluice/channel/layout.h>

#include "tests/channel/kernels/exchange_call.h"

namespace {

constexpr sl_pack kPack = {{11, 22, 33, 44}};

class TornPack : public testing::TestWithParam<sl_wire> {
 protected:
  // Rank 0 runs its first round after the words of kPack that `landed` selects have arrived.
  static testing::AssertionResult Ends(sl_u32 landed, const std::vector<int> &sources,
                                       sl_status status) {
    sl_wire wire = GetParam();
    TestChannel channel(Cluster(Link::kLoopback, 2), wire, 1, kHastyMs);
    Traffic traffic;
    traffic.payload = [](size_t, int, int) { return kPack; };
    ExchangeCall call(channel, traffic);

    char *slot = channel[0].impl.peers.inbox + sl_impl_source_bytes(wire);
    for (size_t w = 0; w < 4; w++) {
      if (!Selects(landed, static_cast<int>(w))) continue;
      const std::array<sl_u32, 2> word_and_epoch = {kPack.word[w], 0};
      size_t row = wire == SL_LL ? w / 2 : 0;
      size_t bytes = wire == SL_LL ? 8 : 4;
      Upload(slot + (row * size_t{SL_IMPL_ROW_BYTES}) + (w * bytes % SL_PACK_BYTES),
             word_and_epoch.data(), bytes);
    }
    call.RunOn({0});
    return call.Delivered(0, sources, status);
  }
};

TEST_P(TornPack, IsAcceptedOnlyWithAllFourWords) {
  for (sl_u32 landed : {0b0111, 0b1011, 0b1101, 0b1110}) {
    EXPECT_TRUE(Ends(landed, {0}, SL_TIMEOUT)) << "words " << landed;
  }
  EXPECT_TRUE(Ends(0b1111, {0, 1}, SL_OK));
}

INSTANTIATE_TEST_SUITE_P(, TornPack, testing::Values(SL_SENTINEL, SL_LL), ByName());

}  // namespace
