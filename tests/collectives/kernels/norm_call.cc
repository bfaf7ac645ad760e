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

NormCall::NormCall(const TestChannel &channel, NormJob job, std::vector<int> live)
    : channel_(&channel),
      job_(std::move(job)),
      live_(live.empty() ? FirstRanks(channel.ranks()) : std::move(live)) {
  channel.cluster().Use(live_[0]);
  want_ = RunUnfused(job_, live_);
  size_t skew = job_.skew * sl_type_bytes(job_.type), bytes = want_.out.size();
  for (int rank = 0; rank < channel.ranks(); rank++) {
    Shape shape =
        channel.cluster().Fit(rank, FusedKernel(job_.type), job_.blocks[rank % job_.blocks.size()],
                              TileThreads(channel.ranks()));
    ranks_.push_back({shape,
                      DeviceArray(Array(job_, rank), skew),
                      DeviceArray(Array(job_, kGain), skew),
                      DeviceArray(Array(job_, NormJob::kResidual), skew),
                      DeviceArray<unsigned char>(bytes, skew),
                      DeviceArray<unsigned char>(bytes, skew),
                      DeviceArray<unsigned char>(Count(job_), job_.skew),
                      DeviceArray(FreshScales(job_)),
                      DeviceArray(job_.weights),
                      DeviceArray(std::vector<sl_status>{SL_OK}),
                      {},
                      {}});
    Rank &mine = ranks_.back();
    sl_norm norm = Sizes(job_);
    norm.gain = mine.gain.get();
    if (job_.residual) norm.residual = mine.residual.get();
    if (job_.residual_out)
      norm.residual_out = (job_.in_place ? mine.residual : mine.residual_out).get();
    if (job_.out) norm.out = (job_.in_place ? mine.in : mine.out).get();
    if (job_.scaling) norm.codes = mine.codes.get();
    norm.scales = reinterpret_cast<float *>(mine.scales.get());
    mine.args = {channel[rank], sl_keep_all(), mine.in.get(), norm, job_.form, mine.fault.get()};
    if (!job_.weights.empty()) mine.args.filter.weights = mine.weights.get();
    mine.before = Result(rank);
  }
}

void NormCall::Launch(int rank) const {
  channel_->cluster().Launch(rank, FusedKernel(job_.type), ranks_[rank].shape, ranks_[rank].args);
}

void NormCall::LaunchAll() const {
  for (int rank : live_) Launch(rank);
}

Normed NormCall::Result(int rank) const {
  const Rank &mine = ranks_[rank];
  return {(job_.in_place ? mine.residual : mine.residual_out).Read(),
          (job_.in_place ? mine.in : mine.out).Read(), mine.codes.Read(), mine.scales.Read()};
}

testing::AssertionResult NormCall::Untouched(int rank) const {
  return Matches(Result(rank), ranks_[rank].before, ranks_[rank].before);
}

testing::AssertionResult NormCall::RightOrUntouched(int rank) const {
  const Normed &before = ranks_[rank].before;
  Normed want = want_;
  if (!job_.residual_out) want.residual = before.residual;
  if (!job_.out) want.out = before.out;
  return Matches(Result(rank), want, Status(rank) == SL_OK ? want : before)
         << " on rank " << rank << ": " << job_.tokens << " x " << job_.hidden << ' '
         << Name(job_.type) << ", form " << job_.form;
}

testing::AssertionResult NormCall::Right() const {
  for (int rank : live_) {
    if (Status(rank) != SL_OK)
      return testing::AssertionFailure() << "rank " << rank << " has status " << Status(rank);
    testing::AssertionResult right = RightOrUntouched(rank);
    if (!right) return right;
  }
  return testing::AssertionSuccess();
}

void ExpectNormed(const TestChannel &channel, const std::vector<NormJob> &jobs,
                  const std::vector<int> &live) {
  std::vector<NormCall> calls;
  calls.reserve(jobs.size());
  for (const NormJob &job : jobs) calls.emplace_back(channel, job, live);
  for (const NormCall &call : calls) call.LaunchAll();
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < calls.size(); i++) ASSERT_TRUE(calls[i].Right()) << "call " << i;
}
