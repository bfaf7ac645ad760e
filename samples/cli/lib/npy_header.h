/* The text at the start of a NumPy .npy file, a Python dictionary that describes the array:
 *
 *   {'descr': '<f4', 'fortran_order': False, 'shape': (8, 2410), } */
#ifndef SAMPLES_CLI_LIB_NPY_HEADER_H
#define SAMPLES_CLI_LIB_NPY_HEADER_H

#include <sluice/types.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPY_MAX_AXES 64           /* NumPy's own limit */
#define NPY_MAX_HEADER_BYTES 2048 /* that npy_header_format writes */

typedef struct {
  sl_type type;       /* any but SL_BF16 and SL_BYTES */
  int narrow_bytes;   /* 1 or 2 if the elements are integers that widen to type; else 0 */
  bool swapped;       /* the byte order is not this machine's */
  bool fortran_order; /* the first axis varies fastest */
  int axes;
  size_t shape[NPY_MAX_AXES];
} npy_header;

/* Reads the dictionary, or logs an error that names path. Only the types that sl_type has pass, and
 * with `widens` integers of 8 and 16 bits. */
bool npy_header_parse(const char *text, const char *path, bool widens, npy_header *header);

/* Writes the dictionary, with no padding, and returns its length. */
size_t npy_header_format(const npy_header *header, char text[NPY_MAX_HEADER_BYTES]);

#ifdef __cplusplus
}
#endif

#endif
