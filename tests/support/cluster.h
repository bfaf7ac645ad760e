// Ranks for a test to run on. What the machine cannot provide skips the test, with the reason.
#ifndef TESTS_SUPPORT_CLUSTER_H
#define TESTS_SUPPORT_CLUSTER_H

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "samples/cli/lib/team.h"
#include "tests/support/launch.h"

// What carries the data: NCCL with a GPU per rank, with multicast or without, or one GPU's memory.
enum class Link : std::uint8_t { kMulticast, kUnicast, kLoopback };

constexpr std::initializer_list<Link> kLinks = {Link::kMulticast, Link::kUnicast, Link::kLoopback};

std::string Name(Link link);

// `wanted`, or as many ranks as the link can have on this machine if that is fewer.
int UpTo(int wanted, Link link);

// Calls body(rank) on a thread for each rank, and waits for them all.
void OnThreads(int ranks, const std::function<void(int)> &body);

using Graph = std::shared_ptr<CUgraphExec_st>;

class Cluster {
 public:
  Cluster(Link link, int ranks);

  Link link() const { return link_; }
  int ranks() const { return team_->ranks; }
  team *get() const { return team_.get(); }
  cudaStream_t stream(int rank) const { return team_->stream[rank]; }
  void Use(int rank) const { team_use(get(), rank); }
  void Wait() const;

  // At most `blocks` blocks, all resident. It loads the kernel, so it comes before any launch.
  template <class Args>
  Shape Fit(int rank, Kernel<Args> kernel, unsigned blocks, unsigned threads) const {
    Use(rank);
    Must(sl_grid(reinterpret_cast<const void *>(kernel), static_cast<int>(threads), 0,
                 sl_u64{blocks} * threads, team_->sharers, &blocks));
    return {blocks, threads};
  }

  // On the rank's own stream, unless given another.
  template <class Args>
  void Launch(int rank, Kernel<Args> kernel, Shape shape, Args args, cudaStream_t other = nullptr,
              bool early = false) const {
    Use(rank);
    ::Launch(kernel, shape, args, other != nullptr ? other : stream(rank), early);
  }

  // Another stream for each rank.
  std::vector<Stream> MakeStreams() const;

  // What `launch` queues on the rank's stream, ready to replay.
  Graph Capture(int rank, const std::function<void()> &launch) const;
  void Replay(int rank, const Graph &graph) const;

 private:
  Link link_;
  std::shared_ptr<team> team_;
};

#endif
