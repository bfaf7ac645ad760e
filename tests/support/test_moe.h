// An MoE buffer over a cluster, and a fixture for tests that run over NCCL and in loopback.
#ifndef TESTS_MOE_SUPPORT_TEST_MOE_H
#define TESTS_MOE_SUPPORT_TEST_MOE_H

#include <sluice/moe_host.h>

#include "tests/hazards/support/reduce_call.h"

sl_moe_config MoeConfig(sl_u32 max_tokens, sl_u32 hidden, sl_u32 experts, sl_u32 top_k,
                        sl_type type = SL_F32);

// The owners are a TestChannel's, so faults, resets and waits are tested as a channel's are.
class TestMoe : public TestChannel {
 public:
  TestMoe(const Cluster &cluster, const sl_moe_config &config)
      : TestMoe(cluster, config, Make(cluster, config)) {}

  const sl_moe_config &config() const { return config_; }
  const sl_moe &moe(int rank) const { return moes_[rank]; }

  // Copies an array from a rank's device.
  template <class T>
  std::vector<T> Read(int rank, const T *array, size_t count) const {
    std::vector<T> values(count);
    cluster().Use(rank);
    if (count != 0) Must(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDefault));
    return values;
  }

  sl_moe_skipped Skipped(int rank) const { return Read(rank, moe(rank).skipped, 1)[0]; }

  // Fills every rank's received rows and scales with NaN.
  void Poison() const;

 private:
  using Made = std::pair<std::vector<sl_owner>, std::vector<sl_moe>>;

  static Made Make(const Cluster &cluster, const sl_moe_config &config);
  TestMoe(const Cluster &cluster, const sl_moe_config &config, Made made);

  sl_moe_config config_;
  std::vector<sl_moe> moes_;
};

class MoeTest : public testing::TestWithParam<Link> {
 public:
  static auto Params() { return testing::Values(Link::kUnicast, Link::kLoopback); }
  static std::string ParamName(const testing::TestParamInfo<Link> &info) {
    return Name(info.param);
  }

 protected:
  static TestMoe Open(int ranks, const sl_moe_config &config) {
    return {Cluster(GetParam(), ranks), config};
  }
};

#endif
