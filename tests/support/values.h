// Packs, masks and rank sets on the host, and how tests compare and print them.
#ifndef TESTS_SUPPORT_VALUES_H
#define TESTS_SUPPORT_VALUES_H

#include <gtest/gtest.h>
#include <sluice/types.h>

#include <array>
#include <cstdint>
#include <limits>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>

using Bytes = std::vector<unsigned char>;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr std::array<sl_type, 3> kTypes = {SL_F32, SL_F16, SL_BF16};

std::string Name(sl_type type);
std::string Name(sl_wire wire);
inline std::string Name(int number) { return std::to_string(number); }

// Names a test after its parameters, in their order. The runs in BUILD.bazel select by these names.
struct ByName {
  template <class Param>
  std::string operator()(const testing::TestParamInfo<Param> &info) const {
    return std::apply([](auto... part) { return (Name(part) + ...); }, std::tuple(info.param));
  }
};

sl_u32 Bits(float value);
float FromBits(sl_u32 bits);

// Equal bits, or both NaN.
testing::AssertionResult SameFloat(float got, float want);

// The same for every element.
testing::AssertionResult SameElements(const sl_pack &got, const sl_pack &want, sl_type type);

// A well-mixed function of its arguments, for data that differs wherever it could be confused.
sl_u32 Hash(size_t a, size_t b = 0, size_t c = 0, size_t d = 0);

// A number between -8 and 8 that needs all of a float's significand.
float Ordinary(sl_u32 hash);

// The values, repeated until the pack is full, each rounded to type.
sl_pack PackOf(const std::vector<float> &values, sl_type type);
sl_pack OrdinaryPack(sl_u32 seed, sl_type type);

float Element(const sl_pack &pack, int e, sl_type type);
void SetElement(sl_pack &pack, int e, sl_type type, float value);
sl_u32 ElementBits(const sl_pack &pack, int e, sl_type type);
void SetElementBits(sl_pack &pack, int e, sl_type type, sl_u32 bits);

// Every 16-bit pattern, in rising order.
std::vector<sl_pack> EveryHalfPattern();

// Tests pass masks as bits: bit e selects element e.
inline bool Selects(sl_u32 mask, int e) { return (mask >> e & 1) != 0; }
inline sl_u32 FullMask(sl_type type) { return (1U << sl_elements(type)) - 1; }

// Rank sets, made and read without the kit.
sl_ranks SetOf(const std::vector<int> &ranks);
std::vector<int> Members(const sl_ranks &set);
std::vector<int> FirstRanks(int count);
bool Contains(const sl_ranks &set, int rank);

bool operator==(const sl_pack &a, const sl_pack &b);
std::ostream &operator<<(std::ostream &out, const sl_pack &pack);

#endif
