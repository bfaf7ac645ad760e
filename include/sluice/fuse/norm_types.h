/* The settings of the fused norm and of FP8, for host code and kernels.
 *
 *   sl_norm norm = {.tokens = 4, .hidden = 7168, .epsilon = 1e-6f, .gain = gain,
 *                   .residual = stream, .residual_out = stream, .out = out}; */
#ifndef SL_FUSE_NORM_TYPES_H
#define SL_FUSE_NORM_TYPES_H

#include "../base/types.h"

#define SL_E4M3_GROUP 128 /* values that share a scale under SL_PER_GROUP */

/* What shares an FP8 scale. */
typedef enum sl_scaling {
  SL_PER_TOKEN,
  SL_PER_GROUP, /* each SL_E4M3_GROUP values of a row, the last group being ragged */
  SL_PER_TENSOR /* everything: the one scale is a calibrated one, and is read and not written */
} sl_scaling;

/* Residual add and RMSNorm over rows of `hidden` values that follow each other with no gap. Zero
 * it, then set what is needed. Pointers are to device memory, aligned to their element. */
typedef struct sl_norm {
  sl_u32 tokens; /* with 0 nothing is done */
  sl_u32 hidden;
  float epsilon;
  const void *gain;     /* one row */
  const void *residual; /* or null for zeros */
  void *residual_out;   /* the sum plus the residual, or null; it may be residual */
  void *out;            /* the norm of that, or null */
  void *codes;          /* out in e4m3, or null */
  float *scales;        /* with codes: a row's follow each other */
  sl_scaling scaling;
} sl_norm;

#endif
