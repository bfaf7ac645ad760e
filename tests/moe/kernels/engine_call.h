// One call of the engine's two kernels on every rank, and what they must leave.
#ifndef TESTS_MOE_KERNELS_ENGINE_CALL_H
#define TESTS_MOE_KERNELS_ENGINE_CALL_H

#include <cmath>
#include <cstring>
#include <map>

#include "samples/cli/lib/convert.h"
#include "tests/moe/kernels/engine.h"
#include "tests/moe/kernels/layer_call.h"

struct Style {
  unsigned blocks = 2;
  unsigned threads = 64;
  bool reverses = false;
  size_t skew = 0;  // of the results and the output
};

// One choice of a token.
struct Choice {
  int source;
  size_t token, k;
  long long id;
  float weight;
};

// The index of a row's word of scales, as DeepGEMM and FlashInfer describe theirs.
inline size_t ScaleIndex(sl_scale_layout layout, size_t row, size_t word, size_t rows,
                         size_t words) {
  if (layout == SL_SCALES_ROW_MAJOR) return (row * words) + word;
  if (layout == SL_SCALES_COLUMN_MAJOR) return (word * rows) + row;
  size_t byte =
      (row / 128 * 128 * 4 * words) + (word * 512) + (row % 32 * 16) + (row % 128 / 32 * 4);
  return byte / 4;
}

class EngineCall : public KernelCall<Engine> {
 public:
  // `id` gives each choice's from a number that differs between tokens, and k.
  EngineCall(const TestMoe &buffer, const std::vector<sl_u32> &tokens, Style style = {},
             const std::function<long long(size_t, size_t)> &id = nullptr)
      : KernelCall(buffer, DispatchKernel()), buffer_(&buffer), config_(buffer.config()) {
    static size_t calls = 0;
    seed_ = ++calls;
    for (int source = 0; source < buffer.ranks(); source++) {
      for (size_t at = 0; at < size_t{tokens[source]} * config_.top_k; at++) {
        size_t token = at / config_.top_k, k = at % config_.top_k;
        size_t draw = Hash(seed_, source, token) >> 8;
        choices_.push_back({source, token, k, id ? id(draw, k) : DistinctId(draw, k),
                            Ordinary(Hash(draw, k)) / 64});
      }
    }
    for (int rank = 0; rank < buffer.ranks(); rank++) PrepareRank(rank, tokens[rank], style);
  }

  void Dispatch(int rank) const { LaunchWith(rank, args(rank)); }
  void Finish(int rank) const {
    cluster().Launch(rank, FinishKernel(), finish_shapes_[rank], args(rank), nullptr, false);
  }
  void Launch(int rank, cudaStream_t /*stream*/) const override { Dispatch(rank), Finish(rank); }

  testing::AssertionResult Run() const {
    RunAll();
    return Right();
  }

  bool LeftItsOutputAlone(int rank) const {
    std::vector<char> out = Read(rank, &Engine::out);
    return out == std::vector<char>(out.size(), Untouched<char>());
  }

 private:
  // One in eight is -1, and one is an expert's in its low word alone.
  long long DistinctId(size_t draw, size_t k) const {
    auto id =
        static_cast<long long>((draw + (k * (config_.experts / config_.top_k))) % config_.experts);
    size_t kind = Hash(draw, k, 1) >> 29;
    return kind == 0 ? -1 : id + (static_cast<long long>(kind == 1) << 32);
  }

  int OwnerOf(const Choice &choice) const {
    if (choice.id < 0 || choice.id >= config_.experts) return -1;
    return RankOfExpert(static_cast<int>(choice.id), config_.experts, ranks());
  }

  size_t Rows() const { return size_t{config_.max_tokens} * ranks(); }
  size_t TokenRow(const Choice &c) const { return (c.source * config_.max_tokens) + c.token; }
  size_t RowBytes() const { return size_t{config_.hidden} * sl_type_bytes(config_.type); }

  // The rank's choices from live sources, each with the row that it receives for it.
  std::vector<std::pair<Choice, size_t>> Received(int rank, const std::vector<int> &live) const {
    std::vector<std::pair<Choice, size_t>> received;
    std::map<long long, size_t> counts;
    for (const Choice &choice : choices_) {
      if (OwnerOf(choice) != rank || std::count(live.begin(), live.end(), choice.source) == 0)
        continue;
      size_t by_expert =
          ((choice.id - buffer_->moe(rank).first_expert) * Rows()) + counts[choice.id]++;
      received.emplace_back(choice,
                            config_.layout == SL_EXPERT_MAJOR ? by_expert : TokenRow(choice));
    }
    return received;
  }

  float Rounded(float value) const {
    float stored = 0;
    element_set(&stored, 0, config_.type, value);
    return element_get(&stored, 0, config_.type);
  }

  // Value i of the choice's expert's result.
  float Result(const Choice &choice, size_t i) const {
    return Rounded(Ordinary(Hash(seed_, (TokenRow(choice) * config_.top_k) + choice.k, i)));
  }

  // The weighted sum over those of a token's choices that `first` and `end` ranks own.
  float Sum(const Choice *token, size_t i, const std::vector<int> &owners) const {
    float sum = 0;
    for (const Choice *choice = token; choice < token + config_.top_k; choice++) {
      if (std::count(owners.begin(), owners.end(), OwnerOf(*choice)) == 0) continue;
      sum = std::fma(choice->weight, Result(*choice, i), sum);
    }
    return sum;
  }

  // The ranks of the token's own node, and then the other nodes.
  float SumByRank(const Choice *token, size_t i, const std::vector<int> &live) const {
    int nodes = buffer_->moe(0).nodes, size = ranks() / nodes, home = token->source / size;
    std::vector<float> sums(nodes);
    for (int owner : live) sums[owner / size] += Rounded(Sum(token, i, {owner}));
    for (int node = 0; node < nodes; node++) sums[home] += node == home ? 0 : Rounded(sums[node]);
    return sums[home];
  }

  const Choice *TokenOf(int source, size_t token) const {
    return &*std::find_if(choices_.begin(), choices_.end(),
                          [&](const Choice &c) { return c.source == source && c.token == token; });
  }

  // Rows that hold no result are NaN.
  std::vector<char> Results(int rank) const {
    bool by_expert = config_.layout == SL_EXPERT_MAJOR;
    bool sums = !by_expert && config_.returns == SL_PER_RANK;
    size_t each = by_expert ? buffer_->moe(rank).local_experts : config_.top_k;
    std::vector<char> results((Rows() * each + choices_.size()) * RowBytes(), '\xFF');
    for (auto [choice, row] : Received(rank, everyone())) {
      if (!by_expert && !sums) row = (row * config_.top_k) + choice.k;
      const Choice *token = TokenOf(choice.source, choice.token);
      for (size_t i = 0; i < config_.hidden; i++) {
        element_set(&results[row * RowBytes()], i, config_.type,
                    sums ? Sum(token, i, {rank}) : Result(choice, i));
      }
    }
    return results;
  }

  // An opaque payload is full of the sentinel and its neighbour. Values hold runs of their group's
  // most negative one, whose NVFP4 codes are all ones.
  std::vector<sl_pack> Input(int rank) const {
    std::vector<sl_pack> packs(size_t{config_.max_tokens} * buffer_->moe(rank).sent_packs);
    for (size_t i = 0; i < packs.size() * 4 && config_.value_bytes != 0; i++) {
      size_t draw = Hash(seed_, rank, i) >> 16;
      packs[i / 4].word[i % 4] = draw % 2 == 0 ? ~sl_u32{0} - (draw / 2 % 3) : draw;
    }
    for (size_t i = 0; i < packs.size() * sl_elements(config_.type) && config_.value_bytes == 0;
         i++) {
      float value = std::ldexp(Ordinary(Hash(seed_, rank, i)), -static_cast<int>(i / 16 % 5));
      element_set(packs.data(), i, config_.type, i / 8 % 7 == 0 ? -600 : value);
    }
    return packs;
  }

  void PrepareRank(int rank, sl_u32 tokens, const Style &style) {
    Prepare(rank, style.blocks, style.threads);
    finish_shapes_.push_back(cluster().Fit(rank, FinishKernel(), style.blocks, style.threads - 9));
    std::vector<long long> ids(1);
    std::vector<float> weights(1);
    for (const Choice &choice : choices_) {
      if (choice.source != rank) continue;
      ids.insert(ids.end() - 1, choice.id);
      weights.insert(weights.end() - 1, OwnerOf(choice) < 0 ? kNaN : choice.weight);
    }
    std::vector<sl_pack> in = Input(rank);
    args(rank) = {buffer_->moe(rank),
                  tokens,
                  ArrayOf(in),
                  ArrayOf(ids),
                  ArrayOf(weights),
                  config_.fp8 || config_.format != SL_FP8_F32,
                  config_.format,
                  BlankArray<QuantizedPack>(in.size()),
                  style.reverses,
                  ArrayOf(Results(rank), style.skew),
                  BlankArray<char>(config_.max_tokens * RowBytes(), style.skew)};
  }

  // The bytes of a token's values and of its scales, as a GEMM must find them.
  std::pair<std::string, std::string> Payload(const Choice &choice) const {
    const Engine &sender = args(choice.source);
    size_t packs = sender.moe.sent_packs, elements = sl_elements(config_.type);
    if (!sender.quantizes) {
      std::vector<sl_pack> in =
          buffer_->Read(choice.source, sender.in + (choice.token * packs), packs);
      std::string all(reinterpret_cast<const char *>(in.data()), packs * sizeof(sl_pack));
      if (config_.value_bytes == 0) return {all.substr(0, RowBytes()), ""};
      return {all.substr(0, config_.value_bytes),
              all.substr(sender.moe.received.row_bytes, config_.scale_bytes)};
    }
    const std::array<size_t, 4> groups = {128, 128, 32, 16};
    std::string codes, scales;
    size_t first = 0;
    for (const QuantizedPack &pack :
         buffer_->Read(choice.source, sender.quantized + (choice.token * packs), packs)) {
      codes.append(reinterpret_cast<const char *>(pack.codes),
                   config_.format == SL_NVFP4 ? elements / 2 : elements);
      if (first % groups[config_.format] == 0) {
        scales.append(reinterpret_cast<const char *>(&pack.scale),
                      config_.format == SL_FP8_F32 ? 4 : 1);
      }
      first += elements;
    }
    scales.resize((scales.size() + 3) / 4 * 4);
    return {codes, scales};
  }

  void ExpectRow(int rank, const Choice &choice, size_t row) const {
    const sl_moe_received &got = buffer_->moe(rank).received;
    auto [values, scales] = Payload(choice);
    std::vector<char> found = buffer_->Read(rank, got.rows + (row * got.row_bytes), values.size());
    EXPECT_EQ(std::string(found.begin(), found.end()), values) << "row " << row;
    if (scales.empty()) return;

    size_t unit = std::array<size_t, 3>{1, 4, 128}[config_.scale_layout];
    size_t rows = (Rows() + unit - 1) / unit * unit, words = got.row_scales;
    std::vector<float> matrix =
        buffer_->Read(rank, got.scales + (row / Rows() * rows * words), rows * words);
    for (size_t word = 0; word < scales.size() / 4; word++) {
      const float &stored =
          matrix[ScaleIndex(config_.scale_layout, row % Rows(), word, rows, words)];
      EXPECT_EQ(std::string(reinterpret_cast<const char *>(&stored), 4), scales.substr(4 * word, 4))
          << "row " << row << ", word " << word;
    }
  }

  void ExpectReceived(int rank, const std::vector<int> &live) const {
    const sl_moe &moe = buffer_->moe(rank);
    std::vector<int> ids(Rows() * config_.top_k, -1);
    std::vector<float> weights(ids.size());
    std::vector<sl_u32> counts(moe.local_experts);
    for (auto [choice, row] : Received(rank, live)) {
      ids[(TokenRow(choice) * config_.top_k) + choice.k] = static_cast<int>(choice.id);
      weights[(TokenRow(choice) * config_.top_k) + choice.k] = choice.weight;
      counts[choice.id - moe.first_expert]++;
      ExpectRow(rank, choice, row);
    }
    EXPECT_EQ(buffer_->Read(rank, moe.received.topk_ids, ids.size()), ids);
    EXPECT_EQ(buffer_->Read(rank, moe.received.topk_weights, ids.size()), weights);
    EXPECT_EQ(buffer_->Read(rank, moe.received.counts, counts.size()), counts);
  }

  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override {
    testing::AssertionResult no_fault = KernelCall::RightOn(rank, live);
    if (!no_fault) return no_fault;
    ExpectReceived(rank, live);
    std::vector<char> want(config_.max_tokens * RowBytes(), Untouched<char>());
    for (size_t token = 0; token < args(rank).tokens; token++) {
      const Choice *choices = TokenOf(rank, token);
      for (size_t i = 0; i < config_.hidden; i++) {
        float sum =
            config_.returns == SL_PER_CHOICE ? Sum(choices, i, live) : SumByRank(choices, i, live);
        element_set(&want[token * RowBytes()], i, config_.type, sum);
      }
    }
    if (Read(rank, &Engine::out) == want) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "rank " << rank << " has a wrong output";
  }

  const TestMoe *buffer_;
  sl_moe_config config_;
  size_t seed_;
  std::vector<Choice> choices_;
  std::vector<Shape> finish_shapes_;
};

inline std::vector<sl_moe_config> Pairings(sl_moe_config config) {
  std::vector<sl_moe_config> all;
  for (sl_moe_layout layout : {SL_RANK_MAJOR, SL_EXPERT_MAJOR}) {
    for (sl_moe_returns returns : {SL_PER_CHOICE, SL_PER_RANK}) {
      config.layout = layout;
      config.returns = returns;
      all.push_back(config);
    }
  }
  return all;
}

inline std::string Describe(const sl_moe_config &config) {
  return (testing::Message() << Name(config.type) << ", layout " << config.layout << ", returns "
                             << config.returns << ", format " << config.format << ", scales "
                             << config.scale_layout)
      .GetString();
}

#endif
