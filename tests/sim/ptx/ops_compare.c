/* Comparison and selection. */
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

static void run_setp(Thread *thread, const Instruction *in) {
  int first = in->results;
  bool holds = (outcome(OPERAND(first), OPERAND(first + 1), in) & in->operation) != 0;
  bool other = in->variant != ALONE && predicate(thread, in, first + 2);
  OPERAND(0) = combine(holds, other, in->variant);
  if (in->results == 2) OPERAND(1) = combine(!holds, other, in->variant);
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
  in->type = take_type(d);
  in->results = (uint8_t)d->group_size[0];
  bool plain = !is_float(in->type) && in->variant == ALONE && in->results == 1;
  in->execute = plain ? run_plain_integer_setp : run_setp;
  if (outcomes == 0 || in->type.lanes != 1 || in->results > 2 ||
      in->operand_count != in->results + 2 + (in->variant != ALONE)) {
    decode_reject(d, "unsupported comparison");
  }
}

static void decode_selp(Decoder *d) {
  d->in->type = take_type(d);
  d->in->execute = run_selp;
  expect_operands(d, 4);
}

const Opcode compare_opcodes[] = {{"setp", decode_setp, 0, 0}, {"selp", decode_selp, 0, 0}, {0}};
