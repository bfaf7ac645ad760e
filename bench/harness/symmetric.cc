#include "bench/harness/symmetric.h"

#include <algorithm>

#include "bench/kernels/kernels.h"
#include "bench/kernels/session.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

constexpr size_t kUnits[] = {8, 16};
constexpr size_t kPage = 4096;  // also what a full block moves, at 16 bytes a thread
constexpr size_t kHandleUnit = 128, kRankStep = size_t{1} << 32;

size_t WholePages(size_t bytes) { return DivideUp(bytes, kPage) * kPage; }

ncclDevCommRequirements NoRequirements() {
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  return NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  return {};
#endif
}

}  // namespace

struct Symmetric::Rank {
  char *memory;
  ncclWindow_t window;
  ncclDevComm comm;
  ncclLLA2AHandle slots[2];  // for units of 8 and 16 bytes
};

Symmetric::Symmetric(Harness &harness, bool sessions)
    : harness_(harness),
      buffer_bytes_(WholePages(harness.most_bytes())),
      window_bytes_(2 * buffer_bytes_ + kFlagBytes),
      has_sessions_(sessions),
      ranks_(harness.ranks()) {
  if (harness.loopback()) {
    FillByHand();
  } else {
    Register();
    if (sessions) CreateDeviceComms();
  }
}

Symmetric::~Symmetric() {
  if (harness_.loopback()) return;
  for (int r = 0; r < harness_.ranks(); r++) {
    ncclComm_t comm = harness_.ranks_team()->comm[r];
    harness_.Use(r);
    CheckNccl(ncclCommWindowDeregister(comm, ranks_[r].window));
    CheckNccl(ncclMemFree(ranks_[r].memory));
    if (has_sessions_) CheckNccl(ncclDevCommDestroy(comm, &ranks_[r].comm));
  }
}

char *Symmetric::input(int rank) const { return ranks_[rank].memory; }

int Symmetric::Blocks(size_t unit_bytes) const {
  Grid grid = GridOver(DivideUp(harness_.most_bytes(), unit_bytes));
  return static_cast<int>(std::min(grid.blocks, kMaxBlocks));
}

// A slot carries 8 bytes.
int Symmetric::Slots(size_t unit_bytes) const {
  return harness_.ranks() * kMaxThreads * static_cast<int>(unit_bytes / 8);
}

// For each block, a line of 16 bytes for its epoch and double-buffered slots.
size_t Symmetric::SlotBytes(size_t unit_bytes) const {
  return size_t{16} * Blocks(unit_bytes) * (1 + 2 * Slots(unit_bytes));
}

// For each block, three words of state and a word for every rank.
size_t Symmetric::BarrierBytes() const {
  return size_t{4} * Blocks(SL_PACK_BYTES) * (3 + harness_.ranks());
}

void Symmetric::Register() {
  for (int r = 0; r < harness_.ranks(); r++) {
    harness_.Use(r);
    CheckNccl(ncclMemAlloc(reinterpret_cast<void **>(&ranks_[r].memory), window_bytes_));
    harness_.Fill(r, ranks_[r].memory, 0, window_bytes_);
  }
  CheckNccl(ncclGroupStart());
  for (int r = 0; r < harness_.ranks(); r++) {
    harness_.Use(r);
    CheckNccl(ncclCommWindowRegister(harness_.ranks_team()->comm[r], ranks_[r].memory,
                                     window_bytes_, &ranks_[r].window, NCCL_WIN_COLL_SYMMETRIC));
  }
  CheckNccl(ncclGroupEnd());
}

void Symmetric::CreateDeviceComms() {
  struct Needs {
    ncclDevCommRequirements comm;
    ncclDevResourceRequirements slots[2];
  };
  std::vector<Needs> needs(ranks_.size());
  CheckNccl(ncclGroupStart());
  for (int r = 0; r < harness_.ranks(); r++) {
    Needs &own = needs[r];
    for (int u = 0; u < 2; u++) {
      CheckNccl(ncclLLA2ACreateRequirement(Blocks(kUnits[u]), Slots(kUnits[u]), &ranks_[r].slots[u],
                                           &own.slots[u]));
    }
    own.slots[0].next = &own.slots[1];
    own.comm = NoRequirements();
    own.comm.resourceRequirementsList = &own.slots[0];
    own.comm.lsaMultimem = harness_.multicast();
    own.comm.lsaBarrierCount = Blocks(SL_PACK_BYTES);
    harness_.Use(r);
    CheckNccl(ncclDevCommCreate(harness_.ranks_team()->comm[r], &own.comm, &ranks_[r].comm));
  }
  CheckNccl(ncclGroupEnd());
}

void Symmetric::FillByHand() {
  size_t slots_at[] = {window_bytes_ + WholePages(BarrierBytes()), 0};
  slots_at[1] = slots_at[0] + WholePages(SlotBytes(kUnits[0]));
  size_t bytes = slots_at[1] + SlotBytes(kUnits[1]);

  // A quarter of the memory is left for the channels and the other benchmarks.
  size_t spread = (ranks_.size() - 1) * kRankStep + bytes, free = 0, total = 0;
  harness_.Use(0);
  check_cuda(cudaMemGetInfo(&free, &total));
  has_sessions_ = has_sessions_ && bytes <= kRankStep && spread <= free / 4 * 3;
  size_t stride = has_sessions_ ? kRankStep : window_bytes_;
  char *base = nullptr;
  check_cuda(cudaMalloc(reinterpret_cast<void **>(&base),
                        has_sessions_ ? spread : ranks_.size() * stride));
  loopback_memory_.emplace_back(base, cudaFree);

  for (int r = 0; r < harness_.ranks(); r++) {
    Rank &rank = ranks_[r];
    rank.memory = base + r * stride;
    harness_.Fill(r, rank.memory, 0, has_sessions_ ? bytes : window_bytes_);
    if (!has_sessions_) continue;

    ncclWindow_vidmem window{};
    window.lsaFlatBase = base;
    window.stride4G = 1;
    window.lsaRank = window.worldRank = r;
    loopback_memory_.push_back(harness_.Allocate(r, sizeof window));
    rank.window = reinterpret_cast<ncclWindow_t>(loopback_memory_.back().get());
    harness_.Copy(r, rank.window, &window, sizeof window);

    rank.comm.rank = rank.comm.lsaRank = r;
    rank.comm.nRanks = rank.comm.lsaSize = harness_.ranks();
    rank.comm.resourceWindow = rank.window;
    rank.comm.resourceWindow_inlined.lsaFlatBase = base;
    rank.comm.resourceWindow_inlined.stride4G = 1;
    rank.comm.lsaBarrier.bufHandle = window_bytes_ / kHandleUnit;
    rank.comm.lsaBarrier.nBarriers = Blocks(SL_PACK_BYTES);
    for (int u = 0; u < 2; u++) {
      rank.slots[u].bufHandle = slots_at[u] / kHandleUnit;
      rank.slots[u].nSlots = Slots(kUnits[u]);
    }
  }
}

char *Symmetric::Flags(int rank, int peer) const {
  char *start = ranks_[peer].memory;
  if (!harness_.loopback()) {
    DeviceMemory answer = harness_.Allocate(rank, sizeof start);
    harness_.Launch(rank, LocateKernel(), {1, 1}, ranks_[rank].window, peer, answer.get());
    start = harness_.Download<char *>(rank, answer.get(), 1)[0];
  }
  return start + 2 * buffer_bytes_;
}

Session Symmetric::session(int rank, size_t unit_bytes) const {
  const Rank &own = ranks_[rank];
  return {own.comm, own.slots[unit_bytes == kUnits[0] ? 0 : 1], own.window};
}

}  // namespace bench
