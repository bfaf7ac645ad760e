// A collective job on a channel's GPUs.
#ifndef TESTS_COLLECTIVES_KERNELS_COLLECTIVE_CALL_H
#define TESTS_COLLECTIVES_KERNELS_COLLECTIVE_CALL_H

#include "tests/collectives/kernels/collective_job.h"
#include "tests/support/call.h"

class CollectiveCall : public KernelCall<Collective> {
 public:
  // members are the cluster's ranks that form the team, in its order; by default all.
  CollectiveCall(const TestChannel &channel, CollectiveJob job, std::vector<int> members = {});

  const CollectiveJob &job() const { return job_; }

  // Ranks are the team's.
  void Launch(int rank, cudaStream_t stream = nullptr) const override;

  // Gives every rank's memory the input of another salt.
  void Refill(unsigned salt);

  // These read what the kernel left.
  sl_status Status(int rank) const { return Read(rank, &Collective::fault)[0]; }
  Bytes Output(int rank) const;
  testing::AssertionResult Untouched(int rank) const;
  testing::AssertionResult RightOrUntouched(int rank) const;

 private:
  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override;
  Bytes After(int rank) const { return ReadArray(rank, args(rank).out); }

  CollectiveJob job_;
  std::vector<Memory> before_;
};

inline void ExpectRight(const TestChannel &channel, const std::vector<CollectiveJob> &jobs,
                        const std::vector<int> &live = {}) {
  RunAndCheck(channel, CallsFor<CollectiveCall>(channel, jobs), live);
}

// On an SL_LL channel of three ranks, runs the job while the epoch wraps. A sum that comes after it
// must not take the packs of one from before it.
void ExpectNoOldRoundIsAccepted(Link link, const CollectiveJob &job);

// A configuration with staging memory for so many buffers of 16 KiB.
sl_config Staged(sl_u32 lanes, sl_wire wire, int buffers = 1);

#endif
