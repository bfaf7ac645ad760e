// What the others see when a GPU dies or stalls in the middle of a layer.
//
// fault_injection_test.py runs one of these in each process, under the simulator's --die or
// --stall.
#include "tests/moe/kernels/layer_call.h"

namespace {

constexpr int kRanks = 3;
constexpr sl_u32 kDeadlineMs = 2000;

// It is never destroyed, which a dead GPU would not allow.
const TestMoe &Open() {
  static const TestMoe *buffer = nullptr;
  sl_moe_config config = MoeConfig(2, 8, kRanks, kRanks);
  config.timeout_ms = kDeadlineMs;
  buffer = new TestMoe(Cluster(Link::kUnicast, kRanks), config);
  return *buffer;
}

// Every token goes to every rank. The counts shrink, so that headers are erased too.
std::vector<LayerCall> Calls(const TestMoe &buffer, const std::vector<sl_u32> &sizes) {
  std::vector<LayerCall> calls;
  for (sl_u32 size : sizes) {
    std::vector<Tokens> tokens = FreshTokens(buffer.config(), {size, size, size}, {2, 0, 1});
    calls.emplace_back(buffer, tokens, Manner{calls.size() % 2 == 0 ? Fused() : Split(), 1, 4});
  }
  return calls;
}

TEST(FaultInjection, ADeadRankIsNamedNoPartialSumSucceedsAndTheRestGoOn) {
  const TestMoe &buffer = Open();
  std::vector<LayerCall> afterwards = Calls(buffer, {2, 1, 2});
  ExpectADeathIsSurvived(buffer, Calls(buffer, {2, 1, 1}), afterwards);
}

TEST(FaultInjection, AStallChangesNoResult) {
  const TestMoe &buffer = Open();
  RunAndCheck(buffer, Calls(buffer, {2, 1, 1}));
}

// Few tokens and one choice each, so that ranks drift as far apart as the protocol lets them.
TEST(Stress, SparseCallsAreRight) {
  TestMoe buffer(Cluster(Link::kUnicast, kRanks), MoeConfig(2, 4, 2, 1));
  std::vector<LayerCall> calls;
  for (size_t i = 0; i < 12; i++) {
    std::vector<sl_u32> counts = {Hash(i, 0) % 3, Hash(i, 1) % 3, Hash(i, 2) % 3};
    calls.emplace_back(buffer, counts, Manner{i % 3 == 0 ? Fused() : Split(), 2, 2});
  }
  for (const LayerCall &call : calls) call.LaunchAll();
  buffer.cluster().Wait();
  for (const LayerCall &call : calls) ASSERT_TRUE(call.Right());
}

}  // namespace
