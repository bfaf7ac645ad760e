/* The arguments of the attention merge, for host code and kernels.
 *
 *   sl_merge merge = {.tokens = 4, .heads = 64, .dim = 128, .base = SL_BASE_E,
 *                     .partial = output, .partial_lse = lse, .out = out}; */
#ifndef SL_COLLECTIVES_MERGE_TYPES_H
#define SL_COLLECTIVES_MERGE_TYPES_H

#include "../base/types.h"

/* The base of a log-sum-exp. Attention libraries differ, so 0 is neither and is refused. */
typedef enum sl_base { SL_BASE_E = 1, SL_BASE_2 } sl_base;

/* One rank's attention over its shard of the keys, and where the merged result goes. Arrays are in
 * global memory, have no gaps, are aligned to their element, and do not overlap. */
typedef struct sl_merge {
  sl_u32 tokens; /* with 0 nothing is written */
  sl_u32 heads;  /* of the partial outputs */
  sl_u32 dim;    /* the values of a head */
  sl_base base;
  const void *partial;      /* [tokens][heads][dim] */
  const float *partial_lse; /* [tokens][heads] */
  void *out;                /* [tokens][the heads that this rank gets][dim] */
  float *lse;               /* the merged log-sum-exp of those heads, or null */
} sl_merge;

/* A team has a thread for each of its packs and one for the log-sum-exp, within a warp. */
#define SL_IMPL_MOST_TEAM_PACKS 31U

/* How a head is cut up among teams. */
typedef struct sl_impl_merge_shape {
  sl_u32 teams_per_head, packs_per_team, teams_per_warp;
} sl_impl_merge_shape;

SL_IMPL_ANYWHERE sl_impl_merge_shape sl_impl_merge_shape_of(sl_u32 dim, sl_type type) {
  sl_u32 last = dim == 0 ? 0 : (sl_u32)sl_packs(dim, type) - 1;
  sl_u32 teams = last / SL_IMPL_MOST_TEAM_PACKS + 1, packs = last / teams + 1;
  sl_impl_merge_shape shape = {teams, packs, (SL_IMPL_MOST_TEAM_PACKS + 1) / (packs + 1)};
  return shape;
}

/* The size of message to plan with SL_FORM_ROUNDS, for a merge that gives a rank so many heads of
 * each token. The plan then has the lanes and threads for one pass, if they fit the GPU. */
SL_IMPL_ANYWHERE sl_u64 sl_merge_bytes(sl_u32 tokens, sl_u32 heads, sl_u32 dim, sl_type type) {
  sl_impl_merge_shape shape = sl_impl_merge_shape_of(dim, type);
  sl_u64 teams = (sl_u64)tokens * heads * shape.teams_per_head;
  sl_u64 warps = teams == 0 ? 1 : (teams - 1) / shape.teams_per_warp + 1;
  return warps * (SL_IMPL_MOST_TEAM_PACKS + 1) * SL_PACK_BYTES;
}

#endif
