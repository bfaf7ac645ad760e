/* Floating-point arithmetic. An approximate instruction gives the exact result.
 *
 * A double has more than twice the precision of the narrower formats, so computing in it and
 * rounding again is exact for all but the fused multiply-add. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "tests/sim/machine/machine.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/floats.h"

/* In order of their operands: three, two, then one. */
typedef enum {
  FMA,
  ADD,
  SUB,
  MUL,
  DIV,
  MIN,
  MAX,
  RCP,
  SQRT,
  RSQRT,
  EX2,
  LG2,
  SIN,
  COS,
  TANH,
  ABS,
  NEG
} Operation;

/* a * b + c for 16-bit inputs, rounded to odd so that a second rounding is right. */
static double fused_for_half(double a, double b, double c) {
  double product = a * b, sum = product + c;
  double virtual_c = sum - product, error = (product - (sum - virtual_c)) + (c - virtual_c);
  uint64_t bits = 0;
  memcpy(&bits, &sum, sizeof bits);
  if (!isfinite(sum) || error == 0 || bits % 2 == 1) return sum;
  return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

static double fused(double a, double b, double c, Type type) {
  if (type.bits == 64) return fma(a, b, c);
  return type.bits == 32 ? fmaf((float)a, (float)b, (float)c) : fused_for_half(a, b, c);
}

/* A NaN loses to a number, and -0 is below +0. */
static double smaller(double a, double b) {
  if (a == b) return signbit(a) ? a : b;
  return isnan(b) || a < b ? a : b;
}

enum { NAN_LOSES, NAN_WINS }; /* in min and max */

static double compute(const Instruction *in, double a, double b, double c) {
  switch ((Operation)in->operation) {
    case FMA:
      return fused(a, b, c, in->type);
    case ADD:
      return a + b;
    case SUB:
      return a - b;
    case MUL:
      return a * b;
    case DIV:
      return a / b;
    case MIN:
      return in->variant == NAN_WINS && isunordered(a, b) ? NAN : smaller(a, b);
    case MAX:
      return in->variant == NAN_WINS && isunordered(a, b) ? NAN : -smaller(-a, -b);
    case RCP:
      return 1 / a;
    case SQRT:
      return sqrt(a);
    case RSQRT:
      return 1 / sqrt(a);
    case EX2:
      return exp2(a);
    case LG2:
      return log2(a);
    case SIN:
      return sin(a);
    case COS:
      return cos(a);
    case TANH:
      return tanh(a);
    case ABS:
      return isnan(a) ? a : fabs(a);
    case NEG:
      return -a;
  }
  __builtin_unreachable();
}

static void run_float(Thread *thread, const Instruction *in) {
  Type type = in->type;
  uint64_t result = 0;
  for (int shift = 0; shift < 16 * type.lanes; shift += 16) {
    double input[3] = {0, 0, 0};
    for (int k = 1; k < in->operand_count; k++) {
      input[k - 1] = float_value(OPERAND(k) >> shift, type, in->flush);
    }
    double value = compute(in, input[0], input[1], input[2]);
    if (in->relu) value = float_relu(value);
    result |= float_bits(in->saturate ? float_saturate(value) : value, type, in->flush) << shift;
  }
  OPERAND(0) = result;
}

/* It moves bits, so a NaN keeps its payload. */
static void run_copysign(Thread *thread, const Instruction *in) {
  uint64_t sign = 1ULL << (in->type.bits - 1);
  OPERAND(0) = (OPERAND(1) & sign) | (OPERAND(2) & ~sign);
}

/* rcp and rsqrt as .approx.ftz.f64 have a NaN of their own. */
static void run_rough_f64(Thread *thread, const Instruction *in) {
  run_float(thread, in);
  if (isnan(float_value(OPERAND(0), in->type, false))) OPERAND(0) = UINT64_C(0x7FFFFFFF) << 32;
}

/* run_float for f32 with no .ftz or .sat, with those questions answered at compile time. An
 * operand that the instruction lacks is register 0, and goes unused. */
__attribute__((flatten)) static void run_plain_f32(Thread *thread, const Instruction *in) {
  const Type f32 = {KIND_FLOAT, 32, 1};
  double a = float_value(OPERAND(1), f32, false), b = float_value(OPERAND(2), f32, false);
  OPERAND(0) = float_bits(compute(in, a, b, float_value(OPERAND(3), f32, false)), f32, false);
}

/* Rounding twice in one direction is exact. Volatile keeps the arithmetic between the two calls. */
static void run_directed(Thread *thread, const Instruction *in) {
  static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  volatile double input[3] = {0, 0, 0};
  for (int k = 1; k < in->operand_count; k++) {
    input[k - 1] = float_value(OPERAND(k), in->type, in->flush);
  }
  fesetround(modes[in->rounding]);
  volatile double result = compute(in, input[0], input[1], input[2]);
  fesetround(FE_TONEAREST);
  double value = in->saturate ? float_saturate(result) : result;
  OPERAND(0) = float_bits_rounded(value, in->type, (Rounding)in->rounding, in->flush);
}

static void decode_float(Decoder *d) {
  Instruction *in = d->in;
  take(d, "approx full");
  take_rounding(d);
  if ((in->operation == MIN || in->operation == MAX) && take(d, "NaN")) in->variant = NAN_WINS;
  in->flush = take(d, "ftz");
  in->saturate = take(d, "sat");
  in->type = take_type(d);
  in->relu = in->type.bits == 16 && take(d, "relu");
  in->execute = in->type.bits == 32 && !in->flush && !in->saturate ? run_plain_f32 : run_float;
  if (in->type.bits == 64 && in->flush) in->execute = run_rough_f64;
  if (in->rounding != ROUND_NEAREST) {
    if (in->type.bits == 16) decode_reject(d, "unsupported rounding");
    in->execute = run_directed;
  }
  int inputs = in->operation < RCP ? 2 : 1;
  expect_operands(d, 1 + inputs + (in->operation == FMA));
}

static void decode_copysign(Decoder *d) {
  d->in->type = take_type(d);
  d->in->execute = run_copysign;
  expect_operands(d, 3);
}

const Opcode float_opcodes[] = {
    {"fma", decode_float, FMA, FOR_FLOATS},       {"mad", decode_float, FMA, FOR_FLOATS},
    {"add", decode_float, ADD, FOR_FLOATS},       {"sub", decode_float, SUB, FOR_FLOATS},
    {"mul", decode_float, MUL, FOR_FLOATS},       {"div", decode_float, DIV, FOR_FLOATS},
    {"min", decode_float, MIN, FOR_FLOATS},       {"max", decode_float, MAX, FOR_FLOATS},
    {"copysign", decode_copysign, 0, FOR_FLOATS}, {"rcp", decode_float, RCP, FOR_FLOATS},
    {"sqrt", decode_float, SQRT, FOR_FLOATS},     {"rsqrt", decode_float, RSQRT, FOR_FLOATS},
    {"ex2", decode_float, EX2, FOR_FLOATS},       {"lg2", decode_float, LG2, FOR_FLOATS},
    {"sin", decode_float, SIN, FOR_FLOATS},       {"cos", decode_float, COS, FOR_FLOATS},
    {"tanh", decode_float, TANH, FOR_FLOATS},     {"abs", decode_float, ABS, FOR_FLOATS},
    {"neg", decode_float, NEG, FOR_FLOATS},       {0},
};
