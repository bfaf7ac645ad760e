/* Internal: where a channel's slots lie in each rank's copy of its symmetric buffer.
 *
 *   group 0 (lanes 0 to 31)                                                      group 1 ...
 *   | source 0                     | source 1                     | ...          |
 *   | stage 0       | stage 1      |
 *   | row | (row)   | row | (row)  |     a row is 16 bytes for each of 32 lanes; LL has two
 *
 * Slots are double-buffered, and a stage is one of the two buffers. A warp's access is one
 * contiguous row, and sources are a constant distance apart, so the polls of a batch share one
 * address register. Nothing here depends on a message's size or a grid.
 *
 * An SL_COUNTED channel has one source's slots, for results, and then as much again for sums. The
 * staging buffers of SL_IN_SWITCH follow the slots. */
#ifndef SL_CHANNEL_LAYOUT_H
#define SL_CHANNEL_LAYOUT_H

#include "types.h"

#define SL_IMPL_LAYOUT_VERSION 3 /* ranks compare it at creation */
#define SL_IMPL_GROUP_LANES 32
#define SL_IMPL_ROW_BYTES (SL_IMPL_GROUP_LANES * SL_PACK_BYTES)
#define SL_IMPL_LINE_LANES 8      /* that share a counted line */
#define SL_IMPL_STAGED_PACKS 1024 /* in a staging buffer */

/* The distance between copies is a multiple of this, so that one multiply-add finds a peer's. */
#define SL_IMPL_PITCH_BYTES 16384U

/* A slot is found by a 32-bit count of packs. */
#define SL_IMPL_MOST_SLOT_BYTES ((sl_u64)SL_PACK_BYTES << 32)

/* Waits are timed in ticks of about a millisecond, which fit a register. */
#define SL_IMPL_TICK_SHIFT 20

/* Every byte of a fresh slot: the sentinel, and for LL the epoch before the first. */
#define SL_IMPL_EMPTY_BYTE 0xFF

/* Whether a slot carries its epoch. The others are reset to the sentinel. */
SL_IMPL_ANYWHERE sl_bool sl_impl_is_ll(sl_wire wire) { return wire == SL_LL || wire == SL_LL8; }

SL_IMPL_ANYWHERE sl_u32 sl_impl_stage_bytes(sl_wire wire) {
  return wire == SL_LL ? 2 * SL_IMPL_ROW_BYTES : SL_IMPL_ROW_BYTES;
}

SL_IMPL_ANYWHERE sl_u32 sl_impl_source_bytes(sl_wire wire) { return 2 * sl_impl_stage_bytes(wire); }

SL_IMPL_ANYWHERE sl_u64 sl_impl_group_offset(sl_u32 group, int ranks, sl_wire wire) {
  sl_u32 sources = wire == SL_COUNTED ? 1 : (sl_u32)ranks;
  return (sl_u64)group * (sl_u64)(sources * sl_impl_source_bytes(wire));
}

/* The slots that are polled, which come first. */
SL_IMPL_ANYWHERE sl_u64 sl_impl_polled_bytes(sl_u32 lanes, int ranks, sl_wire wire) {
  sl_u32 groups = lanes / SL_IMPL_GROUP_LANES + (lanes % SL_IMPL_GROUP_LANES != 0);
  return sl_impl_group_offset(groups, ranks, wire);
}

/* Those and a counted channel's sums. */
SL_IMPL_ANYWHERE sl_u64 sl_impl_slots_bytes(sl_u32 lanes, int ranks, sl_wire wire) {
  return sl_impl_polled_bytes(lanes, ranks, wire) * (wire == SL_COUNTED ? 2 : 1);
}

/* Where source 0's slot lies for a lane in stage 0, in packs. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_first_slot(sl_u32 lane, int ranks, sl_wire wire) {
  return (sl_u32)(sl_impl_group_offset(lane / SL_IMPL_GROUP_LANES, ranks, wire) / SL_PACK_BYTES) +
         lane % SL_IMPL_GROUP_LANES;
}

SL_IMPL_ANYWHERE sl_u32 sl_impl_other_stage(sl_u32 slot, sl_wire wire) {
  return slot ^ sl_impl_stage_bytes(wire) / SL_PACK_BYTES;
}

/* A message on an SL_COUNTED channel: after every 31 lines comes one that holds their displaced
 * words. */
#define SL_IMPL_DATA_LINES 31

SL_IMPL_ANYWHERE sl_u64 sl_impl_lines(sl_u64 packs) {
  return (packs + SL_IMPL_LINE_LANES - 1) / SL_IMPL_LINE_LANES;
}

SL_IMPL_ANYWHERE sl_u64 sl_impl_counted_packs(sl_u64 packs) {
  sl_u64 lines = sl_impl_lines(packs);
  return (lines + (lines + SL_IMPL_DATA_LINES - 1) / SL_IMPL_DATA_LINES) * SL_IMPL_LINE_LANES;
}

/* The headers of calls, with 128 bytes for each batch of sources:
 *
 *   | a notice | stage 0: from rank 0 ... from rank 7 | stage 1 | the next batch ...  */
#define SL_IMPL_HEADER_BYTES 8
#define SL_IMPL_HEADER_STAGE_BYTES (SL_BATCH * SL_IMPL_HEADER_BYTES)
#define SL_IMPL_HEADER_BATCH_BYTES (2 * SL_IMPL_HEADER_STAGE_BYTES)

SL_IMPL_ANYWHERE sl_u32 sl_impl_header_offset(sl_u32 number, int source) {
  return (1 + (sl_u32)source / SL_BATCH) * SL_IMPL_HEADER_BATCH_BYTES +
         number % 2 * SL_IMPL_HEADER_STAGE_BYTES + (sl_u32)source % SL_BATCH * SL_IMPL_HEADER_BYTES;
}

SL_IMPL_ANYWHERE sl_u32 sl_impl_headers_bytes(int ranks) {
  return sl_impl_header_offset(0, (ranks + SL_BATCH - 1) & -SL_BATCH);
}

/* Lanes or blocks that can read one call's header. */
#define SL_IMPL_MOST_READERS (1U << 30)

/* In the state that peers never touch, the control block is followed by a batch of spare slots, the
 * wait times and the lane states. */
#define SL_IMPL_SPARE_AT 128
#define SL_IMPL_WAIT_TIMES_AT (SL_IMPL_SPARE_AT + (sl_u64)SL_BATCH * sl_impl_source_bytes(SL_LL))
#define SL_IMPL_LANE_STATES_AT (SL_IMPL_WAIT_TIMES_AT + sizeof(sl_impl_wait_times))

SL_IMPL_ANYWHERE sl_impl_wait_times *sl_impl_wait_times_of(const sl_impl_faults *faults) {
  return (sl_impl_wait_times *)((char *)faults->control + SL_IMPL_WAIT_TIMES_AT);
}

SL_IMPL_ANYWHERE sl_impl_lane_state *sl_impl_lane_states(const sl_channel *channel) {
  return (sl_impl_lane_state *)((char *)channel->impl.faults.control + SL_IMPL_LANE_STATES_AT);
}

/* All that a kernel must have right about the layout. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_shape(int ranks, sl_wire wire) {
  return (sl_u32)ranks * 4 + (sl_u32)wire;
}

/* The shape of a channel over pointers has this bit, which only SL_PEER_POINTERS overlooks. */
#define SL_IMPL_OVER_POINTERS (1U << 31)

SL_IMPL_ANYWHERE sl_bool sl_impl_is_shape(sl_u32 shape, int ranks, sl_wire wire) {
#ifdef SL_PEER_POINTERS
  shape &= ~SL_IMPL_OVER_POINTERS;
#endif
  return shape == sl_impl_shape(ranks, wire);
}

SL_IMPL_ANYWHERE sl_bool sl_impl_has_shape(const sl_channel *channel, sl_wire wire) {
  return sl_impl_is_shape(channel->impl.shape, channel->ranks, wire);
}

/* The distance between two sources' slots. A counted channel's sources share theirs. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_source_step(sl_wire wire) {
  return wire == SL_COUNTED ? 0 : sl_impl_source_bytes(wire);
}

#endif
