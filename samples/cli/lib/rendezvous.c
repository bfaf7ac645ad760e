#include "samples/cli/lib/rendezvous.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "samples/cli/lib/handshake.h"
#include "samples/cli/lib/tcp.h"

/* In a round, each rank sends rank 0 a vote, and rank 0 sends them all one decision. */
typedef struct {
  char purpose[40];
  uint64_t detail; /* must be the same everywhere, like the purpose */
  int32_t status, leaving;
} vote;

typedef struct {
  int32_t status;
  uint16_t over;
  uint16_t news; /* even to a rank that has failed itself */
  char text[1016];
} decision;

__attribute__((format(printf, 2, 3))) static void append(decision *d, const char *format, ...) {
  size_t used = strlen(d->text);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(d->text + used, sizeof d->text - used, format, arguments);
  va_end(arguments);
}

/* Starts a clause with "rank 2" or "ranks 1, 3", and returns whether there were any. */
static bool name(decision *d, const bool *among, int ranks) {
  int count = 0, named = 0;
  for (int k = 0; k < ranks; k++) count += among[k];
  if (count > 0) append(d, "%srank%s", d->text[0] != '\0' ? "; " : "", count > 1 ? "s" : "");
  for (int k = 0; k < ranks; k++) {
    if (among[k]) append(d, "%s %d", named++ > 0 ? "," : "", k);
  }
  return count > 0;
}

static decision breakdown(void) {
  return (decision){.status = STATUS_FAILED, .over = 1, .news = 1};
}

static int seconds(const rendezvous *m) { return m->place.timeout_ms / 1000; }

/* Rank 0 may come a timeout late, and then wait as long for another. */
static int patience(const rendezvous *m) { return 2 * m->place.timeout_ms + 1000; }

static void end(rendezvous *m, int status) {
  for (int k = 0; k < m->place.ranks; k++) tcp_close(&m->socket[k]);
  m->over = true;
  m->status = status;
}

static bool obey(rendezvous *m, const decision *d, bool ok) {
  if (d->status != STATUS_DONE && (ok || d->news)) log_error("%.*s", (int)sizeof d->text, d->text);
  if (d->over) end(m, d->status);
  return d->status == STATUS_DONE;
}

/* ---- Rank 0 ---- */

/* A rank that cannot be reached counts as gone in the next round. */
static void send_to_others(rendezvous *m, int except, const void *data, size_t bytes) {
  for (int k = 1; k < m->place.ranks; k++) {
    if (k != except && !tcp_send(m->socket[k], data, bytes, m->place.timeout_ms)) {
      tcp_close(&m->socket[k]);
    }
  }
}

static decision tally_votes(const vote *votes, int ranks) {
  decision d = {0};
  bool worst[SL_MAX_RANKS] = {0}, astray[SL_MAX_RANKS] = {0};
  for (int k = 0; k < ranks; k++) {
    if (votes[k].status > d.status) d.status = votes[k].status;
    d.over |= votes[k].leaving != 0;
    astray[k] = memcmp(&votes[k], &votes[0], offsetof(vote, status)) != 0;
  }
  for (int k = 0; k < ranks; k++) worst[k] = votes[k].status == d.status;
  if (d.status != STATUS_DONE) {
    name(&d, worst, ranks);
    append(&d, d.status == STATUS_BAD_INPUT ? " refused the flags or the input" : " failed");
  } else if (name(&d, astray, ranks)) {
    append(&d, " and rank 0 differ as they come to %s: give all the same flags and input",
           votes[0].purpose);
    d.status = STATUS_BAD_INPUT;
    d.over = d.news = 1;
  }
  return d;
}

static decision decide(rendezvous *m, const vote *mine) {
  int ranks = m->place.ranks;
  int64_t deadline = tcp_deadline(m->place.timeout_ms);
  vote votes[SL_MAX_RANKS] = {*mine};
  bool gone[SL_MAX_RANKS] = {0}, late[SL_MAX_RANKS] = {0};
  for (int k = 1; k < ranks; k++) {
    if (tcp_receive(m->socket[k], &votes[k], sizeof(vote), tcp_left(deadline))) continue;
    (errno == ETIMEDOUT ? late : gone)[k] = true;
  }
  decision d = breakdown();
  if (name(&d, gone, ranks)) append(&d, " went away before the job could %s", mine->purpose);
  if (name(&d, late, ranks)) {
    append(&d, " did not come to %s within %d s", mine->purpose, seconds(m));
  }
  if (d.text[0] == '\0') d = tally_votes(votes, ranks);
  send_to_others(m, 0, &d, sizeof d);
  return d;
}

/* Ends the rendezvous unless every rank has connected. */
static bool all_arrived(rendezvous *m) {
  bool absent[SL_MAX_RANKS] = {0};
  for (int k = 1; k < m->place.ranks; k++) absent[k] = m->socket[k] < 0;
  decision d = breakdown();
  if (!name(&d, absent, m->place.ranks)) return true;
  append(&d, " did not come to %s port %d within %d s", m->place.host, m->place.port, seconds(m));
  send_to_others(m, 0, &d, sizeof d);
  return obey(m, &d, true);
}

/* ---- The other ranks ---- */

/* After a receive that failed. */
static decision without_rank_0(const rendezvous *m, const char *purpose) {
  decision d = breakdown();
  if (errno == ETIMEDOUT) {
    append(&d, "rank 0 did not come to %s within %d s", purpose, patience(m) / 1000);
  } else {
    append(&d, "rank 0 went away before the job could %s", purpose);
  }
  return d;
}

static decision receive_decision(rendezvous *m, const char *purpose) {
  decision d;
  return tcp_receive(m->socket[0], &d, sizeof d, patience(m)) ? d : without_rank_0(m, purpose);
}

static decision ask(rendezvous *m, const vote *mine) {
  /* A decision that came early says why rank 0 has hung up, and a send could then destroy it. */
  struct pollfd early = {m->socket[0], POLLIN, 0};
  if (!tcp_poll(&early, 1, 0)) (void)tcp_send(m->socket[0], mine, sizeof *mine, patience(m));
  return receive_decision(m, mine->purpose);
}

/* ---- Every rank ---- */

static bool hold_round(rendezvous *m, const char *purpose, uint64_t detail, int status,
                       bool leaving) {
  if (m->over) return false;
  vote mine = {.detail = detail, .status = status, .leaving = leaving};
  (void)snprintf(mine.purpose, sizeof mine.purpose, "%s", purpose);
  decision d = m->place.rank == 0 ? decide(m, &mine) : ask(m, &mine);
  return obey(m, &d, status == STATUS_DONE);
}

bool rendezvous_open(rendezvous *m, const placement *place) {
  *m = (rendezvous){.place = *place};
  for (int k = 0; k < SL_MAX_RANKS; k++) m->socket[k] = -1;
  if (place->ranks == 1) return true;
  exit_status status = place->rank == 0 ? handshake_accept(place, m->socket)
                                        : handshake_connect(place, &m->socket[0]);
  if (status != STATUS_DONE) end(m, status);
  return !m->over && (place->rank != 0 || all_arrived(m)) &&
         hold_round(m, "start", place->command, STATUS_DONE, false);
}

bool rendezvous_agree(rendezvous *m, const char *purpose, bool ok) {
  return hold_round(m, purpose, 0, ok ? STATUS_DONE : STATUS_FAILED, false);
}

bool rendezvous_share(rendezvous *m, const char *purpose, bool ok, int from, void *data,
                      size_t bytes) {
  int rank = m->place.rank;
  uint64_t detail = (uint64_t)bytes * SL_MAX_RANKS + (uint64_t)from;
  if (!hold_round(m, purpose, detail, ok ? STATUS_DONE : STATUS_FAILED, false)) return false;
  if (from != 0) {
    if (rank == from && !tcp_send(m->socket[0], data, bytes, patience(m))) {
      (void)shutdown(m->socket[0], SHUT_WR); /* or the next vote would pass for data */
    }
    if (rank == 0 && !tcp_receive(m->socket[from], data, bytes, m->place.timeout_ms)) {
      tcp_close(&m->socket[from]);
    }
    if (!rendezvous_agree(m, purpose, true)) return false; /* whether rank 0 has it all */
  }
  if (rank == 0) send_to_others(m, from, data, bytes);
  if (rank == 0 || rank == from || tcp_receive(m->socket[0], data, bytes, patience(m))) return true;
  decision d = without_rank_0(m, purpose);
  return obey(m, &d, true);
}

int rendezvous_leave(rendezvous *m, int status) {
  hold_round(m, "exit", 0, status, true);
  return m->status;
}

/* ---- Watching a call that has no deadline ---- */

/* On rank 0, a rank whose call has returned has sent its next vote. */
static decision overdue(const rendezvous *m) {
  bool stuck[SL_MAX_RANKS] = {0};
  for (int k = 0; k < m->place.ranks; k++) {
    struct pollfd sent = {m->socket[k], POLLIN, 0};
    stuck[k] = k == m->place.rank || (k != 0 && sent.fd >= 0 && !tcp_poll(&sent, 1, 0));
  }
  decision d = breakdown();
  name(&d, stuck, m->place.ranks);
  append(&d, " could not %s within %d s (NCCL_DEBUG=INFO says more)", m->watched, seconds(m));
  return d;
}

static void *watch(void *argument) {
  rendezvous *m = argument;
  int ranks = m->place.ranks;
  bool leads = m->place.rank == 0, gone[SL_MAX_RANKS] = {0};
  struct pollfd events[SL_MAX_RANKS + 1];
  for (int k = 0; k < ranks; k++) events[k] = (struct pollfd){m->socket[k], POLLRDHUP, 0};
  events[ranks] = (struct pollfd){m->wake, POLLIN, 0};
  /* Rank 0 gives up first, since it can name the others. */
  tcp_poll(events, ranks + 1, tcp_deadline(m->place.timeout_ms + (leads ? 0 : 5000)));
  if (events[ranks].revents != 0) return NULL;

  for (int k = 0; k < ranks; k++) gone[k] = events[k].revents != 0;
  decision d = breakdown();
  if (!name(&d, gone, ranks)) {
    d = overdue(m);
  } else if (leads) {
    append(&d, " went away before the job could %s", m->watched);
  } else {
    d = receive_decision(m, m->watched);
  }
  if (m->over) d.status = m->status;
  if (leads) send_to_others(m, 0, &d, sizeof d);
  obey(m, &d, true);
  (void)fflush(stdout);
  _exit(d.status);
}

void rendezvous_watch(rendezvous *m, const char *purpose) {
  m->watched = purpose;
  m->wake = eventfd(0, EFD_CLOEXEC);
  if (m->wake >= 0 && pthread_create(&m->watcher, NULL, watch, m) == 0) return;
  log_error("rank %d cannot start the thread that keeps its deadline", m->place.rank);
  _exit(STATUS_FAILED);
}

void rendezvous_unwatch(rendezvous *m) {
  (void)eventfd_write(m->wake, 1);
  (void)pthread_join(m->watcher, NULL);
  (void)close(m->wake);
  m->watched = NULL;
}
