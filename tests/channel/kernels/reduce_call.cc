#include "tests/channel/kernels/reduce_call.h"

ReduceCall::ReduceCall(const TestChannel &channel, Reduction reduction)
    : channel_(&channel), reduction_(std::move(reduction)) {
  static size_t calls = 0;
  if (!reduction_.input) {
    reduction_.input = [call = calls++, type = reduction_.type](size_t i, int rank) {
      return OrdinaryPack(Hash(call, i, rank), type);
    };
  }
  for (int rank = 0; rank < channel.ranks(); rank++) {
    std::vector<sl_pack> in(reduction_.packs);
    for (size_t i = 0; i < in.size(); i++) in[i] = reduction_.input(i, rank);
    Shape shape = channel.cluster().Fit(rank, ReduceKernel(channel.wire()), reduction_.blocks,
                                        reduction_.threads);
    ranks_.push_back({shape, DeviceArray<sl_pack>(in), DeviceArray<sl_pack>(in.size()),
                      DeviceArray<sl_status>(std::vector<sl_status>(in.size(), SL_INVALID))});
  }
}

Reduce ReduceCall::Args(int rank) const {
  const Rank &mine = ranks_[rank];
  sl_pack *out = reduction_.in_place ? mine.in.get() : mine.out.get();
  return {(*channel_)[rank], mine.in.get(),   out,  mine.status.get(),
          reduction_.packs,  reduction_.type, false};
}

void ReduceCall::Launch(int rank, cudaStream_t stream) const {
  channel_->cluster().Use(rank);
  ::Launch(ReduceKernel(channel_->wire()), shape(rank), Args(rank),
           stream != nullptr ? stream : channel_->cluster().stream(rank));
}

void ReduceCall::LaunchOn(const std::vector<int> &ranks) const {
  for (int rank : ranks) Launch(rank);
}

void ReduceCall::LaunchAll() const { LaunchOn(FirstRanks(channel_->ranks())); }

std::vector<sl_status> ReduceCall::Statuses(int rank) const {
  channel_->cluster().Use(rank);
  return ranks_[rank].status.Read();
}

sl_pack ReduceCall::Expected(size_t i, const std::vector<int> &sources) const {
  std::vector<float> sums(sl_elements(reduction_.type));
  for (int source : sources) {
    sl_pack pack = reduction_.input(i, source);
    for (size_t e = 0; e < sums.size(); e++) {
      sums[e] += Element(pack, static_cast<int>(e), reduction_.type);
    }
  }
  return PackOf(sums, reduction_.type);
}

testing::AssertionResult ReduceCall::SuccessesAreSums(int rank,
                                                      const std::vector<int> &sources) const {
  std::vector<sl_status> statuses = Statuses(rank);
  std::vector<sl_pack> out = (reduction_.in_place ? ranks_[rank].in : ranks_[rank].out).Read();
  for (size_t i = 0; i < out.size(); i++) {
    if (statuses[i] != SL_OK) continue;
    testing::AssertionResult same = SameElements(out[i], Expected(i, sources), reduction_.type);
    if (!same) return same << " (rank " << rank << ", pack " << i << ')';
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ReduceCall::Summed(const std::vector<int> &ranks) const {
  for (int rank : ranks) {
    for (sl_status status : Statuses(rank)) {
      if (status == SL_OK) continue;
      return testing::AssertionFailure() << "rank " << rank << " has the status " << status;
    }
    testing::AssertionResult result = SuccessesAreSums(rank, ranks);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ReduceCall::Summed() const {
  return Summed(FirstRanks(channel_->ranks()));
}
