/* Arrays of floats or integers in NumPy .npy files: format versions 1 to 3, any
 * number of axes, C or Fortran order, either byte order. The functions log a failure. */
#ifndef SAMPLES_CLI_LIB_NPY_H
#define SAMPLES_CLI_LIB_NPY_H

#include <stdbool.h>
#include <stddef.h>

#include "samples/cli/lib/npy_header.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An array in memory, always in C order and this machine's byte order. */
typedef struct {
  npy_header header;
  size_t elements;
  void *data; /* the owner frees it */
} npy_array;

/* Reads a file or a pipe. Memory use follows what is there, never what the header claims.
 * On failure array->data is null. */
bool npy_read(const char *path, npy_array *array);

/* npy_read that also takes integers of 8 and 16 bits, and widens them to 32. */
bool npy_read_widened(const char *path, npy_array *array);

/* The length of the first axis, if a channel can have that many ranks. */
bool npy_count_ranks(const char *path, const npy_array *array, int *ranks);

/* Writes the whole file or none of it, as output_file.h describes. */
bool npy_write(const char *path, const npy_array *array);

#ifdef __cplusplus
}
#endif

#endif
