// A collective job on a channel's GPUs.
#ifndef TESTS_COLLECTIVES_KERNELS_COLLECTIVE_CALL_H
#define TESTS_COLLECTIVES_KERNELS_COLLECTIVE_CALL_H

#include "tests/collectives/kernels/collective_job.h"
#include "tests/support/test_channel.h"

class CollectiveCall {
 public:
  // Allocates, and loads the kernel, so that launches need do neither.
  // members are the cluster's ranks that form the team, in its order; by default all.
  CollectiveCall(const TestChannel &channel, CollectiveJob job, std::vector<int> members = {});

  const CollectiveJob &job() const { return job_; }

  // Ranks are the team's. Args and Grid are what Launch uses, so a test may spoil them.
  Collective &Args(int rank) { return ranks_[rank].args; }
  Shape &Grid(int rank) { return ranks_[rank].shape; }
  void Launch(int rank) const;
  void LaunchOn(const std::vector<int> &ranks) const;
  void LaunchAll() const;

  // Gives every rank's memory the input of another salt.
  void Refill(unsigned salt);

  // These read what the kernel left.
  sl_status Status(int rank) const { return ranks_[rank].fault.Read()[0]; }
  Bytes Output(int rank) const;
  testing::AssertionResult Untouched(int rank) const;
  testing::AssertionResult RightOrUntouched(int rank) const;

  // Whether these ranks all succeeded, with what a team of just them must give.
  testing::AssertionResult Right(const std::vector<int> &live) const;
  testing::AssertionResult Right() const;

 private:
  struct Rank {
    Shape shape;
    DeviceArray<unsigned char> memory;
    DeviceArray<sl_u64> tables;
    DeviceArray<float> weights;
    DeviceArray<sl_status> fault;
    Collective args;
  };

  std::vector<int> Everyone() const { return FirstRanks(static_cast<int>(members_.size())); }

  const TestChannel *channel_;
  CollectiveJob job_;
  std::vector<int> members_;
  Kernel<Collective> kernel_ = nullptr;
  std::vector<Memory> before_;
  std::vector<Rank> ranks_;
};

// Runs the jobs one after another on these ranks, with no wait between, and checks each.
void ExpectRight(const TestChannel &channel, const std::vector<CollectiveJob> &jobs,
                 std::vector<int> live = {});

// A configuration with staging memory for so many buffers of 16 KiB.
sl_config Staged(sl_u32 lanes, sl_wire wire, int buffers = 1);

#endif
