/* Kernels in plain C11, for clang's nvptx target. */
#include <sluice/sluice.h>

#define KERNEL __attribute__((nvptx_kernel)) void

KERNEL scan(sl_channel channel, sl_router router, const void *in, sl_u64 count) {
  sl_route_scan(channel, router, in, count, SL_F16, SL_LL);
}

KERNEL route(sl_channel channel, sl_router router, const void *in, void *out, sl_u64 count) {
  sl_route(channel, router, in, out, count, SL_BF16, SL_TWO_SHOT, SL_SENTINEL);
}

KERNEL pass_on(sl_channel channel, sl_pack *data, sl_u32 lane, const float *weights) {
  sl_round round = sl_begin(channel, lane, SL_LL);
  sl_send(&round, (round.rank + 1) % round.ranks, data[lane]);
  sl_acc sum = sl_receive_sum(&round, sl_ranks_first(round.ranks), SL_F32, weights);
  data[lane] = sl_narrow(sum, SL_F32);
  sl_end(&round);
}

KERNEL use_window(sl_window window, sl_ranks sources, int peer, sl_u64 index, sl_type type) {
  sl_pack pack = sl_peer_load(window, peer, index, type, sl_mask_if(1));
  sl_mask good = sl_finite(pack, type);
  sl_peer_store(window, peer, index + 1, pack, type, good);
  sl_peer_add(window, peer, index + 2, pack, type, good);
  pack = sl_narrow(sl_peer_sum(window, sources, index + 3, type, good, 0), type);
  sl_multicast_store(window, index + 4, pack, sl_any(good, type));
  sl_multicast_store(window, index + 5, sl_multicast_sum(window, index + 6, type, good), 1);
}

KERNEL fuse(sl_gate gate, sl_pack *row, sl_pick *pick, void *codes, float *scales,
            sl_scratch *scratch) {
  sl_launch_trigger();
  sl_launch_wait();
  *pick = sl_top_k(gate, row, SL_BF16);
  sl_acc sum = sl_e4m3_dequantize(sl_e4m3_load(codes, 0, 8, SL_F16), *scales);
  sl_pack x = sl_add_residual(sum, row[0], SL_F16);
  float squares = (float)sl_block_sum_f64(sl_add_squares(0, x, SL_F16), scratch);
  row[0] = sl_narrow(sl_normalize(x, row[1], SL_F16, sl_rms_factor(squares, 8, 0)), SL_F16);
  sl_e4m3_quantize_row(row, codes, scales, 8, SL_F16, SL_PER_GROUP, scratch);
}

KERNEL dispatch(sl_moe moe, const sl_pack *in, const int *ids, const float *weights) {
  sl_moe_call call = sl_moe_begin(moe, 1);
  sl_moe_route route = sl_moe_plan(&call, 0, ids, weights);
  sl_moe_send(&call, &route, 0, in[0]);
  sl_moe_send_fp8(&call, &route, 1, sl_e4m3_quantize(sl_widen(in[1], SL_F16), 1), 1, SL_F16);
  sl_moe_receive(&call);
}

KERNEL combine(sl_moe moe, sl_pack *data) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_return(&call, moe.received.tickets[0], 0, data[0]);
  data[0] = sl_narrow(sl_moe_combine(&call, 0, 0, SL_F16), SL_F16);
  sl_moe_end(&call);
}

KERNEL collectives(sl_channel channel, sl_filter filter, void *data, sl_u64 count, int which) {
  if (which == 0)
    sl_all_reduce(channel, filter, data, data, count, SL_F64, SL_MIN, SL_TWO_SHOT, SL_LL);
  if (which == 1)
    sl_all_reduce(channel, filter, data, data, count, SL_F16, SL_SUM, SL_ATOMIC, SL_COUNTED);
  if (which == 2)
    sl_all_reduce(channel, filter, data, data, count, SL_F32, SL_SUM, SL_IN_SWITCH, SL_SENTINEL);
  if (which == 3) sl_all_gather(channel, filter, data, data, count, SL_BYTES, SL_LL);
}

KERNEL decode(sl_channel channel, sl_merge merge, sl_candidate *best, sl_scratch *scratch) {
  sl_merge_attention_scatter(channel, merge, SL_BF16, SL_SENTINEL);
  sl_next_call(channel);
  sl_round round = sl_begin(channel, 0, SL_SENTINEL);
  sl_candidate mine = sl_warp_argmax(sl_argmax(best[0], sl_no_candidate()), 8);
  best[0] = sl_round_argmax(&round, sl_block_argmax(mine, scratch));
  sl_end(&round);
}

KERNEL tiles(sl_channel channel, sl_router router, sl_norm norm, void *data, int which) {
  if (which == 0)
    sl_reduce_scatter_tiled(channel, sl_keep_all(), data, data, 99, SL_I64, SL_MAX, SL_LL);
  if (which == 1) sl_all_gather_tiled(channel, sl_keep_all(), data, data, 99, SL_BYTES, SL_LL);
  if (which == 2)
    sl_route_tiled(channel, router, data, data, 99, SL_F16, SL_FORM_TWO_SHOT, SL_SENTINEL);
  if (which == 3)
    sl_all_reduce_norm(channel, sl_keep_all(), data, norm, SL_BF16, SL_FORM_ONE_SHOT, SL_SENTINEL);
  if (which == 4) sl_send_receive(channel, sl_keep_all(), data, 0, data, 1, 99, SL_F32, SL_LL);
  sl_norm_options options = {SL_MXFP8, SL_SCALES_SWIZZLED, 0, 1, 1};
  if (which == 5)
    sl_sequence_parallel_norm(channel, sl_keep_all(), data, norm, options, SL_F16, SL_LL);
}
