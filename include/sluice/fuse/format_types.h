/* Block-scaled number formats, and where their scales lie, for host code and kernels. */
#ifndef SL_FUSE_FORMAT_TYPES_H
#define SL_FUSE_FORMAT_TYPES_H

#include "../base/types.h"

/* How values become codes, and what shares a scale. */
typedef enum sl_format {
  SL_FP8_F32,   /* e4m3, with an fp32 scale for each 128 values */
  SL_FP8_UE8M0, /* e4m3, with a UE8M0 scale for each 128 values */
  SL_MXFP8,     /* e4m3, with a UE8M0 scale for each 32 values */
  SL_NVFP4      /* e2m1, two to a byte, with an e4m3 scale for each 16 values and a global scale */
} sl_format;

/* The order of a matrix's scales. Each row's are taken in 32-bit words, which hold four scales of a
 * byte, the first in the low one. */
typedef enum sl_scale_layout {
  SL_SCALES_ROW_MAJOR,
  SL_SCALES_COLUMN_MAJOR, /* a word of every row, then the next word; rows are padded to 4 */
  SL_SCALES_SWIZZLED      /* tiles of 128 rows and one word, as Blackwell's GEMMs take them */
} sl_scale_layout;

/* The values that share a scale. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_format_group(sl_format format) {
  return format == SL_NVFP4 ? 16 : format == SL_MXFP8 ? 32 : 128;
}

/* The words of scales that a row of count values has. */
SL_IMPL_ANYWHERE sl_u32 sl_scale_words(sl_format format, sl_u32 count) {
  sl_u32 values = sl_impl_format_group(format) * (format == SL_FP8_F32 ? 1 : 4);
  return (count + values - 1) / values;
}

/* The rows that a matrix's scales take room for. */
SL_IMPL_ANYWHERE sl_u32 sl_scale_rows(sl_scale_layout layout, sl_u32 rows) {
  sl_u32 unit = layout == SL_SCALES_SWIZZLED ? 128 : layout == SL_SCALES_COLUMN_MAJOR ? 4 : 1;
  return (rows + unit - 1) & (0 - unit);
}

/* Where a row's word of scales lies, in words, in a matrix of `rows` rows of `words` words. */
SL_IMPL_ANYWHERE sl_u64 sl_scale_index(sl_scale_layout layout, sl_u32 row, sl_u32 word, sl_u32 rows,
                                       sl_u32 words) {
  if (layout == SL_SCALES_ROW_MAJOR) return (sl_u64)row * words + word;
  if (layout == SL_SCALES_COLUMN_MAJOR) return (sl_u64)word * sl_scale_rows(layout, rows) + row;
  return ((sl_u64)(row / 128) * words + word) * 128 + (row % 32 * 4 + row % 128 / 32);
}

#endif
