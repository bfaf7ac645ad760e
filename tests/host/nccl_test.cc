// Making channels over communicators: all ranks succeed, or all get the cause.
//
// The DISABLED_ suites hold only on the machine that their name describes, where they never skip.
// BUILD.bazel runs each on such a simulated machine.
#include <thread>

#include "tests/channel/kernels/exchange_call.h"
#include "tests/host/own_comms.h"
#include "tests/support/memory_watch.h"
#include "tests/support/nccl_calls.h"
#include "tests/support/user_window.h"

namespace {

using Comms = std::vector<ncclComm_t>;
using Configs = std::vector<sl_config>;

struct Attempt {
  std::vector<sl_status> statuses;
  std::vector<std::string> messages;
  std::vector<sl_owner> owners;
};

Configs Alike(size_t ranks, sl_multicast multicast = SL_MULTICAST_AUTO) {
  return Configs(ranks, Config(40, SL_SENTINEL, multicast));
}

Comms CommsOf(const Cluster &cluster) {
  return {cluster.get()->comm, cluster.get()->comm + cluster.ranks()};
}

// Each rank calls sl_nccl_create on a thread of its own, whose current device is not the rank's.
Attempt CreateOnThreads(const Comms &comms, const Configs &configs) {
  size_t ranks = comms.size();
  Attempt attempt = {std::vector<sl_status>(ranks), std::vector<std::string>(ranks),
                     std::vector<sl_owner>(ranks, Untouched<sl_owner>())};
  OnThreads(static_cast<int>(ranks), [&](int rank) {
    int device = static_cast<int>((rank + 1) % ranks);
    Must(cudaSetDevice(device));
    attempt.statuses[rank] = NcclCreate(comms[rank], &configs[rank], &attempt.owners[rank]);
    attempt.messages[rank] = sl_last_error();
    int after = -1;
    Must(cudaGetDevice(&after));
    EXPECT_EQ(after, device) << "the caller's current device changed";
  });
  return attempt;
}

// Makes a channel, uses it and destroys it. Returns whether it had multicast.
bool ExpectWorks(const Cluster &cluster, const Comms &comms, const Configs &configs) {
  Attempt attempt = CreateOnThreads(comms, configs);
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    if (attempt.statuses[rank] != SL_OK) throw std::runtime_error(attempt.messages[rank]);
    EXPECT_EQ(attempt.owners[rank].channel.rank, rank);
    EXPECT_EQ(attempt.owners[rank].multicast, attempt.owners[0].multicast);
  }
  Traffic traffic;
  traffic.lanes = configs[0].lanes;
  traffic.rounds = 3;
  ExpectDelivered(TestChannel(cluster, attempt.owners), {traffic});
  return attempt.owners[0].multicast;
}

// Every rank fails alike and holds nothing. Returns the status.
sl_status Refusal(const Comms &comms, const Configs &configs, const std::string &words) {
  Attempt attempt = CreateOnThreads(comms, configs);
  EXPECT_TRUE(Mentions(attempt.messages[0], words));
  for (size_t rank = 0; rank < comms.size(); rank++) {
    EXPECT_EQ(attempt.statuses[rank], attempt.statuses[0]);
    EXPECT_EQ(attempt.messages[rank], attempt.messages[0]);
    EXPECT_EQ(sl_check(&attempt.owners[rank], nullptr), SL_INVALID);
  }
  return attempt.statuses[0];
}

// NCCL's own all-gather of the ranks' numbers.
void ExpectNcclWorks(const Cluster &cluster) {
  std::vector<DeviceArray<int>> arrays;
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    cluster.Use(rank);
    arrays.emplace_back(std::vector<int>(cluster.ranks(), rank));
  }
  Must(ncclGroupStart());
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    Must(ncclAllGather(arrays[rank].get() + rank, arrays[rank].get(), sizeof(int), ncclChar,
                       cluster.get()->comm[rank], cluster.stream(rank)));
  }
  Must(ncclGroupEnd());
  cluster.Wait();
  for (const DeviceArray<int> &array : arrays) EXPECT_EQ(array.Read(), FirstRanks(cluster.ranks()));
}

OwnComms NonBlockingComms(int ranks) { return {FirstRanks(ranks), Calls::kNonBlocking}; }

// Ranks over NCCL on a machine that can make channels; otherwise the test is skipped.
Cluster Capable(int ranks) {
  Cluster cluster(Link::kUnicast, ranks);
  TestChannel probe(cluster, SL_SENTINEL, 1);
  return cluster;
}

Cluster CapableUpTo(int ranks) { return Capable(UpTo(ranks, Link::kUnicast)); }

// The refusal leaves nothing behind, and the communicators as good as new.
void ExpectRefusedCleanly(const Cluster &cluster, const Configs &configs, sl_status status,
                          const std::string &words) {
  ExpectNothingStaysAllocated(
      cluster, [&] { EXPECT_EQ(Refusal(CommsOf(cluster), configs, words), status); });
  ExpectNcclWorks(cluster);
  ExpectWorks(cluster, CommsOf(cluster), Alike(cluster.ranks()));
}

TEST(NcclCreate, WorksWithAThreadPerRankWhoseTimeoutsDiffer) {
  Cluster cluster = CapableUpTo(8);
  Configs configs = Alike(cluster.ranks());
  configs.back().timeout_ms = 0;
  ExpectWorks(cluster, CommsOf(cluster), configs);
}

// The simulator stops if a rank allocates while another thread's collective waits for it.
TEST(NcclCreate, WaitsOnTheHostForAThreadThatIsStillAllocating) {
  Cluster cluster = Capable(2);
  std::vector<sl_owner> owners(2);
  OnThreads(2, [&](int rank) {
    cluster.Use(rank);
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    DeviceArray<int> buffer(std::vector<int>{rank});
    Must(NcclCreate(cluster.get()->comm[rank], Alike(1).data(), &owners[rank]));
  });
  ExpectDelivered(TestChannel(cluster, owners), {Traffic()});
}

TEST(NcclCreate, OneRanksNullOwnerReachesAll) {
  Cluster cluster = Capable(2);
  sl_owner owner = Untouched<sl_owner>();
  OnThreads(2, [&](int rank) {
    sl_status status =
        NcclCreate(cluster.get()->comm[rank], Alike(1).data(), rank == 0 ? &owner : nullptr);
    EXPECT_TRUE(FailsWith(status, SL_INVALID, "rank 1: owners is null"));
  });
  EXPECT_EQ(sl_destroy(&owner), SL_OK);
}

TEST(NcclCreate, UsesNoMulticastWhenItIsOff) {
  Cluster cluster = CapableUpTo(2);
  EXPECT_FALSE(ExpectWorks(cluster, CommsOf(cluster), Alike(cluster.ranks(), SL_MULTICAST_OFF)));
}

TEST(NcclCreate, WorksOnNonBlockingCommunicatorsEvenAfterARefusal) {
  Cluster cluster = CapableUpTo(3);
  OwnComms comms = NonBlockingComms(cluster.ranks());
  Configs configs = Alike(cluster.ranks());
  ExpectWorks(cluster, comms.get(), configs);
  configs.back().lanes = 0;
  EXPECT_EQ(Refusal(comms.get(), configs, "config.lanes is 0"), SL_INVALID);
  ExpectWorks(cluster, comms.get(), Alike(cluster.ranks()));
}

TEST(NcclCreate, OneThreadMayDriveNonBlockingCommunicators) {
  Cluster cluster = CapableUpTo(3);
  OwnComms comms = NonBlockingComms(cluster.ranks());
  std::vector<sl_owner> owners(cluster.ranks());
  Must(NcclCreateAll(comms.get().data(), cluster.ranks(), Alike(1).data(), owners.data()));
  ExpectDelivered(TestChannel(cluster, owners), {Traffic()});
}

TEST(NcclCreate, DestroyFreesEverythingAndLeavesTheCommunicatorWorking) {
  Cluster cluster = CapableUpTo(3);
  ExpectNothingStaysAllocated(
      cluster, [&] { ExpectWorks(cluster, CommsOf(cluster), Alike(cluster.ranks())); });
  ExpectNcclWorks(cluster);
}

TEST(NcclCreate, AChannelOutlivesAnOlderOneOnItsCommunicator) {
  Cluster cluster = CapableUpTo(2);
  auto older = std::make_unique<TestChannel>(cluster, SL_LL, 8);
  TestChannel newer(cluster, SL_SENTINEL, 8);
  older.reset();
  ExpectDelivered(newer, {Traffic(), Traffic(), Traffic()});
}

TEST(NcclCreate, RanksThatDisagreeOnLanesAllGetTheCause) {
  Configs configs = Alike(3);
  configs[2].lanes = 41;
  ExpectRefusedCleanly(Capable(3), configs, SL_MISMATCH,
                       "config.lanes is 40 on rank 0 and 41 on rank 2");
}

TEST(NcclCreate, RanksThatDisagreeOnTheWireAllGetTheCause) {
  Configs configs = Alike(2);
  configs[0].wire = SL_LL;
  ExpectRefusedCleanly(Capable(2), configs, SL_MISMATCH, "config.wire");
}

TEST(NcclCreate, RanksThatDisagreeOnMulticastAllGetTheCause) {
  Configs configs = Alike(2);
  configs[1].multicast = SL_MULTICAST_OFF;
  ExpectRefusedCleanly(Capable(2), configs, SL_MISMATCH, "config.multicast");
}

TEST(NcclCreate, OneRanksInvalidConfigReachesAll) {
  Cluster cluster = CapableUpTo(3);
  Configs configs = Alike(cluster.ranks());
  configs.back().lanes = 0;
  ExpectRefusedCleanly(cluster, configs, SL_INVALID,
                       "rank " + std::to_string(cluster.ranks() - 1) + ": config.lanes is 0");
}

TEST(NcclCreate, OneRanksImpossibleSizeReachesAll) {
  Cluster cluster = CapableUpTo(8);
  Configs configs = Alike(cluster.ranks());
  size_t available = FreeMemory(cluster)[0];

  configs[0].switch_bytes = available + (size_t{1} << 30);
  configs[0].lanes = configs[0].switch_bytes / 16000;
  ExpectNothingStaysAllocated(cluster, [&] {
    sl_status status = Refusal(CommsOf(cluster), configs, "could not allocate");
    EXPECT_TRUE(status == SL_CUDA_ERROR || status == SL_NCCL_ERROR) << status;
  });
  configs[0].lanes = 0xFFFFFFFF;
  ExpectRefusedCleanly(cluster, configs, SL_INVALID, "more than 64 GiB");
  ExpectWorks(cluster, CommsOf(cluster), Alike(cluster.ranks()));
}

TEST(NcclCreate, ACommunicatorOfOneRankHasNoMulticast) {
  Cluster cluster = Capable(1);
  EXPECT_FALSE(ExpectWorks(cluster, CommsOf(cluster), Alike(1)));
  ExpectRefusedCleanly(cluster, Alike(1, SL_MULTICAST_REQUIRED), SL_UNSUPPORTED, "no multicast");
}

TEST(NcclCreate, RefusesNullArguments) {
  Cluster cluster = Capable(1);
  ncclComm_t comm = CommsOf(cluster)[0];
  sl_config config = Alike(1)[0];
  EXPECT_EQ(NcclCreate(comm, &config, nullptr), SL_INVALID);
  auto refused = [](const ncclComm_t *comms, int count, const sl_config *given, const char *words) {
    sl_owner owner = Untouched<sl_owner>();
    EXPECT_TRUE(FailsWith(NcclCreateAll(comms, count, given, &owner), SL_INVALID, words));
    EXPECT_EQ(sl_destroy(&owner), SL_OK) << words;
  };
  ncclComm_t none = nullptr;
  refused(&none, 1, &config, "communicator is null");
  refused(&comm, 1, nullptr, "config is null");
  refused(nullptr, 1, &config, "comms is null");
  refused(&comm, 0, &config, "not 0");
  refused(&comm, SL_MAX_RANKS + 1, &config, "not 129");
}

// Two ranks on a machine that the run describes, which therefore has no reason to skip.
class KnownMachine : public testing::Test {
 protected:
  void TearDown() override { EXPECT_FALSE(IsSkipped()) << "this is not the machine described"; }
};

using DISABLED_WithMulticast = KnownMachine;

TEST_F(DISABLED_WithMulticast, AutoAndRequiredUseIt) {
  Cluster cluster(Link::kUnicast, 2);
  EXPECT_TRUE(ExpectWorks(cluster, CommsOf(cluster), Alike(2)));
  // NCCL now hands out the multicast address unasked.
  EXPECT_FALSE(ExpectWorks(cluster, CommsOf(cluster), Alike(2, SL_MULTICAST_OFF)));
  EXPECT_TRUE(ExpectWorks(cluster, CommsOf(cluster), Alike(2, SL_MULTICAST_REQUIRED)));
  EXPECT_TRUE(ExpectWorks(cluster, NonBlockingComms(2).get(), Alike(2, SL_MULTICAST_REQUIRED)));
}

TEST_F(DISABLED_WithMulticast, TestsOfEveryLinkRun) {
  for (Link link : kLinks) ExpectDelivered(TestChannel(Cluster(link, 2), SL_LL, 1), {Traffic()});
}

using DISABLED_WithoutMulticast = KnownMachine;

TEST_F(DISABLED_WithoutMulticast, AutoFallsBackToUnicast) {
  Cluster cluster(Link::kUnicast, 2);
  EXPECT_FALSE(ExpectWorks(cluster, CommsOf(cluster), Alike(2)));
  EXPECT_FALSE(ExpectWorks(cluster, NonBlockingComms(2).get(), Alike(2)));
}

TEST_F(DISABLED_WithoutMulticast, AViewOfAUsersWindowHasNone) {
  UserWindow window(Cluster(Link::kUnicast, 2), SL_PACK_BYTES);
  sl_window view = {};
  window.cluster().Use(0);
  Must(NcclWindow(window.device_comm(0), window.handle(0), 0, &view));
  EXPECT_EQ(view.multicast, nullptr);
}

TEST_F(DISABLED_WithoutMulticast, RequiredIsRefusedWithTheRemedy) {
  ExpectRefusedCleanly(Cluster(Link::kUnicast, 2), Alike(2, SL_MULTICAST_REQUIRED), SL_UNSUPPORTED,
                       "SL_MULTICAST_AUTO falls back");
  // On 2.28 the refusal sticks to these, so that no vote can follow.
  Attempt attempt = CreateOnThreads(NonBlockingComms(2).get(), Alike(2, SL_MULTICAST_REQUIRED));
  EXPECT_EQ(attempt.statuses, std::vector<sl_status>(2, SL_UNSUPPORTED));
  for (const std::string &message : attempt.messages) {
    EXPECT_TRUE(Mentions(message, "SL_MULTICAST_AUTO falls back"));
  }
}

using DISABLED_WithoutSymmetricMemory = KnownMachine;

TEST_F(DISABLED_WithoutSymmetricMemory, EveryRankIsRefusedWithTheCause) {
  Cluster cluster(Link::kUnicast, 2);
  ExpectNothingStaysAllocated(cluster, [&] {
    EXPECT_EQ(Refusal(CommsOf(cluster), Alike(2), "no symmetric memory"), SL_UNSUPPORTED);
  });
  ExpectNcclWorks(cluster);
}

using DISABLED_WithAnOlderNccl = KnownMachine;

TEST_F(DISABLED_WithAnOlderNccl, EveryRankIsRefusedWithBothVersions) {
  int library = 0;
  Must(ncclGetVersion(&library));
  auto dotted = [](int code) {
    return std::to_string(code / 10000) + '.' + std::to_string(code / 100 % 100) + '.' +
           std::to_string(code % 100);
  };
  std::string words = "built with NCCL " + dotted(NCCL_VERSION_CODE) + " but running with ";
  Comms comms(2);
  Must(ncclCommInitAll(comms.data(), 2, nullptr));
  words += dotted(library) + ": Sluice needs NCCL 2.28.7 or later";
  EXPECT_EQ(Refusal(comms, Alike(2), words), SL_MISMATCH);
  for (ncclComm_t comm : comms) Must(ncclCommDestroy(comm));
}

}  // namespace
