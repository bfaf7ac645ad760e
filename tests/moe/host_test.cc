// Sizing, and configurations that are refused.
#include "tests/moe/kernels/layer_call.h"
#include "tests/support/memory_watch.h"
#include "tests/support/nccl_calls.h"

namespace {

constexpr size_t kMiB = size_t{1} << 20;

sl_moe_config DeepSeek() { return MoeConfig(128, 7168, 256, 8, SL_BF16); }

sl_moe_memory BytesFor(const sl_moe_config &config, int ranks) {
  sl_moe_memory bytes = {};
  Must(sl_moe_bytes(&config, ranks, &bytes));
  return bytes;
}

// A way to change a configuration, and the member that a message must then name.
struct Change {
  std::string member;
  void (*apply)(sl_moe_config &);
};

TEST(MoeSizing, EightRanksOfDeepSeekV3TakeUnder29MiBOfSymmetricMemory) {
  sl_moe_memory bytes = BytesFor(DeepSeek(), 8);
  EXPECT_GT(bytes.symmetric, 28 * kMiB);  // 1024 rows each way
  EXPECT_LT(bytes.symmetric, 29 * kMiB);
  EXPECT_GT(bytes.local, 14 * kMiB);
  EXPECT_LT(bytes.local, 17 * kMiB);
}

TEST(MoeSizing, Fp8HalvesTheRowsThatGoOut) {
  sl_moe_config config = DeepSeek();
  config.fp8 = true;
  EXPECT_EQ(BytesFor(DeepSeek(), 8).symmetric - BytesFor(config, 8).symmetric,
            size_t{1024} * (7168 - 256));
}

TEST(MoeSizing, TheLargestConfigurationDoesNotOverflow) {
  sl_moe_config config =
      MoeConfig(SL_MOE_MAX_TOKENS, SL_MOE_MAX_HIDDEN, SL_MOE_MAX_EXPERTS, SL_MOE_MAX_TOP_K);
  EXPECT_EQ(BytesFor(config, SL_MAX_RANKS).symmetric >> 46,
            size_t{SL_MAX_RANKS} + SL_MOE_MAX_TOP_K);
}

TEST(MoeSizing, ExpertsAreDealtInRunsWithTheLongerOnesFirst) {
  std::vector<sl_u32> firsts(5);
  for (int rank = 0; rank <= 4; rank++) firsts[rank] = sl_moe_first_expert(10, 4, rank);
  EXPECT_EQ(firsts, (std::vector<sl_u32>{0, 3, 6, 8, 10}));
}

TEST(MoeSizing, ABadConfigurationIsRefusedWithItsCause) {
  const std::vector<Change> changes = {
      {"config.max_tokens is 0", [](sl_moe_config &c) { c.max_tokens = 0; }},
      {"config.max_tokens is 65537", [](sl_moe_config &c) { c.max_tokens = 65537; }},
      {"config.hidden is 0", [](sl_moe_config &c) { c.hidden = 0; }},
      {"config.hidden", [](sl_moe_config &c) { c.hidden = SL_MOE_MAX_HIDDEN + 1; }},
      {"config.experts is 0", [](sl_moe_config &c) { c.experts = 0; }},
      {"config.experts is 16385", [](sl_moe_config &c) { c.experts = 16385; }},
      {"config.top_k is 0", [](sl_moe_config &c) { c.top_k = 0; }},
      {"config.top_k is 33", [](sl_moe_config &c) { c.top_k = 33; }},
      {"config.type", [](sl_moe_config &c) { c.type = SL_F64; }},
      {"config.layout is 2", [](sl_moe_config &c) { std::memset(&c.layout, 2, 1); }},
      {"config.scale_bytes is 6", [](sl_moe_config &c) { c.value_bytes = c.scale_bytes = 6; }},
      {"config.scale_bytes is 8", [](sl_moe_config &c) { c.scale_bytes = 8; }},
      {"opaque payload", [](sl_moe_config &c) { c.value_bytes = 1, c.fp8 = true; }},
      {"config.hidden is 100", [](sl_moe_config &c) { c.hidden = 100, c.format = SL_MXFP8; }},
      {"gives a rank 513", [](sl_moe_config &c) { c.experts = 4097, c.layout = SL_EXPERT_MAJOR; }},
      {"config.team_size", [](sl_moe_config &c) { c.team_size = 3; }}};
  sl_moe_memory bytes = {};
  for (const Change &change : changes) {
    sl_moe_config config = DeepSeek();
    change.apply(config);
    EXPECT_TRUE(FailsWith(sl_moe_bytes(&config, 8, &bytes), SL_INVALID, change.member));
  }
  sl_moe_config config = DeepSeek();
  for (int ranks : {-1, 0, SL_MAX_RANKS + 1}) {
    EXPECT_EQ(sl_moe_bytes(&config, ranks, &bytes), SL_INVALID);
  }
  EXPECT_EQ(sl_moe_bytes(nullptr, 8, &bytes), SL_INVALID);
  EXPECT_EQ(sl_moe_bytes(&config, 8, nullptr), SL_INVALID);
}

TEST(MoeCreate, ALoopbackBufferThatIsRefusedOrDestroyedLeavesNothingAllocated) {
  Cluster cluster(Link::kLoopback, 2);
  ExpectNothingStaysAllocated(cluster, [&] {
    std::array<sl_owner, 2> owners = {};
    std::array<sl_moe, 2> moes = {};
    sl_moe_config config = MoeConfig(SL_MOE_MAX_TOKENS, SL_MOE_MAX_HIDDEN, 2, 1);
    EXPECT_TRUE(FailsWith(sl_moe_loopback_create(2, &config, owners.data(), moes.data()),
                          SL_CUDA_ERROR, "could not allocate"));
    config = MoeConfig(2, 8, 2, 1);
    EXPECT_EQ(sl_moe_loopback_create(2, &config, owners.data(), nullptr), SL_INVALID);
    EXPECT_EQ(sl_moe_loopback_create(2, &config, nullptr, moes.data()), SL_INVALID);
    TestMoe buffer(cluster, config);
  });
}

// Each rank calls from a thread of its own, and the last has another configuration.
void ExpectAllRefuse(const Change &change, sl_status status) {
  Cluster cluster(Link::kUnicast, 2);
  TestMoe shows_that_the_machine_can(cluster, MoeConfig(2, 8, 4, 2));
  OnThreads(2, [&](int rank) {
    sl_moe_config config = MoeConfig(2, 8, 4, 2);
    if (rank == 1) change.apply(config);
    sl_owner owner;
    sl_moe moe;
    cluster.Use(rank);
    EXPECT_TRUE(FailsWith(MoeNcclCreate(cluster.get()->comm[rank], &config, &owner, &moe), status,
                          change.member));
    EXPECT_EQ(moe.received.rows, nullptr);
  });
}

TEST(MoeCreate, RanksThatDisagreeAllGetTheCause) {
  const std::vector<Change> changes = {
      {"config.max_tokens is 2 on rank 0 and 3 on rank 1",
       [](sl_moe_config &c) { c.max_tokens++; }},
      {"config.hidden", [](sl_moe_config &c) { c.hidden--; }},
      {"config.experts", [](sl_moe_config &c) { c.experts++; }},
      {"config.top_k", [](sl_moe_config &c) { c.top_k++; }},
      {"config.type", [](sl_moe_config &c) { c.type = SL_F16; }},
      {"config.fp8", [](sl_moe_config &c) { c.fp8 = true; }},
      {"config.layout", [](sl_moe_config &c) { c.layout = SL_EXPERT_MAJOR; }},
      {"config.returns", [](sl_moe_config &c) { c.returns = SL_PER_RANK; }},
      {"config.value_bytes", [](sl_moe_config &c) { c.value_bytes = 32; }},
      {"config.scale_layout", [](sl_moe_config &c) { c.scale_layout = SL_SCALES_SWIZZLED; }}};
  for (const Change &change : changes) ExpectAllRefuse(change, SL_MISMATCH);
}

TEST(MoeCreate, OneRanksBadConfigurationReachesAll) {
  ExpectAllRefuse({"rank 1: config.top_k is 33", [](sl_moe_config &c) { c.top_k = 33; }},
                  SL_INVALID);
}

// The last token's results do. It takes 5 GiB of the simulator's host.
TEST(MoeCreate, DISABLED_SlotsMayLiePastFourGiB) {
  Cluster cluster(Link::kLoopback, 1);
  sl_moe_config config = MoeConfig(512, 65600, 1, SL_MOE_MAX_TOP_K);
  sl_moe_memory bytes = BytesFor(config, 1);
  ASSERT_GT(bytes.symmetric - (bytes.symmetric / 512), size_t{1} << 32);
  NeedFreeMemory(bytes.symmetric + bytes.local + (512 * kMiB));
  TestMoe buffer(cluster, config);
  std::vector<Tokens> tokens = FreshTokens(config, {512}, {-1});
  tokens[0].ids.back() = 0;
  LayerCall call(buffer, tokens);
  call.args(0).idle_tokens = 511;
  call.RunAll();
  buffer.ExpectNoFault();
  EXPECT_EQ(call.Statuses(0).back(), SL_OK);
  EXPECT_TRUE(call.SuccessesAreRight(0, {0}));
}

}  // namespace
