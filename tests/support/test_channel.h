// A channel over a cluster, and a fixture for tests that run on every link and wire format.
#ifndef TESTS_SUPPORT_TEST_CHANNEL_H
#define TESTS_SUPPORT_TEST_CHANNEL_H

#include <tuple>
#include <utility>

#include "tests/support/cluster.h"
#include "tests/support/values.h"

constexpr sl_u32 kPatientMs = 20000;  // for waits that should succeed
constexpr sl_u32 kHastyMs = 250;      // for waits that should give up

sl_config Config(sl_u32 lanes, sl_wire wire = SL_SENTINEL,
                 sl_multicast multicast = SL_MULTICAST_AUTO, sl_u32 timeout_ms = kPatientMs);

sl_config WithTiles(sl_config config, sl_u32 tiles);

template <class Configuration>
Configuration Hasty(Configuration config) {
  config.timeout_ms = kHastyMs;
  return config;
}

// What a plan gives tiles on so many ranks: the threads of a block, and the bytes of a message that
// one tile of a form holds.
unsigned TileThreads(int ranks);
size_t TileBytes(int ranks, sl_form form);

class TestChannel {
 public:
  // Makes the channel that suits the cluster's link.
  TestChannel(Cluster cluster, sl_config config);
  TestChannel(Cluster cluster, sl_wire wire, sl_u32 lanes, sl_u32 timeout_ms = kPatientMs)
      : TestChannel(std::move(cluster), Config(lanes, wire, SL_MULTICAST_AUTO, timeout_ms)) {}

  // Takes over a channel that the test made.
  TestChannel(Cluster cluster, std::vector<sl_owner> owners)
      : cluster_(std::move(cluster)), owners_(std::move(owners)) {}

  TestChannel(const TestChannel &) = delete;
  TestChannel &operator=(const TestChannel &) = delete;
  ~TestChannel();

  const Cluster &cluster() const { return cluster_; }
  int ranks() const { return cluster_.ranks(); }
  sl_wire wire() const { return owners_[0].channel.wire; }
  const sl_owner *owner(int rank) const { return &owners_[rank]; }
  sl_channel operator[](int rank) const { return owners_[rank].channel; }

  // Copies an array from a rank's device.
  template <class T>
  std::vector<T> Read(int rank, const T *array, size_t count) const {
    std::vector<T> values(count);
    cluster().Use(rank);
    if (count != 0) Must(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDefault));
    return values;
  }

  // The rank's record, whose status is SL_OK if it has had no fault.
  sl_fault Fault(int rank) const;
  std::vector<int> Missing(int rank) const { return Members(Fault(rank).missing); }
  void ExpectNoFault() const;
  sl_waits Waits(int rank) const;

  // Whether the rank has this fault, with a message that has these words.
  testing::AssertionResult Faulted(int rank, sl_status status, const std::string &words) const {
    return FailsWith(Fault(rank).status, status, words) << " on rank " << rank;
  }

 protected:
  // For owners of another kind, which the derived class then makes with Create.
  explicit TestChannel(Cluster cluster) : cluster_(std::move(cluster)) {}

  // Takes the owners that `create` fills. Skips the test if NCCL or the GPUs cannot provide them.
  void Create(const std::function<sl_status(sl_owner *owners)> &create);

 private:
  Cluster cluster_;
  std::vector<sl_owner> owners_;
};

// All of the channel's ranks but these.
std::vector<int> AllBut(const TestChannel &channel, const std::vector<int> &out);

// Resets the channel on each of these ranks, to just them.
void ResetTo(const TestChannel &channel, const std::vector<int> &live);

// Gives the rank's kernel time to run, and expects that it is still waiting.
void ExpectWaiting(const TestChannel &channel, int rank);

// Waits for every rank, and returns those whose GPU has died.
std::vector<int> WaitAndFindDead(const Cluster &cluster);

// Sets the epoch of the first `lanes` lanes on every rank, since counting to a wrap takes hours.
void SetEpochs(const TestChannel &channel, sl_u32 lanes, sl_u32 epoch);
sl_u32 Epoch(const TestChannel &channel, int rank, sl_u32 lane);

class LinkAndWireTest : public testing::TestWithParam<std::tuple<Link, sl_wire>> {
 public:
  static auto Params() {
    return testing::Combine(testing::ValuesIn(kLinks), testing::Values(SL_SENTINEL, SL_LL));
  }

 protected:
  static Link link() { return std::get<Link>(GetParam()); }
  static sl_wire wire() { return std::get<sl_wire>(GetParam()); }

  static TestChannel Exactly(int ranks, sl_u32 lanes, sl_u32 timeout_ms = kPatientMs) {
    return {Cluster(link(), ranks), wire(), lanes, timeout_ms};
  }

  // With one GPU, NCCL still runs the test on one rank.
  static TestChannel AtMost(int ranks, sl_u32 lanes) { return Exactly(UpTo(ranks, link()), lanes); }
};

// The same, at each number of ranks. Each is a test of its own, so that each skip is reported.
class RankCountTest : public testing::TestWithParam<std::tuple<Link, sl_wire, int>> {
 public:
  static auto Params(const std::vector<int> &ranks) {
    return testing::Combine(testing::ValuesIn(kLinks), testing::Values(SL_SENTINEL, SL_LL),
                            testing::ValuesIn(ranks));
  }

 protected:
  static TestChannel Open(sl_u32 lanes, sl_u32 timeout_ms = kPatientMs) {
    const auto &[link, wire, ranks] = GetParam();
    return {Cluster(link, ranks), wire, lanes, timeout_ms};
  }
};

#endif
