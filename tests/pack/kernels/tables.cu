#include "tests/pack/kernels/tables.h"
#include "tests/support/device.cuh"

namespace {

using Use = void(const TableArgs &a, float *table);

template <Use kUse>
__global__ void WithTable(TableArgs a) {
  __shared__ alignas(SL_PACK_BYTES) float shared[kTableFloats];
  alignas(SL_PACK_BYTES) float local[kTableFloats];
  for (int i = 0; i < kTableFloats; i++) {
    local[i] = a.table[i] + (a.step * static_cast<float>(threadIdx.x));
    if (threadIdx.x == 0) shared[i] = a.table[i];
  }
  __syncthreads();
  float *copy = a.space == Space::kShared ? shared : local;
  kUse(a, a.space == Space::kGlobal ? const_cast<float *>(a.table) : copy);
}

SL_DEVICE sl_router RouterWith(const float *weights) {
  sl_router router = sl_router_defaults(SL_F32);
  router.weights = weights;
  return router;
}

SL_DEVICE void ReceiveSum(const TableArgs &a, float *table) {
  sl_round round = sl_begin(a.channel, threadIdx.x, SL_SENTINEL);
  sl_broadcast(&round, sl_load(a.in, threadIdx.x, a.count, SL_F32));
  sl_acc sum = sl_receive_sum(&round, sl_live(&round), SL_F32, table);
  sl_end(&round);
  sl_store(a.out, threadIdx.x, a.count, SL_F32, sl_narrow(sum, SL_F32));
}

SL_DEVICE void RouteRounds(const TableArgs &a, float *table) {
  sl_route(a.channel, RouterWith(table), a.in, a.out, a.count, SL_F32, SL_ONE_SHOT, SL_SENTINEL);
}

SL_DEVICE void PeerSum(const TableArgs &a, float *table) {
  sl_acc sum = sl_peer_sum(a.window, sl_ranks_first(a.window.ranks), threadIdx.x, SL_F32,
                           sl_mask_if(true), table);
  sl_store(a.out, threadIdx.x, a.count, SL_F32, sl_narrow(sum, SL_F32));
}

SL_DEVICE void ReduceTiles(const TableArgs &a, float *table) {
  sl_filter filter = sl_keep_all();
  filter.weights = table;
  sl_all_reduce_tiled(a.channel, filter, a.in, a.out, a.count, SL_F32, SL_SUM, a.form, SL_SENTINEL);
}

SL_DEVICE void RouteTiles(const TableArgs &a, float *table) {
  sl_route_tiled(a.channel, RouterWith(table), a.in, a.out, a.count, SL_F32, SL_FORM_TWO_SHOT,
                 SL_SENTINEL);
}

SL_DEVICE void Norm(const TableArgs &a, float *table) {
  sl_norm norm = {};
  norm.tokens = 1;
  norm.hidden = a.count;
  norm.gain = table;
  norm.out = a.out;
  norm.codes = a.codes;
  norm.scales = table + kTableFloats - 1;
  norm.scaling = SL_PER_TENSOR;
  sl_all_reduce_norm(sl_with_ranks(a.channel, 1), sl_keep_all(), a.in, norm, SL_F32,
                     SL_FORM_ONE_SHOT, SL_SENTINEL);
}

}  // namespace

const Kernel<TableArgs> kReceiveSum = WithTable<ReceiveSum>, kRouteRounds = WithTable<RouteRounds>;
const Kernel<TableArgs> kPeerSum = WithTable<PeerSum>, kReduceTiles = WithTable<ReduceTiles>;
const Kernel<TableArgs> kRouteTiles = WithTable<RouteTiles>, kNorm = WithTable<Norm>;
