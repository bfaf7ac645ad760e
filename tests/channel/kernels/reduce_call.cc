#include "tests/channel/kernels/reduce_call.h"

ReduceCall::ReduceCall(const TestChannel &channel, Reduction reduction)
    : KernelCall(channel, ReduceKernel(channel.wire())), reduction_(std::move(reduction)) {
  static size_t calls = 0;
  if (!reduction_.input) {
    reduction_.input = [call = calls++, type = reduction_.type](size_t i, int rank) {
      return OrdinaryPack(Hash(call, i, rank), type);
    };
  }
  for (int rank = 0; rank < channel.ranks(); rank++) {
    std::vector<sl_pack> in(reduction_.packs);
    for (size_t i = 0; i < in.size(); i++) in[i] = reduction_.input(i, rank);
    Prepare(rank, reduction_.blocks, reduction_.threads);
    sl_pack *input = ArrayOf(in);
    sl_pack *output = reduction_.in_place ? input : BlankArray<sl_pack>(in.size());
    args(rank) = {
        channel[rank],    input,           output, ArrayOf(std::vector(in.size(), SL_INVALID)),
        reduction_.packs, reduction_.type, false};
  }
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

testing::AssertionResult ReduceCall::SuccessesAreRight(int rank,
                                                       const std::vector<int> &sources) const {
  std::vector<sl_status> statuses = Statuses(rank);
  std::vector<sl_pack> out = Read(rank, &Reduce::out);
  for (size_t i = 0; i < out.size(); i++) {
    if (statuses[i] != SL_OK) continue;
    testing::AssertionResult same = SameElements(out[i], Expected(i, sources), reduction_.type);
    if (!same) return same << " (rank " << rank << ", pack " << i << ')';
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ReduceCall::RightOn(int rank, const std::vector<int> &live) const {
  for (sl_status status : Statuses(rank)) {
    if (status != SL_OK) return testing::AssertionFailure() << "a round has the status " << status;
  }
  return SuccessesAreRight(rank, live);
}
