// Small programs, most of them wrong on purpose, whose outcome reports_test.py checks.
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

__global__ void Store(int *at) { *at = 1; }
__global__ void Load(const int *at, int *to) { *to = *at; }

__global__ void StoreShared(int index) {
  __shared__ int few[4];
  atomicExch(&few[index], 1);
}

__global__ void TakeTickets(int *tickets) {
  tickets[1 + blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(tickets, 1);
}

__global__ void GridBarrier(int *count) {
  if (threadIdx.x == 0) {
    atomicAdd(count, 1);
    while (*static_cast<volatile int *>(count) < static_cast<int>(gridDim.x)) continue;
  }
  __syncthreads();
}

__device__ uint64_t Now() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void WaitAnHour(int *seconds) {
  uint64_t start = Now();
  while (Now() - start < 3600000000000) continue;
  *seconds = static_cast<int>((Now() - start) / 1000000000);
}

__global__ void UnknownOpcode() { asm volatile("pmevent 1;"); }
__global__ void UnknownModifier(float *x) { asm volatile("prmt.b32.f4e %0, %0, 1, 2;" : "+f"(*x)); }

__global__ void MulticastStore([[maybe_unused]] int *at) {
#if __CUDA_ARCH__ >= 900
  asm volatile("multimem.st.relaxed.sys.global.u32 [%0], 42;" ::"l"(at) : "memory");
#endif
}

void Print(const int *memory, size_t count) {
  for (int value : Fetch(memory, count)) std::printf("%d ", value);
}

// A window of 4096 bytes on two GPUs, as GPU 0 addresses it.
struct Pair {
  int *own[2];
  int *peer, *multicast;
};

Pair MakePair() {
  std::vector<Rank> team = MakeTeam(2, 4096, 0);
  char *multicast = FindMulticast(team)[0];
  Check(cudaSetDevice(0));
  auto ints = [](char *address) { return reinterpret_cast<int *>(address); };
  return {{ints(team[0].own), ints(team[1].own)}, ints(team[0].peers.copy[1]), ints(multicast)};
}

std::map<std::string, std::function<void()>> Scenarios() {
  return {
      {"last_element", [] { Store<<<1, 1>>>(Allocate(10) + 9); }},
      {"overrun", [] { Store<<<1, 1>>>(Allocate(10) + 10); }},
      {"underrun", [] { Store<<<1, 1>>>(Allocate(10) - 1); }},
      {"misaligned", [] { Store<<<1, 1>>>(reinterpret_cast<int *>(Allocate<char>(10) + 2)); }},
      {"shared_overrun", [] { StoreShared<<<1, 1>>>(4); }},
      {"use_after_free",
       [] {
         int *memory = Allocate(1);
         cudaFree(memory);
         Store<<<1, 1>>>(memory);
       }},
      {"other_gpu",
       [] {
         int *memory = Allocate(1);
         cudaSetDevice(1);
         Store<<<1, 1>>>(memory);
       }},
      {"pageable_in_kernel",
       [] {
         static int pageable;
         Store<<<1, 1>>>(&pageable);
       }},
      {"device_on_host", [] { std::printf("%d", *Allocate(1)); }},
      {"long_copy", [] { Print(Allocate(2), 3); }},
      {"garbage", [] { Print(Allocate(8, false), 8); }},
      {"tickets",
       [] {
         int *tickets = Allocate(33);
         TakeTickets<<<4, 8>>>(tickets);
         Print(tickets + 1, 32);
       }},
      {"meet_16_blocks", [] { GridBarrier<<<16, 1024>>>(Allocate(1)); }},
      {"wait_an_hour",
       [] {
         int *seconds = Allocate(1);
         WaitAnHour<<<1, 1>>>(seconds);
         Print(seconds, 1);
       }},
      {"unknown_opcode", [] { UnknownOpcode<<<1, 1>>>(); }},
      {"unknown_modifier", [] { UnknownModifier<<<1, 1>>>(Allocate<float>(1)); }},
      {"unknown_cuda_call", [] { cudaIpcCloseMemHandle(nullptr); }},
      {"unknown_nccl_call", [] { ncclRedOpDestroy(ncclSum, nullptr); }},
      {"multicast",
       [] {
         Pair pair = MakePair();
         MulticastStore<<<1, 1>>>(pair.multicast);
         Store<<<1, 1>>>(pair.peer + 1);
         Print(pair.own[0], 1);
         Print(pair.own[1], 2);
       }},
      {"window_overrun", [] { Store<<<1, 1>>>(MakePair().peer + 1024); }},
      {"load_from_multicast", [] { Load<<<1, 1>>>(MakePair().multicast, Allocate(1)); }},
      {"multimem_on_unicast", [] { MulticastStore<<<1, 1>>>(MakePair().peer); }},
      {"lonely_rank",
       [] {
         ncclUniqueId id;
         ncclComm_t comm = nullptr;
         ncclGetUniqueId(&id);
         ncclCommInitRank(&comm, 2, id, 0);
       }},
  };
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  Scenarios().at(argv[1])();
  return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
}
