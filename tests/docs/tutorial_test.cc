// Runs the code of docs/tutorial.md, which the build extracts from the page.
#include <cmath>
#include <limits>
#include <vector>

#include "tests/support/test_channel.h"

// The page's functions. To host code a kernel is a function with the same parameters.
void step_plain(float *params, const float *grads, sl_u64 count, float rate);
void step_summed(sl_channel channel, float *params, const float *grads, sl_u64 count, float rate);
void step_masked(sl_channel channel, float *params, const float *grads, sl_u64 count, float rate);
sl_status open_channel(ncclComm_t comm, int ranks, sl_u64 count, sl_form form, sl_owner *owner);
sl_status train_step(const sl_owner *owner, float *params, const float *grads, sl_u64 count,
                     float rate, sl_telemetry *telemetry, cudaStream_t stream);

namespace {

constexpr int kRanks = 3;
constexpr float kRate = 0.75F;
constexpr float kLimit = 1e4F;
constexpr unsigned kThreads = 64;
constexpr size_t kShort = 203;  // ends inside a pack
constexpr size_t kLong = 2307;  // takes four tiles

using Floats = std::vector<float>;

// Multiples of 6, so that a mean over 1, 2 or 3 ranks is exact.
std::vector<Floats> Gradients(size_t count) {
  std::vector<Floats> grads(kRanks, Floats(count));
  for (size_t rank = 0; rank < kRanks; rank++) {
    for (size_t i = 0; i < count; i++) grads[rank][i] = 6.0F * static_cast<float>(i % (rank + 97));
  }
  return grads;
}

// Rank 0 gets one bad value, rank 1 two and rank 2 three. Element 7 is bad on every rank.
std::vector<Floats> Spoiled(std::vector<Floats> grads) {
  for (Floats &grad : grads) grad[7] = std::numeric_limits<float>::quiet_NaN();
  grads[1][20] = -std::numeric_limits<float>::infinity();
  grads[2][20] = 2 * kLimit;
  grads[2].back() = std::numeric_limits<float>::quiet_NaN();
  return grads;
}

Floats Start(size_t count) {
  Floats params(count);
  for (size_t i = 0; i < count; i++) params[i] = static_cast<float>(i);
  return params;
}

Floats Stepped(Floats params, const std::vector<Floats> &grads) {
  for (size_t i = 0; i < params.size(); i++) {
    float sum = 0;
    float kept = 0;
    for (const Floats &grad : grads) {
      if (!(std::fabs(grad[i]) <= kLimit)) continue;
      sum += grad[i];
      kept++;
    }
    if (kept > 0) params[i] -= kRate * sum / kept;
  }
  return params;
}

template <class... Args>
void LaunchOver(size_t threads, cudaStream_t stream, void (*kernel)(Args...), Args... args) {
  void *parameters[] = {static_cast<void *>(&args)...};
  auto blocks = static_cast<unsigned>((threads + kThreads - 1) / kThreads);
  Must(cudaLaunchKernel(reinterpret_cast<const void *>(kernel), blocks, kThreads, parameters, 0,
                        stream));
}

std::vector<sl_owner> Open(const Cluster &cluster, size_t count, sl_form form) {
  std::vector<sl_owner> owners(kRanks);
  OnThreads(kRanks, [&](int rank) {
    cluster.Use(rank);
    Must(open_channel(cluster.get()->comm[rank], kRanks, count, form, &owners[rank]));
  });
  return owners;
}

// The page's channel, and each rank's buffers.
class Job {
 public:
  Job(const std::vector<Floats> &grads, sl_form form)
      : cluster_(Link::kMulticast, kRanks),
        channel_(cluster_, Open(cluster_, grads[0].size(), form)),
        count_(grads[0].size()) {
    for (int rank = 0; rank < kRanks; rank++) {
      cluster_.Use(rank);
      params_.emplace_back(Start(count_));
      grads_.emplace_back(grads[rank]);
      telemetry_.emplace_back(std::vector<sl_telemetry>(1));
    }
  }

  void Launch(decltype(step_summed) *kernel) const {
    OnThreads(kRanks, [&](int rank) {
      cluster_.Use(rank);
      const float *grads = grads_[rank].get();
      LaunchOver(sl_packs(count_, SL_F32), cluster_.stream(rank), kernel, channel_[rank],
                 params_[rank].get(), grads, count_, kRate);
    });
    cluster_.Wait();
    channel_.ExpectNoFault();
  }

  sl_status TrainStep(int rank, bool counts = true) const {
    cluster_.Use(rank);
    return train_step(channel_.owner(rank), params_[rank].get(), grads_[rank].get(), count_, kRate,
                      counts ? telemetry_[rank].get() : nullptr, cluster_.stream(rank));
  }

  void ExpectParams(const Floats &expected) const {
    for (int rank = 0; rank < kRanks; rank++) EXPECT_EQ(params_[rank].Read(), expected) << rank;
  }

  sl_telemetry Telemetry(int rank) const { return telemetry_[rank].Read()[0]; }

 private:
  Cluster cluster_;
  TestChannel channel_;
  sl_u64 count_;
  std::vector<DeviceArray<float>> params_, grads_;
  std::vector<DeviceArray<sl_telemetry>> telemetry_;
};

TEST(Tutorial, ThePlainKernelStepsByItsOwnGradient) {
  UseFirstGpu();
  Floats grad = Gradients(kShort)[0];
  DeviceArray<float> params(Start(kShort));
  DeviceArray<float> grads(grad);
  LaunchOver(kShort, nullptr, step_plain, params.get(), static_cast<const float *>(grads.get()),
             sl_u64{kShort}, kRate);
  EXPECT_EQ(params.Read(), Stepped(Start(kShort), {grad}));
}

TEST(Tutorial, TheSummedKernelStepsByTheMeanOverRanks) {
  std::vector<Floats> grads = Gradients(kShort);
  Job job(grads, SL_FORM_ROUNDS);
  job.Launch(step_summed);
  job.ExpectParams(Stepped(Start(kShort), grads));
}

TEST(Tutorial, TheMaskedKernelLeavesBadValuesOutOfTheMean) {
  std::vector<Floats> grads = Spoiled(Gradients(kShort));
  Job job(grads, SL_FORM_ROUNDS);
  job.Launch(step_masked);
  job.ExpectParams(Stepped(Start(kShort), grads));
}

TEST(Tutorial, TheFusedRouterTakesAnyLengthAndCountsWhatItDropped) {
  std::vector<Floats> grads = Spoiled(Gradients(kLong));
  Job job(grads, SL_FORM_TWO_SHOT);
  OnThreads(kRanks, [&](int rank) {
    Must(job.TrainStep(rank));
    Must(job.TrainStep(rank));
  });
  job.ExpectParams(Stepped(Stepped(Start(kLong), grads), grads));
  for (int rank = 0; rank < kRanks; rank++) {
    sl_telemetry telemetry = job.Telemetry(rank);
    EXPECT_EQ(telemetry.values, 2 * kLong * kRanks);
    EXPECT_EQ(telemetry.dropped, 2U * 6U);
    for (unsigned source = 0; source < kRanks; source++) {
      EXPECT_EQ(telemetry.bad_per_rank[source], 2 * (source + 1));
    }
  }
}

TEST(Tutorial, ARankWithNoTelemetryIsNamedAndNoStepIsTaken) {
  Job job(Gradients(kLong), SL_FORM_TWO_SHOT);
  OnThreads(kRanks, [&](int rank) {
    EXPECT_EQ(job.TrainStep(rank, rank != 0), SL_MISMATCH);
    EXPECT_TRUE(Mentions(sl_last_error(), "telemetry is "));
  });
  job.ExpectParams(Start(kLong));
}

TEST(Tutorial, ARankThatNeverComesIsNamedAndNoStepIsTaken) {
  Job job(Gradients(kLong), SL_FORM_TWO_SHOT);
  OnThreads(kRanks - 1, [&](int rank) {
    EXPECT_EQ(job.TrainStep(rank), SL_TIMEOUT);
    EXPECT_TRUE(Mentions(sl_last_error(), "the wait passed its deadline; nothing came from rank"));
    EXPECT_TRUE(Mentions(sl_last_error(), " 2; rank 2 last reached no call"));
  });
  job.ExpectParams(Start(kLong));
}

}  // namespace
