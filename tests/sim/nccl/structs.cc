#include "tests/sim/nccl/structs.h"

// Calls that are defined here are exported.
#pragma GCC visibility push(default)
#include <nccl.h>
#include <nccl_device.h>
#pragma GCC visibility pop

// From 2.29.7 contexts, signals and descriptors are laid out in other ways.
#define SERVES_GIN (NCCL_VERSION_CODE < 22907)
#if SERVES_GIN
#include <nccl_device/gin/proxy/gin_proxy_device_host_common.h>
#endif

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

#if SERVES_GIN
static_assert(GIN_CONTEXTS == NCCL_GIN_MAX_CONTEXTS);
static_assert(DESCRIPTOR_BYTES == sizeof(ncclGinProxyGfd_t));

// An epoch for each barrier and context.
uint64_t GinBarrierBytes(int barriers) { return uint64_t{4} * GIN_CONTEXTS * barriers; }

void ReadGinRequirements(const ncclDevCommRequirements &asked, Membership self,
                         Requirements &found) {
  if (NCCL_VERSION_CODE < 22900) found.gin |= self.lsa_size < self.ranks;
  int barriers = std::max(asked.barrierCount, asked.railGinBarrierCount);
  found.rail_barrier_signal = found.signals;
  found.signals += barriers;
  if (found.signals == 0) return;
  found.rail_barrier_offset = Reserve(found, GinBarrierBytes(barriers));
  found.shadows_offset = Reserve(found, sizeof(uint64_t) * GIN_CONTEXTS * found.signals);
}

void FillGin(ncclDevComm &filled, Placement resources, const Requirements &asked,
             const GinShare &gin) {
  filled.railGinBarrier.signal0 = asked.rail_barrier_signal;
  filled.railGinBarrier.bufHandle = asked.rail_barrier_offset / kResourceUnit;
  filled.ginContextCount = gin.contexts;
  for (int i = 0; i < gin.contexts; i++) {
#if NCCL_VERSION_CODE < 22900
    filled.ginTypes[i] = NCCL_NET_DEVICE_GIN_PROXY;
#else
    filled.ginNetDeviceTypes[i] = NCCL_NET_DEVICE_GIN_PROXY;
#endif
    Point(filled.ginHandles[i], gin.handles[i]);
  }
  filled.ginSignalBase = gin.ids[GIN_SIGNALS].first;
  filled.ginSignalCount = static_cast<int>(gin.ids[GIN_SIGNALS].count);
  filled.ginCounterBase = gin.ids[GIN_COUNTERS].first;
  filled.ginCounterCount = static_cast<int>(gin.ids[GIN_COUNTERS].count);
  Point(filled.ginSignalShadows,
        resources.base + filled.lsaRank * resources.stride + asked.shadows_offset);
}
#else
void ReadGinRequirements(const ncclDevCommRequirements &asked, Membership, Requirements &found) {
  found.gin |= asked.ginConnectionType != NCCL_GIN_CONNECTION_NONE;
  found.gin |= asked.barrierCount != 0 || asked.railGinBarrierCount != 0;
  if (found.gin) found.unsupported = "GIN after NCCL 2.29.3";
}

void FillGin(ncclDevComm &, Placement, const Requirements &, const GinShare &) {}
#endif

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

#if SERVES_GIN
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t, ncclTeam_t, int nBarriers,
                                             ncclGinBarrierHandle_t *outHandle,
                                             ncclDevResourceRequirements_t *outReq) {
  *outReq = {};
  outReq->bufferAlign = 4;
  outReq->bufferSize = GinBarrierBytes(nBarriers);
  outReq->outBufferHandle = &outHandle->bufHandle;
  outReq->ginSignalCount = nBarriers;
  outReq->outGinSignalStart = &outHandle->signal0;
  return ncclSuccess;
}
#endif
}

size_t nccl_window_bytes() { return sizeof(ncclWindow_vidmem); }

void nccl_fill_window(void *window, Membership self, Placement where) {
  ncclWindow_vidmem filled{};
  Place(filled, where);
  filled.worldRank = self.rank;
  filled.lsaRank = self.rank % self.lsa_size;
#if SERVES_GIN
  for (ncclGinWindow_t &handle : filled.ginWins) Point(handle, where.gin_handle);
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
  found.gin = asked.ginForceEnable || found.signals != 0 || found.counters != 0;
  for (const auto *item = asked.resourceRequirementsList; item != nullptr; item = item->next) {
    uint64_t start = Reserve(found, item->bufferSize, item->bufferAlign);
    if (item->outBufferHandle != nullptr) *item->outBufferHandle = start / kResourceUnit;
    if (item->outGinSignalStart != nullptr) *item->outGinSignalStart = found.signals;
    if (item->outGinCounterStart != nullptr) *item->outGinCounterStart = found.counters;
    found.signals += item->ginSignalCount;
    found.counters += item->ginCounterCount;
  }
  if (NCCL_VERSION_CODE >= 22900) found.gin |= found.signals != 0 || found.counters != 0;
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

#if SERVES_GIN
GinShare nccl_gin_share(const void *device_comm) {
  const auto &comm = *static_cast<const ncclDevComm *>(device_comm);
  GinShare share{};
  share.ids[GIN_SIGNALS] = {comm.ginSignalBase, static_cast<uint32_t>(comm.ginSignalCount)};
  share.ids[GIN_COUNTERS] = {comm.ginCounterBase, static_cast<uint32_t>(comm.ginCounterCount)};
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
  d.is_inline = (header.op & ncclGinProxyOpWithInline) != 0;
  d.signals = (header.op & (ncclGinProxyOpWithSignalInc | ncclGinProxyOpWithSignalAdd)) != 0;
  d.counts = (header.op & ncclGinProxyOpWithCounter) != 0;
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
#else
// No device communicator has GIN, so no proxy is started.
GinShare nccl_gin_share(const void *) { return {}; }
size_t nccl_gin_context_bytes() { return 0; }
void nccl_fill_gin_context(void *, GinContext) {}
Descriptor nccl_read_descriptor(const void *) { return {}; }
#endif

bool nccl_fill_properties([[maybe_unused]] void *properties, [[maybe_unused]] Membership self) {
#ifdef NCCL_COMM_PROPERTIES_INITIALIZER
  auto &filled = *static_cast<ncclCommProperties_t *>(properties);
  if (filled.magic != NCCL_API_MAGIC) return false;
  filled.rank = self.rank;
  filled.nRanks = self.ranks;
  filled.cudaDev = filled.nvmlDev = self.gpu;
  filled.deviceApiSupport = self.symmetric;
  filled.multimemSupport = self.multicast;
  filled.ginType = self.gin ? NCCL_GIN_TYPE_PROXY : NCCL_GIN_TYPE_NONE;
#if !SERVES_GIN
  filled.railedGinType = filled.ginType;
  filled.nLsaTeams = self.ranks / self.lsa_size;
#endif
  return true;
#else
  return false;
#endif
}
