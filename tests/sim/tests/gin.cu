// Exchanges over NCCL's GIN along the rails, sound or with one flaw, and misuses of a cluster.
// It uses NCCL's headers as they come, with every back end compiled in.
#include <nccl.h>
#include <nccl_device.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

constexpr int kThreads = 8, kRounds = 6, kSlots = 2, kRanks = 4;
constexpr int kValueCount = 300;           // More than a ring holds.
constexpr uint64_t kStride = 0x100010001;  // An addend with bits in each of a descriptor's fields.

enum Signal { kArrived, kAcknowledged, kSignals };

enum Case : int {
  kSound,
  kCounted,  // It waits for a counter instead of flushing.
  kNoFlush,
  kNoAcknowledgement,
  kNoBarrier,  // Between the block's writes to the source and the put.
  kNoAcquire,
  kOtherContext,  // The signal takes another context than the data.
  kOtherPeer,     // The signal goes to the next rank, which reads the data where it was put.
  kFlushAsArrival,
  kSourceOverrun,
  kDestinationOverrun,
  kUnknownSignal,
  kNoSignal,
  kOffRail,  // As kOtherPeer, where only the rail is connected.
  kPing,
  kSignalledValue,
  kValues,
  kStrongAfterData,  // From here on NCCL has weak signals.
  kWeakWithData,
  kWeakAfterData,
  kLegacyAfterData,  // The deprecated type, where strong signals were not required.
  kUnaskedStrong,
  kGet,
  kTimeout
};

struct Mailbox {
  uint32_t source[kThreads];
  uint32_t slots[kSlots][kThreads];
};

__host__ __device__ uint32_t Message(int rank, int round, int lane) {
  return 0x01010101U * (1 + round) + 0x10000 * rank + 0x100 * lane;
}

// Each rank sends to the next node, which acknowledges each slot that it has read.
__global__ void Ring(ncclDevComm comm, ncclWindow_t window, Case c, uint32_t *received) {
  ncclGin gin(comm, 0), data(comm, c == kOtherContext || c == kFlushAsArrival ? 1 : 0);
  ncclTeam rail = ncclTeamRail(comm), world = ncclTeamWorld(comm);
  int lane = static_cast<int>(threadIdx.x);
  int twin = comm.lsaRank ^ (c == kOtherPeer || c == kOffRail ? 1 : 0);
  int next = (comm.rank + comm.lsaSize) % comm.nRanks;
  int previous = (rail.rank + rail.nRanks - 1) % rail.nRanks;
  auto *own = static_cast<Mailbox *>(ncclGetLocalPointer(window, 0));
  const auto *inbox = static_cast<Mailbox *>(ncclGetLsaPointer(window, 0, twin));
  for (int round = 0; round < kRounds; round++) {
    own->source[lane] = Message(comm.rank, round, lane);
    if (c != kNoBarrier) __syncthreads();
    if (lane == 0) {
      if (c != kNoAcknowledgement && round >= kSlots) {
        gin.waitSignal(ncclCoopThread(), kAcknowledged, round - kSlots + 1);
      }
      size_t to = offsetof(Mailbox, slots) + round % kSlots * sizeof own->source;
      data.put(world, next - comm.lsaRank + twin, window, to + (c == kDestinationOverrun ? 33 : 0),
               window, c == kSourceOverrun ? 65 : 0, sizeof own->source, ncclGin_None{},
               ncclGin_CounterInc{0});
      if (c == kCounted) {
        data.waitCounter(ncclCoopThread(), 0, round + 1);
      } else if (c != kNoFlush && c != kOtherContext) {
        data.flush(ncclCoopThread());
      }
      gin.signal(
          world, next,
          ncclGin_SignalAdd{c == kUnknownSignal ? 9U : kArrived, c == kNoSignal ? 0 : kStride});
      while (gin.readSignal(kArrived, 64, cuda::memory_order_relaxed) < (round + 1) * kStride) {
      }
      if (c != kNoAcquire) gin.waitSignal(ncclCoopThread(), kArrived, (round + 1) * kStride);
    }
    __syncthreads();
    received[round * kThreads + lane] = inbox->slots[round % kSlots][lane];
    if (lane == 0 && c == kOtherContext) data.flush(ncclCoopThread());
    gin.signal(rail, previous, ncclGin_SignalInc{kAcknowledged}, ncclCoopCta());
  }
}

__host__ __device__ uint64_t Value(int rank, int i) { return (rank + 1) * 0x0102030405060708 + i; }

// All threads fill one ring with values, and then wait for the rail in NCCL's barrier.
__global__ void Values(ncclDevComm comm, ncclWindow_t window) {
  ncclGin gin(comm, static_cast<int>(2 % comm.ginContextCount));
  int next = (comm.rank + comm.lsaSize) % comm.nRanks;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < kValueCount; i += kThreads) {
    gin.putValue(ncclTeamWorld(comm), next, window, i * sizeof(uint64_t), Value(comm.rank, i));
  }
  ncclGinBarrierSession<ncclCoopCta> barrier(ncclCoopCta(), gin, ncclTeamTagRail(), 0);
  barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel, ncclGinFenceLevel::Relaxed);
}

__global__ void Ping(ncclDevComm comm, ncclWindow_t window, bool with_value) {
  ncclGin gin(comm, 0);
  int next = (comm.rank + comm.lsaSize) % comm.nRanks;
  if (with_value) {
    gin.putValue(ncclTeamWorld(comm), next, window, 0, 1, ncclGin_SignalInc{kArrived});
  } else {
    gin.signal(ncclTeamWorld(comm), next, ncclGin_SignalInc{kArrived});
  }
  gin.waitSignal(ncclCoopThread(), kArrived, 1);
}

// One thread sends one message, with a signal of either strength.
__global__ void Once([[maybe_unused]] ncclDevComm comm, [[maybe_unused]] ncclWindow_t window,
                     [[maybe_unused]] Case c, [[maybe_unused]] uint32_t *received) {
#if NCCL_VERSION_CODE >= 23005
  ncclGin gin(comm, 1);
  ncclTeam rail = ncclTeamRail(comm);
  int next = (rail.rank + 1) % rail.nRanks;
  auto *own = static_cast<Mailbox *>(ncclGetLocalPointer(window, 0));
  size_t to = offsetof(Mailbox, slots), bytes = sizeof own->source;
  for (int lane = 0; lane < kThreads; lane++) own->source[lane] = Message(comm.rank, 0, lane);
  if (c == kGet) gin.get(rail, next, window, 0, window, to, bytes);
  if (c == kWeakWithData) {
    gin.put(rail, next, window, to, window, 0, bytes, ncclGin_WeakSignalInc{kArrived});
  } else {
    gin.put(rail, next, window, to, window, 0, bytes);
    if (c == kWeakAfterData) {
      gin.signal(rail, next, ncclGin_WeakSignalInc{kArrived});
    } else if (c == kLegacyAfterData) {
      gin.signal(rail, next, ncclGin_SignalInc{kArrived});
    } else {
      gin.signal(rail, next, ncclGin_StrongSignalInc{kArrived});
    }
  }
  gin.waitSignal(ncclCoopThread(), kArrived, 1);
#if NCCL_VERSION_CODE >= 23203
  if (c == kTimeout && gin.waitSignal(ncclCoopThread(), kArrived, 2, 64, cuda::memory_order_acquire,
                                      1000000000) != ncclTimeout) {
    return;
  }
#endif
  for (int lane = 0; lane < kThreads; lane++) received[lane] = own->slots[0][lane];
#endif
}

__global__ void Touch(ncclWindow_t window, int peer, bool store) {
  auto *word = static_cast<volatile int *>(ncclGetPeerPointer(window, 0, peer));
  if (store || *word != 0) *word = 1;
}

__global__ void FindTeams(ncclDevComm comm, ncclTeam *teams) {
  teams[0] = ncclTeamLsa(comm);
  teams[1] = ncclTeamRail(comm);
}

__global__ void Store(char *address, char value) { *address = value; }

std::vector<ncclDevComm> MakeDeviceComms(const std::vector<Rank> &team, [[maybe_unused]] Case c) {
  std::vector<ncclDevComm> comms(team.size());
  ncclDevCommRequirements needs = NoRequirements();
  needs.ginSignalCount = kSignals;
  needs.ginCounterCount = needs.railGinBarrierCount = 1;
#if NCCL_VERSION_CODE >= 22907
  needs.ginConnectionType = c == kOtherPeer ? NCCL_GIN_CONNECTION_FULL : NCCL_GIN_CONNECTION_RAIL;
#endif
#if NCCL_VERSION_CODE >= 23005
  needs.ginStrongSignalsRequired =
      c != kWeakWithData && c != kLegacyAfterData && c != kUnaskedStrong;
  needs.ginVaSignalsRequired = false;
#endif
  Check(ncclGroupStart());
  for (int r = 0; r < kRanks; r++) Check(ncclDevCommCreate(team[r].comm, &needs, &comms[r]));
  Check(ncclGroupEnd());
  return comms;
}

template <typename T, typename Expected>
bool Holds(const T *on_gpu, int count, Expected expected) {
  std::vector<T> got = Fetch(on_gpu, count);
  for (int i = 0; i < count; i++) {
    if (got[i] == expected(i)) continue;
    std::printf("wrong result: element %d\n", i);
    return false;
  }
  return true;
}

bool Exchange(Case c) {
  size_t bytes = c == kValues ? kValueCount * sizeof(uint64_t) : sizeof(Mailbox);
  std::vector<Rank> team = MakeTeam(kRanks, bytes, 0);
  std::vector<ncclDevComm> comms = MakeDeviceComms(team, c);
  if (comms[0].ginContextCount == 0) {
    std::puts("created without GIN");
    return false;
  }
  uint32_t *received[kRanks];
  for (int r = 0; r < kRanks; r++) {
    Check(cudaSetDevice(r));
    received[r] = Allocate<uint32_t>(kRounds * kThreads);
    if (c == kValues) {
      Values<<<1, kThreads, 0, team[r].stream>>>(comms[r], team[r].window);
    } else if (c >= kStrongAfterData) {
      Once<<<1, 1, 0, team[r].stream>>>(comms[r], team[r].window, c, received[r]);
    } else if (c >= kPing) {
      Ping<<<1, 1, 0, team[r].stream>>>(comms[r], team[r].window, c == kSignalledValue);
    } else {
      Ring<<<1, kThreads, 0, team[r].stream>>>(comms[r], team[r].window, c, received[r]);
    }
  }
  Finish(kRanks);
  bool right = true;
  for (int r = 0; r < kRanks && right && c != kPing; r++) {
    int from = (r + kRanks - comms[r].lsaSize) % kRanks;
    int rounds = c >= kStrongAfterData ? 1 : kRounds;
    if (c == kSignalledValue) {
      right = Holds(reinterpret_cast<int *>(team[r].own), 1, [](int) { return 1; });
      continue;
    }
    right = c == kValues ? Holds(reinterpret_cast<uint64_t *>(team[r].own), kValueCount,
                                 [&](int i) { return Value(from, i); })
                         : Holds(received[r], rounds * kThreads,
                                 [&](int i) { return Message(from, i / kThreads, i % kThreads); });
  }
  for (int r = 0; r < kRanks; r++) {  // The last acknowledgements may still be on their way.
    Check(ncclDevCommDestroy(team[r].comm, &comms[r]));
    Check(ncclCommWindowDeregister(team[r].comm, team[r].window));
    Check(ncclMemFree(team[r].own));
    Check(ncclCommDestroy(team[r].comm));
  }
  return right;
}

// The first rank of each team multicasts its number plus one. Prints what each rank then holds.
void Multicast() {
  std::vector<Rank> team = MakeTeam(kRanks, 1, 0);
  std::vector<char *> addresses = FindMulticast(team);
  for (int r = 0; r < kRanks; r += ncclTeamLsa(team[r].comm).nRanks) {
    Check(cudaSetDevice(r));
    Store<<<1, 1>>>(addresses[r], static_cast<char>(r + 1));
  }
  Finish(kRanks);
  for (const Rank &rank : team) std::printf("%d\n", Fetch(rank.own, 1)[0]);
}

// Splits the ranks by a digit each. Prints each one's rank/size in its LSA team and on its rail.
void PrintTeams(const std::string &colors) {
  ncclComm_t whole[kRanks], parts[kRanks];
  Check(ncclCommInitAll(whole, kRanks, nullptr));
  Check(ncclGroupStart());
  for (int r = 0; r < kRanks; r++)
    Check(ncclCommSplit(whole[r], colors.at(r), 0, &parts[r], nullptr));
  Check(ncclGroupEnd());
  ncclDevComm comms[kRanks];
  ncclDevCommRequirements needs = NoRequirements();
  Check(ncclGroupStart());
  for (int r = 0; r < kRanks; r++) Check(ncclDevCommCreate(parts[r], &needs, &comms[r]));
  Check(ncclGroupEnd());
  for (int r = 0; r < kRanks; r++) {
    Check(cudaSetDevice(r));
    auto *found = Allocate<ncclTeam>(2);
    FindTeams<<<1, 1>>>(comms[r], found);
    std::vector<ncclTeam> teams = Fetch(found, 2);
    for (auto [host, device] : {std::pair(ncclTeamLsa(parts[r]), teams[0]),
                                std::pair(ncclTeamRail(parts[r]), teams[1])}) {
      bool same =
          host.rank == device.rank && host.nRanks == device.nRanks && host.stride == device.stride;
      std::printf("%d/%d%s ", host.rank, host.nRanks, same ? "" : " on the host alone");
    }
    std::puts("");
  }
}

void PrintProperties() {
#ifdef NCCL_COMM_PROPERTIES_INITIALIZER
  ncclComm_t comms[kRanks];
  Check(ncclCommInitAll(comms, kRanks, nullptr));
  ncclCommProperties_t has = NCCL_COMM_PROPERTIES_INITIALIZER;
  Check(ncclCommQueryProperties(comms[0], &has));
  std::printf("%s%s%s\n", has.deviceApiSupport ? "device " : "",
              has.multimemSupport ? "multicast " : "",
              has.ginType == NCCL_GIN_TYPE_PROXY ? "proxy" : "");
#endif
}

}  // namespace

int main(int argc, char **argv) {
  const std::map<std::string, Case> exchanges = {{"sound", kSound},
                                                 {"counted", kCounted},
                                                 {"no_flush", kNoFlush},
                                                 {"no_acknowledgement", kNoAcknowledgement},
                                                 {"no_barrier", kNoBarrier},
                                                 {"no_acquire", kNoAcquire},
                                                 {"other_context", kOtherContext},
                                                 {"other_peer", kOtherPeer},
                                                 {"flush_as_arrival", kFlushAsArrival},
                                                 {"source_overrun", kSourceOverrun},
                                                 {"destination_overrun", kDestinationOverrun},
                                                 {"unknown_signal", kUnknownSignal},
                                                 {"no_signal", kNoSignal},
                                                 {"ping", kPing},
                                                 {"signalled_value", kSignalledValue},
                                                 {"values", kValues},
                                                 {"off_rail", kOffRail},
                                                 {"strong_after_data", kStrongAfterData},
                                                 {"weak_with_data", kWeakWithData},
                                                 {"weak_after_data", kWeakAfterData},
                                                 {"legacy_after_data", kLegacyAfterData},
                                                 {"unasked_strong", kUnaskedStrong},
                                                 {"get", kGet},
                                                 {"timeout", kTimeout}};
  if (argc < 2) return 2;
  std::string name = argv[1];
  if (exchanges.count(name) != 0) return Exchange(exchanges.at(name)) ? 0 : 1;
  if ((name == "load" || name == "store") && argc == 4) {  // From one rank to another.
    Rank from = MakeTeam(kRanks, sizeof(int), 0).at(std::stoi(argv[2]));
    Check(cudaSetDevice(from.gpu));
    Touch<<<1, 1>>>(from.window, std::stoi(argv[3]), name == "store");
    Finish(kRanks);
  } else if (name == "multicast") {
    Multicast();
  } else if (name == "teams" && argc == 3) {
    PrintTeams(argv[2]);
  } else if (name == "properties") {
    PrintProperties();
  } else if (name == "version") {
    std::printf("%d\n", NCCL_VERSION_CODE);
  } else {
    return 2;
  }
}
