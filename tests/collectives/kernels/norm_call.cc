#include "tests/collectives/kernels/norm_call.h"

#include <cmath>

#include "samples/cli/lib/convert.h"

namespace {

constexpr int kGain = -2;
constexpr float kEpsilon = 1e-6F, kCalibrated = 0.03F;

size_t Count(const NormJob &job) { return size_t{job.tokens} * job.hidden; }

Bytes Array(const NormJob &job, int which) {
  size_t count = which == kGain ? job.hidden : Count(job);
  Bytes bytes(count * sl_type_bytes(job.type));
  if (which == NormJob::kResidual && !job.residual) return bytes;
  for (size_t i = 0; i < count; i++) {
    float value = std::ldexp(Ordinary(Hash(job.salt, which, i)), static_cast<int>(i / 100 % 4));
    element_set(bytes.data(), i, job.type,
                job.value && which != kGain ? job.value(which, i) : value);
  }
  return bytes;
}

Bytes Sum(const NormJob &job, const std::vector<int> &live) {
  std::vector<float> sums(Count(job));
  for (int rank : live) {
    Bytes in = Array(job, rank);
    float weight = job.weights.empty() ? 1 : job.weights[rank];
    for (size_t i = 0; i < sums.size(); i++)
      sums[i] = std::fma(weight, element_get(in.data(), i, job.type), sums[i]);
  }
  Bytes bytes(sums.size() * sl_type_bytes(job.type));
  for (size_t i = 0; i < sums.size(); i++) element_set(bytes.data(), i, job.type, sums[i]);
  return bytes;
}

Bytes FreshScales(const NormJob &job) {
  size_t each = job.scaling == SL_PER_GROUP ? (job.hidden + SL_E4M3_GROUP - 1) / SL_E4M3_GROUP : 1;
  Bytes scales((job.tokens * each + 1) * sizeof(float), kUntouchedByte);
  if (job.scaling == SL_PER_TENSOR) std::memcpy(scales.data(), &kCalibrated, sizeof kCalibrated);
  return scales;
}

sl_norm Sizes(const NormJob &job) {
  sl_norm norm = {};
  norm.tokens = job.tokens;
  norm.hidden = job.hidden;
  norm.epsilon = kEpsilon;
  norm.scaling = job.scaling.value_or(SL_PER_TOKEN);
  return norm;
}

testing::AssertionResult Matches(const Normed &got, const Normed &want, const Normed &other) {
  for (const auto &[name, part] : {std::pair("residual", &Normed::residual),
                                   {"out", &Normed::out},
                                   {"codes", &Normed::codes},
                                   {"scales", &Normed::scales}}) {
    for (size_t i = 0; i < (got.*part).size(); i++) {
      if ((got.*part)[i] == (want.*part)[i] || (got.*part)[i] == (other.*part)[i]) continue;
      return testing::AssertionFailure() << "byte " << i << " of " << name << " is wrong";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

Normed RunUnfused(const NormJob &job, const std::vector<int> &live, unsigned threads) {
  DeviceArray sum(Sum(job, live)), gain(Array(job, kGain));
  DeviceArray residual(Array(job, NormJob::kResidual)), scales(FreshScales(job));
  DeviceArray<unsigned char> out(Count(job) * sl_type_bytes(job.type)), codes(Count(job));
  sl_norm norm = Sizes(job);
  norm.gain = gain.get();
  norm.residual = norm.residual_out = residual.get();
  norm.out = out.get();
  norm.codes = job.scaling ? codes.get() : nullptr;
  norm.scales = reinterpret_cast<float *>(scales.get());
  if (job.tokens != 0) Launch(UnfusedKernel(job.type), {job.tokens, threads}, {sum.get(), norm});
  Must(cudaDeviceSynchronize());
  return {residual.Read(), out.Read(), codes.Read(), scales.Read()};
}

NormCall::NormCall(const TestChannel &channel, NormJob job, const std::vector<int> &live)
    : KernelCall(channel, FusedKernel(job.type)), job_(std::move(job)) {
  cluster().Use(live.empty() ? 0 : live[0]);
  want_ = RunUnfused(job_, live.empty() ? everyone() : live);
  size_t skew = job_.skew * sl_type_bytes(job_.type), bytes = want_.out.size();
  for (int rank : everyone()) {
    Prepare(rank, job_.blocks[rank % job_.blocks.size()], TileThreads(ranks()));
    void *in = ArrayOf(Array(job_, rank), skew);
    void *residual = ArrayOf(Array(job_, NormJob::kResidual), skew);
    sl_norm norm = Sizes(job_);
    norm.gain = ArrayOf(Array(job_, kGain), skew);
    norm.residual_out = job_.in_place ? residual : BlankArray<char>(bytes, skew);
    norm.out = job_.in_place ? in : BlankArray<char>(bytes, skew);
    norm.codes = BlankArray<unsigned char>(Count(job_), job_.skew);
    norm.scales = reinterpret_cast<float *>(ArrayOf(FreshScales(job_)));
    norms_.push_back(norm);
    before_.push_back(Result(rank));

    if (job_.residual) norm.residual = residual;
    if (!job_.residual_out) norm.residual_out = nullptr;
    if (!job_.out) norm.out = nullptr;
    if (!job_.scaling) norm.codes = nullptr;
    args(rank) = {channel[rank], sl_keep_all(), in, norm, job_.form, ArrayOf(std::vector{SL_OK})};
    if (!job_.weights.empty()) args(rank).filter.weights = ArrayOf(job_.weights);
  }
}

Normed NormCall::Result(int rank) const {
  const sl_norm &norm = norms_[rank];
  return {ReadArray(rank, norm.residual_out), ReadArray(rank, norm.out),
          ReadArray(rank, norm.codes), ReadArray(rank, norm.scales)};
}

testing::AssertionResult NormCall::Untouched(int rank) const {
  return Matches(Result(rank), before_[rank], before_[rank]);
}

testing::AssertionResult NormCall::RightOrUntouched(int rank) const {
  const Normed &before = before_[rank];
  Normed want = want_;
  if (!job_.residual_out) want.residual = before.residual;
  if (!job_.out) want.out = before.out;
  return Matches(Result(rank), want, Status(rank) == SL_OK ? want : before)
         << " on rank " << rank << ": " << job_.tokens << " x " << job_.hidden << ' '
         << Name(job_.type) << ", form " << job_.form;
}

testing::AssertionResult NormCall::RightOn(int rank, const std::vector<int> &) const {
  if (Status(rank) != SL_OK) return testing::AssertionFailure() << "status " << Status(rank);
  return RightOrUntouched(rank);
}
