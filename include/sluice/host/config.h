/* A channel's configuration: its checks, the memory that it takes, and what it can do.
 * C11 or C++. host.h includes this. */
#ifndef SL_HOST_CONFIG_H
#define SL_HOST_CONFIG_H

#include <string.h>

#include "../base/support.h"
#include "../channel/layout.h"
#include "error.h"

#define SL_IMPL_DEFAULT_TIMEOUT_MS 60000

/* Zero it, then set lanes: zero is every other member's default. */
typedef struct sl_config {
  sl_u32 lanes; /* packs that one rank can have in flight */
  sl_wire wire;
  sl_multicast multicast;
  sl_u32 timeout_ms; /* how long one wait may last; it may differ between ranks */

  /* Cuts the ranks into teams of team_size, whose members are team_stride apart. Each rank gets a
   * channel over its own team, with ranks counted from 0. By default all are one team. */
  int team_size;
  int team_stride;

  sl_u64 switch_bytes;   /* staging memory for SL_IN_SWITCH: the bytes that it has in flight */
  sl_u64 one_shot_bytes; /* sl_choose takes one-shot below this */
  sl_u64 two_shot_bytes; /* and prefers NCCL above this */
} sl_config;

#define SL_IMPL_ANNEX_SETTINGS 12

typedef struct sl_impl_setting {
  const char *name;
  sl_u64 value;
} sl_impl_setting;

/* Memory that another part of the kit keeps with a channel, to share set-up, faults and reset. */
typedef struct sl_impl_annex {
  sl_status status;   /* of that part's own checks, so that every rank hears of a failure */
  sl_u64 bytes;       /* symmetric; starts as SL_IMPL_EMPTY_BYTE */
  sl_u64 local_bytes; /* starts as zeros */
  sl_impl_setting settings[SL_IMPL_ANNEX_SETTINGS]; /* that the ranks compare, until a null name */

  /* A network's. With nodes, each node gets a channel over its own ranks. */
  int nodes, signals, contexts;
  /* Unless null, each rank's last local step, given context and that rank's sl_impl_joiner. */
  sl_status (*finish)(const void *context, void *joiner);
  const void *context;
} sl_impl_annex;

/* Where the parts of one rank's memory start.
 *
 *   symmetric  | polled slots | sums | staging | annex |
 *   state      | control | spare | turns | claims  | annex |        peers never touch this */
typedef struct sl_impl_extent {
  size_t sums_at, staging_at, annex_at, bytes;
  size_t local_annex_at, state_bytes;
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

SL_IMPL_HOST sl_u32 sl_impl_switch_tiles(const sl_config *config) {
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
  if (config == NULL) return sl_impl_fail(SL_INVALID, "config is null");
  if (config->lanes == 0) {
    return sl_impl_fail(SL_INVALID, "config.lanes is 0: give a lane for each pack in flight");
  }
  if ((unsigned)config->wire > (unsigned)SL_LL8) {
    return sl_impl_fail(SL_INVALID,
                        "config.wire is %d: use SL_SENTINEL, SL_LL, SL_LL8 or SL_COUNTED",
                        (int)config->wire);
  }
  if ((unsigned)config->multicast > (unsigned)SL_MULTICAST_REQUIRED) {
    return sl_impl_fail(SL_INVALID, "config.multicast is %d: use an SL_MULTICAST_ value",
                        (int)config->multicast);
  }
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

/* annex may be null. */
SL_IMPL_HOST sl_status sl_impl_measure(const sl_config *config, const sl_impl_annex *annex,
                                       int ranks, sl_impl_extent *extent) {
  memset(extent, 0, sizeof *extent);
  sl_status status = annex == NULL ? SL_OK : annex->status;
  SL_IMPL_STEP(status, sl_impl_check_config(config));
  if (config == NULL) return status;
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
  extent->annex_at = extent->staging_at + sl_impl_switch_tiles(config) * SL_IMPL_STAGED_BYTES;
  extent->bytes =
      extent->annex_at + (annex == NULL ? 0 : sl_impl_round_up(annex->bytes, SL_IMPL_ROW_BYTES));
  extent->local_annex_at = sl_impl_round_up(
      SL_IMPL_TURNS_AT + config->lanes * (sizeof(sl_impl_turn) + sizeof(sl_u64)), SL_IMPL_SPARE_AT);
  extent->state_bytes = extent->local_annex_at + (annex == NULL ? 0 : annex->local_bytes);
  return SL_OK;
}

/* Checks a configuration for a communicator of `ranks` ranks, and gives the symmetric memory that
 * it takes on each. */
SL_IMPL_HOST sl_status sl_channel_bytes(const sl_config *config, int ranks, size_t *bytes) {
  if (config == NULL || bytes == NULL) return sl_impl_fail(SL_INVALID, "config or bytes is null");
  sl_impl_extent extent;
  sl_status status = sl_impl_measure(config, NULL, ranks, &extent);
  if (status == SL_OK) *bytes = extent.bytes;
  return status;
}

/* ---- Refusals ---- */

/* Puts an objection to a request into words. */
SL_IMPL_HOST sl_status sl_impl_explain(const char *prefix, sl_impl_objection objection,
                                       sl_u32 request) {
  static const char *const types[] = {"f32", "f16", "bf16", "f64",  "i32",
                                      "u32", "i64", "u64",  "bytes"};
  static const char *const ops[] = {"sum", "prod", "min", "max", "avg"};
  static const char *const algorithms[] = {"one-shot", "two-shot", "atomic", "in-switch"};
  static const char *const wires[] = {"SL_SENTINEL", "SL_LL", "SL_COUNTED", "SL_LL8"};
  static const char *const reasons[] = {
      "",
      "",
      "the sentinel carries only f32, f16 and bf16; use an SL_LL channel",
      "bytes can be moved, but not reduced, weighted or held to a limit",
      "integers take no weights",
      "this algorithm only sums f32, f16 and bf16; use one-shot or two-shot",
      "SL_ATOMIC needs an SL_COUNTED channel, which serves nothing else",
      "the channel has no staging memory; set config.switch_bytes",
      "this algorithm is only for all-reduce and reduce; use one-shot or two-shot",
      "the router takes only f32, f16 and bf16",
      "SL_LL8 carries half a pack, so it serves only rounds of your own; use SL_LL",
      "it needs a kernel built for sm_90 or later",
      "it needs blocks of a multiple of 8 threads",
      "in two halves it needs a lane for each pack; raise config.lanes",
      "a count is above the capacity that the call was given",
      "only f32, f16 and bf16 are reduced across nodes",
      "across nodes it needs blocks of net.threads threads",
      "the router's telemetry and a filter's sources cover at most 128 ranks",
      "across nodes an average takes no limit; use the router's mean"};
  sl_status status = sl_impl_status_of(objection);
  if (objection == SL_IMPL_NO_SUCH_VALUE) {
    return sl_impl_fail(status, "%sa type, operation, algorithm or wire format is not in its enum",
                        prefix);
  }
  sl_bool moves = (request & SL_IMPL_MOVES) != 0;
  return sl_impl_fail(
      status, "%s%s %s of %s over %s is refused: %s", prefix,
      algorithms[sl_impl_algorithm_of(request)], moves ? "transfer" : ops[sl_impl_op_of(request)],
      types[sl_impl_type_of(request)], wires[sl_impl_wire_of(request)], reasons[objection]);
}

/* Whether a channel of this configuration can reduce this way. If not, sl_last_error names why.
 * A kernel that tries anyway leaves the same message as the channel's fault. */
SL_IMPL_HOST sl_status sl_check_reduction(const sl_config *config, sl_type type, sl_op op,
                                          sl_algorithm algorithm) {
  if (config == NULL) return sl_impl_fail(SL_INVALID, "config is null");
  sl_u32 request = sl_impl_request(type, op, algorithm, config->wire);
  sl_impl_objection objection = sl_impl_object(request, config->switch_bytes != 0);
  return objection == SL_IMPL_ACCEPTED ? SL_OK : sl_impl_explain("", objection, request);
}

#endif
