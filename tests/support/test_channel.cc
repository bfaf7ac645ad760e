#include "tests/kit/support/test_channel.h"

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

TestChannel::TestChannel(Cluster cluster, sl_config config)
    : cluster_(std::move(cluster)), owners_(cluster_.ranks()) {
  bool multicast = cluster_.link() == Link::kMulticast;
  config.multicast = multicast ? SL_MULTICAST_REQUIRED : SL_MULTICAST_OFF;
  sl_status status = team_channel(cluster_.get(), &config, owners_.data());
  if (status == SL_UNSUPPORTED && cluster_.link() != Link::kLoopback) Skip(sl_last_error());
  Must(status);
  for (const sl_owner &owner : owners_) EXPECT_EQ(owner.multicast, multicast);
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
