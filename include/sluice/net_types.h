/* A network's configuration and handle, for host code and kernels. C11 or C++, with no need of
 * NCCL.
 *
 * A node is a run of consecutive ranks that reach each other by load and store, and all nodes are
 * the same size. A rail is the ranks that have the same place in their nodes. */
#ifndef SL_NET_TYPES_H
#define SL_NET_TYPES_H

#include "host/reasons.h"
#include "net/types.h"

#endif
