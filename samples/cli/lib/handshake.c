#include "samples/cli/lib/handshake.h"

#include <errno.h>
#include <poll.h>
#include <sluice/types.h>
#include <string.h>

#include "samples/cli/lib/tcp.h"

enum { RETRY_MS = 20, MAX_CALLERS = 2 * SL_MAX_RANKS };

static const char HELLO[8] = "sluice?", ANSWER[8] = "sluice!";

typedef struct {
  char magic[8];
  uint64_t job;
  int32_t rank, ranks;
} hello;

typedef enum { ACCEPTED, OTHER_JOB, OTHER_SIZE, RANK_TAKEN } decision;

typedef struct {
  char magic[8];
  int32_t decision, ranks;
} answer;

/* A connection that has not yet said who it is. */
typedef struct {
  int socket;
  size_t received;
  hello hello;
} caller;

static void pause_briefly(void) { tcp_poll(NULL, 0, tcp_deadline(RETRY_MS)); }

/* ---- Rank 0 ---- */

static decision decide(const placement *p, const int *sockets, const hello *h) {
  if (h->job != p->job) return OTHER_JOB;
  if (h->ranks != p->ranks) return OTHER_SIZE;
  return h->rank < 1 || h->rank >= p->ranks || sockets[h->rank] >= 0 ? RANK_TAKEN : ACCEPTED;
}

/* Takes what the caller has sent, and never waits for more. Returns whether a rank has come. */
static bool receive_hello(const placement *p, int *sockets, caller *c) {
  ssize_t got = recv(c->socket, (char *)&c->hello + c->received, sizeof c->hello - c->received, 0);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got > 0) c->received += (size_t)got;
  if (got > 0 && c->received < sizeof c->hello) return false;

  if (got > 0 && memcmp(c->hello.magic, HELLO, sizeof HELLO) == 0) {
    answer a = {.decision = decide(p, sockets, &c->hello), .ranks = p->ranks};
    memcpy(a.magic, ANSWER, sizeof ANSWER);
    if (tcp_send(c->socket, &a, sizeof a, 0) && a.decision == ACCEPTED) {
      sockets[c->hello.rank] = c->socket;
      c->socket = -1;
      return true;
    }
  }
  tcp_close(&c->socket);
  return false;
}

static void accept_until(int64_t deadline, int listener, const placement *p, int *sockets) {
  caller callers[MAX_CALLERS];
  for (int i = 0; i < MAX_CALLERS; i++) callers[i].socket = -1;
  for (int present = 1, oldest = 0; present < p->ranks && tcp_left(deadline) > 0;) {
    struct pollfd events[MAX_CALLERS + 1];
    for (int i = 0; i <= MAX_CALLERS; i++) {
      events[i] = (struct pollfd){i < MAX_CALLERS ? callers[i].socket : listener, POLLIN, 0};
    }
    tcp_poll(events, MAX_CALLERS + 1, deadline);
    for (int i = 0; i < MAX_CALLERS; i++) {
      if (events[i].revents != 0) present += receive_hello(p, sockets, &callers[i]);
    }
    int socket = tcp_accept(listener);
    if (socket < 0) continue;
    tcp_close(&callers[oldest].socket); /* a rank that loses its place calls again */
    callers[oldest] = (caller){.socket = socket};
    oldest = (oldest + 1) % MAX_CALLERS;
  }
  for (int i = 0; i < MAX_CALLERS; i++) tcp_close(&callers[i].socket);
}

exit_status handshake_accept(const placement *p, int *sockets) {
  tcp_address address;
  if (!tcp_resolve(p->host, p->port, &address)) return STATUS_FAILED;
  int64_t deadline = tcp_deadline(p->timeout_ms);
  int listener = tcp_listen(&address);
  while (listener < 0 && errno == EADDRINUSE && tcp_left(deadline) > 0) {
    pause_briefly();
    listener = tcp_listen(&address);
  }
  if (listener < 0) {
    log_error("rank 0 cannot listen at %s port %d: %s; SLUICE_RENDEZVOUS sets another address",
              p->host, p->port, strerror(errno));
    return STATUS_FAILED;
  }
  accept_until(tcp_deadline(p->timeout_ms), listener, p, sockets);
  tcp_close(&listener);
  return STATUS_DONE;
}

/* ---- The other ranks ---- */

/* Calls once. Returns null if rank 0 of this job answered, and otherwise what happened. */
static const char *call(const placement *p, const tcp_address *address, int64_t deadline,
                        int *socket, answer *a) {
  hello h = {.job = p->job, .rank = p->rank, .ranks = p->ranks};
  memcpy(h.magic, HELLO, sizeof HELLO);
  *socket = tcp_connect(address, tcp_left(deadline));
  if (*socket < 0) return strerror(errno);
  if (!tcp_send(*socket, &h, sizeof h, tcp_left(deadline)) ||
      !tcp_receive(*socket, a, sizeof *a, tcp_left(deadline)) ||
      memcmp(a->magic, ANSWER, sizeof ANSWER) != 0) {
    return "another program listens there";
  }
  return a->decision == OTHER_JOB ? "another job listens there" : NULL;
}

exit_status handshake_connect(const placement *p, int *socket) {
  tcp_address address;
  if (!tcp_resolve(p->host, p->port, &address)) return STATUS_FAILED;
  int64_t deadline = tcp_deadline(p->timeout_ms);
  answer a = {0};
  /* Each call has a second of its own, so that the last one still tells the true cause. */
  for (const char *cause; (cause = call(p, &address, deadline + 1000, socket, &a)) != NULL;) {
    tcp_close(socket);
    if (tcp_left(deadline) == 0) {
      log_error("rank 0 did not come to %s port %d within %d s: %s", p->host, p->port,
                p->timeout_ms / 1000, cause);
      return STATUS_FAILED;
    }
    pause_briefly();
  }
  if (a.decision == ACCEPTED) return STATUS_DONE;
  tcp_close(socket);
  if (a.decision == OTHER_SIZE) {
    log_error("rank %d was told of %d ranks, and rank 0 of %d", p->rank, p->ranks, a.ranks);
  } else {
    log_error("another process of this job is rank %d already", p->rank);
  }
  return STATUS_BAD_INPUT;
}
