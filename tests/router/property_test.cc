// Drawn teams and call sequences give what the host computes.
//
// Each test's name ends in its seed. --gtest_random_seed=N adds 1000 * N to them all.
#include <random>

#include "tests/channel/kernels/exchange_call.h"
#include "tests/channel/kernels/reduce_call.h"
#include "tests/router/kernels/route_call.h"

namespace {

// The standard fixes this engine's output, and not that of its distributions.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  unsigned Between(unsigned least, unsigned most) {
    return least + static_cast<unsigned>(engine_() % (most - least + 1));
  }

  bool Flip() { return Between(0, 1) != 0; }
  int Rank(const TestChannel &channel) { return static_cast<int>(Between(0, channel.ranks() - 1)); }
  sl_type Type() { return kTypes[Between(0, kTypes.size() - 1)]; }
  unsigned Blocks() { return Between(1, 3); }
  unsigned Threads() { return Between(1, 70); }

 private:
  std::mt19937 engine_;
};

std::unique_ptr<Call> DrawRoute(Dice &dice, const TestChannel &channel) {
  sl_type type = dice.Type();
  auto policy = static_cast<sl_policy>(dice.Between(SL_DROP_VALUE, SL_DROP_ALL));
  size_t count = dice.Between(0, 3 * channel[0].lanes * sl_elements(type));
  Job job(channel.ranks(), count, type, policy, dice.Between(0, 1000));
  for (unsigned left = dice.Between(0, 2); left > 0; left--) job.Spoil(dice.Rank(channel), 9);
  if (dice.Flip()) {
    while (job.weights.size() < static_cast<size_t>(channel.ranks())) {
      job.weights.push_back(Ordinary(Hash(dice.Between(0, 1000))));
    }
  }
  job.router.mean = dice.Flip();
  job.algorithm = dice.Flip() ? SL_TWO_SHOT : SL_ONE_SHOT;
  job.in_place = dice.Flip();
  job.in_skew = size_t{dice.Between(0, 3)} * sl_type_bytes(type);
  job.out_skew = size_t{dice.Between(0, 3)} * sl_type_bytes(type);
  job.shapes = {{dice.Blocks(), dice.Threads()}, {dice.Blocks(), dice.Threads()}};
  return std::make_unique<RouteCall>(channel, job);
}

std::unique_ptr<Call> DrawSum(Dice &dice, const TestChannel &channel) {
  Reduction reduction(dice.Between(0, 3 * channel[0].lanes));
  reduction.type = dice.Type();
  reduction.in_place = dice.Flip();
  reduction.blocks = dice.Blocks();
  reduction.threads = dice.Threads();
  reduction.input = [salt = dice.Between(0, 1000000), type = reduction.type](size_t i, int rank) {
    return OrdinaryPack(Hash(salt, i, rank), type);
  };
  return std::make_unique<ReduceCall>(channel, reduction);
}

// Sends between drawn pairs, or from one rank to another that alone receives.
std::unique_ptr<Call> DrawSends(Dice &dice, const TestChannel &channel, bool one_way) {
  Traffic traffic;
  traffic.lanes = dice.Between(0, channel[0].lanes);
  traffic.rounds = static_cast<int>(dice.Between(1, 4));
  traffic.blocks = dice.Blocks();
  traffic.threads = dice.Threads();
  traffic.slow_rank = dice.Rank(channel);
  unsigned salt = dice.Between(0, 1000000);
  traffic.payload = [salt](size_t row, int source, int peer) {
    sl_u32 word = Hash(salt, row, source, peer);
    return sl_pack{{word, Hash(word), word % 5 == 0 ? 0xFFFFFFFF : ~word, word % 4}};
  };
  traffic.sends = [salt](int source, int peer) { return Hash(salt, source, peer) % 3 != 0; };
  if (one_way) {
    int from = dice.Rank(channel);
    int to = traffic.slow_rank;
    traffic.sends = [from, to](int source, int peer) { return source == from && peer == to; };
    traffic.batches = [to](int rank) { return rank == to ? SL_MAX_RANKS : 0; };
  }
  return std::make_unique<ExchangeCall>(channel, traffic);
}

std::unique_ptr<Call> DrawCall(Dice &dice, const TestChannel &channel) {
  unsigned kind = dice.Between(0, 3);
  if (kind == 0) return DrawRoute(dice, channel);
  if (kind == 1) return DrawSum(dice, channel);
  return DrawSends(dice, channel, kind == 3);
}

using Property = testing::TestWithParam<std::tuple<Link, int>>;

TEST_P(Property, DrawnCallsMatchTheHost) {
  auto [link, number] = GetParam();
  unsigned seed = number + (1000 * GTEST_FLAG_GET(random_seed));
  Dice dice((seed * kLinks.size()) + static_cast<unsigned>(link));
  int ranks = UpTo(static_cast<int>(dice.Between(link == Link::kMulticast ? 2 : 1, 11)), link);
  sl_wire wire = dice.Flip() ? SL_LL : SL_SENTINEL;
  sl_u32 lanes = dice.Between(1, 40);
  std::cout << "seed " << seed << ": " << ranks << " ranks, " << lanes << " lanes, " << Name(wire)
            << '\n';

  TestChannel channel(Cluster(link, ranks), wire, lanes);
  std::vector<std::unique_ptr<Call>> calls;
  for (unsigned left = dice.Between(3, 8); left > 0; left--) {
    calls.push_back(DrawCall(dice, channel));
  }
  for (const auto &call : calls) call->LaunchAll();
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < calls.size(); i++) {
    ASSERT_TRUE(calls[i]->Right()) << "seed " << seed << ", call " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(, Property,
                         testing::Combine(testing::ValuesIn(kLinks), testing::Range(0, 12)),
                         ByName());

}  // namespace
