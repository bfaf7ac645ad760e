/* Rank masks, for host code and kernels. All are branch-free and stay in registers.
 *
 *   sl_ranks sources = sl_ranks_without(sl_ranks_first(8), 3);
 *
 * A rank outside 0 to SL_MAX_RANKS - 1, such as -1, is in no set and changes none. */
#ifndef SL_BASE_RANKS_H
#define SL_BASE_RANKS_H

#include "types.h"

#define SL_IMPL_FULL_BATCH ((1U << SL_BATCH) - 1)

SL_IMPL_ANYWHERE sl_u64 sl_impl_ones_if(sl_bool condition) { return 0 - (sl_u64)condition; }

/* Ranks 0 to count - 1. */
SL_IMPL_ANYWHERE sl_ranks sl_ranks_first(int count) {
  sl_u64 partial = (1ULL << (count & 63)) - 1;
  sl_ranks set = {{(partial & sl_impl_ones_if(count > 0)) | sl_impl_ones_if(count >= 64),
                   (partial & sl_impl_ones_if(count > 64)) | sl_impl_ones_if(count >= 128)}};
  return set;
}

/* The set with rank added. */
SL_IMPL_ANYWHERE sl_ranks sl_ranks_with(sl_ranks set, int rank) {
  set.word[0] |= (sl_u64)((sl_u32)rank >> 6 == 0) << (rank & 63);
  set.word[1] |= (sl_u64)((sl_u32)rank >> 6 == 1) << (rank & 63);
  return set;
}

/* The set with rank taken out. */
SL_IMPL_ANYWHERE sl_ranks sl_ranks_without(sl_ranks set, int rank) {
  sl_ranks only = sl_ranks_with(sl_ranks_first(0), rank);
  set.word[0] &= ~only.word[0];
  set.word[1] &= ~only.word[1];
  return set;
}

/* The ranks that are in both sets. */
SL_IMPL_ANYWHERE sl_ranks sl_ranks_and(sl_ranks a, sl_ranks b) {
  a.word[0] &= b.word[0];
  a.word[1] &= b.word[1];
  return a;
}

/* Bit k tells whether first + k is in the set. first is a rank, and a multiple of SL_BATCH unless
 * only bit 0 is used. The shift is signed so that a constant full set folds away. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_ranks_batch(sl_ranks set, int first) {
  sl_u64 low = set.word[0], high = set.word[1];
  return (sl_u32)((long long)((first & 64) != 0 ? high : low) >> (first & 63)) & SL_IMPL_FULL_BATCH;
}

/* Whether rank is in the set. */
SL_IMPL_ANYWHERE sl_bool sl_ranks_has(sl_ranks set, int rank) {
  return (sl_impl_ranks_batch(set, rank) & ((sl_u32)rank < SL_MAX_RANKS)) != 0;
}

/* How many ranks the set has. */
SL_IMPL_ANYWHERE int sl_ranks_count(sl_ranks set) {
  return SL_IMPL_POPCOUNT(set.word[0]) + SL_IMPL_POPCOUNT(set.word[1]);
}

/* The set if keep holds, else the empty set. */
SL_IMPL_ANYWHERE sl_ranks sl_impl_ranks_if(sl_ranks set, sl_bool keep) {
  sl_ranks filter = {{sl_impl_ones_if(keep), sl_impl_ones_if(keep)}};
  return sl_ranks_and(set, filter);
}

/* Whether every rank of part is in set. */
SL_IMPL_ANYWHERE sl_bool sl_impl_ranks_cover(sl_ranks set, sl_ranks part) {
  return ((part.word[0] & ~set.word[0]) | (part.word[1] & ~set.word[1])) == 0;
}

#endif
