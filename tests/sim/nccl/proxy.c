#include "tests/sim/nccl/proxy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/nccl/api.h"
#include "tests/sim/nccl/network.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/module.h"
#include "tests/sim/words.h"

#define RING_SLOTS 256 /* NCCL's default and limit on InfiniBand */
#define POOL_IDS 65536 /* of signals, and of counters */
#define ORIGIN "the GIN proxy"

/* Who wrote a descriptor. */
typedef struct {
  const Kernel *kernel;
  const Instruction *in;
  uint64_t step;
} Poster;

typedef struct Context Context;

/* The ring to one peer. */
typedef struct {
  Context *context;
  int rank;
  Comm *peer;
  Route route;
  uint32_t posted, fetched;
  Poster *posters; /* for each slot */
} Lane;

struct Context {
  Comm *comm;
  int number;
  GinContext at;
  Lane *lanes;
};

struct Proxy {
  int context_count;
  Context contexts[GIN_CONTEXTS];
  GinShare *shares;
  int share_count;
};

static Comm **served; /* the communicators that have a proxy */
static int served_count;
static Lane **awaited; /* those with descriptors that have been posted, and not fetched */
static int awaited_count;

static Home home_of(uint64_t address) {
  Home home = {0};
  int gpu = 0;
  memory_identify(address, 0, &home, &gpu);
  return home;
}

/* ---- Set-up ---- */

/* One of NCCL's variables that can only lower a limit. */
static uint32_t lowered_by(const char *variable, uint32_t limit) {
  const char *text = getenv(variable);
  long value = text == NULL ? 0 : strtol(text, NULL, 0);
  return value >= 1 && value <= limit ? (uint32_t)value : limit;
}

static void start_context(Context *context) {
  const Comm *comm = context->comm;
  int gpu = comm->gpu;
  uint64_t ranks = (uint64_t)comm->world->size;
  uint32_t slots = lowered_by("NCCL_GIN_PROXY_QUEUE_SIZE", RING_SLOTS);
  if ((slots & (slots - 1)) != 0) slots = RING_SLOTS;
  GinContext *at = &context->at;
  *at = (GinContext){
      .ranks = comm->world->size,
      .slots = slots,
      .handle = memory_allocate_zeroed(gpu, nccl_gin_context_bytes(), ORIGIN),
      .produced = memory_allocate_zeroed(gpu, ranks * sizeof(uint32_t), ORIGIN),
      .signals = memory_allocate_zeroed(gpu, POOL_IDS * sizeof(uint64_t), ORIGIN),
      .rings = memory_lend_host(gpu, ranks * slots * DESCRIPTOR_BYTES, ORIGIN, context),
      .consumed = memory_lend_host(gpu, ranks * sizeof(uint32_t), ORIGIN, NULL),
      .counters = memory_lend_host(gpu, POOL_IDS * sizeof(uint64_t), ORIGIN, NULL)};
  if (at->handle == 0 || at->produced == 0 || at->signals == 0) {
    stop("GPU %d has no room for GIN's signals", gpu);
  }
  nccl_fill_gin_context(memory_for_host(at->handle, nccl_gin_context_bytes(), ORIGIN), *at);

  context->lanes = allocate(ranks * sizeof(Lane));
  for (int rank = 0; rank < at->ranks; rank++) {
    Comm *peer = comm->world->members[rank];
    Home consumed = home_of(at->consumed + (uint64_t)rank * sizeof(uint32_t));
    context->lanes[rank] = (Lane){.context = context,
                                  .rank = rank,
                                  .peer = peer,
                                  .route = {.from = gpu, .to = peer->gpu, .consumed = consumed}};
  }
}

static Proxy *start_proxy(Comm *comm) {
  Proxy *proxy = allocate(sizeof *proxy);
  proxy->context_count = (int)lowered_by("NCCL_GIN_NCONTEXTS", GIN_CONTEXTS);
  for (int number = 0; number < proxy->context_count; number++) {
    proxy->contexts[number] = (Context){.comm = comm, .number = number};
    start_context(&proxy->contexts[number]);
  }
  *APPEND(served, served_count) = comm;
  return proxy;
}

/* The ids of a live device communicator that overlap these, or null. */
static const IdRange *overlapping(const Proxy *proxy, GinPool pool, IdRange ids) {
  for (int i = 0; proxy != NULL && i < proxy->share_count; i++) {
    const IdRange *taken = &proxy->shares[i].ids[pool];
    if (taken->first < ids.first + ids.count && ids.first < taken->first + taken->count) {
      return taken;
    }
  }
  return NULL;
}

static IdRange first_fit(const Proxy *proxy, GinPool pool, uint32_t count) {
  IdRange ids = {0, count};
  for (const IdRange *taken; (taken = overlapping(proxy, pool, ids)) != NULL;) {
    ids.first = taken->first + taken->count;
  }
  if (count > POOL_IDS - ids.first) {
    stop("ncclDevCommCreate: GIN has only %d signals and as many counters", POOL_IDS);
  }
  return ids;
}

GinShare proxy_share(Comm *comm, uint32_t signals, uint32_t counters) {
  if (comm->proxy == NULL) comm->proxy = start_proxy(comm);
  Proxy *proxy = comm->proxy;
  GinShare share = {
      .contexts = proxy->context_count,
      .ids = {first_fit(proxy, GIN_SIGNALS, signals), first_fit(proxy, GIN_COUNTERS, counters)}};
  for (int i = 0; i < proxy->context_count; i++) share.handles[i] = proxy->contexts[i].at.handle;
  return *APPEND(proxy->shares, proxy->share_count) = share;
}

void proxy_take_back(Comm *comm, GinShare share) {
  Proxy *proxy = comm->proxy;
  proxy_drain();
  for (int i = 0; proxy != NULL && i < proxy->share_count; i++) {
    if (memcmp(proxy->shares[i].ids, share.ids, sizeof share.ids) != 0) continue;
    proxy->shares[i] = proxy->shares[--proxy->share_count];
    return;
  }
}

void proxy_stop(Comm *comm) {
  Proxy *proxy = comm->proxy;
  if (proxy == NULL) return;
  proxy_drain();
  for (int i = awaited_count - 1; i >= 0; i--) {
    if (awaited[i]->context->comm == comm) awaited[i] = awaited[--awaited_count];
  }
  for (int i = served_count - 1; i >= 0; i--) {
    if (served[i] == comm) served[i] = served[--served_count];
  }
  for (int number = 0; number < proxy->context_count; number++) {
    const Context *context = &proxy->contexts[number];
    const GinContext *at = &context->at;
    const uint64_t parts[] = {at->handle, at->produced, at->signals,
                              at->rings,  at->consumed, at->counters};
    for (size_t i = 0; i < COUNT_OF(parts); i++) memory_free(parts[i], ORIGIN);
    for (int rank = 0; rank < at->ranks; rank++) {
      network_forget(&context->lanes[rank].route);
      free(context->lanes[rank].posters);
    }
    free(context->lanes);
  }
  free(proxy->shares);
  free(proxy);
  comm->proxy = NULL;
}

/* ---- Descriptors ---- */

bool proxy_begins_descriptor(const Target *target) {
  return target->offset % DESCRIPTOR_BYTES == 0;
}

void proxy_note_post(const Thread *thread, const Instruction *in, const Target *target,
                     const void *data, size_t bytes) {
  const Context *context = target_reader(target);
  Launch *launch = thread->block->launch;
  uint64_t slot = target->offset / DESCRIPTOR_BYTES, slots = context->at.slots;
  Lane *lane = &context->lanes[slot / slots];
  if (lane->posters == NULL) lane->posters = allocate(slots * sizeof(Poster));
  lane->posters[slot % slots] = (Poster){launch->kernel, in, launch->step};
  if (lane->posted++ == lane->fetched) *APPEND(awaited, awaited_count) = lane;

  /* The launch may be over when the rest is fetched, and the first word tells the size. */
  char start[DESCRIPTOR_BYTES] = {0};
  Descriptor descriptor = nccl_read_descriptor(memcpy(start, data, bytes));
  launch->counts.network_bytes += descriptor.bytes + (descriptor.signals ? sizeof(uint64_t) : 0);
}

static const Poster *next_poster(const Lane *lane) {
  return &lane->posters[lane->fetched % lane->context->at.slots];
}

__attribute__((noreturn)) static void refuse(const Lane *lane, const char *part,
                                             const char *problem) {
  const Poster *poster = next_poster(lane);
  stop("bad put to rank %d on context %d: its %s %s\n  by GPU %d: %s", lane->rank,
       lane->context->number, part, problem, lane->route.from,
       describe_instruction(poster->kernel, poster->in));
}

static Home place_in_window(const Lane *lane, const char *part, const Comm *comm, uint64_t serial,
                            uint64_t offset, uint64_t bytes) {
  const Window *window = comm->windows, *end = window + MAX_WINDOWS;
  while (window < end && (window->base == 0 || window->serial != serial)) window++;
  if (window == end) refuse(lane, part, "is in no window that the communicator has there");
  if (!home_is_live(window->home)) refuse(lane, part, "has been freed");
  if (offset > window->bytes || bytes > window->bytes - offset) {
    char problem[128];
    snprintf(problem, sizeof problem,
             "is out of bounds: %" PRIu64 " bytes at offset %" PRIu64 " of a window of %" PRIu64,
             bytes, offset, window->bytes);
    refuse(lane, part, problem);
  }
  return home_at(window->home, offset);
}

static Home place_in_pool(const Lane *lane, const Comm *comm, GinPool pool, uint32_t id) {
  if (overlapping(comm->proxy, pool, (IdRange){id, 1}) == NULL) {
    refuse(lane, pool == GIN_SIGNALS ? "signal" : "counter",
           "is none that a live device communicator asked for");
  }
  const GinContext *at = &comm->proxy->contexts[lane->context->number].at;
  return home_of((pool == GIN_SIGNALS ? at->signals : at->counters) + id * sizeof(uint64_t));
}

static void send(Lane *lane, Descriptor d, Depth depth) {
  const Comm *own = lane->context->comm, *peer = lane->peer;
  Put put = {.bytes = d.bytes,
             .value = d.value,
             .increment = d.increment,
             .step = next_poster(lane)->step,
             .depth = depth};
  if (d.is_inline && d.bytes > sizeof d.value) refuse(lane, "value", "is over 8 bytes");
  if (d.is_inline && d.signals) {
    refuse(lane, "signal", "comes with putValue, and this NCCL's proxy would drop it");
  }
  if (d.bytes != 0 && !d.is_inline) {
    put.source = place_in_window(lane, "source", own, d.source_window, d.source_offset, d.bytes);
  }
  if (d.bytes != 0) {
    put.destination = place_in_window(lane, "destination", peer, d.destination_window,
                                      d.destination_offset, d.bytes);
  }
  if (d.signals) put.signal = place_in_pool(lane, peer, GIN_SIGNALS, d.signal);
  if (d.counts) put.counter = place_in_pool(lane, own, GIN_COUNTERS, d.counter);
  network_send(&lane->route, &put);
}

/* Takes the next descriptor if every word of it has landed, and clears its slot. */
static bool fetch(Lane *lane) {
  const GinContext *at = &lane->context->at;
  uint64_t slot = (uint64_t)lane->rank * at->slots + lane->fetched % at->slots;
  Home home = home_of(at->rings + slot * DESCRIPTOR_BYTES);
  char *words = home_bytes(home, DESCRIPTOR_BYTES);
  Descriptor descriptor = nccl_read_descriptor(words);
  if (!descriptor.whole) return false;
  memset(words, 0, DESCRIPTOR_BYTES);

  /* A dead rank's host goes on, and may have freed what a put to it names. */
  lane->route.broken |= gpu_is_dead(lane->route.to) && lane->peer->leaving;
  Target target = {&home, 1, false, 0};
  Depth depth = is_tracing() ? depth_written(target_key(&target, 0))->depth : 0;
  if (!lane->route.broken) send(lane, descriptor, depth);
  lane->fetched++;
  return true;
}

static uint64_t serve_until(uint64_t tick) {
  int kept = 0;
  for (int i = 0; i < awaited_count; i++) {
    Lane *lane = awaited[i];
    while (lane->fetched != lane->posted && fetch(lane)) continue;
    if (lane->fetched != lane->posted) awaited[kept++] = lane;
  }
  awaited_count = kept;
  return network_run_until(tick);
}

uint64_t proxy_serve(void) { return serve_until(machine.tick); }

void proxy_drain(void) {
  if (served_count == 0) return;
  store_buffer_land_all();
  serve_until(NEVER);
}

/* ---- Reports ---- */

static bool describe_id(const Context *context, GinPool pool, uint64_t address, char *text,
                        size_t room) {
  uint64_t first = pool == GIN_SIGNALS ? context->at.signals : context->at.counters;
  uint64_t id = (address - first) / sizeof(uint64_t);
  if (id >= POOL_IDS) return false;
  const IdRange *ids = overlapping(context->comm->proxy, pool, (IdRange){(uint32_t)id, 1});
  snprintf(text, room, "GIN %s %" PRIu64 " of context %d, which stands at %" PRIu64 "%s",
           pool == GIN_SIGNALS ? "signal" : "counter", ids == NULL ? id : id - ids->first,
           context->number, read_word(home_bytes(home_of(address), 1), sizeof(uint64_t)),
           ids == NULL ? ", and which no device communicator asked for" : "");
  return true;
}

static bool describe_ring(const Context *context, uint64_t address, char *text, size_t room) {
  uint64_t rank = (address - context->at.consumed) / sizeof(uint32_t);
  if (rank >= (uint64_t)context->at.ranks) return false;
  const Lane *lane = &context->lanes[rank];
  snprintf(text, room,
           "the GIN ring to rank %d (GPU %d) on context %d, where %" PRIu64
           " of %u puts have completed",
           lane->rank, lane->route.to, context->number,
           read_word(home_bytes(lane->route.consumed, 1), sizeof(uint32_t)), lane->posted);
  return true;
}

const char *proxy_describe(uint64_t address) {
  static char text[160];
  for (int i = 0; i < served_count; i++) {
    const Proxy *proxy = served[i]->proxy;
    for (const Context *c = proxy->contexts; c < proxy->contexts + proxy->context_count; c++) {
      if (describe_id(c, GIN_SIGNALS, address, text, sizeof text) ||
          describe_id(c, GIN_COUNTERS, address, text, sizeof text) ||
          describe_ring(c, address, text, sizeof text)) {
        return text;
      }
    }
  }
  return NULL;
}
