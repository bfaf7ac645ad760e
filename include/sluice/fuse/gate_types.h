/* The gate's settings, for host code and kernels. gate.h has the gate. DeepSeek-V3's are:
 *
 *   sl_gate gate = sl_gate_defaults(256, 8);
 *   gate.scoring = SL_SIGMOID;
 *   gate.groups = 8, gate.top_groups = 4;
 *   gate.renormalize = 1, gate.scale = 2.5f;
 *   gate.bias = device_memory;
 *   if (sl_gate_error(gate) != NULL) puts(sl_gate_error(gate)); */
#ifndef SL_FUSE_GATE_TYPES_H
#define SL_FUSE_GATE_TYPES_H

#include "../base/types.h"

/* How logits become scores. */
typedef enum sl_scoring { SL_SOFTMAX, SL_SIGMOID } sl_scoring;

/* What a group of experts scores, from their biased scores. */
typedef enum sl_group_score {
  SL_GROUP_TOP_TWO, /* the sum of the best two, as in DeepSeek-V3 */
  SL_GROUP_MAX      /* the best, as in DeepSeek-V2 and other grouped gates that have no bias */
} sl_group_score;

/* The settings of a top-k gate. */
typedef struct sl_gate {
  int experts;
  int top_k; /* 1 to 32 */
  sl_scoring scoring;
  int groups;          /* 1 to 32 equal runs of ids */
  int top_groups;      /* experts are chosen from this many best groups */
  sl_bool renormalize; /* divide the chosen scores by their sum */
  float scale;         /* then multiply them by this */
  const float *bias;   /* one per expert, or null: it sways the choice, and is in no weight */
  sl_group_score group_score;
} sl_gate;

/* The top_k largest of a softmax over all experts, with their scores as weights: one group, no
 * bias, no renormalisation and a scale of 1. */
SL_IMPL_ANYWHERE sl_gate sl_gate_defaults(int experts, int top_k) {
  sl_gate gate = {experts, top_k, SL_SOFTMAX, 1, 1, 0, 1.0f, 0, SL_GROUP_TOP_TWO};
  return gate;
}

/* 0, or the number of the first rule that is broken. Kernels use this, and so carry no text. */
SL_IMPL_ANYWHERE int sl_impl_gate_broken_rule(sl_gate gate) {
  if (gate.experts < 1 || gate.experts > 1 << 30) return 1;
  if (gate.top_k < 1 || gate.top_k > 32) return 2;
  if (gate.scoring != SL_SOFTMAX && gate.scoring != SL_SIGMOID) return 3;
  if (gate.groups < 1 || gate.groups > 32) return 4;
  if (gate.experts % gate.groups != 0) return 5;
  if (gate.top_groups < 1 || gate.top_groups > gate.groups) return 6;
  if (gate.top_k > gate.experts / gate.groups * gate.top_groups) return 7;
  if (gate.group_score != SL_GROUP_TOP_TWO && gate.group_score != SL_GROUP_MAX) return 9;
  return gate.scale >= 1.175494351e-38f && gate.scale <= 3.402823466e+38f ? 0 : 8;
}

/* Null if the settings are valid, else a sentence that says what is wrong. */
SL_IMPL_ANYWHERE const char *sl_gate_error(sl_gate gate) {
  const char *const rules[] = {0,
                               "gate.experts must be from 1 to 2^30",
                               "gate.top_k must be from 1 to 32",
                               "gate.scoring must be SL_SOFTMAX or SL_SIGMOID",
                               "gate.groups must be from 1 to 32",
                               "gate.groups must divide gate.experts",
                               "gate.top_groups must be from 1 to gate.groups",
                               "gate.top_k exceeds the experts that there are to choose from",
                               "gate.scale must be a positive, normal number",
                               "gate.group_score must be SL_GROUP_TOP_TWO or SL_GROUP_MAX"};
  return rules[sl_impl_gate_broken_rule(gate)];
}

#endif
