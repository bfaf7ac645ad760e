// The first GPUs of the machine as the ranks of one NCCL communicator, with a window over them.
#ifndef SIM_TESTS_TEAM_H
#define SIM_TESTS_TEAM_H

#include <cuda_runtime.h>
#include <nccl.h>

#include <cstddef>
#include <vector>

constexpr int kMaxRanks = 4;

// Every rank's copy of the window, as one rank addresses them.
struct Peers {
  char *copy[kMaxRanks];
};

struct Rank {
  int gpu;
  ncclComm_t comm;
  ncclWindow_t window;
  cudaStream_t stream;
  char *own;  // What ncclMemAlloc returned.
  Peers peers;
};

// Each exits with status 2 on an error.
void Check(cudaError_t result);
void Check(ncclResult_t result);

// The window starts with every byte set to fill.
std::vector<Rank> MakeTeam(int ranks, size_t bytes, int fill);

// The same over communicators that exist, in order of rank.
std::vector<Rank> MakeTeam(const std::vector<ncclComm_t> &comms, size_t bytes, int fill);

// What ncclDevCommCreate takes, with nothing asked for. Callers include nccl_device.h.
struct ncclDevCommRequirements NoRequirements();

// Asks for a device communicator that is never used, and returns what ncclDevCommCreate does.
ncclResult_t RequestDeviceComm(ncclComm_t comm, bool gin);

// The window's multicast address on each rank.
std::vector<char *> FindMulticast(const std::vector<Rank> &team);

// Waits for the first ranks GPUs.
void Finish(int ranks);

#endif
