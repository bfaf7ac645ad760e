// Sizing, grids, and the life of a loopback channel.
#include "tests/channel/kernels/exchange_call.h"
#include "tests/support/memory_watch.h"

namespace {

size_t BytesFor(sl_config config, int ranks) {
  size_t bytes = 0;
  Must(sl_channel_bytes(&config, ranks, &bytes));
  return bytes;
}

void ExpectInvalid(const sl_config *config, int ranks, const std::string &words) {
  size_t bytes = 0;
  EXPECT_TRUE(FailsWith(sl_channel_bytes(config, ranks, &bytes), SL_INVALID, words));
  sl_owner owner = Untouched<sl_owner>();
  EXPECT_TRUE(FailsWith(sl_loopback_create(ranks, config, &owner), SL_INVALID, words));
  sl_abort(&owner);
  EXPECT_EQ(sl_destroy(&owner), SL_OK);
}

const void *AnyKernel() { return reinterpret_cast<const void *>(ExchangeKernel(SL_SENTINEL)); }

unsigned Grid(int threads, sl_u64 packs, int sharers) {
  unsigned blocks = 0;
  Must(sl_grid(AnyKernel(), threads, 0, packs, sharers, &blocks));
  return blocks;
}

TEST(Config, TakesTwoStagesOfASlotPerSourceForLanesInWholeWarps) {
  constexpr size_t kHeaders = 512;  // with the record of a call, in whole rows
  EXPECT_EQ(BytesFor(Config(1), 1) - kHeaders, 32U * 2 * 16);
  EXPECT_EQ(BytesFor(Config(32), 3) - kHeaders, 32U * 3 * 2 * 16);
  EXPECT_EQ(BytesFor(Config(33), 3) - kHeaders, 64U * 3 * 2 * 16);
  EXPECT_EQ(BytesFor(Config(33, SL_LL), 3) - kHeaders, 64U * 3 * 2 * 32);
  EXPECT_EQ(BytesFor(Config(33, SL_LL8), 3) - kHeaders, 64U * 3 * 2 * 16);
  EXPECT_EQ(BytesFor(Config(1 << 23, SL_LL), 128) - (9 * kHeaders), size_t{64} << 30);
}

TEST(Config, ThatIsInvalidIsRefusedWithTheCause) {
  sl_config config = Config(1);
  ExpectInvalid(nullptr, 1, "null");
  ExpectInvalid(&config, 0, "1 to 128 ranks, not 0");
  ExpectInvalid(&config, -1, "1 to 128 ranks, not -1");
  ExpectInvalid(&config, 129, "1 to 128 ranks, not 129");
  config = Config(0);
  ExpectInvalid(&config, 1, "config.lanes is 0");

  // C may put any int in an enum; C++ may not convert one.
  const int three = 3, four = 4;
  config = Config(1);
  std::memcpy(&config.wire, &four, sizeof four);
  ExpectInvalid(&config, 1, "config.wire is 4");
  config = Config(1);
  std::memcpy(&config.multicast, &three, sizeof three);
  ExpectInvalid(&config, 1, "config.multicast is 3");
}

TEST(LastError, BelongsToTheThread) {
  size_t bytes = 0;
  sl_config config = Config(0);
  ASSERT_EQ(sl_channel_bytes(&config, 1, &bytes), SL_INVALID);
  OnThreads(1, [&](int) { EXPECT_EQ(sl_channel_bytes(&config, 0, &bytes), SL_INVALID); });
  EXPECT_TRUE(Mentions(sl_last_error(), "config.lanes"));
}

TEST(Grid, GivesEachPackAThreadAndIsNeverEmpty) {
  UseFirstGpu();
  EXPECT_EQ(Grid(33, 0, 1), 1U);
  EXPECT_EQ(Grid(33, 33, 1), 1U);
  EXPECT_EQ(Grid(33, 34, 1), 2U);
}

TEST(Grid, StopsAtWhatIsResidentAndIsSharedInLoopback) {
  UseFirstGpu();
  int processors = 0;
  int each = 0;
  Must(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
  Must(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, AnyKernel(), 64, 0));
  int resident = processors * each;
  EXPECT_EQ(Grid(64, ~0ULL, 1), static_cast<unsigned>(resident));
  EXPECT_EQ(Grid(64, ~0ULL, 3), static_cast<unsigned>(resident / 3));

  unsigned blocks = 0;
  EXPECT_TRUE(FailsWith(sl_grid(AnyKernel(), 64, 0, 1, resident + 1, &blocks), SL_UNSUPPORTED,
                        "cannot be resident together"));
}

TEST(Grid, RefusesBadArguments) {
  unsigned blocks = 0;
  EXPECT_EQ(sl_grid(nullptr, 32, 0, 1, 1, &blocks), SL_INVALID);
  EXPECT_EQ(sl_grid(AnyKernel(), 0, 0, 1, 1, &blocks), SL_INVALID);
  EXPECT_EQ(sl_grid(AnyKernel(), 32, 0, 1, 0, &blocks), SL_INVALID);
  EXPECT_EQ(sl_grid(AnyKernel(), 32, 0, 1, 1, nullptr), SL_INVALID);
}

TEST(Loopback, RefusesToPromiseMulticast) {
  sl_config config = Config(1);
  config.multicast = SL_MULTICAST_REQUIRED;
  sl_owner owner;
  EXPECT_TRUE(FailsWith(sl_loopback_create(1, &config, &owner), SL_UNSUPPORTED, "no multicast"));
}

TEST(Loopback, OfAnImpossibleSizeFailsCleanly) {
  Cluster cluster(Link::kLoopback, 8);
  ExpectNothingStaysAllocated(cluster, [] {
    sl_config config = Config(1 << 26, SL_LL);
    std::vector<sl_owner> owners(8, Untouched<sl_owner>());
    EXPECT_TRUE(
        FailsWith(sl_loopback_create(8, &config, owners.data()), SL_CUDA_ERROR, "try fewer lanes"));
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    for (sl_owner &owner : owners) EXPECT_EQ(sl_destroy(&owner), SL_OK);
  });
}

TEST(Loopback, FreesEverythingWithItsLastOwner) {
  Cluster cluster(Link::kLoopback, 3);
  ExpectNothingStaysAllocated(
      cluster, [&] { ExpectDelivered(TestChannel(cluster, SL_SENTINEL, 1 << 15), {Traffic()}); });
}

TEST(Owner, IsEmptyOnceDestroyed) {
  UseFirstGpu();
  sl_config config = Config(1);
  sl_owner owner;
  Must(sl_loopback_create(1, &config, &owner));
  EXPECT_EQ(sl_check(&owner, nullptr), SL_OK);
  EXPECT_EQ(sl_destroy(&owner), SL_OK);

  sl_abort(&owner);
  EXPECT_EQ(sl_destroy(&owner), SL_OK);
  EXPECT_TRUE(FailsWith(sl_check(&owner, nullptr), SL_INVALID, "holds no channel"));
}

TEST(Owner, MayBeNull) {
  sl_abort(nullptr);
  EXPECT_EQ(sl_destroy(nullptr), SL_OK);
  EXPECT_EQ(sl_check(nullptr, nullptr), SL_INVALID);
}

}  // namespace
