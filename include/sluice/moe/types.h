/* The plain data of routed tokens, for host code and kernels. moe.h has the calls. */
#ifndef SL_IMPL_MOE_TYPES_H
#define SL_IMPL_MOE_TYPES_H

#include "../channel/types.h"
#include "../fuse/format_types.h"

#define SL_MOE_MAX_TOKENS 65536     /* on one rank in one call */
#define SL_MOE_MAX_HIDDEN (1 << 28) /* values in a row */
#define SL_MOE_MAX_EXPERTS 16384    /* on all ranks together */
#define SL_MOE_MAX_TOP_K 32         /* choices for each token */

#define SL_MOE_MAX_EXPERT_MAJOR 256 /* experts on one rank, in SL_EXPERT_MAJOR */

/* The order of the rows that a rank receives. R is the ranks, and T max_tokens. */
typedef enum sl_moe_layout {
  SL_RANK_MAJOR,  /* [R][T]: token t of rank r is row r * T + t, if it was sent here */
  SL_EXPERT_MAJOR /* [local expert][R * T]: the expert's entries in order, from the front */
} sl_moe_layout;

/* What crosses back for a token. */
typedef enum sl_moe_returns {
  SL_PER_CHOICE, /* each expert's unweighted row */
  SL_PER_RANK    /* from each rank, the weighted sum of its experts' rows, rounded to the type; so
                    the bits depend on where the experts live */
} sl_moe_returns;

/* The right to return one row during one call. Copy it as you like. */
typedef struct sl_ticket {
  SL_IMPL_ALIGNED(8) sl_u32 impl[2];
} sl_ticket;

/* What sl_moe_receive leaves in this rank's device memory, until it runs again.
 *
 * An entry is one choice of a local expert by one token. Local expert e, which is expert
 * first_expert + e, has entries starts[e] to starts[e + 1] - 1, in the order rank, token, choice.
 * There are at most ranks * max_tokens * top_k. A row that holds no token is not written.
 * "By token" is by r * max_tokens + t, for token t of rank r. */
typedef struct sl_moe_received {
  char *rows;         /* by row, in the buffer's layout */
  float *scales;      /* of quantised rows, in config.scale_layout: one matrix of ranks * max_tokens
                         rows, or in SL_EXPERT_MAJOR one for each expert */
  sl_u32 row_bytes;   /* from one row to the next: its values, rounded up to 16 bytes */
  sl_u32 row_scales;  /* the words of a row's scales; for fp8 in row-major, rounded up to 4 */
  sl_u32 *counts;     /* by local expert */
  sl_u32 *starts;     /* by local expert, and then the number of entries */
  sl_u32 *row_of;     /* by entry */
  sl_ticket *tickets; /* by entry; in SL_PER_RANK none is valid */
  float *weights;     /* by entry; in SL_PER_CHOICE sl_moe_combine applies them */
  int *topk_ids;      /* by token and choice: the expert if it is local, or else -1 */
  float *topk_weights; /* by token and choice; 0 where the id is -1 */
  sl_ticket
      *token_tickets; /* in SL_PER_RANK, by token: for the weighted sum of its local experts */
} sl_moe_received;

/* This rank's choices that were left out, other than ids of -1. They add up until you zero them. */
typedef struct sl_moe_skipped {
  sl_u64 invalid_ids; /* not an expert's */
  sl_u64 dropped_ids; /* an expert's on a rank that sl_reset has dropped */
} sl_moe_skipped;

/* How far this rank has come. The first three count calls, modulo 2^32. Only one thread of a
 * grid writes here, and what decides an address is never written by a kernel that reads it. */
typedef struct sl_impl_moe_state {
  sl_u32 begun;
  sl_u32 received;
  sl_u32 relayed; /* across nodes */
  sl_u32 ended;
  sl_u32 tokens;      /* of the latest call that began */
  sl_u32 tag;         /* of that call */
  sl_u32 most_tokens; /* of any source, in the latest call that received */
  sl_u32 written[2];  /* by stage: the tokens whose entries are in the peers' headers */
  sl_u32 audited[2];  /* by stage, with SL_DEBUG: the call that the audit bits were cleared for */
  sl_u64 ended_by;    /* with SL_DEBUG: the launch that ended the latest call */
} sl_impl_moe_state;

/* What a row holds as it is sent. The last is followed by one for each further sl_format. */
typedef enum sl_impl_moe_payload {
  SL_IMPL_MOE_VALUES,
  SL_IMPL_MOE_OPAQUE,
  SL_IMPL_MOE_QUANTIZED
} sl_impl_moe_payload;

/* What the combine needs of one row that comes back. */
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
  sl_moe_layout layout;
  sl_moe_returns returns;
  sl_u32 sent_packs; /* that a token is sent in: packs, or those of an opaque payload */
  int nodes;         /* 1, unless sl_net_moe_nccl_create made it; rank and ranks span them all */
  struct {
    sl_impl_peers peers;
    sl_impl_faults faults;
    sl_u64 headers_at, rows_at, returns_at; /* in each rank's symmetric memory */
    sl_u32 header_bytes, row_pitch, return_tiles;
    sl_u32 wire_packs; /* in a row as it is sent: values, then scales */
    sl_u32 escapes_at; /* in a row's slot; 0 if no word needs one */
    sl_u32 payload;    /* an sl_impl_moe_payload */
    sl_scale_layout scale_layout;
    char *outbox; /* this rank's rows in rank 0's copy */

    /* Ranks below `larger` have one expert more than the rest; their experts end at `boundary`. */
    sl_u32 larger, boundary;
    sl_u32 inverse[2]; /* 2^31 / the experts on a larger rank and on another, rounded up */

    sl_u32 tag;  /* 0, unless sl_moe_with_tag has set it */
    sl_u32 salt; /* tells this handle's tickets from others' */
    sl_impl_moe_state *state;
    sl_impl_moe_choice *choices; /* by token and choice, with a batch to spare */
    sl_u64 *picks;               /* by token and choice: the id and weight of sl_moe_plan_warp */
    sl_u32 *results_at;          /* as topk_ids: a local choice's row of results, or all ones */
    sl_u64 *sent;                /* by token: the calls that sent it */
    sl_u32 *combined;            /* by token and pack: the calls that combined it */
    sl_u64 *audit;               /* by stage; with SL_DEBUG, a bit for each pack sent or returned */
    sl_u64 audit_words;          /* in a stage */

    /* peers has the ranks of one node. net/moe_layout.h explains the rest. */
    sl_u32 node, first_rank; /* of that node */
    sl_u32 node_inverse;     /* 2^16 / the ranks of a node, rounded up */
    sl_u32 return_tokens;    /* that have slots for results here: max_tokens for each node */
    char *staged;            /* by token: its row as it was sent; null on one node */
    sl_u32 *staged_by;       /* by token and sent pack: the calls begun when it was last staged */
    sl_u32 links;
    sl_u64 message_bytes, reply_bytes, boxes_at;
    sl_u32 *hops; /* by gateway: the puts that it has made */
    const void *comm;
    void *window;
  } impl;
} sl_moe;

/* The handle for a call that compares a number of yours, such as the layer, as sl_with_tag does.
 * Give it to sl_moe_begin. If the ranks' tags differ, sl_moe_receive ends with SL_MISMATCH on
 * all. */
SL_IMPL_ANYWHERE sl_moe sl_moe_with_tag(sl_moe moe, sl_u32 tag) {
  moe.impl.tag = tag;
  return moe;
}

/* The first expert of a rank from 0 to ranks. Each rank has a run of experts / ranks of them, and
 * the first experts % ranks ranks have one more. */
SL_IMPL_ANYWHERE sl_u32 sl_moe_first_expert(sl_u32 experts, int ranks, int rank) {
  sl_u32 larger = experts % (sl_u32)ranks;
  return experts / (sl_u32)ranks * (sl_u32)rank + ((sl_u32)rank < larger ? (sl_u32)rank : larger);
}

#endif
