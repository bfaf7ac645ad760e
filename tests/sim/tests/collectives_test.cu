// NCCL's host calls: splitting a communicator, all-reduce, non-blocking calls and revoking.
#include <gtest/gtest.h>

#include <cstdint>
#include <thread>
#include <vector>

#include "tests/sim/tests/buffers.h"
#include "tests/sim/tests/team.h"

namespace {

constexpr int kRanks = 4;

__global__ void AddEverywhere([[maybe_unused]] char *multicast, [[maybe_unused]] int value) {
#if __CUDA_ARCH__ >= 900
  asm volatile("multimem.red.relaxed.sys.add.u32 [%0], %1;" ::"l"(multicast), "r"(value));
#endif
}

class Collectives : public testing::Test {
 protected:
  // Each rank's place in the new communicator and its size, or -1 and 0 if it has none.
  using Places = std::vector<std::pair<int, int>>;

  Places Split(const std::vector<int> &colors, const std::vector<int> &keys, bool threads) {
    auto split = [&](int r) {
      Check(ncclCommSplit(team_[r].comm, colors[r], keys[r], &parts_[r], nullptr));
    };
    if (threads) {
      std::thread others[] = {std::thread(split, 1), std::thread(split, 2), std::thread(split, 3)};
      split(0);
      for (std::thread &other : others) other.join();
    } else {
      Group(split);
    }
    Places places(kRanks, {-1, 0});
    for (int r = 0; r < kRanks; r++) {
      if (parts_[r] == nullptr) continue;
      Check(ncclCommUserRank(parts_[r], &places[r].first));
      Check(ncclCommCount(parts_[r], &places[r].second));
    }
    return places;
  }

  template <typename Call>
  static void Group(Call call) {
    Check(ncclGroupStart());
    for (int r = 0; r < kRanks; r++) {
      Check(cudaSetDevice(r));
      call(r);
    }
    Check(ncclGroupEnd());
  }

  // Rank r gives values[r], and reduces in place.
  template <typename T>
  void ExpectReduced(ncclRedOp_t op, ncclDataType_t type, const std::vector<T> &values, T result) {
    T *data[kRanks];
    Group([&](int r) { data[r] = Upload(std::vector<T>{values[r], values[r], 7}); });
    Group([&](int r) {
      Check(ncclAllReduce(data[r], data[r], 2, type, op, team_[r].comm, team_[r].stream));
    });
    Finish(kRanks);
    for (const T *on_gpu : data)
      EXPECT_EQ(Fetch(on_gpu, 3), (std::vector<T>{result, result, 7})) << type;
  }

  std::vector<Rank> team_ = MakeTeam(kRanks, 4096, 0);
  ncclComm_t parts_[kRanks] = {};
};

TEST_F(Collectives, ASplitOrdersEachColourByKeyAndThenByRank) {
  for (bool threads : {false, true}) {
    EXPECT_EQ(Split({7, 7, 2, 7}, {5, -1, 0, 5}, threads),
              (Places{{1, 3}, {0, 3}, {0, 1}, {2, 3}}));
    EXPECT_EQ(Split({NCCL_SPLIT_NOCOLOR, 0, 0, NCCL_SPLIT_NOCOLOR}, {0, 0, 0, 0}, threads),
              (Places{{-1, 0}, {0, 2}, {1, 2}, {-1, 0}}));
  }
}

TEST_F(Collectives, EachPartOfASplitHasItsOwnWindowsAndMulticastAndOutlivesTheWhole) {
  Split({0, 1, 0, 1}, {3, 2, 1, 0}, false);
  for (const Rank &rank : team_) Check(ncclCommDestroy(rank.comm));
  for (int color = 0; color < 2; color++) {
    std::vector<Rank> pair = MakeTeam({parts_[color + 2], parts_[color]}, 4096, 0);
    std::vector<char *> multicast = FindMulticast(pair);
    for (int r = 0; r < 2; r++) {
      Check(cudaSetDevice(pair[r].gpu));
      AddEverywhere<<<1, 1>>>(multicast[r], 1 << pair[r].gpu);
    }
    Finish(kRanks);
    for (const Rank &rank : pair) EXPECT_EQ(Fetch(rank.own, 1)[0], 0b101 << color);
  }
}

TEST_F(Collectives, AllReduceSumsEachType) {
  ExpectReduced<float>(ncclSum, ncclFloat32, {1.5f, 2, -8, 0.25f}, -4.25f);
  ExpectReduced<double>(ncclSum, ncclFloat64, {1, 0x1p-40, 2, 4}, 7 + 0x1p-40);
  ExpectReduced<uint64_t>(ncclSum, ncclUint64, {1ULL << 63, 0xFFFFFFFF, 1, 2},
                          (1ULL << 63) + 0x100000002);
  ExpectReduced<int32_t>(ncclSum, ncclInt32, {1 << 30, -5, 1, 2}, (1 << 30) - 2);
  ExpectReduced<uint16_t>(ncclSum, ncclFloat16, {0x3C00, 0x4000, 0x4400, 0xB800},
                          0x4680);  // 1 + 2 + 4 - 0.5
  ExpectReduced<uint16_t>(ncclSum, ncclBfloat16, {0x3F80, 0x4000, 0x4080, 0xBF00}, 0x40D0);
}

TEST_F(Collectives, AllReduceFindsTheLeastAndTheGreatestInTheOrderOfEachType) {
  const std::vector<uint64_t> wide = {5, 1ULL << 63, 1ULL << 32, 9};
  ExpectReduced<uint64_t>(ncclMax, ncclUint64, wide, 1ULL << 63);
  ExpectReduced<uint64_t>(ncclMin, ncclUint64, wide, 5);
  ExpectReduced<uint64_t>(ncclMin, ncclInt64, wide, 1ULL << 63);
  ExpectReduced<int32_t>(ncclMax, ncclInt32, {-1, 3, -9, 2}, 3);
  ExpectReduced<float>(ncclMax, ncclFloat32, {-3, -0.5f, -8, -1}, -0.5f);
  ExpectReduced<uint16_t>(ncclMin, ncclFloat16, {0x3C00, 0xC000, 0x4400, 0xB800}, 0xC000);
}

TEST_F(Collectives, AllReduceKeepsItsPlaceInAGraphThatIsReplayed) {
  int *data[kRanks];
  cudaGraphExec_t instances[kRanks];
  Group([&](int r) { data[r] = Upload(std::vector<int>{r, 0}); });
  Group([&](int r) {
    cudaStream_t stream = team_[r].stream;
    Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    Check(ncclAllReduce(data[r], data[r] + 1, 1, ncclInt32, ncclSum, team_[r].comm, stream));
  });
  Group([&](int r) {
    cudaGraph_t graph = nullptr;
    Check(cudaMemcpyAsync(data[r], data[r] + 1, sizeof(int), cudaMemcpyDeviceToDevice,
                          team_[r].stream));
    Check(cudaStreamEndCapture(team_[r].stream, &graph));
    Check(cudaGraphInstantiate(&instances[r], graph));
    for (int replay = 0; replay < 3; replay++)
      Check(cudaGraphLaunch(instances[r], team_[r].stream));
  });
  Finish(kRanks);
  for (const int *on_gpu : data) EXPECT_EQ(Fetch(on_gpu, 1)[0], (0 + 1 + 2 + 3) * 4 * 4);
}

TEST_F(Collectives, RevokingEndsAHungCollectiveAndKeepsTheCommunicator) {
  const Rank &rank = team_[0];
  Check(cudaSetDevice(0));
  int *data = Upload(std::vector<int>{1});
  auto reduce = [&] { return ncclAllReduce(data, data, 1, ncclInt, ncclSum, rank.comm, nullptr); };
  Check(reduce());
  for (int i = 0; i < 100; i++) EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  Check(ncclCommRevoke(rank.comm, NCCL_REVOKE_DEFAULT));
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(reduce(), ncclInvalidUsage);
  EXPECT_EQ(ncclCommRevoke(rank.comm, NCCL_REVOKE_DEFAULT), ncclInvalidArgument);
  EXPECT_EQ(ncclCommWindowDeregister(rank.comm, rank.window), ncclSuccess);
}

TEST(NonBlocking, CreatingADeviceCommunicatorReturnsSuccessWhileItsJobRuns) {
  ncclUniqueId id;
  ncclComm_t comms[2];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Check(ncclGetUniqueId(&id));
  auto state = [&](int r) {  // The first poll never sees a job's end.
    ncclResult_t result = ncclSuccess;
    for (int poll = 0; poll < 2; poll++) Check(ncclCommGetAsyncError(comms[r], &result));
    return result;
  };
  for (int r = 0; r < 2; r++) {
    Check(cudaSetDevice(r));
    EXPECT_EQ(ncclCommInitRankConfig(&comms[r], 2, id, r, &config), ncclInProgress);
  }
  for (int r = 0; r < 2; r++) Check(state(r));

  EXPECT_EQ(RequestDeviceComm(comms[0], false), ncclSuccess);
  EXPECT_EQ(state(0), ncclInProgress);
  EXPECT_EQ(RequestDeviceComm(comms[1], false), ncclSuccess);
  EXPECT_EQ(ncclAllGather(nullptr, nullptr, 0, ncclChar, comms[1], nullptr), ncclInvalidArgument);
  for (int r = 0; r < 2; r++) EXPECT_EQ(state(r), ncclSuccess);
}

}  // namespace
