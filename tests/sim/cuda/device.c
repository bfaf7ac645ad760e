/* The CUDA runtime: errors, devices, streams and events. */
#include <stdlib.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/cuda/graph.h"
#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/memory/store_buffer.h"

struct CUevent_st {
  Mark mark;
  Graph *graph; /* if it was last recorded during a capture */
  int node;
  bool timed;
  uint64_t *time; /* of its last record; never freed, since a stream may yet write it */
};

typedef struct {
  Work work;
  uint64_t *time;
} Stamp;

static _Thread_local cudaError_t last_error;

static const struct {
  cudaError_t error;
  const char *name, *text;
} errors[] = {
    {cudaSuccess, "cudaSuccess", "no error"},
    {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
    {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
    {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration",
     "invalid launch configuration"},
    {cudaErrorInvalidDeviceFunction, "cudaErrorInvalidDeviceFunction", "invalid device function"},
    {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {cudaErrorInvalidPtx, "cudaErrorInvalidPtx", "a PTX JIT compilation failed"},
    {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {cudaErrorSymbolNotFound, "cudaErrorSymbolNotFound", "named symbol not found"},
    {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
    {cudaErrorLaunchFailure, "cudaErrorLaunchFailure", "unspecified launch failure"},
    {cudaErrorPeerAccessUnsupported, "cudaErrorPeerAccessUnsupported",
     "peer access is not supported between these two devices"},
    {cudaErrorPeerAccessAlreadyEnabled, "cudaErrorPeerAccessAlreadyEnabled",
     "peer access is already enabled"},
    {cudaErrorPeerAccessNotEnabled, "cudaErrorPeerAccessNotEnabled",
     "peer access has not been enabled"},
    {cudaErrorInvalidClusterSize, "cudaErrorInvalidClusterSize",
     "a kernel launch error has occurred due to cluster misconfiguration"},
    {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
};

static size_t error_index(cudaError_t error) {
  size_t i = 0;
  while (i + 1 < COUNT_OF(errors) && errors[i].error != error) i++;
  return i;
}

cudaError_t cuda_fail(cudaError_t error) { return last_error = error; }

EXPORT const char *cudaGetErrorName(cudaError_t error) { return errors[error_index(error)].name; }
EXPORT const char *cudaGetErrorString(cudaError_t error) { return errors[error_index(error)].text; }
EXPORT cudaError_t cudaPeekAtLastError(void) { return last_error; }

EXPORT cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

/* ---- Devices ---- */

static cudaError_t health_of(int gpu) {
  return gpu_is_dead(gpu) ? cuda_fail(cudaErrorLaunchFailure) : cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceCount(int *count) {
  *count = 0;
  ENTER_CUDA;
  *count = (int)options()->gpus;
  return cudaSuccess;
}

EXPORT cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

EXPORT cudaError_t cudaDriverGetVersion(int *driverVersion) {
  return cudaRuntimeGetVersion(driverVersion);
}

EXPORT cudaError_t cudaGetDevice(int *device) {
  ENTER_CUDA;
  *device = current_gpu;
  return cudaSuccess;
}

EXPORT cudaError_t cudaSetDevice(int device) {
  ENTER_CUDA;
  if (!gpu_exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  current_gpu = device;
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
  ENTER_CUDA;
  if (!gpu_exists(device) || !gpu_exists(peerDevice)) return cuda_fail(cudaErrorInvalidDevice);
  *canAccessPeer = device != peerDevice && node_of(device) == node_of(peerDevice);
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
  ENTER_CUDA;
  if (flags != 0) return cuda_fail(cudaErrorInvalidValue);
  if (!gpu_exists(peerDevice) || peerDevice == current_gpu)
    return cuda_fail(cudaErrorInvalidDevice);
  if (node_of(peerDevice) != node_of(current_gpu)) return cuda_fail(cudaErrorPeerAccessUnsupported);
  bool before = memory_set_peer_access(current_gpu, peerDevice, true);
  return before ? cuda_fail(cudaErrorPeerAccessAlreadyEnabled) : cudaSuccess;
}

EXPORT cudaError_t cudaDeviceDisablePeerAccess(int peerDevice) {
  ENTER_CUDA;
  if (!gpu_exists(peerDevice)) return cuda_fail(cudaErrorInvalidDevice);
  bool before = memory_set_peer_access(current_gpu, peerDevice, false);
  return before ? cudaSuccess : cuda_fail(cudaErrorPeerAccessNotEnabled);
}

/* It ends the GPU's allocations, variables and peer access. Its streams and events stay usable. */
EXPORT cudaError_t cudaDeviceReset(void) {
  ENTER_CUDA;
  int gpu = current_gpu;
  host_wait(gpu_is_idle, &gpu, __func__);
  store_buffer_land_all();
  memory_free_all(gpu, "cudaMalloc");
  memory_free_all(gpu, device_variable);
  for (int peer = 0; gpu_exists(peer); peer++) {
    memory_set_peer_access(gpu, peer, false);
    memory_set_peer_access(peer, gpu, false);
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceSynchronize(void) {
  ENTER_CUDA;
  int gpu = current_gpu;
  host_wait(gpu_is_idle, &gpu, __func__);
  return health_of(gpu);
}

/* ---- Streams ---- */

static cudaError_t wait_for_mark(Mark mark, const char *call) {
  host_wait(mark_reached, &mark, call);
  return mark.stream == NULL ? cudaSuccess : health_of(mark.stream->gpu);
}

cudaError_t wait_for_stream(Stream *stream, const char *call) {
  return wait_for_mark(stream_mark(stream), call);
}

static cudaError_t query(Mark mark) {
  host_poll();
  return mark_reached(&mark) ? wait_for_mark(mark, "a query") : cudaErrorNotReady;
}

EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  ENTER_CUDA;
  *pStream = stream_create(current_gpu, !(flags & cudaStreamNonBlocking));
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  ENTER_CUDA;
  if (stream_of(stream, current_gpu) != stream) return cuda_fail(cudaErrorInvalidResourceHandle);
  stream->destroyed = true;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ENTER_CUDA;
  return wait_for_stream(stream_of(stream, current_gpu), __func__);
}

EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  ENTER_CUDA;
  return query(stream_mark(stream_of(stream, current_gpu)));
}

/* ---- Events. The time that they tell is virtual. ---- */

EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  ENTER_CUDA;
  *event = allocate(sizeof **event);
  (*event)->timed = !(flags & cudaEventDisableTiming);
  return cudaSuccess;
}

EXPORT cudaError_t cudaEventCreate(cudaEvent_t *event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

static bool advance_stamp(Work *work) {
  *((Stamp *)work)->time = machine.now;
  return true;
}

EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ENTER_CUDA;
  Stream *queue = stream_of(stream, current_gpu);
  event->graph = queue->capture;
  event->time = NULL;
  if (event->graph == NULL && event->timed) {
    Stamp *stamp = work_create(advance_stamp, sizeof *stamp);
    event->time = stamp->time = allocate(sizeof *stamp->time);
    stream_submit(queue, &stamp->work);
  }
  if (event->graph != NULL) {
    event->node = graph_add_work(queue, NULL);
  } else {
    event->mark = stream_mark(queue);
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ENTER_CUDA;
  return wait_for_mark(event->mark, __func__);
}

EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  ENTER_CUDA;
  return query(event->mark);
}

EXPORT cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  ENTER_CUDA;
  if (start->time == NULL || end->time == NULL ||
      start->mark.stream->gpu != end->mark.stream->gpu) {
    return cuda_fail(cudaErrorInvalidResourceHandle);
  }
  if (!mark_reached(&start->mark) || !mark_reached(&end->mark)) return cudaErrorNotReady;
  *ms = (float)(int64_t)(*end->time - *start->time) / 1e6F;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  (void)flags;
  ENTER_CUDA;
  Stream *queue = stream_of(stream, current_gpu);
  if (event->graph != NULL) {
    graph_add_wait(queue, event->graph, event->node);
  } else if (queue->capture != NULL) {
    stop("a capturing stream waits for an event from outside its capture");
  } else {
    stream_submit_wait(queue, event->mark);
  }
  return cudaSuccess;
}
