// Each kernel is right by PTX's own rules but for one ordering, which its assumption supplies. They
// use the instructions that the kit does, and none of its protocols.
#include "tests/hardware/kernels/litmus.h"
#include "tests/support/device.cuh"

namespace {

constexpr sl_u64 kPatienceNs = 10'000'000'000;
constexpr unsigned kPollsPerCheck = 256;

struct Pair {
  __device__ explicit Pair(sl_window window)
      : window(window), threads(gridDim.x * blockDim.x), me(ThreadIndex()) {
    leads = me < threads / 2;
    partner = leads ? me + (threads / 2) : me - (threads / 2);
    peer = (window.rank + (leads ? 1 : window.ranks - 1)) % window.ranks;
  }

  __device__ sl_u64 Offset(int row, unsigned thread) const {
    return ((static_cast<sl_u64>(row) * threads) + thread) * SL_PACK_BYTES;
  }

  __device__ sl_u32 *At(int rank, int row, unsigned thread) const {
    return reinterpret_cast<sl_u32 *>(window.base + (rank * window.stride) + Offset(row, thread));
  }

  __device__ sl_u32 *Mine(int row) const { return At(window.rank, row, me); }
  __device__ sl_u32 *Partners(int row) const { return At(peer, row, partner); }

  // A multicast store reaches every rank, so packs travel in their source's row.
  __device__ sl_u32 *Inbox() const { return Mine(kLitmusRows + peer); }

  __device__ void Send(sl_u32 word) const {
    int row = kLitmusRows + window.rank;
    sl_pack pack = {{word, word, word, word}};
    if (window.multicast != nullptr) {
      sl_ptx_multimem_st_relaxed_sys(window.multicast + Offset(row, partner), pack);
    } else {
      sl_ptx_st_relaxed_sys_4x32_if(1, Partners(row), pack);
    }
  }

  sl_window window;
  unsigned threads, me, partner;
  int peer;
  bool leads;
};

SL_DEVICE void Store(sl_u32 *at, sl_u32 word) { sl_ptx_st_relaxed_sys_if(1, at, 4, word); }
SL_DEVICE sl_u32 Acquire(const sl_u32 *at) { return sl_ptx_ld_acquire_sys_if(1, at, 0); }

SL_DEVICE sl_pack LoadPack(const sl_u32 *at) {
  return sl_ptx_ld_relaxed_sys_4x32_if(1, at, sl_pack_zero());
}

SL_DEVICE sl_u32 LeastWord(sl_pack pack) {
  return min(min(pack.word[0], pack.word[1]), min(pack.word[2], pack.word[3]));
}

// Polls until `arrived` holds, and returns whether it did so in time.
template <class Poll>
SL_DEVICE bool Await(Tally *tally, Poll arrived) {
  sl_u64 since = ~0ULL;
  for (unsigned polls = 1; !arrived(); polls++) {
    if (polls % kPollsPerCheck != 0) continue;
    sl_u64 now = sl_ptx_globaltimer();
    since = min(since, now);
    if (now - since <= kPatienceNs) continue;
    tally->stuck++;
    return false;
  }
  return true;
}

// Double buffering with no fence, as in LL. The partner sends n + 2 only after it has seen this
// thread's n + 1, which is stored only after the poll for n. So that poll never returns n + 2.
__global__ void DependentStore(Litmus args) {
  Pair pair(args.window);
  Tally tally = {};
  for (sl_u32 n = 1; n <= args.trials; n++) {
    int row = static_cast<int>(n % 2);
    sl_u32 got = 0;
    Store(pair.Partners(row), n);
    if (!Await(&tally, [&] { return (got = sl_ptx_ld_relaxed_sys(pair.Mine(row))) >= n; })) break;
    tally.checked++;
    tally.wrong += got != n;
  }
  Add(args.tally, tally);
}

// Leaves a store to the peer and one to its own GPU in flight.
__global__ void Write(Litmus args) {
  sl_launch_trigger();
  Pair pair(args.window);
  pair.Send(args.trials);
  Store(pair.Mine(0), args.trials);
}

// Tells the partner, with no release, that Write has finished. The partner then looks for the
// stores of a thread in another block, which cannot have shared a path with that message.
__global__ void Next(Litmus args) {
  Pair pair(args.window);
  Tally tally = {};
  sl_u32 n = args.trials;
  sl_launch_wait();
  Store(pair.Partners(1), n);
  if (Await(&tally, [&] { return Acquire(pair.Mine(1)) >= n; })) {
    unsigned half = pair.threads / 2, other = half - 1 - (pair.me % half);
    pair.me = other + (pair.leads ? 0 : half);
    pair.partner = other + (pair.leads ? half : 0);
    tally.checked = 2;
    tally.wrong += LeastWord(LoadPack(pair.Inbox())) < n;
    tally.wrong += sl_ptx_ld_relaxed_sys(pair.Partners(0)) < n;
  }
  Add(args.tally, tally);
}

// All four words of a pack are sent equal, so whichever stores a poll sees, each half is a pair.
__global__ void Tearing(Litmus args) {
  Pair pair(args.window);
  Tally tally = {};
  for (sl_u32 n = 1; n <= args.trials; n++) {
    bool torn = false;
    pair.Send(n);
    auto arrived = [&] {
      sl_pack got = LoadPack(pair.Inbox());
      torn |= got.word[0] != got.word[1] || got.word[2] != got.word[3];
      return LeastWord(got) >= n;
    };
    if (!Await(&tally, arrived)) break;
    tally.checked++;
    tally.wrong += torn;
  }
  Add(args.tally, tally);
}

// The reset of a sentinel slot. The leader clears its inbox, and asks for a pack after a fence of
// GPU scope, which does not take in the partner. The clearing must not land on top of that pack.
__global__ void Overwrite(Litmus args) {
  Pair pair(args.window);
  Tally tally = {};
  for (sl_u32 n = 1; n <= args.trials; n++) {
    if (pair.leads) {
      sl_ptx_st_relaxed_sys_4x32_if(1, pair.Inbox(), sl_pack_zero());
      sl_ptx_fence_acq_rel_gpu();
      Store(pair.Partners(0), n);
    }
    if (!Await(&tally, [&] { return Acquire(pair.Mine(0)) >= n; })) break;
    if (pair.leads) {
      tally.checked++;
      tally.wrong += LeastWord(LoadPack(pair.Inbox())) != n;
    } else {
      pair.Send(n);
      sl_ptx_fence_release_sys();  // pairs with the leader's acquire, which comes before its check
      Store(pair.Partners(0), n);
    }
  }
  Add(args.tally, tally);
}

// Eight threads add 1 to every word of a line. Once its last word has reached n, so have the rest.
__global__ void WarpAtomics(Litmus args) {
  constexpr unsigned kLine = 8;
  Pair pair(args.window);
  Tally tally = {};
  unsigned place = sl_ptx_laneid() % kLine, members = 0xFFU << (sl_ptx_laneid() - place);
  sl_u32 one = __float_as_uint(1);
  for (sl_u32 n = 1; n <= args.trials; n++) {
    sl_u32 count = __float_as_uint(static_cast<float>(n));  // such floats order as their bits do
    sl_ptx_warp_sync(members);                              // so that the adds are one instruction
    sl_ptx_red_relaxed_sys_pack_if(1, pair.Partners(0), SL_F32, {{one, one, one, one}});
    if (place == kLine - 1) Await(&tally, [&] { return Acquire(pair.Mine(0) + 3) >= count; });
    sl_ptx_warp_sync(members);  // puts the other seven loads after the acquire
    if (sl_ptx_ballot(members, tally.stuck != 0) != 0) break;
    tally.checked++;
    tally.wrong += LeastWord(LoadPack(pair.Mine(0))) < count;
  }
  Add(args.tally, tally);
}

}  // namespace

Kernel<Litmus> DependentStoreKernel() { return DependentStore; }
Kernel<Litmus> WriteKernel() { return Write; }
Kernel<Litmus> NextKernel() { return Next; }
Kernel<Litmus> TearingKernel() { return Tearing; }
Kernel<Litmus> OverwriteKernel() { return Overwrite; }
Kernel<Litmus> WarpAtomicsKernel() { return WarpAtomics; }
