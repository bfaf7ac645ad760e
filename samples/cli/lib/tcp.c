#include "samples/cli/lib/tcp.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "samples/cli/lib/log_error.h"

enum { FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

int64_t tcp_deadline(int ms) {
  struct timespec now;
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000 + ms;
}

int tcp_left(int64_t deadline) {
  int64_t left = deadline - tcp_deadline(0);
  return left < 0 ? 0 : (int)left;
}

bool tcp_poll(struct pollfd *events, int count, int64_t deadline) {
  int ready = 0;
  do ready = poll(events, (nfds_t)count, tcp_left(deadline));
  while (ready < 0 && errno == EINTR);
  if (ready >= 0) return ready > 0;
  const char *remedy = errno == EINVAL ? "; raise the limit on open files (ulimit -n)" : "";
  log_error("poll failed: %s%s", strerror(errno), remedy);
  (void)fflush(stdout);
  _exit(STATUS_FAILED);
}

static bool await(int socket, short event, int ms) {
  struct pollfd wanted = {socket, event, 0};
  if (tcp_poll(&wanted, 1, tcp_deadline(ms))) return true;
  errno = ETIMEDOUT;
  return false;
}

bool tcp_resolve(const char *host, int port, tcp_address *address) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *all = NULL;
  char service[16];
  (void)snprintf(service, sizeof service, "%d", port);
  int result = getaddrinfo(host, service, &hints, &all);
  if (result != 0) return log_error("cannot find rank 0's host %s: %s", host, gai_strerror(result));
  const struct addrinfo *chosen = all;
  for (const struct addrinfo *next = all; chosen->ai_family != AF_INET && next != NULL;
       next = next->ai_next) {
    if (next->ai_family == AF_INET) chosen = next;
  }
  memcpy(&address->bytes, chosen->ai_addr, chosen->ai_addrlen);
  address->length = chosen->ai_addrlen;
  freeaddrinfo(all);
  return true;
}

static int with_option(int socket, int level, int option) {
  int on = 1;
  if (socket >= 0) (void)setsockopt(socket, level, option, &on, sizeof on);
  return socket;
}

static int make(const tcp_address *address) {
  return with_option(socket(address->bytes.ss_family, SOCK_STREAM | FLAGS, 0), SOL_SOCKET,
                     SO_REUSEADDR);
}

int tcp_listen(const tcp_address *address) {
  int made = make(address);
  if (made >= 0 && (bind(made, (const struct sockaddr *)&address->bytes, address->length) != 0 ||
                    listen(made, SOMAXCONN) != 0)) {
    tcp_close(&made);
  }
  return made;
}

int tcp_accept(int listener) {
  return with_option(accept4(listener, NULL, NULL, FLAGS), IPPROTO_TCP, TCP_NODELAY);
}

int tcp_connect(const tcp_address *address, int ms) {
  int made = with_option(make(address), IPPROTO_TCP, TCP_NODELAY), cause = 0;
  socklen_t bytes = sizeof cause;
  if (made < 0 || connect(made, (const struct sockaddr *)&address->bytes, address->length) == 0) {
    return made;
  }
  if (errno == EINPROGRESS && await(made, POLLOUT, ms) &&
      getsockopt(made, SOL_SOCKET, SO_ERROR, &cause, &bytes) == 0) {
    if (cause == 0) return made;
    errno = cause;
  }
  tcp_close(&made);
  return -1;
}

/* Sends `out`, or if that is null receives `in`. */
static bool move(int socket, const char *out, char *in, size_t bytes, int ms) {
  for (size_t done = 0; done < bytes;) {
    ssize_t moved = out != NULL ? send(socket, out + done, bytes - done, MSG_NOSIGNAL)
                                : recv(socket, in + done, bytes - done, 0);
    if (moved > 0) {
      done += (size_t)moved;
      continue;
    }
    if (moved == 0) errno = ECONNRESET;
    if (errno != EAGAIN && errno != EINTR) return false;
    if (!await(socket, out != NULL ? POLLOUT : POLLIN, ms)) return false;
  }
  return true;
}

bool tcp_send(int socket, const void *data, size_t bytes, int ms) {
  return move(socket, data, NULL, bytes, ms);
}

bool tcp_receive(int socket, void *data, size_t bytes, int ms) {
  return move(socket, NULL, data, bytes, ms);
}

void tcp_close(int *socket) {
  int cause = errno;
  if (*socket >= 0) (void)close(*socket);
  *socket = -1;
  errno = cause;
}
