// One call of a kernel on a channel's ranks, with its memory, and ways to run several in turn.
#ifndef TESTS_SUPPORT_CALL_H
#define TESTS_SUPPORT_CALL_H

#include "tests/support/test_channel.h"

class Call {
 public:
  virtual ~Call() = default;

  const TestChannel &channel() const { return *channel_; }
  const Cluster &cluster() const { return channel_->cluster(); }
  int ranks() const { return static_cast<int>(members_.size()); }
  std::vector<int> everyone() const { return FirstRanks(ranks()); }

  // On the rank's own stream, unless given another.
  virtual void Launch(int rank, cudaStream_t stream = nullptr) const = 0;
  virtual void LaunchOn(const std::vector<int> &ranks) const;
  void LaunchAll() const { LaunchOn(everyone()); }

  // These also wait for the whole cluster.
  void RunOn(const std::vector<int> &ranks) const;
  void RunAll() const { RunOn(everyone()); }

  // Whether these ranks all succeeded, with what a team of just them must give.
  testing::AssertionResult Right(const std::vector<int> &live) const;
  testing::AssertionResult Right() const { return Right(everyone()); }

  // Guarded arrays that the call owns, on the rank that was last prepared.
  template <class T>
  T *ArrayOf(const std::vector<T> &values, size_t skew = 0) {
    const auto *bytes = reinterpret_cast<const unsigned char *>(values.data());
    arrays_[prepared_].emplace_back(Bytes(bytes, bytes + (values.size() * sizeof(T))), skew);
    return reinterpret_cast<T *>(arrays_[prepared_].back().get());
  }

  template <class T>
  T *BlankArray(size_t count, size_t skew = 0) {
    return ArrayOf(std::vector<T>(count, Untouched<T>()), skew);
  }

  // All of the rank's array that holds the address.
  template <class T = unsigned char>
  std::vector<T> ReadArray(int rank, const void *address) const {
    Bytes bytes = ReadBytes(rank, static_cast<const unsigned char *>(address));
    std::vector<T> values(bytes.size() / sizeof(T));
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<unsigned char *>(values.data()));
    return values;
  }

  // Queues copies of the rank's arrays to those of another call of the same size.
  void CopyTo(int rank, const Call &other) const;

 protected:
  // members are the cluster's ranks that form the call's team, in its order; by default all.
  Call(const TestChannel &channel, std::vector<int> members);

  int member(int rank) const { return members_[rank]; }
  void set_prepared(int rank) { prepared_ = rank; }

  // Right, for one rank. A call that knows no result has only the rank's fault to go by.
  virtual testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const;

 private:
  Bytes ReadBytes(int rank, const unsigned char *address) const;

  const TestChannel *channel_;
  std::vector<int> members_;
  std::vector<std::vector<DeviceArray<unsigned char>>> arrays_;
  int prepared_ = 0;
};

template <class Args>
class KernelCall : public Call {
 public:
  KernelCall(const TestChannel &channel, Kernel<Args> kernel, std::vector<int> members = {})
      : Call(channel, std::move(members)), kernel_(kernel), args_(ranks()), shapes_(ranks()) {}

  // Loads the kernel on the rank and fits its grid. The rank's arrays and arguments come next, and
  // all of it before any launch, which might hold up an allocation.
  void Prepare(int rank, unsigned blocks, unsigned threads) {
    shapes_[rank] = cluster().Fit(member(rank), kernel_, blocks, threads);
    set_prepared(rank);
  }

  // What a launch uses, so a test may spoil them.
  Args &args(int rank) { return args_[rank]; }
  Shape &shape(int rank) { return shapes_[rank]; }
  const Args &args(int rank) const { return args_[rank]; }
  Kernel<Args> kernel() const { return kernel_; }

  void Launch(int rank, cudaStream_t stream = nullptr) const override {
    LaunchWith(rank, args_[rank], stream);
  }

  void LaunchWith(int rank, const Args &args, cudaStream_t stream = nullptr,
                  bool early = false) const {
    cluster().Launch(member(rank), kernel_, shapes_[rank], args, stream, early);
  }

  // The array that one of the rank's arguments points to.
  template <class T>
  std::vector<T> Read(int rank, T *Args::*array) const {
    return ReadArray<T>(rank, args_[rank].*array);
  }

 private:
  Kernel<Args> kernel_;
  std::vector<Args> args_;
  std::vector<Shape> shapes_;
};

// A call for each job.
template <class Made, class Job, class... More>
std::vector<Made> CallsFor(const TestChannel &channel, const std::vector<Job> &jobs,
                           const More &...more) {
  std::vector<Made> calls;
  calls.reserve(jobs.size());
  for (const Job &job : jobs) calls.emplace_back(channel, job, more...);
  return calls;
}

// Waits for calls that were launched, and checks each. With no live ranks given, all are.
template <class Made>
void ExpectAllRight(const TestChannel &channel, const std::vector<Made> &calls,
                    const std::vector<int> &live = {}) {
  channel.cluster().Wait();
  channel.ExpectNoFault();
  for (size_t i = 0; i < calls.size(); i++) {
    ASSERT_TRUE(calls[i].Right(live.empty() ? calls[i].everyone() : live)) << "call " << i;
  }
}

// Queues the calls back to back, with no wait between them, and checks each.
template <class Made>
void RunAndCheck(const TestChannel &channel, const std::vector<Made> &calls,
                 const std::vector<int> &live = {}) {
  for (const Call &call : calls) call.LaunchOn(live.empty() ? call.everyone() : live);
  ExpectAllRight(channel, calls, live);
}

// Two ranks take turns to pause, each for as long as the other takes to queue seven calls.
template <class Made>
void LaunchWhileARankPauses(const std::vector<Made> &calls) {
  constexpr size_t kPause = 7;
  for (size_t first = 0; first < calls.size(); first += kPause) {
    int paused = static_cast<int>(first % 2);
    for (int rank : {1 - paused, paused}) {
      for (size_t i = first; i < std::min(first + kPause, calls.size()); i++) calls[i].Launch(rank);
      cudaError_t progress = cudaStreamQuery(calls[0].cluster().stream(rank));
      if (progress != cudaErrorNotReady) Must(progress);
    }
  }
}

// One GPU dies during the calls. It is named, no partial result succeeds, and after a reset the
// other ranks make the later calls.
template <class Made>
void ExpectADeathIsSurvived(const TestChannel &channel, const std::vector<Made> &calls,
                            const std::vector<Made> &later) {
  for (const Call &call : calls) call.LaunchAll();
  std::vector<int> dead = WaitAndFindDead(channel.cluster());
  ASSERT_EQ(dead.size(), 1U);

  std::vector<int> survivors = AllBut(channel, dead);
  bool named = false;
  for (int rank : survivors) {
    sl_fault fault = channel.Fault(rank);
    named |= Contains(fault.missing, dead[0]);
    sl_status worst = SL_OK;
    for (const Made &call : calls) {
      EXPECT_TRUE(call.SuccessesAreRight(rank, call.everyone()));
      for (sl_status status : call.Statuses(rank)) worst = std::max(worst, status);
    }
    EXPECT_LE(worst, SL_TIMEOUT);
    EXPECT_EQ(fault.status, worst) << "the host and the kernels of rank " << rank << " disagree";
  }
  EXPECT_TRUE(named);

  ResetTo(channel, survivors);
  for (const Call &call : later) call.LaunchOn(survivors);
  EXPECT_EQ(WaitAndFindDead(channel.cluster()), dead);
  for (const Call &call : later) EXPECT_TRUE(call.Right(survivors));
}

// Launches the call on some ranks long after the others, and waits.
void RunWithLateRanks(const Call &call, const std::vector<int> &late);

// For kernels that are built with SL_PROFILE.
void ExpectTheStragglerIsNamed(const Call &call, int late);

// Calls captured once, in a graph on each rank.
template <class Made>
class CallGraph {
 public:
  explicit CallGraph(std::vector<Made> calls) : captured_(std::move(calls)) {
    for (int rank : captured_[0].everyone()) {
      graphs_.push_back(captured_[0].cluster().Capture(rank, [&] {
        for (const Call &call : captured_) call.Launch(rank);
      }));
    }
  }

  std::vector<Made> &calls() { return captured_; }
  void Launch(int rank) const { captured_[0].cluster().Replay(rank, graphs_[rank]); }

  // Queues a copy of other calls' memory to the graph's, the graph, and a copy back. Each step is
  // queued on every rank before the next, since loopback ranks share a copy engine.
  void Replay(const std::vector<Made> &calls, const std::vector<int> &ranks) const {
    for (int rank : ranks) {
      for (size_t i = 0; i < calls.size(); i++) calls[i].CopyTo(rank, captured_[i]);
    }
    for (int rank : ranks) Launch(rank);
    for (int rank : ranks) {
      for (size_t i = 0; i < calls.size(); i++) captured_[i].CopyTo(rank, calls[i]);
    }
  }

 private:
  std::vector<Made> captured_;
  std::vector<Graph> graphs_;
};

#endif
