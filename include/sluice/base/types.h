/* The plain data that host code and kernels share. */
#ifndef SL_BASE_TYPES_H
#define SL_BASE_TYPES_H

#include "compiler.h"

#define SL_MAX_RANKS 128          /* in a channel */
#define SL_MAX_NODES SL_MAX_RANKS /* an sl_ranks can hold a set of nodes */
#define SL_PACK_BYTES 16          /* the size of an sl_pack */
#define SL_MAX_ELEMENTS 8         /* in one pack */
#define SL_BATCH 8                /* sources that are polled or pulled together */

/* The unit that moves: 16 untyped bytes, element 0 in the low bits of word 0. */
typedef struct sl_pack {
  SL_IMPL_ALIGNED(SL_PACK_BYTES) sl_u32 word[4];
} sl_pack;

/* The type of the elements. Only the first three can cross the sentinel format. SL_BYTES is for
 * moving data: functions that mask or add take it as SL_U32. */
typedef enum sl_type {
  SL_F32,
  SL_F16,
  SL_BF16,
  SL_F64,
  SL_I32,
  SL_U32,
  SL_I64,
  SL_U64,
  SL_BYTES
} sl_type;

/* How values are reduced. A NaN that is not masked out makes the result NaN in each of these. */
typedef enum sl_op { SL_SUM, SL_PROD, SL_MIN, SL_MAX, SL_AVG } sl_op;

/* How a collective on rounds exchanges its data. */
typedef enum sl_algorithm {
  SL_ONE_SHOT, /* every rank receives from every rank: one hop */
  SL_TWO_SHOT, /* each pack goes to one rank, which sends the result to all: two hops, less data */
  SL_ATOMIC,   /* ranks add lines atomically; needs an SL_COUNTED channel; not reproducible */
  SL_IN_SWITCH /* the switch adds (NVLS); needs config.switch_bytes; not reproducible */
} sl_algorithm;

/* How a kernel exchanges a message. channel/tile.h describes the four forms of a tile. */
typedef enum sl_form {
  SL_FORM_AUTO,     /* in a plan's request: one-shot or two-shot, by size */
  SL_FORM_ONE_SHOT, /* every rank sums every value */
  SL_FORM_TWO_SHOT, /* each rank sums a shard, and sends the result to all */
  SL_FORM_SCATTER,  /* two-shot's first hop, for reduce-scatter */
  SL_FORM_GATHER,   /* its second hop, for all-gather */
  SL_FORM_ROUNDS    /* no tiles: rounds on lanes, or a collective that takes any grid */
} sl_form;

/* How a receiver sees that a pack has arrived. channel/wire.h and collectives/atomic.h have the
 * formats. */
typedef enum sl_wire {
  SL_SENTINEL,
  SL_LL,
  SL_COUNTED,
  SL_LL8 /* SL_LL for words 0 and 1 of a pack, at half the cost; the others arrive as 0. Rounds
            only. */
} sl_wire;

/* Whether a channel uses multicast (NVLS). */
typedef enum sl_multicast {
  SL_MULTICAST_AUTO, /* where every rank has it */
  SL_MULTICAST_OFF,
  SL_MULTICAST_REQUIRED
} sl_multicast;

/* What a call returns. */
typedef enum sl_status {
  SL_OK = 0,

  /* Faults: a round returns them, and its channel keeps the first. */
  SL_TIMEOUT = 1,  /* a source did not arrive before the deadline */
  SL_ABORTED = 2,  /* the host called sl_abort */
  SL_BAD_LANE = 3, /* a lane or a link is past the last */
  SL_BAD_WIRE = 4, /* the kernel's wire format, number of ranks or multicast is not the channel's */
  SL_BAD_PEER = 5, /* no such rank, node or other node, or a root that is dropped */
  SL_BAD_ORDER = 6,   /* a step of a round, tile or hop is repeated or out of order */
  SL_LANE_BUSY = 7,   /* the lane is still paused; with SL_DEBUG, another launch is using it */
  SL_LANE_REUSED = 8, /* with SL_DEBUG: this call has begun the lane or tile slot before */

  /* The further faults of routed tokens. */
  SL_TOO_MANY_TOKENS = 16, /* more than config.max_tokens */
  SL_BAD_INDEX = 17,       /* a token, a pack or a put is out of range */
  SL_BAD_TYPE = 18,        /* the kernel's type, or its use of fp8, is not the buffer's */
  SL_BAD_TICKET = 19,      /* not one that this rank received in this call */
  SL_BAD_STEP = 20,        /* a step of the call is missing, repeated or in the wrong kernel */
  SL_NOT_ONCE = 21,        /* a pack was handled twice, never sent, or left uncombined */

  /* Errors of host calls. The first three are also the faults of a collective. */
  SL_INVALID = 32,     /* an argument is out of range */
  SL_UNSUPPORTED = 33, /* the machine, the communicator or the algorithm lacks something */
  SL_MISMATCH = 34,    /* ranks' settings or calls, or headers and library, disagree */
  SL_CUDA_ERROR = 35,
  SL_NCCL_ERROR = 36
} sl_status;

/* A set of ranks: rank r is bit r % 64 of word r / 64. */
typedef struct sl_ranks {
  SL_IMPL_ALIGNED(16) sl_u64 word[2];
} sl_ranks;

/* A symmetric buffer as one rank addresses it. All three addresses are multiples of 16. */
typedef struct sl_window {
  char *base;      /* rank 0's copy */
  sl_u64 stride;   /* bytes from one rank's copy to the next rank's */
  char *multicast; /* every copy at once, or null */
  int rank;
  int ranks;
} sl_window;

/* The base-2 logarithm of an element's size. */
SL_IMPL_ANYWHERE int sl_impl_type_shift(sl_type type) {
  if (type == SL_F16 || type == SL_BF16) return 1;
  if (type == SL_F64 || type == SL_I64 || type == SL_U64) return 3;
  return type == SL_BYTES ? 0 : 2;
}

/* The size of one element. */
SL_IMPL_ANYWHERE int sl_type_bytes(sl_type type) { return 1 << sl_impl_type_shift(type); }

/* The elements in one pack. */
SL_IMPL_ANYWHERE int sl_elements(sl_type type) { return SL_PACK_BYTES >> sl_impl_type_shift(type); }

/* The packs that hold count elements; the last may be partly filled. */
SL_IMPL_ANYWHERE sl_u64 sl_packs(sl_u64 count, sl_type type) {
  return (count >> (4 - sl_impl_type_shift(type))) +
         ((count & (sl_u64)(sl_elements(type) - 1)) != 0);
}

/* The size and the number of the parts of a pack that a mask tells apart. */
SL_IMPL_ANYWHERE int sl_impl_part_bytes(sl_type type) {
  return type == SL_BYTES ? 4 : sl_type_bytes(type);
}

SL_IMPL_ANYWHERE int sl_impl_parts(sl_type type) {
  return type == SL_BYTES ? 4 : sl_elements(type);
}

/* Whether the type is added in fp32, which is also whether the sentinel's bits are NaN in it. */
SL_IMPL_ANYWHERE sl_bool sl_impl_is_short_float(sl_type type) { return (sl_u32)type <= SL_BF16; }

SL_IMPL_ANYWHERE sl_bool sl_impl_is_signed(sl_type type) {
  return type == SL_I32 || type == SL_I64;
}

#endif
