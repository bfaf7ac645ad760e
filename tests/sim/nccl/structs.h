/* The one place that knows the structs of NCCL's device API. Their headers are C++, and they change
 * from version to version, so they are filled here by name and never mirrored. */
#ifndef SIM_NCCL_STRUCTS_H
#define SIM_NCCL_STRUCTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int rank, ranks, lsa_size, gpu;
  bool symmetric, multicast, gin, strong_signals;
  bool withholds_gin; /* the library that is reported does, from a program with these headers */
} Membership;

/* The releases in which GIN changed. Include nccl.h to use these. */
#define GIN_TAKES_CONNECTION_TYPE (NCCL_VERSION_CODE >= 22907)
#define GIN_SHARES_CONTEXTS (NCCL_VERSION_CODE < 23000) /* between device communicators */
#define GIN_HAS_WEAK_SIGNALS (NCCL_VERSION_CODE >= 23005)
#define GIN_TRIES_EACH_BACK_END (NCCL_VERSION_CODE >= 23100)

/* The peers that GIN connects a rank to. */
typedef enum { GIN_TO_NONE, GIN_TO_RAIL, GIN_TO_ALL } GinReach;

typedef struct {
  bool initialised; /* as this version demands */
  bool multimem, strong_signals;
  GinReach gin;
  bool unconnected; /* it asks for signals or counters, and for no connection */
  int barriers, contexts;
  uint32_t signals, counters;
  uint32_t rail_barrier_signal;
  uint64_t rail_barrier_offset, shadows_offset; /* in the resources */
  uint64_t resource_bytes;
  const char *unsupported; /* a member that asks for what is not simulated */
} Requirements;

/* Where one rank sees a window. */
typedef struct {
  uint64_t handle, base, stride, multicast_offset, gin_handle;
} Placement;

#define GIN_CONTEXTS 4 /* by default */
#define DESCRIPTOR_BYTES (NCCL_VERSION_CODE < 23000 ? 64 : 128)

typedef enum { GIN_SIGNALS, GIN_COUNTERS } GinPool;

typedef struct {
  uint32_t first, count;
} IdRange;

/* What a device communicator has of its communicator's GIN. */
typedef struct {
  int contexts;    /* 0 without GIN */
  uint64_t handle; /* of the array of contexts */
  IdRange ids[2];  /* by GinPool */
} GinShare;

/* Where a kernel finds the parts of one context of the proxy. */
typedef struct {
  int ranks;
  uint32_t slots; /* in each peer's ring */
  uint64_t rings, produced, consumed, signals, counters;
  uint64_t signal_offsets; /* what each signal stood at when it was reset */
  uint64_t gets;           /* two indices for each peer, which a flush reads */
} GinContext;

/* What a kernel asks of the proxy. */
typedef struct {
  bool whole;  /* every word has its valid bit */
  bool is_put; /* and no get, or signal at an address */
  bool is_inline, signals, is_weak, counts;
  uint64_t bytes, value;
  uint64_t source_window, source_offset, destination_window, destination_offset;
  uint32_t signal, counter;
  uint64_t increment;
} Descriptor;

size_t nccl_window_bytes(void);
void nccl_fill_window(void *window, Membership self, Placement where);

/* Lays out the resources that are asked for, and hands each its place. */
Requirements nccl_read_requirements(const void *requirements, Membership self);

void nccl_fill_device_comm(void *device_comm, Membership self, uint64_t multicast_base,
                           Placement resources, Requirements asked, GinShare gin);
void *nccl_resource_window(const void *device_comm);

/* What tells a device communicator's share from the others: its handle and its ids. */
GinShare nccl_gin_share(const void *device_comm);

size_t nccl_gin_context_bytes(void);
void nccl_fill_gin_context(void *context, GinContext at);
Descriptor nccl_read_descriptor(const void *words);

/* False if the caller did not initialise them, or this version has no properties. */
bool nccl_fill_properties(void *properties, Membership self);

#ifdef __cplusplus
}
#endif

#endif
