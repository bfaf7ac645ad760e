/* What the ranks of a call must agree on. For host code and kernels.
 *
 *   sl_all_reduce(sl_with_tag(channel, step), sl_keep_all(), data, data, count, SL_F32, SL_SUM,
 *                 SL_ONE_SHOT, SL_SENTINEL);
 *
 * A collective sends every rank a hash of its arguments beside its data, and gives no result until
 * the hashes of its sources match its own. Ranks that differ all end that call with SL_MISMATCH,
 * and sl_check names the argument. header.h has the protocol. */
#ifndef SL_CHANNEL_CALL_TYPES_H
#define SL_CHANNEL_CALL_TYPES_H

#include "../pack/filter_types.h"
#include "layout.h"

/* For a call that has no root, and a rank that sends or receives nothing in sl_send_receive. */
#define SL_NOBODY (-1)

/* The arguments that every rank of a call has alike. sl_describe makes one. */
typedef struct sl_call {
  const char *name; /* a string literal, of which 16 characters count */
  sl_u64 count;
  sl_type type;
  sl_filter filter; /* but for its weights */
  sl_op op;
  sl_algorithm algorithm;
  int root;    /* or SL_NOBODY; rounds refuse one that is not live */
  sl_u32 rows; /* of count elements each */
  struct {
    sl_u32 settings; /* those that only the kit's own calls have */
    sl_u32 hidden;
  } impl;
} sl_call;

/* Describes a call of your own for sl_agree, sl_sweep_agree or sl_tile_agree. It starts as a
 * one-shot sum of one row, with no root. */
SL_IMPL_ANYWHERE sl_call sl_describe(const char *name, sl_u64 count, sl_type type,
                                     sl_filter filter) {
  sl_call call = {name, count, type, filter, SL_SUM, SL_ONE_SHOT, SL_NOBODY, 1, {0, 0}};
  return call;
}

/* The channel for calls that also compare a number of yours, such as the step. That catches a rank
 * which has skipped a call that looks like the next one. The default is 0. */
SL_IMPL_ANYWHERE sl_channel sl_with_tag(sl_channel channel, sl_u32 tag) {
  channel.impl.tag = tag;
  return channel;
}

/* The channel for calls that compare nothing. Made in the kernel, it leaves that code out. Every
 * rank must do the same. One-way calls and sl_route_scan still compare, since their protocols need
 * the header. */
SL_IMPL_ANYWHERE sl_channel sl_without_agreement(sl_channel channel) {
  channel.impl.unchecked = 1;
  return channel;
}

/* ---- A call's arguments as words ---- */

enum {
  SL_IMPL_NAME_WORD = 0,
  SL_IMPL_COUNT_WORD = 4,
  SL_IMPL_TAG_WORD = 6,
  SL_IMPL_SETTINGS_WORD,
  SL_IMPL_LEFT_OUT_WORD, /* the ranks that are not among the sources */
  SL_IMPL_ROOT_WORD = 12,
  SL_IMPL_LIMIT_WORD, /* all ones if there is none */
  SL_IMPL_HIDDEN_WORD,
  SL_IMPL_ROWS_WORD, /* less 1 */
  SL_IMPL_ARGUMENT_WORDS = 16
};

/* The settings have four bits each. On tiles the algorithm is SL_IMPL_ON_TILES plus the form. A
 * merge's operation is SL_AVG plus its base. */
enum {
  SL_IMPL_TYPE_SHIFT = 0,
  SL_IMPL_OP_SHIFT = 4,
  SL_IMPL_ALGORITHM_SHIFT = 8,
  SL_IMPL_POLICY_SHIFT = 12,
  SL_IMPL_MEAN_SHIFT = 16,
  SL_IMPL_TELEMETRY_SHIFT = 20,
  SL_IMPL_DISCARDS_SHIFT = 24,
  SL_IMPL_FORMAT_SHIFT = 29 /* three bits: an sl_format, or 4 per token and 5 per tensor */
};

#define SL_IMPL_HAS_COUNTS (1U << 28) /* a one-way call that does not discard */
#define SL_IMPL_ON_TILES SL_IN_SWITCH

/* No loop may index one: sl_impl_words says why. */
typedef struct sl_impl_arguments {
  SL_IMPL_ALIGNED(16) sl_u32 word[SL_IMPL_ARGUMENT_WORDS];
} sl_impl_arguments;

/* Characters `first` to first + 3 of a name, and zeros past its end. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_name_word(const char *name, int first) {
  sl_u32 word = 0, character = 1;
  SL_IMPL_UNROLL_ANYWHERE for (int i = 0; i < first + 4; i++) {
    if (character != 0) character = (unsigned char)name[i];
    word = word >> 8 | character << 24;
  }
  return word;
}

/* ranks is how many take part. Constant arguments fold to constants. */
SL_IMPL_ANYWHERE sl_impl_arguments sl_impl_arguments_of(sl_call call, sl_u32 tag, int ranks) {
  sl_ranks all = sl_ranks_first(ranks);
  sl_u64 low = all.word[0] & ~call.filter.sources.word[0],
         high = all.word[1] & ~call.filter.sources.word[1];
  sl_u32 settings = call.impl.settings | (sl_u32)call.type << SL_IMPL_TYPE_SHIFT |
                    (sl_u32)call.op << SL_IMPL_OP_SHIFT |
                    (sl_u32)call.algorithm << SL_IMPL_ALGORITHM_SHIFT;
  union {
    float value;
    sl_u32 bits;
  } limit = {call.filter.limit};
  sl_impl_arguments arguments = {
      {sl_impl_name_word(call.name, 0), sl_impl_name_word(call.name, 4),
       sl_impl_name_word(call.name, 8), sl_impl_name_word(call.name, 12), (sl_u32)call.count,
       (sl_u32)(call.count >> 32), tag, settings, (sl_u32)low, (sl_u32)(low >> 32), (sl_u32)high,
       (sl_u32)(high >> 32), (sl_u32)call.root + 1, call.filter.guarded ? limit.bits : ~0U,
       call.impl.hidden, call.rows - 1}};
  return arguments;
}

#define SL_IMPL_HASH_FACTOR 0x9E3779B1U
#define SL_IMPL_NUMBER_BITS 3U

SL_IMPL_ANYWHERE sl_u64 sl_impl_hash_pack(const sl_u32 *word, sl_u32 factor) {
  sl_u32 second = factor * SL_IMPL_HASH_FACTOR, third = second * SL_IMPL_HASH_FACTOR,
         fourth = third * SL_IMPL_HASH_FACTOR;
  return (sl_u64)word[0] * factor + (sl_u64)word[1] * second + (sl_u64)word[2] * third +
         (sl_u64)word[3] * fourth;
}

/* Their hash, which is never 0 and leaves the two low bits for the call's number. A word that is
 * not a constant costs one multiply-add. `dropped` is as in sl_impl_control, so that ranks whose
 * sl_reset kept different ranks differ too. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_signature(sl_impl_arguments arguments, sl_u32 dropped) {
  sl_u64 sum = sl_impl_hash_pack(arguments.word, 0x85EBCA6BU) +
               sl_impl_hash_pack(arguments.word + 4, 0xC2B2AE35U) +
               sl_impl_hash_pack(arguments.word + 8, 0x27D4EB2FU) +
               sl_impl_hash_pack(arguments.word + 12, 0x965667B1U);
  sl_u32 hash = ((sl_u32)(sum * 0x9E3779B97F4A7C15ULL >> 32) ^ dropped) & ~SL_IMPL_NUMBER_BITS;
  return hash < 4 ? 4 : hash;
}

/* The signature of the name, count and type alone, which the two halves of a call share. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_shape_hash(sl_impl_arguments arguments) {
  const sl_u32 *word = arguments.word;
  sl_impl_arguments shape = {{word[0], word[1], word[2], word[3], word[4], word[5], 0,
                              word[SL_IMPL_SETTINGS_WORD] & 15U << SL_IMPL_TYPE_SHIFT}};
  return sl_impl_signature(shape, 0);
}

/* What a one-way transfer adds to its sender's header, and takes from its receiver's. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_transfer_hash(sl_u32 sender, sl_u32 receiver, sl_u64 count) {
  sl_u32 hash = (sender << 8 | receiver) * SL_IMPL_HASH_FACTOR + (sl_u32)count * 0x85EBCA6BU +
                (sl_u32)(count >> 32) + 1;
  hash = (hash ^ hash >> 15) * 0xC2B2AE35U;
  return (hash ^ hash >> 13) * SL_IMPL_HASH_FACTOR;
}

/* What a rank keeps of its latest call for sl_check, on any rank of its node, to read. */
typedef struct sl_impl_call_record {
  sl_impl_arguments arguments;
  struct {
    sl_u64 sent, received;
  } flow[SL_MAX_RANKS]; /* in a one-way call, by peer; only the channel's ranks have an entry */
} sl_impl_call_record;

SL_IMPL_ANYWHERE sl_u64 sl_impl_record_bytes(int ranks) {
  return sizeof(sl_impl_arguments) + 2 * sizeof(sl_u64) * (sl_u32)ranks;
}

/* From a node's first rank to the others: a rank of another node makes a different call. */
typedef struct sl_impl_notice {
  sl_impl_arguments arguments;
  SL_IMPL_ALIGNED(16) sl_u32 rank; /* in the cluster; all ones while there is no notice */
  sl_u32 signature;
} sl_impl_notice;

#endif
