/* Sizing and making the buffers for routed tokens. Include moe_host.h. */
#ifndef SL_HOST_MOE_H
#define SL_HOST_MOE_H

#include "../fuse/norm_types.h"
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
  sl_moe_layout layout;
  sl_moe_returns returns;
  sl_format format;   /* any but the first: tokens go out in it, through sl_moe_send_quantized */
  sl_u32 value_bytes; /* if not 0, a token goes out as an opaque payload of these many bytes */
  sl_u32 scale_bytes; /* and these many of scales, a multiple of 4 */
  sl_scale_layout scale_layout; /* of moe.received.scales */
} sl_moe_config;

#define SL_IMPL_MOE_ALIGNMENT 256 /* of each array */
#define SL_IMPL_MOE_LINE 128      /* slots start on a line, which a link carries best */

#define SL_IMPL_MOE_LINKS 8         /* the most: they fit one GIN context */
#define SL_IMPL_MOE_COMM_BYTES 4096 /* for the ncclDevComm */

SL_IMPL_HOST sl_status sl_impl_moe_check(const sl_moe_config *config) {
  const struct {
    const char *name;
    sl_u32 value, least, most;
  } sizes[] = {{"max_tokens", config->max_tokens, 1, SL_MOE_MAX_TOKENS},
               {"hidden", config->hidden, 1, SL_MOE_MAX_HIDDEN},
               {"experts", config->experts, 1, SL_MOE_MAX_EXPERTS},
               {"top_k", config->top_k, 1, SL_MOE_MAX_TOP_K},
               {"layout", (sl_u32)config->layout, 0, SL_EXPERT_MAJOR},
               {"returns", (sl_u32)config->returns, 0, SL_PER_RANK},
               {"format", (sl_u32)config->format, 0, SL_NVFP4},
               {"value_bytes", config->value_bytes, 0, SL_MOE_MAX_HIDDEN},
               {"scale_bytes", config->scale_bytes, 0, SL_MOE_MAX_HIDDEN},
               {"scale_layout", (sl_u32)config->scale_layout, 0, SL_SCALES_SWIZZLED}};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    if (sizes[i].value >= sizes[i].least && sizes[i].value <= sizes[i].most) continue;
    return sl_impl_fail(SL_INVALID, "config.%s is %u: give %u to %u", sizes[i].name, sizes[i].value,
                        sizes[i].least, sizes[i].most);
  }
  if (!sl_impl_is_short_float(config->type))
    return sl_impl_fail(SL_INVALID, "config.type is %d: use SL_F32, SL_F16 or SL_BF16",
                        (int)config->type);
  if (config->value_bytes != 0 && (config->fp8 || config->format != SL_FP8_F32))
    return sl_impl_fail(
        SL_INVALID,
        "config.value_bytes is for an opaque payload: leave config.fp8 and config.format 0");
  if (config->scale_bytes % 4 != 0 || (config->scale_bytes != 0 && config->value_bytes == 0))
    return sl_impl_fail(
        SL_INVALID,
        "config.scale_bytes is %u: give a multiple of 4, and config.value_bytes with it",
        config->scale_bytes);
  if (config->format != SL_FP8_F32 && config->hidden % SL_E4M3_GROUP != 0)
    return sl_impl_fail(SL_INVALID, "config.hidden is %u: config.format needs a multiple of %d",
                        config->hidden, SL_E4M3_GROUP);
  return SL_OK;
}

SL_IMPL_HOST sl_status sl_impl_moe_check_nodes(const sl_moe_config *config, int nodes, int ranks) {
  if (nodes == 1) return SL_OK;
  if (nodes < 1 || nodes > SL_MAX_RANKS / ranks)
    return sl_impl_fail(SL_INVALID,
                        "%d nodes of %d ranks are too many or none: MoE takes 1 to %d ranks", nodes,
                        ranks, SL_MAX_RANKS);
  if (config->team_size != 0 || config->team_stride != 0)
    return sl_impl_fail(SL_INVALID,
                        "a buffer that spans nodes has no teams: split the communicator");
  if (config->max_tokens > SL_MOE_MAX_TOKENS / (sl_u32)nodes)
    return sl_impl_fail(SL_INVALID, "config.max_tokens is %u, and %d nodes take at most %d",
                        config->max_tokens, nodes, SL_MOE_MAX_TOKENS / nodes);
  return SL_OK;
}

SL_IMPL_HOST sl_u32 sl_impl_moe_payload_of(const sl_moe_config *config) {
  if (config->value_bytes != 0) return SL_IMPL_MOE_OPAQUE;
  if (!config->fp8 && config->format == SL_FP8_F32) return SL_IMPL_MOE_VALUES;
  return (sl_u32)SL_IMPL_MOE_QUANTIZED + (sl_u32)config->format;
}

/* The members that say how a row crosses and is received. */
SL_IMPL_HOST void sl_impl_moe_shape_rows(const sl_moe_config *config, sl_moe *moe) {
  sl_u32 payload = sl_impl_moe_payload_of(config), bytes = config->value_bytes;
  sl_u32 words = config->scale_bytes / 4, sent_words = words;
  if (payload == SL_IMPL_MOE_VALUES) bytes = moe->packs * SL_PACK_BYTES;
  if (payload >= SL_IMPL_MOE_QUANTIZED) {
    bytes = config->format == SL_NVFP4 ? config->hidden / 2 : config->hidden;
    words = sl_scale_words(config->format, config->hidden);
    sent_words = config->format == SL_FP8_UE8M0 ? config->hidden / SL_E4M3_GROUP : words;
  }
  if (payload == SL_IMPL_MOE_QUANTIZED && config->scale_layout == SL_SCALES_ROW_MAJOR)
    words = (sl_u32)sl_impl_round_up(words, 4);

  sl_u32 value_packs = (sl_u32)sl_packs(bytes, SL_BYTES);
  moe->received.row_bytes = value_packs * SL_PACK_BYTES;
  moe->received.row_scales = words;
  moe->impl.payload = payload;
  moe->impl.scale_layout = config->scale_layout;
  moe->impl.wire_packs = value_packs + (sl_u32)sl_packs(sent_words, SL_U32);
  moe->sent_packs = payload == SL_IMPL_MOE_OPAQUE ? moe->impl.wire_packs : moe->packs;
  moe->impl.row_pitch =
      (sl_u32)sl_impl_round_up((sl_u64)moe->impl.wire_packs * SL_PACK_BYTES, SL_IMPL_MOE_LINE);
  if (payload == SL_IMPL_MOE_OPAQUE || config->format == SL_NVFP4)
    moe->impl.escapes_at = moe->impl.row_pitch;
  moe->impl.row_pitch += moe->impl.escapes_at;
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
SL_IMPL_HOST void sl_impl_moe_shape(const sl_moe_config *config, int rank, int nodes,
                                    int node_ranks, sl_moe *moe) {
  int ranks = nodes * node_ranks;
  memset(moe, 0, sizeof *moe);
  moe->nodes = nodes;
  moe->impl.node = (sl_u32)(rank / node_ranks);
  moe->impl.first_rank = (sl_u32)(rank - rank % node_ranks);
  moe->impl.node_inverse = 0xFFFFU / (sl_u32)node_ranks + 1;
  moe->impl.return_tokens = (sl_u32)nodes * config->max_tokens;
  moe->rank = rank;
  moe->ranks = ranks;
  moe->max_tokens = config->max_tokens;
  moe->hidden = config->hidden;
  moe->experts = config->experts;
  moe->top_k = config->top_k;
  moe->type = config->type;
  moe->fp8 = config->fp8;
  moe->layout = config->layout;
  moe->returns = config->returns;
  moe->packs = (sl_u32)sl_packs(config->hidden, config->type);
  moe->first_expert = sl_moe_first_expert(config->experts, ranks, rank);
  moe->local_experts = sl_moe_first_expert(config->experts, ranks, rank + 1) - moe->first_expert;

  sl_u32 each = config->experts / (sl_u32)ranks;
  moe->impl.larger = config->experts % (sl_u32)ranks;
  moe->impl.boundary = moe->impl.larger * (each + 1);
  moe->impl.inverse[0] = sl_impl_moe_inverse(each + 1);
  moe->impl.inverse[1] = sl_impl_moe_inverse(each);

  sl_impl_moe_shape_rows(config, moe);
  sl_u64 header_bytes = SL_PACK_BYTES + (sl_u64)config->max_tokens * config->top_k * sizeof(sl_u64);
  moe->impl.header_bytes = (sl_u32)sl_impl_round_up(header_bytes, SL_IMPL_MOE_LINE);
  moe->impl.return_tiles = (moe->packs - 1) / SL_IMPL_GROUP_LANES + 1;
}

/* The memory of the gateways between nodes, which net/moe_layout.h describes. */
SL_IMPL_HOST void sl_impl_moe_lay_out_gateways(sl_moe *moe, sl_u64 *symmetric, sl_u64 *local) {
  sl_u32 links = moe->max_tokens < SL_IMPL_MOE_LINKS ? moe->max_tokens : SL_IMPL_MOE_LINKS;
  sl_u64 tokens = (moe->max_tokens + links - 1) / links, entries = tokens * moe->top_k;
  sl_u64 gateways = (sl_u64)links * (sl_u64)(moe->nodes - 1);
  moe->impl.links = links;
  moe->impl.message_bytes = sl_impl_round_up(
      (1 + (entries + 1) / 2 + tokens * moe->impl.wire_packs) * SL_PACK_BYTES, SL_IMPL_MOE_LINE);
  moe->impl.reply_bytes = sl_impl_round_up(entries * moe->packs * SL_PACK_BYTES, SL_IMPL_MOE_LINE);
  moe->impl.boxes_at = *symmetric;
  *symmetric += 2 * gateways * moe->impl.message_bytes + (gateways + links) * moe->impl.reply_bytes;
  moe->impl.hops = (sl_u32 *)sl_impl_moe_alloc(local, gateways, sizeof(sl_u32));
  moe->impl.staged = (char *)sl_impl_moe_alloc(
      local, (sl_u64)moe->max_tokens * moe->impl.wire_packs, SL_PACK_BYTES);
  moe->impl.staged_by =
      (sl_u32 *)sl_impl_moe_alloc(local, (sl_u64)moe->max_tokens * moe->sent_packs, sizeof(sl_u32));
}

/* Lays out a handle's memory from *symmetric and *local on, and moves both past it. Within the
 * limits of a configuration no size passes 2^63. */
SL_IMPL_HOST void sl_impl_moe_lay_out(sl_moe *moe, sl_u64 *symmetric, sl_u64 *local) {
  sl_u64 ranks = (sl_u64)moe->ranks, tokens = moe->max_tokens;
  sl_u64 rows = ranks * tokens, slots = tokens * moe->top_k, entries = ranks * slots;
  moe->impl.headers_at = *symmetric;
  moe->impl.rows_at = moe->impl.headers_at + 2 * ranks * moe->impl.header_bytes;
  moe->impl.returns_at = moe->impl.rows_at + rows * moe->impl.row_pitch;
  *symmetric = moe->impl.returns_at +
               (sl_u64)moe->nodes * slots * moe->impl.return_tiles * SL_IMPL_ROW_BYTES;

  sl_moe_received *got = &moe->received;
  sl_u64 word = sizeof(sl_u32);
  *local = sl_impl_round_up(*local + (moe->nodes > 1 ? SL_IMPL_MOE_COMM_BYTES : 0),
                            SL_IMPL_MOE_ALIGNMENT);
  /* The address tells buffers apart, but may be the same in each rank's process. */
  moe->impl.salt = (sl_u32)((*local + (sl_u64)moe->rank) * 0x9E3779B97F4A7C15ULL >> 32);
  moe->impl.audit_words =
      ((tokens + entries) * (moe->packs > moe->sent_packs ? moe->packs : moe->sent_packs) + 63) /
      64;
  moe->impl.state = (sl_impl_moe_state *)sl_impl_moe_alloc(local, 1, sizeof(sl_impl_moe_state));
  moe->skipped = (sl_moe_skipped *)sl_impl_moe_alloc(local, 1, sizeof(sl_moe_skipped));
  sl_u64 matrices = moe->layout == SL_EXPERT_MAJOR ? moe->local_experts : 1;
  sl_u64 scale_rows = sl_scale_rows(moe->impl.scale_layout, (sl_u32)rows);
  got->rows = (char *)sl_impl_moe_alloc(local, matrices * rows, got->row_bytes);
  got->scales = (float *)sl_impl_moe_alloc(local, matrices * scale_rows * got->row_scales, word);
  got->counts = (sl_u32 *)sl_impl_moe_alloc(local, moe->local_experts, word);
  got->starts = (sl_u32 *)sl_impl_moe_alloc(local, moe->local_experts + 1, word);
  got->row_of = (sl_u32 *)sl_impl_moe_alloc(local, entries, word);
  got->tickets = (sl_ticket *)sl_impl_moe_alloc(local, entries, sizeof(sl_ticket));
  got->weights = (float *)sl_impl_moe_alloc(local, entries, word);
  got->topk_ids = (int *)sl_impl_moe_alloc(local, entries, word);
  got->topk_weights = (float *)sl_impl_moe_alloc(local, entries, word);
  got->token_tickets = (sl_ticket *)sl_impl_moe_alloc(local, rows, sizeof(sl_ticket));
  moe->impl.results_at = (sl_u32 *)sl_impl_moe_alloc(local, entries, word);
  moe->impl.picks = (sl_u64 *)sl_impl_moe_alloc(local, slots, sizeof(sl_u64));
  moe->impl.choices =
      (sl_impl_moe_choice *)sl_impl_moe_alloc(local, slots + SL_BATCH, sizeof(sl_impl_moe_choice));
  moe->impl.sent = (sl_u64 *)sl_impl_moe_alloc(local, tokens, sizeof(sl_u64));
  moe->impl.combined = (sl_u32 *)sl_impl_moe_alloc(local, tokens * moe->packs, word);
  moe->impl.audit = (sl_u64 *)sl_impl_moe_alloc(local, 2 * moe->impl.audit_words, sizeof(sl_u64));
  if (moe->nodes > 1) sl_impl_moe_lay_out_gateways(moe, symmetric, local);
}

/* ranks are those of a node. A refusal is in the region's status, for the ranks to vote on. */
SL_IMPL_HOST sl_impl_region sl_impl_moe_region(const sl_moe_config *config, int nodes, int ranks,
                                               const void *result) {
  sl_impl_region region = sl_impl_empty_region(SL_IMPL_MOE);
  region.nodes = nodes;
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
  SL_IMPL_STEP(region.status, sl_impl_moe_check_nodes(config, nodes, ranks));
  if (region.status != SL_OK) return region;

  const sl_impl_setting settings[] = {{"config.max_tokens", config->max_tokens},
                                      {"config.hidden", config->hidden},
                                      {"config.experts", config->experts},
                                      {"config.top_k", config->top_k},
                                      {"config.type", (sl_u64)config->type},
                                      {"config.fp8", config->fp8},
                                      {"config.layout", (sl_u64)config->layout},
                                      {"config.returns", (sl_u64)config->returns},
                                      {"config.format", (sl_u64)config->format},
                                      {"config.value_bytes", config->value_bytes},
                                      {"config.scale_bytes", config->scale_bytes},
                                      {"config.scale_layout", (sl_u64)config->scale_layout}};
  memcpy(region.settings, settings, sizeof settings);

  sl_moe largest; /* no rank has more experts than the first */
  sl_impl_moe_shape(config, 0, nodes, sl_impl_team_size(&region.config, ranks), &largest);
  if (config->layout == SL_EXPERT_MAJOR && largest.local_experts > SL_MOE_MAX_EXPERT_MAJOR) {
    region.status = sl_impl_fail(
        SL_INVALID, "config.experts gives a rank %u, and SL_EXPERT_MAJOR takes at most %d",
        largest.local_experts, SL_MOE_MAX_EXPERT_MAJOR);
    return region;
  }
  sl_impl_moe_lay_out(&largest, &region.symmetric_bytes, &region.local_bytes);
  region.moe_header_bytes = largest.impl.header_bytes;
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
    sl_impl_moe_shape(config, sl_impl_own_rank(&owners[i]), owners[i].impl.nodes, channel->ranks,
                      &moes[i]);
    sl_impl_moe_lay_out(&moes[i], &symmetric, &local);
    moes[i].impl.peers = channel->impl.peers;
    moes[i].impl.faults = channel->impl.faults;
    moes[i].impl.outbox =
        channel->impl.peers.inbox - channel->impl.peers.slots.stride * (sl_u64)channel->rank +
        moes[i].impl.rows_at + (sl_u64)moes[i].rank * config->max_tokens * moes[i].impl.row_pitch;
  }
  return status;
}

/* The device memory that a buffer takes on each rank. */
typedef struct sl_moe_memory {
  size_t symmetric;
  size_t local; /* most of it is moe.received.rows */
} sl_moe_memory;

/* sl_moe_bytes for so many nodes of `ranks` ranks each. */
SL_IMPL_HOST sl_status sl_net_moe_bytes(const sl_moe_config *config, int nodes, int ranks,
                                        sl_moe_memory *bytes) {
  sl_impl_region region = sl_impl_moe_region(config, nodes, ranks, bytes);
  sl_impl_extent extent;
  sl_status status = sl_impl_measure(&region, ranks, &extent);
  if (status != SL_OK || bytes == NULL) return status;
  bytes->symmetric = extent.bytes;
  bytes->local = extent.state_bytes;
  return SL_OK;
}

/* Checks a configuration for a communicator of `ranks` ranks, and gives the memory it takes. */
SL_IMPL_HOST sl_status sl_moe_bytes(const sl_moe_config *config, int ranks, sl_moe_memory *bytes) {
  return sl_net_moe_bytes(config, 1, ranks, bytes);
}

/* sl_loopback_create for routed tokens: fills an owner and a handle for each rank. */
SL_IMPL_HOST sl_status sl_moe_loopback_create(int ranks, const sl_moe_config *config,
                                              sl_owner *owners, sl_moe *moes) {
  sl_impl_region region = sl_impl_moe_region(config, 1, ranks, moes);
  sl_status status = sl_impl_loopback_create(ranks, &region, owners);
  return sl_impl_moe_fill_handles(status, config, owners, ranks, moes);
}

#endif
