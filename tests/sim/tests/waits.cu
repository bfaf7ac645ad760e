// Programs in which GPUs wait for each other, whose outcome waits_test.py checks.
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

constexpr int kRanks = 2, kFlags = 5, kTickets = 16;

__device__ __forceinline__ int Peek(const volatile int *flag) {
  return *flag;  // Line of the load.
}

__device__ __forceinline__ void Await(const int *flag) {
  while (Peek(flag) == 0) continue;  // Line of the loop.
}

__device__ int PeekWeakly(const int *flag) {
  int seen = 0;
  asm volatile("ld.weak.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
  return seen;
}

__device__ int Opaque(int value) {
  asm volatile("mov.u32 %0, %0;" : "+r"(value));
  return value;
}

__device__ uint64_t Now() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void AwaitNobody(const int *flags) {
  if (threadIdx.x >= 2) Await(flags + 3);  // Line of the call.
}

__global__ void Raise(int *flags) {
  for (int i = 0; i < kFlags; i++) {
    asm volatile("st.release.sys.u32 [%0], 1;" ::"l"(flags + i) : "memory");
  }
}

// Gives up on a flag after a minute, and leaves its time as -1.
__global__ void TimeFlags(const int *flags, int *milliseconds) {
  uint64_t start = Now();
  for (int i = 0; i < kFlags; i++) {
    while (Peek(flags + i) == 0 && Now() - start < 60000000000) continue;
    milliseconds[i] = Peek(flags + i) == 0 ? -1 : static_cast<int>((Now() - start) / 1000000);
  }
}

// Its minute starts at its first look at the clock.
__global__ void SeldomReadTheClock(const int *flag) {
  uint64_t start = 0;
  for (unsigned polls = 1; Peek(flag) == 0; polls++) {
    if (polls % 16384 != 0) continue;
    if (start == 0) start = Now();
    if (Now() - start > 60000000000) return;
  }
}

__global__ void SpinWeakly(int *flags) {
  if (blockIdx.x == 0) {
    *flags = 1;
    return;
  }
  while (PeekWeakly(flags) == 0) continue;
}

__global__ void Loop(const int *flags) {
  for (int seen = *flags; seen == 0;) seen = Opaque(seen);
}

__global__ void TakeTickets(int *counter, int *tickets) {
  tickets[threadIdx.x] = atomicAdd_system(counter, 1);
}

int *Flags(const Rank &rank, int holder) {
  return reinterpret_cast<int *>(rank.peers.copy[holder]);
}

void Print(const std::vector<int> &values) {
  for (int value : values) std::printf("%d ", value);
}

void BothAwait(const std::vector<Rank> &team) {
  for (int r = 0; r < kRanks; r++) {
    Check(cudaSetDevice(r));
    AwaitNobody<<<1, 5>>>(Flags(team[r], r));
  }
}

void RaiseAndAwait(const std::vector<Rank> &team) {
  Check(cudaSetDevice(1));
  Raise<<<1, 1>>>(Flags(team[1], 0));
  Check(cudaSetDevice(0));
  AwaitNobody<<<1, 3>>>(Flags(team[0], 0));
}

void RaiseAndTime(const std::vector<Rank> &team) {
  Check(cudaSetDevice(1));
  Raise<<<1, 1>>>(Flags(team[1], 0));
  Check(cudaSetDevice(0));
  int *milliseconds = Allocate(kFlags);
  TimeFlags<<<1, 1>>>(Flags(team[0], 0), milliseconds);
  Print(Fetch(milliseconds, kFlags));
}

void ThreadPerGpu(const std::vector<Rank> &team) {
  std::vector<int> taken[kRanks];
  std::thread threads[kRanks];
  for (int r = 0; r < kRanks; r++) {
    threads[r] = std::thread([&, r] {
      Check(cudaSetDevice(r));
      int *tickets = Allocate(2 * kTickets);
      for (int *part : {tickets, tickets + kTickets}) {
        TakeTickets<<<1, kTickets>>>(Flags(team[r], 0), part);
        Check(cudaDeviceSynchronize());
      }
      taken[r] = Fetch(tickets, 2 * kTickets);
    });
  }
  for (std::thread &thread : threads) thread.join();
  for (const std::vector<int> &tickets : taken) Print(tickets);
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  const std::map<std::string, std::function<void(const std::vector<Rank> &)>> programs = {
      {"both_await", BothAwait},
      {"raise_and_await", RaiseAndAwait},
      {"raise_and_time", RaiseAndTime},
      {"thread_per_gpu", ThreadPerGpu},
      {"weak_spin", [](const auto &) { SpinWeakly<<<32, 1>>>(Allocate(1)); }},
      {"seldom_clock", [](const auto &) { SeldomReadTheClock<<<1, 32>>>(Allocate(1)); }},
      {"empty_loop", [](const auto &) { Loop<<<1, 1>>>(Allocate(1)); }},
  };
  programs.at(argv[1])(MakeTeam(kRanks, 4096, 0));
  Finish(kRanks);
}
