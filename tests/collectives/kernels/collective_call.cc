#include "tests/collectives/kernels/collective_call.h"

namespace {

// Skips the test if the kernels were not built for the current device.
Kernel<Collective> Find(const CollectiveJob &job) {
  for (const Instance &instance : Instances()) {
    if (instance.kind != job.kind || instance.type != job.type || instance.tiled != job.tiled)
      continue;
    cudaFuncAttributes attributes;
    if (cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(instance.kernel)) !=
        cudaSuccess) {
      Skip(std::string("needs sm_90 or later: ") + cudaGetErrorString(cudaGetLastError()));
    }
    return instance.kernel;
  }
  throw std::runtime_error("no kernel for " + Describe(job));
}

}  // namespace

CollectiveCall::CollectiveCall(const TestChannel &channel, CollectiveJob job,
                               std::vector<int> members)
    : channel_(&channel),
      job_(std::move(job)),
      members_(members.empty() ? FirstRanks(channel.ranks()) : std::move(members)),
      kernel_(Find(job_)),
      before_(MemoryBefore(job_, static_cast<int>(members_.size()))) {
  for (int rank : Everyone()) {
    const Memory &before = before_[rank];
    Shape wanted = job_.shapes[rank % job_.shapes.size()];
    if (job_.tiled) wanted.threads = TileThreads(static_cast<int>(members_.size()));
    Shape shape = channel.cluster().Fit(members_[rank], kernel_, wanted.blocks.x, wanted.threads.x);
    ranks_.push_back({shape,
                      DeviceArray(before.bytes),
                      DeviceArray(before.tables),
                      DeviceArray(job_.weights),
                      DeviceArray(std::vector<sl_status>{SL_OK}),
                      {}});
    Rank &mine = ranks_.back();
    mine.args = {channel[members_[rank]],
                 job_.filter,
                 job_.op,
                 job_.algorithm,
                 channel.wire(),
                 mine.memory.get() + before.in_at,
                 mine.memory.get() + before.out_at,
                 job_.count,
                 job_.root,
                 before.to,
                 before.from,
                 mine.tables.get(),
                 true,
                 true,
                 mine.fault.get()};
    mine.args.filter.weights = job_.weights.empty() ? nullptr : mine.weights.get();
  }
}

void CollectiveCall::Launch(int rank) const {
  const Cluster &cluster = channel_->cluster();
  Collective args = ranks_[rank].args;
  if (job_.two_kernels) {
    Collective send_half = args;
    send_half.receives = false;
    args.sends = false;
    cluster.Launch(members_[rank], kernel_, {3, 5}, send_half);
  }
  cluster.Launch(members_[rank], kernel_, ranks_[rank].shape, args);
}

void CollectiveCall::LaunchOn(const std::vector<int> &ranks) const {
  for (int rank : ranks) Launch(rank);
}

void CollectiveCall::LaunchAll() const { LaunchOn(Everyone()); }

void CollectiveCall::Refill(unsigned salt) {
  job_.salt = salt;
  before_ = MemoryBefore(job_, static_cast<int>(members_.size()));
  for (int rank : Everyone()) {
    const Memory &before = before_[rank];
    channel_->cluster().Use(members_[rank]);
    Upload(ranks_[rank].memory.get(), before.bytes.data(), before.bytes.size());
    Upload(ranks_[rank].tables.get(), before.tables.data(), before.tables.size() * sizeof(sl_u64));
  }
}

Bytes CollectiveCall::Output(int rank) const {
  Bytes memory = ranks_[rank].memory.Read();
  const unsigned char *out = memory.data() + before_[rank].out_at;
  return {out, out + (job_.count * sl_type_bytes(job_.type))};
}

testing::AssertionResult CollectiveCall::Untouched(int rank) const {
  if (ranks_[rank].memory.Read() == before_[rank].bytes) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "rank " << rank << " wrote to its memory";
}

testing::AssertionResult CollectiveCall::RightOrUntouched(int rank) const {
  return IsOutcome(job_, before_, Everyone(), rank, ranks_[rank].memory.Read(),
                   Status(rank) != SL_OK);
}

testing::AssertionResult CollectiveCall::Right(const std::vector<int> &live) const {
  for (int rank : live) {
    testing::AssertionResult right =
        IsOutcome(job_, before_, live, rank, ranks_[rank].memory.Read());
    if (Status(rank) != SL_OK) {
      right = testing::AssertionFailure() << "rank " << rank << " has status " << Status(rank);
    } else if (right && job_.kind == Kind::kAllReduce && Output(rank) != Output(live[0])) {
      right = testing::AssertionFailure()
              << "rank " << rank << " has other bits than rank " << live[0];
    }
    if (!right) return right << "; " << Describe(job_);
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult CollectiveCall::Right() const { return Right(Everyone()); }

void ExpectRight(const TestChannel &channel, const std::vector<CollectiveJob> &jobs,
                 std::vector<int> live) {
  if (live.empty()) live = FirstRanks(channel.ranks());
  std::vector<CollectiveCall> calls;
  calls.reserve(jobs.size());
  for (const CollectiveJob &job : jobs) calls.emplace_back(channel, job);
  for (const CollectiveCall &call : calls) call.LaunchOn(live);
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < calls.size(); i++) ASSERT_TRUE(calls[i].Right(live)) << "call " << i;
}

sl_config Staged(sl_u32 lanes, sl_wire wire, int buffers) {
  sl_config config = Config(lanes, wire);
  config.switch_bytes = sl_u64{16384} * buffers;
  return config;
}
