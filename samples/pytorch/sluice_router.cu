/* The ingress router and its gradient, behind the C interface of sluice_router.h. */
#include "sluice_router.h"

#include <sluice/nccl.h>
#include <sluice/sluice.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- The kernels ---- */

typedef struct {
  sl_channel channel;
  sl_router router;
  const void *in, *upstream;
  void *out;
  sl_u64 count;
  sl_algorithm algorithm;
} work;

SL_DEVICE void scan(work w, sl_type type) {
  sl_route_scan(w.channel, w.router, w.in, w.count, type, SL_SENTINEL);
}

SL_DEVICE void forward(work w, sl_type type) {
  sl_route(w.channel, w.router, w.in, w.out, w.count, type, w.algorithm, SL_SENTINEL);
}

SL_DEVICE void backward(work w, sl_type type) {
  sl_route_gradient(w.channel, w.router, w.in, w.upstream, w.out, w.count, type, w.algorithm,
                    SL_SENTINEL);
}

static __global__ void scan_f32(work w) { scan(w, SL_F32); }
static __global__ void scan_f16(work w) { scan(w, SL_F16); }
static __global__ void scan_bf16(work w) { scan(w, SL_BF16); }
static __global__ void forward_f32(work w) { forward(w, SL_F32); }
static __global__ void forward_f16(work w) { forward(w, SL_F16); }
static __global__ void forward_bf16(work w) { forward(w, SL_BF16); }
static __global__ void backward_f32(work w) { backward(w, SL_F32); }
static __global__ void backward_f16(work w) { backward(w, SL_F16); }
static __global__ void backward_bf16(work w) { backward(w, SL_BF16); }

enum { SCAN, FORWARD, BACKWARD, PASSES };
enum { TYPES = 3, THREADS = 128 };

static void (*const kernels[PASSES][TYPES])(work) = {{scan_f32, scan_f16, scan_bf16},
                                                     {forward_f32, forward_f16, forward_bf16},
                                                     {backward_f32, backward_f16, backward_bf16}};

/* ---- Errors ---- */

static thread_local char message[1024];

#define FAIL(status, ...) ((void)snprintf(message, sizeof message, __VA_ARGS__), (status))

static int from_kit(sl_status status) {
  return status == SL_OK ? SL_OK : FAIL(status, "%s", sl_last_error());
}

static int from_cuda(cudaError_t result, const char *purpose) {
  if (result == cudaSuccess) return SL_OK;
  (void)cudaGetLastError(); /* or the framework would report it again, as its own */
  return FAIL(SL_CUDA_ERROR, "CUDA could not %s: %s", purpose, cudaGetErrorString(result));
}

#define TRY(step)                         \
  do {                                    \
    int outcome = (step);                 \
    if (outcome != SL_OK) return outcome; \
  } while (0)

const char *sluice_router_error(void) { return message; }

/* ---- Opening and closing ---- */

struct sluice_router {
  sl_owner owner;
  int device;
  unsigned resident[PASSES][TYPES]; /* each kernel's most blocks */
  sl_ranks *clean;
  cudaEvent_t latest; /* follows the latest call */
};

static int check_device(const sluice_router *router) {
  int device = 0;
  TRY(from_cuda(cudaGetDevice(&device), "find the current device"));
  if (device == router->device) return SL_OK;
  return FAIL(SL_INVALID, "the communicator is on GPU %d, and the current one is %d",
              router->device, device);
}

/* Also loads every kernel, which CUDA cannot do behind one that is waiting for a peer. */
static int equip(sluice_router *router, ncclComm_t comm) {
  if (ncclCommCuDevice(comm, &router->device) != ncclSuccess) {
    return FAIL(SL_NCCL_ERROR, "NCCL could not tell the communicator's device");
  }
  TRY(check_device(router));
  TRY(from_cuda(cudaMalloc((void **)&router->clean, sizeof(sl_ranks)),
                "allocate the set of ranks"));
  TRY(from_cuda(cudaEventCreateWithFlags(&router->latest, cudaEventDisableTiming),
                "make an event"));
  for (int pass = 0; pass < PASSES; pass++) {
    for (int type = 0; type < TYPES; type++) {
      TRY(from_kit(sl_grid((const void *)kernels[pass][type], THREADS, 0, UINT32_MAX, 1,
                           &router->resident[pass][type])));
    }
  }
  return SL_OK;
}

static sl_status release(sluice_router *router) {
  sl_status status = sl_destroy(&router->owner);
  (void)cudaFree(router->clean);
  if (router->latest != NULL) (void)cudaEventDestroy(router->latest);
  free(router);
  return status;
}

int sluice_router_open(void *comm, uint32_t lanes, uint32_t timeout_ms, sluice_router **router) {
  if (router == NULL) return FAIL(SL_INVALID, "there is no place for the router");
  *router = NULL;
  sluice_router *made = (sluice_router *)calloc(1, sizeof *made);
  if (made == NULL) return FAIL(SL_UNSUPPORTED, "the host is out of memory");
  sl_config config = {};
  config.lanes = lanes;
  config.timeout_ms = timeout_ms;

  int status = from_kit(sl_nccl_create((ncclComm_t)comm, &config, &made->owner));
  if (status == SL_OK) status = equip(made, (ncclComm_t)comm);
  if (status == SL_OK) {
    *router = made;
  } else {
    (void)release(made);
  }
  return status;
}

int sluice_router_close(sluice_router *router) {
  return router == NULL ? SL_OK : from_kit(release(router));
}

/* ---- Calls ---- */

/* sluice_binding.py reads an sl_telemetry as an array of 64-bit counters. */
static_assert(offsetof(sl_telemetry, values) == 0 && offsetof(sl_telemetry, dropped) == 8 &&
              offsetof(sl_telemetry, overflowed) == 16 && offsetof(sl_telemetry, faulted) == 24 &&
              offsetof(sl_telemetry, bad_per_rank) == 32 && sizeof(sl_telemetry) == 32 + 8 * 128);

float sluice_router_default_limit(int32_t type) { return sl_router_defaults((sl_type)type).limit; }

static int check_call(const sluice_router_call *call, int pass) {
  if (call->type < 0 || call->type >= TYPES) {
    return FAIL(SL_INVALID, "the type is %d: use SL_F32, SL_F16 or SL_BF16", call->type);
  }
  if (call->policy < SL_DROP_VALUE || call->policy > SL_DROP_ALL) {
    return FAIL(SL_INVALID, "the policy is %d, which is no sl_policy", call->policy);
  }
  if (!(call->limit >= 0)) {
    return FAIL(SL_INVALID, "the limit must be 0 or more, not %g", (double)call->limit);
  }
  if (pass == FORWARD && call->telemetry == NULL) return FAIL(SL_INVALID, "the telemetry is null");
  bool missing = call->in == NULL || call->out == NULL || (pass == BACKWARD && !call->upstream);
  return missing && call->count != 0 ? FAIL(SL_INVALID, "a buffer is null") : SL_OK;
}

static int check_stream(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TRY(from_cuda(cudaStreamIsCapturing(stream, &capture), "query the stream"));
  if (capture == cudaStreamCaptureStatusNone) return SL_OK;
  return FAIL(SL_INVALID,
              "the stream is capturing a graph, whose replays this router cannot order");
}

static int launch(const sluice_router *router, int pass, int type, work w, cudaStream_t stream) {
  sl_u64 packs = sl_packs(w.count, (sl_type)type);
  if (pass != SCAN && packs > w.channel.lanes) packs = w.channel.lanes;
  sl_u64 wanted = packs == 0 ? 1 : (packs - 1) / THREADS + 1;
  unsigned most = router->resident[pass][type], blocks = wanted < most ? (unsigned)wanted : most;
  void *arguments[] = {&w};
  return from_cuda(cudaLaunchKernel((const void *)kernels[pass][type], dim3(blocks), dim3(THREADS),
                                    arguments, 0, stream),
                   "launch a kernel");
}

static int queue(sluice_router *router, const sluice_router_call *call, int pass) {
  if (router == NULL || call == NULL) return FAIL(SL_INVALID, "the router or the call is null");
  cudaStream_t stream = (cudaStream_t)call->stream;
  TRY(check_call(call, pass));
  TRY(check_device(router));
  TRY(check_stream(stream));
  TRY(from_kit(sl_check(&router->owner, NULL)));

  sl_type type = (sl_type)call->type;
  sl_choice choice = sl_choose(&router->owner, call->count * (sl_u64)sl_type_bytes(type));
  work w = {router->owner.channel, sl_router_defaults(type), call->in, call->upstream, call->out,
            call->count,           choice.algorithm};
  w.router.policy = (sl_policy)call->policy;
  w.router.mean = call->mean != 0;
  w.router.limit = call->limit;
  w.router.weights = call->weights;
  w.router.clean = router->clean;

  /* Two launches must never use the channel's lanes at once, whichever streams they are on. */
  TRY(from_cuda(cudaStreamWaitEvent(stream, router->latest, 0), "order the call"));
  if (pass == FORWARD) {
    w.router.telemetry = (sl_telemetry *)call->telemetry;
    TRY(from_cuda(cudaMemsetAsync(call->telemetry, 0, sizeof(sl_telemetry), stream),
                  "clear the telemetry"));
  }
  if (call->policy == SL_DROP_RANK || call->policy == SL_DROP_ALL) {
    TRY(launch(router, SCAN, type, w, stream));
  }
  TRY(launch(router, pass, type, w, stream));
  return from_cuda(cudaEventRecord(router->latest, stream), "mark the call's end");
}

int sluice_router_forward(sluice_router *router, const sluice_router_call *call) {
  return queue(router, call, FORWARD);
}

int sluice_router_backward(sluice_router *router, const sluice_router_call *call) {
  return queue(router, call, BACKWARD);
}

int sluice_router_wait(sluice_router *router) {
  if (router == NULL) return FAIL(SL_INVALID, "the router is null");
  TRY(from_cuda(cudaEventSynchronize(router->latest), "finish the router's calls"));
  return from_kit(sl_check(&router->owner, NULL));
}
