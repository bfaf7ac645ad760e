// One call of the fused norm on every rank, with what the unfused steps make of the same input.
#ifndef TESTS_COLLECTIVES_KERNELS_NORM_CALL_H
#define TESTS_COLLECTIVES_KERNELS_NORM_CALL_H

#include <optional>

#include "tests/collectives/kernels/norm.h"
#include "tests/support/call.h"

struct NormJob {
  sl_type type;
  sl_u32 tokens, hidden;
  sl_form form;
  std::optional<sl_scaling> scaling = {};  // with none there are no codes
  unsigned salt = 0;
  std::vector<unsigned> blocks = {64};  // by rank, repeated: at most so many
  std::vector<float> weights = {};
  size_t skew = 0;        // elements by which every array misses its alignment
  bool in_place = false;  // out is in, and residual_out is residual
  bool residual = true, residual_out = true, out = true;  // whether each is given

  // Element i of a rank's input, and for kResidual of that. If empty, ordinary numbers.
  static constexpr int kResidual = -1;
  std::function<float(int rank, size_t i)> value = {};
};

struct Normed {
  Bytes residual, out, codes, scales;
};

// The unfused steps in blocks of so many threads, over the sum of these ranks, on the current
// device.
Normed RunUnfused(const NormJob &job, const std::vector<int> &live, unsigned threads = 64);

class NormCall : public KernelCall<Fused> {
 public:
  // Runs the unfused steps over the live ranks, by default all.
  NormCall(const TestChannel &channel, NormJob job, const std::vector<int> &live = {});

  // These read what the kernel left.
  sl_status Status(int rank) const { return Read(rank, &Fused::fault)[0]; }
  Normed Result(int rank) const;
  testing::AssertionResult Untouched(int rank) const;

  // After a fault, a byte may also be as it was.
  testing::AssertionResult RightOrUntouched(int rank) const;

 private:
  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override;

  NormJob job_;
  Normed want_;
  std::vector<sl_norm> norms_;  // with every array, whether the kernel is given it or not
  std::vector<Normed> before_;
};

inline void ExpectNormed(const TestChannel &channel, const std::vector<NormJob> &jobs,
                         const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<NormCall>(channel, jobs, live), live);
}

#endif
