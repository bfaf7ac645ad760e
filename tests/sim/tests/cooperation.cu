// Named barriers, cp.async, tensor cores and clusters, whose outcome features_test.py checks.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <numeric>

#include "tests/sim/tests/scenario.h"

namespace {

#define PTX(text) asm volatile(text ::: "memory")

int *Counting(size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return Upload(values);
}

__device__ uint32_t Shared(const void *address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// ---- Named barriers ----

// Warp 0 hands warp 1 ten values through one buffer. Warp 2 waits at barrier 0 meanwhile.
template <bool kWaitsForTheReader>
__global__ void ProduceAndConsume(int *sums) {
  __shared__ int buffer[32];
  int warp = static_cast<int>(threadIdx.x / 32), lane = static_cast<int>(threadIdx.x % 32), sum = 0;
  for (int step = 0; step < 10 && warp < 2; step++) {
    if (warp == 0) {
      buffer[lane] = step * lane;
      PTX("bar.arrive 1, 64;");
      if (kWaitsForTheReader) PTX("bar.sync 2, 64;");
    } else {
      PTX("bar.sync 1, 64;");
      sum += buffer[31 - lane];
      if (kWaitsForTheReader) PTX("bar.arrive 2, 64;");
    }
  }
  __syncthreads();
  if (warp == 1) sums[lane] = sum;
}

// Each half of the block counts its own multiples of 5.
__global__ void CountInHalves(int *counts) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; barrier.red.popc.u32 %0, %1, 64, p; }"
               : "=r"(counts[threadIdx.x / 64])
               : "r"(3 + threadIdx.x / 64), "r"(threadIdx.x % 5));
}

__global__ void WaitFor(int threads, int exiting_warp) {
  if (static_cast<int>(threadIdx.x / 32) == exiting_warp) return;
  asm volatile("bar.sync 1, %0;" ::"r"(threads));
}

// ---- cp.async ----

// Copies two groups, and reads the first with at most kPending of them incomplete.
template <int kPending>
__global__ void CopyTwoGroups(const int *in, int *out) {
  __shared__ alignas(16) int staged[2][32][4];
  int (&first)[4] = staged[0][threadIdx.x];
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1+16], 16, %2;" ::"r"(Shared(first)),
               "l"(in + 4 * threadIdx.x), "r"(4 * (threadIdx.x % 5))
               : "memory");
  PTX("cp.async.commit_group;");
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0+4], [%1], 4, p; }" ::"r"(
          Shared(staged[1][threadIdx.x])),
      "l"(threadIdx.x % 2 == 0 ? in + threadIdx.x : nullptr), "r"(threadIdx.x % 2)
      : "memory");
  PTX("cp.async.commit_group;");
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  out[threadIdx.x] = first[0] + first[1] + first[2] + first[3];
  PTX("cp.async.wait_all;");
  out[32 + threadIdx.x] = staged[1][threadIdx.x][1];
}

template <int kPending>
void Copy() {
  int *out = Allocate(64);
  CopyTwoGroups<kPending><<<1, 32>>>(Counting(132), out);
  Print(out, 64);
}

// ---- Tensor cores ----

enum class Shape { kHalf16, kBfloat16, kHalf8Twice, kHalfSum };

#define MMA_F32(shape, a_and_b)                                                         \
  asm("mma.sync.aligned." shape ".f32 {%0, %1, %2, %3}, " a_and_b ", {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// 1 + A B, for A[i][k] = (7 i + 3 k) % 11 - 5 and B[k][j] = (5 k + 2 j) % 7 - 3, both row-major.
template <typename T, Shape kShape>
__global__ void Multiply(int *out) {
  __shared__ alignas(16) T left[16][16], right[16][8], product[16][8];
  unsigned lane = threadIdx.x;
  for (unsigned at = lane; at < 256; at += 32) {
    left[at / 16][at % 16] = static_cast<float>((7 * (at / 16) + 3 * (at % 16)) % 11) - 5;
    if (at < 128) right[at / 8][at % 8] = static_cast<float>((5 * (at / 8) + 2 * (at % 8)) % 7) - 3;
  }
  __syncwarp();
  uint32_t a[4], b[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(Shared(&left[lane % 16][lane / 16 * 8]))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "l"(right[lane % 16])
               : "memory");
  float d[4] = {1, 1, 1, 1};
  if constexpr (kShape == Shape::kHalf16) {
    MMA_F32("m16n8k16.row.col.f32.f16.f16", "{%4, %5, %6, %7}, {%8, %9}");
  } else if constexpr (kShape == Shape::kBfloat16) {
    MMA_F32("m16n8k16.row.col.f32.bf16.bf16", "{%4, %5, %6, %7}, {%8, %9}");
  } else if constexpr (kShape == Shape::kHalf8Twice) {
    MMA_F32("m16n8k8.row.col.f32.f16.f16", "{%4, %5}, {%8}");
    MMA_F32("m16n8k8.row.col.f32.f16.f16", "{%6, %7}, {%9}");
  } else {
    asm volatile(
        "{ .reg .b32 d<2>; mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {d0, d1},"
        "{%1, %2, %3, %4}, {%5, %6}, {%7, %7};"
        "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {d0, d1}; }" ::"r"(
            Shared(product[lane % 16])),
        "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(0x3C003C00)
        : "memory");
    __syncwarp();
  }
  for (unsigned i = 0; i < 4; i++) {
    unsigned row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    if (kShape == Shape::kHalfSum) d[i] = product[row][column];
    out[row * 8 + column] = static_cast<int>(d[i]);
  }
}

template <typename T, Shape kShape, int kThreads = 32>
void MultiplyOnce() {
  int *out = Allocate(128);
  Multiply<T, kShape><<<1, kThreads>>>(out);
  Print(out, 128);
}

// ---- Clusters ----

__device__ void ClusterSync() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

// Each block reads the next one's shared memory and its global word, and adds into the first one's.
// It gives those three, and its place.
__global__ void PassAround(int *out, int *words, bool stays) {
  __shared__ int own, total;
  unsigned block = blockIdx.y * gridDim.x + blockIdx.x, rank = __clusterRelativeBlockRank();
  if (threadIdx.x == 0) own = static_cast<int>(block), total = 0, words[block] = own + 100;
  ClusterSync();
  int next =
      *static_cast<int *>(__cluster_map_shared_rank(&own, (rank + 1) % __clusterSizeInBlocks()));
  void *first = __cluster_map_shared_rank(&total, 0);
  atomicAdd(static_cast<int *>(first), 1 + static_cast<int>(__cluster_query_shared_rank(first)));
  if (stays) ClusterSync();
  if (threadIdx.x != 1) return;
  dim3 inside = __clusterRelativeBlockIdx(), cluster = __clusterIdx();
  out += 4 * block;
  out[0] = next, out[1] = words[next], out[2] = total;
  out[3] = static_cast<int>(inside.x + 10 * inside.y + 100 * cluster.x + 1000 * cluster.y);
}

cudaError_t LaunchClusters(dim3 grid, dim3 cluster, int *out, bool stays) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  cudaLaunchConfig_t config{grid, 1000, 0, nullptr, &attribute, 1};
  return cudaLaunchKernelEx(&config, PassAround, out, Allocate(grid.x * grid.y), stays);
}

__global__ void __cluster_dims__(2) AddAtClusterScope(int *counters, int share) {
  asm volatile("red.relaxed.cluster.add.u32 [%0], 1;" ::"l"(counters + blockIdx.x / share)
               : "memory");
}

void AddInClusters(int share) {
  int *counters = Allocate(8);
  AddAtClusterScope<<<16, 32>>>(counters, share);
  Print(counters, 8);
}

}  // namespace

int main(int argc, char **argv) {
  return RunScenario(
      argc, argv,
      {{"produce_and_consume",
        [] {
          int *sums = Allocate(32);
          ProduceAndConsume<true><<<1, 96>>>(sums);
          Print(sums, 32);
        }},
       {"produce_too_fast", [] { ProduceAndConsume<false><<<8, 96>>>(Allocate(32)); }},
       {"count_in_halves",
        [] {
          int *counts = Allocate(2);
          CountInHalves<<<1, 128>>>(counts);
          Print(counts, 2);
        }},
       {"wait_for_a_partial_warp", [] { WaitFor<<<1, 40>>>(64, -1); }},
       {"wait_for_a_warp_that_exits", [] { WaitFor<<<1, 64>>>(64, 1); }},
       {"wait_for_too_many", [] { WaitFor<<<1, 64>>>(96, -1); }},
       {"wait_for_a_ragged_count", [] { WaitFor<<<1, 40>>>(40, -1); }},
       {"copy", Copy<1>},
       {"copy_without_waiting", Copy<2>},
       {"multiply_f16", MultiplyOnce<__half, Shape::kHalf16>},
       {"multiply_bf16", MultiplyOnce<__nv_bfloat16, Shape::kBfloat16>},
       {"multiply_k8", MultiplyOnce<__half, Shape::kHalf8Twice>},
       {"multiply_into_f16", MultiplyOnce<__half, Shape::kHalfSum>},
       {"multiply_with_half_a_warp", MultiplyOnce<__half, Shape::kHalf16, 16>},
       {"pass_around",
        [] {
          int *out = Allocate(4 * 24);
          LaunchClusters({6, 4}, {3, 2}, out, true);
          Print(out, 4 * 24);
        }},
       {"pass_around_and_exit", [] { LaunchClusters({32, 2}, {2}, Allocate(4 * 64), false); }},
       {"bad_clusters",
        [] {
          std::puts(cudaGetErrorName(LaunchClusters(5, 2, nullptr, true)));
          std::puts(cudaGetErrorName(LaunchClusters(16, 16, nullptr, true)));
          AddAtClusterScope<<<3, 1>>>(nullptr, 2);
          std::puts(cudaGetErrorName(cudaGetLastError()));
        }},
       {"add_within_clusters", [] { AddInClusters(2); }},
       {"add_across_clusters", [] { AddInClusters(4); }}});
}
