#include "tests/sim/machine/specials.h"

// clang-format off
#define VECTORS(X)                                                        \
  X(tid, coordinate(thread->index, launch->shape, axis))                  \
  X(ntid, launch->shape[axis])                                            \
  X(ctaid, block->index[axis])                                            \
  X(nctaid, launch->grid[axis])                                           \
  X(clusterid, block->cluster->index[axis])                               \
  X(nclusterid, launch->grid[axis] / launch->cluster[axis])               \
  X(cluster_ctaid, block->index[axis] % launch->cluster[axis])            \
  X(cluster_nctaid, launch->cluster[axis])

#define SCALARS(X)                                                        \
  X(laneid, thread->index % WARP_SIZE)                                    \
  X(lanemask_eq, bit)                                                     \
  X(lanemask_lt, bit - 1)                                                 \
  X(lanemask_le, bit | (bit - 1))                                         \
  X(lanemask_gt, ~(bit | (bit - 1)))                                      \
  X(lanemask_ge, ~(bit - 1))                                              \
  X(warpid, thread->index / WARP_SIZE)                                    \
  X(nwarpid, THREADS_PER_PROCESSOR / WARP_SIZE)                           \
  X(smid, block->id % options()->processors)                              \
  X(nsmid, options()->processors)                                         \
  X(gridid, launch->id)                                                   \
  X(is_explicit_cluster, launch->explicit_cluster)                        \
  X(cluster_ctarank, block_rank(block))                                   \
  X(cluster_nctarank, block->cluster->size)                               \
  X(total_smem_size, launch->shared_bytes)                                \
  X(dynamic_smem_size, launch->dynamic_shared_bytes)
// clang-format on

#define NUMBER(name, value) SPECIAL_##name,
enum { VECTORS(NUMBER) FIRST_SCALAR, LAST_VECTOR = FIRST_SCALAR - 1, SCALARS(NUMBER) SPECIALS };

int special_named(Token word) {
#define NAME(name, value) "%" #name,
  static const char *const names[] = {VECTORS(NAME) SCALARS(NAME)};
  const char *end = word.text + word.length;
  bool has_axis = word.length > 2 && end[-2] == '.' && end[-1] >= 'x' && end[-1] <= 'z';
  if (has_axis) word.length -= 2;
  for (int i = has_axis ? 0 : FIRST_SCALAR; i < (has_axis ? FIRST_SCALAR : SPECIALS); i++) {
    if (token_is(word, names[i])) return 3 * i + (has_axis ? end[-1] - 'x' : 0);
  }
  return -1;
}

uint64_t special_value(const Thread *thread, uint64_t special) {
  const Block *block = thread->block;
  const Launch *launch = block->launch;
  uint32_t bit = 1U << thread->index % WARP_SIZE;
  int axis = (int)(special % 3);
  switch (special / 3) {
#define CASE(name, value) \
  case SPECIAL_##name:    \
    return (value);
    VECTORS(CASE)
    SCALARS(CASE)
    default:
      __builtin_unreachable();
  }
}
