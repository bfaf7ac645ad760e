// What only kernels built with SL_DEBUG and SL_PROFILE notice.
#include "tests/moe/kernels/layer_call.h"

namespace {

class Debug : public MoeTest {
 protected:
  // The wrong call comes after none to three right ones, which must give no report.
  static void ExpectReported(Slip mistake, const Kernels &kernels, sl_status status) {
    for (int before = 0; before < 4; before++) {
      sl_moe_config config = Hasty(MoeConfig(2, 300, 2, 2));
      TestMoe buffer = Open(2, config);
      LayerCall call(buffer, FreshTokens(config, {2, 2}, {0, 1}));
      for (int i = 0; i < before; i++) ASSERT_TRUE(call.Run());
      call.args(1).mistake = mistake;
      call.Launch(0);
      call.LaunchSteps(1, kernels);
      buffer.cluster().Wait();
      EXPECT_EQ(buffer.Fault(1).status, status) << "after " << before << " calls";
    }
  }
};

TEST_P(Debug, ReportsAPackThatIsSentTwice) {
  ExpectReported(Slip::kSendsTwice, Fused(), SL_NOT_ONCE);
}

TEST_P(Debug, ReportsAPackThatIsReturnedTwice) {
  ExpectReported(Slip::kReturnsTwice, Fused(), SL_NOT_ONCE);
}

TEST_P(Debug, ReportsACallThatBeginsInTheKernelThatEndedTheLast) {
  ExpectReported(Slip::kNone, {kSend | kReceive, kReturn | kCombine | kEnd | kBeginNext},
                 SL_BAD_STEP);
}

TEST_P(Debug, NamesTheRankThatComesLate) {
  TestMoe buffer = Open(3, MoeConfig(2, 12, 3, 2));
  ExpectTheStragglerIsNamed(LayerCall(buffer, {2, 0, 1}), 1);
}

INSTANTIATE_TEST_SUITE_P(, Debug, MoeTest::Params(), ByName());

}  // namespace
