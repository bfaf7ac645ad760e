/* Moves between registers, and conversions between types. */
#include <math.h>

#include "tests/sim/machine/machine.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/floats.h"

enum { AS_IS, TO_NEAREST, TO_ZERO, DOWN, UP }; /* rounding to a whole number */

static void run_mov(Thread *thread, const Instruction *in) { OPERAND(0) = OPERAND(1); }

/* All clocks count virtual nanoseconds. */
static void run_read_clock(Thread *thread, const Instruction *in) {
  OPERAND(0) = machine.now >> in->variant;
  thread_read_clock(thread, in);
}

static void run_pack(Thread *thread, const Instruction *in) {
  int bits = in->type.bits / in->width;
  uint64_t whole = 0;
  for (int k = in->width; k > 0; k--) whole = whole << bits | (OPERAND(k) & ((1ULL << bits) - 1));
  OPERAND(0) = whole;
}

static void run_unpack(Thread *thread, const Instruction *in) {
  uint64_t whole = OPERAND(in->width);
  for (int k = 0; k < in->width; k++) OPERAND(k) = whole >> k * (in->type.bits / in->width);
}

/* A register of 128 bits is two operands. */
static void run_mov_pair(Thread *thread, const Instruction *in) {
  OPERAND(0) = OPERAND(2);
  OPERAND(1) = OPERAND(3);
}

static void decode_mov(Decoder *d) {
  Instruction *in = d->in;
  if (take(d, "b128")) {
    if (in->operand_count != 4 || d->group_size[0] != 2) decode_reject(d, "unsupported operands");
    in->results = 2;
    in->execute = run_mov_pair;
    return;
  }
  in->type = take_type(d);
  if (in->operand_count == 2) {
    expect_operands(d, 2);
    in->execute = d->reads_clock ? run_read_clock : run_mov;
    machine.has_timers |= d->reads_clock;
    d->reads_clock = false;
    return;
  }
  in->width = (uint8_t)(in->operand_count - 1);
  in->results = (uint8_t)d->group_size[0];
  in->execute = in->results == 1 ? run_pack : run_unpack;
  if (d->group_count != 2 || (in->width != 2 && in->width != 4) ||
      (in->results != 1 && in->results != in->width)) {
    decode_reject(d, "unsupported operands");
  }
}

/* A long double holds every 64-bit integer and every double. */
static long double number(uint64_t bits, const Instruction *in) {
  Type type = in->source_type;
  if (is_float(type)) return float_value(bits, type, in->flush && type.bits == 32);
  if (type.kind == KIND_SIGNED) return (int64_t)extend(bits, type);
  return extend(bits, type);
}

static long double rounded(long double value, int how) {
  if (how == TO_NEAREST) return nearbyintl(value);
  if (how == TO_ZERO) return truncl(value);
  if (how == DOWN) return floorl(value);
  return how == UP ? ceill(value) : value;
}

static void run_resize(Thread *thread, const Instruction *in) {
  OPERAND(0) = extend(extend(OPERAND(1), in->source_type), in->type);
}

static void run_clamp_to_integer(Thread *thread, const Instruction *in) {
  long double value = rounded(number(OPERAND(1), in), in->variant);
  bool is_signed = in->type.kind == KIND_SIGNED;
  long double end = ldexpl(1, in->type.bits - is_signed);
  if (isnan(value)) {
    bool wide = in->type.bits == 64 || in->source_type.bits == 64;
    OPERAND(0) = extend(wide ? 1ULL << (in->type.bits - 1) : 0, in->type);
    return;
  }
  value = fminl(fmaxl(value, is_signed ? -end : 0), end - 1);
  OPERAND(0) = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
}

/* A packed result takes its high element from the first input. */
__attribute__((flatten)) static void run_to_float(Thread *thread, const Instruction *in) {
  uint64_t result = 0;
  for (int k = 1; k < in->operand_count; k++) {
    long double exact = rounded(number(OPERAND(k), in), in->variant);
    if (in->saturate) exact = float_saturate((double)exact);
    bool flush = in->flush && in->type.bits == 32;
    if (in->relu) exact = float_relu((double)exact);
    uint64_t bits = float_bits_rounded(exact, in->type, (Rounding)in->rounding, flush);
    result = result << 16 | (bits - (in->finite && isinf(float_value(bits, in->type, false))));
  }
  OPERAND(0) = result;
}

static void run_to_fp8(Thread *thread, const Instruction *in) {
  bool packed = in->type.lanes == 2;
  double high = float_value(packed ? OPERAND(1) >> 16 : OPERAND(1), in->type, false);
  double low = float_value(OPERAND(packed ? 1 : 2), in->type, false);
  OPERAND(0) = fp8_bits(high, (Fp8)in->variant) << 8 | fp8_bits(low, (Fp8)in->variant);
}

static void run_from_fp8(Thread *thread, const Instruction *in) {
  double high = fp8_value(OPERAND(1) >> 8, (Fp8)in->variant);
  double low = fp8_value(OPERAND(1), (Fp8)in->variant);
  OPERAND(0) = float_bits(high, in->type, false) << 16 | float_bits(low, in->type, false);
}

/* type is the wider of the two. Only a narrowing has .satfinite, and it must. */
static void decode_fp8(Decoder *d, Fp8 format) {
  Instruction *in = d->in;
  bool narrows = take(d, "satfinite");
  take(d, "rn");
  in->variant = (uint8_t)format;
  in->type = take_type(d);
  in->execute = narrows ? run_to_fp8 : run_from_fp8;
  bool from_f32 = narrows && in->type.bits == 32;
  if (in->type.kind != KIND_FLOAT || (in->type.lanes != 2 && !from_f32)) {
    decode_reject(d, "unsupported type");
  }
  expect_operands(d, from_f32 ? 3 : 2);
}

/* Two saturated integers, below what a third operand gives. */
static void run_pack_saturated(Thread *thread, const Instruction *in) {
  int bits = in->type.bits;
  int64_t least = in->type.kind == KIND_SIGNED ? -(INT64_C(1) << (bits - 1)) : 0;
  int64_t most = least + (INT64_C(1) << bits) - 1;
  uint64_t result = in->operand_count == 4 ? OPERAND(3) : 0;
  for (int k = 1; k <= 2; k++) {
    int64_t value = (int32_t)OPERAND(k);
    if (value < least) value = least;
    result = result << bits | ((uint64_t)(value > most ? most : value) & ((1ULL << bits) - 1));
  }
  OPERAND(0) = result;
}

static void decode_pack(Decoder *d) {
  d->in->type = take_type(d);
  d->in->execute = run_pack_saturated;
  if (d->in->type.bits > 16 || !take(d, "sat") || !take(d, "s32")) {
    decode_reject(d, "unsupported type");
  }
  expect_operands(d, 3 + take(d, "b32"));
}

static void decode_cvt(Decoder *d) {
  Instruction *in = d->in;
  if (take(d, "pack")) {
    decode_pack(d);
    return;
  }
  int fp8 = take_one_of(d, "e5m2x2 e4m3x2");
  if (fp8 >= 0) {
    decode_fp8(d, (Fp8)(E5M2 + fp8));
    return;
  }
  in->type = take_type(d);
  in->source_type = take_type(d);
  in->variant = (uint8_t)(1 + take_one_of(d, "rni rzi rmi rpi"));
  in->flush = take(d, "ftz");
  in->saturate = take(d, "sat");
  expect_operands(d, 1 + in->type.lanes);
  if (in->source_type.lanes != 1) decode_reject(d, "unsupported source type");
  if (is_float(in->type)) {
    take_rounding(d);
    in->relu = take(d, "relu");
    in->finite = take(d, "satfinite");
    in->execute = run_to_float;
  } else {
    in->execute = is_float(in->source_type) || in->saturate ? run_clamp_to_integer : run_resize;
  }
}

const Opcode convert_opcodes[] = {{"mov", decode_mov, 0, 0}, {"cvt", decode_cvt, 0, 0}, {0}};
