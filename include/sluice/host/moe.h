/* Sizing and making the buffers for routed tokens. Include moe_host.h. */
#ifndef SL_HOST_MOE_H
#define SL_HOST_MOE_H

#include "../moe/types.h"
#include "loopback.h"

/* The sizes of an MoE buffer. Zero it, then set the first five members. */
typedef struct sl_moe_config {
  sl_u32 max_tokens; /* on one rank in one call */
  sl_u32 hidden;     /* values in a row */
  sl_u32 experts;    /* on all ranks together */
  sl_u32 top_k;      /* choices for each token */
  sl_type type;      /* of the rows: SL_F32, SL_F16 or SL_BF16 */
  sl_bool fp8;       /* tokens go out as e4m3 with a scale for each 128 values; results stay type */
  sl_u32 timeout_ms; /* these three are as in sl_config */
  int team_size;
  int team_stride;
} sl_moe_config;

#define SL_IMPL_MOE_ALIGNMENT 256 /* of each array */
#define SL_IMPL_MOE_LINE 128      /* slots start on a line, which a link carries best */

SL_IMPL_HOST sl_status sl_impl_moe_check(const sl_moe_config *config) {
  const struct {
    const char *name;
    sl_u32 value, most;
  } sizes[] = {{"max_tokens", config->max_tokens, SL_MOE_MAX_TOKENS},
               {"hidden", config->hidden, SL_MOE_MAX_HIDDEN},
               {"experts", config->experts, SL_MOE_MAX_EXPERTS},
               {"top_k", config->top_k, SL_MOE_MAX_TOP_K}};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    if (sizes[i].value >= 1 && sizes[i].value <= sizes[i].most) continue;
    return sl_impl_fail(SL_INVALID, "config.%s is %u: give 1 to %u", sizes[i].name, sizes[i].value,
                        sizes[i].most);
  }
  if (sl_impl_is_short_float(config->type)) return SL_OK;
  return sl_impl_fail(SL_INVALID, "config.type is %d: use SL_F32, SL_F16 or SL_BF16",
                      (int)config->type);
}

/* Sets aside the next array of local memory, and returns its address. */
SL_IMPL_HOST void *sl_impl_moe_alloc(sl_u64 *next, sl_u64 count, size_t size) {
  sl_u64 start = *next;
  *next += sl_impl_round_up(count * size, SL_IMPL_MOE_ALIGNMENT);
  return (void *)start; /* NOLINT(performance-no-int-to-ptr): sizing starts from null. */
}

SL_IMPL_HOST sl_u32 sl_impl_moe_inverse(sl_u32 experts) {
  return experts == 0 ? 0 : ((1U << 31) - 1) / experts + 1;
}

/* The members of a handle that hold no address. */
SL_IMPL_HOST void sl_impl_moe_shape(const sl_moe_config *config, int rank, int ranks, sl_moe *moe) {
  memset(moe, 0, sizeof *moe);
  moe->rank = rank;
  moe->ranks = ranks;
  moe->max_tokens = config->max_tokens;
  moe->hidden = config->hidden;
  moe->experts = config->experts;
  moe->top_k = config->top_k;
  moe->type = config->type;
  moe->fp8 = config->fp8;
  moe->packs = (sl_u32)sl_packs(config->hidden, config->type);
  moe->first_expert = sl_moe_first_expert(config->experts, ranks, rank);
  moe->local_experts = sl_moe_first_expert(config->experts, ranks, rank + 1) - moe->first_expert;

  sl_u32 each = config->experts / (sl_u32)ranks;
  moe->impl.larger = config->experts % (sl_u32)ranks;
  moe->impl.boundary = moe->impl.larger * (each + 1);
  moe->impl.inverse[0] = sl_impl_moe_inverse(each + 1);
  moe->impl.inverse[1] = sl_impl_moe_inverse(each);

  sl_u32 value_packs = (sl_u32)sl_packs(config->hidden, config->fp8 ? SL_BYTES : config->type);
  sl_u32 scale_packs = config->fp8 ? (sl_u32)sl_packs((config->hidden + 127) / 128, SL_F32) : 0;
  sl_u64 header_packs = 1 + (sl_u64)config->max_tokens * config->top_k;
  moe->received.row_bytes = value_packs * SL_PACK_BYTES;
  moe->received.row_scales = scale_packs * 4;
  moe->impl.wire_packs = value_packs + scale_packs;
  moe->impl.header_bytes = (sl_u32)sl_impl_round_up(header_packs * SL_PACK_BYTES, SL_IMPL_MOE_LINE);
  moe->impl.row_pitch =
      (sl_u32)sl_impl_round_up((sl_u64)moe->impl.wire_packs * SL_PACK_BYTES, SL_IMPL_MOE_LINE);
  moe->impl.return_tiles = (moe->packs - 1) / SL_IMPL_GROUP_LANES + 1;
}

/* Lays out a handle's memory from *symmetric and *local on, and moves both past it. Within the
 * limits of a configuration no size passes 2^54. */
SL_IMPL_HOST void sl_impl_moe_lay_out(sl_moe *moe, sl_u64 *symmetric, sl_u64 *local) {
  sl_u64 ranks = (sl_u64)moe->ranks, tokens = moe->max_tokens;
  sl_u64 rows = ranks * tokens, slots = tokens * moe->top_k, entries = ranks * slots;
  moe->impl.headers_at = *symmetric;
  moe->impl.rows_at = moe->impl.headers_at + 2 * ranks * moe->impl.header_bytes;
  moe->impl.returns_at = moe->impl.rows_at + rows * moe->impl.row_pitch;
  *symmetric = moe->impl.returns_at + slots * moe->impl.return_tiles * SL_IMPL_ROW_BYTES;

  sl_moe_received *got = &moe->received;
  sl_u64 word = sizeof(sl_u32);
  *local = sl_impl_round_up(*local, SL_IMPL_MOE_ALIGNMENT);
  /* The address tells buffers apart, but may be the same in each rank's process. */
  moe->impl.salt = (sl_u32)((*local + (sl_u64)moe->rank) * 0x9E3779B97F4A7C15ULL >> 32);
  moe->impl.audit_words = ((tokens + entries) * moe->packs + 63) / 64;
  moe->impl.state = (sl_impl_moe_state *)sl_impl_moe_alloc(local, 1, sizeof(sl_impl_moe_state));
  moe->skipped = (sl_moe_skipped *)sl_impl_moe_alloc(local, 1, sizeof(sl_moe_skipped));
  got->rows = (char *)sl_impl_moe_alloc(local, rows, got->row_bytes);
  got->scales = (float *)sl_impl_moe_alloc(local, rows * got->row_scales, word);
  got->counts = (sl_u32 *)sl_impl_moe_alloc(local, moe->local_experts, word);
  got->starts = (sl_u32 *)sl_impl_moe_alloc(local, moe->local_experts + 1, word);
  got->row_of = (sl_u32 *)sl_impl_moe_alloc(local, entries, word);
  got->tickets = (sl_ticket *)sl_impl_moe_alloc(local, entries, sizeof(sl_ticket));
  got->weights = (float *)sl_impl_moe_alloc(local, entries, word);
  moe->impl.choices =
      (sl_impl_moe_choice *)sl_impl_moe_alloc(local, slots + SL_BATCH, sizeof(sl_impl_moe_choice));
  moe->impl.sent = (sl_u64 *)sl_impl_moe_alloc(local, tokens, sizeof(sl_u64));
  moe->impl.combined = (sl_u32 *)sl_impl_moe_alloc(local, tokens * moe->packs, word);
  moe->impl.audit = (sl_u64 *)sl_impl_moe_alloc(local, 2 * moe->impl.audit_words, sizeof(sl_u64));
}

/* ranks is the communicator's. A refusal is in the region's status, for the ranks to vote on. */
SL_IMPL_HOST sl_impl_region sl_impl_moe_region(const sl_moe_config *config, int ranks,
                                               const void *result) {
  sl_impl_region region = sl_impl_empty_region(SL_IMPL_MOE);
  if (config == NULL || result == NULL) {
    region.status = sl_impl_fail(SL_INVALID, "config or the place for the result is null");
    return region;
  }
  region.config.multicast = SL_MULTICAST_OFF;
  region.config.timeout_ms = config->timeout_ms;
  region.config.team_size = config->team_size;
  region.config.team_stride = config->team_stride;
  region.status = sl_impl_moe_check(config);
  SL_IMPL_STEP(region.status, sl_impl_check_teams(&region.config, ranks));
  if (region.status != SL_OK) return region;

  const sl_impl_setting settings[] = {
      {"config.max_tokens", config->max_tokens}, {"config.hidden", config->hidden},
      {"config.experts", config->experts},       {"config.top_k", config->top_k},
      {"config.type", (sl_u64)config->type},     {"config.fp8", config->fp8}};
  memcpy(region.settings, settings, sizeof settings);

  sl_moe largest; /* no rank has more experts than the first */
  sl_impl_moe_shape(config, 0, sl_impl_team_size(&region.config, ranks), &largest);
  sl_impl_moe_lay_out(&largest, &region.symmetric_bytes, &region.local_bytes);
  region.local_bytes += SL_IMPL_MOE_ALIGNMENT; /* for the alignment of its start */
  return region;
}

/* Fills each sl_moe after creation, or zeroes it on failure. */
SL_IMPL_HOST sl_status sl_impl_moe_fill_handles(sl_status status, const sl_moe_config *config,
                                                const sl_owner *owners, int count, sl_moe *moes) {
  for (int i = 0; moes != NULL && i < count && count <= SL_MAX_RANKS; i++) {
    memset(&moes[i], 0, sizeof moes[i]);
    if (status != SL_OK || config == NULL) continue;
    const sl_channel *channel = &owners[i].channel;
    sl_u64 symmetric = owners[i].impl.extent.region_at;
    sl_u64 local = (sl_u64)channel->impl.faults.control + owners[i].impl.extent.local_region_at;
    sl_impl_moe_shape(config, channel->rank, channel->ranks, &moes[i]);
    sl_impl_moe_lay_out(&moes[i], &symmetric, &local);
    moes[i].impl.peers = channel->impl.peers;
    moes[i].impl.faults = channel->impl.faults;
  }
  return status;
}

/* The device memory that a buffer takes on each rank. */
typedef struct sl_moe_memory {
  size_t symmetric;
  size_t local; /* most of it is moe.received.rows */
} sl_moe_memory;

/* Checks a configuration for a communicator of `ranks` ranks, and gives the memory it takes. */
SL_IMPL_HOST sl_status sl_moe_bytes(const sl_moe_config *config, int ranks, sl_moe_memory *bytes) {
  sl_impl_region region = sl_impl_moe_region(config, ranks, bytes);
  sl_impl_extent extent;
  sl_status status = sl_impl_measure(&region, ranks, &extent);
  if (status != SL_OK || bytes == NULL) return status;
  bytes->symmetric = extent.bytes;
  bytes->local = extent.state_bytes;
  return SL_OK;
}

/* sl_loopback_create for routed tokens: fills an owner and a handle for each rank. */
SL_IMPL_HOST sl_status sl_moe_loopback_create(int ranks, const sl_moe_config *config,
                                              sl_owner *owners, sl_moe *moes) {
  sl_impl_region region = sl_impl_moe_region(config, ranks, moes);
  sl_status status = sl_impl_loopback_create(ranks, &region, owners);
  return sl_impl_moe_fill_handles(status, config, owners, ranks, moes);
}

#endif
