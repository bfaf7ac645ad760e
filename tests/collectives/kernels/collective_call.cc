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
    : KernelCall(channel, Find(job), std::move(members)),
      job_(std::move(job)),
      before_(MemoryBefore(job_, ranks())) {
  for (int rank : everyone()) {
    const Memory &before = before_[rank];
    Shape wanted = job_.shapes[rank % job_.shapes.size()];
    Prepare(rank, wanted.blocks.x, job_.tiled ? TileThreads(ranks()) : wanted.threads.x);
    sl_filter filter = job_.filter;
    filter.weights = job_.weights.empty() ? nullptr : ArrayOf(job_.weights);
    unsigned char *memory = ArrayOf(before.bytes);
    args(rank) = {channel[member(rank)],
                  filter,
                  job_.op,
                  job_.algorithm,
                  channel.wire(),
                  memory + before.in_at,
                  memory + before.out_at,
                  job_.count,
                  job_.root,
                  before.to,
                  before.from,
                  ArrayOf(before.tables),
                  true,
                  true,
                  ArrayOf(std::vector{SL_OK})};
  }
}

void CollectiveCall::Launch(int rank, cudaStream_t stream) const {
  Collective mine = args(rank);
  if (job_.two_kernels) {
    Collective send_half = mine;
    send_half.receives = false;
    mine.sends = false;
    cluster().Launch(member(rank), kernel(), {3, 5}, send_half, stream);
  }
  LaunchWith(rank, mine, stream);
}

void CollectiveCall::Refill(unsigned salt) {
  job_.salt = salt;
  before_ = MemoryBefore(job_, ranks());
  for (int rank : everyone()) {
    const Memory &before = before_[rank];
    cluster().Use(member(rank));
    Upload(static_cast<char *>(args(rank).out) - before.out_at, before.bytes.data(),
           before.bytes.size());
    Upload(const_cast<sl_u64 *>(args(rank).tables), before.tables.data(),
           before.tables.size() * sizeof(sl_u64));
  }
}

Bytes CollectiveCall::Output(int rank) const {
  Bytes memory = After(rank);
  const unsigned char *out = memory.data() + before_[rank].out_at;
  return {out, out + (job_.count * sl_type_bytes(job_.type))};
}

testing::AssertionResult CollectiveCall::Untouched(int rank) const {
  if (After(rank) == before_[rank].bytes) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "rank " << rank << " wrote to its memory";
}

testing::AssertionResult CollectiveCall::RightOrUntouched(int rank) const {
  return IsOutcome(job_, before_, everyone(), rank, After(rank), Status(rank) != SL_OK);
}

testing::AssertionResult CollectiveCall::RightOn(int rank, const std::vector<int> &live) const {
  testing::AssertionResult right = IsOutcome(job_, before_, live, rank, After(rank));
  if (Status(rank) != SL_OK) {
    right = testing::AssertionFailure() << "status " << Status(rank);
  } else if (right && job_.kind == Kind::kAllReduce && Output(rank) != Output(live[0])) {
    right = testing::AssertionFailure() << "other bits than on rank " << live[0];
  }
  return right << "; " << Describe(job_);
}

void ExpectNoOldRoundIsAccepted(Link link, const CollectiveJob &job) {
  TestChannel channel(Cluster(link, 3), SL_LL, 1);
  CollectiveJob sum(Kind::kAllReduce, SL_F32, 8);
  ExpectRight(channel, {sum});  // epochs 0 and 1
  for (sl_u32 epoch : {0x7FFFFFFCU, 0xFFFFFFFCU}) {
    SetEpochs(channel, 1, epoch);
    ExpectRight(channel, {job});
  }

  sum.salt = 1;
  CollectiveCall again(channel, sum);
  again.LaunchOn({0, 1});
  ExpectWaiting(channel, 1);
  again.RunOn({2});
  EXPECT_TRUE(again.Right());
}

sl_config Staged(sl_u32 lanes, sl_wire wire, int buffers) {
  sl_config config = Config(lanes, wire);
  config.switch_bytes = sl_u64{16384} * buffers;
  return config;
}
