#include "tests/collectives/kernels/collective.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE void Report(const Collective &c, sl_status status) {
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(c.fault), status);
}

SL_DEVICE sl_status Call(const Collective &c, Kind kind, sl_type type, sl_op op,
                         sl_algorithm algorithm, sl_wire wire) {
  sl_status status = SL_OK;
  size_t ranks = c.channel.ranks;
  switch (kind) {
    case Kind::kAllReduce:
      return sl_all_reduce(c.channel, c.filter, c.in, c.out, c.count, type, op, algorithm, wire);
    case Kind::kReduce:
      return sl_reduce(c.channel, c.filter, c.in, c.out, c.root, c.count, type, op, algorithm,
                       wire);
    case Kind::kReduceScatter:
      return sl_reduce_scatter(c.channel, c.filter, c.in, c.out, c.count, type, op, wire);
    case Kind::kAllReduceInHalves:
      if (c.sends) status = sl_all_reduce_send(c.channel, c.in, c.count, type, wire);
      if (!c.receives || status != SL_OK) return status;
      return sl_all_reduce_receive(c.channel, c.filter, c.out, c.count, type, op, wire);
    case Kind::kAllGather:
      return sl_all_gather(c.channel, c.filter, c.in, c.out, c.count, type, wire);
    case Kind::kBroadcast:
      return sl_broadcast_from(c.channel, c.filter, c.in, c.out, c.root, c.count, type, algorithm,
                               wire);
    case Kind::kAllToAll:
      return sl_all_to_all(c.channel, c.filter, c.in, c.out, c.count, type, wire);
    case Kind::kAllToAllV:
      return sl_all_to_all_v(c.channel, c.filter, c.in, {c.tables, c.tables + ranks}, c.out,
                             {c.tables + (2 * ranks), c.tables + (3 * ranks)}, c.count, type, wire);
    case Kind::kAllToAllInHalves:
      if (c.sends) status = sl_all_to_all_send(c.channel, c.filter, c.in, c.count, type, wire);
      if (!c.receives || status != SL_OK) return status;
      return sl_all_to_all_receive(c.channel, c.out, c.count, type, wire);
    case Kind::kSendReceive:
      return sl_send_receive(c.channel, c.filter, c.in, c.to, c.out, c.from, c.count, type, wire);
  }
  return SL_INVALID;
}

template <Kind kKind, sl_type kType>
__global__ void Run(Collective c) {
  Report(c, Call(c, kKind, kType, c.op, c.algorithm, c.wire));
}

// An algorithm that tiles do not have becomes a form that the call does not take.
template <Kind kKind, sl_type kType>
__global__ void __launch_bounds__(1024) RunTiled(Collective c) {
  if constexpr (kKind == Kind::kAllReduce) {
    auto form = static_cast<sl_form>(SL_FORM_ONE_SHOT + c.algorithm);
    Report(c, sl_all_reduce_tiled(c.channel, c.filter, c.in, c.out, c.count, kType, c.op, form,
                                  c.wire));
  } else if constexpr (kKind == Kind::kReduceScatter) {
    Report(c,
           sl_reduce_scatter_tiled(c.channel, c.filter, c.in, c.out, c.count, kType, c.op, c.wire));
  } else {
    Report(c, sl_all_gather_tiled(c.channel, c.filter, c.in, c.out, c.count, kType, c.wire));
  }
}

template <Kind kKind, sl_type kType>
Instance Of() {
  return {kKind, kType, false, Run<kKind, kType>};
}

template <Kind kKind, sl_type kType>
Instance Tiled() {
  return {kKind, kType, true, RunTiled<kKind, kType>};
}

}  // namespace

const std::vector<Instance> &Instances() {
  static const std::vector<Instance> instances = {
      Of<Kind::kAllReduce, SL_F32>(),        Of<Kind::kAllReduceInHalves, SL_F16>(),
      Tiled<Kind::kAllReduce, SL_F32>(),
#ifndef SL_DEBUG
      Tiled<Kind::kAllReduce, SL_BF16>(),    Tiled<Kind::kAllReduce, SL_I64>(),
      Tiled<Kind::kReduceScatter, SL_F16>(), Tiled<Kind::kReduceScatter, SL_F64>(),
      Tiled<Kind::kAllGather, SL_BF16>(),    Tiled<Kind::kAllGather, SL_BYTES>(),
      Of<Kind::kReduceScatter, SL_I32>(),    Of<Kind::kReduceScatter, SL_U32>(),
      Of<Kind::kReduceScatter, SL_U64>(),    Of<Kind::kAllReduce, SL_BF16>(),
      Of<Kind::kAllReduce, SL_I64>(),        Of<Kind::kReduce, SL_F16>(),
      Of<Kind::kReduceScatter, SL_BF16>(),   Of<Kind::kReduceScatter, SL_F64>(),
      Of<Kind::kAllGather, SL_F16>(),        Of<Kind::kAllGather, SL_BYTES>(),
      Of<Kind::kBroadcast, SL_F32>(),        Of<Kind::kBroadcast, SL_BYTES>(),
      Of<Kind::kAllToAll, SL_BF16>(),        Of<Kind::kAllToAllV, SL_F32>(),
      Of<Kind::kAllToAllV, SL_BYTES>(),      Of<Kind::kAllToAllInHalves, SL_F32>(),
      Of<Kind::kSendReceive, SL_BF16>(),     Of<Kind::kSendReceive, SL_U64>(),
#endif
  };
  return instances;
}
