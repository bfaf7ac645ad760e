#include "tests/sim/memory/access.h"

#include <inttypes.h>
#include <string.h>

#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/memory/speculation.h"
#include "tests/sim/nccl/proxy.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/words.h"

/* One write in this many ends the turn: races need others to run just then. */
#define PREEMPTION_ODDS 8

/* A checked access: global memory, or the bytes of another space. */
typedef struct {
  Target target;
  char *direct;
  size_t bytes;
  bool is_private;
} Place;

uint64_t generic_base(Space space) {
  return space >= SPACE_SHARED ? (uint64_t)(0x20 + space) << 56 : 0;
}

Space generic_space(uint64_t address) {
  uint64_t space = (address >> 56) - 0x20;
  return space >= SPACE_SHARED && space <= SPACE_PARAM ? (Space)space : SPACE_GLOBAL;
}

__attribute__((noreturn)) static void refuse(const Thread *thread, const Instruction *in,
                                             uint64_t address, const char *problem) {
  stop("bad access to 0x%" PRIx64 ": %s\n  by %s", address, problem, describe_thread(thread, in));
}

/* The shared memory that an address is in. It leaves the offset there. */
static char *locate_shared(const Thread *thread, const Instruction *in, uint64_t *address) {
  if (*address < SHARED_WINDOW) return thread->block->shared;
  const Cluster *cluster = thread->block->cluster;
  uint32_t rank = shared_rank(thread->block, *address);
  if (*address > UINT32_MAX || rank >= cluster->size) return thread->block->shared;
  const Block *owner = cluster->blocks[rank];
  if (owner == NULL || owner->running == 0) {
    refuse(thread, in, *address, "in the shared memory of a block that has exited");
  }
  *address %= SHARED_WINDOW;
  return owner->shared;
}

static char *locate_near(const Thread *thread, const Instruction *in, Space space, uint64_t offset,
                         size_t bytes) {
  const Launch *launch = thread->block->launch;
  char *memory = launch->parameters;
  uint64_t size = launch->kernel->parameter_bytes;
  const char *problem = "outside the kernel's parameters";
  if (space == SPACE_SHARED) {
    memory = locate_shared(thread, in, &offset);
    size = launch->shared_bytes;
    problem = "outside the block's shared memory";
  } else if (space == SPACE_LOCAL) {
    memory = thread->local;
    size = launch->kernel->local_bytes;
    problem = "outside the thread's local memory";
  }
  if (offset > size || bytes > size - offset) refuse(thread, in, offset, problem);
  return memory + offset;
}

static inline Place locate_bytes(const Thread *thread, const Instruction *in, Space space,
                                 uint64_t address, size_t bytes, bool is_store) {
  Place place = {.target.count = 1, .bytes = bytes};
  if ((address & (place.bytes - 1)) != 0) refuse(thread, in, address, "misaligned for its size");

  if (space == SPACE_SHARED) address = (uint32_t)address;
  if (space == SPACE_GENERIC) {
    space = generic_space(address);
    address -= generic_base(space);
  }

  if (space >= SPACE_SHARED) {
    place.direct = locate_near(thread, in, space, address, place.bytes);
    place.is_private = space != SPACE_SHARED;
  } else {
    const char *problem =
        memory_resolve(thread->block->launch->gpu, address, place.bytes, &place.target);
    if (problem != NULL) refuse(thread, in, address, problem);
  }

  /* A plain store to a multicast address assembles as multimem.st, and NCCL relies on that. */
  if (in->multimem && !place.target.multicast)
    refuse(thread, in, address, "not a multicast address");
  if (place.target.multicast && !in->multimem && !is_store) {
    refuse(thread, in, address, "a multicast address takes only multimem instructions");
  }
  return place;
}

static inline Place locate(const Thread *thread, const Instruction *in, uint64_t address,
                           bool is_store) {
  return locate_bytes(thread, in, (Space)in->space, address, access_bytes(in), is_store);
}

/* Whether the access is to a ring of NCCL's descriptors. */
static bool is_ring(const Place *place) { return target_reader(&place->target) != NULL; }

/* The size of the parts of an access that stay whole. */
static size_t whole_bytes(const Instruction *in, const Place *place) {
  bool halves = place->bytes >= 16 && in->strong && assumes(VECTORS_TEAR_IN_HALVES);
  halves |= place->bytes >= 16 && is_ring(place); /* NCCL has one valid bit for each half */
  return halves ? GRANULE : (size_t)type_bytes(in->type);
}

/* The first part of one copy. next_cell steps to the part after. */
static inline Cell first_cell(const Place *place, int copy, size_t bytes) {
  const Target *target = &place->target;
  return (Cell){target_bytes(target, copy, place->bytes), target_key(target, copy), (uint8_t)bytes,
                target->multicast, (int16_t)target_gpu(target, copy)};
}

static void next_cell(Cell *cell) {
  cell->at += cell->bytes;
  cell->key += cell->bytes;
}

static uint64_t digest(const char *data, size_t bytes) {
  uint64_t sum = read_word(data, bytes < 8 ? bytes : 8);
  for (size_t at = 8; at < bytes; at += 8) sum += (at / 4 + 1) * read_word(data + at, 8);
  return sum;
}

static void release(Thread *thread, const Instruction *in) {
  if (!in->releases) return;
  store_buffer_release(thread, (Scope)in->scope);
  speculation_close(thread);
}

static void acquire(Thread *thread, const Instruction *in) {
  if (!in->acquires) return;
  stale_reads_acquire(thread->block, (Scope)in->scope);
  speculation_close(thread);
}

/* Returns whether any part was stale. */
static bool read_copy(Thread *thread, const Instruction *in, const Place *place, int copy,
                      char *data) {
  bool stale = false;
  Cell cell = first_cell(place, copy, place->bytes < GRANULE ? place->bytes : GRANULE);
  for (size_t at = 0; at < place->bytes; at += cell.bytes, next_cell(&cell)) {
    if (store_buffer_forward(thread, cell, data + at)) continue;
    stale |= stale_reads_read(thread, in, cell, data + at);
    if (in->strong) speculation_load(thread, in, cell, data + at);
  }
  return stale;
}

void access_load(Thread *thread, const Instruction *in, uint64_t address, void *data) {
  access_read(thread, in, (Space)in->space, address, access_bytes(in), data);
}

void access_read(Thread *thread, const Instruction *in, Space space, uint64_t address, size_t bytes,
                 void *data) {
  Place place = locate_bytes(thread, in, space, address, bytes, false);
  bool stale = false;
  if (place.direct != NULL && place.bytes <= 8) {
    copy_word(data, place.direct, place.bytes);
  } else if (place.direct != NULL) {
    memcpy(data, place.direct, place.bytes);
  } else {
    stale = read_copy(thread, in, &place, 0, data);
  }
  if (in->strong || stale) thread_observe(thread, in, address, digest(data, place.bytes));
  acquire(thread, in);
}

int access_load_copies(Thread *thread, const Instruction *in, uint64_t address,
                       char copies[][MAX_ACCESS_BYTES]) {
  Place place = locate(thread, in, address, false);
  uint64_t seen = 0;
  for (int copy = 0; copy < place.target.count; copy++) {
    read_copy(thread, in, &place, copy, copies[copy]);
    seen += digest(copies[copy], place.bytes);
  }
  if (in->strong) thread_observe(thread, in, address, seen);
  acquire(thread, in);
  return place.target.count;
}

/* Everything that comes before a write. Returns false if the GPU stalls or dies at this one. */
static bool begin_write(Thread *thread, const Instruction *in, const Place *place) {
  if (place->direct == NULL) {
    int home = target_gpu(&place->target, 0);
    bool to_peer = place->target.multicast || (home >= 0 && home != thread->block->launch->gpu);
    if (is_ring(place)) to_peer = proxy_begins_descriptor(&place->target);
    if (to_peer && !fault_injection_allows_store(thread)) {
      thread_retry(thread);
      return false;
    }
  }
  release(thread, in);
  return true;
}

static void write_near(Thread *thread, const Place *place, size_t at, const void *from,
                       size_t bytes) {
  if (!place->is_private && memcmp(place->direct + at, from, bytes) != 0) {
    thread_progress(thread);
    machine.changes++;
  }
  memcpy(place->direct + at, from, bytes);
}

void access_write_shared(Thread *thread, const Instruction *in, Space space, uint64_t address,
                         size_t bytes, const void *data) {
  Place place = locate_bytes(thread, in, space, address, bytes, true);
  if (place.direct == NULL || place.is_private) refuse(thread, in, address, "not shared memory");
  write_near(thread, &place, 0, data, bytes);
}

/* Sends the parts of a store or a reduction on their way to every copy. */
static void issue(Thread *thread, const Instruction *in, const Place *place, const char *data,
                  size_t part, Reduce *reduce) {
  thread_progress(thread);
  if (choose(PREEMPTION_ODDS) == 0) thread->budget = 1;
  for (int copy = 0; copy < place->target.count; copy++) {
    Cell cell = first_cell(place, copy, part);
    for (size_t at = 0; at < place->bytes; at += part, next_cell(&cell)) {
      speculation_store(thread, cell);
      stale_reads_check_scope(thread, in, cell);
      if (in->indivisible) { /* too large for one piece, so it is never in flight */
        store_buffer_land_before(thread, cell);
        Origin origin = origin_of(thread, in);
        stale_reads_write(cell, read_word(data + at, part), &origin, true);
      } else {
        store_buffer_add(thread, in, cell, read_word(data + at, part), reduce);
      }
    }
  }
}

void access_store(Thread *thread, const Instruction *in, uint64_t address, const void *data) {
  Place place = locate(thread, in, address, true);
  if (!begin_write(thread, in, &place)) return;
  if (place.direct != NULL) {
    write_near(thread, &place, 0, data, place.bytes);
  } else {
    issue(thread, in, &place, data, whole_bytes(in, &place), NULL);
    if (is_ring(&place)) proxy_note_store(thread, in, &place.target, data, place.bytes);
  }
}

/* Updates the home at once, as an atomic with a result must. */
static void update_now(Thread *thread, const Instruction *in, const Place *place, int copy,
                       Reduce *reduce, const uint64_t *operands, const uint64_t *expected,
                       uint64_t *before) {
  size_t step = (size_t)type_bytes(in->type);
  Cell cell = {.at = place->direct, .bytes = (uint8_t)step};
  if (place->direct == NULL) cell = first_cell(place, copy, step);
  for (int k = 0; k < in->width; k++, next_cell(&cell)) {
    if (place->direct == NULL) store_buffer_land_before(thread, cell);
    before[k] = 0;
    memcpy(&before[k], cell.at, step);
    bool applies = expected == NULL || memcmp(expected, cell.at, step) == 0;
    uint64_t after = applies ? reduce(in, before[k], operands[k]) : before[k];
    if (place->direct != NULL) {
      write_near(thread, place, (size_t)k * step, &after, step);
      continue;
    }
    if (memcmp(cell.at, &after, step) != 0) thread_progress(thread);
    speculation_store(thread, cell);
    stale_reads_check_scope(thread, in, cell);
    Origin origin = origin_of(thread, in);
    stale_reads_write(cell, after, &origin, lands_with_warp(in));
  }
}

bool access_update(Thread *thread, const Instruction *in, uint64_t address, Reduce *reduce,
                   uint64_t *values, const uint64_t *expected) {
  Place place = locate(thread, in, address, false);
  if (!begin_write(thread, in, &place)) return false;

  size_t step = (size_t)type_bytes(in->type);
  if (place.direct == NULL && in->results == 0 && !lands_with_warp(in)) {
    char data[MAX_ACCESS_BYTES];
    for (int k = 0; k < in->width; k++) memcpy(data + (size_t)k * step, &values[k], step);
    issue(thread, in, &place, data, step, reduce);
    return true;
  }

  uint64_t before[MAX_ACCESS_BYTES] = {0}, changes = machine.changes;
  for (int copy = 0; copy < place.target.count; copy++) {
    update_now(thread, in, &place, copy, reduce, values, expected, before);
  }
  memcpy(values, before, in->width * sizeof *before);
  if (changes == machine.changes && in->results > 0) thread_observe(thread, in, address, before[0]);
  acquire(thread, in);
  return true;
}

void access_fence(Thread *thread, const Instruction *in) {
  release(thread, in);
  acquire(thread, in);
}
