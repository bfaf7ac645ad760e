// The gate chooses and weighs experts as a plain sort in fp64 does.
#include "tests/fuse/kernels/gate.h"

#include <cfloat>
#include <cmath>
#include <functional>

#include "samples/cli/lib/convert.h"
#include "tests/support/typed.h"

namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using Ids = std::vector<int>;

struct Routing {
  Ids ids;
  Floats weights;
};

// The places of the `count` largest numbers, the lower place first among equals.
Ids Best(const Doubles &values, size_t count) {
  Ids places;
  for (size_t i = 0; i < values.size(); i++) {
    if (!std::isnan(values[i])) places.push_back(static_cast<int>(i));
  }
  std::sort(places.begin(), places.end(),
            [&](int a, int b) { return values[a] == values[b] ? a < b : values[a] > values[b]; });
  places.resize(std::min(count, places.size()));
  return places;
}

Doubles Scores(sl_scoring scoring, const Floats &logits) {
  Doubles scores;
  double total = 0;
  for (double logit : logits) {
    scores.push_back(scoring == SL_SIGMOID ? 1 / (1 + std::exp(-logit)) : std::exp(logit));
    if (!std::isnan(logit)) total += scores.back();
  }
  for (double &score : scores) score /= scoring == SL_SIGMOID ? 1 : total;
  return scores;
}

Routing Reference(const sl_gate &gate, const Floats &logits, const Floats &bias) {
  Doubles scores = Scores(gate.scoring, logits), biased = scores, group_scores;
  for (size_t e = 0; e < bias.size(); e++) biased[e] += bias[e];

  ptrdiff_t size = gate.experts / gate.groups;
  for (auto first = biased.begin(); first != biased.end(); first += size) {
    Ids best = Best({first, first + size}, gate.group_score == SL_GROUP_MAX ? 1 : 2);
    group_scores.push_back(best.empty() ? kNaN : 0);
    for (int place : best) group_scores.back() += first[place];
  }
  Doubles allowed(biased.size(), kNaN);
  for (int group : Best(group_scores, gate.top_groups)) {
    std::copy_n(biased.begin() + group * size, size, allowed.begin() + group * size);
  }

  Routing routing = {Best(allowed, gate.top_k), {}};
  double total = 0;
  for (int id : routing.ids) total += scores[id];
  for (int id : routing.ids) {
    routing.weights.push_back(
        static_cast<float>(scores[id] / (gate.renormalize ? total : 1) * gate.scale));
  }
  routing.ids.resize(gate.top_k, -1);
  routing.weights.resize(gate.top_k, 0);
  return routing;
}

sl_gate Settings(int experts, int top_k, sl_scoring scoring, int groups = 1, int top_groups = 1) {
  sl_gate gate = sl_gate_defaults(experts, top_k);
  gate.scoring = scoring, gate.groups = groups, gate.top_groups = top_groups;
  return gate;
}

class Gate : public testing::Test {
 protected:
  void SetUp() override { UseFirstGpu(); }

  // What every thread of a block gets.
  std::vector<Picked> Picks(sl_gate gate, const Floats &logits, const Floats &bias,
                            unsigned threads) const {
    std::vector<char> bytes(logits.size() * sl_type_bytes(type_));
    for (size_t i = 0; i < logits.size(); i++) element_set(bytes.data(), i, type_, logits[i]);
    DeviceArray<char> device_logits(bytes, sl_type_bytes(type_));
    DeviceArray<float> device_bias(bias);
    DeviceArray<Picked> picked(threads);
    gate.bias = bias.empty() ? nullptr : device_bias.get();
    Launch(GateKernel(), {1, threads}, {gate, device_logits.get(), type_, stages_, picked.get()});
    Must(cudaDeviceSynchronize());
    return picked.Read();
  }

  Routing Route(const sl_gate &gate, const Floats &logits, const Floats &bias = {}) const {
    EXPECT_STREQ(sl_gate_error(gate), nullptr);
    Routing routing;
    for (const Picked &pick : Picks(gate, logits, bias, 32)) {
      EXPECT_EQ(pick.status, SL_OK);
      if (static_cast<int>(routing.ids.size()) < gate.top_k) {
        routing.ids.push_back(pick.id);
        routing.weights.push_back(pick.weight);
      } else {
        EXPECT_TRUE(pick.id == -1 && pick.weight == 0) << "a lane past top_k has " << pick.id;
      }
    }
    return routing;
  }

  static void ExpectClose(const Routing &got, const Routing &want) {
    ASSERT_EQ(got.ids, want.ids);
    for (size_t k = 0; k < want.ids.size(); k++) {
      ASSERT_NEAR(got.weights[k], want.weights[k], 4e-6 * want.weights[k]) << "place " << k;
    }
  }

  // Logits on a grid that every type holds, so many are equal, with one in nan_period NaN.
  void CheckRandomToken(sl_gate gate, bool biased, sl_u32 nan_period, int seed) const {
    SCOPED_TRACE(testing::Message() << gate.top_k << " of " << gate.experts << " in " << gate.groups
                                    << " groups, scoring " << gate.scoring << ", seed " << seed);
    Floats logits, bias;
    for (int e = 0; e < gate.experts; e++) {
      bool lost = nan_period != 0 && Hash(e, seed, 1) % nan_period == 0;
      float logit = static_cast<float>(Hash(e, seed, gate.experts) % 199) / 32 - 4.5F;
      logits.push_back(lost ? kNaN : logit);
      if (biased) bias.push_back(Ordinary(Hash(e, seed, 2)) / 64);
    }
    gate.renormalize = seed % 2 == 0;
    gate.scale = seed % 3 == 0 ? 1 : 2.5F;
    ExpectClose(Route(gate, logits, bias), Reference(gate, logits, bias));
  }

  void CheckRandomTokens(sl_gate gate) {
    int seed = 0;
    for (sl_scoring scoring : {SL_SOFTMAX, SL_SIGMOID}) {
      for (bool biased : {false, true}) {
        for (sl_u32 nan_period : {0, 0, 0, 9, 2}) {
          type_ = kTypes[seed / 2 % kTypes.size()];
          gate.scoring = scoring;
          CheckRandomToken(gate, biased, nan_period, seed++);
        }
      }
    }
  }

  sl_type type_ = SL_F32;
  bool stages_ = false;
};

TEST_F(Gate, MatchesTheReferenceAtAnyExpertCountAndTopK) {
  for (auto [experts, top_k] : {std::pair{1, 1},
                                {8, 2},
                                {8, 8},
                                {31, 3},
                                {33, 32},
                                {128, 4},
                                {160, 6},
                                {256, 8},
                                {257, 1},
                                {384, 8},
                                {512, 22},
                                {1001, 32}}) {
    CheckRandomTokens(sl_gate_defaults(experts, top_k));
  }
}

TEST_F(Gate, MatchesTheReferenceWithGroups) {
  for (auto [experts, top_k, groups, top_groups] : {std::array{256, 8, 8, 4},
                                                    {160, 6, 8, 3},
                                                    {384, 8, 3, 2},
                                                    {512, 32, 32, 2},
                                                    {512, 8, 2, 1},
                                                    {8, 3, 8, 3},
                                                    {85, 7, 17, 5},
                                                    {1000, 9, 5, 2},
                                                    {128, 8, 4, 4}}) {
    sl_gate gate = Settings(experts, top_k, SL_SIGMOID, groups, top_groups);
    CheckRandomTokens(gate);
    gate.group_score = SL_GROUP_MAX;
    CheckRandomTokens(gate);
  }
}

TEST_F(Gate, TheBiasSwaysTheChoiceAndEntersNoWeight) {
  sl_gate gate = Settings(4, 2, SL_SIGMOID);
  const Floats logits = {0, 5, -std::log(3.0F), 4}, bias = {1, 0, 2, 0};
  ExpectClose(Route(gate, logits, bias), {{2, 0}, {0.25F, 0.5F}});
  gate.renormalize = true, gate.scale = 3;
  ExpectClose(Route(gate, logits, bias), {{2, 0}, {1, 2}});
}

TEST_F(Gate, AGroupScoresItsBestTwo) {
  // The first group has the best expert, and the last the best sum of all.
  const Floats bias = {9, 0, 0, 4, 6, -9, 4, 5, 4};
  EXPECT_EQ(Route(Settings(9, 3, SL_SIGMOID, 3, 1), Floats(9, 0), bias).ids, (Ids{4, 3, 5}));
}

TEST_F(Gate, AGroupMayScoreItsBestAlone) {
  const Floats logits = {std::log(0.4F), std::log(0.05F), std::log(0.3F), std::log(0.25F)};
  sl_gate gate = Settings(4, 1, SL_SOFTMAX, 2, 1);
  ExpectClose(Route(gate, logits), {{2}, {0.3F}});
  gate.group_score = SL_GROUP_MAX;
  ExpectClose(Route(gate, logits), {{0}, {0.4F}});
  gate.scoring = SL_SIGMOID;
  EXPECT_EQ(Route(gate, {30, 40, 50, 0}).ids, Ids{2}) << "scores that round alike do not tie";
}

TEST_F(Gate, ABiasLiftsALogitOfMinusInfinityAndOneOfMinusInfinitySinksAny) {
  for (sl_scoring scoring : {SL_SOFTMAX, SL_SIGMOID}) {
    Routing routing = Route(Settings(3, 3, scoring), {9, 0, -kInf}, {-kInf, 0, 2});
    EXPECT_EQ(routing.ids, (Ids{2, 1, 0}));
    EXPECT_EQ(routing.weights[0], 0);
  }
}

// ---- The models' routers, step by step as their published code has them ----

Routing Gathered(const Ids &ids, const Doubles &scores, bool normalizes, double factor) {
  double total = 0;
  for (int id : ids) total += scores[id];
  Routing routing = {ids, {}};
  for (int id : ids)
    routing.weights.push_back(static_cast<float>(scores[id] / (normalizes ? total : 1) * factor));
  return routing;
}

// Zeros in all but `kept` of 8 groups.
Doubles InBestGroups(Doubles scores, size_t kept, const std::function<double(Doubles)> &of_group) {
  auto size = static_cast<ptrdiff_t>(scores.size() / 8);
  Doubles groups;
  for (auto first = scores.begin(); first != scores.end(); first += size)
    groups.push_back(of_group({first, first + size}));
  Ids order = Best(groups, 8);
  for (size_t i = kept; i < 8; i++) std::fill_n(scores.begin() + (order[i] * size), size, 0);
  return scores;
}

Routing DeepSeekV2(const Floats &logits) {
  Doubles scores = Scores(SL_SOFTMAX, logits);
  auto best = [](Doubles group) { return group[Best(group, 1)[0]]; };
  return Gathered(Best(InBestGroups(scores, 3, best), 6), scores, false, 16);
}

Routing DeepSeekV3(const Floats &logits, const Floats &bias) {
  Doubles scores = Scores(SL_SIGMOID, logits), for_choice = scores;
  for (size_t e = 0; e < bias.size(); e++) for_choice[e] += bias[e];
  auto two = [](Doubles group) { return group[Best(group, 2)[0]] + group[Best(group, 2)[1]]; };
  return Gathered(Best(InBestGroups(for_choice, 4, two), 8), scores, true, 2.5);
}

Routing QwenMoe(const Floats &logits, size_t top_k, bool norm_topk_prob) {
  Doubles scores = Scores(SL_SOFTMAX, logits);
  return Gathered(Best(scores, top_k), scores, norm_topk_prob, 1);
}

Routing Mixtral(const Floats &logits) {
  Ids ids = Best({logits.begin(), logits.end()}, 2);
  Doubles weights = Scores(SL_SOFTMAX, {logits[ids[0]], logits[ids[1]]});
  return {ids, {static_cast<float>(weights[0]), static_cast<float>(weights[1])}};
}

TEST_F(Gate, AgreesWithThePublishedRouters) {
  sl_gate v2 = Settings(160, 6, SL_SOFTMAX, 8, 3), v3 = Settings(256, 8, SL_SIGMOID, 8, 4);
  sl_gate qwen3 = sl_gate_defaults(128, 8), mixtral = sl_gate_defaults(8, 2), by_default = v2;
  v2.group_score = SL_GROUP_MAX, v2.scale = 16;
  v3.renormalize = true, v3.scale = 2.5F;
  qwen3.renormalize = mixtral.renormalize = true;
  int differ = 0;
  for (int token = 0; token < 48; token++) {
    SCOPED_TRACE(token);
    auto draw = [&](int count, float spread) {
      Floats values(count);
      for (int e = 0; e < count; e++)
        values[e] =
            (Ordinary(Hash(token, e, count, Bits(spread))) + Ordinary(Hash(e, token))) * spread;
      return values;
    };
    Floats logits = draw(160, 0.25F), bias = draw(256, 0.01F);
    ExpectClose(Route(v2, logits), DeepSeekV2(logits));
    differ += static_cast<int>(Route(by_default, logits).ids != DeepSeekV2(logits).ids);
    logits = draw(256, 0.25F);
    ExpectClose(Route(v3, logits, bias), DeepSeekV3(logits, bias));
    logits = draw(60, 0.25F);
    ExpectClose(Route(sl_gate_defaults(60, 4), logits), QwenMoe(logits, 4, false));
    logits = draw(128, 0.25F);
    ExpectClose(Route(qwen3, logits), QwenMoe(logits, 8, true));
    logits = draw(8, 0.25F);
    ExpectClose(Route(mixtral, logits), Mixtral(logits));
  }
  EXPECT_GT(differ, 4) << "these tokens must tell the two group scores apart";
}

TEST_F(Gate, TiesGoToTheLowerIdAndTheLowerGroup) {
  for (sl_scoring scoring : {SL_SOFTMAX, SL_SIGMOID}) {
    EXPECT_EQ(Route(Settings(600, 32, scoring), Floats(600, 1)).ids, FirstRanks(32));
    EXPECT_EQ(Route(Settings(600, 32, scoring), Floats(600, 1), Floats(600, 1)).ids,
              FirstRanks(32));
    EXPECT_EQ(Route(Settings(64, 8, scoring, 16, 2), Floats(64, 1)).ids, FirstRanks(8));
    EXPECT_EQ(Route(Settings(3, 3, scoring), {-0.0F, 0.0F, -0.0F}).ids, FirstRanks(3));
  }
}

TEST_F(Gate, LogitsWhoseScoresRoundAlikeDoNotTie) {
  EXPECT_EQ(Route(Settings(3, 3, SL_SIGMOID), {30, 50, 40}).ids, (Ids{1, 2, 0}));
  EXPECT_EQ(Route(Settings(3, 3, SL_SOFTMAX), {-300, -200, 0}).ids, (Ids{2, 1, 0}));
}

TEST_F(Gate, NaNNeverWinsAndLeavesIdsOfMinusOne) {
  for (sl_scoring scoring : {SL_SOFTMAX, SL_SIGMOID}) {
    for (int top_groups : {2, 4}) {
      sl_gate gate = Settings(512, 4, scoring, 4, top_groups);
      gate.renormalize = true;
      Floats logits(512, scoring == SL_SOFTMAX ? kNaN : -kNaN), bias(512, 0);
      ExpectClose(Route(gate, logits), {{-1, -1, -1, -1}, {0, 0, 0, 0}});
      logits[511] = logits[300] = -2;
      ExpectClose(Route(gate, logits), {{300, 511, -1, -1}, {0.5F, 0.5F, 0, 0}});
      bias[300] = kNaN;
      ExpectClose(Route(gate, logits, bias), {{511, -1, -1, -1}, {1, 0, 0, 0}});
    }
  }
}

TEST_F(Gate, ExtremeLogitsGiveFiniteWeights) {
  sl_gate softmax = Settings(4, 3, SL_SOFTMAX), sigmoid = Settings(4, 3, SL_SIGMOID);
  ExpectClose(Route(softmax, {1, kInf, -kInf, kInf}), {{1, 3, 0}, {0.5F, 0.5F, 0}});
  ExpectClose(Route(softmax, Floats(4, -kInf)), {{0, 1, 2}, {0.25F, 0.25F, 0.25F}});
  ExpectClose(Route(softmax, {-FLT_MAX, kNaN, FLT_MAX, 0}), {{2, 3, 0}, {1, 0, 0}});
  ExpectClose(Route(sigmoid, {-kInf, kInf, kNaN, 0}), {{1, 3, 0}, {1, 0.5F, 0}});
  sigmoid.renormalize = true;
  ExpectClose(Route(sigmoid, {-95, kNaN, -95, -kInf}), {{0, 2, 3}, {0.5F, 0.5F, 0}});
  ExpectClose(Route(sigmoid, Floats(4, -kInf)), {{0, 1, 2}, {0, 0, 0}});
}

TEST_F(Gate, TakesLogitsFromSharedMemory) {
  stages_ = true;
  CheckRandomToken(Settings(60, 6, SL_SOFTMAX, 4, 2), true, 9, 0);
}

TEST_F(Gate, WholeWarpsGateTheirOwnTokensAndAPartialOneIsRefused) {
  const Floats logits = {0, 1, 0, 0, 0, 1, 1, 0, 0};
  std::vector<Picked> picks = Picks(sl_gate_defaults(3, 1), logits, {}, 70);
  EXPECT_EQ(picks[0].id, 1);
  EXPECT_EQ(picks[32].id, 2);
  EXPECT_EQ(picks[64].id, -1);
  for (int i = 0; i < 70; i++) EXPECT_EQ(picks[i].status, i < 64 ? SL_OK : SL_INVALID);
}

TEST_F(Gate, InvalidSettingsAreRefusedWithTheCause) {
  const std::vector<std::pair<const char *, std::function<void(sl_gate &)>>> mistakes = {
      {"gate.experts must", [](sl_gate &gate) { gate.experts = 0; }},
      {"gate.experts must", [](sl_gate &gate) { gate.experts = INT32_MAX; }},
      {"gate.top_k must", [](sl_gate &gate) { gate.top_k = 0; }},
      {"gate.top_k must", [](sl_gate &gate) { gate.top_k = 33; }},
      {"gate.top_k exceeds", [](sl_gate &gate) { gate.experts = 3; }},
      {"gate.top_k exceeds", [](sl_gate &gate) { gate.groups = 32; }},
      {"gate.groups must be", [](sl_gate &gate) { gate.groups = 0; }},
      {"gate.groups must be", [](sl_gate &gate) { gate.groups = 64; }},
      {"must divide", [](sl_gate &gate) { gate.groups = 3; }},
      {"gate.top_groups", [](sl_gate &gate) { gate.top_groups = 0; }},
      {"gate.top_groups", [](sl_gate &gate) { gate.top_groups = 2; }},
      {"gate.scoring", [](sl_gate &gate) { std::memset(&gate.scoring, 7, sizeof gate.scoring); }},
      {"gate.group_score",
       [](sl_gate &gate) { std::memset(&gate.group_score, 7, sizeof gate.group_score); }},
      {"gate.scale", [](sl_gate &gate) { gate.scale = 0; }},
      {"gate.scale", [](sl_gate &gate) { gate.scale = kNaN; }},
      {"gate.scale", [](sl_gate &gate) { gate.scale = kInf; }}};
  for (const auto &[cause, make] : mistakes) {
    sl_gate gate = sl_gate_defaults(64, 4);
    make(gate);
    ASSERT_NE(sl_gate_error(gate), nullptr) << cause;
    EXPECT_TRUE(Mentions(sl_gate_error(gate), cause));
    for (const Picked &pick : Picks(gate, Floats(64, 0), {}, 32)) {
      ASSERT_TRUE(pick.status == SL_INVALID && pick.id == -1 && pick.weight == 0) << cause;
    }
  }
}

TEST_F(Gate, LogitsThatAreNullOrOfAnotherTypeAreRefused) {
  DeviceArray<double> doubles(8);
  for (auto [logits, type] :
       {std::pair<const void *, sl_type>{nullptr, SL_F32}, {doubles.get(), SL_F64}}) {
    DeviceArray<Picked> picked(32);
    Launch(GateKernel(), {1, 32}, {sl_gate_defaults(8, 2), logits, type, false, picked.get()});
    Must(cudaDeviceSynchronize());
    EXPECT_EQ(picked.Read()[0].status, SL_INVALID);
  }
}

}  // namespace
