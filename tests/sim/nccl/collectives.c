/* NCCL: all-gather and all-reduce, which hold up each rank's stream until every rank's has reached
 * them. They run no kernel. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/nccl/api.h"
#include "tests/sim/ptx/floats.h"
#include "tests/sim/words.h"

typedef struct Collective Collective;

struct Collective {
  Work work;
  const char *call;
  void (*exchange)(Collective *const *parts, int count); /* given every rank's */
  Comm *comm;
  uint64_t from, to, bytes;
  Type type; /* of a reduction */
  ncclRedOp_t operation;
  bool done;
};

static void gather(Collective *const *parts, int count) {
  uint64_t bytes = parts[0]->bytes;
  for (int rank = 0; rank < count; rank++) {
    char *to = memory_for_host(parts[rank]->to, bytes * (uint64_t)count, parts[0]->call);
    for (int source = 0; source < count; source++, to += bytes) {
      memmove(to, memory_for_host(parts[source]->from, bytes, parts[0]->call), bytes);
    }
  }
}

static uint64_t combine(uint64_t a, uint64_t b, Type type, ncclRedOp_t operation) {
  bool integer = type.kind == KIND_SIGNED || type.kind == KIND_UNSIGNED;
  if (operation == ncclSum) return integer ? a + b : float_add(a, b, type, false);
  if (integer) return (ordinal(a, type) < ordinal(b, type)) == (operation == ncclMin) ? a : b;
  double x = float_value(a, type, false), y = float_value(b, type, false);
  return float_bits(operation == ncclMin ? fmin(x, y) : fmax(x, y), type, false);
}

/* Combines in rank order, and rounds to the element's type at every step. */
static void reduce(Collective *const *parts, int count) {
  Type type = parts[0]->type;
  size_t bytes = parts[0]->bytes, step = type.bits / 8;
  char *total = allocate(bytes);
  memcpy(total, memory_for_host(parts[0]->from, bytes, parts[0]->call), bytes);
  for (int rank = 1; rank < count; rank++) {
    const char *from = memory_for_host(parts[rank]->from, bytes, parts[0]->call);
    for (size_t at = 0; at < bytes; at += step) {
      uint64_t a = read_word(total + at, step), b = read_word(from + at, step);
      uint64_t both = combine(a, b, type, parts[0]->operation);
      copy_word(total + at, &both, step);
    }
  }
  for (int rank = 0; rank < count; rank++) {
    memcpy(memory_for_host(parts[rank]->to, bytes, parts[0]->call), total, bytes);
  }
  free(total);
}

static void require_alike(const Collective *first, const Collective *other, int rank) {
  if (other->exchange != first->exchange) {
    stop("rank 0 called %s while rank %d called %s", first->call, rank, other->call);
  }
  if (other->bytes != first->bytes) stop("%s: ranks 0 and %d differ in size", first->call, rank);
  if (other->operation != first->operation) {
    stop("%s: ranks 0 and %d differ in operation", first->call, rank);
  }
  if (other->type.kind != first->type.kind || other->type.bits != first->type.bits) {
    stop("%s: ranks 0 and %d differ in type", first->call, rank);
  }
}

static bool advance_collective(Work *work) {
  Collective *own = (Collective *)work, *parts[MAX_GPUS] = {own};
  if (own->comm->revoked) return true;
  if (own->done || own->comm->collective != NULL) return own->done;
  nccl_check(own->comm, own->call);
  own->comm->collective = work;
  const World *world = own->comm->world;
  for (int rank = 0; rank < world->size; rank++) {
    parts[rank] = (Collective *)world->members[rank]->collective;
    if (parts[rank] == NULL) return false;
    require_alike(parts[0], parts[rank], rank);
  }
  if (own->bytes != 0) own->exchange(parts, world->size);
  for (int rank = 0; rank < world->size; rank++) {
    parts[rank]->done = true;
    world->members[rank]->collective = NULL;
  }
  return true;
}

static ncclResult_t submit(Collective part, cudaStream_t stream) {
  Comm *comm = part.comm;
  nccl_check(comm, part.call);
  if (comm->revoked) return ncclInvalidUsage;
  if (nccl_readiness(comm) != ncclSuccess) return nccl_readiness(comm);
  Stream *queue = stream_of(stream, comm->gpu);
  if (queue->gpu != comm->gpu) stop("%s on a stream of another GPU", part.call);
  Collective *queued = work_create(advance_collective, sizeof *queued);
  part.work = queued->work;
  *queued = part;
  comm->queued += queue->capture == NULL;
  comm->queuer = pthread_self();
  stream_submit(queue, &queued->work);
  return nccl_submit((Task){.call = part.call, .comm = comm});
}

static uint8_t size_of(ncclDataType_t type) {
  if (type == ncclInt64 || type == ncclUint64 || type == ncclFloat64) return 8;
  if (type == ncclInt32 || type == ncclUint32 || type == ncclFloat32) return 4;
  return type == ncclFloat16 || type == ncclBfloat16 ? 2 : 1;
}

static Kind kind_of(ncclDataType_t type) {
  if (type == ncclFloat16 || type == ncclFloat32 || type == ncclFloat64) return KIND_FLOAT;
  if (type == ncclBfloat16) return KIND_BFLOAT;
  if (type == ncclInt8 || type == ncclInt32 || type == ncclInt64) return KIND_SIGNED;
  return type <= ncclUint64 ? KIND_UNSIGNED : KIND_NONE;
}

EXPORT ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                                  ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  ENTER;
  return submit((Collective){.call = __func__,
                             .exchange = gather,
                             .comm = comm,
                             .from = (uintptr_t)sendbuff,
                             .to = (uintptr_t)recvbuff,
                             .bytes = sendcount * size_of(datatype)},
                stream);
}

EXPORT ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                                  ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                  cudaStream_t stream) {
  ENTER;
  if (op != ncclSum && op != ncclMax && op != ncclMin) {
    stop("ncclAllReduce: only ncclSum, ncclMax and ncclMin are simulated");
  }
  Type type = {(uint8_t)kind_of(datatype), (uint8_t)(8 * size_of(datatype)), 1};
  if (type.kind == KIND_NONE) stop("ncclAllReduce: type %d is not simulated", (int)datatype);
  return submit((Collective){.call = __func__,
                             .exchange = reduce,
                             .comm = comm,
                             .from = (uintptr_t)sendbuff,
                             .to = (uintptr_t)recvbuff,
                             .bytes = count * size_of(datatype),
                             .type = type,
                             .operation = op},
                stream);
}
