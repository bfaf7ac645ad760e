// One launch of the reduce kernel on every rank, with its memory and the sums that it must give.
#ifndef TESTS_CHANNEL_KERNELS_REDUCE_CALL_H
#define TESTS_CHANNEL_KERNELS_REDUCE_CALL_H

#include "tests/channel/kernels/rounds.h"
#include "tests/support/test_channel.h"

struct Reduction {
  explicit Reduction(sl_u32 packs) : packs(packs) {}

  sl_u32 packs;
  sl_type type = SL_F32;
  bool in_place = false;
  unsigned threads = 32;
  unsigned blocks = 1;

  // A rank's pack i. If empty, numbers that no other call sums.
  std::function<sl_pack(size_t i, int rank)> input;
};

class ReduceCall {
 public:
  // Allocates, and loads the kernel, so that launches need do neither.
  ReduceCall(const TestChannel &channel, Reduction reduction);

  Reduce Args(int rank) const;
  Shape shape(int rank) const { return ranks_[rank].shape; }

  // On the rank's own stream, unless given another.
  void Launch(int rank, cudaStream_t stream = nullptr) const;
  void LaunchOn(const std::vector<int> &ranks) const;
  void LaunchAll() const;

  // These read what the kernel left.
  std::vector<sl_status> Statuses(int rank) const;

  // Whether each pack whose round returned SL_OK is the sum over just these sources.
  testing::AssertionResult SuccessesAreSums(int rank, const std::vector<int> &sources) const;

  // Whether every round of these ranks returned SL_OK and the sum over just them.
  testing::AssertionResult Summed(const std::vector<int> &ranks) const;
  testing::AssertionResult Summed() const;

 private:
  struct Rank {
    Shape shape;
    DeviceArray<sl_pack> in, out;
    DeviceArray<sl_status> status;
  };

  sl_pack Expected(size_t i, const std::vector<int> &sources) const;

  const TestChannel *channel_;
  Reduction reduction_;
  std::vector<Rank> ranks_;
};

#endif
