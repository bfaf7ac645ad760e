/* Internal: the reasons that a fault records. host/reasons.h has the message for each.
 *
 * A reason's low byte is the status that the call returns. Every status is also a reason, the usual
 * one for that status. */
#ifndef SL_BASE_REASONS_H
#define SL_BASE_REASONS_H

#include "types.h"

typedef enum sl_impl_reason {
  SL_IMPL_NO_FAULT = SL_OK,

  /* Waits. */
  SL_IMPL_LATE_PEER = SL_TIMEOUT,
  SL_IMPL_LATE_BLOCK = 1 << 8 | SL_TIMEOUT,
  SL_IMPL_HOST_ABORT = SL_ABORTED,
  SL_IMPL_HEADERS_DIFFER = SL_MISMATCH,

  /* Rounds and sweeps. */
  SL_IMPL_LANE_PAST_END = SL_BAD_LANE,
  SL_IMPL_NO_LANES = 1 << 8 | SL_BAD_LANE,
  SL_IMPL_LINE_MISALIGNED = 2 << 8 | SL_BAD_LANE,
  SL_IMPL_WRONG_SHAPE = SL_BAD_WIRE,
  SL_IMPL_NO_MULTICAST = 1 << 8 | SL_BAD_WIRE,
  SL_IMPL_COUNTED_ONLY = 2 << 8 | SL_BAD_WIRE,
  SL_IMPL_NO_SUCH_RANK = SL_BAD_PEER,
  SL_IMPL_ROUND_ORDER = SL_BAD_ORDER,
  SL_IMPL_PAUSE_ORDER = 1 << 8 | SL_BAD_ORDER,
  SL_IMPL_ONE_WAY_ORDER = 4 << 8 | SL_BAD_ORDER,
  SL_IMPL_LANE_BUSY = SL_LANE_BUSY,
  SL_IMPL_LANE_REUSED = SL_LANE_REUSED,

  /* Tiles. */
  SL_IMPL_TILE_ORDER = 2 << 8 | SL_BAD_ORDER,
  SL_IMPL_TILE_BUSY = 1 << 8 | SL_LANE_BUSY,
  SL_IMPL_TILE_REUSED = 1 << 8 | SL_LANE_REUSED,

  /* Hops. */
  SL_IMPL_LINK_PAST_END = 3 << 8 | SL_BAD_LANE,
  SL_IMPL_NO_SUCH_NODE = 1 << 8 | SL_BAD_PEER,
  SL_IMPL_PUT_ORDER = 3 << 8 | SL_BAD_ORDER,
  SL_IMPL_PUT_TOO_LONG = 1 << 8 | SL_BAD_INDEX,

  /* MoE. */
  SL_IMPL_MOE_TOKENS = SL_TOO_MANY_TOKENS,
  SL_IMPL_MOE_INDEX = SL_BAD_INDEX,
  SL_IMPL_MOE_TYPE = SL_BAD_TYPE,
  SL_IMPL_MOE_TICKET = SL_BAD_TICKET,
  SL_IMPL_MOE_ORDER = SL_BAD_STEP,
  SL_IMPL_MOE_NOT_ONCE = SL_NOT_ONCE,

  /* Bad arguments. */
  SL_IMPL_CALLERS_INVALID = SL_INVALID,
  SL_IMPL_NO_SUCH_VALUE = 1 << 8 | SL_INVALID,
  SL_IMPL_OVER_CAPACITY = 2 << 8 | SL_INVALID,
  SL_IMPL_WRONG_FORM = 3 << 8 | SL_INVALID,
  SL_IMPL_NORM_SETTINGS = 4 << 8 | SL_INVALID,
  SL_IMPL_NEEDS_CLEAN = 5 << 8 | SL_INVALID,
  SL_IMPL_FLOW_PATTERN = 6 << 8 | SL_INVALID,

  /* What the kit, the channel or the launch cannot do. */
  SL_IMPL_CALLERS_UNSUPPORTED = SL_UNSUPPORTED,
  SL_IMPL_NEEDS_LL = 1 << 8 | SL_UNSUPPORTED,
  SL_IMPL_BYTES_ARE_OPAQUE = 2 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NO_INTEGER_WEIGHTS = 3 << 8 | SL_UNSUPPORTED,
  SL_IMPL_FLOAT_SUMS_ONLY = 4 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_OWN_CHANNEL = 5 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_STAGING = 6 << 8 | SL_UNSUPPORTED,
  SL_IMPL_REDUCTIONS_ONLY = 7 << 8 | SL_UNSUPPORTED,
  SL_IMPL_ROUTES_FLOATS_ONLY = 8 << 8 | SL_UNSUPPORTED,
  SL_IMPL_ROUNDS_ONLY = 9 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_SM90 = 10 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_WHOLE_LINES = 11 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_MORE_LANES = 12 << 8 | SL_UNSUPPORTED,
  SL_IMPL_SWEEP_ALGORITHM = 13 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NET_FLOATS_ONLY = 14 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NET_BLOCK_SIZE = 15 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NET_TOO_MANY_RANKS = 16 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NET_GUARDED_AVG = 17 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NEEDS_TILES = 18 << 8 | SL_UNSUPPORTED,
  SL_IMPL_TILE_BLOCK = 19 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NORM_FLOATS_ONLY = 20 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NORM_ROW_TOO_LONG = 21 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NORM_NEEDS_TWO_SHOT = 22 << 8 | SL_UNSUPPORTED,
  SL_IMPL_NORM_NEEDS_WHOLE_ROW = 23 << 8 | SL_UNSUPPORTED,
} sl_impl_reason;

SL_IMPL_ANYWHERE sl_status sl_impl_status_of(sl_impl_reason reason) {
  return (sl_status)((sl_u32)reason & 0xFF);
}

/* Where a fault happened, which says what the two numbers beside it mean. */
typedef enum sl_impl_site {
  SL_IMPL_ON_CHANNEL, /* nothing */
  SL_IMPL_IN_REQUEST, /* the request that was refused */
  SL_IMPL_ON_LANE,    /* the lane and its round */
  SL_IMPL_ON_TILE,    /* the tile slot and its round */
  SL_IMPL_ON_LINK,    /* the link and its hop */
  SL_IMPL_IN_CALL     /* 0, and the number of the MoE call */
} sl_impl_site;

#endif
