#include "tests/router/kernels/route_call.h"

#include "samples/cli/ingress_router/reference.h"
#include "samples/cli/lib/convert.h"

namespace {

size_t BytesPerRank(const Job &job) { return job.count * sl_type_bytes(job.type); }

size_t OutputBytes(const Job &job) {
  return job.by_pack ? sl_packs(job.count, job.type) * SL_PACK_BYTES : BytesPerRank(job);
}

std::vector<sl_u64> Counters(const sl_telemetry &telemetry) {
  std::vector<sl_u64> counters = {telemetry.values, telemetry.dropped, telemetry.overflowed,
                                  telemetry.faulted};
  counters.insert(counters.end(), std::begin(telemetry.bad_per_rank),
                  std::end(telemetry.bad_per_rank));
  return counters;
}

}  // namespace

Job::Job(int ranks, size_t count, sl_type type, sl_policy policy, size_t seed)
    : ranks(ranks),
      count(count),
      type(type),
      in(ranks * count * sl_type_bytes(type)),
      router(sl_router_defaults(type)) {
  router.policy = policy;
  for (size_t i = 0; i < ranks * count; i++) {
    element_set(in.data(), i, type, Ordinary(Hash(seed, i, count, policy)));
  }
}

void Job::Set(int rank, size_t i, float value) {
  element_set(in.data(), (rank * count) + i, type, value);
}

void Job::Spoil(int rank, size_t every) {
  const std::array<float, 5> bad = {kNaN, kInf, -kInf, -2 * router.limit, FromBits(0xFFFFFFFF)};
  for (size_t i = 0; i < count; i++) {
    if (i == count - 1 || Hash(rank, i) % every == 0) Set(rank, i, bad[Hash(i, rank) % bad.size()]);
  }
}

Routed Reference(const Job &job) {
  Routed want = {std::vector<unsigned char>(OutputBytes(job)), {}, SL_OK};
  sl_router router = job.router;
  router.weights = job.weights.empty() ? nullptr : job.weights.data();
  router_reference(job.in.data(), job.ranks, job.count, job.type, router, want.out.data(),
                   &want.telemetry);
  if (!job.telemetry) want.telemetry = {};
  return want;
}

RouteCall::RouteCall(const TestChannel &channel, Job job)
    : channel_(&channel), job_(std::move(job)) {
  auto bytes = static_cast<ptrdiff_t>(BytesPerRank(job_));
  for (int rank = 0; rank < channel.ranks(); rank++) {
    Shape shape = job_.shapes[rank % job_.shapes.size()];
    unsigned blocks = shape.blocks.x * shape.blocks.y * shape.blocks.z;
    unsigned threads = shape.threads.x * shape.threads.y * shape.threads.z;
    channel.cluster().Fit(rank, ScanKernel(), blocks, threads);
    Shape resident = channel.cluster().Fit(rank, Router(), blocks,
                                           job_.tiled ? TileThreads(channel.ranks()) : threads);
    if (resident.blocks.x < blocks) shape.blocks = resident.blocks;

    auto mine = job_.in.begin() + (rank * bytes);
    ranks_.push_back({shape, job_.tiled ? resident : shape,
                      DeviceArray(std::vector<unsigned char>(mine, mine + bytes), job_.in_skew),
                      DeviceArray<unsigned char>(OutputBytes(job_), job_.out_skew),
                      DeviceArray(job_.weights), DeviceArray(std::vector<sl_telemetry>(1)),
                      DeviceArray<sl_ranks>(1), DeviceArray(std::vector<sl_status>{SL_OK})});
  }
}

Kernel<Route> RouteCall::Router() const {
  if (job_.tiled) return TiledRouteKernel(job_.type);
  return job_.by_pack ? RoutePackKernel() : RouteKernel(job_.type, channel_->wire());
}

Route RouteCall::Args(int rank) const {
  const Rank &mine = ranks_[rank];
  sl_router router = job_.router;
  router.weights = job_.weights.empty() ? nullptr : mine.weights.get();
  router.telemetry = job_.telemetry ? mine.telemetry.get() : nullptr;
  router.clean = job_.clean ? mine.clean.get() : nullptr;
  void *out = job_.in_place ? mine.in.get() : mine.out.get();
  return {(*channel_)[rank], router,    mine.in.get(),  out,
          job_.count,        job_.type, job_.algorithm, mine.fault.get()};
}

void RouteCall::Scan(int rank) const {
  channel_->cluster().Launch(rank, ScanKernel(), ranks_[rank].scan_shape, Args(rank));
}

void RouteCall::Route(int rank) const {
  channel_->cluster().Launch(rank, Router(), ranks_[rank].shape, Args(rank));
}

void RouteCall::LaunchOn(const std::vector<int> &ranks) const {
  if (job_.router.policy == SL_DROP_RANK || job_.router.policy == SL_DROP_ALL) {
    for (int rank : ranks) Scan(rank);
  }
  for (int rank : ranks) Route(rank);
}

void RouteCall::LaunchAll() const { LaunchOn(FirstRanks(channel_->ranks())); }

Routed RouteCall::Result(int rank) const {
  const Rank &mine = ranks_[rank];
  return {(job_.in_place ? mine.in : mine.out).Read(), mine.telemetry.Read()[0],
          mine.fault.Read()[0]};
}

std::vector<int> RouteCall::Clean(int rank) const { return Members(ranks_[rank].clean.Read()[0]); }

void RouteCall::ExpectReference() const {
  ExpectOn(FirstRanks(channel_->ranks()), Reference(job_));
}

void RouteCall::ExpectOn(const std::vector<int> &ranks, const Routed &want) const {
  for (int rank : ranks) {
    SCOPED_TRACE(testing::Message() << "rank " << rank);
    Routed got = Result(rank);
    ASSERT_EQ(got.status, SL_OK);
    size_t same =
        std::mismatch(got.out.begin(), got.out.end(), want.out.begin()).first - got.out.begin();
    size_t i = same / sl_type_bytes(job_.type);
    ASSERT_EQ(same, want.out.size())
        << "element " << i << " is " << element_get(got.out.data(), i, job_.type) << ", not "
        << element_get(want.out.data(), i, job_.type);
    ASSERT_EQ(Counters(got.telemetry), Counters(want.telemetry))
        << "values, dropped, overflowed, faulted, then bad values by rank";
  }
}

void ExpectRouted(const TestChannel &channel, const std::vector<Job> &jobs) {
  std::vector<RouteCall> calls;
  calls.reserve(jobs.size());
  for (const Job &job : jobs) calls.emplace_back(channel, job);
  for (const RouteCall &call : calls) call.LaunchAll();
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < jobs.size() && !testing::Test::HasFailure(); i++) {
    SCOPED_TRACE(testing::Message() << "job " << i << ": " << jobs[i].count << ' '
                                    << Name(jobs[i].type) << ", policy " << jobs[i].router.policy);
    calls[i].ExpectReference();
  }
}
