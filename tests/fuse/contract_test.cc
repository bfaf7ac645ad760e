// A call with no status never gives a wrong number for a type: it is right, gives NaN, or traps.
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "tests/fuse/kernels/contract.h"
#include "tests/support/launch.h"
#include "tests/support/values.h"

namespace {

sl_pack Result(const ContractCase &c) {
  UseFirstGpu();
  DeviceArray<ContractCase> array(std::vector{c});
  Launch(ContractKernel(), {1, 1}, {array.get(), 1});
  Must(cudaDeviceSynchronize());
  return array.Read()[0].result;
}

template <class T>
using Elements = std::array<T, sizeof(sl_pack) / sizeof(T)>;

template <class T>
Elements<T> Added(sl_type type, Elements<T> sum, Elements<T> residual) {
  ContractCase c = {Callee::kAddResidual, type};
  std::memcpy(&c.a, sum.data(), sizeof c.a);
  std::memcpy(&c.b, residual.data(), sizeof c.b);
  sl_pack result = Result(c);
  std::memcpy(sum.data(), &result, sizeof result);
  return sum;
}

TEST(AResidual, IsAddedInF64AndInEveryIntegerType) {
  EXPECT_EQ(Added<double>(SL_F64, {5, 0x1p-40}, {1, 1}), (Elements<double>{6, 1 + 0x1p-40}));
  EXPECT_EQ(Added<int32_t>(SL_I32, {5, -7, INT32_MAX, 1 << 24}, {1, 3, 1, 1}),
            (Elements<int32_t>{6, -4, INT32_MIN, (1 << 24) + 1}));
  for (sl_type type : {SL_U32, SL_BYTES}) {
    EXPECT_EQ(Added<uint32_t>(type, {5, UINT32_MAX, 7, 255}, {1, 2, 0, 1}),
              (Elements<uint32_t>{6, 1, 7, 256}));
  }
  EXPECT_EQ(Added<int64_t>(SL_I64, {5, -(1LL << 60)}, {1, 1}),
            (Elements<int64_t>{6, 1 - (1LL << 60)}));
  EXPECT_EQ(Added<uint64_t>(SL_U64, {UINT32_MAX, UINT64_MAX}, {1, 2}),
            (Elements<uint64_t>{1ULL << 32, 1}));
}

TEST(AValueOutsideSlType, GivesNaNAndReadsNothing) {
  for (int type : {SL_BYTES + 1, 15}) {
    for (Callee callee : {Callee::kLoad, Callee::kWiden, Callee::kMaskFma, Callee::kNarrow}) {
      sl_pack result = Result({callee, static_cast<sl_type>(type), 0, PackOf({5}, SL_F32)});
      EXPECT_TRUE(SameElements(result, PackOf({kNaN}, SL_F32), SL_F32)) << static_cast<int>(callee);
    }
  }
}

// For traps_test.py, since a trap ends the process's use of the GPU. $CALLS has a callee, a type
// and a setting for each call. Without $MEMORY their pointers are null.
TEST(Calls, DISABLED_FromTheEnvironment) {
  UseFirstGpu();
  DeviceArray<sl_pack> memory(3);
  const char *calls = std::getenv("CALLS");
  ASSERT_NE(calls, nullptr);
  std::istringstream numbers(calls);
  for (int callee = 0, type = 0, setting = 0; numbers >> callee >> type >> setting;) {
    ContractCase c = {static_cast<Callee>(callee), static_cast<sl_type>(type), setting};
    if (std::getenv("MEMORY") != nullptr) c.memory = memory.get();
    Result(c);
  }
  EXPECT_TRUE(numbers.eof());
}

}  // namespace
