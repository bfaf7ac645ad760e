#include "tests/support/user_window.h"

#include <utility>

namespace {

constexpr size_t kPage = NCCL_WIN_REQUIRED_ALIGNMENT;

}  // namespace

UserWindow::UserWindow(Cluster cluster, size_t bytes)
    : cluster_(std::move(cluster)),
      bytes_((bytes + kPage - 1) / kPage * kPage),
      ranks_(cluster_.ranks()) {
  if (cluster_.link() != Link::kLoopback) {
    RegisterWithNccl();
    return;
  }
  cluster_.Use(0);
  NeedFreeMemory(bytes_ * ranks_.size());
  std::shared_ptr<char> all = Allocate(bytes_ * ranks_.size());
  for (size_t rank = 0; rank < ranks_.size(); rank++) {
    ranks_[rank].memory = {all, all.get() + (rank * bytes_)};
  }
}

void UserWindow::RegisterWithNccl() {
  const ncclComm_t *comms = cluster_.get()->comm;
  bool multicast = cluster_.link() == Link::kMulticast;
  if (multicast && cluster_.ranks() == 1) Skip("multicast needs two GPUs");
  for (int rank = 0; rank < cluster_.ranks(); rank++) {
    cluster_.Use(rank);
    NeedFreeMemory(bytes_);
    void *memory = nullptr;
    Must(ncclMemAlloc(&memory, bytes_));
    ranks_[rank].memory = {static_cast<char *>(memory), ncclMemFree};
  }

  OnThreads(cluster_.ranks(), [&](int rank) {
    cluster_.Use(rank);
    ranks_[rank].device_comm = MakeDeviceComm(comms[rank], multicast);
  });
  if (!ranks_[0].device_comm) {
    Skip(multicast ? "NCCL has no multicast here" : "NCCL has no symmetric memory here");
  }

  OnThreads(cluster_.ranks(), [&](int rank) {
    cluster_.Use(rank);
    ncclWindow_t handle = nullptr;
    Must(ncclCommWindowRegister(comms[rank], ranks_[rank].memory.get(), bytes_, &handle,
                                NCCL_WIN_COLL_SYMMETRIC));
    ranks_[rank].handle = {handle, [comm = comms[rank]](ncclWindow_t window) {
                             EXPECT_EQ(ncclCommWindowDeregister(comm, window), ncclSuccess);
                           }};
  });
}

sl_window UserWindow::View(int rank, size_t offset) const {
  if (cluster_.link() == Link::kLoopback) {
    return {ranks_[0].memory.get() + offset, bytes_, nullptr, rank, cluster_.ranks()};
  }
  cluster_.Use(rank);
  sl_window view = {};
  Must(NcclWindow(device_comm(rank), handle(rank), offset, &view));
  if (cluster_.link() == Link::kUnicast) view.multicast = nullptr;  // NCCL may give it unasked.
  return view;
}

void UserWindow::Write(int rank, size_t offset, const std::vector<sl_pack> &packs) const {
  cluster_.Use(rank);
  Upload(ranks_[rank].memory.get() + offset, packs.data(), packs.size() * sizeof(sl_pack));
}

std::vector<sl_pack> UserWindow::Read(int rank, size_t offset, size_t packs) const {
  cluster_.Use(rank);
  std::vector<sl_pack> read(packs);
  Must(cudaMemcpy(read.data(), ranks_[rank].memory.get() + offset, packs * sizeof(sl_pack),
                  cudaMemcpyDeviceToHost));
  return read;
}

std::vector<sl_owner> UserWindow::MakeChannel(const sl_config &config) const {
  int ranks = cluster_.ranks();
  bool multicast = cluster_.link() == Link::kMulticast;
  size_t skew = multicast ? 0 : 128;
  std::vector<sl_owner> owners(ranks);
  for (int rank = 0; rank < ranks; rank++) {
    sl_window view = View(rank, 0);
    std::vector<void *> copies(ranks);
    for (int peer = 0; peer < ranks; peer++) {
      copies[peer] = view.base + (peer * view.stride) + (skew * peer * peer);
    }
    cluster_.Use(rank);
    Must(sl_pointers_create(&config, rank, ranks, copies.data(),
                            multicast ? view.multicast : nullptr, bytes_ - (skew * ranks * ranks),
                            &owners[rank]));
  }
  return owners;
}
