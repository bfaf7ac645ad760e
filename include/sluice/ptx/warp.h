/* Internal: the inline PTX for a thread's place in its launch, and for warps and blocks. */
#ifndef SL_PTX_WARP_H
#define SL_PTX_WARP_H

#include "scalar.h"

/* ---- The launch ---- */

typedef struct sl_ptx_position {
  sl_u32 thread, threads; /* in the block, over all three axes */
  sl_u64 block, blocks;   /* in the grid, likewise */
} sl_ptx_position;

#define SL_PTX_AXES(name, axis)                              \
  SL_PTX_ASM("mov.u32 %0, %%" name ".x; mov.u32 %1, %%" name \
             ".y;"                                           \
             " mov.u32 %2, %%" name ".z;" : "=r"((axis)[0]), \
             "=r"((axis)[1]), "=r"((axis)[2]))

SL_DEVICE sl_ptx_position sl_ptx_get_position(void) {
  sl_u32 thread[3], threads[3], block[3], blocks[3];
  SL_PTX_AXES("tid", thread);
  SL_PTX_AXES("ntid", threads);
  SL_PTX_AXES("ctaid", block);
  SL_PTX_AXES("nctaid", blocks);
  sl_ptx_position place = {(thread[2] * threads[1] + thread[1]) * threads[0] + thread[0],
                           threads[2] * threads[1] * threads[0],
                           (sl_u64)(block[2] * blocks[1] + block[1]) * blocks[0] + block[0],
                           (sl_u64)(blocks[2] * blocks[1]) * blocks[0]};
  return place;
}

SL_DEVICE sl_u64 sl_ptx_thread_in_grid(void) {
  sl_ptx_position here = sl_ptx_get_position();
  return here.block * here.threads + here.thread;
}

/* sl_ptx_get_position along x alone, for far fewer instructions. `flat` tells whether that is
 * all. */
typedef struct sl_ptx_position_x {
  sl_u32 thread, threads, block, blocks;
  sl_bool flat;
} sl_ptx_position_x;

SL_DEVICE sl_ptx_position_x sl_ptx_get_position_x(void) {
  sl_u32 thread[3], threads[3], block[3], blocks[3];
  SL_PTX_AXES("tid", thread);
  SL_PTX_AXES("ntid", threads);
  SL_PTX_AXES("ctaid", block);
  SL_PTX_AXES("nctaid", blocks);
  sl_ptx_position_x line = {thread[0], threads[0], block[0], blocks[0],
                            (threads[1] | threads[2] | blocks[1] | blocks[2]) == 1};
  return line;
}

SL_DEVICE void sl_ptx_block_sync(void) { SL_PTX_ASM volatile("barrier.sync 0;" : : : "memory"); }

/* A block-wide barrier that tells every thread whether any passed true. */
SL_DEVICE sl_bool sl_ptx_block_any(sl_bool mine) {
  sl_u32 any;
  SL_PTX_ASM volatile(
      "{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; barrier.red.or.pred sl_on, 0, sl_on;"
      " selp.u32 %0, 1, 0, sl_on; }" : "=r"(any) : "r"((sl_u32)mine) : "memory");
  return any != 0;
}

/* A block-wide barrier that tells every thread how many passed true. */
SL_DEVICE sl_u32 sl_ptx_block_count(sl_bool mine) {
  sl_u32 count;
  SL_PTX_ASM volatile(
      "{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; barrier.red.popc.u32 %0, 0, sl_on; }" : "=r"(
          count) : "r"((sl_u32)mine) : "memory");
  return count;
}

SL_DEVICE sl_u64 sl_ptx_globaltimer(void) {
  sl_u64 now;
  SL_PTX_ASM volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/* Some time during this launch, in nanoseconds. It is not volatile, so that the optimiser gives all
 * of a thread's calls one reading. */
SL_DEVICE sl_u64 sl_ptx_launch_time(void) {
  sl_u64 time;
  SL_PTX_ASM("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/* A number that no other launch on this GPU has, though a graph node keeps it in every replay. */
SL_DEVICE sl_u64 sl_ptx_gridid(void) {
  sl_u64 id;
  SL_PTX_ASM("mov.u64 %0, %%gridid;" : "=l"(id));
  return id;
}

/* ---- Warps. Every thread in members, a bit for each lane, makes the same call. ---- */

SL_DEVICE sl_u32 sl_ptx_laneid(void) {
  sl_u32 lane;
  SL_PTX_ASM("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

/* Also orders the members' memory accesses. */
SL_DEVICE void sl_ptx_warp_sync(sl_u32 members) {
  SL_PTX_ASM volatile("bar.warp.sync %0;" : : "r"(members) : "memory");
}

SL_DEVICE sl_u32 sl_ptx_shuffle(sl_u32 members, sl_u32 value, sl_u32 source_lane) {
  SL_PTX_ASM volatile("shfl.sync.idx.b32 %0, %1, %2, 31, %3;" : "=r"(value) : "r"(value),
                      "r"(source_lane), "r"(members));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_shuffle_xor(sl_u32 members, sl_u32 value, sl_u32 bits) {
  SL_PTX_ASM volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, %3;" : "=r"(value) : "r"(value),
                      "r"(bits), "r"(members));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_ballot(sl_u32 members, sl_bool condition) {
  sl_u32 votes;
  SL_PTX_ASM volatile(
      "{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; vote.sync.ballot.b32 %0, sl_on, %2; }" : "=r"(
          votes) : "r"((sl_u32)condition),
      "r"(members));
  return votes;
}

/* The members whose value is this thread's. */
SL_DEVICE sl_u32 sl_ptx_match_any(sl_u32 members, sl_u32 value) {
  SL_PTX_ASM volatile("match.any.sync.b32 %0, %1, %2;" : "=r"(value) : "r"(value), "r"(members));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_warp_or(sl_u32 value) {
  SL_PTX_ASM volatile("redux.sync.or.b32 %0, %1, 0xFFFFFFFF;" : "=r"(value) : "r"(value));
  return value;
}

/* The largest and the smallest value of a whole warp. */
SL_DEVICE sl_u32 sl_ptx_warp_max(sl_u32 value) {
  SL_PTX_ASM volatile("redux.sync.max.u32 %0, %1, 0xFFFFFFFF;" : "=r"(value) : "r"(value));
  return value;
}

SL_DEVICE sl_u32 sl_ptx_warp_min(sl_u32 value) {
  SL_PTX_ASM volatile("redux.sync.min.u32 %0, %1, 0xFFFFFFFF;" : "=r"(value) : "r"(value));
  return value;
}

/* The largest value of the members. */
SL_DEVICE sl_u32 sl_ptx_team_max(sl_u32 members, sl_u32 value) {
  SL_PTX_ASM volatile("redux.sync.max.u32 %0, %1, %2;" : "=r"(value) : "r"(value), "r"(members));
  return value;
}

/* ---- Programmatic dependent launch (PDL). Both do nothing unless SL_PTX_SM90. ---- */

SL_DEVICE void sl_ptx_wait_for_previous_grid(void) {
#if SL_PTX_SM90
  SL_PTX_ASM volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

SL_DEVICE void sl_ptx_launch_next_grid(void) {
#if SL_PTX_SM90
  SL_PTX_ASM volatile("griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

#endif
