// The benchmark's statistics and output, on made-up times.
#include "bench/latency/report.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "bench/latency/plot.h"

namespace bench {
namespace {

using testing::IsNotSubstring;
using testing::IsSubstring;

constexpr double kEmpty = 1.5;

// The floor is 2 * 0.25 + 0.5 = 1 us.
Results Measured(int ranks = 2) {
  Results results;
  results.device = "Made-up GPU";
  results.basis = Basis::kAcrossGpus;
  results.ranks = ranks;
  results.calls = 100;
  results.replays = 21;
  results.floor = {0.25, 1.5};
  return results;
}

Row RowOf(const char *name, Family family, size_t bytes, double latency, size_t wrong = 0) {
  double raw = latency + kEmpty;
  return {name, family, bytes, {raw, raw - 0.25, raw + 0.5}, kEmpty, wrong};
}

// one_shot takes 2 us at 8 B, 16 B and so on, and two_shot these times.
Results Race(std::initializer_list<double> two_shot) {
  Results results = Measured();
  size_t bytes = 8;
  for (double latency : two_shot) {
    results.rows.push_back(RowOf("one_shot", Family::kRounds, bytes, 2));
    if (latency != 0) results.rows.push_back(RowOf("two_shot", Family::kRounds, bytes, latency));
    bytes *= 2;
  }
  return results;
}

TEST(Statistics, PercentilesAreInterpolatedAndIgnoreAnOutlier) {
  Summary odd = Summarize({1000, 3, 1, 2, 4, 5, 6, 7, 8, 9, 10});
  EXPECT_DOUBLE_EQ(odd.median, 6);
  EXPECT_DOUBLE_EQ(odd.low, 2);
  EXPECT_DOUBLE_EQ(odd.high, 10);
  Summary even = Summarize({20, 10});
  EXPECT_DOUBLE_EQ(even.median, 15);
  EXPECT_DOUBLE_EQ(even.low, 11);
  EXPECT_DOUBLE_EQ(Summarize({7}).high, 7);
  EXPECT_TRUE(std::isnan(Summarize({}).median));
}

TEST(Statistics, TheFloorIsTwoRoundTripsAndWhatIsLeftOfHalfABounce) {
  Floor floor{0.3, 2.2};
  EXPECT_DOUBLE_EQ(floor.RemoteStore(), 0.8);
  EXPECT_DOUBLE_EQ(floor.AllReduce(), 1.4);
}

TEST(Statistics, RatiosAreToTheFastestRightBaselineOfTheSameSize) {
  Results results = Measured(8);
  results.rows = {RowOf("ll8", Family::kRounds, 4000, 2),
                  RowOf("session8", Family::kLlSession, 4000, 5),
                  RowOf("session16", Family::kLlSession, 4000, 4),
                  RowOf("session8_mc", Family::kLlSession, 4000, 1, 1),
                  RowOf("barrier", Family::kBarrier, 4000, 8),
                  RowOf("nccl", Family::kNccl, 8000, 3)};
  Derived derived = Derive(results, results.rows[0]);
  EXPECT_DOUBLE_EQ(derived.algbw, 2);
  EXPECT_DOUBLE_EQ(derived.busbw, 3.5);
  EXPECT_DOUBLE_EQ(derived.over_floor, 2);
  EXPECT_DOUBLE_EQ(derived.over_session, 0.5);
  EXPECT_DOUBLE_EQ(derived.over_barrier, 0.25);
  EXPECT_TRUE(std::isnan(derived.over_nccl));
  EXPECT_TRUE(std::isnan(Derive(results, RowOf("moe", Family::kMoe, 4000, 2)).over_session));
}

TEST(Statistics, ALatencyBelowZeroHasNoRatio) {
  Derived derived = Derive(Measured(), RowOf("ll8", Family::kRounds, 8, -0.01));
  EXPECT_TRUE(std::isnan(derived.algbw));
  EXPECT_TRUE(std::isnan(derived.over_floor));
}

TEST(Crossover, IsWhereTheSecondTakesTheLeadForGood) {
  const std::pair<Results, const char *> cases[] = {
      {Race({3, 3, 1, 1}), "two_shot overtakes one_shot at 32 B, and stays ahead to 64 B\n"},
      {Race({3, 1, 3, 1}), "two_shot overtakes one_shot at 64 B,"},
      {Race({3, 1, 0, 1, 0}), "two_shot overtakes one_shot at 16 B, and stays ahead to 64 B\n"},
      {Race({0, 1, 1}), "two_shot is ahead of one_shot from 16 B to 32 B\n"},
      {Race({1, 1, 2}), "two_shot does not overtake one_shot from 8 B to 32 B\n"}};
  for (const auto &[results, sentence] : cases) {
    EXPECT_PRED_FORMAT2(IsSubstring, sentence, Text(results));
    EXPECT_EQ(Crossovers(results).size(), 1U);
  }
  EXPECT_TRUE(Crossovers(Race({0, 0})).empty());
}

TEST(Targets, TakeThePlannedCallAtTheWorstSizeInRange) {
  Results results = Measured();
  results.streaming = {2000, 1900};
  results.rows = {RowOf("tiled", Family::kTiles, 128, 1.0625),
                  RowOf("tiled_one_shot", Family::kTiles, 128, 1.25),
                  RowOf("tiled_router", Family::kTiles, 128, 1.5),
                  RowOf("ll8", Family::kRounds, 128, 1),
                  RowOf("session8", Family::kLlSession, 128, 2.125),
                  RowOf("tiled", Family::kTiles, 256 << 10, 9),
                  RowOf("session8", Family::kLlSession, 256 << 10, 10),
                  RowOf("tiled", Family::kTiles, 512 << 10, 30),
                  RowOf("session8", Family::kLlSession, 512 << 10, 10)};
  for (const char *line : {"over the floor, at most 1.07: 1.062, met\n",
                           "over the LL session, at most 0.85: 0.900, missed\n",
                           "over the barrier kernel, at most 0.50: not measured\n",
                           "over the unmasked sum, at most 1.05: 1.200, missed\n",
                           "over copy bandwidth, at least 0.90: 0.950, met\n"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, line, Text(results));
  }
  results.ranks = 4;
  EXPECT_PRED_FORMAT2(IsSubstring, "over the floor, at most 1.07: not measured\n", Text(results));
}

TEST(Output, TextHasTheColumnsOfNcclTestsAndThenSpreadAndRatios) {
  Results results = Measured();
  results.rows = {RowOf("ll8", Family::kRounds, 4000, 2, 3), RowOf("nccl", Family::kNccl, 4000, 8)};
  std::string text = Text(results);
  EXPECT_PRED_FORMAT2(
      IsSubstring,
      "# ll8\n"
      "#       size       count      type      time     algbw     busbw    #wrong       p10"
      "       p90       raw    /floor  /session  /barrier     /nccl\n"
      "#        (B)  (elements)                (us)    (GB/s)    (GB/s)                (us)"
      "      (us)      (us)\n"
      "        4000        1000     float     2.000     2.000     2.000         3     1.750"
      "     2.500     3.500     2.000         -         -     0.250\n",
      text);
  EXPECT_PRED_FORMAT2(IsSubstring,
                      "1.000 us = 2 L2 round trips of 0.250 us + a remote store of 0.500", text);
}

TEST(Output, MarkdownHasTheKitBesideTheFloorAndTheFastestOfEachBaseline) {
  Results results = Measured();
  results.waiting = {2 << 20, 20, 31.5, 32};
  results.rows = {
      RowOf("tiled", Family::kTiles, 8, 1.25),      RowOf("session8", Family::kLlSession, 8, 3),
      RowOf("session16", Family::kLlSession, 8, 2), RowOf("nccl", Family::kNccl, 8, 8),
      RowOf("tiled", Family::kTiles, 1024, 1, 5),   RowOf("nccl", Family::kNccl, 1024, 9)};
  for (const char *part :
       {"| Size | `tiled` | floor | LL session | `ncclAllReduce` |\n"
        "|---|---|---|---|---|\n"
        "| 8 B | 1.25 (2.75) | 1.00 | 2.00 (3.50) | 8.00 (9.50) |\n"
        "| 1 KiB | **wrong** | 1.00 | - | 9.00 (10.50) |\n\n- time: the median of 21 replays",
        "- late: tiled at 2 MiB ends 31.5 us after a rank that is 5 ms late starts, and takes 20.0",
        "- clock: %globaltimer steps by 32 ns\n",
        "over the LL session, at most 0.85: 0.625, met"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, part, Markdown(results));
  }
}

TEST(Output, EveryFormSaysWhereItWasMeasured) {
  Results results = Race({3, 1});
  for (auto write : {Text, Markdown, Json}) {
    results.basis = Basis::kAcrossGpus;
    EXPECT_PRED_FORMAT2(IsSubstring, "measured across GPUs", write(results));
    results.basis = Basis::kSharedGpu;
    EXPECT_PRED_FORMAT2(IsSubstring, "measured over NCCL on one GPU", write(results));
    results.basis = Basis::kLoopback;
    EXPECT_PRED_FORMAT2(IsSubstring, "measured in loopback", write(results));
    EXPECT_PRED_FORMAT2(IsNotSubstring, "nan", write(results));
  }
}

TEST(Output, JsonHasNumbersNullsAndEscapes) {
  Results results = Race({3, 1});
  results.device = "a \"b\"\\\n";
  for (const char *part :
       {R"("device":"a \"b\"\\\n","ranks":2,"multicast":false)",
        R"("floor_us":1.0,"l2_round_trip_us":0.25,"remote_store_us":0.5,"copy_gbps":null)",
        R"({"name":"two_shot","size":16,"count":4,"type":"float","wrong":0,)"
        R"("time_us":1.0,"algbw":0.016,"busbw":0.016,"p10_us":0.75,"p90_us":1.5,)"
        R"("raw_us":2.5,"over_floor":1.0,"over_session":null)",
        R"("crossovers":[{"first":"one_shot","second":"two_shot","from":16}])"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, part, Json(results));
  }
}

TEST(Output, JsonMarksTheBaselines) {
  Results results = Race({3});
  EXPECT_PRED_FORMAT2(IsNotSubstring, R"("baseline":true)", Json(results));
  results.rows.push_back(RowOf("nccl", Family::kNccl, 8, 8));
  EXPECT_PRED_FORMAT2(IsSubstring, R"("baseline":true}])", Json(results));
}

// plot_test.py checks what is drawn.
class Plot : public testing::Test {
 protected:
  void TearDown() override {
    for (const std::string &file : {path_, path_ + ".json"}) std::filesystem::remove(file);
  }

  bool Draw(const char *python, const std::string &json, bool saved) {
    setenv("SLUICE_PYTHON", python, 1);
    testing::internal::CaptureStderr();
    bool ok = WritePlot(path_, json, saved);
    errors_ = testing::internal::GetCapturedStderr();
    return ok;
  }

  static std::string Read(const std::string &path) {
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  std::string path_ = testing::TempDir() + "a plot.svg", errors_;
};

TEST_F(Plot, IsAnSvgOfTheJson) {
  Results results = Race({4, -1, 1});
  results.device = "<&";
  ASSERT_TRUE(Draw(std::getenv("PYTHON_WITH_MATPLOTLIB"), Json(results), false)) << errors_;
  for (const char *part :
       {">two_shot<", ">16 B<", "measured across GPUs: 2 ranks on &lt;&amp;", "</svg>"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, part, Read(path_));
  }
  EXPECT_FALSE(std::filesystem::exists(path_ + ".json"));
}

TEST_F(Plot, ThatCannotBeDrawnSaysWhyAndKeepsTheResults) {
  std::string json = Json(Race({3, 1}));
  EXPECT_FALSE(Draw("no-such-python", json, true));
  EXPECT_PRED_FORMAT2(IsSubstring, "cannot run no-such-python", errors_);
  EXPECT_FALSE(std::filesystem::exists(path_ + ".json"));

  EXPECT_FALSE(Draw("false", json, false));
  EXPECT_PRED_FORMAT2(IsSubstring, "a Python with matplotlib", errors_);
  EXPECT_PRED_FORMAT2(IsSubstring, "a plot.svg.json", errors_);
  EXPECT_EQ(Read(path_ + ".json"), json);
  EXPECT_FALSE(std::filesystem::exists(path_));
}

}  // namespace
}  // namespace bench
