#include "tests/sim/ptx/floats.h"

#include <math.h>
#include <string.h>

static int fraction_bits(Type type) {
  if (type.bits == 16) return type.kind == KIND_BFLOAT ? 7 : 10;
  return type.bits == 32 ? 23 : 52;
}

static uint64_t sign_bit(Type type) { return 1ULL << (type.bits - 1); }

static uint64_t infinity_bits(Type type) { return sign_bit(type) - (1ULL << fraction_bits(type)); }

static uint64_t flushed(uint64_t bits, Type type) {
  return (bits & infinity_bits(type)) == 0 ? bits & sign_bit(type) : bits;
}

static double from_f32(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

double float_value(uint64_t bits, Type type, bool flush) {
  if (flush) bits = flushed(bits, type);
  if (type.bits == 32) return from_f32((uint32_t)bits);
  if (type.kind == KIND_BFLOAT) return from_f32((uint32_t)bits << 16);
  if (type.bits == 64) {
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent == 0 ? fraction : (double)((1024ULL + fraction) << (exponent - 1));
  size *= 0x1p-24;
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits & 0x8000 ? -size : size;
}

/* The bits of a finite size, in a format whose smallest normal exponent is least. */
static uint64_t size_bits(double size, int least, int fraction) {
  int exponent = size == 0 || ilogb(size) < least ? least : ilogb(size);

  /* The leading 1 adds the exponent's last step, and a carry out of the fraction a further one. */
  return ((uint64_t)(exponent - least) << fraction) +
         (uint64_t)nearbyint(ldexp(size, fraction - exponent));
}

static uint64_t half_bits(double value, Type type) {
  uint64_t sign = signbit(value) ? sign_bit(type) : 0;
  if (isinf(value)) return sign | infinity_bits(type);
  int least = type.kind == KIND_BFLOAT ? -126 : -14;
  uint64_t bits = size_bits(fabs(value), least, fraction_bits(type));
  return sign | (bits < infinity_bits(type) ? bits : infinity_bits(type));
}

uint64_t float_bits(double value, Type type, bool flush) {
  if (isnan(value) && type.bits < 64) return sign_bit(type) - 1;
  uint64_t bits = 0;
  if (type.bits >= 64) {
    memcpy(&bits, &value, sizeof value);
  } else if (type.bits == 32) {
    float single = (float)value;
    memcpy(&bits, &single, sizeof single);
  } else {
    bits = half_bits(value, type);
  }
  return flush ? flushed(bits, type) : bits;
}

uint64_t float_bits_rounded(long double value, Type type, Rounding rounding, bool flush) {
  uint64_t bits = float_bits(type.bits == 32 ? (float)value : (double)value, type, false);
  if (rounding != ROUND_NEAREST) {
    long double nearest = fabs(float_value(bits, type, false));
    bool outwards = rounding == (signbit(value) ? ROUND_DOWN : ROUND_UP);
    if (outwards && nearest < fabsl(value)) bits++;
    if (!outwards && nearest > fabsl(value)) bits--;
  }
  return flush ? flushed(bits, type) : bits;
}

double fp8_value(uint64_t bits, Fp8 format) {
  if (format == E5M2) return float_value(bits << 8, (Type){KIND_FLOAT, 16, 1}, false);
  int exponent = (int)(bits >> 3 & 15), fraction = (int)(bits & 7);
  double size = exponent == 0 ? ldexp(fraction, -9) : ldexp(8 + fraction, exponent - 10);
  if ((bits & 0x7F) == 0x7F) return NAN;
  return bits & 0x80 ? -size : size;
}

uint64_t fp8_bits(double value, Fp8 format) {
  if (isnan(value)) return 0x7F;
  double size = fmin(fabs(value), format == E4M3 ? 448 : 57344);
  return (signbit(value) ? 0x80 : 0) | size_bits(size, format == E4M3 ? -6 : -14, (int)format);
}

double float_saturate(double value) { return value > 0 ? fmin(value, 1) : 0; }

uint64_t float_add(uint64_t a, uint64_t b, Type type, bool flush) {
  uint64_t sum = 0;
  for (int shift = 0; shift < 16 * type.lanes; shift += 16) {
    double exact = float_value(a >> shift, type, flush) + float_value(b >> shift, type, flush);
    sum |= float_bits(exact, type, flush) << shift;
  }
  return sum;
}
