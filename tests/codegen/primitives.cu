// One kernel for each branch-free function, and for each type or wire format that it takes.
// Every operand differs from thread to thread, so the compiler can fold nothing but the type.
#include <sluice/sluice.h>

struct Operands {
  sl_pack pack, other_pack;
  sl_acc acc;
  sl_mask mask, other_mask;
  sl_ranks set, other_set;
  sl_u64 index, count;
  float number;
  int rank;
  bool flag;
};

// The last store keeps the compiler from turning a final predicated store into an early exit.
#define KERNEL(name, statement)                                                               \
  extern "C" __global__ void name(const Operands *operands, sl_channel channel, void *result, \
                                  int *done) {                                                \
    [[maybe_unused]] const Operands &in = operands[threadIdx.x];                              \
    [[maybe_unused]] sl_window window = channel.impl.peers.slots;                             \
    (void)result;                                                                             \
    statement;                                                                                \
    done[threadIdx.x] = 1;                                                                    \
  }

template <typename T>
static __device__ __forceinline__ void put(void *result, T value) {
  static_cast<T *>(result)[threadIdx.x] = value;
}

#define FOR_TYPES(function, statement)                                 \
  KERNEL(function##_f32, constexpr sl_type type = SL_F32; statement)   \
  KERNEL(function##_f16, constexpr sl_type type = SL_F16; statement)   \
  KERNEL(function##_bf16, constexpr sl_type type = SL_BF16; statement) \
  KERNEL(function##_f64, constexpr sl_type type = SL_F64; statement)   \
  KERNEL(function##_i32, constexpr sl_type type = SL_I32; statement)   \
  KERNEL(function##_u64, constexpr sl_type type = SL_U64; statement)

#define VALUE(function, ...) KERNEL(probe_##function, put(result, function(__VA_ARGS__)))
#define TYPED_VALUE(function, ...) FOR_TYPES(probe_##function, put(result, function(__VA_ARGS__)))
#define TYPED_EFFECT(function, ...) FOR_TYPES(probe_##function, function(__VA_ARGS__))

VALUE(sl_pack_zero)
VALUE(sl_acc_zero)
TYPED_VALUE(sl_widen, in.pack, type)
TYPED_VALUE(sl_narrow, in.acc, type)

VALUE(sl_mask_if, in.flag)
TYPED_VALUE(sl_inside, in.index, in.count, type)
TYPED_VALUE(sl_within, in.pack, type, in.number)
TYPED_VALUE(sl_finite, in.pack, type)
VALUE(sl_and, in.mask, in.other_mask)
VALUE(sl_or, in.mask, in.other_mask)
VALUE(sl_not, in.mask)
TYPED_VALUE(sl_count, in.mask, type)
TYPED_VALUE(sl_any, in.mask, type)
TYPED_VALUE(sl_all, in.mask, type)
TYPED_VALUE(sl_select, in.pack, in.other_pack, type, in.mask)

VALUE(sl_ranks_first, in.rank)
VALUE(sl_ranks_with, in.set, in.rank)
VALUE(sl_ranks_without, in.set, in.rank)
VALUE(sl_ranks_and, in.set, in.other_set)
VALUE(sl_ranks_has, in.set, in.rank)
VALUE(sl_ranks_count, in.set)

TYPED_VALUE(sl_mask_fma, in.acc, in.pack, type, in.mask, in.number)
TYPED_VALUE(sl_mask_mul, in.pack, type, in.mask, in.number)
TYPED_VALUE(sl_mask_tally, in.acc, type, in.mask, in.number)
TYPED_VALUE(sl_identity, type, SL_MIN)

// Every operation, one after another.
static __device__ __forceinline__ sl_acc reduce_each_way(const Operands &in, sl_type type) {
  sl_acc acc = in.acc;
  SL_UNROLL for (int op = SL_SUM; op <= SL_AVG; op++) {
    acc = sl_mask_reduce(acc, in.pack, type, static_cast<sl_op>(op), in.mask, in.number);
  }
  return acc;
}

FOR_TYPES(probe_sl_mask_reduce, put(result, reduce_each_way(in, type)))

TYPED_VALUE(sl_peer_load, window, in.rank, in.index, type, in.mask)
TYPED_EFFECT(sl_peer_store, window, in.rank, in.index, in.pack, type, in.mask)
TYPED_EFFECT(sl_peer_add, window, in.rank, in.index, in.pack, type, in.mask)

static __device__ __forceinline__ sl_status send(sl_channel channel, const Operands &in,
                                                 sl_wire wire) {
  sl_round round = sl_begin(channel, threadIdx.x, wire);
  sl_send(&round, in.rank, in.pack);
  sl_send(&round, static_cast<int>(in.index), in.other_pack);
  return round.status;
}

KERNEL(probe_sl_send_sentinel, put(result, send(channel, in, SL_SENTINEL)))
KERNEL(probe_sl_send_ll, put(result, send(channel, in, SL_LL)))

// The functions as a user chains them, where a mask lives in predicates and not in memory.
static __device__ __forceinline__ sl_pack guarded_product(const Operands &in, sl_type type) {
  sl_mask good = sl_and(sl_within(in.pack, type, in.number), sl_inside(in.index, in.count, type));
  sl_mask keep = sl_and(good, sl_mask_if(sl_ranks_has(in.set, in.rank)));
  sl_pack sum = sl_narrow(sl_mask_fma(in.acc, in.pack, type, keep, in.number), type);
  return sl_select(sum, in.other_pack, type, sl_or(sl_finite(sum, type), sl_not(keep)));
}

FOR_TYPES(probe_chain, put(result, guarded_product(in, type)))
