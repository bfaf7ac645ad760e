#include "tests/sim/nccl/structs.h"

// Calls that are defined here are exported.
#pragma GCC visibility push(default)
#include <nccl.h>
#include <nccl_device.h>
#pragma GCC visibility pop

#include <nccl_device/gin/proxy/gin_proxy_device_host_common.h>

#include <algorithm>
#include <cstring>
#include <iterator>

namespace {

constexpr uint64_t kResourceUnit = 128;  // What a resource's handle counts in.

// For each barrier, three words of state and an inbox word for every rank.
uint64_t BarrierBytes(int barriers, int ranks) { return uint64_t{4} * barriers * (ranks + 3); }

template <typename Window>
void Place(Window &window, Placement where) {
  window.lsaFlatBase = reinterpret_cast<char *>(where.base);
  window.stride4G = static_cast<uint32_t>(where.stride >> 32);
  window.mcOffset4K = static_cast<uint32_t>(where.multicast_offset >> 12);
}

template <typename T>
void Point(T *&pointer, uint64_t address) {
  pointer = reinterpret_cast<T *>(address);
}

// Returns the offset of that many more bytes of resources.
uint64_t Reserve(Requirements &found, uint64_t bytes, uint64_t alignment = 1) {
  uint64_t unit = std::max(kResourceUnit, alignment);
  uint64_t start = (found.resource_bytes + unit - 1) / unit * unit;
  found.resource_bytes = start + bytes;
  return start;
}

static_assert(DESCRIPTOR_BYTES == sizeof(ncclGinProxyGfd_t));

#if GIN_TAKES_CONNECTION_TYPE
// A barrier has a signal for each rank of its team, and no memory.
int GinBarrierSignals(int barriers, int ranks) { return barriers * ranks; }
uint64_t GinBarrierBytes(int) { return 0; }

void ReadConnection(const ncclDevCommRequirements &asked, Membership, Requirements &found) {
  ncclGinConnectionType_t type =
      asked.ginForceEnable ? NCCL_GIN_CONNECTION_FULL : asked.ginConnectionType;
  if (type == NCCL_GIN_CONNECTION_FULL) {
    found.gin = GIN_TO_ALL;
  } else if (type == NCCL_GIN_CONNECTION_RAIL) {
    found.gin = GIN_TO_RAIL;
  } else if (type != NCCL_GIN_CONNECTION_NONE) {
    found.unsupported = "this ginConnectionType";
  } else {
    found.unconnected = found.signals != 0 || found.counters != 0 || asked.barrierCount != 0 ||
                        asked.railGinBarrierCount != 0;
  }
  found.contexts = std::max(asked.ginContextCount, 1);
#if !GIN_SHARES_CONTEXTS
  if (asked.barrierCount != 0) found.unsupported = "barrierCount";
  if (asked.worldGinBarrierCount != 0) found.unsupported = "worldGinBarrierCount";
#endif
}

// All contexts lie on one connection.
void FillContexts(ncclDevComm &filled, [[maybe_unused]] const Requirements &asked,
                  const GinShare &gin) {
  filled.ginConnectionCount = gin.contexts == 0 ? 0 : 1;
  filled.ginNetDeviceTypes[0] = NCCL_NET_DEVICE_GIN_PROXY;
  Point(filled.ginHandles[0], gin.handle);
#if GIN_TRIES_EACH_BACK_END
  filled.ginConnectionStride = 1;
  filled.ginConnectionStride_rcp32 = nccl::utility::idivRcp32(1);
  filled.ginContextStride = asked.gin == GIN_TO_RAIL ? filled.lsaSize : 1;
#elif GIN_HAS_WEAK_SIGNALS
  filled.ginContextsRailed = asked.gin == GIN_TO_RAIL;
#elif GIN_SHARES_CONTEXTS
  filled.ginIsRailed = asked.gin == GIN_TO_RAIL;
#endif
}
#else
static_assert(GIN_CONTEXTS == NCCL_GIN_MAX_CONTEXTS);

// A barrier has one signal, and an epoch for each context.
int GinBarrierSignals(int barriers, int) { return barriers; }
uint64_t GinBarrierBytes(int barriers) { return uint64_t{4} * GIN_CONTEXTS * barriers; }

void ReadConnection(const ncclDevCommRequirements &asked, Membership self, Requirements &found) {
  bool wanted = asked.ginForceEnable || asked.ginSignalCount != 0 || asked.ginCounterCount != 0;
  wanted |= NCCL_VERSION_CODE < 22900 ? self.lsa_size < self.ranks
                                      : found.signals != 0 || found.counters != 0;
  found.gin = wanted ? GIN_TO_ALL : GIN_TO_NONE;
  found.contexts = GIN_CONTEXTS;
}

void FillContexts(ncclDevComm &filled, const Requirements &, const GinShare &gin) {
  for (int i = 0; i < gin.contexts; i++) {
#if NCCL_VERSION_CODE < 22900
    filled.ginTypes[i] = NCCL_NET_DEVICE_GIN_PROXY;
#else
    filled.ginNetDeviceTypes[i] = NCCL_NET_DEVICE_GIN_PROXY;
#endif
    Point(filled.ginHandles[i], gin.handle + i * sizeof(ncclGinProxyGpuCtx_t));
  }
}
#endif

void ReadGinRequirements(const ncclDevCommRequirements &asked, Membership self,
                         Requirements &found) {
  ReadConnection(asked, self, found);
#if GIN_HAS_WEAK_SIGNALS
  found.strong_signals = asked.ginStrongSignalsRequired;
#else
  found.strong_signals = true;
#endif
  int barriers = std::max(asked.barrierCount, asked.railGinBarrierCount);
  found.rail_barrier_signal = found.signals;
  found.signals += GinBarrierSignals(barriers, self.ranks / self.lsa_size);
  if (found.signals == 0) return;
  found.rail_barrier_offset = Reserve(found, GinBarrierBytes(barriers));
  found.shadows_offset = Reserve(found, sizeof(uint64_t) * found.contexts * found.signals);
}

void FillGin(ncclDevComm &filled, Placement resources, const Requirements &asked,
             const GinShare &gin) {
  FillContexts(filled, asked, gin);
  filled.ginContextCount = gin.contexts;
  filled.ginSignalCount = static_cast<int>(gin.ids[GIN_SIGNALS].count);
  filled.ginCounterCount = static_cast<int>(gin.ids[GIN_COUNTERS].count);
  Point(filled.ginSignalShadows,
        resources.base + filled.lsaRank * resources.stride + asked.shadows_offset);
  filled.railGinBarrier.signal0 = asked.rail_barrier_signal;
#if !GIN_TAKES_CONNECTION_TYPE
  filled.railGinBarrier.bufHandle = asked.rail_barrier_offset / kResourceUnit;
#endif
#if GIN_SHARES_CONTEXTS
  filled.ginSignalBase = gin.ids[GIN_SIGNALS].first;
  filled.ginCounterBase = gin.ids[GIN_COUNTERS].first;
#endif
#if GIN_HAS_WEAK_SIGNALS
  filled.ginStrongLegacySignals = asked.strong_signals;
#endif
}

}  // namespace

extern "C" {

int ncclLLA2ACalcSlots(int maxElts, int maxEltSize) { return maxElts * ((maxEltSize + 7) / 8); }

// For each block, a 16-byte line for its epoch and two stages of slots.
ncclResult_t ncclLLA2ACreateRequirement(int nBlocks, int nSlots, ncclLLA2AHandle_t *outHandle,
                                        ncclDevResourceRequirements_t *outReq) {
  *outReq = {};
  outReq->bufferAlign = 16;
  outReq->bufferSize = size_t{16} * nBlocks * (2 * nSlots + 1);
  outReq->outBufferHandle = &outHandle->bufHandle;
  outHandle->nSlots = nSlots;
  return ncclSuccess;
}

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int nBarriers,
                                             ncclLsaBarrierHandle_t *outHandle,
                                             ncclDevResourceRequirements_t *outReq) {
  *outReq = {};
  outReq->bufferAlign = 4;
  outReq->bufferSize = BarrierBytes(nBarriers, team.nRanks);
  outReq->outBufferHandle = &outHandle->bufHandle;
  outHandle->nBarriers = nBarriers;
  return ncclSuccess;
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t, ncclTeam_t team, int nBarriers,
                                             ncclGinBarrierHandle_t *outHandle,
                                             ncclDevResourceRequirements_t *outReq) {
  *outReq = {};
#if !GIN_TAKES_CONNECTION_TYPE
  outReq->bufferAlign = 4;
  outReq->bufferSize = GinBarrierBytes(nBarriers);
  outReq->outBufferHandle = &outHandle->bufHandle;
#endif
  outReq->ginSignalCount = GinBarrierSignals(nBarriers, team.nRanks);
  outReq->outGinSignalStart = &outHandle->signal0;
  return ncclSuccess;
}
}

size_t nccl_window_bytes() { return sizeof(ncclWindow_vidmem); }

void nccl_fill_window(void *window, Membership self, Placement where) {
  ncclWindow_vidmem filled{};
  Place(filled, where);
  filled.worldRank = self.rank;
  filled.lsaRank = self.rank % self.lsa_size;
#if GIN_TRIES_EACH_BACK_END
  for (ncclGinWindow_t &handle : filled.ginWinsDefaultBackend) Point(handle, where.gin_handle);
#else
  for (ncclGinWindow_t &handle : filled.ginWins) Point(handle, where.gin_handle);
#endif
#if !GIN_SHARES_CONTEXTS
  filled.numSegments = 1;
#endif
  std::memcpy(window, &filled, sizeof filled);
}

Requirements nccl_read_requirements(const void *requirements, Membership self) {
  const auto &asked = *static_cast<const ncclDevCommRequirements *>(requirements);
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  if (asked.magic != NCCL_API_MAGIC) return {};
#endif
  Requirements found{};
  found.initialised = true;
  found.multimem = asked.lsaMultimem;
  found.barriers = std::max(asked.lsaBarrierCount, asked.barrierCount);
  found.resource_bytes = BarrierBytes(found.barriers, self.lsa_size);
  found.signals = asked.ginSignalCount;
  found.counters = asked.ginCounterCount;
  for (const auto *item = asked.resourceRequirementsList; item != nullptr; item = item->next) {
    uint64_t start = Reserve(found, item->bufferSize, item->bufferAlign);
    if (item->outBufferHandle != nullptr) *item->outBufferHandle = start / kResourceUnit;
    if (item->outGinSignalStart != nullptr) *item->outGinSignalStart = found.signals;
    if (item->outGinCounterStart != nullptr) *item->outGinCounterStart = found.counters;
    found.signals += item->ginSignalCount;
    found.counters += item->ginCounterCount;
  }
  ReadGinRequirements(asked, self, found);
  if (asked.teamRequirementsList != nullptr) found.unsupported = "teamRequirementsList";
  return found;
}

void nccl_fill_device_comm(void *device_comm, Membership self, uint64_t multicast_base,
                           Placement resources, Requirements asked, GinShare gin) {
  ncclDevComm filled{};
  filled.rank = self.rank;
  filled.nRanks = self.ranks;
  filled.nRanks_rcp32 = nccl::utility::idivRcp32(self.ranks);
  filled.lsaRank = self.rank % self.lsa_size;
  filled.lsaSize = self.lsa_size;
  filled.lsaSize_rcp32 = nccl::utility::idivRcp32(self.lsa_size);
  filled.lsaMultimem.mcBasePtr = reinterpret_cast<void *>(multicast_base);
  filled.resourceWindow = reinterpret_cast<ncclWindow_t>(resources.handle);
  Place(filled.resourceWindow_inlined, resources);
  filled.lsaBarrier.nBarriers = asked.barriers;  // They come first, so their handle is 0.
  FillGin(filled, resources, asked, gin);
  std::memcpy(device_comm, &filled, sizeof filled);
}

void *nccl_resource_window(const void *device_comm) {
  return static_cast<const ncclDevComm *>(device_comm)->resourceWindow;
}

GinShare nccl_gin_share(const void *device_comm) {
  const auto &comm = *static_cast<const ncclDevComm *>(device_comm);
  GinShare share{};
  share.handle = reinterpret_cast<uint64_t>(comm.ginHandles[0]);
  share.ids[GIN_SIGNALS].count = comm.ginSignalCount;
  share.ids[GIN_COUNTERS].count = comm.ginCounterCount;
#if GIN_SHARES_CONTEXTS
  share.ids[GIN_SIGNALS].first = comm.ginSignalBase;
  share.ids[GIN_COUNTERS].first = comm.ginCounterBase;
#endif
  return share;
}

size_t nccl_gin_context_bytes() { return sizeof(ncclGinProxyGpuCtx_t); }

void nccl_fill_gin_context(void *context, GinContext at) {
  ncclGinProxyGpuCtx_t filled{};
  filled.nranks = at.ranks;
  filled.queueSize = at.slots;
  Point(filled.queues, at.rings);
  Point(filled.pis, at.produced);
  Point(filled.cis, at.consumed);
  Point(filled.signals, at.signals);
  Point(filled.counters, at.counters);
#if GIN_HAS_WEAK_SIGNALS
  Point(filled.signalOffsets, at.signal_offsets);
  Point(filled.lastIssuedGet, at.gets);
  filled.lastVisibleGet = filled.lastIssuedGet + at.ranks;
#endif
  std::memcpy(context, &filled, sizeof filled);
}

Descriptor nccl_read_descriptor(const void *words) {
  ncclGinProxyQword_t word[ncclGinProxyGfdQwords];
  std::memcpy(word, words, sizeof word);
  const auto &header = word[ncclGinProxyGfdHeader].header;
  const auto &low = word[ncclGinProxyGfdInlineLow].inlineLow;
  const auto &completion = word[ncclGinProxyGfdCompletion].completion;
  const auto &signal = word[ncclGinProxyGfdSignalVal].signalVal;
  Descriptor d{};
  d.whole = std::all_of(std::begin(word), std::end(word), [](auto w) { return w.flag.v != 0; });
#if GIN_SHARES_CONTEXTS
  unsigned op = header.op;
#else
  unsigned op = word[ncclGinProxyGfdHeaderExt].headerExt.op;
#endif
  d.is_put = (op & ncclGinProxyOpPut) != 0;
  d.is_inline = (op & ncclGinProxyOpWithInline) != 0;
  d.signals = (op & (ncclGinProxyOpWithSignalInc | ncclGinProxyOpWithSignalAdd)) != 0;
  d.counts = (op & ncclGinProxyOpWithCounter) != 0;
#if GIN_HAS_WEAK_SIGNALS
  d.is_weak = signal.isStrongSignal == 0;
#endif
  d.bytes = header.size;
  d.value = low.inlineValLow | uint64_t{low.inlineValLow2} << 32 |
            uint64_t{word[ncclGinProxyGfdInlineHigh].inlineHigh.inlineValHigh} << 48;
  d.source_window = word[ncclGinProxyGfdSrcHandle].srcHandle.srcHandle;
  d.source_offset = word[ncclGinProxyGfdSrcOff].srcOff.srcOff;
  d.destination_window = word[ncclGinProxyGfdDstHandle].dstHandle.dstHandle;
  d.destination_offset = word[ncclGinProxyGfdDstOff].dstOff.dstOff;
  d.signal = completion.signalId;
  d.counter = completion.counterId;
  d.increment = completion.signalValLow | uint64_t{signal.signalValLow2} << 16 |
                uint64_t{signal.signalValHigh} << 32;
  return d;
}

bool nccl_fill_properties([[maybe_unused]] void *properties, [[maybe_unused]] Membership self) {
#ifdef NCCL_COMM_PROPERTIES_INITIALIZER
  auto &filled = *static_cast<ncclCommProperties_t *>(properties);
  if (filled.magic != NCCL_API_MAGIC) return false;
  filled.rank = self.rank;
  filled.nRanks = self.ranks;
  filled.cudaDev = filled.nvmlDev = self.gpu;
  filled.deviceApiSupport = self.symmetric && !(self.withholds_gin && self.lsa_size < self.ranks);
  filled.multimemSupport = self.multicast;
  filled.ginType = self.gin && !self.withholds_gin ? NCCL_GIN_TYPE_PROXY : NCCL_GIN_TYPE_NONE;
#if GIN_TRIES_EACH_BACK_END
  if (self.gin && !self.strong_signals) filled.ginType = NCCL_GIN_TYPE_EFA_GDA;
  filled.ginSupport[filled.ginType] = self.gin;
  filled.ginConnectionType = self.gin ? NCCL_GIN_CONNECTION_FULL : NCCL_GIN_CONNECTION_NONE;
  filled.ginMinStride = 1;
#endif
#if GIN_TAKES_CONNECTION_TYPE
  filled.railedGinType = filled.ginType;
  filled.nLsaTeams = self.ranks / self.lsa_size;
#endif
  return true;
#else
  return false;
#endif
}
