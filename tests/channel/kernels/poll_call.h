// One launch of the poll kernel on some ranks, and what each of them saw.
#ifndef TESTS_CHANNEL_KERNELS_POLL_CALL_H
#define TESTS_CHANNEL_KERNELS_POLL_CALL_H

#include "tests/channel/kernels/reduce_call.h"

class PollCall : public KernelCall<Poll> {
 public:
  explicit PollCall(const TestChannel &channel, int late = -1, int early_tries = 0,
                    bool waits = false)
      : KernelCall(channel, PollKernel()) {
    for (int rank : everyone()) {
      Prepare(rank, 1, 1);
      args(rank) = {channel[rank], late, early_tries, waits, BlankArray<Polled>(1)};
    }
  }

  Polled Result(int rank) const { return Read(rank, &Poll::result)[0]; }

  // The sources that were present, each of which must have brought its own pack.
  std::vector<int> Received(int rank) const {
    Polled result = Result(rank);
    std::vector<int> sources;
    for (int source : everyone()) {
      if (result.received[source] == 0) continue;
      EXPECT_EQ(result.received[source], source + 1U);
      sources.push_back(source);
    }
    return sources;
  }
};

#endif
