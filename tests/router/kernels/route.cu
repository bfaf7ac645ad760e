#include "tests/router/kernels/route.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE void Report(const Route &args, sl_status status) {
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(args.fault), status);
}

template <sl_type kType>
__global__ void RouteSentinel(Route args) {
  Report(args, sl_route(args.channel, args.router, args.in, args.out, args.count, kType,
                        args.algorithm, SL_SENTINEL));
}

template <sl_type kType>
__global__ void RouteLl(Route args) {
  Report(args, sl_route(args.channel, args.router, args.in, args.out, args.count, kType,
                        args.algorithm, SL_LL));
}

template <sl_type kType>
__global__ void __launch_bounds__(1024) RouteTiled(Route args) {
  sl_form form = args.algorithm == SL_TWO_SHOT ? SL_FORM_TWO_SHOT : SL_FORM_ONE_SHOT;
  Report(args, sl_route_tiled(args.channel, args.router, args.in, args.out, args.count, kType, form,
                              args.channel.wire));
}

__global__ void Scan(Route args) {
  sl_status status =
      sl_route_scan(args.channel, args.router, args.in, args.count, args.type, args.channel.wire);
  if (threadIdx.x == 0) Report(args, status);
}

SL_DEVICE void RouteOne(const Route &args, sl_u32 index) {
  sl_u32 word = args.channel.rank % 2 == 0 ? 0x7FFF7FFF : 0x3C003C00;
  sl_pack stray = {{word, word, word, word}};
  sl_pack mine = sl_select(sl_load(args.in, index, args.count, args.type), stray, args.type,
                           sl_inside(index, args.count, args.type));
  sl_round round = sl_begin(args.channel, index, args.channel.wire);
  if (args.algorithm == SL_TWO_SHOT) {
    sl_send_to_root(&round, static_cast<int>(index) % round.ranks, mine);
  } else {
    sl_broadcast(&round, mine);
  }
  static_cast<sl_pack *>(args.out)[index] =
      sl_receive_routed(&round, args.router, index, args.count, args.type);
  Report(args, sl_end(&round));
}

__global__ void RoutePack(Route args) {
  if (ThreadIndex() < sl_packs(args.count, args.type)) RouteOne(args, ThreadIndex());
  if (args.algorithm == SL_TWO_SHOT)
    Report(args, sl_share_telemetry(args.channel, args.router, args.channel.wire));
}

}  // namespace

Kernel<Route> RouteKernel(sl_type type, sl_wire wire) {
  return wire == SL_LL ? KERNEL_FOR(type, RouteLl) : KERNEL_FOR(type, RouteSentinel);
}

Kernel<Route> TiledRouteKernel(sl_type type) { return KERNEL_FOR(type, RouteTiled); }
Kernel<Route> ScanKernel() { return Scan; }
Kernel<Route> RoutePackKernel() { return RoutePack; }
