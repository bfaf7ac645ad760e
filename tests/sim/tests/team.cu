#include "tests/sim/tests/team.h"

#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>

#include "tests/sim/tests/buffers.h"

namespace {

__global__ void FindPeers(ncclWindow_t window, int ranks, Peers *peers) {
  for (int r = 0; r < ranks; r++) {
    peers->copy[r] = static_cast<char *>(ncclGetLsaPointer(window, 0, r));
  }
}

__global__ void FindMultimem(ncclWindow_t window, ncclDevComm comm, char **address) {
  *address = static_cast<char *>(ncclGetLsaMultimemPointer(window, 0, comm));
}

[[noreturn]] void Fail(const char *message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(2);
}

}  // namespace

void Check(cudaError_t result) {
  if (result != cudaSuccess) Fail(cudaGetErrorString(result));
}

void Check(ncclResult_t result) {
  if (result != ncclSuccess) Fail(ncclGetErrorString(result));
}

std::vector<Rank> MakeTeam(int ranks, size_t bytes, int fill) {
  std::vector<ncclComm_t> comms(ranks);
  Check(ncclCommInitAll(comms.data(), ranks, nullptr));
  return MakeTeam(comms, bytes, fill);
}

std::vector<Rank> MakeTeam(const std::vector<ncclComm_t> &comms, size_t bytes, int fill) {
  int ranks = static_cast<int>(comms.size());
  std::vector<Rank> team(ranks);
  Check(ncclGroupStart());
  for (int r = 0; r < ranks; r++) {
    Rank &rank = team[r];
    rank.comm = comms[r];
    Check(ncclCommCuDevice(rank.comm, &rank.gpu));
    Check(cudaSetDevice(rank.gpu));
    Check(cudaStreamCreate(&rank.stream));
    Check(ncclMemAlloc(reinterpret_cast<void **>(&rank.own), bytes));
    Check(cudaMemset(rank.own, fill, bytes));
    Check(
        ncclCommWindowRegister(rank.comm, rank.own, bytes, &rank.window, NCCL_WIN_COLL_SYMMETRIC));
  }
  Check(ncclGroupEnd());
  for (int r = 0; r < ranks; r++) {
    Check(cudaSetDevice(team[r].gpu));
    auto *found = Allocate<Peers>(1);
    FindPeers<<<1, 1>>>(team[r].window, ranks, found);
    Check(cudaDeviceSynchronize());
    team[r].peers = Fetch(found, 1)[0];
  }
  return team;
}

ncclDevCommRequirements NoRequirements() {
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  return NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  return {};
#endif
}

ncclResult_t RequestDeviceComm(ncclComm_t comm, bool gin) {
  static ncclDevComm made;
  ncclDevCommRequirements needs = NoRequirements();
  needs.ginForceEnable = gin;
  return ncclDevCommCreate(comm, &needs, &made);
}

std::vector<char *> FindMulticast(const std::vector<Rank> &team) {
  std::vector<ncclDevComm> comms(team.size());
  ncclDevCommRequirements needs = NoRequirements();
  needs.lsaMultimem = true;
  Check(ncclGroupStart());
  for (size_t r = 0; r < team.size(); r++)
    Check(ncclDevCommCreate(team[r].comm, &needs, &comms[r]));
  Check(ncclGroupEnd());
  std::vector<char *> addresses;
  for (size_t r = 0; r < team.size(); r++) {
    Check(cudaSetDevice(team[r].gpu));
    auto *found = Allocate<char *>(1);
    FindMultimem<<<1, 1>>>(team[r].window, comms[r], found);
    addresses.push_back(Fetch(found, 1)[0]);
  }
  return addresses;
}

void Finish(int ranks) {
  Check(cudaGetLastError());
  for (int r = 0; r < ranks; r++) {
    Check(cudaSetDevice(r));
    Check(cudaDeviceSynchronize());
  }
}
