// What every binary does before its first test.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>

namespace {

class Machine : public testing::Environment {
  void SetUp() override {
    // CUDA reads this once, and a test may call CUDA before it makes a loopback team.
    ASSERT_EQ(setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1), 0);

    // Under a broken simulator the tests that need no GPU would pass, and the rest be skipped.
    if (std::getenv("SLUICE_TEST_EXPECTS_GPU") == nullptr) return;
    int gpus = 0;
    ASSERT_EQ(cudaGetDeviceCount(&gpus), cudaSuccess);
    ASSERT_GT(gpus, 0);
  }
};

const testing::Environment *const kMachine = testing::AddGlobalTestEnvironment(new Machine);

}  // namespace
