// Races that need more than litmus.cu's one step at a time, and their cures. Each prints how often
// it went wrong, for races_test.py.
#include "tests/sim/tests/scenario.h"

namespace {

constexpr int kPairs = 32, kLine = 32, kRuns = 16;

#define LOAD(order, value, at) \
  asm volatile("ld" order ".u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory")
#define STORE(order, at, value) \
  asm volatile("st" order ".u32 [%0], %1;" ::"l"(at), "r"(value) : "memory")

__device__ void Await(const int *flag) {
  for (int seen = 0;;) {
    LOAD(".acquire.sys", seen, flag);
    if (seen != 0) return;
  }
}

enum class Ack { kAfterWeakLoad, kAfterRelaxedLoad, kReleased, kDependent };

// Block 0 reads a buffer and frees it. Block 1 then writes the next message there.
template <Ack kAck>
__global__ void FreeABuffer(int *memory, int *wrong) {
  int *data = memory + blockIdx.y * kLine, *freed = data + 8, *next = data + 16, read = 0;
  if (blockIdx.x == 1) {
    Await(freed);
    STORE(".relaxed.sys", data, 1);  // Line of the overwrite.
    STORE(".release.sys", next, 1);
    return;
  }
  if (kAck == Ack::kAfterRelaxedLoad) {
    LOAD(".relaxed.sys", read, data);
  } else {
    LOAD("", read, data);  // Line of the load.
  }
  if (kAck == Ack::kReleased) {
    STORE(".release.sys", freed, 1);
  } else {
    STORE(".relaxed.sys", freed, kAck == Ack::kDependent ? read + 1 : 1);  // Line of the store.
  }
  Await(next);
  if (read != 0) atomicAdd(wrong, 1);
}

// Accesses to one location keep their order, whatever else is late.
__global__ void ReadThenWrite(int *memory, int *wrong) {
  int *own = memory + blockIdx.y * kLine + blockIdx.x * 8, before = 0, after = 0;
  LOAD(".relaxed.sys", before, own);
  STORE(".relaxed.sys", own + 4, 1);
  STORE(".relaxed.sys", own, 0x100);
  *reinterpret_cast<volatile char *>(own) = 2;
  LOAD(".relaxed.sys", after, own);
  if (before != 0 || after != 0x102) atomicAdd(wrong, 1);
}

// The blocks of a pair take turns under a lock, so what they do inside needs no wider a scope.
template <bool kLocks>
__global__ void AddAtBlockScope(int *memory, int *wrong) {
  int *count = memory + blockIdx.y * kLine, *lock = count + 8;
  while (kLocks && atomicCAS(lock, 0, 1) != 0) continue;
  if (kLocks) __threadfence();
  if (atomicAdd_block(count, 1) > 1) atomicAdd(wrong, 1);  // Line of the atomic.
  if (kLocks) __threadfence(), atomicExch(lock, 0);
}

template <void (*kKernel)(int *, int *)>
void Count() {
  int *wrong = Allocate(1);
  for (int run = 0; run < kRuns; run++)
    kKernel<<<dim3(2, kPairs), 1>>>(Allocate(kPairs * kLine), wrong);
  Print(wrong, 1);
}

__global__ void PredicatedMulticast(int *at, int on) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p multimem.st.relaxed.sys.global.b32 [%0], %1; }" ::
          "l"(at),
      "r"(on));
}

}  // namespace

int main(int argc, char **argv) {
  return RunScenario(argc, argv,
                     {{"ack_after_a_weak_load", Count<FreeABuffer<Ack::kAfterWeakLoad>>},
                      {"ack_after_a_relaxed_load", Count<FreeABuffer<Ack::kAfterRelaxedLoad>>},
                      {"released_ack", Count<FreeABuffer<Ack::kReleased>>},
                      {"dependent_ack", Count<FreeABuffer<Ack::kDependent>>},
                      {"read_then_write", Count<ReadThenWrite>},
                      {"block_atomics", Count<AddAtBlockScope<false>>},
                      {"block_atomics_under_a_lock", Count<AddAtBlockScope<true>>},
                      {"predicated_multicast", [] { PredicatedMulticast<<<1, 1>>>(nullptr, 0); }}});
}
