// Each call that a creation makes fails once, on each rank. The machine has two nodes of two GPUs.
#include <array>
#include <set>

#include "tests/host/failing_calls.h"
#include "tests/host/own_comms.h"
#include "tests/support/test_channel.h"
#include "tests/support/user_window.h"

namespace {

constexpr int kRanks = 2, kGpus = 4;
constexpr sl_moe_config kMoe = [] {
  sl_moe_config config = {};
  config.max_tokens = 2;
  config.hidden = 8;
  config.experts = 4;
  config.top_k = 1;
  config.type = SL_F32;
  return config;
}();

using Names = std::set<std::string>;
using Create = std::function<sl_status(const ncclComm_t *comms, int count, sl_owner *owners)>;

// What is free on each GPU, and what the host holds.
std::vector<size_t> Holdings() {
  std::vector<size_t> holdings(kGpus + 1, HostResources());
  for (int gpu = 0; gpu < kGpus; gpu++) {
    size_t total = 0;
    Must(cudaSetDevice(gpu));
    Must(cudaMemGetInfo(&holdings[gpu], &total));
  }
  return holdings;
}

struct Outcome {
  std::string failed;
  std::array<sl_status, kRanks> statuses = {};
  std::array<std::string, kRanks> messages;
  std::array<sl_owner, kRanks> owners = {Untouched<sl_owner>(), Untouched<sl_owner>()};
};

// With no victim, one thread drives both ranks.
Outcome Attempt(const Create &create, const ncclComm_t *comms, int victim, int step) {
  Outcome got;
  if (victim < 0) {
    FailCallAfter(step);
    got.statuses.fill(create(comms, kRanks, got.owners.data()));
    got.messages.fill(sl_last_error());
  } else {
    OnThreads(kRanks, [&](int rank) {
      if (rank == victim) {
        FailCallAfter(step);
      } else {
        SpareThisThread();
      }
      got.statuses[rank] = create(&comms[rank], 1, &got.owners[rank]);
      got.messages[rank] = sl_last_error();
    });
  }
  got.failed = StopFailing();
  return got;
}

void ExpectAgreementAndDestroy(Outcome &got) {
  // Creation can do without a deadline's thread, a second wait, or going back to a device.
  const Names dispensable = {"", "pthread_create", "cudaStreamSynchronize", "cudaSetDevice"};
  bool made = got.statuses[0] == SL_OK;
  EXPECT_TRUE(made ? dispensable.count(got.failed) : !got.failed.empty()) << got.messages[0];
  for (int rank = 0; rank < kRanks; rank++) {
    EXPECT_EQ(got.statuses[rank], got.statuses[0]) << got.messages[rank];
    if (StrandsPeers(got.failed)) {
      EXPECT_EQ(got.statuses[rank], SL_NCCL_ERROR);
      EXPECT_TRUE(Mentions(got.messages[rank], "NCCL"));
    } else if (!made) {
      EXPECT_EQ(got.messages[rank], got.messages[0]);
    }
    EXPECT_EQ(sl_check(&got.owners[rank], nullptr), made ? SL_OK : SL_INVALID);
    EXPECT_EQ(sl_destroy(&got.owners[rank]), SL_OK) << sl_last_error();
  }
}

// Runs attempt for each step until one has no call left to fail, and returns those that did fail.
Names ForEachStep(const std::function<std::string(int step)> &attempt) {
  Names failed;
  std::vector<size_t> before = Holdings();
  for (int step = 0; !testing::Test::HasFailure(); step++) {
    std::string call = attempt(step);
    EXPECT_EQ(Holdings(), before);
    EXPECT_FALSE(testing::Test::HasFailure()) << "when call " << step << " failed: " << call;
    if (call.empty()) break;
    failed.insert(call);
  }
  return failed;
}

void ExpectEveryFailureReachesAll(const std::vector<int> &devices, Calls calls,
                                  const Create &create) {
  bool one_node = devices[1] < kGpus / 2;
  for (int victim = -1; victim < kRanks; victim++) {
    SCOPED_TRACE("victim " + std::to_string(victim));
    Names failed = ForEachStep([&](int step) {
      OwnComms comms(devices, calls);
      std::vector<size_t> before = Holdings();
      Outcome got = Attempt(create, comms.get().data(), victim, step);
      if (victim >= 0 && got.statuses[0] != SL_OK && !StrandsPeers(got.failed)) {
        EXPECT_TRUE(Mentions(got.messages[0], "rank " + std::to_string(victim) + ": "));
      }
      ExpectAgreementAndDestroy(got);
      if (one_node || NCCL_VERSION_CODE >= 23000) {  // Or the communicator keeps its GIN proxy.
        EXPECT_EQ(Holdings(), before) << "while the communicator exists";
      }
      return got.failed;
    });
    for (const char *call : {"cudaHostAlloc", "cudaMalloc", "ncclMemAlloc", "ncclAllGather",
                             "ncclDevCommCreate", "ncclCommWindowRegister", "cudaLaunchKernel"}) {
      EXPECT_EQ(failed.count(call), 1U) << call;
    }
  }
}

sl_status CreateChannels(const ncclComm_t *comms, int count, sl_owner *owners) {
  sl_config config = WithTiles(Config(1), 1);
  return NcclCreateAll(comms, count, &config, owners);
}

sl_status CreateMoes(const ncclComm_t *comms, int count, sl_owner *owners) {
  sl_moe moes[kRanks];
  return MoeNcclCreateAll(comms, count, &kMoe, owners, moes);
}

sl_status CreateNets(const ncclComm_t *comms, int count, sl_owner *owners) {
  sl_net_config config = {};
  config.links = 1;
  config.threads = 32;
  sl_net nets[kRanks];
  return NetNcclCreateAll(comms, count, &config, owners, nets);
}

// NCCL 2.32's device code has variables, which stay on a GPU once a kernel has used them.
void LoadNetworkKernels() {
  OwnComms comms({0, 2}, Calls::kBlocking);
  Outcome got = Attempt(CreateNets, comms.get().data(), -1, -1);
  for (sl_owner &owner : got.owners) Must(sl_destroy(&owner));
}

TEST(DISABLED_WithAnyFailure, OfAChannel) {
  ExpectEveryFailureReachesAll({0, 1}, Calls::kBlocking, CreateChannels);
}

TEST(DISABLED_WithAnyFailure, OfAChannelOnNonBlockingCommunicators) {
  ExpectEveryFailureReachesAll({0, 1}, Calls::kNonBlocking, CreateChannels);
}

TEST(DISABLED_WithAnyFailure, OfAWholeContextThePeerReturnsAtItsDeadline) {
  std::vector<size_t> before = Holdings();
  OwnComms comms({0, 1}, Calls::kBlocking);
  OnThreads(kRanks, [&](int rank) {
    if (rank == 1) LoseContext();
    sl_owner owner = Untouched<sl_owner>();
    sl_status status = CreateChannels(&comms.get()[rank], 1, &owner);
    EXPECT_TRUE(rank == 1 ? FailsWith(status, SL_CUDA_ERROR, "the ranks could not vote")
                          : FailsWith(status, SL_NCCL_ERROR, "60 s the communicator was revoked"));
    EXPECT_EQ(sl_destroy(&owner), SL_OK);
  });
  StopFailing();
  EXPECT_EQ(Holdings(), before);
}

TEST(DISABLED_WithAnyFailure, OfAnMoeBuffer) {
  ExpectEveryFailureReachesAll({0, 1}, Calls::kBlocking, CreateMoes);
}

TEST(DISABLED_WithAnyFailure, OfANetwork) {
  LoadNetworkKernels();
  ExpectEveryFailureReachesAll({0, 2}, Calls::kBlocking, CreateNets);
}

TEST(DISABLED_WithAnyFailure, OfAnMoeBufferAcrossNodesOnNonBlockingCommunicators) {
  LoadNetworkKernels();
  ExpectEveryFailureReachesAll({0, 2}, Calls::kNonBlocking,
                               [](const ncclComm_t *comms, int count, sl_owner *owners) {
                                 sl_moe moes[kRanks];
                                 return NetMoeNcclCreateAll(comms, count, &kMoe, owners, moes);
                               });
}

TEST(DISABLED_WithAnyFailure, OverPointers) {
  sl_config config = Config(1);
  constexpr size_t kBytes = 1 << 16;
  Must(cudaSetDevice(0));
  void *copies[kRanks] = {};
  for (void *&copy : copies) Must(cudaMalloc(&copy, kBytes));
  Names failed = ForEachStep([&](int step) {
    sl_owner owner = Untouched<sl_owner>();
    FailCallAfter(step);
    sl_status status = sl_pointers_create(&config, 0, kRanks, copies, nullptr, kBytes, &owner);
    std::string call = StopFailing();
    EXPECT_EQ(status == SL_OK, call.empty()) << sl_last_error();
    EXPECT_EQ(sl_destroy(&owner), SL_OK);
    return call;
  });
  EXPECT_EQ(failed.count("cudaMalloc") + failed.count("cudaHostAlloc"), 2U);
  for (void *copy : copies) Must(cudaFree(copy));
}

TEST(DISABLED_WithAnyFailure, ButNoneEveryKindIsMadeOnCommunicatorsThatAreStillInitialising) {
  for (int victim : {-1, 0}) {
    for (const auto &[peer, create] : {std::pair{1, &CreateMoes}, std::pair{2, &CreateNets}}) {
      OwnComms comms({0, peer}, Calls::kNonBlocking);
      Outcome got = Attempt(create, comms.get().data(), victim, -1);
      EXPECT_EQ(got.statuses[0], SL_OK) << got.messages[0];
      EXPECT_EQ(got.owners[1].channel.ranks, peer == 1 ? 2 : 1);
      ExpectAgreementAndDestroy(got);
    }
  }
}

TEST(DISABLED_WithAnyFailure, InLoopback) {
  for (bool moe : {false, true}) {
    Create create = [moe](const ncclComm_t *, int ranks, sl_owner *owners) {
      sl_config config = Config(1);
      sl_moe moes[kRanks];
      return moe ? sl_moe_loopback_create(ranks, &kMoe, owners, moes)
                 : sl_loopback_create(ranks, &config, owners);
    };
    Names failed = ForEachStep([&](int step) {
      Outcome got = Attempt(create, nullptr, -1, step);
      EXPECT_EQ(got.statuses[0] == SL_OK, got.failed.empty());
      ExpectAgreementAndDestroy(got);
      return got.failed;
    });
    EXPECT_EQ(failed.count("cudaMalloc") + failed.count("cudaHostAlloc"), 2U);
  }
}

TEST(DISABLED_WithAnyFailure, OfAWindowsView) {
  UserWindow window(Cluster(Link::kUnicast, kRanks), SL_PACK_BYTES);
  for (int rank = 0; rank < kRanks; rank++) {
    Names failed = ForEachStep([&](int step) {
      sl_window view = {};
      window.cluster().Use(rank);
      FailCallAfter(step);
      sl_status status = NcclWindow(window.device_comm(rank), window.handle(rank), 0, &view);
      std::string call = StopFailing();
      EXPECT_EQ(status, call.empty() ? SL_OK : SL_CUDA_ERROR);
      return call;
    });
    EXPECT_EQ(failed.count("cudaMalloc") + failed.count("cudaLaunchKernel"), 2U);
  }
}

// Makes a network over two nodes in every way. Each rank must get this status, and these words.
void ExpectNetwork(sl_status status, const std::string &words = "") {
  LoadNetworkKernels();
  for (Calls calls : {Calls::kBlocking, Calls::kNonBlocking}) {
    for (int victim : {-1, 0}) {
      std::vector<size_t> before = Holdings();
      {
        OwnComms comms({0, 2}, calls);
        Outcome got = Attempt(CreateNets, comms.get().data(), victim, -1);
        for (int rank = 0; rank < kRanks; rank++) {
          EXPECT_EQ(got.statuses[rank], status) << got.messages[rank];
          EXPECT_TRUE(Mentions(got.messages[rank], words));
          EXPECT_EQ(sl_destroy(&got.owners[rank]), SL_OK);
        }
      }
      EXPECT_EQ(Holdings(), before);
    }
  }
}

void ExpectChannelInANode() {
  OwnComms comms({0, 1}, Calls::kBlocking);
  Outcome got = Attempt(CreateChannels, comms.get().data(), -1, -1);
  EXPECT_EQ(got.statuses[0], SL_OK) << got.messages[0];
  ExpectAgreementAndDestroy(got);
}

constexpr bool kHasWeakSignals = NCCL_VERSION_CODE >= 23005;

TEST(DISABLED_WithAnyFailure, ButNoneOnlyANetworkRequiresSignalsAndOnlyStrongOnes) {
  ExpectNetwork(SL_OK);
  EXPECT_EQ(RequiredSignals(), kHasWeakSignals ? "strong" : "");
  ExpectChannelInANode();
  EXPECT_EQ(RequiredSignals(), "");
}

TEST(DISABLED_WithAnyFailure, OfTheProxyItsSignalsAreNotBlamed) {
  RefuseDeviceComms(ncclInternalError);
  ExpectNetwork(SL_UNSUPPORTED, "no GPU-initiated networking");
  RefuseDeviceComms(ncclSuccess);
}

TEST(DISABLED_WithoutStrongSignals, ANetworkIsRefusedForThatAndAChannelIsNot) {
  if (kHasWeakSignals) {
    ExpectNetwork(SL_UNSUPPORTED, "GIN back end lacks strong signals");
  } else {
    ExpectNetwork(SL_OK);
  }
  ExpectChannelInANode();
}

// The library is 2.32.3.
TEST(DISABLED_WithANewerNccl, ANetworkAsksForARebuildOnlyWhereNcclDoes) {
  if (NCCL_VERSION_CODE < 22900 || NCCL_VERSION_CODE > 23203) {
    ExpectNetwork(SL_MISMATCH, "but running with 2.32.3: rebuild");
    return;
  }
  if (NCCL_VERSION_CODE < 23000) {
    ExpectNetwork(SL_UNSUPPORTED, "NCCL 2.32.3 withholds GIN from a program built with 2.29." +
                                      std::to_string(NCCL_PATCH) + ": rebuild");
  } else {
    ExpectNetwork(SL_OK);
  }
  ExpectChannelInANode();
}

// NCCL 2.28 would refuse the registration, and crash at the second request.
TEST(DISABLED_WithoutGin, ARefusedNetworkLeavesTheCommunicatorAsItWas) {
  for (Calls calls : {Calls::kBlocking, Calls::kNonBlocking}) {
    OwnComms comms({0, 2}, calls);
    for (int victim : {-1, 0}) {
      Outcome got = Attempt(CreateNets, comms.get().data(), victim, -1);
      for (int rank = 0; rank < kRanks; rank++) {
        EXPECT_EQ(got.statuses[rank], SL_UNSUPPORTED);
        EXPECT_TRUE(Mentions(got.messages[rank], "no GPU-initiated networking"));
      }
    }
    OnThreads(kRanks, [&](int rank) {
      void *memory = nullptr;
      ncclWindow_t window = nullptr;
      Must(cudaSetDevice(2 * rank));
      Must(ncclMemAlloc(&memory, NCCL_WIN_REQUIRED_ALIGNMENT));
      Must(
          comms.Await(rank, ncclCommWindowRegister(comms[rank], memory, NCCL_WIN_REQUIRED_ALIGNMENT,
                                                   &window, NCCL_WIN_COLL_SYMMETRIC)));
      Must(ncclCommWindowDeregister(comms[rank], window));
      Must(ncclMemFree(memory));
    });
  }
}

}  // namespace
