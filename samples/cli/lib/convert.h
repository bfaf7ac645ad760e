/* Elements of arrays in host memory. Arrays need no alignment. */
#ifndef SAMPLES_CLI_LIB_CONVERT_H
#define SAMPLES_CLI_LIB_CONVERT_H

#include <sluice/types.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Element i of an f32, f16 or bf16 array, exactly. */
float element_get(const void *data, size_t i, sl_type type);

/* Sets element i to the nearest value, ties to even. As on the GPU, a NaN narrows to 0x7FFF. */
void element_set(void *data, size_t i, sl_type type, float value);

/* Element i of any numeric type. Only 64-bit integers may be rounded. */
double element_get_double(const void *data, size_t i, sl_type type);

/* element_set for any numeric type, as NumPy converts a float64: to f16 in one rounding, to bf16
 * through f32, and to an integer, whose range must hold it, towards zero. */
void element_set_double(void *data, size_t i, sl_type type, double value);

#ifdef __cplusplus
}
#endif

#endif
