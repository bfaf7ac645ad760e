// A network over all of the machine's GPUs, and calls on it. On real GPUs one process has one node.
#ifndef TESTS_NET_KERNELS_NET_CALL_H
#define TESTS_NET_KERNELS_NET_CALL_H

#include <vector>

#include "tests/net/kernels/net.h"
#include "tests/support/call.h"

// Small enough that short buffers take several passes. Up to 5 packs go in one-shot.
sl_net_config SmallConfig();

// The owners are a TestChannel's, so faults are read as a channel's are.
class TestNet : public TestChannel {
 public:
  explicit TestNet(const sl_net_config &config = SmallConfig());

  int nodes() const { return nets_[0].nodes; }
  int node_ranks() const { return ranks() / nodes(); }
  const sl_net &net(int rank) const { return nets_[rank]; }

  void NeedNodes(int least) const;
  void WaitForNoFault() const;

 private:
  std::vector<sl_net> nets_;
};

// One in-place call on a buffer, with data of its own.
class BufferCall : public KernelCall<BufferArgs> {
 public:
  BufferCall(const TestNet &net, Kernel<BufferArgs> kernel, sl_type type, size_t count);

  // Before Upload these may be changed, and so may the input.
  sl_filter filter = sl_keep_all();
  sl_op op = SL_SUM;
  std::vector<float> weights;
  bool full_grids = false;  // So that no node is held up by a wait on another link.
  void Set(int rank, size_t index, float value);
  float Get(int rank, size_t index) const;

  // Each rank gets another misalignment, and unless full_grids another grid.
  BufferCall &Upload();
  void Refill(sl_u32 seed);  // New input in the same device memory.

  std::vector<char> Input(int rank) const;
  std::vector<char> Output(int rank) const { return ReadArray<char>(rank, args(rank).data); }

  // The two-level order's result on the host. The router's weights are this call's.
  std::vector<char> Model(sl_router router, sl_telemetry *telemetry = nullptr) const;
  std::vector<char> Sum() const;
  testing::AssertionResult Gave(const std::vector<char> &want) const;

 private:
  size_t Bytes() const { return count_ * sl_type_bytes(type_); }
  void Fill(sl_u32 seed);

  const TestNet *net_;
  sl_type type_;
  size_t count_;
  std::vector<char> input_;
};

// One launch of kRows on every link. The network needs RowConfig.
class RowCall : public KernelCall<RowArgs> {
 public:
  RowCall(const TestNet &net, sl_u32 hops, Flaw flaw = Flaw::kNone);
  testing::AssertionResult Arrived() const;
};

sl_net_config RowConfig();

#endif
