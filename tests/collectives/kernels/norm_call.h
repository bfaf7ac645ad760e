// One call of the fused norm on every rank, with what the unfused steps make of the same input.
#ifndef TESTS_COLLECTIVES_KERNELS_NORM_CALL_H
#define TESTS_COLLECTIVES_KERNELS_NORM_CALL_H

#include <optional>

#include "tests/collectives/kernels/norm.h"
#include "tests/support/test_channel.h"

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

class NormCall {
 public:
  // Allocates, loads the kernel and runs the unfused steps, so that launches need do none of that.
  NormCall(const TestChannel &channel, NormJob job, std::vector<int> live = {});

  Fused &Args(int rank) { return ranks_[rank].args; }
  void Launch(int rank) const;
  void LaunchAll() const;

  // These read what the kernel left.
  sl_status Status(int rank) const { return ranks_[rank].fault.Read()[0]; }
  Normed Result(int rank) const;
  testing::AssertionResult Untouched(int rank) const;

  // After a fault, a byte may also be as it was.
  testing::AssertionResult RightOrUntouched(int rank) const;
  testing::AssertionResult Right() const;

 private:
  struct Rank {
    Shape shape;
    DeviceArray<unsigned char> in, gain, residual, residual_out, out, codes, scales;
    DeviceArray<float> weights;
    DeviceArray<sl_status> fault;
    Fused args;
    Normed before;
  };

  const TestChannel *channel_;
  NormJob job_;
  std::vector<int> live_;
  Normed want_;
  std::vector<Rank> ranks_;
};

// Runs the jobs one after another on these ranks, with no wait between, and checks each.
void ExpectNormed(const TestChannel &channel, const std::vector<NormJob> &jobs,
                  const std::vector<int> &live = {});

#endif
