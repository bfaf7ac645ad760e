#include "tests/support/test_moe.h"

sl_moe_config MoeConfig(sl_u32 max_tokens, sl_u32 hidden, sl_u32 experts, sl_u32 top_k,
                        sl_type type) {
  sl_moe_config config = {};
  config.max_tokens = max_tokens;
  config.hidden = hidden;
  config.experts = experts;
  config.top_k = top_k;
  config.type = type;
  config.timeout_ms = kPatientMs;
  return config;
}

TestMoe::TestMoe(const Cluster &cluster, const sl_moe_config &config)
    : TestChannel(cluster), config_(config), moes_(ranks()) {
  Create(
      [&](sl_owner *owners) { return moe_creator(cluster.get(), &config, owners, moes_.data()); });
  Poison();
}

void TestMoe::Poison() const {
  for (int rank = 0; rank < ranks(); rank++) {
    const sl_moe_received &got = moe(rank).received;
    size_t rows = size_t{config_.max_tokens} * moe(rank).ranks;
    cudaStream_t stream = cluster().stream(rank);
    cluster().Use(rank);
    Must(cudaMemsetAsync(got.rows, 0xFF, rows * got.row_bytes, stream));
    if (config_.fp8) {
      Must(cudaMemsetAsync(got.scales, 0xFF, rows * got.row_scales * sizeof(float), stream));
    }
  }
  cluster().Wait();
}
