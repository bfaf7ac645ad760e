// Folds, residual add, RMSNorm and row quantisation are right for any block, length and alignment.
#include <cmath>

#include "samples/cli/lib/convert.h"
#include "tests/fuse/kernels/epilogue.h"
#include "tests/support/e4m3_reference.h"
#include "tests/support/typed.h"

namespace {

using Floats = std::vector<float>;

class Folds : public testing::Test {
 protected:
  void SetUp() override { UseFirstGpu(); }

  // Thread i's values are value(i), and that with 2^-30 added.
  template <class Value>
  static std::vector<FoldCase> Run(dim3 threads, int width, Value value) {
    std::vector<FoldCase> cases(size_t{threads.x} * threads.y * threads.z);
    for (size_t i = 0; i < cases.size(); i++) {
      cases[i].value = value(i);
      cases[i].wide = cases[i].value + 0x1p-30;
    }
    DeviceArray<FoldCase> array(cases);
    Launch(FoldKernel(), {1, threads}, {array.get(), width});
    Must(cudaDeviceSynchronize());
    return array.Read();
  }

  // Whole numbers, so that any order gives the exact sum, and negative, so that no zero may enter.
  static float Negative(size_t i) { return -1 - static_cast<float>(Hash(i) % 4096); }
};

TEST_F(Folds, EveryThreadOfAnyBlockGetsTheSumAndTheMaximum) {
  std::vector<dim3> shapes = {180, 255, 896, 993, 1023, 1024, {11, 3}, {5, 6, 6}};
  for (unsigned threads = 1; threads <= 66; threads++) shapes.emplace_back(threads);
  for (dim3 shape : shapes) {
    std::vector<FoldCase> cases = Run(shape, 1, Negative);
    float sum = 0, max = -kInf;
    double wide_sum = 0;
    for (const FoldCase &c : cases)
      sum += c.value, max = std::max(max, c.value), wide_sum += c.wide;
    for (const FoldCase &c : cases) {
      ASSERT_EQ(c.sum, sum) << cases.size() << " threads";
      ASSERT_EQ(c.max, max) << cases.size() << " threads";
      ASSERT_EQ(c.wide_sum, wide_sum) << cases.size() << " threads";
    }
  }
}

TEST_F(Folds, TeamsOfEveryWidthKeepToThemselves) {
  for (int width = 1; width <= 32; width *= 2) {
    std::vector<FoldCase> cases = Run(84, width, Negative);
    for (int i = 0; i < 84 / width * width; i++) {
      float sum = 0, max = -kInf;
      for (int j = i - i % width; j < i - i % width + width; j++) {
        sum += Negative(j), max = std::max(max, Negative(j));
      }
      ASSERT_EQ(cases[i].team_sum, sum) << "thread " << i << " at width " << width;
      ASSERT_EQ(cases[i].team_max, max) << "thread " << i << " at width " << width;
    }
  }
}

TEST_F(Folds, ASumThatDependsOnItsOrderHasTheSameBitsInEveryThreadAndRun) {
  auto value = [](size_t i) { return std::ldexp(Ordinary(Hash(i)), static_cast<int>(i % 20)); };
  const FoldCase first = Run(180, 32, value)[0];
  for (int run = 0; run < 8; run++) {
    std::vector<FoldCase> cases = Run(180, 32, value);
    for (const FoldCase &c : cases) ASSERT_TRUE(SameFloat(c.sum, first.sum));
    for (int i = 0; i < 32; i++) ASSERT_TRUE(SameFloat(cases[i].team_sum, first.team_sum));
  }
}

TEST_F(Folds, NaNSpoilsASumAndLosesAMaximum) {
  for (const FoldCase &c : Run(33, 1, [](size_t i) { return i == 17 ? -5 : kNaN; })) {
    ASSERT_TRUE(std::isnan(c.sum) && std::isnan(c.wide_sum));
    ASSERT_EQ(c.max, -5);
  }
}

class Epilogues : public TypedTest {
 protected:
  static constexpr float kEpsilon = 1e-6F;

  struct Call {
    Floats sum, residual, gain;
    unsigned threads;
    bool per_group;
    size_t skew = 0;  // in elements, of every array
  };

  struct Result {
    Floats residual, out, restored, scales;
    std::vector<unsigned char> codes;
  };

  static float Rounded(float value) { return Element(PackOf({value}, type()), 0, type()); }

  // The gain makes each group of 128 about twice the one before, in a cycle.
  static Call OrdinaryCall(size_t count, unsigned threads, bool per_group) {
    Call call = {{}, {}, {}, threads, per_group};
    for (size_t i = 0; i < count; i++) {
      call.sum.push_back(Rounded(Ordinary(Hash(i, count, 1))));
      call.residual.push_back(Rounded(Ordinary(Hash(i, count, 2))));
      call.gain.push_back(Rounded(std::ldexp(Ordinary(Hash(i, 3)), static_cast<int>(i / 128 % 7))));
    }
    return call;
  }

  static DeviceArray<char> Row(const Floats &values, size_t skew) {
    std::vector<char> bytes(values.size() * sl_type_bytes(type()));
    for (size_t i = 0; i < values.size(); i++) element_set(bytes.data(), i, type(), values[i]);
    return DeviceArray<char>(bytes, skew * sl_type_bytes(type()));
  }

  static Floats Values(const DeviceArray<char> &row) {
    std::vector<char> bytes = row.Read();
    Floats values(bytes.size() / sl_type_bytes(type()));
    for (size_t i = 0; i < values.size(); i++) values[i] = element_get(bytes.data(), i, type());
    return values;
  }

  static Result Run(const Call &call) {
    auto count = static_cast<sl_u32>(call.sum.size());
    DeviceArray<char> sum = Row(call.sum, call.skew), gain = Row(call.gain, call.skew);
    DeviceArray<char> residual = Row(call.residual, call.skew);
    DeviceArray<char> out = Row(Floats(count, kNaN), call.skew);
    DeviceArray<char> restored = Row(Floats(count, kNaN), call.skew);
    DeviceArray<unsigned char> codes(count, call.skew);
    DeviceArray<float> scales(call.per_group ? (count + 127) / 128 : 1);
    Launch(EpilogueKernel(type()), {1, call.threads},
           {count, sum.get(), gain.get(), residual.get(), out.get(), kEpsilon, call.per_group,
            codes.get(), scales.get(), restored.get()});
    Must(cudaDeviceSynchronize());
    return {Values(residual), Values(out), Values(restored), scales.Read(), codes.Read()};
  }

  static void CheckNorm(const Call &call, const Result &got) {
    size_t count = call.sum.size();
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
      ASSERT_TRUE(SameFloat(got.residual[i], Rounded(call.sum[i] + call.residual[i]))) << i;
      squares += static_cast<double>(got.residual[i]) * got.residual[i];
    }
    double factor = 1 / std::sqrt(squares / static_cast<double>(count) + kEpsilon);
    for (size_t i = 0; i < count; i++) {
      // Rounding is monotonic, so the result lies between those of the ends of fp32's error.
      double exact = got.residual[i] * factor * call.gain[i];
      float near = Rounded(static_cast<float>(exact * (1 - 4e-6)));
      float far = Rounded(static_cast<float>(exact * (1 + 4e-6)));
      bool between = std::min(near, far) <= got.out[i] && got.out[i] <= std::max(near, far);
      ASSERT_TRUE(between || SameFloat(got.out[i], near))
          << i << ": " << got.out[i] << ", " << exact;
    }
  }

  static void CheckCodes(const Call &call, const Result &got) {
    size_t span = call.per_group ? 128 : got.out.size();
    for (size_t s = 0; s < got.scales.size(); s++) {
      size_t first = s * span, end = std::min(first + span, got.out.size());
      float peak = 0;
      for (size_t i = first; i < end; i++) {
        if (std::isfinite(got.out[i])) peak = std::max(peak, std::abs(got.out[i]));
      }
      float scale = ScaleFor(peak);
      ASSERT_TRUE(SameFloat(got.scales[s], scale)) << "scale " << s;
      for (size_t i = first; i < end; i++) {
        ASSERT_EQ(got.codes[i], Quantized(got.out[i], scale)) << i;
        ASSERT_TRUE(SameFloat(got.restored[i], Rounded(Decode(got.codes[i]) * scale))) << i;
      }
    }
  }

  static Result Check(const Call &call) {
    SCOPED_TRACE(testing::Message() << call.sum.size() << " values, " << call.threads
                                    << " threads, per " << (call.per_group ? "group" : "token"));
    Result got = Run(call);
    CheckNorm(call, got);
    CheckCodes(call, got);
    return got;
  }
};

TEST_P(Epilogues, AreRightForAnyBlockAndLength) {
  for (unsigned threads : {1, 2, 7, 15, 16, 31, 32, 33, 180}) {
    for (size_t count : {0, 1, 7, 9, 127, 128, 129, 1501}) {
      for (bool per_group : {false, true}) Check(OrdinaryCall(count, threads, per_group));
    }
  }
}

TEST_P(Epilogues, AreRightAtTheHiddenSizesOfModels) {
  Check(OrdinaryCall(2880, 180, true));
  Check(OrdinaryCall(7168, 512, true));
  Check(OrdinaryCall(16384, 512, false));
}

TEST_P(Epilogues, TakeRowsThatAreAlignedOnlyToTheirElement) {
  for (size_t skew : {1, 2, 4}) {
    Call call = OrdinaryCall(300, 33, true);
    call.skew = skew;
    Check(call);
  }
}

TEST_P(Epilogues, ATokenOfZerosStaysZeros) {
  Call call = OrdinaryCall(200, 33, false);
  call.sum = call.residual = Floats(200, 0);
  Result got = Check(call);
  EXPECT_EQ(got.restored, Floats(200, 0));
  EXPECT_EQ(got.scales, Floats{kLeastScale});
}

TEST_P(Epilogues, EpsilonCountsInASmallToken) {
  Call call = OrdinaryCall(200, 33, false);
  call.sum = call.residual = Floats(200, 0x1p-11F);
  Check(call);
}

TEST_P(Epilogues, AGroupOfZerosAndValuesThatAreNotFiniteHarmNoOther) {
  for (bool per_group : {false, true}) {
    Call call = OrdinaryCall(400, 33, per_group);
    std::fill_n(call.gain.begin() + 128, 128, 0.0F);
    call.gain[3] = kInf, call.gain[300] = kNaN, call.gain[399] = -kInf;
    Floats restored = Check(call).restored;
    for (size_t i = 0; i < restored.size(); i++) {
      ASSERT_EQ(std::isnan(restored[i]), i == 3 || i == 300 || i == 399) << i;
    }
  }
}

TEST_P(Epilogues, ANaNInTheTokenShowsInAllOfItsNorm) {
  Call call = OrdinaryCall(200, 33, true);
  call.sum[199] = kNaN;
  for (float value : Check(call).out) ASSERT_TRUE(std::isnan(value));
}

INSTANTIATE_TEST_SUITE_P(, Epilogues, testing::ValuesIn(kTypes), ByName());

}  // namespace
