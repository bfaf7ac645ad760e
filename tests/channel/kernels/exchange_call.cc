#include "tests/channel/kernels/exchange_call.h"

namespace {

constexpr int kDelayLoads = 100;

}  // namespace

ExchangeCall::ExchangeCall(const TestChannel &channel, Traffic traffic)
    : KernelCall(channel, ExchangeKernel(channel.wire())), traffic_(std::move(traffic)) {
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
    std::vector<int> peers;
    for (int peer = 0; peer < ranks; peer++) {
      if (traffic_.sends && traffic_.sends(rank, peer)) peers.push_back(peer);
    }
    int batches = (ranks + SL_BATCH - 1) / SL_BATCH;
    if (traffic_.batches) batches = std::min(batches, traffic_.batches(rank));

    Prepare(rank, traffic_.blocks, traffic_.threads);
    args(rank) = {channel[rank],
                  ArrayOf(in),
                  BlankArray<Received>(Rows() * batches * SL_BATCH),
                  ArrayOf(std::vector(Rows(), SL_INVALID)),
                  traffic_.lanes,
                  traffic_.rounds,
                  !traffic_.sends,
                  SetOf(peers),
                  batches,
                  rank == traffic_.slow_rank ? kDelayLoads : 0};
  }
}

sl_pack ExchangeCall::Expected(size_t row, int source, int peer) const {
  if (traffic_.sends && !traffic_.sends(source, peer)) return {};
  sl_pack pack = traffic_.payload(row, source, traffic_.sends ? peer : 0);
  for (sl_u32 &word : pack.word) {
    if (channel().wire() == SL_SENTINEL && word == 0xFFFFFFFF) word = 0x7FFFFFFF;
  }
  return pack;
}

testing::AssertionResult ExchangeCall::Delivered(int rank, const std::vector<int> &sources,
                                                 sl_status status) const {
  std::vector<Received> received = Read(rank, &Exchange::received);
  std::vector<sl_status> statuses = Read(rank, &Exchange::status);
  sl_ranks present = SetOf(sources);
  int width = args(rank).batches * SL_BATCH;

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
