// One launch of the poll kernel on some ranks, and what each of them saw.
#ifndef TESTS_CHANNEL_KERNELS_POLL_CALL_H
#define TESTS_CHANNEL_KERNELS_POLL_CALL_H

#include "tests/channel/kernels/reduce_call.h"

class PollCall {
 public:
  explicit PollCall(const TestChannel &channel, int late = -1, int early_tries = 0,
                    bool waits = false)
      : channel_(&channel), args_{{}, late, early_tries, waits, nullptr} {
    for (int rank = 0; rank < channel.ranks(); rank++) {
      channel.cluster().Fit(rank, PollKernel(), 1, 1);
      results_.emplace_back(1);
    }
  }

  void LaunchOn(const std::vector<int> &ranks) const {
    for (int rank : ranks) {
      Poll args = args_;
      args.channel = (*channel_)[rank];
      args.result = results_[rank].get();
      channel_->cluster().Launch(rank, PollKernel(), {1, 1}, args);
    }
  }

  Polled Result(int rank) const { return results_[rank].Read()[0]; }

  // The sources that were present, each of which must have brought its own pack.
  std::vector<int> Received(int rank) const {
    Polled result = Result(rank);
    std::vector<int> sources;
    for (int source = 0; source < channel_->ranks(); source++) {
      if (result.received[source] == 0) continue;
      EXPECT_EQ(result.received[source], source + 1U);
      sources.push_back(source);
    }
    return sources;
  }

 private:
  const TestChannel *channel_;
  Poll args_;
  std::vector<DeviceArray<Polled>> results_;
};

#endif
