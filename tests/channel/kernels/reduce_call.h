// One launch of the reduce kernel on every rank, with its memory and the sums that it must give.
#ifndef TESTS_CHANNEL_KERNELS_REDUCE_CALL_H
#define TESTS_CHANNEL_KERNELS_REDUCE_CALL_H

#include "tests/channel/kernels/rounds.h"
#include "tests/support/call.h"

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

class ReduceCall : public KernelCall<Reduce> {
 public:
  ReduceCall(const TestChannel &channel, Reduction reduction);

  std::vector<sl_status> Statuses(int rank) const { return Read(rank, &Reduce::status); }

  // Whether each pack whose round returned SL_OK is the sum over just these sources.
  testing::AssertionResult SuccessesAreRight(int rank, const std::vector<int> &sources) const;

 private:
  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override;
  sl_pack Expected(size_t i, const std::vector<int> &sources) const;

  Reduction reduction_;
};

// A call for each of these sizes, in packs.
inline std::vector<ReduceCall> ReduceCalls(const TestChannel &channel,
                                           const std::vector<sl_u32> &sizes) {
  return CallsFor<ReduceCall>(channel, std::vector<Reduction>(sizes.begin(), sizes.end()));
}

#endif
