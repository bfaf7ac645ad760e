/* What the host holds of a channel. Include host.h. */
#ifndef SL_HOST_OWNER_H
#define SL_HOST_OWNER_H

#include "config.h"

/* One rank's share of a channel's resources. It may be moved, but destroy only one copy. */
typedef struct sl_owner {
  sl_channel channel;
  sl_bool multicast;      /* whether sl_broadcast uses the switch */
  size_t symmetric_bytes; /* on this rank, before NCCL rounds it up to its pages */
  struct {
    sl_impl_kind kind;
    int device;
    sl_impl_mailbox *mailbox; /* the host's address of it */
    sl_u64 one_shot_bytes, two_shot_bytes;
    sl_impl_extent extent;
    int node, nodes; /* of a network, or an MoE buffer */
    void *slots;     /* what release needs in order to free them */
    sl_status (*release)(void *slots, sl_bool has_comm);
    sl_u64 seal;
  } impl;
} sl_owner;

/* Marks an owner that holds something. A creation that is given an impossible number of owners
 * cannot zero them, so sl_destroy must tell them from real ones. */
#define SL_IMPL_SEAL 0x9D3A51C7E86B24F1ULL

SL_IMPL_HOST void sl_impl_own(sl_owner *owner, void *slots, sl_status (*release)(void *, sl_bool)) {
  owner->impl.slots = slots;
  owner->impl.release = release;
  owner->impl.seal = SL_IMPL_SEAL;
}

/* The ranks that faults and waits are named by: an MoE buffer's span its nodes. */
SL_IMPL_HOST int sl_impl_named_ranks(const sl_owner *owner) {
  return owner->channel.ranks * (owner->impl.kind == SL_IMPL_MOE ? owner->impl.nodes : 1);
}

SL_IMPL_HOST int sl_impl_own_rank(const sl_owner *owner) {
  int node = owner->impl.kind == SL_IMPL_MOE ? owner->impl.node : 0;
  return node * owner->channel.ranks + owner->channel.rank;
}

/* Makes device current, and returns the one that was, for a second call to restore. */
SL_IMPL_HOST int sl_impl_switch_device(int device) {
  int before = device;
  (void)cudaGetDevice(&before);
  (void)cudaSetDevice(device);
  return before;
}

/* Copies, or with a null source fills, on a stream that waits for nobody's kernels. */
SL_IMPL_HOST sl_status sl_impl_copy_now(void *to, const void *from, int fill, size_t bytes,
                                        const char *purpose) {
  cudaStream_t stream = NULL;
  cudaError_t result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (result != cudaSuccess) return sl_impl_cuda(result, purpose);
  result = from == NULL ? cudaMemsetAsync(to, fill, bytes, stream)
                        : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  if (result == cudaSuccess) result = cudaStreamSynchronize(stream);
  (void)cudaStreamDestroy(stream);
  return sl_impl_cuda(result, purpose);
}

#endif
