#include "tests/support/cluster.h"

#include <algorithm>
#include <map>
#include <thread>

namespace {

// Communicators take seconds to make on real GPUs, so tests share them.
class SharedTeams : public testing::Environment {
 public:
  static std::map<int, std::shared_ptr<team>> &ByRanks() {
    static std::map<int, std::shared_ptr<team>> teams;
    return teams;
  }

  void TearDown() override { ByRanks().clear(); }
};

const testing::Environment *const kSharedTeams = testing::AddGlobalTestEnvironment(new SharedTeams);

std::shared_ptr<team> MakeTeam(int ranks, team_kind kind) {
  std::shared_ptr<team> made(new team(), [](team *t) {
    team_destroy(t);
    delete t;
  });
  sl_status status = team_create(made.get(), ranks, kind);
  if (status == SL_UNSUPPORTED) Skip(made->error);
  if (status != SL_OK) throw std::runtime_error(made->error);
  return made;
}

}  // namespace

std::string Name(Link link) {
  if (link == Link::kMulticast) return "Multicast";
  return link == Link::kUnicast ? "Unicast" : "Loopback";
}

int UpTo(int wanted, Link link) {
  if (link == Link::kLoopback) return std::min(wanted, TEAM_MAX_LOOPBACK_RANKS);
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) Skip("needs a GPU");
  return std::min(wanted, team_most_nccl_ranks(std::max(gpus, 1)));
}

void OnThreads(int ranks, const std::function<void(int)> &body) {
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; rank++) {
    threads.emplace_back([&body, rank] { EXPECT_NO_THROW(body(rank)) << "on rank " << rank; });
  }
  for (std::thread &thread : threads) thread.join();
}

Cluster::Cluster(Link link, int ranks) : link_(link) {
  if (link == Link::kLoopback) {
    team_ = MakeTeam(ranks, TEAM_LOOPBACK);
    return;
  }
  std::shared_ptr<team> &shared = SharedTeams::ByRanks()[ranks];
  if (!shared) shared = MakeTeam(ranks, TEAM_NCCL);
  team_ = shared;
}

void Cluster::Wait() const {
  if (team_wait(get()) != SL_OK) throw std::runtime_error(team_->error);
}

std::vector<Stream> Cluster::MakeStreams() const {
  std::vector<Stream> streams(ranks());
  for (int rank = 0; rank < ranks(); rank++) {
    Use(rank);
    streams[rank] = MakeStream();
  }
  return streams;
}

Graph Cluster::Capture(int rank, const std::function<void()> &launch) const {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  Use(rank);
  Must(cudaStreamBeginCapture(stream(rank), cudaStreamCaptureModeThreadLocal));
  launch();
  Must(cudaStreamEndCapture(stream(rank), &graph));
  Must(cudaGraphInstantiate(&instance, graph, 0));
  Graph captured(instance, cudaGraphExecDestroy);
  Must(cudaGraphDestroy(graph));
  Must(cudaGraphUpload(instance, stream(rank)));  // Not later, behind a kernel that waits.
  Must(cudaStreamSynchronize(stream(rank)));
  return captured;
}

void Cluster::Replay(int rank, const Graph &graph) const {
  Use(rank);
  Must(cudaGraphLaunch(graph.get(), stream(rank)));
}
