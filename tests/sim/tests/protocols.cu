// A two-stage exchange with no barrier, and eight ways to break it. Exits with 1 on a wrong result.
//
//   protocols ll|sentinel|flag all_to_all|one_way FLAW
//
// Each thread is a lane with an epoch of its own. In a round it writes a pack to its slot on every
// rank, and reads every rank's pack. Hearing from a rank proves that it has finished the round
// before, so two stages of slots suffice. A launch is two rounds, and a graph replays it.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

constexpr int kRanks = 3, kLanes = 4, kRoundsPerLaunch = 2, kReplays = 8;
constexpr int kRounds = kRoundsPerLaunch * kReplays;
constexpr uint32_t kSentinel = 0xFFFFFFFF, kEscaped = 0x7FFFFFFF;

// What a pack holds beside two words of data.
enum Wire {
  kLl,         // The epoch in each half.
  kSentinels,  // The data again. A word has arrived once it is not the sentinel.
  kFlag        // The epoch, in a store of its own.
};

enum Flaw {
  kNone,
  kOneStage,
  kPartOfPackChecked,
  kSentinelNotEscaped,
  kSlotNotReset,
  kResetWithoutFence,
  kEpochOnHost,
  kNoAcknowledgement,
  kFlagWithoutRelease
};

struct Exchange {
  Wire wire;
  bool one_way;  // Only rank 0 has data, and the others' packs are acknowledgements.
  Flaw flaw;
  int rank;
  Peers peers;
  uint32_t *epochs;
  uint32_t host_epoch;
};

__host__ __device__ uint2 Message(bool one_way, int round, int source, int lane) {
  if (one_way && source != 0) return {0, 0};
  auto serial = static_cast<uint32_t>((round * kRanks + source) * kLanes + lane);
  return {1000 + serial, serial % 29 == 28 ? kSentinel : 2000 + serial};
}

__host__ __device__ uint32_t Escape(uint32_t word) { return word == kSentinel ? kEscaped : word; }

__device__ void StorePack(uint4 *at, uint4 pack) {
  asm volatile("st.relaxed.sys.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(pack.x), "r"(pack.y),
               "r"(pack.z), "r"(pack.w)
               : "memory");
}

__device__ uint4 LoadPack(const uint4 *at) {
  uint4 pack;
  asm volatile("ld.relaxed.sys.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.x), "=r"(pack.y), "=r"(pack.z), "=r"(pack.w)
               : "l"(at)
               : "memory");
  return pack;
}

__device__ uint32_t Acquire(const uint32_t *at) {
  uint32_t flag = 0;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(flag) : "l"(at) : "memory");
  return flag;
}

__device__ uint4 *Slot(const Exchange &e, unsigned holder, int source, uint32_t epoch) {
  uint32_t stage = e.flaw == kOneStage ? 0 : epoch % 2;
  auto *slots = reinterpret_cast<uint4 *>(e.peers.copy[holder]);
  return slots + (stage * kRanks + source) * kLanes + threadIdx.x;
}

__device__ void Send(const Exchange &e, uint4 *slot, uint32_t epoch, uint2 data) {
  if (e.wire == kLl) {
    StorePack(slot, {data.x, epoch, data.y, epoch});
  } else if (e.wire == kSentinels) {
    if (e.flaw != kSentinelNotEscaped) data = {Escape(data.x), Escape(data.y)};
    StorePack(slot, {data.x, data.x, data.y, data.y});
  } else {
    slot->x = data.x;
    slot->z = data.y;
    if (e.flaw == kFlagWithoutRelease) {
      asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(&slot->w), "r"(epoch) : "memory");
    } else {
      asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(&slot->w), "r"(epoch) : "memory");
    }
  }
}

__device__ bool HasArrived(const Exchange &e, uint4 pack, uint32_t epoch) {
  if (e.wire == kLl) return pack.y == epoch && (pack.w == epoch || e.flaw == kPartOfPackChecked);
  return pack.x != kSentinel && pack.y != kSentinel && pack.z != kSentinel && pack.w != kSentinel;
}

__device__ uint2 Receive(const Exchange &e, uint4 *slot, uint32_t epoch) {
  if (e.wire == kFlag) {
    while (Acquire(&slot->w) != epoch) continue;
    return {slot->x, slot->z};
  }
  uint4 pack;
  do pack = LoadPack(slot);
  while (!HasArrived(e, pack, epoch));
  if (e.wire == kSentinels && e.flaw != kSlotNotReset) {
    StorePack(slot, {kSentinel, kSentinel, kSentinel, kSentinel});
  }
  return {pack.x, pack.z};
}

// rounds_done belongs to the application, which has other data for every round.
__global__ void TwoRounds(const __grid_constant__ Exchange e, int *rounds_done, uint2 *received) {
  int lane = static_cast<int>(threadIdx.x), round = rounds_done[lane];
  uint32_t epoch = e.flaw == kEpochOnHost ? e.host_epoch : e.epochs[lane];
  int senders = e.one_way && e.flaw == kNoAcknowledgement ? 1 : kRanks;
  for (int i = 0; i < kRoundsPerLaunch; i++, round++) {
    epoch++;
    // A slot's reset to the sentinel must have landed before the send that lets a peer write there
    // again.
    if (i > 0 && e.wire == kSentinels && e.flaw != kResetWithoutFence) {
      asm volatile("fence.acq_rel.gpu;" ::: "memory");
    }
    for (int peer = 0; peer < kRanks && e.rank < senders; peer++) {
      Send(e, Slot(e, peer, e.rank, epoch), epoch, Message(e.one_way, round, e.rank, lane));
    }
    for (int source = 0; source < senders; source++) {
      received[(round * kRanks + source) * kLanes + lane] =
          Receive(e, Slot(e, e.rank, source, epoch), epoch);
    }
  }
  e.epochs[lane] = epoch;
  rounds_done[lane] = round;
}

int IndexOf(const char *word, const std::vector<std::string> &words) {
  auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) std::exit(2);
  return static_cast<int>(found - words.begin());
}

bool IsRight(const Exchange &e, const std::vector<uint2> &received) {
  for (int i = 0; i < kRounds * kRanks * kLanes; i++) {
    uint2 sent = Message(e.one_way, i / kLanes / kRanks, i / kLanes % kRanks, i % kLanes);
    if (e.wire == kSentinels) sent = {Escape(sent.x), Escape(sent.y)};
    if (received[i].x == sent.x && received[i].y == sent.y) continue;
    std::printf("wrong result: message %d is %u %u, not %u %u\n", i, received[i].x, received[i].y,
                sent.x, sent.y);
    return false;
  }
  return true;
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  Exchange e{};
  e.wire = static_cast<Wire>(IndexOf(argv[1], {"ll", "sentinel", "flag"}));
  e.one_way = IndexOf(argv[2], {"all_to_all", "one_way"}) == 1;
  e.flaw = static_cast<Flaw>(IndexOf(
      argv[3],
      {"none", "one_stage", "part_of_pack_checked", "sentinel_not_escaped", "slot_not_reset",
       "reset_without_fence", "epoch_on_host", "no_acknowledgement", "flag_without_release"}));

  std::vector<Rank> team = MakeTeam(kRanks, 4096, e.wire == kSentinels ? 0xFF : 0);
  uint2 *received[kRanks];
  for (e.rank = 0; e.rank < kRanks; e.rank++) {
    cudaStream_t stream = team[e.rank].stream;
    Check(cudaSetDevice(e.rank));
    e.peers = team[e.rank].peers;
    e.epochs = Allocate<uint32_t>(kLanes);
    int *rounds_done = Allocate(kLanes);
    received[e.rank] = Allocate<uint2>(kRounds * kRanks * kLanes);

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    TwoRounds<<<1, kLanes, 0, stream>>>(e, rounds_done, received[e.rank]);
    Check(cudaStreamEndCapture(stream, &graph));
    Check(cudaGraphInstantiate(&instance, graph));
    for (int replay = 0; replay < kReplays; replay++) Check(cudaGraphLaunch(instance, stream));
  }
  Finish(kRanks);
  for (const uint2 *on_gpu : received) {
    if (!IsRight(e, Fetch(on_gpu, kRounds * kRanks * kLanes))) return 1;
  }
}
