/* The message for each reason that a fault or a refusal can have. Include host.h. */
#ifndef SL_HOST_REASONS_H
#define SL_HOST_REASONS_H

#include "config.h"

/* Adds to the message of the call that is failing, as far as there is room. */
__attribute__((format(printf, 1, 2))) SL_IMPL_HOST void sl_impl_append(const char *format, ...) {
  size_t length = strlen(sl_impl_message);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(sl_impl_message + length, sizeof sl_impl_message - length, format, arguments);
  va_end(arguments);
}

/* Adds `lead` and the members of a set of ranks or nodes. Returns whether there are any. */
SL_IMPL_HOST sl_bool sl_impl_append_set(const char *lead, sl_ranks set) {
  if (sl_ranks_count(set) == 0) return 0;
  sl_impl_append("%s", lead);
  for (int member = 0; member < SL_MAX_RANKS; member++) {
    if (sl_ranks_has(set, member)) sl_impl_append(" %d", member);
  }
  return 1;
}

/* It has no default, so the compiler finds a reason that lacks its message. */
SL_IMPL_HOST const char *sl_impl_reason_text(sl_impl_reason reason) {
  switch (reason) {
    case SL_IMPL_NO_FAULT:
      return "";
    case SL_IMPL_LATE_PEER:
      return "the wait passed its deadline";
    case SL_IMPL_LATE_BLOCK:
      return "a block did not reach sl_next_call; every thread must call it, in a grid whose "
             "blocks are all resident (sl_grid), and the call before must take less than twice the "
             "timeout";
    case SL_IMPL_HOST_ABORT:
      return "the host aborted the wait";
    case SL_IMPL_CALLS_DIFFER:
      return "the ranks disagree";
    case SL_IMPL_LANE_PAST_END:
      return "the lane is past the channel's end";
    case SL_IMPL_NO_LANES:
      return "the channel has no lanes; plan it for SL_FORM_ROUNDS too";
    case SL_IMPL_LINE_MISALIGNED:
      return "the eight threads of a line must have warp lanes 8n to 8n + 7 and channel lanes 8m "
             "to 8m + 7";
    case SL_IMPL_WRONG_SHAPE:
      return "the kernel's wire format, or the number given to sl_with_ranks, is not the channel's";
    case SL_IMPL_COUNTED_ONLY:
      return "the kernel's wire format, or the number given to sl_with_ranks, is not the "
             "channel's; an SL_COUNTED channel serves only sl_line_sum and SL_ATOMIC";
    case SL_IMPL_NO_MULTICAST:
      return "sl_require_multicast needs a channel with multicast, no dropped rank, and a kernel "
             "built for sm_90 or later";
    case SL_IMPL_NO_SUCH_RANK:
      return "a call named a rank that the channel does not have, or a root that is dropped";
    case SL_IMPL_ROUND_ORDER:
      return "a peer was sent to twice or after a receive, a batch was taken out of turn, or a "
             "receive half had no send half";
    case SL_IMPL_PAUSE_ORDER:
      return "a round can be paused only before its first receive";
    case SL_IMPL_AGREE_ORDER:
      return "sl_agree comes once, between sl_begin and the send, on lanes below its `lanes`";
    case SL_IMPL_ONE_WAY_ORDER:
      return "on every rank, each round of a one-way sweep has one sl_one_way send and then one "
             "sl_one_way receive";
    case SL_IMPL_HALVES_DIFFER:
      return "the receive half is of another collective, count or type than this rank's send half";
    case SL_IMPL_LANE_BUSY:
      return "two launches use the lane at once, or one left it open";
    case SL_IMPL_LANE_REUSED:
      return "one launch began the lane twice; use sl_next, or sl_next_call between collectives";
    case SL_IMPL_TILE_ORDER:
      return "a tile's steps are send, wait, receive and relay, in every thread, and then next; "
             "above 8 ranks no other tile may wait before its receives";
    case SL_IMPL_TILE_BUSY:
      return "two launches use the tiles at once, or one left its loop early";
    case SL_IMPL_TILE_REUSED:
      return "one launch looped over the channel's tiles twice; put sl_next_call between the two";
    case SL_IMPL_LINK_PAST_END:
      return "the link is past net.links";
    case SL_IMPL_NO_SUCH_NODE:
      return "a put named its own node, or one past net.nodes";
    case SL_IMPL_PUT_ORDER:
      return "a node was put to twice, or after the wait";
    case SL_IMPL_PUT_TOO_LONG:
      return "a put does not fit the outbox or the inbox";
    case SL_IMPL_MOE_TOKENS:
      return "the call has more than config.max_tokens tokens";
    case SL_IMPL_MOE_EXPERT_FULL:
      return "an expert has more rows than SL_EXPERT_MAJOR has room for, since tokens repeat its "
             "id";
    case SL_IMPL_MOE_INDEX:
      return "a token is past the call's tokens, or a pack past moe.packs";
    case SL_IMPL_MOE_SHORT_WARP:
      return "sl_moe_plan_warp needs a lane for each choice: launch whole warps, or use "
             "sl_moe_plan";
    case SL_IMPL_MOE_TYPE:
      return "the kernel's rows do not match config.type and config.fp8 or config.format";
    case SL_IMPL_MOE_TICKET:
      return "a row was returned for a ticket that this rank did not receive in this call";
    case SL_IMPL_MOE_ORDER:
      return "the MoE steps are out of order: begin and send, receive once, then in later kernels "
             "return, across nodes call sl_net_moe_relay, combine and end";
    case SL_IMPL_MOE_SPANS_NODES:
      return "the buffer spans nodes: call sl_net_moe_receive and sl_net_moe_finish";
    case SL_IMPL_MOE_NOT_ONCE:
      return "a pack was sent, returned or combined twice, or left out of an earlier call's "
             "combine";
    case SL_IMPL_MOE_UNSENT:
      return "a pack of a token for another node was never sent: send all moe.sent_packs of them";
    case SL_IMPL_MERGE_BASE:
      return "the merge's base is neither SL_BASE_E nor SL_BASE_2";
    case SL_IMPL_MERGE_SETTINGS:
      return "the merge needs heads, dim, partial, partial_lse and out";
    case SL_IMPL_MERGE_HEADS:
      return "to scatter a merge, its heads must be a multiple of the ranks";
    case SL_IMPL_MERGE_FLOATS_ONLY:
      return "the merge takes only f32, f16 and bf16";
    case SL_IMPL_MERGE_BLOCK:
      return "the merge needs blocks of a multiple of 32 threads";
    case SL_IMPL_MERGE_LANES:
      return "the channel has too few lanes for one head of the merge; plan sl_merge_bytes with "
             "SL_FORM_ROUNDS";
    case SL_IMPL_CALLERS_INVALID:
    case SL_IMPL_CALLERS_MISMATCH:
    case SL_IMPL_CALLERS_UNSUPPORTED:
      break;
    case SL_IMPL_NO_SUCH_VALUE:
      return "a type, operation, algorithm or wire format is not in its enum";
    case SL_IMPL_OVER_CAPACITY:
      return "a count is above the capacity that the call was given";
    case SL_IMPL_WRONG_FORM:
      return "the call does not take that form";
    case SL_IMPL_NORM_SETTINGS:
      return "the norm needs hidden values and a gain, and codes need scales and an sl_scaling";
    case SL_IMPL_NORM_FORMAT:
      return "the norm's options need an sl_format and an sl_scale_layout";
    case SL_IMPL_NORM_NEEDS_GROUPS:
      return "that format or scale layout needs norm.scaling = SL_PER_GROUP";
    case SL_IMPL_NORM_NVFP4:
      return "NVFP4 needs a global scale and an even number of hidden values";
    case SL_IMPL_NORM_NEEDS_CODES:
      return "the sequence-parallel norm gathers codes, and norm.codes is null";
    case SL_IMPL_NEEDS_CLEAN:
      return "a router with SL_DROP_RANK or SL_DROP_ALL has no router.clean";
    case SL_IMPL_FLOW_PATTERN:
      return "a one-way receive has at most one source, two-shot goes from one rank to all or from "
             "all to some, counts do not go with a reduction or two-shot, and way.discards takes "
             "flows of at most one rank and no counts";
    case SL_IMPL_BAD_LIMIT:
      return "the limit is NaN or negative";
    case SL_IMPL_NO_SUCH_POLICY:
      return "router.policy is not an sl_policy";
    case SL_IMPL_NEEDS_LL:
      return "the sentinel carries only f32, f16 and bf16; use an SL_LL channel";
    case SL_IMPL_BYTES_ARE_OPAQUE:
      return "bytes can be moved, but not reduced, weighted or held to a limit";
    case SL_IMPL_NO_INTEGER_WEIGHTS:
      return "integers take no weights";
    case SL_IMPL_FLOAT_SUMS_ONLY:
      return "this algorithm only sums f32, f16 and bf16; use one-shot or two-shot";
    case SL_IMPL_NEEDS_OWN_CHANNEL:
      return "SL_ATOMIC needs an SL_COUNTED channel, which serves nothing else";
    case SL_IMPL_NEEDS_STAGING:
      return "the channel has no staging memory; set config.switch_bytes";
    case SL_IMPL_REDUCTIONS_ONLY:
      return "this algorithm is only for all-reduce and reduce; use one-shot or two-shot";
    case SL_IMPL_ROUTES_FLOATS_ONLY:
      return "the router takes only f32, f16 and bf16";
    case SL_IMPL_ROUNDS_ONLY:
      return "SL_LL8 carries half a pack, so it serves only rounds of your own; use SL_LL";
    case SL_IMPL_NEEDS_SM90:
      return "it needs a kernel built for sm_90 or later";
    case SL_IMPL_NEEDS_WHOLE_LINES:
      return "it needs blocks of a multiple of 8 threads";
    case SL_IMPL_NEEDS_MORE_LANES:
      return "a call in two halves needs a lane for each pack; raise config.lanes";
    case SL_IMPL_SWEEP_ALGORITHM:
      return "a sweep's send takes only SL_ONE_SHOT and SL_TWO_SHOT; sl_all_reduce has the other "
             "algorithms";
    case SL_IMPL_NET_FLOATS_ONLY:
      return "only f32, f16 and bf16 are reduced across nodes";
    case SL_IMPL_NET_BLOCK_SIZE:
      return "across nodes it needs blocks of net.threads threads";
    case SL_IMPL_NET_TOO_MANY_RANKS:
      return "the router's telemetry and a filter's sources cover at most 128 ranks";
    case SL_IMPL_NET_GUARDED_AVG:
      return "across nodes an average takes no limit; use the router's mean";
    case SL_IMPL_NEEDS_TILES:
      return "the channel has no tiles; make it from the configuration that sl_make_plan gives";
    case SL_IMPL_TILE_BLOCK:
      return "tiles need a grid and blocks along x alone, with the plan.threads that sl_make_plan "
             "gives";
    case SL_IMPL_NORM_FLOATS_ONLY:
      return "the norm takes only f32, f16 and bf16";
    case SL_IMPL_NORM_ROW_TOO_LONG:
      return "a row of the norm has at most 64 KiB";
    case SL_IMPL_NORM_NEEDS_TWO_SHOT:
      return "above 8 ranks the norm takes two-shot";
    case SL_IMPL_NORM_TOO_MANY_RANKS:
      return "the sequence-parallel norm takes at most 8 ranks";
    case SL_IMPL_NVFP4_NEEDS_LL:
      return "NVFP4 codes can equal the sentinel; gather them on an SL_LL channel";
    case SL_IMPL_NORM_NEEDS_WHOLE_ROW:
      return "each tile of a row needs a block and a slot; plan with workload.row_bytes";
  }
  return "the kernel passed this status to sl_fail or sl_require";
}

/* The n-th of some names that end with a null. */
SL_IMPL_HOST const char *sl_impl_nth_name(const char *const *names, sl_u32 n) {
  for (; *names != NULL; names++) {
    if (n-- == 0) return *names;
  }
  return "unknown";
}

/* The name of the value that a call's settings, or a request, has in the bits from `shift` on. */
SL_IMPL_HOST const char *sl_impl_setting_name(sl_u32 settings, int shift) {
  static const char *const names[][10] = {
      {"f32", "f16", "bf16", "f64", "i32", "u32", "i64", "u64", "bytes"},
      {"sum", "prod", "min", "max", "avg", "merge in base e", "merge in base 2"},
      {"one-shot", "two-shot", "atomic", "in-switch", "one-shot on tiles", "two-shot on tiles",
       "scatter on tiles", "gather on tiles"},
      {"SL_DROP_VALUE", "SL_DROP_ELEMENT", "SL_DROP_RANK", "SL_DROP_ALL"},
      {"off", "on"}};
  static const char *const formats[10] = {"SL_FP8_F32", "SL_FP8_UE8M0",  "SL_MXFP8",
                                          "SL_NVFP4",   "FP8 per token", "FP8 per tensor"};
  if (shift == SL_IMPL_FORMAT_SHIFT) return sl_impl_nth_name(formats, settings >> shift);
  return sl_impl_nth_name(names[(shift < SL_IMPL_MEAN_SHIFT ? shift : SL_IMPL_MEAN_SHIFT) / 4],
                          settings >> shift & 15);
}

/* The message for a request that is refused. */
SL_IMPL_HOST sl_status sl_impl_explain(const char *prefix, sl_impl_reason reason, sl_u32 request) {
  static const char *const wires[] = {"SL_SENTINEL", "SL_LL", "SL_COUNTED", "SL_LL8"};
  sl_status status = sl_impl_status_of(reason);
  if ((request & SL_IMPL_OUT_OF_RANGE) != 0)
    return sl_impl_fail(status, "%s%s", prefix, sl_impl_reason_text(reason));
  sl_bool moves = (request & SL_IMPL_MOVES) != 0;
  return sl_impl_fail(status, "%s%s %s of %s over %s is refused: %s", prefix,
                      sl_impl_setting_name(request, SL_IMPL_ALGORITHM_SHIFT),
                      moves ? "transfer" : sl_impl_setting_name(request, SL_IMPL_OP_SHIFT),
                      sl_impl_setting_name(request, SL_IMPL_TYPE_SHIFT),
                      wires[sl_impl_wire_of(request)], sl_impl_reason_text(reason));
}

/* Whether a channel of this configuration can reduce this way. If not, sl_last_error names why.
 * A kernel that tries anyway leaves the same message as the channel's fault. */
SL_IMPL_HOST sl_status sl_check_reduction(const sl_config *config, sl_type type, sl_op op,
                                          sl_algorithm algorithm) {
  if (config == NULL) return sl_impl_fail(SL_INVALID, "config is null");
  sl_u32 request = sl_impl_request(type, op, algorithm, config->wire);
  sl_impl_reason reason = sl_impl_check_request(request, config->switch_bytes != 0);
  return reason == SL_IMPL_NO_FAULT ? SL_OK : sl_impl_explain("", reason, request);
}

#endif
