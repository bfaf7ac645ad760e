// Runs one source on the device and on the host, and compares. A real GPU passes these too.
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

using std::copysign, std::fabs, std::floor, std::fma, std::fmax, std::fmin, std::rint, std::sqrt,
    std::trunc;

constexpr int kResults = 40;

template <typename T>
std::vector<T> Launch(void (*kernel)(T *), std::vector<T> data, unsigned blocks, unsigned threads,
                      size_t shared_bytes = 0) {
  T *on_device = nullptr;
  size_t bytes = data.size() * sizeof(T);
  EXPECT_EQ(cudaMalloc(&on_device, bytes), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(on_device, data.data(), bytes, cudaMemcpyHostToDevice), cudaSuccess);
  kernel<<<blocks, threads, shared_bytes>>>(on_device);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(data.data(), on_device, bytes, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(cudaFree(on_device), cudaSuccess);
  return data;
}

// Each row holds two inputs, and then whatever is computed from them.
template <typename T>
std::vector<T> EveryPair(const std::vector<T> &values) {
  std::vector<T> rows;
  for (T a : values) {
    for (T b : values) {
      rows.insert(rows.end(), {a, b});
      rows.resize(rows.size() + kResults - 2);
    }
  }
  return rows;
}

__host__ __device__ void Integers(uint64_t *row) {
  uint64_t a = row[0], b = row[1], *out = row + 2;
  auto sa = static_cast<int64_t>(a), sb = static_cast<int64_t>(b);
  auto x = static_cast<uint32_t>(a), y = static_cast<uint32_t>(b);
  auto sx = static_cast<int32_t>(a), sy = static_cast<int32_t>(b);
  *out++ = a * b + a;
  *out++ = x * y - x;
  *out++ = static_cast<uint64_t>(x) * y;
  *out++ = static_cast<int64_t>(sx) * sy;
  *out++ = b == 0 ? 0 : a / b + 3 * (a % b);
  *out++ = sy == 0 || sy == -1 ? 0 : sx / sy;
  *out++ = sb == 0 || sb == -1 ? 0 : sa % sb;
  *out++ = a / 7 + sx / 7 + x / 10 + sa / 1000;
  *out++ = (sx < sy ? sx : sy) + static_cast<uint64_t>(x > y ? x : y);
  *out++ = (sa <= sb) + 2 * (a <= b) + 4 * (sx > sy) + 8 * (x > y);
  *out++ = (a << (b & 63)) ^ (a >> (b & 63)) ^ (sa >> (b & 31));
  *out++ = (x << (y & 31)) | (x >> (-y & 31));
  *out++ = sx >> (y & 31);
  *out++ = static_cast<int8_t>(a) * static_cast<int16_t>(b);
  *out++ = static_cast<uint16_t>(a >> 9) + static_cast<uint8_t>(y >> 3);
  *out++ = (x & 0xFF00FF) | (y << 8 & 0xFF00) | (~x & 0xFF000000);
  *out++ = static_cast<int32_t>(x << 7) >> 20;
  *out++ =
      (sa < sb ? sa : sb) + 3 * (sa > sb ? sa : sb) + 5 * (a < b ? a : b) + 7 * (a > b ? a : b);
  *out++ = sb == 0 || sb == -1 ? 0 : sa / sb;
  *out++ = __vimax3_s32(sx, sy, 5) + uint64_t{3} * __vimin3_u32(x, y, 40);
  uint8_t table[16];  // Indexed at run time, so it is in local memory.
  for (int i = 0; i < 16; i++) table[i] = static_cast<uint8_t>(a >> 4 * i);
  *out++ = table[b % 16];
}

__global__ void IntegersKernel(uint64_t *rows) {
  Integers(rows + size_t{blockIdx.x * blockDim.x + threadIdx.x} * kResults);
}

template <typename T>
__host__ __device__ void Floats(T *row) {
  T a = row[0], b = row[1], *out = row + 2;
  *out++ = a + b;
  *out++ = a - b;
  *out++ = a / b;
  *out++ = a * b;
  *out++ = fma(a, b, T{-1});
  *out++ = sqrt(a);
  *out++ = a == b ? 0 : fmin(a, b);
  *out++ = a == b ? 0 : fmax(a, b);
  *out++ = copysign(a, b);
  *out++ = floor(a);
  *out++ = rint(a);
  *out++ = trunc(-a);
  *out++ = static_cast<float>((a < b) + 2 * !(a >= b) + 4 * (a != b) + 8 * (a == b));
  *out++ = fabs(a) < 1e9f ? static_cast<float>(static_cast<int>(a) | 1) : 0;
  *out++ = static_cast<float>(static_cast<double>(a) / 3 + b);
  *out++ = fabs(a) < 1e18f ? static_cast<T>(static_cast<int64_t>(a) | 1) : 0;
}

template <typename T>
__global__ void FloatsKernel(T *rows) {
  Floats(rows + size_t{blockIdx.x * blockDim.x + threadIdx.x} * kResults);
}

__global__ void BitsKernel(uint64_t *rows) {
  uint64_t *row = rows + size_t{blockIdx.x * blockDim.x + threadIdx.x} * kResults;
  auto x = static_cast<uint32_t>(row[0]), y = static_cast<uint32_t>(row[1]), chosen = 0U;
  asm("lop3.b32 %0, %1, %2, 0xFF00, 0xCA;" : "=r"(chosen) : "r"(x), "r"(y));
  row[2] = chosen;
  row[3] = __byte_perm(x, y, 0x7250);
  row[4] = __ffsll(static_cast<int64_t>(row[0]));
  row[5] = __fns(x, y % 32, 2);
  row[6] = __fns(x, y % 32, -2);
}

// The second set bit of x from base on, in the direction of step.
uint32_t SecondSetBit(uint32_t x, int base, int step) {
  std::vector<uint32_t> set;
  for (int at = base; at >= 0 && at < 32; at += step) {
    if (x >> at & 1) set.push_back(at);
  }
  return set.size() < 2 ? ~0U : set[1];
}

__global__ void ExtremesKernel(float *rows) {
  float *row = rows + size_t{blockIdx.x * blockDim.x + threadIdx.x} * kResults;
  float a = row[0], b = row[1];
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(row[2]) : "f"(a), "f"(b));
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(row[3]) : "f"(a), "f"(b));
  row[4] = __fmaf_rd(a, b, 0.1f);
  row[5] = __fdiv_ru(a, b);
  row[6] = __double2float_rz(static_cast<double>(a) * b);
}

template <typename Function>
float Rounded(int mode, Function function) {
  std::fesetround(mode);
  volatile float result = function();
  std::fesetround(FE_TONEAREST);
  return result;
}

__global__ void ApproximateKernel(float *rows) {
  float *row = rows + size_t{threadIdx.x} * kResults, x = row[0];
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(row[1]) : "f"(x));
  asm("lg2.approx.f32 %0, %1;" : "=f"(row[2]) : "f"(x));
  asm("rcp.approx.f32 %0, %1;" : "=f"(row[3]) : "f"(x));
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(row[4]) : "f"(x));
  asm("sqrt.approx.f32 %0, %1;" : "=f"(row[5]) : "f"(x));
  row[6] = expf(-x);
  row[7] = logf(x);
  row[8] = tanhf(x);
}

// Narrows the word as a float and as two halves, and widens its low bytes.
__host__ __device__ uint4 Fp8(uint32_t word, __nv_fp8_interpretation_t format) {
  float2 pair{0, -3};
  memcpy(&pair.x, &word, sizeof word);
  __half2_raw halves, wide = __nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(word), format);
  halves.x = static_cast<uint16_t>(word >> 16);
  halves.y = 0x4000;
  return {__nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, format),
          __nv_cvt_halfraw2_to_fp8x2(halves, __NV_SATFINITE, format), wide.x, wide.y};
}

__global__ void Fp8Kernel(uint4 *rows) {
  uint4 &row = rows[blockIdx.x * blockDim.x + threadIdx.x];
  row = row.y == 0 ? Fp8(row.x, __NV_E4M3) : Fp8(row.x, __NV_E5M2);
}

// Groups of eight lanes work apart. The last warp has two and a half.
constexpr unsigned kGroupedThreads = 52;

__global__ void GroupsKernel(unsigned *rows) {
  unsigned *row = rows + size_t{threadIdx.x} * kResults, value = row[0], first = threadIdx.x & ~7U;
  unsigned mask = ((1U << min(8U, kGroupedThreads - first)) - 1) << first % 32;
  __shared__ uint8_t staged[kGroupedThreads];
  staged[threadIdx.x] = static_cast<uint8_t>(value);
  __syncwarp(mask);
  int same = 0;
  row[1] = staged[threadIdx.x ^ 1];
  row[2] = __shfl_sync(mask, value, 3, 8);
  row[3] = __ballot_sync(mask, value % 3 == 0) & mask;
  row[4] = __match_any_sync(mask, uint64_t{value % 3} << 40);
  row[5] = __match_all_sync(mask, value / 12, &same);
  row[6] = same;
  row[7] = __reduce_add_sync(mask, value);
  unsigned elected = threadIdx.x == first;
#if __CUDA_ARCH__ >= 900
  asm volatile("{.reg .pred p; elect.sync _|p, %1; selp.u32 %0, 1, 0, p;}"
               : "=r"(elected)
               : "r"(mask));
#endif
  row[8] = __reduce_add_sync(mask, elected);
}

__global__ void ReductionsKernel(uint64_t *sums) {
  asm volatile("red.add.f64 [%0], %1;" ::"l"(sums), "d"(threadIdx.x + 0x1p-30) : "memory");
  asm volatile("red.add.u64 [%0], %1;" ::"l"(sums + 1), "l"(0x1FFFFFFFF) : "memory");
  asm volatile("red.add.u32 [%0], %1;" ::"l"(sums + 2), "r"(0xFFFFFFFF) : "memory");
  if (threadIdx.x < 7) reinterpret_cast<uint8_t *>(sums + 3)[threadIdx.x] += threadIdx.x;
}

__device__ unsigned offsets[3] = {100, 200};

// Each block writes its sum, the number of odd inputs, and a rotation by one thread.
__global__ void CooperateKernel(unsigned *data) {
  extern __shared__ unsigned staged[];
  __shared__ unsigned total;
  unsigned *mine = data + size_t{blockIdx.x} * blockDim.x, value = mine[threadIdx.x], sum = value;
  if (threadIdx.x == 0) total = offsets[blockIdx.x];
  staged[threadIdx.x] = value;
  int odd = __syncthreads_count(static_cast<int>(value & 1));
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
  unsigned ballot = __ballot_sync(~0U, value % 3 == 0), below = __shfl_up_sync(~0U, value, 1, 8);
  __syncthreads();
  unsigned results[] = {total, static_cast<unsigned>(odd), ballot, below};
  mine[threadIdx.x] = threadIdx.x < 4 ? results[threadIdx.x] : staged[(threadIdx.x + 1) % 64];
}

template <typename T>
std::vector<T> AwkwardFloats() {
  return {0.0f,   -0.0f, 1.0f,     -2.5f,    3.5f,      1.0000001f,
          1e-40f, 3e38f, T{1} / 3, INFINITY, -INFINITY, NAN};
}

template <typename T>
void ExpectSameFloats(const std::vector<T> &got, const std::vector<T> &expected) {
  for (size_t i = 0; i < got.size(); i++) {
    bool same = got[i] == expected[i] && std::signbit(got[i]) == std::signbit(expected[i]);
    ASSERT_TRUE(same || (std::isnan(got[i]) && std::isnan(expected[i])))
        << "row " << i / kResults << " column " << i % kResults << ": " << got[i];
  }
}

template <typename T>
void CompareFloatArithmetic() {
  std::vector<T> values = AwkwardFloats<T>(), expected = EveryPair(values);
  std::vector<T> got = Launch(FloatsKernel<T>, expected, values.size(), values.size());
  for (size_t at = 0; at < expected.size(); at += kResults) Floats(&expected[at]);
  ExpectSameFloats(got, expected);
}

class Instructions : public testing::Test {
  void SetUp() override {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) GTEST_SKIP() << "no GPU";
  }
};

TEST_F(Instructions, IntegerArithmeticMatchesTheHost) {
  std::vector<uint64_t> values = {0,          1,          7,          31,
                                  64,         0x7FFFFFFF, 0x80000000, 0xFFFFFFFF,
                                  1ULL << 63, ~0ULL,      ~0ULL - 40, 0x123456789ABCDEF1};
  std::vector<uint64_t> expected = EveryPair(values);
  std::vector<uint64_t> got = Launch(IntegersKernel, expected, values.size(), values.size());
  for (size_t at = 0; at < expected.size(); at += kResults) Integers(&expected[at]);
  for (size_t i = 0; i < got.size(); i++)
    ASSERT_EQ(got[i], expected[i]) << "column " << i % kResults;
}

TEST_F(Instructions, BitSearchesAndPermutationsMatchTheHost) {
  std::vector<uint64_t> values = {0, 1, 7, 31, 0x80000000, 1ULL << 63, 0x123456789ABCDEF0};
  std::vector<uint64_t> expected = EveryPair(values);
  std::vector<uint64_t> got = Launch(BitsKernel, expected, values.size(), values.size());
  for (uint64_t *row = expected.data(); row < &expected.back(); row += kResults) {
    auto x = static_cast<uint32_t>(row[0]), y = static_cast<uint32_t>(row[1]);
    row[2] = (x & y) | (~x & 0xFF00);
    row[3] = (x & 0x00FF00FF) | (y & 0xFF00FF00);
    row[4] = __builtin_ffsll(static_cast<int64_t>(row[0]));
    row[5] = SecondSetBit(x, static_cast<int>(y % 32), 1);
    row[6] = SecondSetBit(x, static_cast<int>(y % 32), -1);
  }
  EXPECT_EQ(got, expected);
}

TEST_F(Instructions, FloatArithmeticMatchesTheHost) { CompareFloatArithmetic<float>(); }

TEST_F(Instructions, DoubleArithmeticMatchesTheHost) { CompareFloatArithmetic<double>(); }

TEST_F(Instructions, ExtremesThatKeepNanAndDirectedRoundingMatchTheHost) {
  std::vector<float> values = AwkwardFloats<float>(), expected = EveryPair(values);
  std::vector<float> got = Launch(ExtremesKernel, expected, values.size(), values.size());
  auto below = [](float x, float y) { return x < y || (x == y && std::signbit(x)); };
  for (float *row = expected.data(); row < &expected.back(); row += kResults) {
    volatile float a = row[0], b = row[1];
    row[2] = std::isunordered(row[0], row[1]) ? NAN : row[below(b, a)];
    row[3] = std::isunordered(row[0], row[1]) ? NAN : row[below(a, b)];
    row[4] = Rounded(FE_DOWNWARD, [&] { return fmaf(a, b, 0.1f); });
    row[5] = Rounded(FE_UPWARD, [&] { return a / b; });
    row[6] = Rounded(FE_TOWARDZERO, [&] { return a * b; });
  }
  ExpectSameFloats(got, expected);
}

TEST_F(Instructions, ApproximationsAreCloseToTheHost) {
  std::vector<float> rows(size_t{16} * kResults);
  for (size_t i = 0; i < 16; i++) rows[i * kResults] = 0.01f + 0.31f * static_cast<float>(i * i);
  rows = Launch(ApproximateKernel, rows, 1, 16);
  for (size_t at = 0; at < rows.size(); at += kResults) {
    double x = rows[at];
    const double exact[] = {x,       exp2(x), log2(x), 1 / x,  1 / sqrt(x),
                            sqrt(x), exp(-x), log(x),  tanh(x)};
    for (size_t k = 1; k < std::size(exact); k++) {
      EXPECT_NEAR(rows[at + k] / exact[k], 1, 1e-6) << "column " << k << " of " << x;
    }
  }
}

TEST_F(Instructions, Fp8ConversionsMatchTheHost) {
  std::vector<uint4> rows;
  for (uint32_t i = 0; i < 0x8000; i++) {  // Every tie, and for odd i a value just above one.
    for (uint32_t format : {0, 1}) rows.push_back({i << 17 | (i % 2) * (i / 2), format, 0, 0});
    for (uint32_t format : {0, 1}) rows.push_back({(i & ~1U) << 17 | i % 2, format, 0, 0});
  }
  std::vector<uint4> got = Launch(Fp8Kernel, rows, rows.size() / 256, 256);
  auto any_nan = [](uint32_t half) { return (half & 0x7FFF) > 0x7C00 ? 0x7FFF : half; };
  for (size_t i = 0; i < rows.size(); i++) {
    uint4 expected = Fp8(rows[i].x, rows[i].y == 0 ? __NV_E4M3 : __NV_E5M2);
    ASSERT_TRUE(got[i].x == expected.x && got[i].y == expected.y &&
                any_nan(got[i].z) == any_nan(expected.z) &&
                any_nan(got[i].w) == any_nan(expected.w))
        << std::hex << rows[i].x << " in format " << rows[i].y;
  }
}

TEST_F(Instructions, GroupsOfOneWarpSynchronizeApart) {
  std::vector<unsigned> expected(size_t{kGroupedThreads} * kResults);
  for (size_t t = 0; t < kGroupedThreads; t++) expected[t * kResults] = t;
  std::vector<unsigned> got = Launch(GroupsKernel, expected, 1, kGroupedThreads);
  for (unsigned t = 0; t < kGroupedThreads; t++) {
    unsigned *row = &expected[size_t{t} * kResults], first = t & ~7U;
    unsigned end = std::min(first + 8, kGroupedThreads);
    row[1] = t ^ 1;
    row[2] = first + 3;
    row[6] = first / 12 == (end - 1) / 12;
    row[8] = 1;
    for (unsigned other = first; other < end; other++) {
      row[3] |= unsigned{other % 3 == 0} << other % 32;
      row[4] |= unsigned{other % 3 == t % 3} << other % 32;
      row[5] |= row[6] << other % 32;
      row[7] += other;
    }
  }
  EXPECT_EQ(got, expected);
}

TEST_F(Instructions, ReductionsAndByteStoresKeepToTheirWidth) {
  std::vector<uint64_t> got = Launch(ReductionsKernel, {0, 0, 0, 0x1010101010101010}, 1, 64);
  double sum = 0;
  std::memcpy(&sum, got.data(), sizeof sum);
  EXPECT_EQ(sum, 63 * 32 + 64 * 0x1p-30);
  EXPECT_EQ(got[1], uint64_t{64} * 0x1FFFFFFFF);
  EXPECT_EQ(got[2], 0U - 64);
  EXPECT_EQ(got[3], 0x1016151413121110U);
}

TEST_F(Instructions, ThreadsCooperateThroughBarriersShufflesAndSharedMemory) {
  std::vector<unsigned> data(size_t{3} * 64);
  for (unsigned i = 0; i < data.size(); i++) data[i] = i % 64;
  std::vector<unsigned> got = Launch(CooperateKernel, data, 3, 64, 64 * sizeof(unsigned));
  const unsigned initialised[] = {100, 200, 0};
  for (size_t block = 0; block < 3; block++) {
    const unsigned *mine = &got[block * 64];
    EXPECT_EQ(mine[0], initialised[block] + 63 * 64 / 2);
    EXPECT_EQ(mine[1], 32U);
    EXPECT_EQ(mine[2], 0x49249249U);
    EXPECT_EQ(mine[3], 2U);
    for (unsigned t = 4; t < 64; t++) EXPECT_EQ(mine[t], (t + 1) % 64);
  }
}

__global__ void MultiplyAddInHalves(uint64_t *rows) {
  uint64_t *row = rows + (threadIdx.x * kResults);
  asm("{ .reg .b32 low, high; mov.b64 {low, high}, %1; mad.lo.cc.u32 low, %2, %2, low;"
      " madc.hi.u32 high, %2, %2, high; mov.b64 %0, {low, high}; }"
      : "=l"(row[2])
      : "l"(row[0]), "r"(static_cast<uint32_t>(row[1])));
}

TEST(Carry, PassesFromTheLowHalfOfAMultiplyAddToTheHigh) {
  std::vector<uint64_t> rows =
      Launch(MultiplyAddInHalves, EveryPair<uint64_t>({0, 1, 0x10001, 0xFFFFFFFF, ~0ULL}), 1, 25);
  for (size_t at = 0; at < rows.size(); at += kResults) {
    uint64_t factor = static_cast<uint32_t>(rows[at + 1]);
    EXPECT_EQ(rows[at + 2], rows[at] + (factor * factor));
  }
}

}  // namespace
