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

Kernel<Route> KernelFor(const Job &job, sl_wire wire) {
  if (job.tiled) return TiledRouteKernel(job.type);
  return job.by_pack ? RoutePackKernel() : RouteKernel(job.type, wire);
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
    : KernelCall(channel, KernelFor(job, channel.wire())),
      job_(std::move(job)),
      want_(Reference(job_)) {
  auto bytes = static_cast<ptrdiff_t>(BytesPerRank(job_));
  for (int rank : everyone()) {
    Shape wanted = job_.shapes[rank % job_.shapes.size()];
    unsigned blocks = wanted.blocks.x * wanted.blocks.y * wanted.blocks.z;
    unsigned threads = wanted.threads.x * wanted.threads.y * wanted.threads.z;
    cluster().Fit(rank, ScanKernel(), blocks, threads);
    Prepare(rank, blocks, job_.tiled ? TileThreads(ranks()) : threads);
    if (shape(rank).blocks.x < blocks) wanted.blocks = shape(rank).blocks;
    if (!job_.tiled) shape(rank) = wanted;
    scan_shapes_.push_back(wanted);

    sl_router router = job_.router;
    if (!job_.weights.empty()) router.weights = ArrayOf(job_.weights);
    if (job_.telemetry) router.telemetry = ArrayOf(std::vector<sl_telemetry>(1));
    if (job_.clean) router.clean = BlankArray<sl_ranks>(1);
    auto mine = job_.in.begin() + (rank * bytes);
    void *in = ArrayOf(Bytes(mine, mine + bytes), job_.in_skew);
    void *out = job_.in_place ? in : BlankArray<char>(OutputBytes(job_), job_.out_skew);
    args(rank) = {channel[rank],
                  router,
                  in,
                  out,
                  job_.count,
                  job_.type,
                  job_.algorithm,
                  ArrayOf(std::vector{SL_OK})};
  }
}

void RouteCall::Scan(int rank) const {
  cluster().Launch(rank, ScanKernel(), scan_shapes_[rank], args(rank));
}

void RouteCall::LaunchOn(const std::vector<int> &ranks) const {
  if (job_.router.policy == SL_DROP_RANK || job_.router.policy == SL_DROP_ALL) {
    for (int rank : ranks) Scan(rank);
  }
  KernelCall::LaunchOn(ranks);
}

Routed RouteCall::Result(int rank) const {
  Routed got = {ReadArray(rank, args(rank).out), {}, Read(rank, &Route::fault)[0]};
  if (job_.telemetry) got.telemetry = ReadArray<sl_telemetry>(rank, args(rank).router.telemetry)[0];
  return got;
}

std::vector<int> RouteCall::Clean(int rank) const {
  return Members(ReadArray<sl_ranks>(rank, args(rank).router.clean)[0]);
}

testing::AssertionResult RouteCall::Gave(int rank, const Routed &want) const {
  testing::AssertionResult failure = testing::AssertionFailure()
                                     << job_.count << ' ' << Name(job_.type) << ", policy "
                                     << job_.router.policy << ": ";
  Routed got = Result(rank);
  if (got.status != SL_OK) return failure << "status " << got.status;
  if (got.out != want.out) {
    size_t i =
        (std::mismatch(got.out.begin(), got.out.end(), want.out.begin()).first - got.out.begin()) /
        sl_type_bytes(job_.type);
    return failure << "element " << i << " is " << element_get(got.out.data(), i, job_.type)
                   << ", not " << element_get(want.out.data(), i, job_.type);
  }
  if (Counters(got.telemetry) == Counters(want.telemetry)) return testing::AssertionSuccess();
  return failure << "values, dropped, overflowed, faulted, then bad values by rank are "
                 << testing::PrintToString(Counters(got.telemetry)) << ", not "
                 << testing::PrintToString(Counters(want.telemetry));
}
