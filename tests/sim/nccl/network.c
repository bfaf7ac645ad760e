#include "tests/sim/nccl/network.h"

#include <stdlib.h>
#include <string.h>

#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/stale_reads.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/words.h"

#define MAX_PIECES 8

struct Transfer {
  Put put;
  Route *route;
  Transfer *next;
  uint32_t delayed_percent; /* of its events */
  int unread, unlanded;     /* pieces */
  bool covered;             /* all that its signal waits for has landed */
  bool signalled, completed, consumed;
};

typedef struct Event Event;

struct Event {
  void (*happen)(const Event *event);
  Transfer *transfer;
  uint64_t start, bytes; /* of a piece */
  char *data;            /* that it has read */
  uint64_t tick, number;
};

/* ---- Events ---- */

static Event *events; /* a binary heap, earliest first */
static size_t event_count;

static bool is_earlier(const Event *a, const Event *b) {
  return a->tick != b->tick ? a->tick < b->tick : a->number < b->number;
}

static void schedule(Event event) {
  static uint64_t scheduled;
  bool delayed = choose(100) < event.transfer->delayed_percent;
  event.tick = delayed ? choose_later_tick() : machine.tick;
  event.number = scheduled++;
  size_t at = event_count;
  (void)APPEND(events, event_count);
  for (; at > 0 && is_earlier(&event, &events[(at - 1) / 2]); at = (at - 1) / 2) {
    events[at] = events[(at - 1) / 2];
  }
  events[at] = event;
}

static Event take_earliest(void) {
  Event earliest = events[0], last = events[--event_count];
  size_t at = 0;
  for (size_t child = 1; child < event_count; at = child, child = 2 * at + 1) {
    child += child + 1 < event_count && is_earlier(&events[child + 1], &events[child]);
    if (!is_earlier(&events[child], &last)) break;
    events[at] = events[child];
  }
  events[at] = last;
  return earliest;
}

/* ---- Memory ---- */

/* Writes as no block of the GPU does, so that any of them needs an acquire to be sure to see it. */
static void write_home(Home home, const char *data, uint64_t bytes, const Put *put, int crossings) {
  Target target = {&home, 1, false, 0};
  Cell cell = {target_bytes(&target, 0, bytes), target_key(&target, 0), 0, false,
               (int16_t)target_gpu(&target, 0)};
  if (is_tracing()) {
    trace_note_write(cell.key, bytes, put->step, put->depth + (Depth)crossings * CROSSING);
  }
  for (uint64_t at = 0; at < bytes; at += cell.bytes) {
    cell.bytes = GRANULE;
    while (cell.key % cell.bytes != 0 || cell.bytes > bytes - at) cell.bytes /= 2;
    stale_reads_write(cell, read_word(data + at, cell.bytes), &NETWORK_ORIGIN, false);
    cell.at += cell.bytes;
    cell.key += cell.bytes;
  }
}

static void add_to(Home home, size_t bytes, uint64_t increment, const Put *put, int crossings) {
  uint64_t sum = read_word(home_bytes(home, bytes), bytes) + increment;
  write_home(home, (const char *)&sum, bytes, put, crossings);
}

/* ---- The life of a put ---- */

static void settle(Route *route);

static void raise_signal(const Event *event) {
  Transfer *transfer = event->transfer;
  const Put *put = &transfer->put;
  if (put->signal.allocation != NULL) add_to(put->signal, sizeof(uint64_t), put->increment, put, 1);
  transfer->signalled = true;
  settle(transfer->route);
}

static void complete(const Event *event) {
  Transfer *transfer = event->transfer;
  const Put *put = &transfer->put;
  if (put->counter.allocation != NULL) add_to(put->counter, sizeof(uint64_t), 1, put, 2);
  transfer->completed = true;
  settle(transfer->route);
}

static void cover(Transfer *transfer) {
  if (!transfer->covered) schedule((Event){.happen = raise_signal, .transfer = transfer});
  transfer->covered = true;
}

static void note_landing(Transfer *transfer) {
  if (transfer->put.is_weak && transfer->unlanded == 0) cover(transfer);
  settle(transfer->route);
}

static void land_piece(const Event *event) {
  Transfer *transfer = event->transfer;
  const Put *put = &transfer->put;
  write_home(home_at(put->destination, event->start), event->data, event->bytes, put, 1);
  if (--transfer->unlanded == 0) note_landing(transfer);
}

/* It reads the home, and so misses every store that is still in flight. */
static void read_piece(const Event *event) {
  Transfer *transfer = event->transfer;
  const Put *put = &transfer->put;
  const char *source = put->source.allocation == NULL
                           ? (const char *)&put->value
                           : home_bytes(home_at(put->source, event->start), event->bytes);
  char *data = memcpy(allocate(event->bytes), source, event->bytes);
  schedule((Event){land_piece, transfer, event->start, event->bytes, data, 0, 0});
  if (--transfer->unread == 0) schedule((Event){.happen = complete, .transfer = transfer});
}

/* Does what waited for the earlier puts of the route, and forgets those that are over. */
static void settle(Route *route) {
  for (Transfer *t = route->head; t != NULL && t->unlanded == 0; t = t->next) cover(t);
  for (Transfer *t = route->head; t != NULL && t->completed; t = t->next) {
    if (!t->consumed) add_to(route->consumed, sizeof(uint32_t), 1, &t->put, 2);
    t->consumed = true;
  }
  while (route->head != NULL && route->head->signalled && route->head->consumed) {
    Transfer *over = route->head;
    route->head = over->next;
    free(over);
  }
}

void network_send(Route *route, const Put *put) {
  static const uint32_t delayed_percents[] = {0, 10, 50, 100};
  Transfer *transfer = allocate(sizeof *transfer);
  *transfer = (Transfer){.put = *put, .route = route};
  transfer->delayed_percent = options()->orderly ? 0 : delayed_percents[choose(4)];
  *(route->head == NULL ? &route->head : &route->tail->next) = transfer;
  route->tail = transfer;

  uint64_t pieces = put->source.allocation == NULL ? 1 : 1 + choose(MAX_PIECES);
  for (uint64_t start = 0, bytes = 0; start < put->bytes; start += bytes, pieces--) {
    uint64_t left = put->bytes - start;
    bytes = pieces == 1 ? left : 1 + choose(UINT32_MAX) % (1 + 2 * (left - 1) / pieces);
    transfer->unlanded = ++transfer->unread;
    schedule((Event){read_piece, transfer, start, bytes, NULL, 0, 0});
  }
  if (put->bytes == 0) schedule((Event){.happen = complete, .transfer = transfer});
  note_landing(transfer);
}

/* A route outlives either end by a seeded while, or not at all. */
static bool carries(Route *route, uint64_t tick) {
  if (route->cutoff == 0 && (gpu_is_dead(route->from) || gpu_is_dead(route->to))) {
    route->cutoff = choose_later_tick();
    route->broken |= choose(2) == 0;
  }
  route->broken |= route->cutoff != 0 && tick > route->cutoff;
  return !route->broken;
}

uint64_t network_run_until(uint64_t tick) {
  while (event_count > 0 && events[0].tick <= tick) {
    Event event = take_earliest();
    if (carries(event.transfer->route, event.tick)) event.happen(&event);
    free(event.data);
  }
  return event_count == 0 ? NEVER : events[0].tick;
}

void network_forget(Route *route) {
  for (Transfer *next = NULL; route->head != NULL; route->head = next) {
    next = route->head->next;
    free(route->head);
  }
}
