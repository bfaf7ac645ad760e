/* What every sample needs, and your program already has: error checks, and ranks that each have a
 * GPU, a stream and a communicator. One thread drives them all. */
#ifndef SAMPLES_COMMON_H
#define SAMPLES_COMMON_H

#include <nccl.h>
#include <signal.h>
#include <sluice/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Prints an error and exits: with 1 for a failure, and with 2 for bad flags. */
#define FAIL(status, ...) \
  exit(((void)fprintf(stderr, "error: " __VA_ARGS__), (void)fputc('\n', stderr), (status)))

#define CHECK(library, call, cause)                                                    \
  do {                                                                                 \
    auto result_ = (call);                                                             \
    if (result_ != 0) FAIL(1, "%s: %s (%s:%d)", library, (cause), __FILE__, __LINE__); \
  } while (0)
#define CHECK_CUDA(call) CHECK("CUDA", call, cudaGetErrorString(result_))
#define CHECK_NCCL(call) CHECK("NCCL", call, ncclGetErrorString(result_))
#define CHECK_SLUICE(call) CHECK("Sluice", call, sl_last_error())
#define CHECK_OUTPUT() \
  (fflush(stdout) == 0 && !ferror(stdout) ? (void)0 : FAIL(1, "cannot write to standard output"))

enum { LOOPBACK_RANKS = 4 };

/* The ranks of this process. */
typedef struct {
  int ranks;
  bool loopback; /* they share one GPU, and have no communicators */
  int sharers;   /* ranks on each GPU, for sl_make_plan and sl_grid */
  int device[SL_MAX_RANKS];
  cudaStream_t stream[SL_MAX_RANKS];
  ncclComm_t comm[SL_MAX_RANKS];
  void **arrays; /* from device_array */
  size_t array_count;
} world;

/* Returns the value of --ranks, or 0 without it. From here on a failed write raises no signal. */
static inline int parse_ranks(int argc, char **argv, const char *name) {
  (void)signal(SIGPIPE, SIG_IGN), (void)signal(SIGXFSZ, SIG_IGN);
  long ranks = 0;
  for (int i = 1; i < argc; i++) {
    const char *value = "";
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
      printf("usage: %s [--ranks N]\nRuns on N GPUs (default: all), and checks the result.\n",
             name);
      CHECK_OUTPUT();
      exit(0);
    } else if (strncmp(argv[i], "--ranks=", strlen("--ranks=")) == 0) {
      value = argv[i] + strlen("--ranks=");
    } else if (strcmp(argv[i], "--ranks") != 0) {
      FAIL(2, "%s: unknown flag; the flags are --ranks N and --help", argv[i]);
    } else if (i + 1 < argc) {
      value = argv[++i];
    }
    char *end = NULL;
    ranks = strtol(value, &end, 10);
    if (*end != '\0' || ranks < 1 || ranks > SL_MAX_RANKS)
      FAIL(2, "--ranks: give a whole number from 1 to %d", SL_MAX_RANKS);
  }
  return (int)ranks;
}

static inline int count_gpus(void) {
  int gpus = 0;
  CHECK_CUDA(cudaGetDeviceCount(&gpus));
  return gpus < SL_MAX_RANKS ? gpus : SL_MAX_RANKS;
}

/* Makes the rank's GPU the current device. */
static inline void use_rank(const world *w, int rank) {
  CHECK_CUDA(cudaSetDevice(w->device[rank]));
}

/* Puts a rank on each of the first `ranks` GPUs. 0 takes every GPU, or loopback if there is one. */
static inline world world_open(int ranks) {
  world w = {};
  int gpus = count_gpus();
  if (ranks > gpus) FAIL(1, "--ranks: each rank needs a GPU, and this machine has %d", gpus);
  w.loopback = ranks == 0 && gpus == 1;
  w.ranks = w.loopback ? LOOPBACK_RANKS : ranks != 0 ? ranks : gpus;
  w.sharers = w.loopback ? w.ranks : 1;
  for (int r = 0; r < w.ranks; r++) {
    w.device[r] = w.loopback ? 0 : r;
    use_rank(&w, r);
    CHECK_CUDA(cudaStreamCreateWithFlags(&w.stream[r], cudaStreamNonBlocking));
  }
  if (!w.loopback) CHECK_NCCL(ncclCommInitAll(w.comm, w.ranks, w.device));
  return w;
}

/* CUDA loads a kernel at its first launch, and cannot do so behind one that waits for a peer.
 * This loads it now, on the current device, as sl_make_plan and sl_grid also do. */
static inline void load_kernel(const void *kernel) {
  cudaFuncAttributes attributes;
  CHECK_CUDA(cudaFuncGetAttributes(&attributes, kernel));
}

/* Copies between the host and a rank's GPU, in either direction, and waits for the copy. */
static inline void copy(const world *w, int rank, void *to, const void *from, size_t bytes) {
  use_rank(w, rank);
  CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, w->stream[rank]));
  CHECK_CUDA(cudaStreamSynchronize(w->stream[rank]));
}

/* Memory on a rank's GPU with a copy of `from`, or zeros if that is null. world_close frees it. */
static inline void *device_array(world *w, int rank, const void *from, size_t bytes) {
  void *array = NULL;
  use_rank(w, rank);
  CHECK_CUDA(cudaMalloc(&array, bytes));
  CHECK_CUDA(cudaMemsetAsync(array, 0, bytes, w->stream[rank]));
  if (from != NULL) copy(w, rank, array, from, bytes);
  void **arrays = (void **)realloc((void *)w->arrays, (w->array_count + 1) * sizeof array);
  if (arrays == NULL) FAIL(1, "the host is out of memory");
  w->arrays = arrays;
  return arrays[w->array_count++] = array;
}

/* Waits for every rank's stream. */
static inline void world_wait(const world *w) {
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    cudaError_t result = cudaStreamSynchronize(w->stream[r]);
    if (result != cudaSuccess) FAIL(1, "rank %d's work failed: %s", r, cudaGetErrorString(result));
  }
}

/* Call sl_destroy first: a communicator must outlive its channels. */
static inline void world_close(world *w) {
  for (size_t i = 0; i < w->array_count; i++) CHECK_CUDA(cudaFree(w->arrays[i]));
  free((void *)w->arrays);
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    if (!w->loopback) CHECK_NCCL(ncclCommDestroy(w->comm[r]));
    CHECK_CUDA(cudaStreamDestroy(w->stream[r]));
  }
  CHECK_OUTPUT();
}

/* How the ranks reach each other, for a report. */
static inline const char *link_name(const world *w, const sl_owner *owner) {
  return w->loopback ? "loopback" : owner->multicast ? "multicast" : "unicast";
}

#endif
