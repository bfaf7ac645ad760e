// Communicators that belong to one test, which may therefore spoil, revoke or abort them.
#ifndef TESTS_HOST_OWN_COMMS_H
#define TESTS_HOST_OWN_COMMS_H

#include <thread>
#include <utility>

#include "tests/support/cluster.h"

// Whether a communicator's calls may return before they have finished.
enum class Calls : bool { kNonBlocking, kBlocking };

class OwnComms {
 public:
  // A rank on each device. Non-blocking ones are still being initialised.
  OwnComms(const std::vector<int> &devices, Calls calls) : comms_(devices.size()) {
    ncclUniqueId id;
    Must(ncclGetUniqueId(&id));
    OnThreads(ranks(), [&](int rank) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = calls == Calls::kBlocking;
      Must(cudaSetDevice(devices[rank]));
      ncclResult_t result = ncclCommInitRankConfig(&comms_[rank], ranks(), id, rank, &config);
      if (result != ncclInProgress) Must(result);
    });
  }

  OwnComms(const OwnComms &) = delete;
  OwnComms &operator=(const OwnComms &) = delete;

  ~OwnComms() {
    OnThreads(ranks(), [&](int rank) { Abort(rank); });
  }

  int ranks() const { return static_cast<int>(comms_.size()); }
  const std::vector<ncclComm_t> &get() const { return comms_; }
  ncclComm_t operator[](int rank) const { return comms_[rank]; }
  void Abort(int rank) { Must(ncclCommAbort(std::exchange(comms_[rank], nullptr))); }

  // The outcome of the rank's call that returned result.
  ncclResult_t Await(int rank, ncclResult_t result) const {
    if (result != ncclSuccess && result != ncclInProgress) return result;
    do {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      Must(ncclCommGetAsyncError(comms_[rank], &result));
    } while (result == ncclInProgress);
    return result;
  }

 private:
  std::vector<ncclComm_t> comms_;
};

#endif
