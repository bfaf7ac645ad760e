#include "tests/support/call.h"

#include <unistd.h>

Call::Call(const TestChannel &channel, std::vector<int> members)
    : channel_(&channel),
      members_(members.empty() ? FirstRanks(channel.ranks()) : std::move(members)),
      arrays_(members_.size()) {}

void Call::LaunchOn(const std::vector<int> &ranks) const {
  for (int rank : ranks) Launch(rank);
}

void Call::RunOn(const std::vector<int> &ranks) const {
  LaunchOn(ranks);
  cluster().Wait();
}

testing::AssertionResult Call::Right(const std::vector<int> &live) const {
  for (int rank : live) {
    testing::AssertionResult right = RightOn(rank, live);
    if (!right) return right << " (rank " << rank << ')';
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Call::RightOn(int rank, const std::vector<int> &) const {
  if (sl_check(channel_->owner(member(rank)), nullptr) == SL_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << sl_last_error();
}

Bytes Call::ReadBytes(int rank, const unsigned char *address) const {
  cluster().Use(member(rank));
  for (const auto &array : arrays_[rank]) {
    if (array.get() <= address && address <= array.get() + array.size()) return array.Read();
  }
  throw std::runtime_error("the call has no array at that address");
}

void Call::CopyTo(int rank, const Call &other) const {
  cluster().Use(member(rank));
  for (size_t i = 0; i < arrays_[rank].size(); i++) {
    const auto &from = arrays_[rank][i];
    Must(cudaMemcpyAsync(other.arrays_[rank][i].get(), from.get(), from.size(), cudaMemcpyDefault,
                         cluster().stream(member(rank))));
  }
}

void RunWithLateRanks(const Call &call, const std::vector<int> &late) {
  std::vector<int> prompt = AllBut(call.channel(), late);
  call.LaunchOn(prompt);
  for (int turn = 0; turn < 200; turn++) {  // the simulator's clock runs only in CUDA calls
    ExpectWaiting(call.channel(), prompt[0]);
    usleep(10);
  }
  call.RunOn(late);
}

void ExpectTheStragglerIsNamed(const Call &call, int late) {
  RunWithLateRanks(call, {late});
  sl_waits own = call.channel().Waits(late);
  for (int rank : AllBut(call.channel(), {late})) {
    sl_waits waits = call.channel().Waits(rank);
    EXPECT_EQ(waits.straggler, late) << "on rank " << rank;
    EXPECT_GT(waits.rank_ns[late], own.rank_ns[rank]);
  }
}
