#include "tests/channel/kernels/exchange_call.h"

namespace {

constexpr int kDelayLoads = 100;

}  // namespace

ExchangeCall::ExchangeCall(const TestChannel &channel, Traffic traffic)
    : channel_(&channel), traffic_(std::move(traffic)) {
  static size_t calls = 0;
  if (!traffic_.payload) {
    traffic_.payload = [call = calls++](size_t row, int source, int peer) {
      sl_u32 seed = Hash(call, row, source, peer);
      return sl_pack{{Hash(seed, 0), Hash(seed, 1), Hash(seed, 2), Hash(seed, 3)}};
    };
  }

  int ranks = channel.ranks();
  for (int rank = 0; rank < ranks; rank++) {
    std::vector<sl_pack> in(Rows() * ranks);
    for (size_t i = 0; i < in.size(); i++) {
      in[i] = traffic_.payload(i / ranks, rank, static_cast<int>(i % ranks));
    }
    Shape shape = channel.cluster().Fit(rank, ExchangeKernel(channel.wire()), traffic_.blocks,
                                        traffic_.threads);
    ranks_.push_back({shape, DeviceArray<sl_pack>(in),
                      DeviceArray<Received>(Rows() * Batches(rank) * SL_BATCH),
                      DeviceArray<sl_status>(std::vector<sl_status>(Rows(), SL_INVALID))});
  }
}

int ExchangeCall::Batches(int rank) const {
  int all = (channel_->ranks() + SL_BATCH - 1) / SL_BATCH;
  return traffic_.batches ? std::min(all, traffic_.batches(rank)) : all;
}

void ExchangeCall::Launch(int rank, cudaStream_t stream) const {
  std::vector<int> peers;
  for (int peer = 0; peer < channel_->ranks(); peer++) {
    if (traffic_.sends && traffic_.sends(rank, peer)) peers.push_back(peer);
  }
  const Rank &mine = ranks_[rank];
  Exchange args = {(*channel_)[rank],   mine.in.get(),
                   mine.received.get(), mine.status.get(),
                   traffic_.lanes,      traffic_.rounds,
                   !traffic_.sends,     SetOf(peers),
                   Batches(rank),       rank == traffic_.slow_rank ? kDelayLoads : 0};
  channel_->cluster().Use(rank);
  ::Launch(ExchangeKernel(channel_->wire()), mine.shape, args,
           stream != nullptr ? stream : channel_->cluster().stream(rank));
}

void ExchangeCall::LaunchAll() const {
  for (int rank = 0; rank < channel_->ranks(); rank++) Launch(rank);
}

sl_pack ExchangeCall::Expected(size_t row, int source, int peer) const {
  if (traffic_.sends && !traffic_.sends(source, peer)) return {};
  sl_pack pack = traffic_.payload(row, source, traffic_.sends ? peer : 0);
  for (sl_u32 &word : pack.word) {
    if (channel_->wire() == SL_SENTINEL && word == 0xFFFFFFFF) word = 0x7FFFFFFF;
  }
  return pack;
}

testing::AssertionResult ExchangeCall::Delivered(int rank, const std::vector<int> &sources,
                                                 sl_status status) const {
  channel_->cluster().Use(rank);
  std::vector<Received> received = ranks_[rank].received.Read();
  std::vector<sl_status> statuses = ranks_[rank].status.Read();
  sl_ranks present = SetOf(sources);
  int width = Batches(rank) * SL_BATCH;

  for (size_t row = 0; row < Rows(); row++) {
    auto failure = [&] {
      return testing::AssertionFailure() << "rank " << rank << ", round " << row / traffic_.lanes
                                         << ", lane " << row % traffic_.lanes << ": ";
    };
    if (statuses[row] != status) return failure() << "status " << statuses[row];
    for (int source = 0; source < width; source++) {
      const Received &got = received[(row * width) + source];
      if (got.present != (Contains(present, source) ? 0xFFU : 0U)) {
        return failure() << "source " << source << " has the presence mask " << got.present;
      }
      if (got.present != 0 && !(got.pack == Expected(row, source, rank))) {
        return failure() << "source " << source << " sent " << Expected(row, source, rank)
                         << " and " << got.pack << " arrived";
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ExchangeCall::Delivered() const {
  for (int rank = 0; rank < channel_->ranks(); rank++) {
    testing::AssertionResult result = Delivered(rank, FirstRanks(channel_->ranks()), SL_OK);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

void ExpectDelivered(const TestChannel &channel, const std::vector<Traffic> &calls) {
  std::vector<ExchangeCall> prepared;
  prepared.reserve(calls.size());
  for (const Traffic &traffic : calls) prepared.emplace_back(channel, traffic);
  for (const ExchangeCall &call : prepared) call.LaunchAll();
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < prepared.size(); i++) ASSERT_TRUE(prepared[i].Delivered()) << "call " << i;
}
