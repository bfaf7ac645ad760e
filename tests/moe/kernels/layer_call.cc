#include "tests/moe/kernels/layer_call.h"

#include <cmath>

#include "samples/cli/lib/convert.h"
#include "samples/cli/moe/reference.h"
#include "tests/support/e4m3_reference.h"

namespace {

constexpr size_t kGroup = 128;

size_t Groups(const sl_moe_config &config) { return (config.hidden + kGroup - 1) / kGroup; }

size_t ResultBytes(const sl_moe_config &config) {
  return size_t{config.hidden} * sl_type_bytes(config.type);
}

void Fill(const sl_moe_config &config, size_t seed, Tokens &tokens) {
  for (size_t i = 0; i < size_t{tokens.count} * config.hidden; i++) {
    if (config.fp8) {
      tokens.rows[i] = static_cast<char>(Hash(seed, i) % 0x70 | (Hash(seed, i, 1) & 0x80));
    } else {
      element_set(tokens.rows.data(), i, config.type, Ordinary(Hash(seed, i)));
    }
  }
  for (size_t i = 0; i < tokens.count * Groups(config); i++) {
    tokens.scales[i] = Ordinary(Hash(seed, i, 2)) / 64;
  }
  for (size_t i = 0; i < size_t{tokens.count} * config.top_k; i++) {
    bool skipped = Hash(seed, i, 3) % 8 == 0;
    tokens.ids[i] = skipped ? -1 : static_cast<int>(Hash(seed, i, 4) % config.experts);
    if (!skipped) tokens.weights[i] = Ordinary(Hash(seed, i, 5)) / 64;
  }
}

// Value i of a token as its experts see it.
float Seen(const sl_moe_config &config, const Tokens &tokens, size_t token, size_t i) {
  size_t at = (token * config.hidden) + i;
  if (!config.fp8) return element_get(tokens.rows.data(), at, config.type);
  return Decode(tokens.rows[at]) * tokens.scales[(token * Groups(config)) + (i / kGroup)];
}

}  // namespace

std::vector<Tokens> FreshTokens(const sl_moe_config &config, const std::vector<sl_u32> &counts) {
  static size_t seed = 0;
  size_t rows = config.max_tokens;
  size_t row_bytes = config.fp8 ? config.hidden : ResultBytes(config);
  std::vector<Tokens> all;
  for (sl_u32 count : counts) {
    all.push_back({count, std::vector<char>(rows * row_bytes, '\xFF'),
                   std::vector<float>(rows * Groups(config), kNaN),
                   std::vector<int>(rows * config.top_k, 0),
                   std::vector<float>(rows * config.top_k, kNaN)});
    Fill(config, ++seed, all.back());
  }
  return all;
}

std::vector<Tokens> FreshTokens(const sl_moe_config &config, const std::vector<sl_u32> &counts,
                                const std::vector<int> &ids) {
  std::vector<Tokens> all = FreshTokens(config, counts);
  for (Tokens &tokens : all) {
    for (size_t i = 0; i < size_t{tokens.count} * config.top_k; i++) {
      tokens.ids[i] = ids[i % ids.size()];
      if (std::isnan(tokens.weights[i])) tokens.weights[i] = 0.25F;
    }
  }
  return all;
}

int RankOfExpert(int expert, sl_u32 experts, int ranks) {
  int rank = 0;
  for (int left = static_cast<int>(experts); rank < ranks; rank++) {
    int share = (left + ranks - rank - 1) / (ranks - rank);
    if (expert >= 0 && expert < share) return rank;
    expert -= share;
    left -= share;
    if (expert < 0) break;
  }
  return -1;
}

LayerCall::LayerCall(const TestMoe &buffer, std::vector<Tokens> tokens, Manner manner)
    : KernelCall(buffer, LayerKernel()),
      buffer_(&buffer),
      tokens_(std::move(tokens)),
      manner_(std::move(manner)) {
  const sl_moe_config &config = buffer.config();
  for (int rank = 0; rank < buffer.ranks(); rank++) {
    const Tokens &mine = tokens_.at(rank);
    Prepare(rank, manner_.blocks, manner_.threads);
    Layer &layer = args(rank);
    char *in = ArrayOf(mine.rows, manner_.skew);
    layer.moe = buffer.moe(rank);
    layer.tokens = ArrayOf(std::vector{mine.count});
    layer.in = in;
    layer.scales = ArrayOf(mine.scales);
    layer.ids = ArrayOf(mine.ids);
    layer.weights = ArrayOf(mine.weights);
    layer.out = manner_.in_place
                    ? in
                    : BlankArray<char>(config.max_tokens * ResultBytes(config), manner_.skew);
    layer.status = BlankArray<sl_status>(size_t{config.max_tokens} * layer.moe.packs);
    layer.dependent = manner_.dependent;
  }
}

void LayerCall::LaunchSteps(int rank, const Kernels &kernels, cudaStream_t stream) const {
  Layer layer = args(rank);
  for (unsigned steps : kernels) {
    layer.steps = steps;
    LaunchWith(rank, layer, stream, manner_.dependent);
  }
}

void LayerCall::LaunchOn(const std::vector<int> &ranks) const {
  for (unsigned steps : manner_.kernels) {
    for (int rank : ranks) LaunchSteps(rank, {steps});
  }
}

testing::AssertionResult LayerCall::Run() const {
  RunAll();
  return Right();
}

std::vector<float> LayerCall::Output(int rank) const {
  std::vector<char> bytes = Read(rank, &Layer::out);
  std::vector<float> values(size_t{tokens_[rank].count} * buffer_->config().hidden);
  for (size_t i = 0; i < values.size(); i++) {
    values[i] = element_get(bytes.data(), i, buffer_->config().type);
  }
  return values;
}

std::vector<sl_status> LayerCall::Statuses(int rank) const {
  std::vector<sl_status> statuses = Read(rank, &Layer::status);
  statuses.resize(std::min(statuses.size(), size_t{tokens_[rank].count} * args(rank).moe.packs));
  return statuses;
}

std::vector<char> LayerCall::Expected(int rank, size_t token, const std::vector<int> &live) const {
  const sl_moe_config &config = buffer_->config();
  const Tokens &mine = tokens_[rank];
  std::vector<float> seen(config.hidden);
  for (size_t i = 0; i < seen.size(); i++) seen[i] = Seen(config, mine, token, i);
  std::vector<int> ids(config.top_k);
  for (size_t k = 0; k < ids.size(); k++) {
    int id = mine.ids[(token * config.top_k) + k];
    int owner = RankOfExpert(id, config.experts, args(rank).moe.ranks);
    ids[k] = std::find(live.begin(), live.end(), owner) == live.end() ? -1 : id;
  }
  std::vector<char> row(ResultBytes(config));
  moe_reference(&config, args(rank).moe.ranks, args(rank).moe.nodes, rank, seen.data(), ids.data(),
                &mine.weights[token * config.top_k], row.data());
  return row;
}

testing::AssertionResult LayerCall::SuccessesAreRight(int rank,
                                                      const std::vector<int> &live) const {
  const sl_moe_config &config = buffer_->config();
  std::vector<sl_status> statuses = Statuses(rank);
  std::vector<char> out = Read(rank, &Layer::out);
  size_t packs = args(rank).moe.packs;
  size_t used = statuses.size() / packs;
  for (size_t token = 0; token < used; token++) {
    std::vector<char> want = Expected(rank, token, live);
    for (size_t i = 0; i < config.hidden; i++) {
      if (statuses[(token * packs) + (i / sl_elements(config.type))] != SL_OK) continue;
      testing::AssertionResult same =
          SameFloat(element_get(out.data(), (token * config.hidden) + i, config.type),
                    element_get(want.data(), i, config.type));
      if (!same) return same << " on rank " << rank << ", token " << token << ", value " << i;
    }
  }
  auto unused = static_cast<char>(manner_.in_place ? 0xFF : kUntouchedByte);
  for (size_t i = used * ResultBytes(config); i < out.size(); i++) {
    if (out[i] != unused) return testing::AssertionFailure() << "wrote an unused row on " << rank;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult LayerCall::RightOn(int rank, const std::vector<int> &live) const {
  testing::AssertionResult no_fault = KernelCall::RightOn(rank, live);
  if (!no_fault) return no_fault;
  for (sl_status status : Statuses(rank)) {
    if (status != SL_OK) return testing::AssertionFailure() << "a pack has the status " << status;
  }
  return SuccessesAreRight(rank, live);
}
