// A driver is a small kernel that goes wrong if one of the kit's orderings is missing. Each is a
// file of its own, which the test loads as PTX, so that a mutant of the kit rebuilds no more.
#ifndef TESTS_ORDERING_KERNELS_DRIVER_H
#define TESTS_ORDERING_KERNELS_DRIVER_H

#include <sluice/fuse/norm_types.h>
#include <sluice/net_types.h>
#include <sluice/router/types.h>

constexpr int kRanks = 2;  // in each node

// Most drivers sum `in` over the ranks into `out`, in f32.
struct DriverArgs {
  sl_net net;  // Within one node, only its channel.
  sl_window window;
  sl_router router;
  sl_norm norm;
  const sl_pack *in;
  sl_pack *out;
  sl_u32 packs;
};

SL_IMPL_ANYWHERE sl_u64 Floats(sl_u32 packs) { return sl_u64{packs} * 4; }

#endif
