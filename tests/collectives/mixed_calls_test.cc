// A drawn mix of calls on one channel: tiles, the router, the norm, one-way calls and plain rounds.
//
// mixed_calls_test.py runs it once in each process, under a schedule, a stall or a death.
#include <cstdio>

#include "tests/collectives/kernels/draw.h"
#include "tests/collectives/kernels/norm_call.h"
#include "tests/router/kernels/route_call.h"

namespace {

constexpr int kCalls = 7;

struct Drawn {
  std::shared_ptr<Call> call;
  std::function<sl_status(int rank)> status;
  std::function<testing::AssertionResult(int rank)> right_or_absent;
};

template <class Made>
Drawn Checked(const std::shared_ptr<Made> &call) {
  return {call, [call](int rank) { return call->Status(rank); },
          [call](int rank) { return call->RightOrUntouched(rank); }};
}

size_t Below(size_t bound) {
  static int turn = 0;
  return Seed(turn++) % bound;
}

Drawn DrawRouter(const TestChannel &channel) {
  bool two_shot = Below(3) != 0;
  size_t tile = TileBytes(channel.ranks(), two_shot ? SL_FORM_TWO_SHOT : SL_FORM_ONE_SHOT);
  Job job(channel.ranks(), 1 + Below(3 * tile / sizeof(float)), SL_F32,
          static_cast<sl_policy>(Below(4)));
  job.Spoil(static_cast<int>(Below(channel.ranks())), 9);
  job.tiled = true;
  job.algorithm = two_shot ? SL_TWO_SHOT : SL_ONE_SHOT;
  job.shapes = {{1, 8}, {2, 8}};
  auto call = std::make_shared<RouteCall>(channel, job);
  auto check = [call, want = Reference(job)](int rank) {
    Routed got = call->Result(rank);
    if (got.status == SL_OK) return call->Gave(rank, want);
    for (size_t i = 0; i < got.out.size(); i++) {
      if (got.out[i] != want.out[i] && got.out[i] != 0)
        return testing::AssertionFailure() << "byte " << i << " of the router's output is wrong";
    }
    return testing::AssertionSuccess();
  };
  return {call, [call](int rank) { return call->Result(rank).status; }, check};
}

// Rows of one tile or of two.
Drawn DrawNorm(const TestChannel &channel) {
  sl_form form = channel.ranks() > 8 || Below(2) == 0 ? SL_FORM_TWO_SHOT : SL_FORM_ONE_SHOT;
  auto hidden =
      static_cast<sl_u32>(1 + Below(TileBytes(channel.ranks(), form) * 3 / 2 / sizeof(float)));
  NormJob job = {SL_F32, static_cast<sl_u32>(1 + Below(3)), hidden, form};
  if (Below(2) == 0) job.scaling = SL_PER_TOKEN;
  job.salt = Below(1000);
  job.blocks = {2};
  return Checked(std::make_shared<NormCall>(channel, job));
}

CollectiveJob DrawCollective(const TestChannel &channel, bool tiled) {
  for (;;) {
    const Instance &instance = Instances()[Below(Instances().size())];
    if (instance.tiled == tiled && (channel.wire() == SL_LL || instance.type <= SL_BF16))
      return Draw(channel, instance, Below(1U << 30), 9);
  }
}

Drawn DrawCall(const TestChannel &channel) {
  size_t kind = Below(8);
  if (kind == 0) return DrawRouter(channel);
  if (kind == 1) return DrawNorm(channel);
  return Checked(std::make_shared<CollectiveCall>(channel, DrawCollective(channel, kind < 4)));
}

TEST(MixedCalls, AreRightOrEndInAFaultAndThenGoOnWithoutTheDead) {
  int ranks = 0;
  Must(cudaGetDeviceCount(&ranks));
  Link link = Below(2) == 0 ? Link::kMulticast : Link::kUnicast;
  sl_config config = WithTiles(Config(3, Below(2) == 0 ? SL_SENTINEL : SL_LL), 2);
  static const TestChannel *channel = nullptr;  // never destroyed, which a dead GPU would not allow
  channel = new TestChannel(Cluster(link, ranks), config);

  std::vector<Drawn> calls(kCalls);
  for (Drawn &call : calls) call = DrawCall(*channel);
  calls.push_back(Checked(
      std::make_shared<CollectiveCall>(*channel, CollectiveJob(Kind::kAllReduce, SL_F32, 1))));
  CollectiveCall afterwards(*channel, DrawCollective(*channel, true));
  for (const Drawn &drawn : calls) drawn.call->LaunchAll();
  std::vector<int> dead = WaitAndFindDead(channel->cluster());
  std::vector<int> survivors = AllBut(*channel, dead);

  bool faulted = false, named = false;
  for (int rank : survivors) {
    for (size_t i = 0; i < calls.size(); i++) {
      EXPECT_TRUE(calls[i].right_or_absent(rank)) << "call " << i;
      sl_status status = calls[i].status(rank);
      EXPECT_TRUE(status == SL_OK || (status == SL_TIMEOUT && !dead.empty()))
          << "call " << i << " has status " << status;
      faulted |= status != SL_OK;
    }
    named |= !dead.empty() && Contains(channel->Fault(rank).missing, dead[0]);
  }
  EXPECT_EQ(named, faulted);
  if (!faulted) return;

  std::puts("a death was survived");
  ResetTo(*channel, survivors);
  afterwards.LaunchOn(survivors);
  EXPECT_EQ(WaitAndFindDead(channel->cluster()), dead);
  EXPECT_TRUE(afterwards.Right(survivors));
}

}  // namespace
