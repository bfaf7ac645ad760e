/* Internal: what sl_check says of the peers' calls. It reads the headers that they have sent, and
 * after a mismatch the arguments that each has recorded in its own symmetric memory. */
#ifndef SL_HOST_MISMATCH_H
#define SL_HOST_MISMATCH_H

#include <stdlib.h>

#include "owner.h"
#include "reasons.h"

/* A record is stored before its header is sent, but no fence orders the two. */
#define SL_IMPL_RECORD_READS 16

/* What a rank knows of its peers' calls. Calls are numbered from 0. */
typedef struct sl_impl_calls {
  sl_u64 made;                  /* by this rank */
  sl_u64 reached[SL_MAX_RANKS]; /* by each, as far as its headers show */
  sl_u32 first[SL_MAX_RANKS];   /* of this rank's latest call: the signature, or an MoE tag */
  sl_u32 payloads[SL_MAX_RANKS];
  sl_impl_notice notice;
  sl_impl_call_record records[SL_MAX_RANKS];
} sl_impl_calls;

SL_IMPL_HOST sl_status sl_impl_read_from(const sl_owner *owner, int rank, sl_u64 offset, void *to,
                                         size_t bytes) {
  const sl_impl_peers *peers = &owner->channel.impl.peers;
  const char *purpose = "read the headers of the call";
  sl_u64 distance = (sl_u64)rank * peers->slots.stride;
  sl_status status = SL_OK;
  if (peers->distances != NULL)
    status = sl_impl_copy_now(&distance, peers->distances + rank, 0, sizeof distance, purpose);
  SL_IMPL_STEP(status,
               sl_impl_copy_now(to, peers->slots.base + distance + offset, 0, bytes, purpose));
  return status;
}

/* A peer is at most one call ahead or behind. */
SL_IMPL_HOST sl_status sl_impl_read_headers(const sl_owner *owner, const sl_impl_control *control,
                                            sl_impl_calls *calls) {
  const sl_channel *channel = &owner->channel;
  sl_u32 words[(1 + SL_MAX_RANKS / SL_BATCH) * SL_IMPL_HEADER_BATCH_BYTES / 4] = {0};
  sl_status status = sl_impl_read_from(owner, channel->rank, owner->impl.extent.headers_at, words,
                                       sl_impl_headers_bytes(channel->ranks));
  memcpy(&calls->notice, words, sizeof calls->notice);
  calls->made = control->calls;
  sl_u32 next = (sl_u32)calls->made % 4, latest = (next + 3) % 4;
  for (int rank = 0; rank < channel->ranks; rank++) {
    const sl_u32 *header = words + sl_impl_header_offset(latest, rank) / 4;
    calls->first[rank] = header[0] & ~SL_IMPL_NUMBER_BITS;
    calls->payloads[rank] = header[1];
    calls->reached[rank] = calls->made - (header[0] / 2 % 2 != latest / 2) +
                           (words[sl_impl_header_offset(next, rank) / 4] / 2 % 2 == next / 2);
  }
  return status;
}

/* The same from the counts of an MoE call (moe/layout.h). */
SL_IMPL_HOST sl_status sl_impl_read_counts(const sl_owner *owner, const sl_impl_control *control,
                                           sl_impl_calls *calls) {
  const sl_channel *channel = &owner->channel;
  const sl_impl_extent *extent = &owner->impl.extent;
  sl_status status = SL_OK;
  calls->made = control->epoch + 1ULL;
  for (int rank = 0, ranks = sl_impl_named_ranks(owner); rank < ranks && status == SL_OK; rank++) {
    sl_u32 count[4] = {0}, header = control->epoch % 2 * (sl_u32)ranks + (sl_u32)rank;
    status = sl_impl_read_from(owner, channel->rank,
                               extent->region_at + header * extent->moe_header_bytes, count,
                               sizeof count);
    calls->first[rank] = count[2];
    calls->reached[rank] = calls->made - (count[3] != control->epoch / 2);
  }
  return status;
}

/* Whether a rank's record is the one that its header was made from. */
SL_IMPL_HOST sl_bool sl_impl_is_current(const sl_impl_calls *calls, const sl_impl_control *control,
                                        int rank) {
  const sl_impl_call_record *record = &calls->records[rank];
  sl_u32 balance = calls->payloads[rank], self = (sl_u32)rank;
  if (sl_impl_signature(record->arguments, control->dropped) != calls->first[rank]) return 0;
  if ((record->arguments.word[SL_IMPL_SETTINGS_WORD] & SL_IMPL_HAS_COUNTS) == 0) return 1;
  for (sl_u32 peer = 0; peer < SL_MAX_RANKS; peer++) {
    if (!sl_ranks_has(control->live, (int)peer)) continue;
    balance -= sl_impl_transfer_hash(self, peer, record->flow[peer].sent) -
               sl_impl_transfer_hash(peer, self, record->flow[peer].received);
  }
  return balance == 0;
}

/* Reads the headers and every live rank's record. *current tells whether they belong together. */
SL_IMPL_HOST sl_status sl_impl_read_records(const sl_owner *owner, const sl_impl_control *control,
                                            sl_impl_calls *calls, sl_bool *current) {
  const sl_channel *channel = &owner->channel;
  sl_status status = sl_impl_read_headers(owner, control, calls);
  *current = calls->notice.rank == ~0U ||
             calls->notice.signature == sl_impl_signature(calls->notice.arguments, 0);
  for (int rank = 0; rank < channel->ranks && status == SL_OK; rank++) {
    if (!sl_ranks_has(control->live, rank)) continue;
    status = sl_impl_read_from(owner, rank, owner->impl.extent.record_at, &calls->records[rank],
                               sl_impl_record_bytes(channel->ranks));
    *current =
        *current && calls->reached[rank] == calls->made && sl_impl_is_current(calls, control, rank);
  }
  return status;
}

/* ---- Timeouts ---- */

SL_IMPL_HOST void sl_impl_append_call(sl_u64 calls) {
  if (calls == 0) {
    sl_impl_append(" no call");
  } else {
    sl_impl_append(" call %llu", calls - 1);
  }
}

/* An MoE count from another node may only be held up on its way, so it tells nothing. */
SL_IMPL_HOST sl_ranks sl_impl_ranks_of_node(const sl_owner *owner) {
  int first = sl_impl_own_rank(owner) - owner->channel.rank;
  sl_ranks node = sl_ranks_first(0);
  for (int rank = 0; rank < owner->channel.ranks; rank++) node = sl_ranks_with(node, first + rank);
  return node;
}

/* Says which call each of the missing ranks last reached. */
SL_IMPL_HOST void sl_impl_append_reached(const sl_impl_calls *calls, sl_ranks missing) {
  if (sl_ranks_count(missing) == 0) return;
  sl_bool any = calls->made != 0;
  for (int rank = 0; rank < SL_MAX_RANKS; rank++) any = any || calls->reached[rank] != 0;
  if (!any) return; /* the channel has run only rounds that have no header */
  for (sl_u64 reached = calls->made - (calls->made != 0); reached <= calls->made + 1; reached++) {
    sl_ranks group = sl_ranks_first(0);
    for (int rank = 0; rank < SL_MAX_RANKS; rank++)
      group = sl_ranks_with(group, calls->reached[rank] == reached ? rank : SL_NOBODY);
    if (!sl_impl_append_set("; rank", sl_ranks_and(group, missing))) continue;
    sl_impl_append(" last reached");
    sl_impl_append_call(reached);
  }
  sl_impl_append(", and this rank");
  sl_impl_append_call(calls->made);
}

/* ---- Mismatches ---- */

/* An argument lies in `words` words from `word` on, or else in four bits of the settings. */
typedef struct sl_impl_argument {
  const char *name;
  int word, words, shift;
} sl_impl_argument;

SL_IMPL_HOST void sl_impl_append_value(sl_impl_argument argument, const sl_u32 *word) {
  sl_ranks left_out;
  float limit = 0;
  switch (argument.word) {
    case SL_IMPL_NAME_WORD:
      sl_impl_append("\"%.16s\"", (const char *)word);
      break;
    case SL_IMPL_COUNT_WORD:
      sl_impl_append("%llu", (sl_u64)word[1] << 32 | word[0]);
      break;
    case SL_IMPL_SETTINGS_WORD:
      sl_impl_append("%s", sl_impl_setting_name(word[0], argument.shift));
      break;
    case SL_IMPL_LEFT_OUT_WORD:
      memcpy(&left_out, word, sizeof left_out);
      sl_impl_append("all");
      (void)sl_impl_append_set(" but", left_out);
      break;
    case SL_IMPL_ROOT_WORD:
      sl_impl_append("%d", (int)word[0] - 1);
      break;
    case SL_IMPL_ROWS_WORD:
      sl_impl_append("%u", word[0] + 1);
      break;
    case SL_IMPL_LIMIT_WORD:
      memcpy(&limit, word, sizeof limit);
      sl_impl_append(word[0] == ~0U ? "none" : "%.9g", (double)limit);
      break;
    default:
      sl_impl_append("%u", word[0]);
  }
}

/* Names every argument that differs, with both values. `where` names the other rank. */
SL_IMPL_HOST void sl_impl_append_arguments(const sl_impl_arguments *theirs, const char *where,
                                           const sl_impl_arguments *own, int rank) {
  static const sl_impl_argument arguments[] = {
      {"tag", SL_IMPL_TAG_WORD, 1, 0},
      {"collective", SL_IMPL_NAME_WORD, 4, 0},
      {"rows", SL_IMPL_ROWS_WORD, 1, 0},
      {"count", SL_IMPL_COUNT_WORD, 2, 0},
      {"hidden", SL_IMPL_HIDDEN_WORD, 1, 0},
      {"type", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_TYPE_SHIFT},
      {"operation", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_OP_SHIFT},
      {"algorithm", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_ALGORITHM_SHIFT},
      {"policy", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_POLICY_SHIFT},
      {"mean", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_MEAN_SHIFT},
      {"telemetry", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_TELEMETRY_SHIFT},
      {"discards", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_DISCARDS_SHIFT},
      {"format", SL_IMPL_SETTINGS_WORD, 0, SL_IMPL_FORMAT_SHIFT},
      {"root", SL_IMPL_ROOT_WORD, 1, 0},
      {"limit", SL_IMPL_LIMIT_WORD, 1, 0},
      {"sources", SL_IMPL_LEFT_OUT_WORD, 4, 0}};
  const char *separator = ": ";
  for (size_t i = 0; i < sizeof arguments / sizeof arguments[0]; i++) {
    sl_impl_argument argument = arguments[i];
    const sl_u32 *a = theirs->word + argument.word, *b = own->word + argument.word;
    if (argument.words == 0 ? ((*a ^ *b) >> argument.shift & 15) == 0
                            : memcmp(a, b, sizeof *a * (size_t)argument.words) == 0)
      continue;
    sl_impl_append("%s%s is ", separator, argument.name);
    sl_impl_append_value(argument, a);
    sl_impl_append(" on %s and ", where);
    sl_impl_append_value(argument, b);
    sl_impl_append(" on rank %d", rank);
    if (argument.word == SL_IMPL_NAME_WORD) return; /* their other arguments do not compare */
    separator = "; ";
  }
}

/* Names the first receive that does not match its send, and returns the two ranks. */
SL_IMPL_HOST sl_ranks sl_impl_append_flows(const sl_impl_calls *calls, sl_ranks live,
                                           sl_bool has_counts) {
  for (int pair = 0; pair < SL_MAX_RANKS * SL_MAX_RANKS; pair++) {
    int receiver = pair / SL_MAX_RANKS, sender = pair % SL_MAX_RANKS;
    if (!sl_ranks_has(live, receiver) || !sl_ranks_has(live, sender)) continue;
    sl_u64 sent = calls->records[sender].flow[receiver].sent;
    sl_u64 received = calls->records[receiver].flow[sender].received;
    int to = (int)(calls->payloads[sender] & 0xFF), from = (int)(calls->payloads[receiver] >> 8);
    if (has_counts ? sent == received : from != sender || to == receiver) continue;
    if (has_counts) {
      sl_impl_append(": the count that rank %d sends rank %d is %llu, and it expects %llu", sender,
                     receiver, sent, received);
    } else {
      sl_impl_append(": from is %d on rank %d, and to is %d on rank %d", sender, receiver,
                     to == SL_MAX_RANKS ? SL_NOBODY : to, sender);
    }
    return sl_ranks_with(sl_ranks_with(sl_ranks_first(0), sender), receiver);
  }
  return sl_ranks_first(0);
}

/* Names a rank that differs, and in what. Returns all on this node that do. */
SL_IMPL_HOST sl_ranks sl_impl_append_mismatch(const sl_owner *owner, sl_impl_calls *calls,
                                              sl_ranks live, sl_bool current) {
  int own = sl_impl_own_rank(owner), ranks = sl_impl_named_ranks(owner), other = SL_NOBODY;
  if (ranks > owner->channel.ranks) live = sl_ranks_first(ranks);
  sl_ranks differ = sl_ranks_first(0);
  for (int rank = ranks; rank-- > 0;) {
    if (owner->impl.kind == SL_IMPL_MOE)
      calls->records[rank].arguments.word[SL_IMPL_TAG_WORD] = calls->first[rank];
    if (!sl_ranks_has(live, rank) || calls->reached[rank] != calls->made ||
        calls->first[rank] == calls->first[own])
      continue;
    differ = sl_ranks_with(differ, rank);
    other = rank;
  }
  sl_impl_append(" in call %llu", calls->made - 1);
  const sl_impl_arguments *mine = &calls->records[own].arguments;
  char where[sizeof "node 4294967295, rank 4294967295"];
  if (!current && other != SL_NOBODY && calls->made == 1 &&
      memcmp(&calls->records[other].arguments, mine, sizeof *mine) == 0) {
    sl_impl_append(": sl_reset was given other live ranks on rank %d than on rank %d", other, own);
  } else if (!current) {
    (void)sl_impl_append_set("; compare with rank", differ);
  } else if (other != SL_NOBODY) {
    (void)snprintf(where, sizeof where, "rank %d", other);
    sl_impl_append_arguments(&calls->records[other].arguments, where, mine, own);
  } else if (owner->impl.kind == SL_IMPL_NET && calls->notice.rank != ~0U) {
    (void)snprintf(where, sizeof where, "node %u, rank %u", calls->notice.rank / (sl_u32)ranks,
                   calls->notice.rank % (sl_u32)ranks);
    sl_impl_append_arguments(&calls->notice.arguments, where, mine, own);
  } else {
    differ = sl_impl_append_flows(calls, live,
                                  (mine->word[SL_IMPL_SETTINGS_WORD] & SL_IMPL_HAS_COUNTS) != 0);
  }
  return sl_ranks_without(differ, own);
}

/* Adds to the message of a mismatch, or of a wait that gave up on *missing. After a mismatch that
 * set becomes the ranks that differ. */
SL_IMPL_HOST sl_status sl_impl_append_calls(const sl_owner *owner, const sl_impl_control *control,
                                            sl_ranks *missing) {
  sl_impl_calls *calls = (sl_impl_calls *)calloc(1, sizeof *calls);
  if (calls == NULL) return SL_OK;
  sl_bool mismatch = control->reason == SL_IMPL_CALLS_DIFFER, moe = owner->impl.kind == SL_IMPL_MOE;
  sl_bool current = moe || !mismatch;
  sl_status status = (moe ? sl_impl_read_counts : sl_impl_read_headers)(owner, control, calls);
  for (int read = 0; read < SL_IMPL_RECORD_READS && status == SL_OK && !current; read++)
    status = sl_impl_read_records(owner, control, calls, &current);
  if (status == SL_OK && mismatch)
    *missing = sl_impl_append_mismatch(owner, calls, control->live, current);
  if (status == SL_OK && !mismatch)
    sl_impl_append_reached(calls, sl_ranks_and(*missing, sl_impl_ranks_of_node(owner)));
  free(calls);
  return status;
}

#endif
