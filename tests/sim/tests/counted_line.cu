// Sums 128-byte lines with vector atomics. Exits with 1 on a wrong result.
//
// Eight lanes synchronize, and add 1 to each word of a line on its owner. There one lane polls the
// line's last word, and then all eight load. The groups of a warp go through their rounds out of
// step, and give up after a deadline, in which case a line must still be whole.
#include <cstdint>
#include <cstdio>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

constexpr int kRanks = 3, kThreads = 32, kRounds = 6, kPacks = kThreads * kRounds;
constexpr int64_t kPatience = 10'000'000'000;

__device__ bool HasArrived(const float4 *pack) {
  float count = 0;
  asm volatile("ld.acquire.sys.f32 %0, [%1];" : "=f"(count) : "l"(&pack->w) : "memory");
  return count == kRanks;
}

__global__ void SumLines(const __grid_constant__ Peers peers, int rank, float4 *sums) {
  unsigned mask = 0xFFU << (threadIdx.x & 24);
  int64_t start = clock64();
  for (int at = static_cast<int>(threadIdx.x); at < kPacks; at += kThreads) {
    for (char *owner : peers.copy) {
      if (owner == nullptr) break;
      __syncwarp(mask);
#if __CUDA_ARCH__ >= 900
      asm volatile("red.relaxed.sys.global.add.v4.f32 [%0], {%1, %1, %1, %1};" ::"l"(
                       owner + at * sizeof(float4)),
                   "f"(1.0f)
                   : "memory");
#endif
    }
    const float4 *pack = reinterpret_cast<float4 *>(peers.copy[rank]) + at;
    while (!__any_sync(mask,
                       threadIdx.x % 8 == 7 && (HasArrived(pack) || clock64() - start > kPatience)))
      continue;
    __syncwarp(mask);
    sums[at] = *pack;
  }
}

}  // namespace

int main() {
  std::vector<Rank> team = MakeTeam(kRanks, 4096, 0);
  float4 *sums[kRanks];
  for (int rank = 0; rank < kRanks; rank++) {
    Check(cudaSetDevice(rank));
    sums[rank] = Allocate<float4>(kPacks);
    for (int absent = kRanks; absent < kMaxRanks; absent++) team[rank].peers.copy[absent] = nullptr;
    SumLines<<<1, kThreads, 0, team[rank].stream>>>(team[rank].peers, rank, sums[rank]);
  }
  Finish(1);

  std::vector<float> words = Fetch(&sums[0]->x, size_t{4} * kPacks);
  for (size_t i = 0; i < words.size(); i++) {
    if (words[i] == words[i | 31]) continue;
    std::printf("word %zu is %g, and its line's count %g\n", i, words[i], words[i | 31]);
    return 1;
  }
  std::printf("%g\n", words.back());
}
