/* The CUDA runtime: errors, devices, streams and events. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/cuda/graph.h"
#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/memory.h"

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

static bool exists(int device) { return device >= 0 && (uint64_t)device < options()->gpus; }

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
  if (!exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  current_gpu = device;
  return cudaSuccess;
}

static int attribute_value(enum cudaDeviceAttr attribute, int gpu) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return (int)reported_arch(gpu) / 10;
    case cudaDevAttrComputeCapabilityMinor:
      return 0;
    case cudaDevAttrMultiProcessorCount:
      return (int)options()->processors;
    case cudaDevAttrMaxThreadsPerBlock:
      return 1024;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return THREADS_PER_PROCESSOR;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return (int)SHARED_PER_BLOCK;
    case cudaDevAttrWarpSize:
      return WARP_SIZE;
    default:
      stop("cudaDeviceGetAttribute: attribute %d is not simulated", (int)attribute);
  }
}

EXPORT cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
  ENTER_CUDA;
  if (!exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  *value = attribute_value(attr, device);
  return cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  ENTER_CUDA;
  if (!exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  memset(prop, 0, sizeof *prop);
  snprintf(prop->name, sizeof prop->name, "Simulated GPU");
  prop->major = attribute_value(cudaDevAttrComputeCapabilityMajor, device);
  prop->multiProcessorCount = attribute_value(cudaDevAttrMultiProcessorCount, device);
  prop->maxThreadsPerBlock = attribute_value(cudaDevAttrMaxThreadsPerBlock, device);
  prop->maxThreadsPerMultiProcessor = THREADS_PER_PROCESSOR;
  prop->sharedMemPerBlock = SHARED_PER_BLOCK;
  prop->warpSize = WARP_SIZE;
  prop->totalGlobalMem = GPU_BYTES;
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
