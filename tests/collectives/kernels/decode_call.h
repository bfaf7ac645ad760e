// What the calls of decode.h's kernels share.
#ifndef TESTS_COLLECTIVES_KERNELS_DECODE_CALL_H
#define TESTS_COLLECTIVES_KERNELS_DECODE_CALL_H

#include "tests/collectives/kernels/decode.h"
#include "tests/support/call.h"

template <class Args>
class DecodeCall : public KernelCall<Args> {
 public:
  using KernelCall<Args>::KernelCall;

  std::vector<sl_status> Statuses(int rank) const { return this->Read(rank, &Args::fault); }

  testing::AssertionResult SuccessesAreRight(int rank, const std::vector<int> &live) const {
    return Compare(rank, live, Statuses(rank)[0] != SL_OK);
  }

 protected:
  // Holds the rank's results to the host's. After a fault some may be missing, but none wrong.
  virtual testing::AssertionResult Compare(int rank, const std::vector<int> &live,
                                           bool faulted) const = 0;

  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override {
    sl_status status = Statuses(rank)[0];
    if (status != SL_OK) return testing::AssertionFailure() << "status " << status;
    return Compare(rank, live, false);
  }
};

// For a run under the simulator's --die. It is never destroyed, which a dead GPU would not allow.
inline const TestChannel &DoomedChannel(sl_u32 lanes) {
  static const TestChannel *channel = nullptr;
  channel = new TestChannel(Cluster(Link::kUnicast, 3), SL_SENTINEL, lanes, 2000);
  return *channel;
}

#endif
