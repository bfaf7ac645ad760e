#include "tests/sim/memory/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAPPINGS_PER_GPU (1U << 18)
#define MARGIN (UINT64_C(1) << 30) /* before each mapping, so that an underrun is told apart */
#define CHUNK (UINT64_C(1) << 16)  /* garbage is filled in on first touch, so size costs nothing */

/* It outlives its memory, so that a late access can be named. */
struct Allocation {
  char *data; /* null once freed */
  bool *filled;
  uint64_t bytes;
  int gpu; /* -1 for pinned host memory */
  unsigned number;
  const char *origin;
  bool zeroed; /* it starts as zeros instead */
  void *reader;
};

typedef struct {
  bool taken, mapped, multicast, is_window;
  int count;
  Home only, *several;
  uint64_t bytes;
  bool out_of_reach;
} Mapping;

typedef struct {
  Mapping *mappings;
  uint32_t cursor;
  unsigned allocations;
  uint64_t used;
  bool reaches[MAX_GPUS]; /* peer access */
} AddressSpace;

static AddressSpace spaces[MAX_GPUS];
static Home *pinned;
static int pinned_count;
static unsigned pinned_made;

static int gpu_of(uint64_t address) { return (int)(address >> 54 & 0xFF); }

static int64_t offset_of(uint64_t address) { return (int64_t)(address % MAPPING_STRIDE - MARGIN); }

static uint64_t address_at(int gpu, uint32_t mapping) {
  return UINT64_C(1) << 62 | (uint64_t)gpu << 54 | mapping * MAPPING_STRIDE | MARGIN;
}

static Mapping *mapping_at(uint64_t address) {
  Mapping *mappings = is_device_address(address) ? spaces[gpu_of(address)].mappings : NULL;
  return mappings == NULL ? NULL : &mappings[address / MAPPING_STRIDE % MAPPINGS_PER_GPU];
}

static bool fits(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

uint64_t memory_reserve(int gpu, int count) {
  AddressSpace *space = &spaces[gpu];
  if (space->mappings == NULL) space->mappings = allocate(MAPPINGS_PER_GPU * sizeof(Mapping));
  uint32_t run = 0;
  for (uint32_t tried = 0; run < (uint32_t)count; tried++) {
    if (tried == 2 * MAPPINGS_PER_GPU) stop("GPU %d has too many allocations and windows", gpu);
    if (space->cursor == MAPPINGS_PER_GPU) space->cursor = run = 0;
    run = space->mappings[space->cursor++].taken ? 0 : run + 1;
  }
  uint32_t first = space->cursor - run;
  for (uint32_t i = first; i < space->cursor; i++) space->mappings[i] = (Mapping){.taken = true};
  return address_at(gpu, first);
}

void memory_map(uint64_t address, const Home *homes, int count, bool multicast, uint64_t bytes) {
  Mapping *mapping = mapping_at(address);
  *mapping = (Mapping){true, true, multicast, true, count, homes[0], NULL, bytes, false};
  if (!multicast) return;
  mapping->several = allocate((size_t)count * sizeof *homes);
  memcpy(mapping->several, homes, (size_t)count * sizeof *homes);
}

void memory_map_out_of_reach(uint64_t address, const Home *home, uint64_t bytes) {
  *mapping_at(address) = (Mapping){true, false, false, true, 1, *home, NULL, bytes, true};
}

void memory_unmap(uint64_t address, bool stay_reserved) {
  Mapping *mapping = mapping_at(address);
  free(mapping->several);
  mapping->several = NULL;
  mapping->mapped = false;
  mapping->taken = stay_reserved;
}

static Allocation *make_allocation(int gpu, uint64_t bytes, unsigned number, const char *origin) {
  Allocation *allocation = allocate(sizeof *allocation);
  *allocation = (Allocation){aligned_alloc(256, round_up(bytes + 1, 256)),
                             allocate(bytes / CHUNK + 1),
                             bytes,
                             gpu,
                             number,
                             origin,
                             false,
                             NULL};
  if (allocation->data == NULL) stop("the host has no room for %" PRIu64 " bytes", bytes);
  return allocation;
}

static void release(Allocation *allocation) {
  free(allocation->data);
  free(allocation->filled);
  allocation->data = NULL;
}

static uint64_t give_address(int gpu, Allocation *allocation) {
  uint64_t address = memory_reserve(gpu, 1);
  memory_map(address, &(Home){allocation, 0}, 1, false, allocation->bytes);
  mapping_at(address)->is_window = false;
  return address;
}

uint64_t memory_lend_host(int gpu, uint64_t bytes, const char *origin, void *reader) {
  Allocation *allocation = make_allocation(-1, bytes, ++pinned_made, origin);
  allocation->zeroed = true;
  allocation->reader = reader;
  return give_address(gpu, allocation);
}

uint64_t memory_allocate(int gpu, uint64_t bytes, const char *origin) {
  AddressSpace *space = &spaces[gpu];
  if (bytes > GPU_BYTES - space->used) return 0;
  space->used += bytes;
  return give_address(gpu, make_allocation(gpu, bytes, ++space->allocations, origin));
}

uint64_t memory_allocate_zeroed(int gpu, uint64_t bytes, const char *origin) {
  uint64_t address = memory_allocate(gpu, bytes, origin);
  if (address != 0) mapping_at(address)->only.allocation->zeroed = true;
  return address;
}

const char *memory_identify(uint64_t address, uint64_t bytes, Home *home, int *gpu) {
  const Mapping *mapping = mapping_at(address);
  uint64_t offset = (uint64_t)offset_of(address);
  if (mapping == NULL || !mapping->mapped || mapping->is_window) return NULL;
  if (!fits(offset, bytes, mapping->bytes)) return NULL;
  *home = (Home){mapping->only.allocation, offset};
  *gpu = home->allocation->gpu;
  return home->allocation->origin;
}

bool memory_free(uint64_t address, const char *origin) {
  Home home;
  int gpu = 0;
  const char *made_by = memory_identify(address, 0, &home, &gpu);
  if (made_by == NULL || home.start != 0 || strcmp(made_by, origin) != 0) return false;
  if (gpu >= 0) spaces[gpu].used -= home.allocation->bytes;
  release(home.allocation);
  memory_unmap(address, false);
  return true;
}

void memory_free_all(int gpu, const char *origin) {
  for (uint32_t i = 0; i < MAPPINGS_PER_GPU; i++) memory_free(address_at(gpu, i), origin);
}

bool memory_set_peer_access(int gpu, int peer, bool enabled) {
  bool before = spaces[gpu].reaches[peer];
  spaces[gpu].reaches[peer] = enabled;
  return before;
}

uint64_t memory_used(int gpu) { return spaces[gpu].used; }

__attribute__((noinline)) static void fill(Allocation *allocation, uint64_t start, uint64_t bytes) {
  for (uint64_t chunk = start / CHUNK; chunk * CHUNK < start + bytes; chunk++) {
    if (allocation->filled[chunk]) continue;
    allocation->filled[chunk] = true;
    uint64_t left = allocation->bytes - chunk * CHUNK;
    if (left > CHUNK) left = CHUNK;
    if (allocation->zeroed) {
      memset(allocation->data + chunk * CHUNK, 0, left);
      continue;
    }
    fill_with_garbage(allocation->data + chunk * CHUNK, left,
                      (uint64_t)allocation->gpu << 56 ^ (uint64_t)allocation->number << 24 ^ chunk);
  }
}

char *target_bytes(const Target *target, int copy, uint64_t bytes) {
  Allocation *allocation = target->homes[copy].allocation;
  uint64_t start = target->homes[copy].start + target->offset;
  if (start % CHUNK + bytes > CHUNK || !allocation->filled[start / CHUNK]) {
    fill(allocation, start, bytes);
  }
  return allocation->data + start;
}

void *target_reader(const Target *target) { return target->homes[0].allocation->reader; }

bool home_is_live(Home home) { return home.allocation->data != NULL; }

int target_gpu(const Target *target, int copy) { return target->homes[copy].allocation->gpu; }

uint64_t target_key(const Target *target, int copy) {
  const Home *home = &target->homes[copy];
  uint64_t owner =
      (uint64_t)(home->allocation->gpu + 1) << 21 | home->allocation->number % (1U << 21);
  return owner * GPU_BYTES + home->start + target->offset;
}

void *memory_allocate_host(uint64_t bytes) {
  Home *home = APPEND(pinned, pinned_count);
  home->allocation = make_allocation(-1, bytes, ++pinned_made, "cudaHostAlloc");
  Target whole = {home, 1, false, 0};
  return target_bytes(&whole, 0, bytes);
}

static Home *pinned_at(uint64_t address, uint64_t bytes) {
  for (int i = 0; i < pinned_count; i++) {
    const Allocation *allocation = pinned[i].allocation;
    if (fits(address - (uintptr_t)allocation->data, bytes, allocation->bytes)) return &pinned[i];
  }
  return NULL;
}

bool memory_is_pinned(const void *pointer) { return pinned_at((uintptr_t)pointer, 1) != NULL; }

bool memory_free_host(void *pointer) {
  Home *home = pinned_at((uintptr_t)pointer, 0);
  if (home == NULL || home->allocation->data != pointer) return false;
  release(home->allocation);
  free(home->allocation);
  *home = pinned[--pinned_count];
  return true;
}

__attribute__((cold, noinline)) static const char *complain(const char *problem, uint64_t address,
                                                            const Mapping *mapping) {
  static char text[256];
  const Allocation *allocation = mapping->only.allocation;
  snprintf(text, sizeof text,
           "%s: offset %" PRId64 " of %s%" PRIu64 " bytes from %s (allocation %u of GPU %d)",
           problem, offset_of(address), mapping->is_window ? "a window of " : "", mapping->bytes,
           allocation->origin, allocation->number, allocation->gpu);
  return text;
}

const char *memory_describe(uint64_t address) {
  const Mapping *mapping = mapping_at(address);
  if (mapping == NULL || mapping->only.allocation == NULL) return "shared or host memory";
  char number[32];
  snprintf(number, sizeof number, "0x%" PRIx64, address);
  return complain(number, address, mapping);
}

/* Why a GPU cannot use an address that is not mapped, or not its own. */
__attribute__((cold, noinline)) static const char *why_unusable(int gpu, uint64_t address,
                                                                const Mapping *mapping) {
  if (!mapping->mapped && !mapping->out_of_reach) return "freed or deregistered";
  int home = mapping->only.allocation->gpu;
  if (home >= 0 && node_of(home) != node_of(gpu)) return "on another node, beyond loads and stores";
  return gpu != gpu_of(address) ? "another GPU's address" : "outside the GPU's load/store team";
}

static bool has_peer_access(int gpu, uint64_t address, const Mapping *mapping) {
  return spaces[gpu].reaches[gpu_of(address)] &&
         strcmp(mapping->only.allocation->origin, "cudaMalloc") == 0;
}

const char *memory_resolve(int gpu, uint64_t address, uint64_t bytes, Target *target) {
  const Mapping *mapping = mapping_at(address);
  if (mapping == NULL || mapping->only.allocation == NULL) {
    const Home *home = pinned_at(address, bytes);
    if (home == NULL) return "neither device memory nor pinned host memory";
    *target = (Target){home, 1, false, address - (uintptr_t)home->allocation->data};
    return NULL;
  }

  uint64_t offset = (uint64_t)offset_of(address);
  if (!mapping->mapped || (gpu != gpu_of(address) && !has_peer_access(gpu, address, mapping))) {
    return complain(why_unusable(gpu, address, mapping), address, mapping);
  }
  if (!fits(offset, bytes, mapping->bytes)) return complain("out of bounds", address, mapping);
  *target = (Target){mapping->multicast ? mapping->several : &mapping->only, mapping->count,
                     mapping->multicast, offset};
  bool freed = mapping->only.allocation->data == NULL;
  for (int copy = 1; mapping->multicast && copy < mapping->count; copy++) {
    freed |= mapping->several[copy].allocation->data == NULL;
  }
  return freed ? complain("freed by its owner", address, mapping) : NULL;
}

char *memory_for_host(uint64_t address, uint64_t bytes, const char *what) {
  if (address == 0) stop("%s was given a null pointer", what);
  if (!is_device_address(address)) return (char *)(uintptr_t)address;
  Target target;
  const char *problem = memory_resolve(gpu_of(address), address, bytes, &target);
  if (problem == NULL && target.multicast) problem = "a multicast address";
  if (problem != NULL) stop("%s of %" PRIu64 " bytes: %s", what, bytes, problem);
  return target_bytes(&target, 0, bytes);
}
