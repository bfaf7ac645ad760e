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
#define POOL_IDS 65536 /* of signals, and of counters, where they are shared */
#define ORIGIN "the GIN proxy"

/* Who wrote a descriptor. */
typedef struct {
  const Instruction *in;
  uint64_t step;
} Poster;

typedef struct Context Context;
typedef struct Proxy Proxy;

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
  Proxy *proxy;
  int number;
  GinContext at;
  Lane *lanes;
};

struct Proxy {
  Comm *comm;
  uint64_t serial; /* in its communicator, and the same on every rank */
  GinReach reach;
  int rail_stride;
  bool strong_signals;
  uint32_t pool_ids[2]; /* by GinPool */
  uint64_t handle;
  Context *contexts;
  int context_count;
  GinShare *shares;
  int share_count;
};

static Proxy **served;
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

static uint64_t zeroed_on(int gpu, uint64_t bytes) {
  uint64_t address = memory_allocate_zeroed(gpu, bytes, ORIGIN);
  if (address == 0) stop("GPU %d has no room for GIN's signals", gpu);
  return address;
}

static uint64_t pool_bytes(const Proxy *proxy, GinPool pool) {
  return proxy->pool_ids[pool] == 0 ? 1 : proxy->pool_ids[pool] * sizeof(uint64_t);
}

static void start_context(Context *context) {
  const Proxy *proxy = context->proxy;
  const Comm *comm = proxy->comm;
  int gpu = comm->gpu;
  /* 2.29.7 numbers its rings along the rail. Later versions do so only where rails never cross. */
  int stride = GIN_SHARES_CONTEXTS && proxy->reach == GIN_TO_RAIL ? proxy->rail_stride : 1;
  uint64_t ranks = (uint64_t)(comm->world->size / stride);
  uint32_t slots = lowered_by("NCCL_GIN_PROXY_QUEUE_SIZE", RING_SLOTS);
  if ((slots & (slots - 1)) != 0) slots = RING_SLOTS;
  GinContext *at = &context->at;
  *at = (GinContext){.ranks = (int)ranks, .slots = slots};
  at->produced = zeroed_on(gpu, ranks * sizeof(uint32_t));
  at->signals = zeroed_on(gpu, pool_bytes(proxy, GIN_SIGNALS));
  at->rings = memory_lend_host(gpu, ranks * slots * DESCRIPTOR_BYTES, ORIGIN, context);
  at->consumed = memory_lend_host(gpu, ranks * sizeof(uint32_t), ORIGIN, NULL);
  at->counters = memory_lend_host(gpu, pool_bytes(proxy, GIN_COUNTERS), ORIGIN, NULL);
  if (GIN_HAS_WEAK_SIGNALS) {
    at->signal_offsets = zeroed_on(gpu, pool_bytes(proxy, GIN_SIGNALS));
    at->gets = zeroed_on(gpu, 2 * ranks * sizeof(uint32_t));
  }
  size_t bytes = nccl_gin_context_bytes();
  uint64_t handle = proxy->handle + (uint64_t)context->number * bytes;
  nccl_fill_gin_context(memory_for_host(handle, bytes, ORIGIN), *at);

  context->lanes = allocate(ranks * sizeof(Lane));
  for (int ring = 0; ring < at->ranks; ring++) {
    int rank = ring * stride + comm->rank % stride;
    Comm *peer = comm->world->members[rank];
    Home consumed = home_of(at->consumed + (uint64_t)ring * sizeof(uint32_t));
    context->lanes[ring] = (Lane){.context = context,
                                  .rank = rank,
                                  .peer = peer,
                                  .route = {.from = gpu, .to = peer->gpu, .consumed = consumed}};
  }
}

static Proxy *start_proxy(Comm *comm, const Requirements *asked) {
  int count =
      GIN_SHARES_CONTEXTS && asked->contexts < GIN_CONTEXTS ? GIN_CONTEXTS : asked->contexts;
  count = (int)lowered_by("NCCL_GIN_NCONTEXTS", (uint32_t)count);
  Proxy *proxy = allocate(sizeof *proxy);
  *proxy = (Proxy){.comm = comm,
                   .serial = comm->proxies++,
                   .reach = asked->gin,
                   .rail_stride = nccl_membership(comm).lsa_size,
                   .strong_signals = asked->strong_signals,
                   .pool_ids = {GIN_SHARES_CONTEXTS ? POOL_IDS : asked->signals,
                                GIN_SHARES_CONTEXTS ? POOL_IDS : asked->counters},
                   .handle = zeroed_on(comm->gpu, (uint64_t)count * nccl_gin_context_bytes()),
                   .contexts = allocate((size_t)count * sizeof(Context)),
                   .context_count = count};
  for (int number = 0; number < count; number++) {
    proxy->contexts[number] = (Context){.proxy = proxy, .number = number};
    start_context(&proxy->contexts[number]);
  }
  return *APPEND(served, served_count) = proxy;
}

/* Null if it has been stopped. */
static Proxy *find_proxy(const Comm *comm, uint64_t serial) {
  for (int i = 0; i < served_count; i++) {
    if (served[i]->comm == comm && served[i]->serial == serial) return served[i];
  }
  return NULL;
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
  if (count > proxy->pool_ids[pool] - ids.first) {
    stop("ncclDevCommCreate: GIN has only %d signals and as many counters", POOL_IDS);
  }
  return ids;
}

GinShare proxy_share(Comm *comm, const Requirements *asked) {
  Proxy *proxy = GIN_SHARES_CONTEXTS ? find_proxy(comm, 0) : NULL;
  if (proxy == NULL) proxy = start_proxy(comm, asked);
  GinShare share = {
      .contexts = asked->contexts < proxy->context_count ? asked->contexts : proxy->context_count,
      .handle = proxy->handle,
      .ids = {first_fit(proxy, GIN_SIGNALS, asked->signals),
              first_fit(proxy, GIN_COUNTERS, asked->counters)}};
  return *APPEND(proxy->shares, proxy->share_count) = share;
}

/* No put may be under way. */
static void stop_proxy(int index) {
  Proxy *proxy = served[index];
  served[index] = served[--served_count];
  for (int i = awaited_count - 1; i >= 0; i--) {
    if (awaited[i]->context->proxy == proxy) awaited[i] = awaited[--awaited_count];
  }
  for (int number = 0; number < proxy->context_count; number++) {
    const Context *context = &proxy->contexts[number];
    const GinContext *at = &context->at;
    const uint64_t parts[] = {at->produced, at->signals,        at->rings, at->consumed,
                              at->counters, at->signal_offsets, at->gets};
    for (size_t i = 0; i < COUNT_OF(parts); i++) memory_free(parts[i], ORIGIN);
    for (int ring = 0; ring < at->ranks; ring++) {
      network_forget(&context->lanes[ring].route);
      free(context->lanes[ring].posters);
    }
    free(context->lanes);
  }
  memory_free(proxy->handle, ORIGIN);
  free(proxy->contexts);
  free(proxy->shares);
  free(proxy);
}

void proxy_take_back(Comm *comm, GinShare share) {
  proxy_drain();
  for (int index = 0; index < served_count; index++) {
    Proxy *proxy = served[index];
    if (proxy->comm != comm || proxy->handle != share.handle) continue;
    for (int i = 0; i < proxy->share_count; i++) {
      if (memcmp(proxy->shares[i].ids, share.ids, sizeof share.ids) != 0) continue;
      proxy->shares[i] = proxy->shares[--proxy->share_count];
      if (!GIN_SHARES_CONTEXTS) stop_proxy(index);
      return;
    }
  }
}

void proxy_stop(Comm *comm) {
  if (comm->proxies == 0) return;
  proxy_drain();
  for (int index = served_count - 1; index >= 0; index--) {
    if (served[index]->comm == comm) stop_proxy(index);
  }
}

/* ---- Descriptors ---- */

bool proxy_begins_descriptor(const Target *target) {
  return target->offset % DESCRIPTOR_BYTES == 0;
}

void proxy_note_store(const Thread *thread, const Instruction *in, const Target *target,
                      const void *data, size_t bytes) {
  /* The launch may be over when the whole is fetched, so each part is counted as it is stored. */
  Launch *launch = thread->block->launch;
  char words[DESCRIPTOR_BYTES] = {0};
  memcpy(words + target->offset % DESCRIPTOR_BYTES, data, bytes);
  Descriptor part = nccl_read_descriptor(words);
  launch->counts.network_bytes += part.bytes + (part.signals ? sizeof(uint64_t) : 0);
  if (!proxy_begins_descriptor(target)) return;

  const Context *context = target_reader(target);
  uint64_t slot = target->offset / DESCRIPTOR_BYTES, slots = context->at.slots;
  Lane *lane = &context->lanes[slot / slots];
  if (lane->posters == NULL) lane->posters = allocate(slots * sizeof(Poster));
  lane->posters[slot % slots] = (Poster){in, launch->step};
  if (lane->posted++ == lane->fetched) *APPEND(awaited, awaited_count) = lane;
}

static const Poster *next_poster(const Lane *lane) {
  return &lane->posters[lane->fetched % lane->context->at.slots];
}

__attribute__((noreturn)) static void refuse(const Lane *lane, const char *part,
                                             const char *problem) {
  const Poster *poster = next_poster(lane);
  stop("bad put to rank %d on context %d: its %s %s\n  by GPU %d: %s", lane->rank,
       lane->context->number, part, problem, lane->route.from, describe_instruction(poster->in));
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
  const Proxy *proxy = find_proxy(comm, lane->context->proxy->serial);
  if (overlapping(proxy, pool, (IdRange){id, 1}) == NULL) {
    refuse(lane, pool == GIN_SIGNALS ? "signal" : "counter",
           "is none that a live device communicator asked for");
  }
  const GinContext *at = &proxy->contexts[lane->context->number].at;
  return home_of((pool == GIN_SIGNALS ? at->signals : at->counters) + id * sizeof(uint64_t));
}

static void check_kind(const Lane *lane, Descriptor d) {
  const Proxy *proxy = lane->context->proxy;
  if (!d.is_put) refuse(lane, "kind", "is not simulated: a get, or a signal at an address");
  if (d.is_inline && d.bytes > sizeof d.value) refuse(lane, "value", "is over 8 bytes");
  if (d.is_inline && d.signals && !GIN_TAKES_CONNECTION_TYPE) {
    refuse(lane, "signal", "comes with putValue, and this NCCL's proxy would drop it");
  }
  if (d.signals && !d.is_weak && !proxy->strong_signals) {
    refuse(lane, "signal", "is strong, and ginStrongSignalsRequired was false");
  }
  if (proxy->reach == GIN_TO_RAIL && (lane->rank - proxy->comm->rank) % proxy->rail_stride != 0) {
    refuse(lane, "peer", "is off the rail, and only the rail is connected");
  }
}

static void send(Lane *lane, Descriptor d, Depth depth) {
  const Comm *own = lane->context->proxy->comm, *peer = lane->peer;
  Put put = {.bytes = d.bytes,
             .value = d.value,
             .increment = d.increment,
             .is_weak = d.signals && d.is_weak,
             .step = next_poster(lane)->step,
             .depth = depth};
  check_kind(lane, d);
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
  uint64_t slot = (uint64_t)(lane - lane->context->lanes) * at->slots + lane->fetched % at->slots;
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
  if (id >= context->proxy->pool_ids[pool]) return false;
  const IdRange *ids = overlapping(context->proxy, pool, (IdRange){(uint32_t)id, 1});
  snprintf(text, room, "GIN %s %" PRIu64 " of context %d, which stands at %" PRIu64 "%s",
           pool == GIN_SIGNALS ? "signal" : "counter", ids == NULL ? id : id - ids->first,
           context->number, read_word(home_bytes(home_of(address), 1), sizeof(uint64_t)),
           ids == NULL ? ", and which no device communicator asked for" : "");
  return true;
}

static bool describe_ring(const Context *context, uint64_t address, char *text, size_t room) {
  uint64_t ring = (address - context->at.consumed) / sizeof(uint32_t);
  if (ring >= (uint64_t)context->at.ranks) return false;
  const Lane *lane = &context->lanes[ring];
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
    const Proxy *proxy = served[i];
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
