/* Integer arithmetic with a carry, and on the bytes or halves of a register. */
#include "tests/sim/machine/machine.h"
#include "tests/sim/ptx/decode.h"

__extension__ typedef __int128 Wide;
__extension__ typedef unsigned __int128 UnsignedWide;

enum { ADD, SUB, MAD_HIGH, MAD_LOW };
enum { CARRY_OUT = 1, CARRY_IN = 2 };

static Wide widened(uint64_t value, Type type) {
  value = extend(value, type);
  return type.kind == KIND_SIGNED ? (Wide)(int64_t)value : (Wide)value;
}

static void run_with_carry(Thread *thread, const Instruction *in) {
  Type bits = {KIND_UNSIGNED, in->type.bits, 1};
  uint64_t a = OPERAND(1);
  if (in->operation >= MAD_HIGH) {
    UnsignedWide product = (UnsignedWide)widened(a, in->type) * widened(OPERAND(2), in->type);
    a = (uint64_t)(in->operation == MAD_HIGH ? product >> bits.bits : product);
  }
  Wide b = widened(OPERAND(in->operand_count - 1), bits);
  b += (in->variant & CARRY_IN) && thread->carry;
  Wide result = widened(a, bits) + (in->operation == SUB ? -b : b);
  if (in->variant & CARRY_OUT) thread->carry = result >> bits.bits != 0;
  OPERAND(0) = (uint64_t)result;
}

void decode_with_carry(Decoder *d) {
  Instruction *in = d->in;
  bool multiplies = d->opcode.text[0] == 'm';
  in->operation = d->opcode.text[0] == 's' ? SUB : ADD;
  if (multiplies) in->operation = take_one_of(d, "hi lo") == 0 ? MAD_HIGH : MAD_LOW;
  in->variant = (uint8_t)(take(d, "cc") * CARRY_OUT | (d->opcode.length == 4) * CARRY_IN);
  in->type = take_type(d);
  in->execute = run_with_carry;
  expect_operands(d, 3 + multiplies);
}

/* dp4a and dp2a. variant is the first byte of b that is used. */
static void run_dot(Thread *thread, const Instruction *in) {
  uint64_t sum = OPERAND(3);
  for (int i = 0; i < in->width; i++) {
    sum += extend(OPERAND(1) >> in->type.bits * i, in->type) *
           extend(OPERAND(2) >> 8 * (in->variant + i), in->source_type);
  }
  OPERAND(0) = sum;
}

static void decode_dot(Decoder *d) {
  Instruction *in = d->in;
  in->width = in->operation;
  if (in->width == 2) in->variant = take_one_of(d, "lo hi") == 1 ? 2 : 0;
  in->type = (Type){take_type(d).kind, (uint8_t)(32 / in->width), 1};
  in->source_type = (Type){take_type(d).kind, 8, 1};
  in->execute = run_dot;
  expect_operands(d, 4);
}

static void run_product24(Thread *thread, const Instruction *in) {
  uint64_t product = extend(OPERAND(1), in->type) * extend(OPERAND(2), in->type);
  OPERAND(0) = (product >> in->variant) + (in->operand_count == 4 ? OPERAND(3) : 0);
}

static void decode_product24(Decoder *d) {
  d->in->variant = take_one_of(d, "lo hi") == 1 ? 16 : 0;
  d->in->type = (Type){take_type(d).kind, 24, 1};
  d->in->execute = run_product24;
  expect_operands(d, d->in->operation);
}

const Opcode multiword_opcodes[] = {
    {"addc", decode_with_carry, 0, FOR_INTEGERS}, {"subc", decode_with_carry, 0, FOR_INTEGERS},
    {"madc", decode_with_carry, 0, FOR_INTEGERS}, {"dp4a", decode_dot, 4, FOR_INTEGERS},
    {"dp2a", decode_dot, 2, FOR_INTEGERS},        {"mul24", decode_product24, 3, FOR_INTEGERS},
    {"mad24", decode_product24, 4, FOR_INTEGERS}, {0},
};
