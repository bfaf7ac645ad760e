// An MoE buffer over a cluster, and a fixture for tests that run over NCCL and in loopback.
#ifndef TESTS_SUPPORT_TEST_MOE_H
#define TESTS_SUPPORT_TEST_MOE_H

#include <sluice/moe_host.h>

#include "tests/support/test_channel.h"

sl_moe_config MoeConfig(sl_u32 max_tokens, sl_u32 hidden, sl_u32 experts, sl_u32 top_k,
                        sl_type type = SL_F32);

// A program that has kernels for several nodes puts its own here.
inline team_moe_creator moe_creator = team_moe;

// The owners are a TestChannel's, so faults, resets and waits are tested as a channel's are.
class TestMoe : public TestChannel {
 public:
  TestMoe(const Cluster &cluster, const sl_moe_config &config);

  const sl_moe_config &config() const { return config_; }
  const sl_moe &moe(int rank) const { return moes_[rank]; }

  sl_moe_skipped Skipped(int rank) const { return Read(rank, moe(rank).skipped, 1)[0]; }

  // Fills every rank's received rows and scales with NaN.
  void Poison() const;

 private:
  sl_moe_config config_;
  std::vector<sl_moe> moes_;
};

class MoeTest : public testing::TestWithParam<Link> {
 public:
  static auto Params() { return testing::Values(Link::kUnicast, Link::kLoopback); }

 protected:
  static TestMoe Open(int ranks, const sl_moe_config &config) {
    return {Cluster(GetParam(), ranks), config};
  }
};

#endif
