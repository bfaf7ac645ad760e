// One call of an MoE layer on every rank, with its memory and the results that it must give.
#ifndef TESTS_MOE_KERNELS_LAYER_CALL_H
#define TESTS_MOE_KERNELS_LAYER_CALL_H

#include "tests/moe/kernels/layer.h"
#include "tests/support/call.h"
#include "tests/support/test_moe.h"

// One rank's input, with room for max_tokens. The unused rows and weights are NaN, and the unused
// ids are valid.
struct Tokens {
  sl_u32 count;
  std::vector<char> rows;
  std::vector<float> scales;
  std::vector<int> ids;
  std::vector<float> weights;
};

// These many tokens on each rank, which no other call has. Some ids are -1, and some repeat.
std::vector<Tokens> FreshTokens(const sl_moe_config &config, const std::vector<sl_u32> &counts);

// The same, with these choices for every token.
std::vector<Tokens> FreshTokens(const sl_moe_config &config, const std::vector<sl_u32> &counts,
                                const std::vector<int> &ids);

// The steps of each kernel of a call.
using Kernels = std::vector<unsigned>;

inline Kernels Fused() { return {kSend | kReceive, kReturn | kCombine | kEnd}; }
inline Kernels Split() { return {kSend, kReceive, kReturn, kCombine | kEnd}; }

struct Manner {
  Kernels kernels = Fused();
  unsigned blocks = 1;
  unsigned threads = 32;
  size_t skew = 0;  // of the input and output, in bytes
  bool in_place = false;
  bool dependent = false;
};

class LayerCall : public KernelCall<Layer> {
 public:
  LayerCall(const TestMoe &buffer, std::vector<Tokens> tokens, Manner manner = {});
  LayerCall(const TestMoe &buffer, const std::vector<sl_u32> &counts, Manner manner = {})
      : LayerCall(buffer, FreshTokens(buffer.config(), counts), std::move(manner)) {}

  const Tokens &tokens(int rank) const { return tokens_[rank]; }

  void LaunchSteps(int rank, const Kernels &kernels, cudaStream_t stream = nullptr) const;
  void Launch(int rank, cudaStream_t stream = nullptr) const override {
    LaunchSteps(rank, manner_.kernels, stream);
  }
  void LaunchOn(const std::vector<int> &ranks) const override;

  // Launches on every rank, waits, and returns Right().
  testing::AssertionResult Run() const;

  // The rest read what the kernels left.
  std::vector<float> Output(int rank) const;

  // By token and pack, for the rank's tokens.
  std::vector<sl_status> Statuses(int rank) const;

  // Whether each pack that was combined with SL_OK is the reference's for the experts of the live
  // ranks, and the unused rows of the output are untouched.
  testing::AssertionResult SuccessesAreRight(int rank, const std::vector<int> &live) const;

 private:
  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override;
  std::vector<char> Expected(int rank, size_t token, const std::vector<int> &live) const;

  const TestMoe *buffer_;
  std::vector<Tokens> tokens_;
  Manner manner_;
};

// The rank, within its team, that has an expert; worked out by dealing the experts.
int RankOfExpert(int expert, sl_u32 experts, int ranks);

#endif
