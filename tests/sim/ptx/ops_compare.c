/* Comparison and selection. */
#include <math.h>

#include "tests/sim/machine/machine.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/floats.h"

/* A comparison is the set of outcomes for which it holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { ALONE, WITH_AND, WITH_OR, WITH_XOR };

static int integer_outcome(uint64_t a, uint64_t b, Type type) {
  a = ordinal(a, type);
  b = ordinal(b, type);
  return LESS << ((a >= b) + (a > b));
}

static int outcome(uint64_t a, uint64_t b, const Instruction *in) {
  if (is_float(in->type)) {
    double x = float_value(a, in->type, in->flush), y = float_value(b, in->type, in->flush);
    if (x == y) return EQUAL;
    if (x < y) return LESS;
    return x > y ? GREATER : UNORDERED;
  }
  return integer_outcome(a, b, in->type);
}

static bool combine(bool holds, bool other, int how) {
  if (how == WITH_AND) return holds && other;
  return how == WITH_OR ? holds || other : holds != other;
}

/* The comparison of one element, or its opposite, combined with the last operand. */
static bool compare(const Thread *thread, const Instruction *in, int element, bool opposite) {
  int first = in->results, shift = 16 * element;
  bool holds = outcome(OPERAND(first) >> shift, OPERAND(first + 1) >> shift, in) & in->operation;
  bool other = in->variant != ALONE && predicate(thread, in, first + 2);
  return combine(holds != opposite, other, in->variant);
}

/* A second result is for the high element of a pair, or else the opposite of the first. */
static void run_setp(Thread *thread, const Instruction *in) {
  bool first = compare(thread, in, 0, false), packed = in->type.lanes == 2;
  if (in->results == 2) OPERAND(1) = compare(thread, in, packed ? 1 : 0, !packed);
  OPERAND(0) = first;
}

/* Here source_type is the result's. */
static void run_set(Thread *thread, const Instruction *in) {
  uint64_t truth = in->type.lanes == 2 ? 0xFFFF : UINT64_MAX, result = 0;
  if (is_float(in->source_type)) truth = float_bits(1, in->source_type, false);
  for (int element = 0; element < in->type.lanes; element++) {
    if (compare(thread, in, element, false)) result |= truth << 16 * element;
  }
  OPERAND(0) = result;
}

static void run_slct(Thread *thread, const Instruction *in) {
  OPERAND(0) = OPERAND(outcome(OPERAND(3), 0, in) & (EQUAL | GREATER) ? 1 : 2);
}

/* Zero counts as normal. */
static void run_testp(Thread *thread, const Instruction *in) {
  double value = float_value(OPERAND(1), in->type, false);
  bool subnormal = isfinite(value) && value != float_value(OPERAND(1), in->type, true);
  const bool answers[] = {
      isfinite(value), isinf(value), !isnan(value), isnan(value), isfinite(value) && !subnormal,
      subnormal};
  OPERAND(0) = answers[in->operation];
}

static void run_plain_integer_setp(Thread *thread, const Instruction *in) {
  OPERAND(0) = (integer_outcome(OPERAND(1), OPERAND(2), in->type) & in->operation) != 0;
}

static void run_selp(Thread *thread, const Instruction *in) {
  OPERAND(0) = OPERAND(2 - predicate(thread, in, 3));
}

static void decode_setp(Decoder *d) {
  Instruction *in = d->in;
  int outcomes = 1 + take_one_of(d, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
  if (outcomes == 0) {
    static const int unsigned_forms[] = {0, LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    outcomes = unsigned_forms[1 + take_one_of(d, "lo ls hi hs")];
  }
  in->operation = (uint8_t)outcomes;
  in->variant = (uint8_t)(1 + take_one_of(d, "and or xor"));
  in->flush = take(d, "ftz");
  bool sets = token_is(d->opcode, "set");
  if (sets) in->source_type = take_type(d);
  in->type = take_type(d);
  in->results = (uint8_t)d->group_size[0];
  bool plain = !is_float(in->type) && in->variant == ALONE && in->results == 1;
  in->execute = plain ? run_plain_integer_setp : run_setp;
  if (sets) in->execute = run_set;
  if (outcomes == 0 || in->results > 2 - sets ||
      in->operand_count != in->results + 2 + (in->variant != ALONE)) {
    decode_reject(d, "unsupported comparison");
  }
}

static void decode_selp(Decoder *d) {
  d->in->type = take_type(d);
  d->in->execute = run_selp;
  expect_operands(d, 4);
}

static void decode_slct(Decoder *d) {
  take_type(d);
  d->in->type = take_type(d);
  d->in->flush = take(d, "ftz");
  d->in->execute = run_slct;
  expect_operands(d, 4);
}

static void decode_testp(Decoder *d) {
  int test = take_one_of(d, "finite infinite number notanumber normal subnormal");
  if (test < 0) decode_reject(d, "unsupported comparison");
  d->in->operation = (uint8_t)test;
  d->in->type = take_type(d);
  d->in->execute = run_testp;
  expect_operands(d, 2);
}

const Opcode compare_opcodes[] = {
    {"setp", decode_setp, 0, 0},
    {"set", decode_setp, 0, 0},
    {"selp", decode_selp, 0, 0},
    {"slct", decode_slct, 0, 0},
    {"testp", decode_testp, 0, FOR_FLOATS},
    {0},
};
