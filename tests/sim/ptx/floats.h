/* The floating-point formats, as bits in a register and as a double, which holds all exactly. */
#ifndef SIM_PTX_FLOATS_H
#define SIM_PTX_FLOATS_H

#include "tests/sim/ptx/program.h"

/* The low element of bits. With flush, a subnormal is a zero of the same sign. */
double float_value(uint64_t bits, Type type, bool flush);

/* Rounds to nearest, ties to even. A NaN keeps its payload in f64. In a narrower type it
 * becomes the GPU's: every bit but the sign. */
uint64_t float_bits(double value, Type type, bool flush);

/* The same in any direction. */
uint64_t float_bits_rounded(long double value, Type type, Rounding rounding, bool flush);

/* The 8-bit formats, by their fraction bits. Narrowing saturates, and rounds to nearest. */
typedef enum { E5M2 = 2, E4M3 = 3 } Fp8;
double fp8_value(uint64_t bits, Fp8 format);
uint64_t fp8_bits(double value, Fp8 format);

/* Clamps to [0, 1], as .sat does; NaN gives 0. */
double float_saturate(double value);

/* The result of .relu: a NaN stays. */
static inline double float_relu(double value) { return value <= 0 ? 0 : value; }

/* a + b for each element of a possibly packed type. */
uint64_t float_add(uint64_t a, uint64_t b, Type type, bool flush);

#endif
