// The ranks of a run, with their channels and memory. A call that fails logs the error and exits.
//
// Only Launch may be called while a kernel waits: all else can block the host.
#ifndef BENCH_HARNESS_HARNESS_H
#define BENCH_HARNESS_HARNESS_H

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "samples/cli/lib/require.h"
#include "samples/cli/lib/team.h"

namespace bench {

constexpr unsigned kMaxBlocks = 512;  // of a kernel that waits
constexpr sl_u32 kTimeoutMs = 20000;

constexpr size_t DivideUp(size_t count, size_t unit) { return (count + unit - 1) / unit; }

struct Grid {
  unsigned blocks, threads;
};

// The smallest grid of equal blocks that has a thread for each unit.
Grid GridOver(size_t units);

using DeviceMemory = std::unique_ptr<char, cudaError_t (*)(void *)>;

class Harness {
 public:
  // No message will be longer than most_bytes.
  Harness(int ranks, size_t most_bytes);
  ~Harness();
  Harness(const Harness &) = delete;
  Harness &operator=(const Harness &) = delete;

  team *ranks_team() { return &team_; }
  int ranks() const { return team_.ranks; }
  size_t most_bytes() const { return most_bytes_; }
  bool loopback() const { return team_.kind == TEAM_LOOPBACK; }
  bool shares_a_gpu() const { return team_.sharers > 1; }  // in loopback, or by NCCL's opt-in
  bool multicast() const { return multicast_; }
  const std::string &device_name() const { return device_name_; }
  bool simulated() const { return simulated_; }

  // Makes the rank's device current, and returns its stream.
  cudaStream_t Use(int rank) const;

  // Enough lanes for the longest message, as far as kMaxBlocks go.
  sl_config Config(sl_wire wire, bool multicast) const;

  // Each rank's handle on the channel of that configuration, which is made on first use.
  const std::vector<sl_channel> &Channel(sl_wire wire, bool multicast);

  // For messages up to the longest. The caller adds the kernels.
  sl_workload Workload(sl_form form) const;

  // Each rank's handle on a channel of its own for that name, which is planned on first use.
  const std::vector<sl_channel> &Planned(const std::string &name, const sl_workload &work);

  // The launch that suits every rank. It also loads the kernel.
  sl_plan Plan(const sl_workload &work, size_t bytes) const;

  // Each rank's handle on the one MoE buffer, which is made on first use.
  const std::vector<sl_moe> &Moe(const sl_moe_config &config);

  // How many of the grid's blocks are resident together on every rank, up to kMaxBlocks.
  // It also loads the kernel.
  unsigned Resident(const void *kernel, Grid grid) const;

  template <typename... Parameters>
  void Launch(int rank, const void *kernel, Grid grid, Parameters... parameters) const {
    void *addresses[] = {static_cast<void *>(&parameters)..., nullptr};
    check_cuda(cudaLaunchKernel(kernel, grid.blocks, grid.threads, addresses, 0, Use(rank)));
  }

  // Waits for every rank, and requires that no channel has a fault.
  void Finish();

  // The memory starts as zeros.
  DeviceMemory Allocate(int rank, size_t bytes) const;
  void Fill(int rank, void *to, int byte, size_t bytes) const;
  void Copy(int rank, void *to, const void *from, size_t bytes) const;

  template <typename T>
  void Upload(int rank, void *to, const std::vector<T> &from) const {
    Copy(rank, to, from.data(), from.size() * sizeof(T));
  }

  template <typename T>
  std::vector<T> Download(int rank, const void *from, size_t count) const {
    std::vector<T> values(count);
    Copy(rank, static_cast<void *>(values.data()), from, count * sizeof(T));
    return values;
  }

 private:
  const std::vector<sl_channel> &Named(const std::string &name, const sl_config &config);

  // Room for one more on every rank.
  sl_owner *MoreOwners();

  team team_{};
  size_t most_bytes_;
  bool multicast_ = false, simulated_ = false;
  std::string device_name_;
  std::map<std::string, std::vector<sl_channel>> channels_;
  std::vector<sl_moe> moe_;
  std::vector<sl_owner> owners_;  // of every channel and the MoE buffer
};

// Whether the GPUs say that they are simulated.
bool Simulated();

void CheckNccl(ncclResult_t result);

}  // namespace bench

#endif
