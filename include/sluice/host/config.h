/* A channel's configuration: its checks, and the memory that it takes.
 * C11 or C++. host.h includes this. */
#ifndef SL_HOST_CONFIG_H
#define SL_HOST_CONFIG_H

#include <string.h>

#include "../base/support.h"
#include "../channel/call_types.h"
#include "../channel/tile_layout.h"
#include "error.h"

#define SL_IMPL_DEFAULT_TIMEOUT_MS 60000

/* sl_make_plan fills one in. By hand, zero it and set lanes or tiles: zero is every other member's
 * default. */
typedef struct sl_config {
  sl_u32 lanes; /* packs that one rank can have in flight in rounds, in up to 64 GiB */
  sl_wire wire;
  sl_multicast multicast;
  sl_u32 timeout_ms; /* how long one wait may last, by default 60 s; it may differ between ranks */

  /* Cuts the ranks into teams of team_size, whose members are team_stride apart. Each rank gets a
   * channel over its own team, with ranks counted from 0. By default all are one team. */
  int team_size;
  int team_stride;

  sl_u64 switch_bytes;   /* staging memory for SL_IN_SWITCH: the bytes that it has in flight */
  sl_u64 one_shot_bytes; /* sl_choose takes one-shot below this */
  sl_u64 two_shot_bytes; /* and prefers NCCL above this */

  sl_u32 tiles; /* that one rank can have in flight, in up to 4 GiB */
} sl_config;

#define SL_IMPL_REGION_SETTINGS 12

typedef struct sl_impl_setting {
  const char *name;
  sl_u64 value;
} sl_impl_setting;

typedef enum sl_impl_kind { SL_IMPL_CHANNEL, SL_IMPL_MOE, SL_IMPL_NET } sl_impl_kind;

/* What a creator asks for. Every kind shares set-up, faults, reset and teardown. */
typedef struct sl_impl_region {
  sl_impl_kind kind;
  sl_status status; /* of the kind's own checks, so that every rank learns of a failure */
  sl_config config; /* teams and the timeout, and the lanes and tiles of a kind that has any */

  /* The kind's own memory and settings. */
  sl_u64 symmetric_bytes; /* starts as SL_IMPL_EMPTY_BYTE */
  sl_u64 local_bytes;     /* starts as zeros */
  sl_u32 moe_header_bytes;
  sl_impl_setting settings[SL_IMPL_REGION_SETTINGS]; /* that the ranks compare, until a null name */

  /* Above one node, each node gets a channel over its own ranks. */
  int nodes, signals, contexts;
  /* Unless null, each rank's last local step, given context and that rank's sl_impl_rank_setup. */
  sl_status (*finish)(const void *context, void *setup);
  const void *context;
  const void *kernel; /* that finish launches, or null */
} sl_impl_region;

SL_IMPL_HOST sl_impl_region sl_impl_empty_region(sl_impl_kind kind) {
  sl_impl_region region;
  memset(&region, 0, sizeof region);
  region.kind = kind;
  region.nodes = 1;
  return region;
}

/* Where the parts of one rank's memory start.
 *
 *   symmetric  | polled slots | sums | staging | tiles | their words | call record | headers |
 *                the kind's |
 *   state      | control | spare | wait times | lane states | claims | paused rounds | row sums |
 *                the kind's |
 *
 * Peers never touch the state. Its lane states and claims are followed by those of the tile
 * slots. */
typedef struct sl_impl_extent {
  size_t sums_at, staging_at, tiles_at, tile_words_at, record_at, headers_at, region_at, bytes;
  size_t moe_header_bytes; /* from one source's count to the next, at region_at */
  size_t paused_at, row_sums_at, local_region_at, state_bytes;
} sl_impl_extent;

#define SL_IMPL_STAGED_BYTES ((sl_u64)SL_IMPL_STAGED_PACKS * SL_PACK_BYTES)

SL_IMPL_HOST sl_u64 sl_impl_round_up(sl_u64 bytes, sl_u64 unit) {
  return (bytes + unit - 1) / unit * unit;
}

SL_IMPL_HOST int sl_impl_team_stride(const sl_config *config) {
  return config->team_stride == 0 ? 1 : config->team_stride;
}

SL_IMPL_HOST int sl_impl_team_size(const sl_config *config, int ranks) {
  return config->team_size == 0 ? ranks / sl_impl_team_stride(config) : config->team_size;
}

SL_IMPL_HOST sl_u32 sl_impl_staging_buffers(const sl_config *config) {
  return (sl_u32)(sl_impl_round_up(config->switch_bytes, SL_IMPL_STAGED_BYTES) /
                  SL_IMPL_STAGED_BYTES);
}

/* The defaults start from thresholds published for GB200: one-shot below 1 MiB up to 4 ranks and
 * below 512 KiB at 8, then two-shot up to 2 to 8 MiB. Past 8 ranks a rank receives as much as at 8.
 * Two ranks send no more in one-shot than in two-shot. LL sends twice the bytes. With multicast
 * NCCL adds in the switch, and so takes the low end of the range. */
SL_IMPL_HOST sl_u64 sl_impl_one_shot_bytes(const sl_config *config, int ranks) {
  if (config->one_shot_bytes != 0) return config->one_shot_bytes;
  if (ranks <= 2) return ~0ULL;
  return (4ULL << 20) / (sl_u64)(ranks < 4 ? 4 : ranks) / (config->wire == SL_LL ? 2 : 1);
}

SL_IMPL_HOST sl_u64 sl_impl_two_shot_bytes(const sl_config *config, sl_bool multicast) {
  if (config->two_shot_bytes != 0) return config->two_shot_bytes;
  return (multicast ? 2ULL << 20 : 8ULL << 20) / (config->wire == SL_LL ? 2 : 1);
}

SL_IMPL_HOST sl_status sl_impl_check_teams(const sl_config *config, int ranks) {
  if (ranks < 1 || ranks > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID, "a channel has 1 to %d ranks, not %d", SL_MAX_RANKS, ranks);
  }
  int stride = sl_impl_team_stride(config), size = sl_impl_team_size(config, ranks);
  if (stride < 1 || size < 1 || ranks % stride != 0 || ranks / stride % size != 0) {
    return sl_impl_fail(SL_INVALID,
                        "config.team_size %d and config.team_stride %d do not cut %d ranks into "
                        "equal teams: their product must divide it",
                        config->team_size, config->team_stride, ranks);
  }
  if (size < ranks && config->multicast == SL_MULTICAST_REQUIRED) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "a team of %d among %d ranks has no multicast: give it a communicator of "
                        "its own with ncclCommSplit, or use SL_MULTICAST_AUTO",
                        size, ranks);
  }
  return SL_OK;
}

SL_IMPL_HOST sl_status sl_impl_check_config(const sl_config *config) {
  if ((unsigned)config->wire > (unsigned)SL_LL8) {
    return sl_impl_fail(SL_INVALID,
                        "config.wire is %d: use SL_SENTINEL, SL_LL, SL_LL8 or SL_COUNTED",
                        (int)config->wire);
  }
  if ((unsigned)config->multicast > (unsigned)SL_MULTICAST_REQUIRED) {
    return sl_impl_fail(SL_INVALID, "config.multicast is %d: use an SL_MULTICAST_ value",
                        (int)config->multicast);
  }
  if (config->tiles != 0 && config->wire != SL_SENTINEL && config->wire != SL_LL)
    return sl_impl_fail(SL_INVALID,
                        "tiles need SL_SENTINEL or SL_LL: plan other formats with SL_FORM_ROUNDS");
  if (config->wire == SL_COUNTED && config->lanes % SL_IMPL_LINE_LANES != 0) {
    return sl_impl_fail(SL_INVALID, "config.lanes is %u: SL_COUNTED takes a multiple of %d",
                        config->lanes, SL_IMPL_LINE_LANES);
  }
  if (config->wire == SL_COUNTED && config->switch_bytes != 0) {
    return sl_impl_fail(
        SL_INVALID, "an SL_COUNTED channel serves SL_ATOMIC alone: leave config.switch_bytes 0");
  }
  if (config->switch_bytes > config->lanes * SL_IMPL_STAGED_BYTES) {
    return sl_impl_fail(
        SL_INVALID,
        "config.switch_bytes is %llu: give it a lane for each %llu bytes, not %u in all",
        config->switch_bytes, SL_IMPL_STAGED_BYTES, config->lanes);
  }
  return SL_OK;
}

SL_IMPL_HOST sl_impl_region sl_impl_channel_region(const sl_config *config) {
  sl_impl_region region = sl_impl_empty_region(SL_IMPL_CHANNEL);
  if (config == NULL) {
    region.status = sl_impl_fail(SL_INVALID, "config is null");
  } else if (config->lanes == 0 && config->tiles == 0) {
    region.status = sl_impl_fail(
        SL_INVALID, "config.lanes is 0, and so is config.tiles: sl_make_plan gives both");
  } else {
    region.config = *config;
  }
  return region;
}

SL_IMPL_HOST sl_status sl_impl_measure(const sl_impl_region *region, int ranks,
                                       sl_impl_extent *extent) {
  const sl_config *config = &region->config;
  memset(extent, 0, sizeof *extent);
  sl_status status = region->status;
  SL_IMPL_STEP(status, sl_impl_check_config(config));
  SL_IMPL_STEP(status, sl_impl_check_teams(config, ranks));
  if (status != SL_OK) return status;

  int size = sl_impl_team_size(config, ranks);
  extent->sums_at = sl_impl_polled_bytes(config->lanes, size, config->wire);
  extent->staging_at = sl_impl_slots_bytes(config->lanes, size, config->wire);
  if (extent->sums_at > SL_IMPL_MOST_SLOT_BYTES) {
    return sl_impl_fail(
        SL_INVALID, "config.lanes is %u, whose slots would take more than 64 GiB: try fewer lanes",
        config->lanes);
  }
  sl_u64 tile_bytes = (sl_u64)config->tiles * sl_impl_tile_slot_bytes(size, config->wire);
  if (tile_bytes > SL_IMPL_MOST_TILE_BYTES) {
    return sl_impl_fail(
        SL_INVALID, "config.tiles is %u, whose slots would take more than 4 GiB: try fewer tiles",
        config->tiles);
  }
  extent->tiles_at = extent->staging_at + sl_impl_staging_buffers(config) * SL_IMPL_STAGED_BYTES;
  extent->tile_words_at = extent->tiles_at + tile_bytes;
  extent->record_at = sl_impl_round_up(
      extent->tile_words_at + 2 * sizeof(sl_u32) * config->tiles * (size_t)size, SL_PACK_BYTES);
  extent->headers_at =
      sl_impl_round_up(extent->record_at + sl_impl_record_bytes(size), SL_IMPL_HEADER_BATCH_BYTES);
  extent->region_at =
      sl_impl_round_up(extent->headers_at + sl_impl_headers_bytes(size), SL_IMPL_ROW_BYTES);
  extent->bytes = extent->region_at + sl_impl_round_up(region->symmetric_bytes, SL_IMPL_ROW_BYTES);
  extent->moe_header_bytes = region->moe_header_bytes;
  size_t states = (size_t)config->lanes + config->tiles;
  extent->paused_at = sl_impl_round_up(
      SL_IMPL_LANE_STATES_AT + states * (sizeof(sl_impl_lane_state) + sizeof(sl_u64)),
      SL_IMPL_SPARE_AT);
  extent->row_sums_at = sl_impl_round_up(
      extent->paused_at + config->lanes * sizeof(sl_impl_paused_round), SL_IMPL_SPARE_AT);
  extent->local_region_at = extent->row_sums_at + (size_t)config->tiles * SL_IMPL_ROW_SUMS_BYTES;
  extent->state_bytes = extent->local_region_at + region->local_bytes;
  return SL_OK;
}

/* Checks a configuration for a communicator of `ranks` ranks, and gives the symmetric memory that
 * it takes on each. */
SL_IMPL_HOST sl_status sl_channel_bytes(const sl_config *config, int ranks, size_t *bytes) {
  if (config == NULL || bytes == NULL) return sl_impl_fail(SL_INVALID, "config or bytes is null");
  sl_impl_extent extent;
  sl_impl_region region = sl_impl_channel_region(config);
  sl_status status = sl_impl_measure(&region, ranks, &extent);
  if (status == SL_OK) *bytes = extent.bytes;
  return status;
}

#endif
