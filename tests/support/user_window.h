// A symmetric buffer that the test owns, as a user of window.h would: a window that it registered
// with NCCL, or in loopback plain memory with views filled in by hand.
#ifndef TESTS_SUPPORT_USER_WINDOW_H
#define TESTS_SUPPORT_USER_WINDOW_H

#include "tests/support/cluster.h"
#include "tests/support/nccl_calls.h"

class UserWindow {
 public:
  UserWindow(Cluster cluster, size_t bytes);

  const Cluster &cluster() const { return cluster_; }

  // The rank's view, from offset bytes on.
  sl_window View(int rank, size_t offset) const;

  // These reach a rank's copy without any view.
  void Write(int rank, size_t offset, const std::vector<sl_pack> &packs) const;
  std::vector<sl_pack> Read(int rank, size_t offset, size_t packs) const;

  // A channel over pointers into the copies. Unless the link has multicast, they are unevenly
  // spaced, which takes ranks * ranks * 128 bytes more.
  std::vector<sl_owner> MakeChannel(const sl_config &config) const;

  const ncclDevComm *device_comm(int rank) const { return ranks_[rank].device_comm.get(); }
  ncclWindow_t handle(int rank) const { return ranks_[rank].handle.get(); }

 private:
  // Members are released from the last to the first.
  struct Rank {
    std::shared_ptr<char> memory;
    std::shared_ptr<ncclDevComm> device_comm;
    std::shared_ptr<std::remove_pointer_t<ncclWindow_t>> handle;
  };

  void RegisterWithNccl();

  Cluster cluster_;
  size_t bytes_;
  std::vector<Rank> ranks_;
};

#endif
