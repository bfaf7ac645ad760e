#include "tests/support/test_channel.h"

namespace {

sl_u32 *EpochAddress(sl_channel channel, sl_u32 lane) {
  return &sl_impl_lane_states(&channel)[lane].epoch;
}

}  // namespace

sl_config Config(sl_u32 lanes, sl_wire wire, sl_multicast multicast, sl_u32 timeout_ms) {
  sl_config config = {};
  config.lanes = lanes;
  config.wire = wire;
  config.multicast = multicast;
  config.timeout_ms = timeout_ms;
  return config;
}

sl_config WithTiles(sl_config config, sl_u32 tiles) {
  config.tiles = tiles;
  return config;
}

unsigned TileThreads(int ranks) { return sl_impl_tiling_for(ranks).threads; }

size_t TileBytes(int ranks, sl_form form) {
  return size_t{SL_PACK_BYTES} * sl_impl_tile_packs(sl_impl_tiling_for(ranks), ranks, form);
}

TestChannel::TestChannel(Cluster cluster, sl_config config) : cluster_(std::move(cluster)) {
  bool multicast = cluster_.link() == Link::kMulticast;
  config.multicast = multicast ? SL_MULTICAST_REQUIRED : SL_MULTICAST_OFF;
  Create([&](sl_owner *owners) { return team_channel(cluster_.get(), &config, owners); });
  for (const sl_owner &owner : owners_) EXPECT_EQ(owner.multicast, multicast);
}

void TestChannel::Create(const std::function<sl_status(sl_owner *owners)> &create) {
  std::vector<sl_owner> owners(ranks());
  sl_status status = create(owners.data());
  if (status == SL_UNSUPPORTED && cluster_.link() != Link::kLoopback) Skip(sl_last_error());
  Must(status);
  owners_ = std::move(owners);
}

TestChannel::~TestChannel() {
  for (const sl_owner &owner : owners_)
    sl_abort(&owner);  // a failed test may leave kernels waiting
  EXPECT_EQ(team_wait(cluster_.get()), SL_OK) << cluster_.get()->error;
  for (sl_owner &owner : owners_) EXPECT_EQ(sl_destroy(&owner), SL_OK) << sl_last_error();
}

sl_fault TestChannel::Fault(int rank) const {
  sl_fault fault;
  sl_status status = sl_check(owner(rank), &fault);
  EXPECT_EQ(status, fault.status) << sl_last_error();
  return fault;
}

void TestChannel::ExpectNoFault() const {
  for (const sl_owner &owner : owners_) {
    EXPECT_EQ(sl_check(&owner, nullptr), SL_OK) << sl_last_error();
  }
}

std::vector<int> AllBut(const TestChannel &channel, const std::vector<int> &out) {
  std::vector<int> ranks;
  for (int rank = 0; rank < channel.ranks(); rank++) {
    if (!Contains(SetOf(out), rank)) ranks.push_back(rank);
  }
  return ranks;
}

void ResetTo(const TestChannel &channel, const std::vector<int> &live) {
  for (int rank : live) Must(sl_reset(channel.owner(rank), SetOf(live)));
}

sl_waits TestChannel::Waits(int rank) const {
  sl_waits waits;
  Must(sl_read_waits(owner(rank), &waits));
  return waits;
}

void ExpectWaiting(const TestChannel &channel, int rank) {
  constexpr int kQueries = 10;
  channel.cluster().Use(rank);
  for (int i = 0; i < kQueries; i++) {
    ASSERT_EQ(cudaStreamQuery(channel.cluster().stream(rank)), cudaErrorNotReady);
  }
}

std::vector<int> WaitAndFindDead(const Cluster &cluster) {
  std::vector<int> dead;
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    cluster.Use(rank);
    cudaError_t result = cudaStreamSynchronize(cluster.stream(rank));
    if (result == cudaErrorLaunchFailure) {
      dead.push_back(rank);
    } else {
      Must(result);
    }
  }
  return dead;
}

void SetEpochs(const TestChannel &channel, sl_u32 lanes, sl_u32 epoch) {
  for (int rank = 0; rank < channel.ranks(); rank++) {
    channel.cluster().Use(rank);
    for (sl_u32 lane = 0; lane < lanes; lane++) {
      Upload(EpochAddress(channel[rank], lane), &epoch, sizeof epoch);
    }
  }
}

sl_u32 Epoch(const TestChannel &channel, int rank, sl_u32 lane) {
  return channel.Read(rank, EpochAddress(channel[rank], lane), 1)[0];
}
