#include "bench/harness/harness.h"

#include <algorithm>

#include "bench/kernels/kernels.h"

namespace bench {

Grid GridOver(size_t units) {
  size_t blocks = DivideUp(units, kMaxThreads);
  return {static_cast<unsigned>(blocks), static_cast<unsigned>(DivideUp(units, blocks))};
}

void CheckNccl(ncclResult_t result) {
  if (result != ncclSuccess) require(false, ncclGetErrorString(result));
}

bool Simulated() {
  cudaDeviceProp properties{};
  return cudaGetDeviceProperties(&properties, 0) == cudaSuccess &&
         std::string(properties.name).rfind("Simulated", 0) == 0;
}

Harness::Harness(int ranks, size_t most_bytes) : most_bytes_(most_bytes) {
  require(team_create(&team_, ranks, TEAM_AUTO) == SL_OK, team_.error);
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, team_.device[0]));
  device_name_ = properties.name;
  simulated_ = Simulated();
  sl_config probe{};
  probe.lanes = 1;
  Named("whether there is multicast", probe);
  multicast_ = owners_[0].multicast;
}

Harness::~Harness() {
  for (sl_owner &owner : owners_) check_sluice(sl_destroy(&owner));
  team_destroy(&team_);
}

cudaStream_t Harness::Use(int rank) const {
  team_use(&team_, rank);
  return team_.stream[rank];
}

sl_config Harness::Config(sl_wire wire, bool multicast) const {
  size_t units = DivideUp(most_bytes_, wire == SL_LL8 ? SL_PACK_BYTES / 2 : SL_PACK_BYTES);
  sl_config config{};
  config.lanes = std::min(GridOver(units).blocks, kMaxBlocks) * kMaxThreads;
  config.wire = wire;
  config.multicast = multicast ? SL_MULTICAST_AUTO : SL_MULTICAST_OFF;
  config.timeout_ms = kTimeoutMs;
  if (wire == SL_SENTINEL && multicast) config.switch_bytes = sl_u64{config.lanes} * SL_PACK_BYTES;
  return config;
}

sl_owner *Harness::MoreOwners() {
  owners_.resize(owners_.size() + ranks());
  return &owners_[owners_.size() - ranks()];
}

const std::vector<sl_channel> &Harness::Named(const std::string &name, const sl_config &config) {
  std::vector<sl_channel> &channels = channels_[name];
  if (channels.empty()) {
    sl_owner *owners = MoreOwners();
    require(team_channel(&team_, &config, owners) == SL_OK, team_.error);
    for (int r = 0; r < ranks(); r++) channels.push_back(owners[r].channel);
  }
  return channels;
}

const std::vector<sl_channel> &Harness::Channel(sl_wire wire, bool multicast) {
  return Named(std::to_string(wire) + (multicast ? " multicast" : ""), Config(wire, multicast));
}

sl_workload Harness::Workload(sl_form form) const {
  sl_workload work{};
  work.ranks = ranks();
  work.max_bytes = most_bytes_;
  work.form = form;
  work.config.timeout_ms = kTimeoutMs;
  work.sharers = team_.sharers;
  return work;
}

const std::vector<sl_channel> &Harness::Planned(const std::string &name, const sl_workload &work) {
  return Named(name, Plan(work, 0).config);
}

sl_plan Harness::Plan(const sl_workload &work, size_t bytes) const {
  sl_plan least{};
  for (int rank = 0; rank < ranks(); rank++) {
    sl_plan plan;
    Use(rank);
    check_sluice(sl_make_plan(&work, bytes, &plan));
    if (rank == 0 || plan.blocks < least.blocks) least = plan;
  }
  return least;
}

const std::vector<sl_moe> &Harness::Moe(const sl_moe_config &config) {
  if (moe_.empty()) {
    moe_.resize(ranks());
    require(team_moe(&team_, &config, MoreOwners(), moe_.data()) == SL_OK, team_.error);
  }
  return moe_;
}

unsigned Harness::Resident(const void *kernel, Grid grid) const {
  unsigned least = kMaxBlocks;
  for (int rank = 0; rank < ranks(); rank++) {
    unsigned blocks = 0;
    Use(rank);
    check_sluice(sl_grid(kernel, static_cast<int>(grid.threads), 0,
                         sl_u64{grid.blocks} * grid.threads, team_.sharers, &blocks));
    least = std::min(least, blocks);
  }
  return least;
}

void Harness::Finish() {
  require(team_wait(&team_) == SL_OK, team_.error);
  for (const sl_owner &owner : owners_) check_sluice(sl_check(&owner, nullptr));
}

DeviceMemory Harness::Allocate(int rank, size_t bytes) const {
  void *memory = nullptr;
  Use(rank);
  check_cuda(cudaMalloc(&memory, bytes));
  Fill(rank, memory, 0, bytes);
  return {static_cast<char *>(memory), cudaFree};
}

void Harness::Fill(int rank, void *to, int byte, size_t bytes) const {
  cudaStream_t stream = Use(rank);
  check_cuda(cudaMemsetAsync(to, byte, bytes, stream));
  check_cuda(cudaStreamSynchronize(stream));
}

void Harness::Copy(int rank, void *to, const void *from, size_t bytes) const {
  cudaStream_t stream = Use(rank);
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  check_cuda(cudaStreamSynchronize(stream));
}

}  // namespace bench
