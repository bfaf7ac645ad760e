/* What runs: launches, their resident blocks and those blocks' threads. Every thread has its own
 * place in the code, as on any GPU since Volta. */
#ifndef SIM_MACHINE_MACHINE_H
#define SIM_MACHINE_MACHINE_H

#include "tests/sim/profile/depth.h"
#include "tests/sim/ptx/program.h"
#include "tests/sim/ring.h"

#define WARP_SIZE 32
#define NEVER UINT64_MAX
#define BARRIERS 16
#define MAX_BLOCK_THREADS 1024
#define MAX_CLUSTER_BLOCKS 16
#define THREADS_PER_PROCESSOR 2048
#define BLOCKS_PER_PROCESSOR 32
#define SHARED_PER_PROCESSOR (UINT64_C(228) * 1024)
#define SHARED_PER_BLOCK (UINT64_C(48) * 1024)

/* What --report tells of a launch. */
typedef struct {
  uint64_t instructions;
  uint64_t path_instructions; /* of its longest thread, less failed polls */
  uint64_t bytes_sent, bytes_loaded, network_bytes;
  Depth depth;
  uint64_t first_peers[MAX_GPUS / 64]; /* a bit for the GPU that each thread stored to first */
} Counts;

typedef struct Launch {
  const Kernel *kernel;
  int gpu;
  uint32_t grid[3], shape[3];
  uint32_t cluster[3];   /* in blocks */
  bool explicit_cluster; /* or else each block is one */
  uint64_t shared_bytes; /* static and dynamic */
  uint64_t dynamic_shared_bytes;
  char *parameters;
  uint64_t blocks, started, finished;
  uint64_t first_cluster; /* clusters start in a seeded rotation */
  uint64_t id;
  uint64_t triggered;       /* blocks that have let a dependent launch start */
  bool follows_unfinished;  /* it was started early, and the kernel before it has not finished */
  uint32_t delayed_percent; /* of the pieces of its stores */
  uint64_t in_flight;       /* pieces that have not landed */
  uint64_t step;            /* see Work */
  Counts counts;
} Launch;

/* By the narrowest scope that holds the writer too: every write up to this one has been acquired.
 */
typedef uint64_t Acquired[SCOPES];

typedef struct Block Block;

typedef struct {
  uint8_t running;
  uint8_t at_barrier; /* and waiting for the rest of the warp */
} Warp;

typedef struct {
  uint32_t arrived, waiting; /* a bit for each warp */
  uint32_t threads;          /* that it counts, or 0 for all */
} Barrier;

/* Blocks that are resident together, and reach each other's shared memory. */
typedef struct {
  uint32_t index[3];
  uint32_t size, resident;           /* blocks */
  uint64_t first_id;                 /* its blocks' ids follow, by rank */
  Block *blocks[MAX_CLUSTER_BLOCKS]; /* by rank; null once gone */
  uint32_t running, arrived;         /* threads */
  uint32_t phase;                    /* how often its barrier has completed */
  Acquired acquired;                 /* by any of its blocks */
} Cluster;

struct Block {
  Launch *launch;
  Cluster *cluster;
  uint32_t index[3];
  uint32_t number; /* in the grid, with x counting fastest */
  char *shared;
  char *thread_memory;
  size_t thread_bytes;
  uint32_t threads, running;
  uint32_t running_warps; /* a bit for each */
  Warp warps[MAX_BLOCK_THREADS / WARP_SIZE];
  Barrier barrier[BARRIERS];
  uint64_t spun_at; /* machine.changes when one of its threads last polled in vain */
  uint64_t id;
  uint64_t wakes; /* the tick until which it is starved */
  Acquired acquired;
  Ring in_flight;       /* stores that all its threads are ordered after */
  uint32_t barriers;    /* counts its barriers and warp instructions */
  uint32_t converging;  /* threads in THREAD_CONVERGING */
  bool mid_issue;       /* some of a warp's vector atomics have landed, and the rest must follow */
  uint32_t untriggered; /* threads that have neither exited nor let dependents start */
  bool *suspended;      /* by thread: it is not ready, which a sweep tells with no cache miss */
  Depth *shared_depths; /* with --report */
};

typedef enum {
  THREAD_READY,
  THREAD_AT_BARRIER,
  THREAD_AT_WARP,
  THREAD_AT_CLUSTER,
  THREAD_CONVERGING, /* before a vector atomic, which its warp issues together */
  THREAD_HELD,       /* before a write, until shallower ones have been made */
  THREAD_DONE
} ThreadState;

/* Finds a load that keeps returning the same value, by Brent's method for cycles. */
typedef struct {
  const Instruction *in;
  uint64_t address, value;
  uint32_t age, patience;
} Anchor;

/* A thread that reads the clock again while nothing has changed is waiting for a deadline, however
 * long its loop. It counts as that for twice as long as the loop took. */
typedef struct {
  uint64_t changes; /* machine.changes when it last read the clock */
  uint32_t turns;   /* since then */
  uint32_t patience;
} Watch;

typedef struct AsyncCopies AsyncCopies;
typedef struct Caller Caller;
typedef struct LateLoad LateLoad;
typedef struct OpenLoads OpenLoads;
typedef struct Trace Trace;

struct Thread {
  const Instruction *next;
  int budget; /* instructions left in this turn */
  ThreadState state;
  bool spun; /* this turn ended on a poll that saw nothing new */
  uint32_t index;
  uint32_t last_barrier; /* the last of its block's that it took part in */
  Block *block;
  char *local;
  Anchor anchor;
  Watch watch;
  bool triggered;
  bool carry;
  uint64_t wakes;
  Ring in_flight;
  uint64_t issued[2]; /* a filter over in_flight, for stores to peers and to its own GPU */
  uint32_t cluster_arrivals, cluster_waits;
  uint64_t frame; /* in local memory */
  Caller *caller;
  AsyncCopies *async_copies;
  LateLoad *late_load;
  OpenLoads *open_loads;
  Trace *trace; /* with --report */
  uint64_t registers[];
};

typedef struct {
  uint64_t now;      /* virtual nanoseconds */
  uint64_t stale_at; /* when a strong load last missed a write */
  uint64_t changes;  /* counts everything that could end a wait */
  uint64_t tick;     /* delays are counted in these: one a sweep, or more when all wait */
  uint64_t executed; /* instructions */
  bool has_timers;   /* some kernel that has been decoded reads a clock */
} Machine;

extern Machine machine;

/* The end of a seeded delay, from one tick to thousands. */
uint64_t choose_later_tick(void);

static inline void thread_set_state(Thread *thread, ThreadState state) {
  thread->state = state;
  thread->block->suspended[thread->index] = state != THREAD_READY;
}

static inline Thread *block_thread(const Block *block, uint32_t index) {
  return (Thread *)(block->thread_memory + index * block->thread_bytes);
}

static inline const Kernel *thread_kernel(const Thread *thread) {
  return thread->block->launch->kernel;
}

static inline uint64_t dynamic_shared_start(const Kernel *kernel) {
  return round_up(kernel->shared_bytes, 128);
}

static inline uint32_t volume(const uint32_t extent[3]) {
  return extent[0] * extent[1] * extent[2];
}

/* One axis of the place that a number has in an extent, with x counting fastest. */
static inline uint32_t coordinate(uint64_t number, const uint32_t extent[3], int axis) {
  for (int before = 0; before < axis; before++) number /= extent[before];
  return (uint32_t)(number % extent[axis]);
}

/* In its cluster. */
static inline uint32_t block_rank(const Block *block) {
  return (uint32_t)(block->id - block->cluster->first_id);
}

/* Makes the launch's cluster of that number, with its blocks. It goes with the last of them. */
Cluster *cluster_create(Launch *launch, uint64_t number);
void block_destroy(Block *block);

/* Runs a ready thread for at most budget instructions. */
void thread_run(Thread *thread, int budget);

/* Notes what a strong load saw, and ends the turn if the thread is polling in vain. */
void thread_observe(Thread *thread, const Instruction *in, uint64_t address, uint64_t value);

void thread_read_clock(Thread *thread, const Instruction *in);

/* Counts a turn, and returns whether the thread has only waited for a deadline in it. */
bool thread_is_timing(Thread *thread);

/* Notes that the thread wrote memory that others can see, so it is not merely polling. */
static inline void thread_progress(Thread *thread) { thread->anchor = (Anchor){0}; }

/* Ends the turn, and has the next one begin with the same instruction. */
static inline void thread_retry(Thread *thread) {
  thread->next--;
  thread->budget = 0;
}

/* Who made an access, in a form that outlives the thread. The network has no instruction. */
typedef struct {
  const Instruction *in;
  uint64_t block_id;
  uint32_t block_number;
  uint16_t thread;
  int16_t gpu;
} Origin;

#define NETWORK_ORIGIN ((Origin){.gpu = -1})

static inline Origin origin_of(const Thread *thread, const Instruction *in) {
  const Block *block = thread->block;
  return (Origin){in, block->id, block->number, (uint16_t)thread->index,
                  (int16_t)block->launch->gpu};
}

/* The narrowest scope that holds both. */
static inline Scope scope_between(const Block *block, const Origin *origin) {
  if (origin->gpu != block->launch->gpu) return SCOPE_SYSTEM;
  if (origin->block_id == block->id) return SCOPE_BLOCK;
  bool near = origin->block_id - block->cluster->first_id < block->cluster->size;
  return near ? SCOPE_CLUSTER : SCOPE_GPU;
}

/* As describe_thread, in a buffer of its own. */
const char *describe_origin(const Origin *origin);

/* "GPU 0, block (..), thread (..): 'ld' at file:line", in a buffer that the next call reuses. */
const char *describe_thread(const Thread *thread, const Instruction *in);

/* Operand k of the instruction `in` of `thread`, as an lvalue. */
#define OPERAND(k) (thread->registers[in->operand[k]])

/* A register's value as its type has it, extended to 64 bits. */
static inline uint64_t extend(uint64_t value, Type type) {
  int spare = 64 - type.bits * type.lanes;
  value <<= spare;
  return type.kind == KIND_SIGNED ? (uint64_t)((int64_t)value >> spare) : value >> spare;
}

/* An integer as one whose unsigned order is the order of its type. */
static inline uint64_t ordinal(uint64_t value, Type type) {
  return value << (64 - type.bits) ^ (uint64_t)(type.kind == KIND_SIGNED) << 63;
}

static inline bool predicate(const Thread *thread, const Instruction *in, int k) {
  return ((OPERAND(k) ^ in->inverted >> k) & 1) != 0;
}

#endif
