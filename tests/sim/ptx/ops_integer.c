/* Integer arithmetic, logic and bit fields. */
#include "tests/sim/machine/machine.h"
#include "tests/sim/ptx/decode.h"

#define A extend(OPERAND(1), in->type)
#define B extend(OPERAND(2), in->type)
#define IS_SIGNED (in->type.kind == KIND_SIGNED)

#define DEFINE(name, result) \
  static void name(Thread *thread, const Instruction *in) { OPERAND(0) = (result); }

static bool less(uint64_t a, uint64_t b, Type type) { return ordinal(a, type) < ordinal(b, type); }

static uint64_t high_product(uint64_t a, uint64_t b, Type type) {
  __extension__ typedef unsigned __int128 Wide;
  Wide product = type.kind == KIND_SIGNED ? (Wide)(int64_t)a * (Wide)(int64_t)b : (Wide)a * b;
  return (uint64_t)(product >> type.bits);
}

/* PTX leaves division by zero unspecified, and does not trap. */
static uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
  if (b == 0) return UINT64_MAX;
  if (!is_signed) return a / b;
  return b == UINT64_MAX ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shift_right(uint64_t a, uint32_t count, bool is_signed) {
  if (is_signed) return (uint64_t)((int64_t)a >> (count < 63 ? count : 63));
  return count < 64 ? a >> count : 0;
}

static uint64_t low_ones(uint32_t count) { return count < 64 ? (1ULL << count) - 1 : UINT64_MAX; }

static uint64_t extract_field(uint64_t a, uint32_t start, uint32_t length, bool is_signed) {
  uint64_t field = shift_right(a, start, is_signed), mask = low_ones(length);
  bool negative = is_signed && (field & (mask ^ mask >> 1)) != 0;
  return negative ? field | ~mask : field & mask;
}

static uint64_t insert_field(uint64_t field, uint64_t base, uint32_t start, uint32_t length) {
  if (start >= 64) return base;
  uint64_t mask = low_ones(length) << start;
  return (base & ~mask) | (field << start & mask);
}

static uint64_t joined(uint64_t low, uint64_t high) { return high << 32 | (uint32_t)low; }

static uint64_t permute(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    uint64_t byte = bytes >> 8 * (selectors & 7) & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

static uint64_t look_up_table(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
  uint64_t result = 0;
  for (int row = 0; row < 8; row++) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

static uint64_t reverse(uint64_t a, int bits) {
  uint64_t result = 0;
  for (int i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
  return result;
}

/* The position of the highest bit that is not a sign, or all ones. */
static uint64_t highest_bit(uint64_t a, const Instruction *in) {
  if (IS_SIGNED && (int64_t)a < 0) a = ~a;
  if (a == 0) return UINT32_MAX;
  int position = 63 - __builtin_clzll(a);
  return (uint64_t)(in->variant ? in->type.bits - 1 - position : position);
}

/* The position of the count-th set bit from base on, downwards if count is negative. */
static uint64_t nth_set_bit(uint64_t mask, uint32_t base, int32_t count) {
  if (count == 0) return base < 32 && (mask >> base & 1) ? base : UINT32_MAX;
  int step = count > 0 ? 1 : -1;
  for (uint32_t position = base; position < 32; position += (uint32_t)step) {
    if (mask >> position & 1) count -= step;
    if (count == 0) return position;
  }
  return UINT32_MAX;
}

DEFINE(run_add, OPERAND(1) + OPERAND(2))
DEFINE(run_sub, OPERAND(1) - OPERAND(2))
DEFINE(run_mul, (A) * (B))
DEFINE(run_mad, (A) * (B) + OPERAND(3))
DEFINE(run_mul_high, high_product(A, B, in->type))
DEFINE(run_mad_high, high_product(A, B, in->type) + OPERAND(3))
DEFINE(run_div, quotient(A, B, IS_SIGNED))
DEFINE(run_rem, A - quotient(A, B, IS_SIGNED) * B)
DEFINE(run_min, OPERAND(2 - less(OPERAND(1), OPERAND(2), in->type)))
DEFINE(run_max, OPERAND(1 + less(OPERAND(1), OPERAND(2), in->type)))
DEFINE(run_neg, 0 - OPERAND(1))
DEFINE(run_abs, (int64_t)A < 0 ? 0 - A : A)
DEFINE(run_and, OPERAND(1) & OPERAND(2))
DEFINE(run_or, OPERAND(1) | OPERAND(2))
DEFINE(run_xor, OPERAND(1) ^ OPERAND(2))
DEFINE(run_not, ~OPERAND(1))
DEFINE(run_shl, (uint32_t)OPERAND(2) < 64 ? OPERAND(1) << (uint32_t)OPERAND(2) : 0)
DEFINE(run_shr, shift_right(A, (uint32_t)OPERAND(2), IS_SIGNED))
DEFINE(run_popc, (uint64_t)__builtin_popcountll(A))
DEFINE(run_clz, (uint64_t)(A == 0 ? in->type.bits : __builtin_clzll(A) - 64 + in->type.bits))
DEFINE(run_brev, reverse(A, in->type.bits))
DEFINE(run_bfind, highest_bit(A, in))
DEFINE(run_fns, nth_set_bit(A, (uint32_t)OPERAND(2), (int32_t)OPERAND(3)))
DEFINE(run_bfe, extract_field(A, OPERAND(2) & 0xFF, OPERAND(3) & 0xFF, IS_SIGNED))
DEFINE(run_bfi, insert_field(OPERAND(1), OPERAND(2), OPERAND(3) & 0xFF, OPERAND(4) & 0xFF))
DEFINE(run_prmt, permute(joined(OPERAND(1), OPERAND(2)), OPERAND(3)))
DEFINE(run_lop3, look_up_table(OPERAND(1), OPERAND(2), OPERAND(3), OPERAND(4)))

DEFINE(run_cnot, A == 0)
DEFINE(run_sad, OPERAND(3) + (less(A, B, in->type) ? B - A : A - B))

static void run_saturating(Thread *thread, const Instruction *in) {
  int64_t result = (int64_t)(in->variant ? A - B : A + B);
  if (result > INT32_MAX) result = INT32_MAX;
  OPERAND(0) = (uint64_t)(result < INT32_MIN ? INT32_MIN : result);
}

enum { CLAMP, WRAP };

static uint32_t bit_count(uint64_t operand, int mode) {
  uint32_t count = (uint32_t)operand;
  return mode == WRAP ? count % 32 : (count < 32 ? count : 32);
}

DEFINE(run_bmsk, low_ones(bit_count(OPERAND(2), in->variant)) << bit_count(OPERAND(1), in->variant))
DEFINE(run_szext, extract_field(A, 0, bit_count(OPERAND(2), in->variant), IS_SIGNED))

static void run_shf(Thread *thread, const Instruction *in) {
  uint32_t count = bit_count(OPERAND(3), in->variant);
  uint64_t both = joined(OPERAND(1), OPERAND(2));
  OPERAND(0) = in->operation ? both >> count : both << count >> 32;
}

/* Opcodes with a type and no other modifier: name and number of operands. */
// clang-format off
#define PLAIN_OPCODES(X)                                                                   \
  X(sad, 4) X(cnot, 2) X(div, 3) X(rem, 3) X(min, 3) X(max, 3) X(neg, 2) X(abs, 2)         \
  X(and, 3) X(or, 3) X(xor, 3) X(not, 2) X(shl, 3) X(shr, 3) X(popc, 2) X(clz, 2)          \
  X(brev, 2) X(bfe, 4) X(bfi, 5) X(prmt, 4) X(lop3, 5) X(fns, 4)
// clang-format on

static void decode_as(Decoder *d, Execute *execute, int operands) {
  d->in->type = take_type(d);
  d->in->execute = execute;
  expect_operands(d, operands);
  if (d->in->inverted != 0) decode_reject(d, "unsupported operands");
}

#define DECODER(name, operands) \
  static void decode_##name(Decoder *d) { decode_as(d, run_##name, operands); }
PLAIN_OPCODES(DECODER)

enum { ADD, SUB, MUL, MAD, MASK, EXTEND };

static void decode_sum(Decoder *d) {
  d->in->variant = d->entry->operation == SUB;
  if (has_modifier(d, "cc")) {
    decode_with_carry(d);
  } else if (take(d, "sat")) {
    decode_as(d, run_saturating, 3);
  } else {
    decode_as(d, d->entry->operation == SUB ? run_sub : run_add, 3);
  }
}

/* .wide needs no code of its own: the inputs are extended, and the result keeps every bit. */
static void decode_product(Decoder *d) {
  if (d->entry->operation == MAD && has_modifier(d, "cc")) {
    decode_with_carry(d);
    return;
  }
  int half = take_one_of(d, "hi lo wide");
  if (half < 0) decode_reject(d, "missing .lo, .hi or .wide");
  if (d->entry->operation == MUL) {
    decode_as(d, half == 0 ? run_mul_high : run_mul, 3);
  } else {
    decode_as(d, half == 0 ? run_mad_high : run_mad, 4);
  }
}

static void decode_shf(Decoder *d) {
  d->in->operation = take_one_of(d, "l r") == 1;
  d->in->variant = take_one_of(d, "clamp wrap") == 1;
  decode_as(d, run_shf, 4);
}

static void decode_field(Decoder *d) {
  d->in->variant = take_one_of(d, "clamp wrap") == WRAP;
  decode_as(d, d->entry->operation == MASK ? run_bmsk : run_szext, 3);
}

static void decode_bfind(Decoder *d) {
  d->in->variant = take(d, "shiftamt");
  decode_as(d, run_bfind, 2);
}

#define ENTRY(name, operands) {#name, decode_##name, 0, FOR_INTEGERS},
const Opcode integer_opcodes[] = {
    {"mul", decode_product, MUL, FOR_INTEGERS},
    {"mad", decode_product, MAD, FOR_INTEGERS},
    {"add", decode_sum, ADD, FOR_INTEGERS},
    {"sub", decode_sum, SUB, FOR_INTEGERS},
    {"bmsk", decode_field, MASK, FOR_INTEGERS},
    {"szext", decode_field, EXTEND, FOR_INTEGERS},
    {"shf", decode_shf, 0, FOR_INTEGERS},
    {"bfind", decode_bfind, 0, FOR_INTEGERS},
    PLAIN_OPCODES(ENTRY){0},
};
