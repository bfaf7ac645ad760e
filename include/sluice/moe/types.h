/* The plain data of routed tokens, for host code and kernels. moe.h has the calls. */
#ifndef SL_IMPL_MOE_TYPES_H
#define SL_IMPL_MOE_TYPES_H

#include "../channel/types.h"

#define SL_MOE_MAX_TOKENS 65536     /* on one rank in one call */
#define SL_MOE_MAX_HIDDEN (1 << 28) /* values in a row */
#define SL_MOE_MAX_EXPERTS 16384    /* on all ranks together */
#define SL_MOE_MAX_TOP_K 32         /* choices for each token */

/* The right to return one row during one call. Copy it as you like. */
typedef struct sl_ticket {
  SL_IMPL_ALIGNED(8) sl_u32 impl[2];
} sl_ticket;

/* What sl_moe_receive leaves in this rank's device memory, until it runs again.
 *
 * Token t of rank r is row r * max_tokens + t, and a row that was not sent here is not written.
 * An entry is one choice of a local expert by one token. Local expert e, which is expert
 * first_expert + e, has entries starts[e] to starts[e + 1] - 1, in the order rank, token, choice.
 * There are at most ranks * max_tokens * top_k. */
typedef struct sl_moe_received {
  char *rows;         /* by row */
  float *scales;      /* by row, with fp8: one for each 128 values */
  sl_u32 row_bytes;   /* from one row to the next: its values, rounded up to 16 bytes */
  sl_u32 row_scales;  /* from one row's scales to the next's: a multiple of 4 */
  sl_u32 *counts;     /* by local expert */
  sl_u32 *starts;     /* by local expert, and then the number of entries */
  sl_u32 *row_of;     /* by entry */
  sl_ticket *tickets; /* by entry */
  float *weights;     /* by entry; sl_moe_combine applies them, so an expert need not */
} sl_moe_received;

/* This rank's choices that were left out, other than ids of -1. They add up until you zero them. */
typedef struct sl_moe_skipped {
  sl_u64 invalid_ids; /* not an expert's */
  sl_u64 dropped_ids; /* an expert's on a rank that sl_reset has dropped */
} sl_moe_skipped;

/* How far this rank has come. The first three count calls, modulo 2^32. Only the first thread of a
 * grid writes here, and what decides an address is never written by a kernel that reads it. */
typedef struct sl_impl_moe_state {
  sl_u32 begun;
  sl_u32 received;
  sl_u32 ended;
  sl_u32 tokens;     /* of the latest call that began */
  sl_u32 written[2]; /* by stage: the tokens whose entries are in the peers' headers */
  sl_u32 audited[2]; /* by stage, with SL_DEBUG: the call that the audit bits were cleared for */
  sl_u64 ended_by;   /* with SL_DEBUG: the launch that ended the latest call */
} sl_impl_moe_state;

/* What the combine needs of one choice. */
typedef struct sl_impl_moe_choice {
  SL_IMPL_ALIGNED(8) int rank; /* the expert's, or -1 if the choice was left out */
  float weight;
} sl_impl_moe_choice;

/* One rank's handle on an MoE buffer. It never changes: pass it to kernels by value. */
typedef struct sl_moe {
  int rank;
  int ranks;
  sl_u32 max_tokens;
  sl_u32 hidden;
  sl_u32 experts;
  sl_u32 top_k;
  sl_type type;
  sl_bool fp8;
  sl_u32 packs;        /* in a row of type */
  sl_u32 first_expert; /* this rank has local_experts experts from here on, and may have none */
  sl_u32 local_experts;
  sl_moe_received received;
  sl_moe_skipped *skipped; /* in device memory */
  struct {
    sl_impl_peers peers;
    sl_impl_faults faults;
    sl_u64 headers_at, rows_at, returns_at; /* in each rank's symmetric memory */
    sl_u32 header_bytes, row_pitch, return_tiles;
    sl_u32 wire_packs; /* in a row as it is sent: values, then scales */

    /* Ranks below `larger` have one expert more than the rest; their experts end at `boundary`. */
    sl_u32 larger, boundary;
    sl_u32 inverse[2]; /* 2^31 / the experts on a larger rank and on another, rounded up */

    sl_u32 salt; /* tells this handle's tickets from others' */
    sl_impl_moe_state *state;
    sl_impl_moe_choice *choices; /* by token and choice, with a batch to spare */
    sl_u64 *sent;                /* by token: the calls that sent it */
    sl_u32 *combined;            /* by token and pack: the calls that combined it */
    sl_u64 *audit;               /* by stage; with SL_DEBUG, a bit for each pack sent or returned */
    sl_u64 audit_words;          /* in a stage */
  } impl;
} sl_moe;

/* The first expert of a rank from 0 to ranks. Each rank has a run of experts / ranks of them, and
 * the first experts % ranks ranks have one more. */
SL_IMPL_ANYWHERE sl_u32 sl_moe_first_expert(sl_u32 experts, int ranks, int rank) {
  sl_u32 larger = experts % (sl_u32)ranks;
  return experts / (sl_u32)ranks * (sl_u32)rank + ((sl_u32)rank < larger ? (sl_u32)rank : larger);
}

#endif
