// The ways out that the manual gives: after a hang, and after the communicator has gone.
#include "tests/channel/kernels/exchange_call.h"
#include "tests/host/own_comms.h"
#include "tests/support/memory_watch.h"
#include "tests/support/nccl_calls.h"

namespace {

// Rank 1 dies before an all-reduce, so rank 0 waits in NCCL's kernel and in the kit's. way_out must
// then free everything of rank 0's, with no help from rank 1.
void ExpectTheSurvivorFreesEverything(
    Calls calls, const std::function<void(OwnComms &comms, sl_owner *owner)> &way_out) {
  Cluster cluster(Link::kUnicast, 2);
  std::vector<Stream> streams = cluster.MakeStreams();
  ExpectNothingStaysAllocated(cluster, [&] {
    OwnComms comms({0, 1}, calls);
    sl_config config = Config(1, SL_SENTINEL, SL_MULTICAST_AUTO, 86400000);
    std::vector<sl_owner> owners(2);
    Must(NcclCreateAll(comms.get().data(), 2, &config, owners.data()));
    TestChannel channel(cluster, owners);
    auto *survivor = const_cast<sl_owner *>(channel.owner(0));
    auto *dead = const_cast<sl_owner *>(channel.owner(1));
    ExchangeCall call(channel, Traffic());
    cluster.Use(0);
    DeviceArray<int> sum(std::vector<int>{1});

    call.Launch(0);
    Must(comms.Await(
        0, ncclAllReduce(sum.get(), sum.get(), 1, ncclInt, ncclSum, comms[0], streams[0].get())));
    ExpectWaiting(channel, 0);
    EXPECT_EQ(cudaStreamQuery(streams[0].get()), cudaErrorNotReady);

    way_out(comms, survivor);
    EXPECT_EQ(sl_check(survivor, nullptr), SL_INVALID);
    EXPECT_EQ(cudaStreamQuery(streams[0].get()), cudaSuccess);
    EXPECT_EQ(sl_destroy(dead), SL_OK);
  });
}

// These are disabled where GPUs are real, since they rely on the simulator's to stand still.
TEST(DISABLED_Teardown, AfterAHangInNcclRevokingLetsDestroyFinish) {
  for (Calls calls : {Calls::kBlocking, Calls::kNonBlocking}) {
    ExpectTheSurvivorFreesEverything(calls, [](OwnComms &comms, sl_owner *owner) {
      sl_abort(owner);
      ncclResult_t revoked = ncclCommRevoke(comms[0], NCCL_REVOKE_DEFAULT);
      if (revoked != ncclInProgress) Must(revoked);
      Must(sl_destroy(owner));
      comms.Abort(0);
    });
  }
}

TEST(DISABLED_Teardown, AfterTheCommunicatorWasAbortedAnOrphanIsFreed) {
  ExpectTheSurvivorFreesEverything(Calls::kBlocking, [](OwnComms &comms, sl_owner *owner) {
    sl_abort(owner);
    Cluster cluster(Link::kUnicast, 2);
    Must(cudaStreamSynchronize(cluster.stream(0)));
    EXPECT_EQ(sl_check(owner, nullptr), SL_ABORTED);
    comms.Abort(0);
    Must(sl_destroy_orphan(owner));
  });
}

TEST(Teardown, AfterTheCommunicatorWasDestroyedAnOrphanIsFreed) {
  Cluster cluster(Link::kUnicast, 1);
  TestChannel capable(cluster, SL_SENTINEL, 1);
  ncclComm_t comm = nullptr;
  sl_config config = Config(1);
  sl_owner owner;
  Must(ncclCommInitAll(&comm, 1, nullptr));
  Must(NcclCreate(comm, &config, &owner));
  Must(ncclCommDestroy(comm));
  EXPECT_EQ(sl_destroy_orphan(&owner), SL_OK) << sl_last_error();
  EXPECT_EQ(sl_check(&owner, nullptr), SL_INVALID);
  EXPECT_EQ(sl_destroy(&owner), SL_OK);
}

}  // namespace
