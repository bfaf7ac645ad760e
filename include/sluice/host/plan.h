/* Planning: the channel that a workload needs, and the launch for each of its messages.
 *
 *   sl_workload work = {.ranks = 8, .max_bytes = 1 << 20, .kernel = all_reduce};
 *   sl_make_plan(&work, work.max_bytes, &plan);
 *   sl_nccl_create(comm, &plan.config, &owner);
 *   sl_make_plan(&work, bytes, &plan);                                 for each message
 *   all_reduce<<<plan.blocks, plan.threads, plan.shared_bytes, stream>>>(..., plan.form);
 *
 * The configuration and the form follow from the workload and the message, so ranks on different
 * GPUs plan alike. Only the number of blocks depends on the device. Include host.h. */
#ifndef SL_HOST_PLAN_H
#define SL_HOST_PLAN_H

#include "grid.h"
#include "reasons.h"

/* A channel gets no more tiles than an H100 holds blocks at once: 132 multiprocessors of 2048
 * threads, which have 4.1 MiB in flight in two-shot. Longer messages take several passes. */
#define SL_IMPL_WAVE_PROCESSORS 132
#define SL_IMPL_PROCESSOR_THREADS 2048

#define SL_IMPL_MOST_LANE_BYTES (32U << 20)
#define SL_IMPL_ROUND_THREADS 128

/* What a channel will be used for. Zero it, then set ranks and max_bytes: zero is every other
 * member's default. Sizes are on one rank, and in scatter and gather those of one chunk. */
typedef struct sl_workload {
  int ranks; /* of the communicator */
  sl_u64 max_bytes;
  sl_form form;     /* of every message; by default one-shot or two-shot, by size */
  sl_u64 row_bytes; /* for a fused norm: one token's */
  sl_config config; /* to start from; its lanes and tiles are only ever raised */

  const void *kernel;          /* without one a plan makes no CUDA call, and has no blocks */
  const void *two_shot_kernel; /* for two-shot, if that has a kernel of its own */
  size_t shared_bytes;         /* the dynamic shared memory that the kernel itself uses */
  int sharers;                 /* in loopback, the ranks */
} sl_workload;

/* A channel's configuration, and the launch for one message. */
typedef struct sl_plan {
  sl_config config; /* the same for every message */
  sl_form form;     /* never SL_FORM_AUTO */
  const void *kernel;
  unsigned blocks, threads;
  size_t shared_bytes;
} sl_plan;

SL_IMPL_HOST sl_u64 sl_impl_divide_up(sl_u64 count, sl_u64 unit) {
  return count / unit + (count % unit != 0);
}

SL_IMPL_HOST sl_u64 sl_impl_least(sl_u64 a, sl_u64 b) { return a < b ? a : b; }

/* The lanes that carry a message in one pass. */
SL_IMPL_HOST sl_u64 sl_impl_lanes_for(sl_u64 bytes, sl_wire wire) {
  sl_u64 packs =
      sl_impl_divide_up(bytes == 0 ? 1 : bytes, wire == SL_LL8 ? SL_PACK_BYTES / 2 : SL_PACK_BYTES);
  return wire == SL_COUNTED ? sl_impl_counted_packs(packs) : packs;
}

/* The tiles that a message has. */
SL_IMPL_HOST sl_u64 sl_impl_tiles_for(const sl_workload *work, int ranks, sl_form form,
                                      sl_u64 bytes) {
  sl_impl_tiling tiling = sl_impl_tiling_for(ranks);
  if (work->row_bytes == 0)
    return sl_impl_divide_up(bytes,
                             (sl_u64)sl_impl_tile_packs(tiling, ranks, form) * SL_PACK_BYTES);
  return sl_impl_divide_up(bytes, work->row_bytes) *
         sl_impl_divide_up(work->row_bytes,
                           (sl_u64)sl_impl_row_tile_packs(tiling, ranks, form) * SL_PACK_BYTES);
}

/* One-shot if the message is below the threshold, and takes one pass over `tiles` slots. */
SL_IMPL_HOST sl_form sl_impl_form_for(const sl_workload *work, int ranks, sl_u64 bytes,
                                      sl_u64 tiles) {
  if (work->form != SL_FORM_AUTO) return work->form;
  sl_bool small = bytes < sl_impl_one_shot_bytes(&work->config, ranks);
  small = small && (work->row_bytes == 0 || sl_impl_polls_directly(ranks));
  return small && sl_impl_tiles_for(work, ranks, SL_FORM_ONE_SHOT, bytes) <= tiles
             ? SL_FORM_ONE_SHOT
             : SL_FORM_TWO_SHOT;
}

SL_IMPL_HOST sl_status sl_impl_check_workload(const sl_workload *work, sl_u64 bytes) {
  if ((unsigned)work->form > (unsigned)SL_FORM_ROUNDS)
    return sl_impl_fail(SL_INVALID, "workload.form is %d: use an SL_FORM_ value", (int)work->form);
  if (bytes > work->max_bytes) {
    return sl_impl_fail(SL_INVALID, "a message of %llu bytes is above workload.max_bytes, %llu",
                        bytes, work->max_bytes);
  }
  sl_status status = sl_impl_check_teams(&work->config, work->ranks);
  if (status != SL_OK || work->row_bytes == 0) return status;

  sl_impl_reason reason = SL_IMPL_NO_FAULT;
  if (!sl_impl_polls_directly(sl_impl_team_size(&work->config, work->ranks))) {
    if (work->form == SL_FORM_ONE_SHOT) reason = SL_IMPL_NORM_NEEDS_TWO_SHOT;
    if (work->form == SL_FORM_SCATTER) reason = SL_IMPL_NORM_TOO_MANY_RANKS;
  }
  if (work->row_bytes > (sl_u64)SL_IMPL_MOST_ROW_PACKS * SL_PACK_BYTES)
    reason = SL_IMPL_NORM_ROW_TOO_LONG;
  if (work->form > SL_FORM_SCATTER) reason = SL_IMPL_WRONG_FORM;
  if (reason == SL_IMPL_NO_FAULT) return SL_OK;
  return sl_impl_fail(sl_impl_status_of(reason),
                      "a fused norm of rows of %llu bytes is refused: %s", work->row_bytes,
                      sl_impl_reason_text(reason));
}

SL_IMPL_HOST sl_config sl_impl_config_for(const sl_workload *work, int ranks) {
  sl_config config = work->config;
  if (work->form == SL_FORM_ROUNDS) {
    sl_u64 most =
        SL_IMPL_MOST_LANE_BYTES / sl_impl_slots_bytes(1, ranks, config.wire) * SL_IMPL_GROUP_LANES;
    sl_u64 lanes = sl_impl_least(sl_impl_lanes_for(work->max_bytes, config.wire), most);
    if (config.lanes < lanes) config.lanes = (sl_u32)lanes;
    return config;
  }
  sl_u64 wave = (sl_u64)SL_IMPL_WAVE_PROCESSORS *
                (SL_IMPL_PROCESSOR_THREADS / sl_impl_tiling_for(ranks).threads);
  sl_u64 bytes = work->max_bytes == 0 ? 1 : work->max_bytes;
  sl_form form = sl_impl_form_for(work, ranks, bytes, wave);
  sl_u64 tiles = sl_impl_least(sl_impl_tiles_for(work, ranks, form, bytes), wave);
  if (config.tiles < tiles) config.tiles = (sl_u32)tiles;
  return config;
}

/* Gives a plan that has a form its kernel and its blocks. */
SL_IMPL_HOST sl_status sl_impl_fit_grid(const sl_workload *work, int ranks, sl_u64 bytes,
                                        sl_plan *plan) {
  sl_bool second = plan->form == SL_FORM_TWO_SHOT && work->two_shot_kernel != NULL;
  plan->kernel = second ? work->two_shot_kernel : work->kernel;
  if (plan->kernel == NULL) return SL_OK;
  sl_status status = SL_OK;
  if (plan->shared_bytes != 0) {
    status =
        sl_impl_cuda(cudaFuncSetAttribute(plan->kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          (int)plan->shared_bytes),
                     "give the kernel its shared memory");
  }
  int sharers = work->sharers == 0 ? 1 : work->sharers;
  sl_bool rounds = plan->form == SL_FORM_ROUNDS;
  sl_u64 packs =
      rounds ? sl_impl_least(sl_impl_lanes_for(bytes, plan->config.wire), plan->config.lanes)
             : ~0ULL;
  SL_IMPL_STEP(status, sl_grid(plan->kernel, (int)plan->threads, plan->shared_bytes, packs, sharers,
                               &plan->blocks));
  if (status != SL_OK || rounds) return status;

  /* The blocks of a row work together, and every such group takes as many slots as the others. */
  sl_u64 group = work->row_bytes == 0 ? 1 : sl_impl_tiles_for(work, ranks, plan->form, 1);
  if (plan->blocks < group) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "a row takes %llu blocks, and only %u are resident together", group,
                        plan->blocks);
  }
  sl_u64 slots = sl_impl_least(sl_impl_tiles_for(work, ranks, plan->form, bytes == 0 ? 1 : bytes),
                               plan->config.tiles) /
                 group;
  sl_u64 per_group = 1 + (slots - 1) / (plan->blocks / group);
  plan->blocks = (unsigned)(group * sl_impl_divide_up(slots, per_group));
  return SL_OK;
}

/* Plans a message of `bytes` bytes for the current device. It also loads the kernel, as sl_grid
 * does, so plan each kernel once before any waits for a peer. For a channel that serves several
 * workloads, give each the configuration of the plan before. */
SL_IMPL_HOST sl_status sl_make_plan(const sl_workload *workload, sl_u64 bytes, sl_plan *plan) {
  if (workload == NULL || plan == NULL) return sl_impl_fail(SL_INVALID, "workload or plan is null");
  memset(plan, 0, sizeof *plan);
  sl_status status = sl_impl_check_workload(workload, bytes);
  if (status != SL_OK) return status;

  int ranks = sl_impl_team_size(&workload->config, workload->ranks);
  size_t symmetric_bytes = 0;
  plan->config = sl_impl_config_for(workload, ranks);
  plan->form = sl_impl_form_for(workload, ranks, bytes == 0 ? 1 : bytes, plan->config.tiles);
  plan->threads =
      plan->form == SL_FORM_ROUNDS ? SL_IMPL_ROUND_THREADS : sl_impl_tiling_for(ranks).threads;
  plan->shared_bytes = workload->shared_bytes;
  SL_IMPL_STEP(status, sl_channel_bytes(&plan->config, workload->ranks, &symmetric_bytes));
  SL_IMPL_STEP(status, sl_impl_fit_grid(workload, ranks, bytes, plan));
  if (status != SL_OK) memset(plan, 0, sizeof *plan);
  return status;
}

#endif
