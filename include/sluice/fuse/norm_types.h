/* The settings of the fused norm and of FP8, for host code and kernels.
 *
 *   sl_norm norm = {.tokens = 4, .hidden = 7168, .epsilon = 1e-6f, .gain = gain,
 *                   .residual = stream, .residual_out = stream, .out = out}; */
#ifndef SL_FUSE_NORM_TYPES_H
#define SL_FUSE_NORM_TYPES_H

#include "format_types.h"

#define SL_E4M3_GROUP 128 /* values that share a scale under SL_PER_GROUP */

/* What shares an FP8 scale. */
typedef enum sl_scaling {
  SL_PER_TOKEN,
  SL_PER_GROUP, /* each SL_E4M3_GROUP values of a row, the last group being ragged */
  SL_PER_TENSOR /* everything: the one scale is a calibrated one, and is read and not written */
} sl_scaling;

/* Residual add and RMSNorm over rows of `hidden` values that follow each other with no gap. Zero
 * it, then set what is needed. Pointers are aligned to their element, and are to global memory,
 * except that the gain and a calibrated scale may also be in shared or local memory. */
typedef struct sl_norm {
  sl_u32 tokens; /* with 0 nothing is written */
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

/* The norm's settings that pick its code. All zeros give sl_all_reduce_norm. Any
 * other format or layout needs norm.scaling = SL_PER_GROUP, and the groups are the format's.
 * norm.scales then has sl_scale_rows times sl_scale_words words. Bytes past the last scale of a row
 * become 0, and rows past the last token are not written. */
typedef struct sl_norm_options {
  sl_format format; /* of norm.codes; SL_NVFP4 needs an even hidden */
  sl_scale_layout scale_layout;
  const float *global_scale; /* for SL_NVFP4; it is read as a calibrated scale is */
  sl_bool gain_is_f32;       /* whatever the type of the rows */
  sl_bool gain_plus_one;     /* multiplies by 1 + gain, added in fp32, as Gemma does */
} sl_norm_options;

#endif
