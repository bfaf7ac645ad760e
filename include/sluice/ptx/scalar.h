/* Internal: the architecture tests, and the inline PTX that works on registers. All other inline
 * PTX is in the headers beside this one.
 *
 * Arithmetic is spelled out so that no compiler flag can fuse it or flush subnormals. A function
 * that ends in _if is a predicated instruction.
 *
 * No operand is both read and written ("+r"): nvcc 13.0 can lose the copy into one, and the
 * instruction then reads a register that was never set. */
#ifndef SL_PTX_SCALAR_H
#define SL_PTX_SCALAR_H

#include "../base/types.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "Sluice needs sm_80 or later: pass -arch=sm_80, -arch=sm_90 or -arch=sm_100"
#endif

/* sm_90 brought multimem, vector red and bf16 red. Earlier targets must not even see them. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define SL_PTX_SM90 1
#else
#define SL_PTX_SM90 0
#endif

/* Strict C11 has only the long spelling, and NVRTC only the short one. */
#ifdef __cplusplus
#define SL_PTX_ASM asm
#else
#define SL_PTX_ASM __asm__
#endif

/* NaN in f32, and as a word of any other float type. */
#define SL_PTX_NAN_BITS 0x7FFFFFFFU

/* Runs one instruction if operand number `flag` is not zero. */
#define SL_PTX_IF(flag, instruction) \
  "{ .reg .pred sl_on; setp.ne.u32 sl_on, %" #flag ", 0; @sl_on " instruction "; }"

/* Ends the launch with an error unless the condition holds. A true constant leaves no code. */
SL_DEVICE void sl_ptx_trap_unless(sl_bool holds) {
  if (!holds) SL_PTX_ASM volatile("trap;" : : : "memory");
}

SL_DEVICE float sl_ptx_float(sl_u32 bits) {
  float value;
  SL_PTX_ASM("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_bits(float value) {
  sl_u32 bits;
  SL_PTX_ASM("mov.b32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

SL_DEVICE sl_u32 sl_ptx_select(sl_bool first, sl_u32 a, sl_u32 b) {
  sl_u32 chosen;
  SL_PTX_ASM("{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; selp.b32 %0, %2, %3, sl_on; }" : "=r"(
                 chosen) : "r"((sl_u32)first),
             "r"(a), "r"(b));
  return chosen;
}

SL_DEVICE float sl_ptx_select_f32(sl_bool first, float a, float b) {
  return sl_ptx_float(sl_ptx_select(first, sl_ptx_bits(a), sl_ptx_bits(b)));
}

/* Written in C, a test of one bit costs a shift more. */
SL_DEVICE sl_u32 sl_ptx_and(sl_u32 a, sl_u32 b) {
  sl_u32 both;
  SL_PTX_ASM("and.b32 %0, %1, %2;" : "=r"(both) : "r"(a), "r"(b));
  return both;
}

SL_DEVICE sl_bool sl_ptx_bit(sl_u32 bits, int k) { return sl_ptx_and(bits, 1U << k) != 0; }

/* 1 << position, which from 32 on is 0. */
SL_DEVICE sl_u32 sl_ptx_bit_at(sl_u32 position) {
  sl_u32 bit;
  SL_PTX_ASM("shl.b32 %0, 1, %1;" : "=r"(bit) : "r"(position));
  return bit;
}

SL_DEVICE sl_u32 sl_ptx_or_if(sl_bool on, sl_u32 bits, sl_u32 more) {
  SL_PTX_ASM(
      "{ .reg .b32 sl_bits; mov.b32 sl_bits, %2;" SL_PTX_IF(
          1,
          "or.b32 sl_bits, sl_bits, %3") " mov.b32 %0, sl_bits; }" : "=r"(bits) : "r"((sl_u32)on),
      "r"(bits), "r"(more));
  return bits;
}

/* base + a * b. Spelled in halves it is one instruction, with no carry to take up a predicate;
 * spelled whole, ptxas makes three of it. */
SL_DEVICE char *sl_ptx_offset(char *base, sl_u32 a, sl_u32 b) {
  SL_PTX_ASM(
      "{ .reg .b32 sl_a, sl_b; mov.b64 {sl_a, sl_b}, %3; mad.lo.cc.u32 sl_a, %1, %2, sl_a;"
      " madc.hi.u32 sl_b, %1, %2, sl_b; mov.b64 %0, {sl_a, sl_b}; }" : "=l"(base) : "r"(a),
      "r"(b), "l"(base));
  return base;
}

/* The same value, as one that exists only from here on. What a rare path works out from it then
 * stays on that path, and is not hoisted out of a loop to before its first send. */
SL_DEVICE sl_u32 sl_ptx_pin_u32(sl_u32 value) {
  SL_PTX_ASM volatile("mov.b32 %0, %1;" : "=r"(value) : "r"(value));
  return value;
}

SL_DEVICE void *sl_ptx_pin_pointer(void *value) {
  SL_PTX_ASM volatile("mov.b64 %0, %1;" : "=l"(value) : "l"(value));
  return value;
}

/* Not zero unless both equal `expected`. Written in C this becomes two comparisons. */
SL_DEVICE sl_u32 sl_ptx_either_differs(sl_u32 a, sl_u32 b, sl_u32 expected) {
  sl_u32 bits;
  SL_PTX_ASM(
      "{ .reg .b32 sl_a, sl_b; xor.b32 sl_a, %1, %3; xor.b32 sl_b, %2, %3; or.b32 %0, sl_a, sl_b; "
      "}" : "=r"(bits) : "r"(a),
      "r"(b), "r"(expected));
  return bits;
}

SL_DEVICE sl_u32 sl_ptx_max_u32(sl_u32 a, sl_u32 b) {
  sl_u32 larger;
  SL_PTX_ASM("max.u32 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  return larger;
}

/* |value| <= limit, which is false if either is NaN. */
SL_DEVICE sl_bool sl_ptx_within(float value, float limit) {
  sl_u32 good;
  SL_PTX_ASM(
      "{ .reg .pred sl_on; .reg .f32 sl_size; abs.f32 sl_size, %1;"
      " setp.le.f32 sl_on, sl_size, %2; selp.u32 %0, 1, 0, sl_on; }" : "=r"(good) : "f"(value),
      "f"(limit));
  return good != 0;
}

SL_DEVICE float sl_ptx_fma_if(sl_bool on, float a, float b, float sum) {
  SL_PTX_ASM(
      "{ .reg .f32 sl_sum; mov.f32 sl_sum, %4;" SL_PTX_IF(
          1,
          "fma.rn.f32 sl_sum, %2, %3, sl_sum") " mov.f32 %0, sl_sum; }" : "=f"(sum) : "r"((sl_u32)
                                                                                              on),
      "f"(a), "f"(b), "f"(sum));
  return sum;
}

SL_DEVICE float sl_ptx_add_if(sl_bool on, float addend, float sum) {
  SL_PTX_ASM(
      "{ .reg .f32 sl_sum; mov.f32 sl_sum, %3;" SL_PTX_IF(
          1,
          "add.rn.f32 sl_sum, sl_sum, %2") " mov.f32 %0, sl_sum; }" : "=f"(sum) : "r"((sl_u32)on),
      "f"(addend), "f"(sum));
  return sum;
}

SL_DEVICE float sl_ptx_mul(float a, float b) {
  float product;
  SL_PTX_ASM("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

SL_DEVICE float sl_ptx_div(float a, float b) {
  float quotient;
  SL_PTX_ASM("div.rn.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
}

/* The base-2 logarithm, within 2^-22: absolute between 0.5 and 2, and relative elsewhere. */
SL_DEVICE float sl_ptx_log2(float value) {
  SL_PTX_ASM("lg2.approx.f32 %0, %1;" : "=f"(value) : "f"(value));
  return value;
}

SL_DEVICE float sl_ptx_widen_f16(sl_u32 low_half) {
  float value;
  SL_PTX_ASM("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)low_half));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_narrow_f16x2(float low, float high) {
  sl_u32 word;
  SL_PTX_ASM("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

SL_DEVICE sl_u32 sl_ptx_narrow_bf16x2(float low, float high) {
  sl_u32 word;
  SL_PTX_ASM("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

/* The lowest bit that is set. There must be one. */
SL_DEVICE int sl_ptx_lowest_bit(sl_u64 bits) { return SL_IMPL_POPCOUNT((bits - 1) & ~bits); }

/* The smaller or the larger, or NaN if either is. -0 is below +0. */
SL_DEVICE float sl_ptx_minmax_nan_f32(sl_op op, float a, float b) {
  if (op == SL_MIN) {
    SL_PTX_ASM("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  } else {
    SL_PTX_ASM("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  }
  return a;
}

/* ---- 64 bits ---- */

SL_DEVICE double sl_ptx_double(sl_u64 bits) {
  double value;
  SL_PTX_ASM("mov.b64 %0, %1;" : "=d"(value) : "l"(bits));
  return value;
}

SL_DEVICE sl_u64 sl_ptx_bits_f64(double value) {
  sl_u64 bits;
  SL_PTX_ASM("mov.b64 %0, %1;" : "=l"(bits) : "d"(value));
  return bits;
}

SL_DEVICE sl_u64 sl_ptx_select_u64(sl_bool first, sl_u64 a, sl_u64 b) {
  sl_u64 chosen;
  SL_PTX_ASM("{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; selp.b64 %0, %2, %3, sl_on; }" : "=l"(
                 chosen) : "r"((sl_u32)first),
             "l"(a), "l"(b));
  return chosen;
}

SL_DEVICE double sl_ptx_select_f64(sl_bool first, double a, double b) {
  return sl_ptx_double(sl_ptx_select_u64(first, sl_ptx_bits_f64(a), sl_ptx_bits_f64(b)));
}

SL_DEVICE double sl_ptx_widen_f32(float value) {
  double wide;
  SL_PTX_ASM("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

/* Rounds towards zero and saturates. */
SL_DEVICE sl_u64 sl_ptx_truncate(float value) {
  sl_u64 whole;
  SL_PTX_ASM("cvt.rzi.s64.f32 %0, %1;" : "=l"(whole) : "f"(value));
  return whole;
}

/* |value| <= limit, which is false if either is NaN. */
SL_DEVICE sl_bool sl_ptx_within_f64(double value, double limit) {
  sl_u32 good;
  SL_PTX_ASM(
      "{ .reg .pred sl_on; .reg .f64 sl_size; abs.f64 sl_size, %1;"
      " setp.le.f64 sl_on, sl_size, %2; selp.u32 %0, 1, 0, sl_on; }" : "=r"(good) : "d"(value),
      "d"(limit));
  return good != 0;
}

SL_DEVICE double sl_ptx_fma_f64(double a, double b, double sum) {
  SL_PTX_ASM("fma.rn.f64 %0, %2, %3, %1;" : "=d"(sum) : "d"(sum), "d"(a), "d"(b));
  return sum;
}

SL_DEVICE double sl_ptx_mul_f64(double a, double b) {
  SL_PTX_ASM("mul.rn.f64 %0, %1, %2;" : "=d"(a) : "d"(a), "d"(b));
  return a;
}

SL_DEVICE double sl_ptx_div_f64(double a, double b) {
  SL_PTX_ASM("div.rn.f64 %0, %1, %2;" : "=d"(a) : "d"(a), "d"(b));
  return a;
}

/* sl_ptx_minmax_nan_f32. PTX has no .NaN for this type. */
SL_DEVICE double sl_ptx_minmax_nan_f64(sl_op op, double a, double b) {
  double chosen;
  if (op == SL_MIN) {
    SL_PTX_ASM("min.f64 %0, %1, %2;" : "=d"(chosen) : "d"(a), "d"(b));
  } else {
    SL_PTX_ASM("max.f64 %0, %1, %2;" : "=d"(chosen) : "d"(a), "d"(b));
  }
  SL_PTX_ASM(
      "{ .reg .pred sl_on; setp.nan.f64 sl_on, %1, %2;"
      " selp.f64 %0, 0d7FF8000000000000, %3, sl_on; }" : "=d"(chosen) : "d"(a),
      "d"(b), "d"(chosen));
  return chosen;
}

#endif
