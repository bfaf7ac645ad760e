#include "bench/harness/all_reduce.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "bench/kernels/session.h"
#include "samples/cli/lib/convert.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

constexpr float kLimit = 1000;
constexpr float kBadValues[] = {std::numeric_limits<float>::quiet_NaN(),
                                -std::numeric_limits<float>::infinity(), 2 * kLimit};

// The bare kernel takes the memory of a channel that is planned for one-shot.
sl_workload WorkloadOf(const Contender &contender, const Harness &harness, const Kernel *kernel) {
  sl_workload work = harness.Workload(contender.form);
  if (kernel != nullptr) work.kernel = kernel->entry;
  if (kernel != nullptr && contender.form == SL_FORM_AUTO)
    work.two_shot_kernel = KernelOf("tiled_two_shot", harness.ranks())->entry;
  return work;
}

BareSlots BareSlotsOf(const sl_channel &channel, bool multicast, size_t epoch) {
  sl_window copies = channel.impl.peers.slots;
  size_t stage = epoch % 2 * BareSlotWords(channel.ranks) / 2;
  size_t row = stage + static_cast<size_t>(channel.rank) * kMaxThreads;
  auto words = [&](int rank) {
    return reinterpret_cast<sl_u32 *>(copies.base + rank * copies.stride);
  };
  BareSlots slots = {words(channel.rank) + stage, {}};
  for (int k = 0; k < channel.ranks; k++)
    slots.outbox[k] = words((channel.rank + 1 + k) % channel.ranks) + row;
  if (multicast) slots.outbox[0] = reinterpret_cast<sl_u32 *>(copies.multicast) + row;
  return slots;
}

class AllReduce : public Call {
 public:
  AllReduce(Harness &harness, const Symmetric &memory, const Contender &contender,
            const void *kernel, Grid grid, size_t bytes)
      : harness_(harness),
        memory_(memory),
        contender_(contender),
        kernel_(kernel),
        grid_(grid),
        count_(bytes / sl_type_bytes(contender.type())) {
    if (contender.family == Family::kRounds) {
      channels_ = harness.Channel(contender.wire, contender.Is(kUsesMulticast)).data();
    } else if (contender.form != SL_FORM_ROUNDS) {
      channels_ = harness.Planned(contender.name, WorkloadOf(contender, harness, nullptr)).data();
    }
    for (int r = 0; r < harness.ranks() && contender.Is(kHasTelemetry); r++) {
      telemetry_.push_back(harness.Allocate(r, sizeof(sl_telemetry)));
    }
  }

  void Prepare(bool corrupt) override {
    uint64_t seed = FreshSeed();
    sum_.assign(count_, 0);
    bad_per_rank_.assign(harness_.ranks(), 0);
    std::vector<char> values(Bytes());
    for (int r = 0; r < harness_.ranks(); r++) {
      for (size_t i = 0; i < count_; i++) {
        // Every thread receives both good values and bad ones.
        bool bad = corrupt && contender_.Is(kMasks) && (i + r) % 3 == 0;
        element_set(values.data(), i, contender_.type(),
                    bad ? kBadValues[i / 3 % 3] : TestValue(seed, r, i));
        sum_[i] += bad ? 0 : TestValue(seed, r, i);
        bad_per_rank_[r] += bad;
      }
      harness_.Upload(r, memory_.input(r), values);
      harness_.Fill(r, memory_.output(r), 0xFF, Bytes());
      if (!telemetry_.empty()) harness_.Fill(r, Telemetry(r), 0, sizeof(sl_telemetry));
    }
  }

  void Enqueue() override {
    if (kernel_ == nullptr) return EnqueueNccl();
    for (int r = 0; r < harness_.ranks(); r++) {
      Job job{memory_.input(r), memory_.output(r), count_, kLimit, Telemetry(r)};
      if (contender_.family == Family::kBare) {
        harness_.Launch(r, kernel_, grid_,
                        BareSlotsOf(channels_[r], contender_.Is(kUsesMulticast), epoch_), job);
      } else if (contender_.Is(kLoops)) {
        harness_.Launch(r, kernel_, grid_, channels_[r], job, Repeats());
      } else if (channels_ != nullptr) {
        harness_.Launch(r, kernel_, grid_, channels_[r], job);
      } else {
        harness_.Launch(r, kernel_, grid_, memory_.session(r, contender_.unit_bytes), job);
      }
    }
    epoch_++;
  }

  unsigned Repeats() const override {
    if (!contender_.Is(kLoops)) return 1;
    return harness_.simulated() ? 3 : 32;
  }

  size_t CountWrong(size_t runs) override {
    sl_type type = contender_.type();
    std::vector<char> want(Bytes());
    for (size_t i = 0; i < count_; i++) element_set(want.data(), i, type, sum_[i]);
    size_t wrong = 0;
    for (int r = 0; r < harness_.ranks(); r++) {
      std::vector<char> got = harness_.Download<char>(r, memory_.output(r), Bytes());
      for (size_t i = 0; i < count_; i++)
        wrong += element_get(got.data(), i, type) != element_get(want.data(), i, type);
      if (!telemetry_.empty()) wrong += WrongCounters(r, runs);
    }
    return wrong;
  }

 private:
  size_t Bytes() const { return count_ * sl_type_bytes(contender_.type()); }

  sl_telemetry *Telemetry(int rank) const {
    return telemetry_.empty() ? nullptr : reinterpret_cast<sl_telemetry *>(telemetry_[rank].get());
  }

  void EnqueueNccl() {
    CheckNccl(ncclGroupStart());
    for (int r = 0; r < harness_.ranks(); r++) {
      cudaStream_t stream = harness_.Use(r);
      CheckNccl(ncclAllReduce(memory_.input(r), memory_.output(r), count_, ncclFloat32, ncclSum,
                              harness_.ranks_team()->comm[r], stream));
    }
    CheckNccl(ncclGroupEnd());
  }

  size_t WrongCounters(int rank, size_t runs) const {
    sl_telemetry got = harness_.Download<sl_telemetry>(rank, Telemetry(rank), 1)[0];
    size_t wrong = 0, dropped = 0;
    for (int r = 0; r < harness_.ranks(); r++) {
      wrong += got.bad_per_rank[r] != runs * bad_per_rank_[r];
      dropped += runs * bad_per_rank_[r];
    }
    return wrong + (got.values != runs * count_ * harness_.ranks()) + (got.dropped != dropped) +
           (got.overflowed != 0) + (got.faulted != 0);
  }

  Harness &harness_;
  const Symmetric &memory_;
  const Contender &contender_;
  const void *kernel_;
  Grid grid_;
  size_t count_;
  // Of the bare kernel. Either buffer will do after all ranks have been waited for.
  size_t epoch_ = 0;
  const sl_channel *channels_ = nullptr;
  std::vector<DeviceMemory> telemetry_;
  std::vector<float> sum_;
  std::vector<size_t> bad_per_rank_;
};

}  // namespace

const std::vector<Contender> &Contenders() {
  constexpr Family kRounds = Family::kRounds, kLlSession = Family::kLlSession;
  constexpr Family kTiles = Family::kTiles, kBare = Family::kBare;
  constexpr unsigned kTiled = kGridStride | kUsesMulticast;
  static const std::vector<Contender> contenders = {
      {"tiled", kTiles, SL_SENTINEL, 16, kTiled, SL_FORM_AUTO},
      {"tiled_one_shot", kTiles, SL_SENTINEL, 16, kTiled, SL_FORM_ONE_SHOT},
      {"tiled_two_shot", kTiles, SL_SENTINEL, 16, kTiled, SL_FORM_TWO_SHOT},
      {"tiled_router", kTiles, SL_SENTINEL, 16, kTiled | kMasks, SL_FORM_ONE_SHOT},
      {"tiled_telemetry", kTiles, SL_SENTINEL, 16, kTiled | kHasTelemetry, SL_FORM_TWO_SHOT},
      {"tiled_loop", kTiles, SL_SENTINEL, 16, kTiled | kLoops, SL_FORM_ONE_SHOT},
      {"bare", kBare, SL_SENTINEL, 4, 0, SL_FORM_ONE_SHOT},
      {"bare_mc", kBare, SL_SENTINEL, 4, kNeedsMulticast, SL_FORM_ONE_SHOT},
      {"ll8", kRounds, SL_LL8, 8, 0},
      {"sentinel", kRounds, SL_SENTINEL, 16, 0},
      {"ll8_mc", kRounds, SL_LL8, 8, kNeedsMulticast},
      {"sentinel_mc", kRounds, SL_SENTINEL, 16, kNeedsMulticast},
      {"ll8_mc_only", kRounds, SL_LL8, 8, kNeedsMulticast},
      {"sentinel_mc_only", kRounds, SL_SENTINEL, 16, kNeedsMulticast},
      {"masked_ll8", kRounds, SL_LL8, 8, kMasks},
      {"masked_sentinel", kRounds, SL_SENTINEL, 16, kMasks},
      {"router", kRounds, SL_SENTINEL, 16, kMasks},
      {"router_if", kRounds, SL_SENTINEL, 16, kMasks},
      {"router_telemetry", kRounds, SL_SENTINEL, 16, kHasTelemetry},
      {"router_telemetry_if", kRounds, SL_SENTINEL, 16, kHasTelemetry},
      {"one_shot", kRounds, SL_SENTINEL, 16, kGridStride | kUsesMulticast},
      {"two_shot", kRounds, SL_SENTINEL, 16, kGridStride | kUsesMulticast},
      {"in_switch", kRounds, SL_SENTINEL, 16, kGridStride | kNeedsMulticast | kAddsInAnyOrder},
      {"atomic", kRounds, SL_COUNTED, 16, kGridStride | kUsesMulticast | kAddsInAnyOrder},
      {"session8", kLlSession, {}, 8, 0},
      {"session16", kLlSession, {}, 16, 0},
      {"session8_mc", kLlSession, {}, 8, kNeedsMulticast},
      {"session16_mc", kLlSession, {}, 16, kNeedsMulticast},
      {"barrier", Family::kBarrier, {}, 16, 0},
      {"barrier_walk", Family::kBarrier, {}, 16, kGridStride},
      {"nccl", Family::kNccl, {}, 16, kGridStride},
  };
  return contenders;
}

const std::vector<Kernel> &Kernels() {
  static const std::vector<Kernel> kernels = [] {
    std::vector<Kernel> all;
    for (const auto &list :
         {TiledKernels(), LoopKernels(), RoundKernels(), SweepKernels(), NcclKernels()}) {
      all.insert(all.end(), list.begin(), list.end());
    }
    return all;
  }();
  return kernels;
}

const Kernel *KernelOf(const char *contender, int ranks) {
  const Kernel *for_any = nullptr;
  for (const Kernel &kernel : Kernels()) {
    if (std::strcmp(kernel.contender, contender) != 0) continue;
    if (kernel.ranks == ranks) return &kernel;
    if (kernel.ranks == kAnyRanks) for_any = &kernel;
  }
  return for_any;
}

const Kernel *BestKernel(const Contender &contender, int ranks) {
  return KernelOf(contender.form == SL_FORM_AUTO ? "tiled_one_shot" : contender.name, ranks);
}

std::string WhyUnsupported(const Contender &contender, const Harness &harness,
                           const Symmetric &memory) {
  if (contender.Is(kNeedsMulticast) && !harness.multicast()) return "there is no multicast";
  if (contender.family == Family::kNccl) {
    return harness.loopback() ? "NCCL needs a GPU for each rank" : "";
  }
  bool nccl = contender.family == Family::kLlSession || contender.family == Family::kBarrier;
  if (nccl && !memory.has_sessions()) {
    return "the GPU has no room for ranks 4 GiB apart";
  }
  return BestKernel(contender, harness.ranks()) == nullptr ? "it is built for another rank count"
                                                           : "";
}

size_t SymmetricBytes(const Contender &contender, const Harness &harness, const Symmetric &memory) {
  if (contender.family == Family::kLlSession) return memory.SlotBytes(contender.unit_bytes);
  if (contender.family == Family::kBarrier) return memory.BarrierBytes() + harness.most_bytes();
  if (contender.family == Family::kNccl) return 2 * harness.most_bytes();
  sl_config config = harness.Config(contender.wire, contender.Is(kUsesMulticast));
  config.lanes = DivideUp(harness.most_bytes(), contender.unit_bytes);
  config.switch_bytes = std::strcmp(contender.name, "in_switch") == 0 ? harness.most_bytes() : 0;
  if (contender.form != SL_FORM_ROUNDS)
    config = harness.Plan(WorkloadOf(contender, harness, nullptr), 0).config;
  size_t bytes = 0;
  check_sluice(sl_channel_bytes(&config, harness.ranks(), &bytes));
  return bytes;
}

std::unique_ptr<Call> MakeAllReduce(Harness &harness, const Symmetric &memory,
                                    const Contender &contender, const Kernel *kernel,
                                    size_t bytes) {
  if (contender.family == Family::kTiles) {
    sl_plan plan = harness.Plan(WorkloadOf(contender, harness, kernel), bytes);
    return std::make_unique<AllReduce>(harness, memory, contender, plan.kernel,
                                       Grid{plan.blocks, plan.threads}, bytes);
  }
  Grid grid = GridOver(DivideUp(bytes, contender.unit_bytes));
  if (contender.family == Family::kBare) grid.threads = kMaxThreads;
  if (!contender.Is(kGridStride)) {
    if (harness.Resident(kernel->entry, grid) < grid.blocks) return nullptr;
    bytes = contender.unit_bytes * grid.blocks * grid.threads;
  } else if (kernel != nullptr) {
    constexpr unsigned kWarp = 32;
    grid.threads = DivideUp(grid.threads, kWarp) * kWarp;
    grid.blocks = harness.Resident(kernel->entry, grid);
  }
  return std::make_unique<AllReduce>(harness, memory, contender,
                                     kernel == nullptr ? nullptr : kernel->entry, grid, bytes);
}

}  // namespace bench
