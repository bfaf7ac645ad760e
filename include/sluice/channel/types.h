/* A channel's handle and its state in device memory, for host code and kernels. */
#ifndef SL_CHANNEL_TYPES_H
#define SL_CHANNEL_TYPES_H

#include "../base/types.h"

/* What the lanes of a channel share on one rank, in device memory. */
typedef struct sl_impl_control {
  sl_u32 status;           /* the first fault */
  sl_u32 multicast_status; /* SL_BAD_WIRE while the channel cannot multicast, else SL_OK */
  sl_u32
      dropped; /* a bit for each dropped rank of the first batch; above, a hash of any, never 0 */
  sl_u32 headers; /* the number of the next header, times SL_IMPL_MOST_READERS */
  sl_ranks live;
  sl_u64 calls;        /* that have sent a header */
  sl_ranks missing;    /* over every wait that gave up */
  sl_u64 tally;        /* the blocks that have finished, and how many of them found something */
  sl_u64 counts[2];    /* a two-shot router's share of the telemetry, until it is exchanged */
  sl_u32 lane, epoch;  /* of the first fault; its site says what they count */
  sl_u32 reason, site; /* an sl_impl_reason and an sl_impl_site */
  sl_u64 barriers;     /* in its high word, the times that the grid has passed sl_next_call */
  sl_ranks missing_nodes;
} sl_impl_control;

/* The shape of a channel's tiles, which follows from its number of ranks. tile_layout.h has the
 * picture. Bytes are those of the sentinel format. */
typedef struct sl_impl_tiling {
  sl_u32 threads;    /* in a block */
  sl_u32 shift;      /* the base-2 logarithm of the packs in a shard */
  sl_u32 row_bytes;  /* from one source's terms to the next one's */
  sl_u32 results_at; /* from a source's terms to its results */
  sl_u32 stage_bytes;
} sl_impl_tiling;

/* Copy one out of a handle before a loop indexes it. An index that is not yet a constant keeps the
 * whole handle in memory until late, when the compiler no longer folds its constants. */
typedef struct sl_impl_words {
  SL_IMPL_ALIGNED(16) sl_u32 of[SL_BATCH];
} sl_impl_words;

/* Where a lane or a tile slot stands on one rank, in device memory. */
typedef struct sl_impl_lane_state {
  SL_IMPL_ALIGNED(8)
  sl_u32 slot;  /* where the next round's stage lies: in packs, or a tile's in bytes */
  sl_u32 epoch; /* the rounds that it has completed */
} sl_impl_lane_state;

/* What sl_pause leaves for sl_resume, in device memory. */
typedef struct sl_impl_paused_round {
  sl_pack state; /* 1 until the round ends; the root + 1, or 0; the shape hash; the signature */
  sl_pack kept;
} sl_impl_paused_round;

/* With SL_PROFILE: the nanoseconds spent waiting, by rank and by node. */
typedef struct sl_impl_wait_times {
  sl_u64 rank[SL_MAX_RANKS], node[SL_MAX_NODES];
} sl_impl_wait_times;

/* Two words of mapped host memory, so that neither side needs a CUDA call to reach the other. */
typedef struct sl_impl_mailbox {
  SL_IMPL_ALIGNED(8) sl_u32 abort; /* written by the host: 0 or SL_ABORTED */
  sl_u32 status;                   /* written by the device: a copy of the first fault */
} sl_impl_mailbox;

/* The fault context, which rounds, tiles, MoE calls and hops all use: where a fault is recorded,
 * and when a wait gives up. */
typedef struct sl_impl_faults {
  sl_impl_control *control;
  sl_u64 *missing; /* control->missing: ptxas would work that address out before the first send */
  sl_impl_mailbox *mailbox;
  sl_u32 timeout_ticks;
} sl_impl_faults;

/* How a rank addresses the copies of its symmetric memory. peers.h explains the order. */
typedef struct sl_impl_peers {
  sl_window slots;
  char *inbox;             /* this rank's copy */
  sl_u32 pitch;            /* slots.stride, in units of SL_IMPL_PITCH_BYTES */
  int first_batch;         /* the batch of the next rank, where unicast sends start */
  sl_u32 rotation;         /* that rank's place in its batch */
  const sl_u64 *distances; /* over pointers, where the stride is 0: from this copy to each rank's */
  sl_impl_words order;     /* a batch's places from there on, times SL_IMPL_PITCH_BYTES */
  sl_pack empty;           /* four sentinels: ptxas would build a constant anew for every store */
} sl_impl_peers;

/* One rank's handle on a channel. It never changes: pass it to kernels by value. */
typedef struct sl_channel {
  int rank;
  int ranks;
  sl_u32 lanes;
  sl_wire wire;
  sl_u32 tiles;
  struct {
    sl_impl_peers peers;
    sl_impl_faults faults;
    SL_IMPL_ALIGNED(8) sl_u32 lanes; /* again, so that one instruction fetches it with shape */
    sl_u32 shape;           /* sl_impl_shape, for kernels to compare their constants with */
    char *outbox;           /* this rank's slots in rank 0's copy */
    char *multicast_outbox; /* the same in every copy at once */
    char *spare;            /* a batch of slots that no peer writes */
    sl_u64 *claims;         /* for each lane, who used it last; only SL_DEBUG kernels keep them */
    const sl_ranks *live;   /* control->live, for the same reason as faults.missing */
    sl_u32 unicasts;        /* 0, unless sl_without_multicast has made it a constant 1 */
    sl_u32 staging_buffers; /* the staging area behind the slots, for SL_IN_SWITCH */
    sl_u32 tag, unchecked;  /* 0, unless sl_with_tag or sl_without_agreement has set them */
    char *call_record;      /* this rank's sl_impl_call_record */
    char *header_inbox;     /* this rank's copy of the headers */
    char *header_outbox;    /* this rank's place in rank 0's copy, in stage 0 */
    char *header_multicast; /* the same in every copy at once */
    sl_impl_paused_round *paused; /* for each lane */

    sl_impl_tiling tiling;
    sl_u32 tile_shape;    /* shape, or 0 if there are no tiles */
    char *tile_inbox;     /* this rank's copy of the tiles */
    char *tile_outbox;    /* this rank's row in rank 0's copy */
    char *tile_multicast; /* the same in every copy at once */
    sl_impl_lane_state *tile_states;
    sl_u64 tile_words_at; /* in each copy */
    char *row_sums;
  } impl;
} sl_channel;

#endif
