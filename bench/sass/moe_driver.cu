// Runs one call of an MoE layer and checks it, for the simulator to count:
//
//   moe_driver TOKENS HIDDEN EXPERTS LAYOUT RETURNS BLOCKS THREADS RECEIVERS
//
// Every rank of eight sends that many tokens to 8 experts each. The first RECEIVERS receive, in
// that grid. If those are all, they also return and combine.
#include <sluice/moe_nccl.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "bench/kernels/moe.h"
#include "samples/common.h"

namespace {

constexpr int kRanks = 8;
constexpr sl_u32 kTopK = 8;
constexpr sl_u32 kOnes = 0x3F803F80;  // in bf16

bench::MoeJob MakeJob(world *w, const sl_moe &moe, sl_u32 tokens) {
  std::mt19937 random(moe.rank + 1);
  std::vector<int> experts(moe.experts), ids;
  std::iota(experts.begin(), experts.end(), 0);
  for (sl_u32 token = 0; token < tokens; token++) {
    std::shuffle(experts.begin(), experts.end(), random);
    ids.insert(ids.end(), experts.begin(), experts.begin() + kTopK);
  }
  std::vector<sl_u32> rows(size_t{tokens} * moe.packs * 4, kOnes);
  auto upload = [&](const auto &values) {
    return device_array(w, moe.rank, values.data(), values.size() * sizeof values[0]);
  };
  return {moe,
          tokens,
          static_cast<sl_pack *>(upload(rows)),
          static_cast<int *>(upload(ids)),
          static_cast<float *>(upload(std::vector<float>(ids.size(), 1.0F / kTopK))),
          static_cast<sl_pack *>(upload(std::vector<sl_u32>(rows.size())))};
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 9) FAIL(2, "give the eight numbers that the source names");
  auto number = [&](int i) { return static_cast<sl_u32>(std::strtoul(argv[i], nullptr, 10)); };
  sl_u32 tokens = number(1);
  int receivers = static_cast<int>(number(8));
  sl_moe_config config = {};
  config.max_tokens = std::max(tokens, 128U);
  config.hidden = number(2);
  config.experts = number(3);
  config.top_k = kTopK;
  config.type = SL_BF16;
  config.layout = static_cast<sl_moe_layout>(number(4));
  config.returns = static_cast<sl_moe_returns>(number(5));

  world w = world_open(kRanks);
  sl_owner owners[kRanks];
  sl_moe moes[kRanks];
  CHECK_SLUICE(sl_moe_nccl_create_all(w.comm, kRanks, &config, owners, moes));
  std::vector<bench::MoeJob> jobs;
  for (const sl_moe &moe : moes) jobs.push_back(MakeJob(&w, moe, tokens));
  auto launch = [&](const void *kernel, dim3 blocks, sl_u32 threads, int ranks) {
    for (int rank = 0; rank < ranks; rank++) {
      void *job = &jobs[rank];
      use_rank(&w, rank);
      CHECK_CUDA(cudaLaunchKernel(kernel, blocks, threads, &job, 0, w.stream[rank]));
    }
    world_wait(&w);
  };

  bench::MoeKernels kernels = bench::GetMoeKernels();
  launch(kernels.send, tokens, moes[0].packs, kRanks);
  launch(kernels.receive, number(6), number(7), receivers);
  if (receivers == kRanks) {
    launch(kernels.give_back, 8, 128, kRanks);
    launch(kernels.combine, {tokens, moes[0].packs / 32}, 32, kRanks);
    std::vector<sl_u32> out(size_t{tokens} * moes[0].packs * 4);
    copy(&w, 0, out.data(), jobs[0].out, out.size() * sizeof out[0]);
    if (out != std::vector<sl_u32>(out.size(), kOnes)) FAIL(1, "the result is wrong");
  }
  for (sl_owner &owner : owners) CHECK_SLUICE(sl_check(&owner, nullptr));
}
