// What the kit cannot do is refused by name, on the host and in a kernel, and nothing is written.
#include <cfloat>
#include <cmath>

#include "samples/cli/lib/convert.h"
#include "tests/collectives/kernels/collective_call.h"
#include "tests/support/user_window.h"

namespace {

using Spoil = std::function<void(Collective &)>;

void ExpectRefused(const sl_config &config, const CollectiveJob &job, sl_status status,
                   const std::string &words, const Spoil &spoil = {}) {
  SCOPED_TRACE(words);
  TestChannel channel(Cluster(Link::kLoopback, 2), config);
  CollectiveCall call(channel, job);
  for (int rank = 0; rank < 2 && spoil; rank++) spoil(call.args(rank));
  call.RunAll();
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_EQ(call.Status(rank), status);
    EXPECT_TRUE(channel.Faulted(rank, status, words));
    EXPECT_TRUE(call.Untouched(rank));
  }
}

TEST(AChannelOverPointers, IsRefusedByAKernelThatLacksTheMacro) {
  CollectiveJob sum(Kind::kAllReduce, SL_F32, 9);
  for (const CollectiveJob &job : {sum, Tiled(sum)}) {
    UserWindow memory(Cluster(Link::kLoopback, 2), size_t{1} << 20);
    TestChannel channel(memory.cluster(), memory.MakeChannel(WithTiles(Config(4), 1)));
    CollectiveCall call(channel, job);
    call.RunAll();
    EXPECT_TRUE(channel.Faulted(1, SL_BAD_WIRE, "compiled with SL_PEER_POINTERS"));
    EXPECT_TRUE(call.Untouched(1));
  }
}

TEST(Supports, AcceptsJustTheCombinationsInTheManual) {
  for (int number = 0; number < 3 * 2 * 9 * 5 * 4; number++) {
    auto wire = static_cast<sl_wire>(number % 3);
    bool staged = number / 3 % 2 != 0;
    auto type = static_cast<sl_type>(number / 6 % 9);
    auto op = static_cast<sl_op>(number / 54 % 5);
    auto algorithm = static_cast<sl_algorithm>(number / 270);
    bool floats = type == SL_F32 || type == SL_F16 || type == SL_BF16;
    bool want = wire == SL_LL ? type != SL_BYTES : wire == SL_SENTINEL && floats;
    if (algorithm == SL_ATOMIC) want = floats && op == SL_SUM && wire == SL_COUNTED;
    if (algorithm == SL_IN_SWITCH) want &= floats && op == SL_SUM && staged;
    sl_config config = Staged(8, wire, staged ? 1 : 0);
    EXPECT_EQ(sl_check_reduction(&config, type, op, algorithm), want ? SL_OK : SL_UNSUPPORTED)
        << number;
  }
}

TEST(Supports, NamesTheCombinationAndTheRemedy) {
  sl_config config = Config(8);
  EXPECT_EQ(sl_check_reduction(&config, SL_U32, SL_MAX, SL_TWO_SHOT), SL_UNSUPPORTED);
  EXPECT_STREQ(sl_last_error(),
               "two-shot max of u32 over SL_SENTINEL is refused: the sentinel carries only f32, "
               "f16 and bf16; use an SL_LL channel");
  EXPECT_TRUE(FailsWith(sl_check_reduction(&config, static_cast<sl_type>(9), SL_SUM, SL_ONE_SHOT),
                        SL_INVALID, "not in its enum"));
  EXPECT_EQ(sl_check_reduction(nullptr, SL_F32, SL_SUM, SL_ONE_SHOT), SL_INVALID);
}

TEST(AKernel, RefusesATypeThatTheWireCannotCarry) {
  for (const Instance &instance : Instances()) {
    if (instance.type <= SL_BF16) continue;
    ExpectRefused(WithTiles(Config(8), 1), {instance, 3}, SL_UNSUPPORTED, "use an SL_LL channel");
  }
}

TEST(AKernel, RefusesAWholeBufferOverHalfPacks) {
  for (const Instance &instance : Instances()) {
    ExpectRefused(Config(8, SL_LL8), {instance, 3}, SL_UNSUPPORTED, "only rounds of your own");
  }
}

TEST(AKernel, RefusesAFilterThatTheTypeCannotTake) {
  CollectiveJob integers(Kind::kAllReduce, SL_I64, 3);
  integers.weights = {1, 2};
  ExpectRefused(Config(8, SL_LL), integers, SL_UNSUPPORTED,
                "sum of i64 over SL_LL is refused: integers take no weights");
  CollectiveJob bytes(Kind::kAllGather, SL_BYTES, 3);
  bytes.filter.guarded = true;
  ExpectRefused(Config(8, SL_LL), bytes, SL_UNSUPPORTED,
                "transfer of bytes over SL_LL is refused: bytes can be moved");
}

TEST(AKernel, RefusesALimitThatIsNanOrNegative) {
  for (const Instance &instance : Instances()) {
    if (instance.kind == Kind::kAllReduceInHalves) continue;  // its send half has no filter
    CollectiveJob job(instance, 3);
    job.filter.guarded = true;
    job.filter.limit = instance.type % 2 == 0 ? kNaN : -1;
    ExpectRefused(WithTiles(Config(8, SL_LL), 1), job, SL_INVALID, "the limit is NaN or negative");
  }
}

TEST(TheDefaultLimit, KeepsEveryFiniteValueAndNoOther) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_LL, 2);
  for (auto [kind, type, largest] : {std::tuple(Kind::kAllReduce, SL_F32, double{FLT_MAX}),
                                     {Kind::kAllReduce, SL_BF16, 0x1.fep127},
                                     {Kind::kReduce, SL_F16, 65504},
                                     {Kind::kReduceScatter, SL_F64, DBL_MAX}}) {
    CollectiveJob job(kind, type, 4);
    std::array<double, 4> values = {largest, -largest, HUGE_VAL, std::nan("")};
    job.value = [&](int, size_t i) { return values[i]; };
    job.filter.guarded = true;
    CollectiveCall call(channel, job);
    call.RunAll();
    for (size_t i = 0; i < 4; i++)
      EXPECT_EQ(element_get_double(call.Output(0).data(), i, type), i < 2 ? values[i] : 0) << type;
  }
}

TEST(AKernel, RefusesAnAlgorithmThatLacksWhatItNeeds) {
  CollectiveJob atomic(Kind::kAllReduce, SL_F32, 3, SL_ATOMIC);
  sl_config counted = Config(8, SL_COUNTED);
  ExpectRefused(Config(8), atomic, SL_UNSUPPORTED, "needs an SL_COUNTED channel");
  ExpectRefused(counted, {Kind::kAllGather, SL_F16, 3}, SL_UNSUPPORTED, "serves nothing else");
  ExpectRefused(counted, atomic, SL_UNSUPPORTED, "atomic min of f32",
                [](Collective &c) { c.op = SL_MIN; });
  ExpectRefused(Config(3), atomic, SL_BAD_WIRE, "wire format",
                [](Collective &c) { c.wire = SL_COUNTED; });
  atomic.shapes = {{1, 12}};
  ExpectRefused(counted, atomic, SL_UNSUPPORTED, "a multiple of 8 threads");

  CollectiveJob in_switch(Kind::kAllReduce, SL_F32, 3, SL_IN_SWITCH);
  ExpectRefused(Config(8), in_switch, SL_UNSUPPORTED, "set config.switch_bytes");
  ExpectRefused(Staged(8, SL_SENTINEL), in_switch, SL_BAD_WIRE, "wire format",
                [](Collective &c) { c.wire = SL_LL; });
  ExpectRefused(Staged(8, SL_SENTINEL), {Kind::kBroadcast, SL_F32, 3, SL_IN_SWITCH}, SL_UNSUPPORTED,
                "only for all-reduce and reduce");
}

TEST(AKernel, RefusesSizesAndRanksThatAreOutOfRange) {
  for (const CollectiveJob &half : {CollectiveJob(Kind::kAllReduceInHalves, SL_F16, 17),
                                    CollectiveJob(Kind::kAllToAllInHalves, SL_F32, 9)}) {
    ExpectRefused(Config(2), half, SL_UNSUPPORTED, "raise config.lanes");
  }
  ExpectRefused(Config(2), {Kind::kAllToAllV, SL_F32, 50}, SL_INVALID, "above the capacity",
                [](Collective &c) { c.count = 0; });
  ExpectRefused(Config(2), {Kind::kAllReduce, SL_F32, 3}, SL_INVALID, "not in its enum",
                [](Collective &c) { c.op = static_cast<sl_op>(5); });
  for (int rank : {-2, 2}) {
    const char *words = "a rank that the channel does not have";
    ExpectRefused(Config(2), {Kind::kReduce, SL_F16, 3}, SL_BAD_PEER, words,
                  [rank](Collective &c) { c.root = rank; });
    ExpectRefused(Config(2), {Kind::kBroadcast, SL_F32, 3}, SL_BAD_PEER, words,
                  [rank](Collective &c) { c.root = rank; });
    ExpectRefused(Config(2), {Kind::kSendReceive, SL_BF16, 3}, SL_BAD_PEER, words,
                  [rank](Collective &c) { c.to = rank; });
    ExpectRefused(Config(2), {Kind::kSendReceive, SL_BF16, 3}, SL_BAD_PEER, words,
                  [rank](Collective &c) { c.from = rank; });
  }
}

TEST(AKernel, RefusesARootOrASourceThatIsDropped) {
  for (const CollectiveJob &job :
       {CollectiveJob(Kind::kBroadcast, SL_F32, 3), CollectiveJob(Kind::kReduce, SL_F16, 3),
        CollectiveJob(Kind::kReduce, SL_F16, 3, SL_TWO_SHOT),
        CollectiveJob(Kind::kReduce, SL_F16, 3, SL_IN_SWITCH),
        CollectiveJob(Kind::kReduce, SL_F16, 3, SL_ATOMIC),
        CollectiveJob(Kind::kSendReceive, SL_BF16, 3)}) {
    TestChannel channel(Cluster(Link::kLoopback, 2), job.algorithm == SL_ATOMIC
                                                         ? Config(8, SL_COUNTED)
                                                         : Staged(2, SL_SENTINEL));
    ResetTo(channel, {1});
    CollectiveCall call(channel, job);
    call.RunOn({1});
    EXPECT_EQ(call.Status(1), SL_BAD_PEER);
    EXPECT_TRUE(call.Untouched(1));
  }
}

TEST(ALateRank, EndsEveryCollectiveInAFaultThatNamesIt) {
  for (const Instance &instance : Instances()) {
    for (sl_algorithm algorithm : {SL_ONE_SHOT, SL_TWO_SHOT, SL_IN_SWITCH}) {
      if (instance.tiled && algorithm == SL_IN_SWITCH) continue;
      if (algorithm != SL_ONE_SHOT &&
          (instance.kind != Kind::kAllReduce || instance.type != SL_F32))
        continue;
      TestChannel channel(Cluster(Link::kLoopback, 3), Hasty(WithTiles(Staged(3, SL_LL), 1)));
      // In two-shot every rank is then a root, and so waits for the late one itself.
      size_t bytes = instance.tiled ? TileBytes(3, SL_FORM_TWO_SHOT) : size_t{3} * SL_PACK_BYTES;
      CollectiveCall call(channel, {instance, bytes / sl_type_bytes(instance.type), algorithm});
      call.RunOn({0, 2});
      for (int rank : {0, 2}) {
        EXPECT_EQ(call.Status(rank), SL_TIMEOUT) << Describe(call.job());
        EXPECT_TRUE(Contains(channel.Fault(rank).missing, 1)) << Describe(call.job());
        // What needs nothing of the late rank may have been delivered.
        EXPECT_TRUE(Reduces(instance.kind) ? call.Untouched(rank) : call.RightOrUntouched(rank))
            << Describe(call.job());
      }
    }
  }
}

TEST(AMisfitLaunch, OnOneRankLeavesNoRankWithASum) {
  for (sl_algorithm algorithm : {SL_ONE_SHOT, SL_TWO_SHOT}) {
    TestChannel channel(Cluster(Link::kLoopback, 3), WithTiles(Hasty(Config(0, SL_SENTINEL)), 2));
    CollectiveCall call(channel, Tiled({Kind::kAllReduce, SL_F32, 800, algorithm}));
    call.shape(1).threads = 128;
    call.RunAll();
    for (int rank = 0; rank < 3; rank++) {
      EXPECT_EQ(call.Status(rank), rank == 1 ? SL_UNSUPPORTED : SL_TIMEOUT);
      EXPECT_TRUE(call.Untouched(rank));
      EXPECT_EQ(Contains(channel.Fault(rank).missing, 1), rank != 1);
    }
  }
}

TEST(ACallOnRounds, SaysSoIfTheChannelHasOnlyTiles) {
  TestChannel channel(Cluster(Link::kLoopback, 1), WithTiles(Config(0), 1));
  CollectiveCall call(channel, {Kind::kAllReduce, SL_F32, 8});
  call.RunAll();
  EXPECT_EQ(call.Status(0), SL_BAD_LANE);
  EXPECT_TRUE(channel.Faulted(0, SL_BAD_LANE, "no lanes; plan it for SL_FORM_ROUNDS too"));
}

TEST(AnAbort, EndsATilesWait) {
  TestChannel channel(Cluster(Link::kLoopback, 2), WithTiles(Config(0), 1));
  CollectiveCall call(channel, Tiled({Kind::kAllReduce, SL_F32, 8}));
  call.Launch(0);
  ExpectWaiting(channel, 0);
  sl_abort(channel.owner(0));
  channel.cluster().Wait();
  EXPECT_EQ(call.Status(0), SL_ABORTED);
  EXPECT_TRUE(call.Untouched(0));
}

}  // namespace
