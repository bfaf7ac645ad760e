#include "tests/channel/kernels/reduce_graph.h"

ReduceGraph::ReduceGraph(const TestChannel &channel, std::vector<sl_u32> sizes)
    : channel_(&channel), sizes_(std::move(sizes)), captured_(FreshCalls()) {
  for (int rank = 0; rank < channel.ranks(); rank++) {
    graphs_.push_back(channel.cluster().Capture(rank, [&] {
      for (const ReduceCall &call : captured_) call.Launch(rank);
    }));
  }
}

std::vector<ReduceCall> ReduceGraph::FreshCalls() const {
  std::vector<ReduceCall> calls;
  calls.reserve(sizes_.size());
  for (sl_u32 packs : sizes_) calls.emplace_back(*channel_, Reduction(packs));
  return calls;
}

void ReduceGraph::Copy(int rank, void *to, const void *from, size_t bytes) const {
  channel_->cluster().Use(rank);
  Must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, channel_->cluster().stream(rank)));
}

// Each step is queued on every rank before the next, since loopback ranks share a copy engine.
void ReduceGraph::Replay(const std::vector<ReduceCall> &calls,
                         const std::vector<int> &ranks) const {
  for (int rank : ranks) {
    for (size_t i = 0; i < calls.size(); i++) {
      Reduce mine = calls[i].Args(rank);
      Reduce captured = captured_[i].Args(rank);
      Copy(rank, const_cast<sl_pack *>(captured.in), mine.in, mine.packs * sizeof(sl_pack));
    }
  }
  for (int rank : ranks) {
    channel_->cluster().Use(rank);
    Must(cudaGraphLaunch(graphs_[rank].get(), channel_->cluster().stream(rank)));
  }
  for (int rank : ranks) {
    for (size_t i = 0; i < calls.size(); i++) {
      Reduce mine = calls[i].Args(rank);
      Reduce captured = captured_[i].Args(rank);
      Copy(rank, mine.out, captured.out, mine.packs * sizeof(sl_pack));
      Copy(rank, mine.status, captured.status, mine.packs * sizeof(sl_status));
    }
  }
}
