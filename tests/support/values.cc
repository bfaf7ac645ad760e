#include "tests/support/values.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "samples/cli/lib/convert.h"

std::string Name(sl_type type) {
  if (type == SL_F32) return "F32";
  return type == SL_F16 ? "F16" : "Bf16";
}

std::string Name(sl_wire wire) { return std::array{"Sentinel", "Ll", "Counted", "Ll8"}[wire]; }

sl_u32 Bits(float value) {
  sl_u32 bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

float FromBits(sl_u32 bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

testing::AssertionResult SameFloat(float got, float want) {
  if (Bits(got) == Bits(want) || (std::isnan(got) && std::isnan(want))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << got << ", want " << want;
}

testing::AssertionResult SameElements(const sl_pack &got, const sl_pack &want, sl_type type) {
  for (int e = 0; e < sl_elements(type); e++) {
    testing::AssertionResult same = SameFloat(Element(got, e, type), Element(want, e, type));
    if (!same) return same << " in element " << e;
  }
  return testing::AssertionSuccess();
}

sl_u32 Hash(size_t a, size_t b, size_t c, size_t d) {
  sl_u64 state = 0;
  for (size_t part : {a, b, c, d}) {
    state = (state + part + 1) * 0x9E3779B97F4A7C15ULL;
    state ^= state >> 29;
  }
  return static_cast<sl_u32>((state * 0x9E3779B97F4A7C15ULL) >> 32);
}

float Ordinary(sl_u32 hash) { return std::ldexp(static_cast<float>(static_cast<int>(hash)), -28); }

sl_pack PackOf(const std::vector<float> &values, sl_type type) {
  sl_pack pack = {};
  for (int e = 0; e < sl_elements(type); e++) SetElement(pack, e, type, values[e % values.size()]);
  return pack;
}

sl_pack OrdinaryPack(sl_u32 seed, sl_type type) {
  sl_pack pack = {};
  for (int e = 0; e < sl_elements(type); e++) SetElement(pack, e, type, Ordinary(Hash(seed, e)));
  return pack;
}

float Element(const sl_pack &pack, int e, sl_type type) { return element_get(&pack, e, type); }

void SetElement(sl_pack &pack, int e, sl_type type, float value) {
  element_set(&pack, e, type, value);
}

sl_u32 ElementBits(const sl_pack &pack, int e, sl_type type) {
  return type == SL_F32 ? pack.word[e] : pack.word[e / 2] >> (e % 2 * 16) & 0xFFFF;
}

void SetElementBits(sl_pack &pack, int e, sl_type type, sl_u32 bits) {
  size_t bytes = sl_type_bytes(type);
  std::memcpy(reinterpret_cast<char *>(&pack) + (e * bytes), &bits, bytes);
}

std::vector<sl_pack> EveryHalfPattern() {
  std::vector<sl_pack> packs(0x10000 / 8);
  for (int bits = 0; bits < 0x10000; bits++)
    SetElementBits(packs[bits / 8], bits % 8, SL_F16, bits);
  return packs;
}

sl_ranks SetOf(const std::vector<int> &ranks) {
  sl_ranks set = {};
  for (int rank : ranks) set.word[rank / 64] |= 1ULL << (rank % 64);
  return set;
}

std::vector<int> Members(const sl_ranks &set) {
  std::vector<int> ranks;
  for (int rank = 0; rank < SL_MAX_RANKS; rank++) {
    if (Contains(set, rank)) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> FirstRanks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

bool Contains(const sl_ranks &set, int rank) {
  return (set.word[rank / 64] >> (rank % 64) & 1) != 0;
}

bool operator==(const sl_pack &a, const sl_pack &b) {
  return std::memcmp(a.word, b.word, sizeof a.word) == 0;
}

std::ostream &operator<<(std::ostream &out, const sl_pack &pack) {
  out << std::hex << '{';
  for (sl_u32 word : pack.word) out << ' ' << word;
  return out << " }" << std::dec;
}
