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
  uint64_t shared_bytes; /* static and dynamic */
  char *parameters;
  uint64_t blocks, started, finished;
  uint64_t first_block; /* blocks start in a seeded rotation */
  uint64_t id;
  uint64_t triggered;       /* blocks that have let a dependent launch start */
  bool follows_unfinished;  /* it was started early, and the kernel before it has not finished */
  uint32_t delayed_percent; /* of the pieces of its stores */
  uint64_t in_flight;       /* pieces that have not landed */
  uint64_t step;            /* see Work */
  Counts counts;
} Launch;

typedef struct {
  Launch *launch;
  uint32_t index[3];
  char *shared;
  char *thread_memory;
  size_t thread_bytes;
  uint32_t threads, running;
  uint32_t arrived[BARRIERS];
  uint64_t spun_at; /* machine.changes when one of its threads last polled in vain */
  uint64_t id;
  uint64_t wakes;       /* the tick until which it is starved */
  uint64_t acquired;    /* it sees every write up to this one */
  Ring in_flight;       /* stores that all its threads are ordered after */
  uint32_t barriers;    /* counts its barriers and warp instructions */
  uint32_t converging;  /* threads in THREAD_CONVERGING */
  bool mid_issue;       /* some of a warp's vector atomics have landed, and the rest must follow */
  uint32_t untriggered; /* threads that have neither exited nor let dependents start */
  bool *suspended;      /* by thread: it is not ready, which a sweep tells with no cache miss */
  Depth *shared_depths; /* with --report */
} Block;

typedef enum {
  THREAD_READY,
  THREAD_AT_BARRIER,
  THREAD_AT_WARP,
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
  bool triggered;
  bool carry;
  uint64_t wakes;
  Ring in_flight;
  uint64_t issued[2]; /* a filter over in_flight, for stores to peers and to its own GPU */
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

Block *block_create(Launch *launch, uint64_t number);
void block_destroy(Block *block);

/* Runs a ready thread for at most budget instructions. */
void thread_run(Thread *thread, int budget);

/* Notes what a strong load saw, and ends the turn if the thread is polling in vain. */
void thread_observe(Thread *thread, const Instruction *in, uint64_t address, uint64_t value);

/* Notes that the thread wrote memory that others can see, so it is not merely polling. */
static inline void thread_progress(Thread *thread) { thread->anchor = (Anchor){0}; }

/* Ends the turn, and has the next one begin with the same instruction. */
static inline void thread_retry(Thread *thread) {
  thread->next--;
  thread->budget = 0;
}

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
