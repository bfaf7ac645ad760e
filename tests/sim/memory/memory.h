/* Each GPU's address space, and the memory behind it.
 *
 *   bit 62 | 54..61: the GPU that may use the address | 36..53: mapping | 0..35: offset
 *
 * No such address is valid on the host, so host code that follows one crashes. Every mapping has
 * its own 64 GiB, so an overrun can only miss, and never lands in a neighbour. */
#ifndef SIM_MEMORY_MEMORY_H
#define SIM_MEMORY_MEMORY_H

#include "tests/sim/support.h"

#define MAPPING_STRIDE (UINT64_C(1) << 36)
#define GPU_BYTES (UINT64_C(16) << 30)

typedef struct Allocation Allocation;

/* Where a mapping's first byte lives. */
typedef struct {
  Allocation *allocation;
  uint64_t start;
} Home;

/* Where an access lands: one home, or for a multicast address one on each GPU of the group. */
typedef struct {
  const Home *homes;
  int count;
  bool multicast;
  uint64_t offset;
} Target;

static inline bool is_device_address(uint64_t address) { return address >> 62 == 1; }

/* Garbage-filled memory on a GPU. Returns 0 if the GPU is full. */
uint64_t memory_allocate(int gpu, uint64_t bytes, const char *origin);

/* The same, filled with zeros. */
uint64_t memory_allocate_zeroed(int gpu, uint64_t bytes, const char *origin);

/* Zeroed memory of the host that one GPU has an address for. If the host watches it for stores,
 * reader is what target_reader will give. */
uint64_t memory_lend_host(int gpu, uint64_t bytes, const char *origin, void *reader);

/* Frees what origin allocated at address. Returns false if it is no such allocation. */
bool memory_free(uint64_t address, const char *origin);

void memory_free_all(int gpu, const char *origin);

/* Lets gpu use the addresses that cudaMalloc gives peer, or not. Returns what held before. */
bool memory_set_peer_access(int gpu, int peer, bool enabled);

/* The call that allocated the memory at address, with its home and GPU; null if it does not hold
 * that many bytes. */
const char *memory_identify(uint64_t address, uint64_t bytes, Home *home, int *gpu);

uint64_t memory_used(int gpu);

/* Sets aside count addresses, MAPPING_STRIDE apart, and returns the first. */
uint64_t memory_reserve(int gpu, int count);

/* Maps a reserved address onto one home, or as a multicast address onto several. */
void memory_map(uint64_t address, const Home *homes, int count, bool multicast, uint64_t bytes);

/* Has a reserved address stand for memory that no load or store reaches, so that one is named. */
void memory_map_out_of_reach(uint64_t address, const Home *home, uint64_t bytes);

/* Ends a mapping. Unless it stays reserved, its address may be given out again much later. */
void memory_unmap(uint64_t address, bool stay_reserved);

/* Pinned host memory, which every GPU reaches at the host's own address. */
void *memory_allocate_host(uint64_t bytes);
bool memory_free_host(void *pointer);
bool memory_is_pinned(const void *pointer);

/* Finds an access by a GPU. Returns null, or why it is not allowed. */
const char *memory_resolve(int gpu, uint64_t address, uint64_t bytes, Target *target);

/* The bytes of one of a target's homes. */
char *target_bytes(const Target *target, int copy, uint64_t bytes);

/* Who watches the target for stores, or null. */
void *target_reader(const Target *target);

static inline Home home_at(Home home, uint64_t offset) {
  return (Home){home.allocation, home.start + offset};
}

static inline char *home_bytes(Home home, uint64_t bytes) {
  return target_bytes(&(Target){&home, 1, false, 0}, 0, bytes);
}

bool home_is_live(Home home);

/* The GPU that holds one of a target's homes, or -1 for the host. */
int target_gpu(const Target *target, int copy);

/* A number for the first byte there, which no other byte has and which is the same in every run. */
uint64_t target_key(const Target *target, int copy);

/* "0x...: offset 8 of 64 bytes from cudaMalloc (...)", in a buffer that the next call reuses. */
const char *memory_describe(uint64_t address);

/* The bytes behind a device or host address, for a copy that the host call `what` makes. */
char *memory_for_host(uint64_t address, uint64_t bytes, const char *what);

#endif
