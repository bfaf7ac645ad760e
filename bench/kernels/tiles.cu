// The planned calls on tiles, in bf16, and the hand-written kernel that they are held against.
#include <sluice/host.h>
#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"

namespace bench {
namespace {

template <int kRanks>
__device__ __forceinline__ sl_channel Known(sl_channel channel) {
  return kRanks == kAnyRanks ? channel : sl_with_ranks(channel, kRanks);
}

template <int kRanks, sl_form kForm>
__device__ __forceinline__ void Sum(sl_channel channel, Job job) {
  sl_all_reduce_tiled(Known<kRanks>(channel), sl_keep_all(), job.in, job.out, job.count, SL_BF16,
                      SL_SUM, kForm, SL_SENTINEL);
}

// The value policy. Two-shot has telemetry.
template <int kRanks, sl_form kForm>
__device__ __forceinline__ void Route(sl_channel channel, Job job) {
  sl_router router = sl_router_defaults(SL_BF16);
  router.limit = job.limit;
  if (kForm == SL_FORM_TWO_SHOT) router.telemetry = job.telemetry;
  sl_route_tiled(Known<kRanks>(channel), router, job.in, job.out, job.count, SL_BF16, kForm,
                 SL_SENTINEL);
}

// One-shot with a word for each thread, and nothing that could be left out: it has no deadline,
// abort, live ranks or bounds, and the host has chosen its buffer.
template <int kRanks, bool kMulticast>
__device__ __forceinline__ void Bare(BareSlots slots, Job job) {
  constexpr sl_u32 kEmpty = 0xFFFFFFFF;
  unsigned i = blockIdx.x * kMaxThreads + threadIdx.x;
  unsigned at = blockIdx.x * BareSlotWords(kRanks) + threadIdx.x;
  sl_u32 mine = min(static_cast<const sl_u32 *>(job.in)[i], kEmpty - 1);
  if (kMulticast) sl_ptx_multimem_st_relaxed_sys_scalar(slots.outbox[0] + at, 4, mine);
  SL_UNROLL for (int k = 0; k < (kMulticast ? 0 : kRanks); k++)
      sl_ptx_st_relaxed_sys_if(1, slots.outbox[k] + at, 4, mine);

  sl_u32 *inbox = slots.inbox + at, got[kRanks], most = kEmpty;
  while (most == kEmpty) {
    most = 0;
    SL_UNROLL for (int k = 0; k < kRanks; k++) got[k] =
        sl_ptx_ld_relaxed_sys(inbox + k * kMaxThreads);
    SL_UNROLL for (int k = 0; k < kRanks; k++) most = max(most, got[k]);
  }
  sl_acc sum = sl_widen({{got[0], 0, 0, 0}}, SL_BF16);
  SL_UNROLL for (int k = 1; k < kRanks; k++) {
    sum.value[0] += __uint_as_float(got[k] << 16);
    sum.value[1] += __uint_as_float(got[k] & 0xFFFF0000);
  }
  static_cast<sl_u32 *>(job.out)[i] = sl_narrow(sum, SL_BF16).word[0];
  SL_UNROLL for (int k = 0; k < kRanks; k++)
      sl_ptx_st_relaxed_sys_if(1, inbox + k * kMaxThreads, 4, kEmpty);
}

}  // namespace

// With a compile-time rank count, two-shot fills a multiprocessor. Otherwise a block may be large.
#define FULL __launch_bounds__(256, 8)
#define LARGE __launch_bounds__(1024)

#define BUILDS(X, ranks, one_shot, two_shot)                                   \
  X(tiled_one_shot, ranks, one_shot, sl_channel, Sum<ranks, SL_FORM_ONE_SHOT>) \
  X(tiled_two_shot, ranks, two_shot, sl_channel, Sum<ranks, SL_FORM_TWO_SHOT>) \
  X(tiled_router, ranks, one_shot, sl_channel, Route<ranks, SL_FORM_ONE_SHOT>)
#define KERNELS(X)                                                     \
  BUILDS(X, 2, , FULL)                                                 \
  BUILDS(X, 8, , FULL)                                                 \
  BUILDS(X, 0, LARGE, LARGE)                                           \
  X(tiled_telemetry, 8, , sl_channel, Route<8, SL_FORM_TWO_SHOT>)      \
  X(tiled_telemetry, 0, LARGE, sl_channel, Route<0, SL_FORM_TWO_SHOT>) \
  X(bare, 2, , BareSlots, Bare<2, false>)                              \
  X(bare, 8, , BareSlots, Bare<8, false>)                              \
  X(bare_mc, 2, , BareSlots, Bare<2, true>)                            \
  X(bare_mc, 8, , BareSlots, Bare<8, true>)

#define DEFINE(contender, ranks, bounds, Link, ...)                           \
  extern "C" __global__ void bounds contender##_##ranks(Link link, Job job) { \
    __VA_ARGS__(link, job);                                                   \
  }
KERNELS(DEFINE)

std::vector<Kernel> TiledKernels() { return {KERNELS(BENCH_LIST_KERNEL)}; }

}  // namespace bench
