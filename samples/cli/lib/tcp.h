/* TCP in which every wait has an end. Sockets do not block, and a failure leaves its cause in
 * errno, which is ETIMEDOUT if the time ran out. */
#ifndef SAMPLES_CLI_LIB_TCP_H
#define SAMPLES_CLI_LIB_TCP_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

typedef struct {
  struct sockaddr_storage bytes;
  socklen_t length;
} tcp_address;

/* The moment that is `ms` from now, and the milliseconds that are left until one, at least 0. */
int64_t tcp_deadline(int ms);
int tcp_left(int64_t deadline);

/* Whether any event came before the deadline. A process that cannot poll can neither wait for its
 * peers nor tell them why, so if poll fails this logs the cause and exits. */
bool tcp_poll(struct pollfd *events, int count, int64_t deadline);

/* Takes the host's first IPv4 address, or else its first. Logs a failure. */
bool tcp_resolve(const char *host, int port, tcp_address *address);

/* Each returns a socket, or -1. */
int tcp_listen(const tcp_address *address);
int tcp_accept(int listener);
int tcp_connect(const tcp_address *address, int ms);

/* Each gives up once no byte has moved for `ms`. */
bool tcp_send(int socket, const void *data, size_t bytes, int ms);
bool tcp_receive(int socket, void *data, size_t bytes, int ms);

/* Closes the socket unless it is -1, and makes it -1. It keeps errno. */
void tcp_close(int *socket);

#endif
