// The baselines on NCCL's device API. Each knows as much at compile time as the kit's kernel.

#ifdef __clang__
// recvReduce's return type names NCCL's declval, which clang hides from device code.
namespace nccl::utility {
template <typename T>
__device__ T &&declval() noexcept;
}
#endif

#include "bench/kernels/kernels.h"
#include "bench/kernels/session.h"

namespace bench {
namespace {

constexpr int kBatch = 8;  // sources whose loads are in flight together

__device__ float2 Add(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ float4 Add(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

template <int kRanks>
__device__ ncclTeam TeamOf(const ncclDevComm &comm) {
  ncclTeam team = ncclTeamLsa(comm);
  if (kRanks != kAnyRanks) team.nRanks = kRanks;
  return team;
}

// Sources are a constant number of slots apart, so that the polls share an address register, as a
// channel's do. The input is loaded first, so that it shares a round trip with the epoch.
template <typename Unit, int kRanks, bool kMulticast>
__device__ __forceinline__ void LlSession(const Session &session, Job job) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  int thread = static_cast<int>(threadIdx.x);
  Unit mine = static_cast<const Unit *>(job.in)[i];
  ncclCoopCta block;
  ncclTeam team = TeamOf<kRanks>(session.comm);
  ncclLLA2ASession<ncclCoopCta> exchange(block, session.comm, team, session.slots, blockIdx.x,
                                         team.nRanks * kMaxThreads, kMulticast,
                                         session.comm.lsaMultimem);
  exchange.bcast(team.rank * kMaxThreads + thread, mine);
  static_cast<Unit *>(job.out)[i] = exchange.template recvReduce<kBatch, Unit>(
      thread, team.nRanks, kMaxThreads, [](Unit x) { return x; },
      [](Unit a, Unit b) { return Add(a, b); });
  exchange.endEpoch(block);
}

// The input is already in symmetric memory, so nothing is copied. The second barrier only tells
// peers that their input has been read, so it needs no fence.
template <int kRanks, bool kGridStride>
__device__ __forceinline__ void PullBetweenBarriers(const Session &session, Job job) {
  ncclCoopCta block;
  ncclTeam team = TeamOf<kRanks>(session.comm);
  const auto *first = static_cast<const float4 *>(ncclGetLsaPointer(session.input, 0, 0));
  ptrdiff_t stride = static_cast<const float4 *>(ncclGetLsaPointer(session.input, 0, 1)) - first;
  auto pull = [&](size_t i) {
    float4 sum = first[i];
#pragma unroll kBatch
    for (int r = 1; r < team.nRanks; r++) sum = Add(sum, first[r * stride + i]);
    static_cast<float4 *>(job.out)[i] = sum;
  };

  ncclLsaBarrierSession<ncclCoopCta> barrier(block, session.comm, team, session.comm.lsaBarrier,
                                             blockIdx.x);
  barrier.sync(block, cuda::memory_order_acquire);
  size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (kGridStride) {
    for (; 4 * i < job.count; i += gridDim.x * blockDim.x) pull(i);
  } else {
    pull(i);
  }
  barrier.sync(block, cuda::memory_order_relaxed);
}

__global__ void Locate(ncclWindow_t window, int peer, char **address) {
  *address = static_cast<char *>(ncclGetLsaPointer(window, 0, peer));
}

}  // namespace

const void *LocateKernel() { return EntryOf(Locate); }

#define UNICAST(X, ranks)                              \
  X(session8, ranks, LlSession<float2, ranks, false>)  \
  X(session16, ranks, LlSession<float4, ranks, false>) \
  X(barrier, ranks, PullBetweenBarriers<ranks, false>)
#define MULTICAST(X, ranks)                             \
  X(session8_mc, ranks, LlSession<float2, ranks, true>) \
  X(session16_mc, ranks, LlSession<float4, ranks, true>)
#define KERNELS(X)                           \
  BENCH_PAIRED_BUILDS(X, UNICAST, MULTICAST) \
  X(barrier_walk, 0, PullBetweenBarriers<0, true>)

#define DEFINE(contender, ranks, ...)                                        \
  extern "C" __global__ void contender##_##ranks(Session session, Job job) { \
    __VA_ARGS__(session, job);                                               \
  }
KERNELS(DEFINE)

std::vector<Kernel> NcclKernels() { return {KERNELS(BENCH_LIST_KERNEL)}; }

}  // namespace bench
