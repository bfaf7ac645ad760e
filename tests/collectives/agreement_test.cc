// Ranks that make different calls all get a fault that names the argument, and never a sum.
#include <set>

#include "tests/collectives/kernels/draw.h"
#include "tests/collectives/kernels/norm_call.h"
#include "tests/router/kernels/route_call.h"

namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : seed_(seed) {}
  size_t Below(size_t bound) { return Hash(seed_, turn_++) % bound; }

 private:
  unsigned seed_, turn_ = 0;
};

// One argument, with the odd rank's value and the others'.
struct Difference {
  std::string argument, odd, usual;
};

template <class Value>
std::string Text(Value value) {
  return (testing::Message() << value).GetString();
}

template <class Value>
Difference Change(const char *argument, Value &value, Value odd) {
  return {argument, Text(odd), Text(std::exchange(value, odd))};
}

// For a value that the message gives by one of these names.
template <class Value>
Difference ChangeTo(const char *argument, Value &value, int odd,
                    const std::vector<std::string> &names) {
  return {argument, names[odd], names[std::exchange(value, static_cast<Value>(odd))]};
}

std::vector<std::string> Algorithms(bool tiled) {
  if (tiled) return {"one-shot on tiles", "two-shot on tiles"};
  return {"one-shot", "two-shot", "atomic", "in-switch"};
}

Difference ChangeTag(sl_channel &channel) {
  channel = sl_with_tag(channel, 7);
  return {"tag", "7", "0"};
}

Difference ChangeFilter(sl_filter &filter, int ranks, bool limit) {
  if (limit) {
    std::string usual = filter.guarded ? "6" : "none";
    filter.guarded = true;
    filter.limit = 2.5;
    return {"limit", "2.5", usual};
  }
  std::string usual = "all";
  for (int rank = 0; rank < ranks; rank++) {
    if (!Contains(filter.sources, rank)) usual += " but " + Text(rank);
  }
  filter.sources = sl_ranks_first(ranks - 2);
  return {"sources", "all but " + Text(ranks - 2) + " " + Text(ranks - 1), usual};
}

// A call, and how to make one rank's differ.
struct Drawn {
  std::shared_ptr<Call> call;
  std::function<Difference(int rank)> spoil;
  std::function<sl_status(int rank)> status;
  std::function<testing::AssertionResult(int rank)> has_no_result;
};

Difference Spoil(const CollectiveJob &job, Collective &args, Dice &dice) {
  int ranks = args.channel.ranks;
  bool rooted = job.kind == Kind::kReduce || job.kind == Kind::kBroadcast;
  bool halved_sum = job.kind == Kind::kAllReduceInHalves;  // its send half has no op or filter
  for (;;) {
    size_t which = dice.Below(8);
    if (which == 0) return ChangeTag(args.channel);
    if (which <= 2 && job.kind == Kind::kAllToAllV)
      return Change("count", args.count, args.count + 1);
    if (which <= 2) return Change<sl_u64>("count", args.count, (which - 1) * dice.Below(job.count));
    if (which == 3 && Reduces(job.kind) && !halved_sum && job.algorithm <= SL_TWO_SHOT) {
      return ChangeTo("operation", args.op, static_cast<int>(args.op + 1 + dice.Below(4)) % 5,
                      {"sum", "prod", "min", "max", "avg"});
    }
    if (which == 4 && (rooted || job.kind == Kind::kAllReduce) && job.algorithm != SL_ATOMIC)
      return ChangeTo("algorithm", args.algorithm, args.algorithm == 0, Algorithms(job.tiled));
    if (which == 5 && rooted) return Change("root", args.root, (args.root + 1) % ranks);
    if (which >= 6 && !halved_sum)
      return ChangeFilter(args.filter, ranks, which == 6 && job.type <= SL_F64);
  }
}

Drawn DrawCollective(const TestChannel &channel, Dice &dice) {
  bool counted = channel.wire() == SL_COUNTED;
  const Instance *instance = Instances().data();  // the all-reduce of f32 on rounds
  bool in_switch = !counted && dice.Below(8) == 0;
  while (!counted && !in_switch) {
    instance = &Instances()[dice.Below(Instances().size())];
    if (channel.wire() == SL_LL || instance->type <= SL_BF16) break;
  }
  CollectiveJob job = Draw(channel, *instance, dice.Below(1U << 30), 9);
  if (counted) job.shapes = {{1, 8}, {2, 16}};
  if (counted || in_switch) {
    job.algorithm = counted ? SL_ATOMIC : SL_IN_SWITCH;
    job.op = SL_SUM;
  }
  auto call = std::make_shared<CollectiveCall>(channel, job);
  return {call, [call, &dice](int rank) { return Spoil(call->job(), call->args(rank), dice); },
          [call](int rank) { return call->Status(rank); },
          [call](int rank) {
            // A transfer may have delivered the batches whose sources agree.
            bool whole = Reduces(call->job().kind) || call->ranks() <= SL_BATCH;
            return whole ? call->Untouched(rank) : testing::AssertionSuccess();
          }};
}

Difference Spoil(const Job &job, Route &args, Dice &dice) {
  switch (dice.Below(job.algorithm == SL_TWO_SHOT ? 7 : 6)) {
    case 0:
      return ChangeTag(args.channel);
    case 1:
      return Change<sl_u64>("count", args.count, dice.Below(2) * dice.Below(job.count));
    case 2:
      return ChangeTo("algorithm", args.algorithm, args.algorithm == 0, Algorithms(job.tiled));
    case 3:
      return ChangeTo("policy", args.router.policy, args.router.policy ^ 1,
                      {"SL_DROP_VALUE", "SL_DROP_ELEMENT", "SL_DROP_RANK", "SL_DROP_ALL"});
    case 4:
      return ChangeTo("mean", args.router.mean, 1, {"off", "on"});
    case 5:
      return Change("limit", args.router.limit, 99.5F);
    default:
      args.router.telemetry = nullptr;
      return {"telemetry", "off", "on"};
  }
}

Drawn DrawRouter(const TestChannel &channel, Dice &dice) {
  bool tiled = dice.Below(2) == 0;
  Job job(channel.ranks(), 1 + dice.Below(tiled ? 700 : 30), SL_F32,
          static_cast<sl_policy>(dice.Below(4)));
  job.router.limit = 100;
  job.tiled = tiled;
  job.algorithm = static_cast<sl_algorithm>(dice.Below(2));
  job.shapes = {{1, 8}, {2, 8}};
  auto call = std::make_shared<RouteCall>(channel, job);
  return {call, [call, job, &dice](int rank) { return Spoil(job, call->args(rank), dice); },
          [call](int rank) { return call->ReadArray<sl_status>(rank, call->args(rank).fault)[0]; },
          [call](int rank) {
            const Route &args = call->args(rank);
            if (args.router.telemetry != nullptr &&
                sl_integrity(call->ReadArray<sl_telemetry>(rank, args.router.telemetry).data()))
              return testing::AssertionFailure() << "the telemetry shows no fault";
            Bytes out = call->ReadArray(rank, args.out);
            size_t blank = std::count(out.begin(), out.end(), 0) +
                           std::count(out.begin(), out.end(), kUntouchedByte);
            return testing::AssertionResult(blank == out.size());
          }};
}

Drawn DrawNorm(const TestChannel &channel, Dice &dice) {
  bool two_shot = channel.ranks() > SL_BATCH || dice.Below(2) == 0;
  NormJob job = {SL_F32, 2, static_cast<sl_u32>(2 + dice.Below(300)),
                 two_shot ? SL_FORM_TWO_SHOT : SL_FORM_ONE_SHOT};
  job.blocks = {2};
  auto call = std::make_shared<NormCall>(channel, job);
  auto spoil = [call, &dice](int rank) {
    Fused &args = call->args(rank);
    sl_u32 hidden = args.norm.hidden;
    size_t which = dice.Below(4);
    if (which == 0) return ChangeFilter(args.filter, call->ranks(), dice.Below(2) == 0);
    if (which == 1) return Change("hidden", args.norm.hidden, hidden - 1);
    args.norm.tokens = static_cast<sl_u32>(which - 2);
    return Difference{"count", Text(args.norm.tokens * hidden), Text(2 * hidden)};
  };
  return {call, spoil, [call](int rank) { return call->Status(rank); },
          [call](int rank) { return call->Untouched(rank); }};
}

Drawn DrawCall(const TestChannel &channel, Dice &dice) {
  size_t kind = channel.wire() == SL_COUNTED ? 2 : dice.Below(7);
  if (kind == 0) return DrawNorm(channel, dice);
  return kind == 1 || kind == 6 ? DrawRouter(channel, dice) : DrawCollective(channel, dice);
}

// The odd rank names the lowest of the others, and they name it.
void ExpectNamed(const TestChannel &channel, int odd, const Difference &difference) {
  for (int rank = 0; rank < channel.ranks(); rank++) {
    std::string words = difference.argument + " is ";
    words += rank == odd ? difference.usual + " on rank " + Text(odd == 0 ? 1 : 0)
                         : difference.odd + " on rank " + Text(odd);
    words += " and " + (rank == odd ? difference.odd : difference.usual) + " on rank " + Text(rank);
    EXPECT_TRUE(channel.Faulted(rank, SL_MISMATCH, words));
    EXPECT_EQ(channel.Missing(rank), rank == odd ? AllBut(channel, {odd}) : std::vector{odd});
  }
}

// A deadline of weeks, so that the time that a call takes tells whether it waited for one.
constexpr sl_u32 kEndlessMs = 4000000000;

float MillisecondsOf(const Cluster &cluster, const std::function<void()> &launch) {
  std::array<cudaEvent_t, 2> events = {};
  cluster.Use(0);
  for (cudaEvent_t &event : events) Must(cudaEventCreate(&event));
  Must(cudaEventRecord(events[0], cluster.stream(0)));
  launch();
  cluster.Use(0);
  Must(cudaEventRecord(events[1], cluster.stream(0)));
  cluster.Wait();
  float elapsed = 0;
  Must(cudaEventElapsedTime(&elapsed, events[0], events[1]));
  for (cudaEvent_t event : events) Must(cudaEventDestroy(event));
  return elapsed;
}

using Agreement = testing::TestWithParam<std::tuple<Link, int>>;

TEST_P(Agreement, OneArgumentOfOneRankInADrawnSequenceIsNamedOnEveryRank) {
  const auto &[link, ranks] = GetParam();
  for (int draw = 0; draw < (ranks > SL_BATCH ? 4 : 16); draw++) {
    SCOPED_TRACE("draw " + Text(draw));
    Dice dice(Hash(Seed(draw), static_cast<size_t>(link), ranks));
    sl_config config = WithTiles(Staged(3, dice.Below(2) == 0 ? SL_SENTINEL : SL_LL), 2);
    if (dice.Below(8) == 0) config = Config(16, SL_COUNTED);
    config.timeout_ms = kEndlessMs;
    TestChannel channel(Cluster(link, ranks), config);

    std::vector<Drawn> calls(2 + dice.Below(3));
    for (Drawn &call : calls) call = DrawCall(channel, dice);
    size_t spoilt = dice.Below(calls.size() - 1);
    auto odd = static_cast<int>(dice.Below(ranks));
    Difference difference = calls[spoilt].spoil(odd);
    EXPECT_LT(MillisecondsOf(channel.cluster(),
                             [&] {
                               for (const Drawn &drawn : calls) drawn.call->LaunchAll();
                             }),
              kEndlessMs / 1000);

    ExpectNamed(channel, odd, difference);
    for (size_t i = 0; i < spoilt; i++) EXPECT_TRUE(calls[i].call->Right()) << "call " << i;
    for (size_t i = spoilt; i < calls.size(); i++) {
      for (int rank = 0; rank < ranks; rank++) {
        EXPECT_EQ(calls[i].status(rank), SL_MISMATCH) << "call " << i << ", rank " << rank;
        EXPECT_TRUE(calls[i].has_no_result(rank)) << "call " << i << ", rank " << rank;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Agreement,
                         testing::Combine(testing::ValuesIn(kLinks), testing::Values(2, 3, 9)),
                         ByName());

TestChannel ForAnyCall(int ranks, sl_u32 timeout_ms = kPatientMs) {
  sl_config config = WithTiles(Staged(4, SL_LL), 2);
  config.timeout_ms = timeout_ms;
  return {Cluster(Link::kLoopback, ranks), config};
}

TEST(RanksThatCallDifferentKernels, AllGetAMismatchAndNoResult) {
  const std::vector<Instance> &all = Instances();
  for (size_t i = 0; i < all.size(); i++) {
    const Instance &usual = all[i], &odd = all[(i + 1 + (Seed(0) % (all.size() - 1))) % all.size()];
    TestChannel channel = ForAnyCall(3);
    CollectiveCall most(channel, {usual, 2}), one(channel, {odd, 2});
    most.LaunchOn({0, 2});
    one.RunOn({1});
    for (int rank = 0; rank < 3; rank++) {
      const char *words = usual.kind != odd.kind   ? ": collective is \""
                          : usual.type != odd.type ? ": type is "
                                                   : ": algorithm is ";
      EXPECT_TRUE(channel.Faulted(rank, SL_MISMATCH, words)) << Describe(most.job());
      EXPECT_EQ((rank == 1 ? one : most).Status(rank), SL_MISMATCH);
      EXPECT_TRUE((rank == 1 ? one : most).Untouched(rank));
    }
  }
}

TEST(AShorterCountOnOneRank, IsNamedInFullAndOutlastsAPeersReset) {
  TestChannel channel = ForAnyCall(2);
  CollectiveJob job(Kind::kAllReduce, SL_F32, 8);
  ExpectRight(channel, {job});
  CollectiveCall call(channel, job);
  call.args(1).count = 4;
  call.RunAll();
  Must(sl_reset(channel.owner(1), sl_ranks_first(2)));
  EXPECT_TRUE(channel.Faulted(
      0, SL_MISMATCH, "the ranks disagree in call 1: count is 4 on rank 1 and 8 on rank 0"));
  Must(sl_reset(channel.owner(0), sl_ranks_first(2)));
  ExpectRight(channel, {job, job, job});
}

// Each survivor's own set of missing ranks is not what they all must agree on.
TEST(RanksThatResetToDifferentSets, GetAMismatchAndNoSum) {
  for (auto [ranks, extra] : {std::pair(4, 2), {11, 9}}) {
    for (bool tiled : {false, true}) {
      TestChannel channel = ForAnyCall(ranks, kHastyMs);
      std::vector<int> survivors = FirstRanks(ranks - 1);
      ResetTo(channel, survivors);
      Must(sl_reset(channel.owner(0), SetOf(AllBut(channel, {extra, ranks - 1}))));
      CollectiveJob job(Kind::kAllReduce, SL_F32, 8);
      CollectiveCall call(channel, tiled ? Tiled(job) : job);
      call.RunOn(survivors);
      EXPECT_TRUE(channel.Faulted(0, SL_MISMATCH, "other live ranks on rank 1 than on rank 0"));
      EXPECT_TRUE(channel.Faulted(1, SL_MISMATCH, "other live ranks on rank 0 than on rank 1"));
      for (int rank : survivors) EXPECT_TRUE(call.Untouched(rank));
    }
  }
}

Job OwnRouter(int ranks) {
  Job job(ranks, 12, SL_F32, SL_DROP_VALUE);
  job.algorithm = SL_TWO_SHOT;
  job.by_pack = true;
  return job;
}

TEST(TelemetryOnOneRankOfYourOwnKernel, IsNotTakenForTheNextCallsData) {
  TestChannel channel = ForAnyCall(3);
  ExpectRouted(channel, {OwnRouter(3), OwnRouter(3)});
  RouteCall routes(channel, OwnRouter(3));
  CollectiveCall next(channel, {Kind::kAllReduce, SL_F32, 4});
  routes.args(1).router.telemetry = routes.args(2).router.telemetry = nullptr;
  routes.LaunchAll();
  next.RunAll();
  for (int rank : next.everyone()) {
    EXPECT_TRUE(channel.Faulted(rank, SL_MISMATCH, "\"telemetry\" on rank 0"));
    EXPECT_TRUE(next.Untouched(rank));
  }
}

TEST(ATag, CatchesARankThatSkipsOneOfManyEqualCalls) {
  TestChannel channel = ForAnyCall(2);
  auto calls = CallsFor<CollectiveCall>(
      channel, std::vector(3, Tiled(CollectiveJob(Kind::kAllReduce, SL_F32, 8))));
  for (sl_u32 step = 0; step < 3; step++) {
    for (int rank : {0, 1}) calls[step].args(rank).channel = sl_with_tag(channel[rank], step);
  }
  calls[0].LaunchAll();
  calls[1].Launch(0);
  calls[2].RunAll();
  EXPECT_TRUE(calls[0].Right());
  EXPECT_TRUE(channel.Faulted(0, SL_MISMATCH, "in call 1: tag is 2 on rank 1 and 1 on rank 0"));
}

TEST(AReceiveHalf, ThatIsNotItsSendHalfsLeavesNoRankWithAWrongSum) {
  const struct {
    sl_u64 count;
    bool receives;
    sl_status status;
    const char *cause;
  } cases[] = {{16, true, SL_MISMATCH, "another collective, count or type"},
               {31, true, SL_MISMATCH, "another collective, count or type"},
               {0, true, SL_LANE_BUSY, "left it open"},
               {32, false, SL_LANE_BUSY, "left it open"}};
  for (const auto &[count, receives, status, cause] : cases) {
    TestChannel channel = ForAnyCall(2, kHastyMs);
    CollectiveJob job(Kind::kAllReduceInHalves, SL_F16, 32);
    CollectiveCall halves(channel, job), later(channel, {Kind::kAllReduce, SL_F32, 16});
    Collective first = halves.args(0), second = first;
    first.receives = second.sends = false;
    second.count = count;
    second.receives = receives;
    halves.LaunchWith(0, first);
    halves.LaunchWith(0, second);
    halves.Launch(1);
    later.RunAll();
    EXPECT_TRUE(channel.Faulted(0, status, cause));
    EXPECT_TRUE(halves.RightOrUntouched(1));
    EXPECT_TRUE(later.Untouched(0));
    EXPECT_TRUE(later.Untouched(1));
  }
}

TEST(ALaneThatWasPausedOnce, IsFreeWhenItsEpochComesRoundAgain) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, 1);
  CollectiveJob sum(Kind::kAllReduce, SL_F32, 4);
  ExpectRight(channel, {{Kind::kAllReduceInHalves, SL_F16, 8}});
  SetEpochs(channel, 1, 0xFFFFFFFF);
  ExpectRight(channel, {sum, sum, sum});
}

// A checksum of 32 bits would take a word of all ones for 0, or one top bit for another.
TEST(ASignature, ChangesWithEveryBitAndEveryWordOfAllOnes) {
  for (sl_u64 count = 0; count < 50; count++) {
    sl_impl_arguments usual =
        sl_impl_arguments_of(sl_describe("all-reduce", count, SL_F32, sl_keep_all()), 0, 128);
    std::set signatures = {sl_impl_signature(usual, 0)};
    for (int change = 0; change < 33 * SL_IMPL_ARGUMENT_WORDS; change++) {
      sl_impl_arguments odd = usual;
      odd.word[change / 33] ^= change % 33 == 32 ? ~0U : 1U << change % 33;
      ASSERT_TRUE(signatures.insert(sl_impl_signature(odd, 0)).second) << count << ", " << change;
    }
  }
}

TEST(WhatMayDiffer, StillDoes) {
  TestChannel channel = ForAnyCall(3);
  for (bool tiled : {false, true}) {
    Job job(3, 30, SL_F32, SL_DROP_VALUE);
    job.tiled = tiled;
    RouteCall call(channel, job);
    call.args(1).router.telemetry = call.args(2).router.telemetry = nullptr;
    call.RunAll();
    EXPECT_TRUE(call.Gave(0, Reference(job)));
  }

  // The same filter, spelt in other ways.
  CollectiveCall sum(channel, {Kind::kAllReduce, SL_F32, 8});
  sum.args(1).filter.sources = sl_ranks_first(3);
  sum.args(2).filter.limit = 1;
  sum.RunAll();
  EXPECT_TRUE(sum.Right());
}

TEST(AChannelWithoutAgreement, SendsNoHeaderAndLetsOneRankMakeAnEmptyCall) {
  TestChannel channel = ForAnyCall(2, kHastyMs);
  for (const Instance &instance : Instances()) {
    CollectiveCall empty(channel, {instance, 0}), call(channel, {instance, 2});
    empty.args(0).channel = call.args(0).channel = sl_without_agreement(channel[0]);
    call.args(1).channel = sl_without_agreement(channel[1]);
    bool one_way = instance.kind == Kind::kReduce || instance.kind == Kind::kBroadcast ||
                   instance.kind == Kind::kAllToAllV || instance.kind == Kind::kSendReceive;
    if (!one_way) call.args(1).channel = sl_with_tag(call.args(1).channel, 1);
    if (!one_way) empty.Launch(0);
    call.RunAll();
    EXPECT_TRUE(call.Right());
  }
  channel.ExpectNoFault();
}

TEST(ATimeout, SaysWhichCallEachMissingRankLastReached) {
  TestChannel channel = ForAnyCall(4, kHastyMs);
  CollectiveJob job(Kind::kAllReduceInHalves, SL_F16, 8);
  CollectiveCall call(channel, job);
  call.RunOn({0, 2});
  EXPECT_TRUE(
      channel.Faulted(0, SL_TIMEOUT, "; rank 1 3 last reached no call, and this rank call 0"));

  ResetTo(channel, FirstRanks(4));
  ExpectRight(channel, std::vector(5, job));
  call.RunOn({0, 1, 2});
  EXPECT_TRUE(channel.Faulted(
      1, SL_TIMEOUT, "nothing came from rank 3; rank 3 last reached call 4, and this rank call 5"));
  call.RunOn({3});
  EXPECT_TRUE(channel.Faulted(1, SL_TIMEOUT, "rank 3 last reached call 5, and this rank call 5"));
}

// A late peer may still be reading what this rank staged for the call that timed out.
TEST(AFaultedChannel, LeavesEveryRanksSymmetricMemoryAlone) {
  TestChannel channel = ForAnyCall(2);
  auto memory = [&](int rank) {
    return channel.Read(rank, channel[rank].impl.peers.inbox, channel.owner(rank)->symmetric_bytes);
  };
  std::vector<CollectiveJob> jobs = DrawEach(channel, Seed(0), 9);
  ExpectRight(channel, {CollectiveJob(Kind::kAllReduce, SL_F32, 64, SL_IN_SWITCH)});
  CollectiveCall refused(channel, {Kind::kAllReduce, SL_F32, 8, SL_ATOMIC});
  refused.RunOn({0});
  std::vector<char> own = memory(0), peers = memory(1);
  for (const CollectiveJob &job : jobs) {
    CollectiveCall call(channel, job);
    call.RunOn({0});
    EXPECT_EQ(call.Status(0), SL_UNSUPPORTED);
    EXPECT_TRUE(call.Untouched(0));
    ASSERT_TRUE(memory(0) == own && memory(1) == peers) << Describe(job);
  }
}

}  // namespace
