/* Puts into words why a channel cannot serve a request. Include host.h. */
#ifndef SL_HOST_REFUSAL_H
#define SL_HOST_REFUSAL_H

#include "config.h"

SL_IMPL_HOST const char *sl_impl_reason(sl_impl_objection objection) {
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
      "across nodes an average takes no limit; use the router's mean",
      "the channel has no tiles; make it from the configuration that sl_make_plan gives",
      "tiles need a grid and blocks along x alone, with the plan.threads that sl_make_plan gives",
      "the call does not take that form",
      "the norm takes only f32, f16 and bf16",
      "the norm needs hidden values and a gain, and codes need scales and an sl_scaling",
      "a row of the norm has at most 64 KiB",
      "above 8 ranks the norm takes two-shot",
      "each tile of a row needs a block and a slot; plan with workload.row_bytes"};
  return reasons[objection];
}

/* Puts an objection to a request into words. */
SL_IMPL_HOST sl_status sl_impl_explain(const char *prefix, sl_impl_objection objection,
                                       sl_u32 request) {
  static const char *const types[] = {"f32", "f16", "bf16", "f64",  "i32",
                                      "u32", "i64", "u64",  "bytes"};
  static const char *const ops[] = {"sum", "prod", "min", "max", "avg"};
  static const char *const algorithms[] = {"one-shot", "two-shot", "atomic", "in-switch"};
  static const char *const wires[] = {"SL_SENTINEL", "SL_LL", "SL_COUNTED", "SL_LL8"};
  sl_status status = sl_impl_status_of(objection);
  if (objection == SL_IMPL_NO_SUCH_VALUE) {
    return sl_impl_fail(status, "%sa type, operation, algorithm or wire format is not in its enum",
                        prefix);
  }
  sl_bool moves = (request & SL_IMPL_MOVES) != 0;
  return sl_impl_fail(
      status, "%s%s %s of %s over %s is refused: %s", prefix,
      algorithms[sl_impl_algorithm_of(request)], moves ? "transfer" : ops[sl_impl_op_of(request)],
      types[sl_impl_type_of(request)], wires[sl_impl_wire_of(request)], sl_impl_reason(objection));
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
