#include "bench/latency/layers.h"

#include <algorithm>
#include <cmath>

#include "bench/harness/all_reduce.h"
#include "samples/cli/lib/convert.h"

namespace bench {
namespace {

using Bf16 = uint16_t;

Bf16 Narrow(float value) {
  Bf16 bits = 0;
  element_set(&bits, 0, SL_BF16, value);
  return bits;
}

float Widen(Bf16 bits) { return element_get(&bits, 0, SL_BF16); }
float Rounded(float value) { return Widen(Narrow(value)); }

// Device arrays of tokens, which last as long as the call.
class Layer : public Call {
 protected:
  Layer(Harness &harness, unsigned tokens)
      : harness_(harness), tokens_(tokens), count_(size_t{tokens} * kHidden) {}

  template <typename T = sl_pack>
  T *Array(int rank) {
    memory_.push_back(harness_.Allocate(rank, count_ * sizeof(Bf16)));
    return reinterpret_cast<T *>(memory_.back().get());
  }

  void MakeUp(int rank, const void *to, uint64_t seed, int source) const {
    std::vector<Bf16> values(count_);
    for (size_t i = 0; i < count_; i++) values[i] = Narrow(TestValue(seed, source, i));
    harness_.Upload(rank, const_cast<void *>(to), values);
  }

  void Spoil(int rank, void *array) const {
    harness_.Fill(rank, array, 0xFF, count_ * sizeof(Bf16));
  }

  size_t Differences(int rank, const void *array, const std::vector<float> &expected,
                     float tolerance) const {
    std::vector<Bf16> got = harness_.Download<Bf16>(rank, array, count_);
    size_t wrong = 0;
    for (size_t i = 0; i < count_; i++) {
      wrong += !(std::fabs(Widen(got[i]) - expected[i]) <= tolerance * std::fabs(expected[i]));
    }
    return wrong;
  }

  Harness &harness_;
  unsigned tokens_;
  size_t count_;

 private:
  std::vector<DeviceMemory> memory_;
};

class Norm : public Layer {
 public:
  Norm(Harness &harness, unsigned tokens, bool fused)
      : Layer(harness, tokens), fused_(fused), kernels_(Layers(harness.ranks())) {
    sl_workload work = harness.Workload(SL_FORM_AUTO);
    work.max_bytes = std::min(work.max_bytes / kTokenBytes, sl_u64{kMaxTokens}) * kTokenBytes;
    work.row_bytes = fused ? kTokenBytes : 0;
    channels_ = harness.Planned(fused ? "norm_fused" : "norm_unfused", work).data();
    work.kernel = fused ? kernels_.one_shot : KernelOf("tiled_one_shot", harness.ranks())->entry;
    work.two_shot_kernel =
        fused ? kernels_.two_shot : KernelOf("tiled_two_shot", harness.ranks())->entry;
    if (!fused && harness.shares_a_gpu()) work.sharers++;  // leaves room for the norm's blocks
    plan_ = harness.Plan(work, tokens * kTokenBytes);
    harness.Resident(kernels_.norm, {1, kPacks});
    for (int r = 0; r < harness.ranks(); r++) {
      sl_norm norm{tokens, kHidden, kEpsilon, Array(r), Array(r), Array(r), Array(r), {}, {}, {}};
      jobs_.push_back({Array(r), Array(r), norm});
    }
  }

  void Prepare(bool) override {
    seed_ = FreshSeed();
    for (int r = 0; r < harness_.ranks(); r++) {
      MakeUp(r, jobs_[r].in, seed_, r);
      MakeUp(r, jobs_[r].norm.residual, seed_, kResidual);
      MakeUp(r, jobs_[r].norm.gain, seed_, kGain);
      Spoil(r, jobs_[r].norm.residual_out);
      Spoil(r, jobs_[r].norm.out);
    }
  }

  void Enqueue() override {
    Grid grid{plan_.blocks, plan_.threads};
    for (int r = 0; r < harness_.ranks(); r++) {
      if (fused_) {
        harness_.Launch(r, plan_.kernel, grid, channels_[r], jobs_[r]);
      } else {
        harness_.Launch(r, plan_.kernel, grid, channels_[r],
                        Job{jobs_[r].in, jobs_[r].sum, count_, 0, nullptr});
        harness_.Launch(r, kernels_.norm, {tokens_, kPacks}, jobs_[r]);
      }
    }
  }

  size_t CountWrong(size_t) override {
    std::vector<float> residual(count_), out(count_), squares(tokens_);
    for (size_t i = 0; i < count_; i++) {
      float sum = 0;
      for (int r = 0; r < harness_.ranks(); r++) sum += TestValue(seed_, r, i);
      residual[i] = Rounded(Rounded(sum) + TestValue(seed_, kResidual, i));
      squares[i / kHidden] += residual[i] * residual[i];
    }
    for (size_t i = 0; i < count_; i++) {
      float rms = std::sqrt(squares[i / kHidden] / kHidden + kEpsilon);
      out[i] = residual[i] / rms * TestValue(seed_, kGain, i % kHidden);
    }
    size_t wrong = 0;
    for (int r = 0; r < harness_.ranks(); r++) {
      wrong += Differences(r, jobs_[r].norm.residual_out, residual, 0);
      wrong +=
          Differences(r, jobs_[r].norm.out, out, 0x1p-8f + 1e-3f);  // bf16's rounding, and fp32's
    }
    return wrong;
  }

 private:
  static constexpr int kResidual = SL_MAX_RANKS, kGain = SL_MAX_RANKS + 1;  // for TestValue

  bool fused_;
  LayerKernels kernels_;
  const sl_channel *channels_ = nullptr;
  sl_plan plan_{};
  std::vector<NormJob> jobs_;
  uint64_t seed_ = 0;
};

// Each choice is of any expert with equal chance.
class Moe : public Layer {
 public:
  Moe(Harness &harness, const std::vector<sl_moe> &buffer, unsigned tokens)
      : Layer(harness, tokens) {
    constexpr unsigned kMostPerExpert = 64;
    LayerKernels kernels = Layers(harness.ranks());
    Grid slices{tokens * kSlices, kMoeThreads};
    Grid rows{harness.ranks() * tokens + kLocalExperts, kMoeThreads};
    steps_ = {{kernels.send, slices},
              {kernels.receive, {harness.Resident(kernels.receive, rows), kMoeThreads}},
              {kernels.expert,
               {kLocalExperts * std::min(2 * slices.blocks, kMostPerExpert), kMoeThreads}},
              {kernels.combine, {harness.Resident(kernels.combine, slices), kMoeThreads}}};
    for (const auto &[kernel, grid] : steps_) harness.Resident(kernel, grid);
    for (int r = 0; r < harness.ranks(); r++) {
      jobs_.push_back({buffer[r], tokens, Array<int>(r), Array<float>(r), Array(r), Array(r)});
    }
  }

  void Prepare(bool) override {
    seed_ = FreshSeed();
    std::vector<int> ids(size_t{tokens_} * kTopK);
    std::vector<float> weights(ids.size());
    for (int r = 0; r < harness_.ranks(); r++) {
      for (size_t choice = 0; choice < ids.size(); choice++) {
        ids[choice] = Id(r, choice);
        weights[choice] = Weight(choice);
      }
      harness_.Upload(r, const_cast<int *>(jobs_[r].ids), ids);
      harness_.Upload(r, const_cast<float *>(jobs_[r].weights), weights);
      MakeUp(r, jobs_[r].in, seed_, r);
      Spoil(r, jobs_[r].out);
    }
  }

  void Enqueue() override {
    for (const auto &[kernel, grid] : steps_) {
      for (int r = 0; r < harness_.ranks(); r++) harness_.Launch(r, kernel, grid, jobs_[r]);
    }
  }

  size_t CountWrong(size_t) override {
    size_t wrong = 0;
    std::vector<float> out(count_);
    for (int r = 0; r < harness_.ranks(); r++) {
      for (size_t i = 0; i < count_; i++) {
        float sum = 0, x = TestValue(seed_, r, i);
        for (size_t choice = i / kHidden * kTopK, k = 0; k < kTopK; choice++, k++) {
          sum += Weight(choice) * Rounded(x * static_cast<float>(Id(r, choice) + 1));
        }
        out[i] = Rounded(sum);
      }
      wrong += Differences(r, jobs_[r].out, out, 0);
    }
    return wrong;
  }

 private:
  int Id(int rank, size_t choice) const {
    return static_cast<int>((Hash(seed_, rank, count_ + choice) >> 32) % jobs_[rank].moe.experts);
  }
  static float Weight(size_t choice) { return static_cast<float>(choice % kTopK + 1) / 32; }

  std::vector<std::pair<const void *, Grid>> steps_;
  std::vector<MoeJob> jobs_;
  uint64_t seed_ = 0;
};

bool IsTokens(size_t bytes) {
  return bytes % kTokenBytes == 0 && bytes <= kMaxTokens * kTokenBytes;
}

}  // namespace

std::unique_ptr<Call> MakeNorm(Harness &harness, size_t bytes, bool fused) {
  return IsTokens(bytes) ? std::make_unique<Norm>(harness, bytes / kTokenBytes, fused) : nullptr;
}

std::unique_ptr<Call> MakeMoe(Harness &harness, size_t bytes) {
  if (!IsTokens(bytes)) return nullptr;
  sl_moe_config config{};
  config.max_tokens = std::min(harness.most_bytes() / kTokenBytes, kMaxTokens);
  config.hidden = kHidden;
  config.experts = kLocalExperts * harness.ranks();
  config.top_k = kTopK;
  config.type = SL_BF16;
  config.timeout_ms = kTimeoutMs;
  return std::make_unique<Moe>(harness, harness.Moe(config), bytes / kTokenBytes);
}

}  // namespace bench
