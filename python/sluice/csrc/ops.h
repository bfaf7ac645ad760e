/* The C interface that PyTorch and JAX share. _native.py mirrors it. It checks no shape: the
 * frameworks' functions do.
 *
 * A function that returns int gives an sl_status, and sluice_error then names the cause. Each makes
 * its group's GPU current for as long as it runs. One thread at a time may use a group. */
#ifndef PYTHON_SLUICE_CSRC_OPS_H
#define PYTHON_SLUICE_CSRC_OPS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's share of a channel, or of an MoE buffer. */
typedef struct sluice_group sluice_group;

typedef enum sluice_op {
  SLUICE_ALL_REDUCE,     /* x                    -> sum */
  SLUICE_ROUTE,          /* x, weights           -> sum, telemetry */
  SLUICE_ROUTE_GRADIENT, /* x, weights, upstream -> gradient */
  SLUICE_NORM,           /* x, residual, gain    -> norm, residual */
  SLUICE_MERGE,          /* output, lse          -> output, lse */
  SLUICE_DISPATCH,       /* x, weights, ids      -> rows, scales, counts, ids, weights */
  SLUICE_COMBINE,        /* results              -> sum */
  SLUICE_OPS
} sluice_op;

enum { SLUICE_INPUTS = 3, SLUICE_OUTPUTS = 5 };

/* A dense array. One of no bytes is absent. */
typedef struct sluice_buffer {
  void *data;
  uint64_t bytes;
} sluice_buffer;

typedef struct sluice_call {
  sluice_buffer in[SLUICE_INPUTS], out[SLUICE_OUTPUTS];
  void *stream;
  int32_t on_host; /* the buffers are host memory: the call stages them, and waits */
  uint32_t tag;
  int32_t op;   /* a sluice_op */
  int32_t type; /* SL_F32, SL_F16 or SL_BF16 */
  uint32_t tokens, heads, width;
  int32_t policy, mean;
  float limit, epsilon;
  int32_t gain_is_f32, gain_plus_one;
  int32_t base, scatters;
  int32_t ids_are_64_bit;
} sluice_call;

typedef struct sluice_moe_shape {
  uint32_t max_tokens, hidden, experts, top_k;
  int32_t type, expert_major;
  int32_t format;                                                /* an sl_format, or -1 for none */
  uint32_t first_expert, local_experts, scale_rows, scale_words; /* sluice_open_moe sets these */
} sluice_moe_shape;

/* For a new thread, which would otherwise leave a context on GPU 0. */
int sluice_use_device(int device);

/* A communicator of the package's own. An id has 128 bytes. Connecting is collective. */
int sluice_make_id(void *id);
int sluice_connect(const void *id, int rank, int ranks, int device, void **comm);
int sluice_disconnect(void *comm);

/* Collective. The communicator must outlive the group. */
int sluice_open(void *comm, uint32_t timeout_ms, sluice_group **group);
int sluice_open_moe(void *comm, uint32_t timeout_ms, sluice_moe_shape *shape, sluice_group **group);

/* As sl_pointers_create, for copies of sluice_memory_bytes each. */
int sluice_memory_bytes(int ranks, uint64_t *bytes);
int sluice_open_pointers(int rank, int ranks, int device, void *const *copies, void *multicast,
                         uint64_t bytes, uint32_t timeout_ms, sluice_group **group);

void sluice_describe(const sluice_group *group, int *rank, int *ranks, int *device);

/* Queues a call on its stream, behind the group's earlier calls. Collective. It fails if a call
 * that has finished had a fault. */
int sluice_run(sluice_group *group, const sluice_call *call);

/* The first fault of the calls that have finished. */
int sluice_check(sluice_group *group);

/* The ids that were no expert's, in the dispatches that have finished. */
int sluice_invalid_ids(sluice_group *group, uint64_t *count);

/* Ends the group's waits. Any thread may call it. */
void sluice_abort(sluice_group *group);

/* Waits for the GPU, and gives any fault that no call has given. */
int sluice_finish(sluice_group *group);

int sluice_close(sluice_group *group);

/* The cause of this thread's latest failure. */
const char *sluice_error(void);

#ifdef __cplusplus
}
#endif

#endif
