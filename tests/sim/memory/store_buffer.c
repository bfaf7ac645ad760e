#include "tests/sim/memory/store_buffer.h"

#include <stdlib.h>

#include "tests/sim/words.h"

#define BUCKET_BITS 20
#define CHUNK_PIECES 32

typedef struct Batch Batch;

typedef struct Piece {
  Ring ring; /* of the thread, block or GPU that is ordered after it */
  struct Piece *next_in_bucket;
  Batch *batch;
  Cell cell;
  uint64_t value;
  Origin origin;
  Reduce *reduce;
  Launch *launch; /* which cannot finish before it lands; may be null */
  Scope known_to;
  bool landed;
} Piece;

typedef struct Chunk {
  struct Chunk *next;
  int count;
  Piece pieces[CHUNK_PIECES];
} Chunk;

/* Owns the pieces that are due at one tick, even those that landed early. Delays end on round
 * numbers, so there are few batches. */
struct Batch {
  Batch *later;
  uint64_t tick;
  uint64_t in_flight;
  Chunk *chunks;
};

/* By location, oldest first. Stores to peers, which are many, are kept apart from local ones. */
static Piece *buckets[2][1 << BUCKET_BITS];
static Batch *batches; /* earliest first */
static Ring known_to_gpu[MAX_GPUS];

static Piece **bucket_of(Cell cell, int issuer) {
  return &buckets[cell.gpu == issuer][granule_hash(cell, BUCKET_BITS)];
}

static Ring *gpu_ring(int gpu) {
  if (known_to_gpu[gpu].next == NULL) ring_clear(&known_to_gpu[gpu]);
  return &known_to_gpu[gpu];
}

/* Stores a copy of the piece in the batch of a tick. */
static Piece *schedule(const Piece *issued, uint64_t tick) {
  Batch **link = &batches;
  while (*link != NULL && (*link)->tick < tick) link = &(*link)->later;
  Batch *batch = *link;
  if (batch == NULL || batch->tick != tick) {
    batch = allocate(sizeof *batch);
    *batch = (Batch){.later = *link, .tick = tick};
    *link = batch;
  }
  if (batch->chunks == NULL || batch->chunks->count == CHUNK_PIECES) {
    Chunk *chunk = allocate(sizeof *chunk);
    chunk->next = batch->chunks;
    batch->chunks = chunk;
  }
  Piece *piece = &batch->chunks->pieces[batch->chunks->count++];
  *piece = *issued;
  piece->batch = batch;
  batch->in_flight++;
  return piece;
}

static void apply(const Piece *piece) {
  uint64_t value = piece->value;
  if (piece->reduce != NULL) {
    value = piece->reduce(piece->origin.in, read_word(piece->cell.at, piece->cell.bytes), value);
  }
  /* A thread may have acquired a GPU-wide piece before it landed, so it is never hidden. */
  stale_reads_write(piece->cell, value, &piece->origin, piece->known_to == SCOPE_GPU);
}

static void withdraw(Piece *piece) {
  Piece **link = bucket_of(piece->cell, piece->origin.gpu);
  while (*link != piece) link = &(*link)->next_in_bucket;
  *link = piece->next_in_bucket;
  ring_remove(&piece->ring);
  if (piece->launch != NULL) piece->launch->in_flight--;
  piece->batch->in_flight--;
  piece->landed = true;
  machine.changes++;
}

static void land(Piece *piece) {
  withdraw(piece);
  apply(piece);
}

static bool is_own(const Piece *piece, const Thread *thread) {
  return piece->origin.block_id == thread->block->id && piece->origin.thread == thread->index;
}

/* A multicast address is another proxy: its stores are not ordered with unicast accesses. */
static bool comes_before(const Piece *piece, const Thread *thread, Cell cell) {
  if (piece->cell.key >= cell.key + cell.bytes || cell.key >= piece->cell.key + piece->cell.bytes ||
      piece->cell.multicast != cell.multicast) {
    return false;
  }
  if (piece->known_to == SCOPE_GPU) return piece->origin.gpu == thread->block->launch->gpu;
  if (piece->known_to == SCOPE_BLOCK) return piece->origin.block_id == thread->block->id;
  return is_own(piece, thread);
}

static uint64_t filter_bit(Cell cell) { return UINT64_C(1) << granule_hash(cell, 6); }

/* Spares most accesses the buckets, which do not fit in the host's cache. */
static bool may_follow_a_piece(const Thread *thread, Cell cell) {
  int gpu = thread->block->launch->gpu;
  if (!ring_is_empty(&thread->block->in_flight) || !ring_is_empty(gpu_ring(gpu))) return true;
  return !ring_is_empty(&thread->in_flight) && (thread->issued[cell.gpu == gpu] & filter_bit(cell));
}

void store_buffer_land_before(const Thread *thread, Cell cell) {
  if (!may_follow_a_piece(thread, cell)) return;
  for (Piece *piece = *bucket_of(cell, thread->block->launch->gpu), *next = NULL; piece != NULL;
       piece = next) {
    next = piece->next_in_bucket;
    if (comes_before(piece, thread, cell)) land(piece);
  }
}

bool store_buffer_forward(const Thread *thread, Cell cell, char *data) {
  if (!may_follow_a_piece(thread, cell)) return false;
  bool only_own_stores = true;
  int covered = 0; /* a thread's pieces never overlap, for each lands those before it */
  for (const Piece *piece = *bucket_of(cell, thread->block->launch->gpu); piece != NULL;
       piece = piece->next_in_bucket) {
    if (!comes_before(piece, thread, cell)) continue;
    only_own_stores &= piece->reduce == NULL && is_own(piece, thread);
    for (uint64_t byte = 0; byte < piece->cell.bytes; byte++) {
      uint64_t at = piece->cell.key + byte - cell.key;
      if (at >= cell.bytes) continue;
      data[at] = (char)(piece->value >> 8 * byte);
      covered++;
    }
  }
  if (only_own_stores && covered == cell.bytes) return true;
  if (covered > 0) store_buffer_land_before(thread, cell);
  return false;
}

void store_buffer_add(Thread *thread, const Instruction *in, Cell cell, uint64_t value,
                      Reduce *reduce) {
  Launch *launch = thread->block->launch;
  store_buffer_land_before(thread, cell);
  Piece issued = {.cell = cell, .value = value, .origin = origin_of(thread, in), .reduce = reduce};
  if (choose(100) >= launch->delayed_percent) {
    apply(&issued);
    return;
  }

  Piece *piece = schedule(&issued, choose_later_tick());
  if (assumes(KERNEL_END_LANDS_STORES)) {
    piece->launch = launch;
    launch->in_flight++;
  }
  if (ring_is_empty(&thread->in_flight)) thread->issued[0] = thread->issued[1] = 0;
  thread->issued[cell.gpu == launch->gpu] |= filter_bit(cell);
  ring_add(&thread->in_flight, &piece->ring);
  Piece **link = bucket_of(cell, launch->gpu);
  while (*link != NULL) link = &(*link)->next_in_bucket;
  *link = piece;
}

static void release_ring(Ring *ring, Block *block, Scope scope) {
  for (Ring *link = ring->next, *next = NULL; link != ring; link = next) {
    next = link->next;
    Piece *piece = (Piece *)link;
    bool at_home = piece->cell.gpu == piece->origin.gpu && assumes(GPU_FENCE_LANDS_STORES);
    if (scope == SCOPE_SYSTEM || (scope == SCOPE_GPU && at_home)) {
      land(piece);
    } else {
      piece->known_to = scope;
      ring_remove(link);
      ring_add(scope == SCOPE_GPU ? gpu_ring(piece->origin.gpu) : &block->in_flight, link);
    }
  }
}

void store_buffer_release(Thread *thread, Scope scope) {
  Block *block = thread->block;
  if (scope == SCOPE_CLUSTER) scope = block->cluster->size > 1 ? SCOPE_GPU : SCOPE_BLOCK;
  if (scope > SCOPE_GPU) release_ring(gpu_ring(block->launch->gpu), block, scope);
  if (scope > SCOPE_BLOCK) release_ring(&block->in_flight, block, scope);
  release_ring(&thread->in_flight, block, scope);
}

/* Landing is bound by the host's cache misses, so they are all started first. */
static void land_chunk(Chunk *chunk) {
  Piece *end = chunk->pieces + chunk->count;
  for (const Piece *piece = chunk->pieces; piece < end; piece++) {
    if (piece->landed) continue;
    __builtin_prefetch(bucket_of(piece->cell, piece->origin.gpu));
    __builtin_prefetch(piece->ring.next);
    __builtin_prefetch(piece->ring.previous);
    stale_reads_prefetch(piece->cell);
  }
  for (Piece *piece = chunk->pieces; piece < end; piece++) {
    if (!piece->landed) land(piece);
  }
}

static uint64_t land_until(uint64_t tick) {
  while (batches != NULL && (batches->tick <= tick || batches->in_flight == 0)) {
    Batch *batch = batches;
    for (Chunk *chunk = batch->chunks, *next = NULL; chunk != NULL; chunk = next) {
      next = chunk->next;
      land_chunk(chunk);
      free(chunk);
    }
    batches = batch->later;
    free(batch);
  }
  return batches == NULL ? NEVER : batches->tick;
}

uint64_t store_buffer_land_due(void) { return land_until(machine.tick); }

void store_buffer_land_all(void) { land_until(NEVER); }

void store_buffer_lose(int gpu) {
  for (Batch *batch = batches; batch != NULL; batch = batch->later) {
    for (Chunk *chunk = batch->chunks; chunk != NULL; chunk = chunk->next) {
      for (Piece *piece = chunk->pieces; piece < chunk->pieces + chunk->count; piece++) {
        if (piece->landed || piece->origin.gpu != gpu) continue;
        withdraw(piece);
        if (choose(2) == 0) apply(piece);
      }
    }
  }
}
