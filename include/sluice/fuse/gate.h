/* Top-k gating: a warp turns one token's logits into expert ids and weights.
 *
 *   sl_pick pick = sl_top_k(gate, logits + token * gate.experts, SL_F32);
 *   if (lane < gate.top_k) ids[token][lane] = pick.id, weights[token][lane] = pick.weight;
 *
 * Each group of experts has a team of lanes, which reads it a chunk at a time: eight experts a
 * lane. The warp's best so far stay in its lanes, in order, and compete with each new chunk. So any
 * number of experts takes the same registers. No branch depends on a logit or a bias. */
#ifndef SL_FUSE_GATE_H
#define SL_FUSE_GATE_H

#include "block.h"
#include "gate_types.h"

/* One lane's part of the result. */
typedef struct sl_pick {
  int id; /* or -1, and then the weight is 0 */
  float weight;
  sl_status status; /* SL_OK or SL_INVALID */
} sl_pick;

#define SL_IMPL_GATE_CHUNK 8
#define SL_IMPL_NO_ID 0xFFFFFFFFU

/* What one lane knows of the token. */
typedef struct sl_impl_gate_lane {
  sl_gate gate;
  const void *logits;
  sl_type type;
  sl_u32 size;  /* of a group */
  sl_u32 width; /* of a team */
  sl_u32 group, member;
  sl_bool active;   /* the group exists, and is not ruled out */
  float top, total; /* for a softmax: the largest logit, and the sum of exp(logit - top) */
} sl_impl_gate_lane;

typedef struct sl_impl_gate_chunk {
  float of[SL_IMPL_GATE_CHUNK];
} sl_impl_gate_chunk;

/* Keys order as their numbers do, and both zeros have one. 0 is for NaN, and for no candidate. */
SL_DEVICE sl_u32 sl_impl_gate_key(float value) {
  sl_u32 bits = sl_ptx_bits(sl_ptx_add_rn(value, 0.0f));
  return sl_ptx_select(sl_ptx_is_number(value), bits ^ ((0 - (bits >> 31)) | SL_PTX_SIGN_BIT), 0);
}

SL_DEVICE float sl_impl_keyed_value(sl_u32 key) {
  return sl_ptx_float(key ^ (((key >> 31) - 1) | SL_PTX_SIGN_BIT));
}

SL_DEVICE sl_impl_gate_lane sl_impl_gate_lane_of(sl_gate gate, const void *logits, sl_type type) {
  if (gate.top_groups == gate.groups) gate.groups = gate.top_groups = 1;
  int groups = gate.groups;
  int shift = (groups <= 1) + (groups <= 2) + (groups <= 4) + (groups <= 8) + (groups <= 16);
  sl_impl_gate_lane lane;
  lane.gate = gate;
  lane.logits = logits;
  lane.type = type;
  lane.size = (sl_u32)gate.experts / (sl_u32)groups;
  lane.width = 1U << shift;
  lane.group = sl_ptx_laneid() >> shift;
  lane.member = sl_ptx_laneid() & (lane.width - 1);
  lane.active = lane.group < (sl_u32)groups;
  lane.top = sl_ptx_float(SL_PTX_SIGN_BIT | SL_PTX_INFINITY_BITS);
  lane.total = 0.0f;
  return lane;
}

/* This lane's j-th expert in the chunk that starts at place `at` of its group, or SL_IMPL_NO_ID. */
SL_DEVICE sl_u32 sl_impl_gate_expert(const sl_impl_gate_lane *lane, sl_u32 at, int j) {
  sl_u32 place = at + (sl_u32)j * lane->width + lane->member;
  sl_bool exists = lane->active;
  exists &= place < lane->size;
  return sl_ptx_select(exists, lane->group * lane->size + place, SL_IMPL_NO_ID);
}

/* values[id], or NaN for SL_IMPL_NO_ID. */
SL_DEVICE float sl_impl_value_of(const void *values, sl_type type, sl_u32 id) {
  sl_u32 index = sl_ptx_select(id == SL_IMPL_NO_ID, 0, id);
  float value;
  if (type == SL_F32) {
    value = ((const float *)values)[index];
  } else {
    sl_u32 half = ((const unsigned short *)values)[index];
    value = type == SL_F16 ? sl_ptx_widen_f16(half) : sl_ptx_float(half << 16);
  }
  return sl_ptx_select_f32(id == SL_IMPL_NO_ID, sl_ptx_float(SL_PTX_NAN_BITS), value);
}

SL_DEVICE sl_impl_gate_chunk sl_impl_read_chunk(const sl_impl_gate_lane *lane, const void *values,
                                                sl_type type, sl_u32 at) {
  sl_impl_gate_chunk chunk;
  SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) {
    chunk.of[j] = sl_impl_value_of(values, type, sl_impl_gate_expert(lane, at, j));
  }
  return chunk;
}

/* exp(value - top), where equal infinities are no distance apart. */
SL_DEVICE float sl_impl_exp_below(float value, float top) {
  float distance = sl_ptx_add_rn(value, sl_ptx_neg_f32(top));
  distance = sl_ptx_select_f32(sl_ptx_bits(value) == sl_ptx_bits(top), 0.0f, distance);
  return sl_ptx_exp2(sl_ptx_mul(distance, 1.442695041f));
}

/* Finds top and total, over the logits that are not NaN. */
SL_DEVICE void sl_impl_prepare_softmax(sl_impl_gate_lane *lane) {
  SL_IMPL_NO_UNROLL for (sl_u32 at = 0; at < lane->size; at += SL_IMPL_GATE_CHUNK * lane->width) {
    sl_impl_gate_chunk logits = sl_impl_read_chunk(lane, lane->logits, lane->type, at);
    float top = lane->top;
    SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) top = sl_ptx_max_f32(top, logits.of[j]);
    top = sl_impl_keyed_value(sl_ptx_warp_max(sl_impl_gate_key(top)));
    lane->total = sl_ptx_mul(lane->total, sl_impl_exp_below(lane->top, top));
    lane->top = top;
    SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) {
      float term = sl_impl_exp_below(logits.of[j], top);
      lane->total = sl_ptx_add_if(sl_ptx_is_number(term), term, lane->total);
    }
  }
  lane->total = sl_warp_sum(lane->total, SL_IMPL_WARP);
}

/* From 0 to 1, or NaN for NaN. A sigmoid is the softmax of the logit and 0. */
SL_DEVICE float sl_impl_gate_score(const sl_impl_gate_lane *lane, float logit) {
  if (lane->gate.scoring == SL_SOFTMAX) {
    return sl_ptx_quotient(sl_impl_exp_below(logit, lane->top), lane->total);
  }
  float lesser = sl_impl_exp_below(sl_ptx_neg_f32(sl_ptx_abs_f32(logit)), 0.0f);
  sl_bool negative = (sl_ptx_bits(logit) & SL_PTX_SIGN_BIT) != 0;
  return sl_ptx_quotient(sl_ptx_select_f32(negative, lesser, 1.0f), sl_ptx_add_rn(1.0f, lesser));
}

SL_DEVICE sl_impl_gate_chunk sl_impl_biased_scores(const sl_impl_gate_lane *lane, sl_u32 at) {
  sl_impl_gate_chunk chunk = sl_impl_read_chunk(lane, lane->logits, lane->type, at), bias = {{0}};
  if (lane->gate.bias != 0) bias = sl_impl_read_chunk(lane, lane->gate.bias, SL_F32, at);
  SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) {
    chunk.of[j] = sl_ptx_add_rn(sl_impl_gate_score(lane, chunk.of[j]), bias.of[j]);
  }
  return chunk;
}

/* What experts are ranked by. Logits order as unbiased scores do, without the ties that rounding
 * makes, so they serve unless `scores` asks for those. */
SL_DEVICE sl_impl_gate_chunk sl_impl_merits(const sl_impl_gate_lane *lane, sl_u32 at,
                                            sl_bool scores) {
  return scores || lane->gate.bias != 0 ? sl_impl_biased_scores(lane, at)
                                        : sl_impl_read_chunk(lane, lane->logits, lane->type, at);
}

/* The key of the score of this lane's group. One with a single candidate has that one's score. */
SL_DEVICE sl_u32 sl_impl_group_key(const sl_impl_gate_lane *lane) {
  sl_bool sums = lane->gate.group_score == SL_GROUP_TOP_TWO;
  sl_u32 best = 0, second = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 at = 0; at < lane->size; at += SL_IMPL_GATE_CHUNK * lane->width) {
    sl_impl_gate_chunk merits = sl_impl_merits(lane, at, sums);
    SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) {
      sl_u32 key = sl_impl_gate_key(merits.of[j]);
      second = sl_ptx_max_u32(second, sl_ptx_min_u32(best, key));
      best = sl_ptx_max_u32(best, key);
    }
  }
  SL_UNROLL for (sl_u32 step = 1; step < SL_IMPL_WARP; step *= 2) {
    if (step < lane->width) {
      sl_u32 their_best = sl_ptx_shuffle_xor(SL_IMPL_WHOLE_WARP, best, step);
      sl_u32 their_second = sl_ptx_shuffle_xor(SL_IMPL_WHOLE_WARP, second, step);
      second =
          sl_ptx_max_u32(sl_ptx_max_u32(second, their_second), sl_ptx_min_u32(best, their_best));
      best = sl_ptx_max_u32(best, their_best);
    }
  }
  if (!sums) return best;
  return sl_impl_gate_key(
      sl_ptx_add_if(second != 0, sl_impl_keyed_value(second), sl_impl_keyed_value(best)));
}

SL_DEVICE void sl_impl_rule_out_groups(sl_impl_gate_lane *lane) {
  sl_u32 mine = sl_impl_group_key(lane), ahead = 0;
  for (sl_u32 group = 0; group < (sl_u32)lane->gate.groups; group++) {
    sl_u32 theirs = sl_ptx_shuffle(SL_IMPL_WHOLE_WARP, mine, group * lane->width);
    ahead += (sl_u32)(theirs > mine) | ((sl_u32)(theirs == mine) & (sl_u32)(group < lane->group));
  }
  lane->active &= ahead < (sl_u32)lane->gate.top_groups;
}

/* The id of the expert whose place is this lane's number, or SL_IMPL_NO_ID. */
SL_DEVICE sl_u32 sl_impl_gate_choose(const sl_impl_gate_lane *lane) {
  sl_u32 held_key = 0, held_id = SL_IMPL_NO_ID;
  SL_IMPL_NO_UNROLL for (sl_u32 at = 0; at < lane->size; at += SL_IMPL_GATE_CHUNK * lane->width) {
    sl_impl_gate_chunk merits = sl_impl_merits(lane, at, 0);
    sl_u32 key[SL_IMPL_GATE_CHUNK + 1], id[SL_IMPL_GATE_CHUNK + 1];
    SL_UNROLL for (int j = 0; j < SL_IMPL_GATE_CHUNK; j++) {
      key[j] = sl_impl_gate_key(merits.of[j]);
      id[j] = sl_impl_gate_expert(lane, at, j);
    }
    key[SL_IMPL_GATE_CHUNK] = held_key;
    id[SL_IMPL_GATE_CHUNK] = held_id;

    SL_IMPL_NO_UNROLL for (sl_u32 place = 0; place < (sl_u32)lane->gate.top_k; place++) {
      sl_u32 best = 0, winner = SL_IMPL_NO_ID;
      SL_UNROLL for (int j = 0; j <= SL_IMPL_GATE_CHUNK; j++) best = sl_ptx_max_u32(best, key[j]);
      best = sl_ptx_warp_max(best);
      SL_UNROLL for (int j = 0; j <= SL_IMPL_GATE_CHUNK; j++) {
        winner = sl_ptx_select(key[j] == best, sl_ptx_min_u32(winner, id[j]), winner);
      }
      winner = sl_ptx_warp_min(winner);
      SL_UNROLL for (int j = 0; j <= SL_IMPL_GATE_CHUNK; j++) {
        key[j] = sl_ptx_select(id[j] == winner, 0, key[j]);
      }
      held_key = sl_ptx_select(place == sl_ptx_laneid(), best, held_key);
      held_id = sl_ptx_select(place == sl_ptx_laneid(), winner, held_id);
    }
  }
  return sl_ptx_select(held_key != 0, held_id, SL_IMPL_NO_ID);
}

SL_DEVICE float sl_impl_gate_weigh(const sl_impl_gate_lane *lane, sl_u32 id) {
  float score = sl_impl_gate_score(lane, sl_impl_value_of(lane->logits, lane->type, id));
  score = sl_ptx_select_f32(id == SL_IMPL_NO_ID, 0.0f, score);
  if (lane->gate.renormalize) {
    score = sl_ptx_mul(score, 0x1p64f); /* so that the sum is normal, unless it is zero */
    score = sl_ptx_quotient(score, sl_ptx_max_f32(sl_warp_sum(score, SL_IMPL_WARP), 0x1p-126f));
  }
  return sl_ptx_mul(score, lane->gate.scale);
}

/* Chooses a token's experts, and gives lane j the j-th best. All 32 lanes call with the same
 * arguments. logits has gate.experts elements. It and the bias may be in any memory.
 * Ties go to the lower id. An expert whose logit or bias is NaN is never chosen, and lanes for
 * which none is left get id -1, as do those from top_k on. All get -1 and SL_INVALID if
 * sl_gate_error objects, logits is null, type is not SL_F32, SL_F16 or SL_BF16, or the warp is
 * partial.
 * Constant: type, and any member of gate. */
SL_DEVICE sl_pick sl_top_k(sl_gate gate, const void *logits, sl_type type) {
  sl_pick pick = {-1, 0.0f, SL_INVALID};
  sl_ptx_position here = sl_ptx_get_position();
  if (sl_impl_gate_broken_rule(gate) != 0 || logits == 0) return pick;
  if (type != SL_F32 && type != SL_F16 && type != SL_BF16) return pick;
  if ((here.thread | (SL_IMPL_WARP - 1)) >= here.threads) return pick;

  sl_impl_gate_lane lane = sl_impl_gate_lane_of(gate, logits, type);
  if (gate.scoring == SL_SOFTMAX) sl_impl_prepare_softmax(&lane);
  if (lane.gate.groups > 1) sl_impl_rule_out_groups(&lane);
  sl_u32 id = sl_impl_gate_choose(&lane);
  pick.id = (int)id;
  pick.weight = sl_impl_gate_weigh(&lane, id);
  pick.status = SL_OK;
  return pick;
}

#endif
