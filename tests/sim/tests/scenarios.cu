// Small programs, most of them wrong on purpose, whose outcome reports_test.py checks.
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

#include "tests/sim/tests/scenario.h"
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

__device__ int counter = 5;

__global__ void Count(int *seen) { *seen = counter++; }

// Each block waits for the one before it.
__global__ void TakeTurns(int *turn) {
  auto mine = static_cast<int>(blockIdx.x);
  while (threadIdx.x == 0 && atomicCAS(turn, mine, mine + 1) != mine) continue;
}

// A deadline that is checked less often than any poll repeats.
__global__ void PollManyUntilADeadline(const volatile int *flags, int *seconds) {
  uint64_t start = Now();
  for (int any = 0; any == 0 && Now() - start < 60000000000;) {
    for (int i = 0; i < 5000; i++) any |= flags[i];
  }
  *seconds = static_cast<int>((Now() - start) / 1000000000);
}

void PrintName(cudaError_t error) {
  std::printf("%s ", cudaGetErrorName(error));
  cudaGetLastError();
}

void UsePeerAccess(bool disables) {
  int *memory = Allocate(1), can = 0;
  cudaDeviceSynchronize();
  cudaSetDevice(1);
  cudaDeviceCanAccessPeer(&can, 1, 0);
  std::printf("%d ", can);
  PrintName(cudaDeviceDisablePeerAccess(0));
  PrintName(cudaDeviceEnablePeerAccess(0, 0));
  PrintName(cudaDeviceEnablePeerAccess(0, 0));
  if (can == 0) return;
  if (disables) cudaDeviceDisablePeerAccess(0);
  Store<<<1, 1>>>(memory);
  int *copy = Allocate(1);
  cudaMemcpyPeerAsync(copy, 1, memory, 0, sizeof(int));
  Print(copy, 1);
}

int *CountAndReset() {
  int *seen = Allocate(1);
  for (int i = 0; i < 2; i++) Count<<<1, 1>>>(seen);
  Print(seen, 1);
  cudaDeviceReset();
  return seen;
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

}  // namespace

int main(int argc, char **argv) {
  return RunScenario(
      argc, argv,
      {
          {"peer_access", [] { UsePeerAccess(false); }},
          {"peer_access_disabled", [] { UsePeerAccess(true); }},
          {"reset", [] { CountAndReset(), CountAndReset(); }},
          {"use_after_reset", [] { Store<<<1, 1>>>(CountAndReset()); }},
          {"properties",
           [] {
             cudaDeviceProp p{};
             int most = 0;
             cudaGetDeviceProperties(&p, 1);
             cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, 1);
             std::printf("%d %d %d %d %d %zu %d ", p.major, p.pciBusID, p.maxGridSize[1],
                         p.regsPerBlock, p.clusterLaunch, p.sharedMemPerBlockOptin, most);
             for (int bytes : {most, most + 1}) {
               PrintName(
                   cudaFuncSetAttribute(Store, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
             }
           }},
          {"register",
           [] {
             Rank only = MakeTeam(1, 4096, 0)[0];
             void *handle = nullptr;
             Check(ncclCommRegister(only.comm, Allocate(4), 16, &handle));
             for (int i = 0; i < 2; i++) std::printf("%d ", ncclCommDeregister(only.comm, handle));
           }},
          {"take_turns", [] { TakeTurns<<<50, 1024>>>(Allocate(1)); }},
          {"long_wait_loop",
           [] {
             int *seconds = Allocate(1);
             PollManyUntilADeadline<<<1, 1>>>(Allocate(5000), seconds);
             Print(seconds, 1);
           }},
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
          {"allocate_beside_a_collective",
           [] {
             Rank first = MakeTeam(2, 4096, 0)[0];
             std::thread([&] {
               Check(ncclAllReduce(first.own, first.own, 1, ncclInt, ncclSum, first.comm,
                                   first.stream));
             }).join();
             Check(cudaSetDevice(1));
             Allocate(1);
           }},
          {"gin_refused_twice",
           [] {
             Rank only = MakeTeam(1, 4096, 0)[0];
             ncclResult_t asked = RequestDeviceComm(only.comm, true);
             ncclResult_t registered = ncclCommWindowRegister(
                 only.comm, only.own, 4096, &only.window, NCCL_WIN_COLL_SYMMETRIC);
             std::fprintf(stderr, "NCCL %d: %s, then %s\n", NCCL_VERSION_CODE,
                          ncclGetErrorString(asked), ncclGetErrorString(registered));
             RequestDeviceComm(only.comm, true);
           }},
          {"lonely_rank",
           [] {
             ncclUniqueId id;
             ncclComm_t comm = nullptr;
             ncclGetUniqueId(&id);
             ncclCommInitRank(&comm, 2, id, 0);
           }},
      });
}
