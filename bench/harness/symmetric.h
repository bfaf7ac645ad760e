// Symmetric memory for every contender's input and output, and NCCL's device structs over it.
//
//   | input | output | flags | in loopback: barriers | 8-byte LL slots | 16-byte LL slots |
//
// With a GPU per rank it is a registered window, so ncclAllReduce may use its symmetric kernels.
// NCCL has no loopback, so there the structs are filled by hand. Its accessors step between ranks
// in units of 4 GiB, and on a GPU that lacks the memory for that there are no sessions.
#ifndef BENCH_HARNESS_SYMMETRIC_H
#define BENCH_HARNESS_SYMMETRIC_H

#include <vector>

#include "bench/harness/harness.h"

namespace bench {

struct Session;  // its header includes nccl_device.h, which is slow to compile

class Symmetric {
 public:
  static constexpr size_t kFlagBytes = 4096;

  // Sessions take memory that grows with the square of the rank count, so they are optional.
  explicit Symmetric(Harness &harness, bool sessions = true);
  ~Symmetric();
  Symmetric(const Symmetric &) = delete;
  Symmetric &operator=(const Symmetric &) = delete;

  // Each has room for the longest message, padded to whole blocks.
  char *input(int rank) const;
  char *output(int rank) const { return input(rank) + buffer_bytes_; }

  // The address by which rank reaches a peer's flags, which start as zeros. It blocks the host.
  char *Flags(int rank, int peer) const;

  bool has_sessions() const { return has_sessions_; }
  Session session(int rank, size_t unit_bytes) const;

  // What the sessions take on each rank.
  size_t SlotBytes(size_t unit_bytes) const;
  size_t BarrierBytes() const;

 private:
  struct Rank;

  int Blocks(size_t unit_bytes) const;
  int Slots(size_t unit_bytes) const;
  void Register();
  void CreateDeviceComms();
  void FillByHand();

  Harness &harness_;
  size_t buffer_bytes_, window_bytes_;
  bool has_sessions_;
  std::vector<Rank> ranks_;
  std::vector<DeviceMemory> loopback_memory_;
};

}  // namespace bench

#endif
