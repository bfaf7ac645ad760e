#include "samples/cli/lib/convert.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { SIGN = 0x8000, NARROW_NAN = 0x7FFF, F16_INFINITY = 0x7C00 };

static float from_f16(uint16_t bits) {
  int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
  float size = fraction == 0 ? INFINITY : NAN;
  if (exponent == 0) size = ldexpf((float)fraction, -24);
  if (exponent > 0 && exponent < 0x1F) size = ldexpf((float)(fraction | 0x400), exponent - 25);
  return bits & SIGN ? -size : size;
}

static uint16_t to_f16(double value) {
  if (isnan(value)) return NARROW_NAN;
  int sign = signbit(value) ? SIGN : 0;
  double size = fabs(value);
  if (size >= 65520.0) return (uint16_t)(sign | F16_INFINITY);

  /* Count in units of the last place. The leading bit, and any carry, add to the exponent field. */
  int exponent = size < 0x1p-14 ? -14 : ilogb(size);
  int units = (int)nearbyint(ldexp(size, 10 - exponent));
  return (uint16_t)(sign | (((exponent + 14) << 10) + units));
}

static float from_bf16(uint16_t bits) {
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}

static uint16_t to_bf16(float value) {
  if (isnan(value)) return NARROW_NAN;
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static void set_bits(void *data, size_t i, uint16_t bits) {
  memcpy((char *)data + i * sizeof bits, &bits, sizeof bits);
}

float element_get(const void *data, size_t i, sl_type type) {
  if (type == SL_F32) {
    float value;
    memcpy(&value, (const char *)data + i * sizeof value, sizeof value);
    return value;
  }
  uint16_t bits;
  memcpy(&bits, (const char *)data + i * sizeof bits, sizeof bits);
  return type == SL_F16 ? from_f16(bits) : from_bf16(bits);
}

void element_set(void *data, size_t i, sl_type type, float value) {
  if (type == SL_F32) {
    memcpy((char *)data + i * sizeof value, &value, sizeof value);
  } else {
    set_bits(data, i, type == SL_F16 ? to_f16(value) : to_bf16(value));
  }
}

/* One element of a type that is wider than a float's significand. */
typedef union {
  double f64;
  int32_t i32;
  uint32_t u32;
  int64_t i64;
  uint64_t u64;
} wide;

double element_get_double(const void *data, size_t i, sl_type type) {
  if (type == SL_F32 || type == SL_F16 || type == SL_BF16) return element_get(data, i, type);
  wide element = {0};
  memcpy(&element, (const char *)data + i * (size_t)sl_type_bytes(type),
         (size_t)sl_type_bytes(type));
  if (type == SL_I32) return element.i32;
  if (type == SL_U32) return element.u32;
  if (type == SL_I64) return (double)element.i64;
  return type == SL_U64 ? (double)element.u64 : element.f64;
}

static void set_wide(void *data, size_t i, sl_type type, double value) {
  wide element = {value};
  if (type == SL_I32) element.i32 = (int32_t)value;
  if (type == SL_U32) element.u32 = (uint32_t)value;
  if (type == SL_I64) element.i64 = (int64_t)value;
  if (type == SL_U64) element.u64 = (uint64_t)value;
  memcpy((char *)data + i * (size_t)sl_type_bytes(type), &element, (size_t)sl_type_bytes(type));
}

void element_set_double(void *data, size_t i, sl_type type, double value) {
  if (type == SL_F16) {
    set_bits(data, i, to_f16(value));
  } else if (type != SL_F32 && type != SL_BF16) {
    set_wide(data, i, type, value);
  } else {
    element_set(data, i, type, (float)value);
  }
}
