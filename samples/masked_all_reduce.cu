/* A one-shot all-reduce that leaves NaN and infinities out of the sum, with a rank on each GPU.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/masked_all_reduce.cu -lnccl -o masked_all_reduce
 *   ./masked_all_reduce [--ranks N] */
#include <math.h>
#include <sluice/nccl.h>
#include <sluice/sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each thread sums one 16-byte pack over all ranks, in place, on a lane of its own. */
__global__ void masked_all_reduce(sl_channel channel, sl_pack *data) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_pack mine = data[i];
  sl_round round = sl_begin(channel, i, SL_SENTINEL);
  sl_broadcast(&round, sl_select(mine, sl_pack_zero(), SL_F32, sl_finite(mine, SL_F32)));
  sl_acc sum = sl_receive_sum(&round, sl_ranks_first(round.ranks), SL_F32, NULL);
  data[i] = sl_narrow(sum, SL_F32);
  sl_end(&round); /* the host sees any fault with sl_check */
}

enum { COUNT = 1024 /* whole blocks of packs, since the kernel checks no bound */, POISONED = 5 };

static const char usage[] =
    "usage: masked_all_reduce [--ranks N]\n"
    "Sums an array that holds a NaN over N GPUs (default: all), and checks the result.\n";

static void fail(int status, const char *what, const char *cause) {
  (void)fprintf(stderr, "error: %s: %s\n", what, cause);
  exit(status);
}

static void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) fail(1, "CUDA", cudaGetErrorString(result));
}

static void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) fail(1, "NCCL", ncclGetErrorString(result));
}

static void check_sluice(sl_status status) {
  if (status != SL_OK) fail(1, "Sluice", sl_last_error());
}

/* The value of --ranks, or 0 without it. */
static int parse_ranks(int argc, char **argv) {
  long ranks = 0;
  for (int i = 1; i < argc; i++) {
    const char *value = "";
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
      exit(fputs(usage, stdout) < 0);
    } else if (strncmp(argv[i], "--ranks=", strlen("--ranks=")) == 0) {
      value = argv[i] + strlen("--ranks=");
    } else if (strcmp(argv[i], "--ranks") != 0) {
      fail(2, argv[i], "unknown flag; the flags are --ranks N and --help");
    } else if (i + 1 < argc) {
      value = argv[++i];
    }
    char *end = NULL;
    ranks = strtol(value, &end, 10);
    if (*end != '\0' || ranks < 1 || ranks > SL_MAX_RANKS) {
      fail(2, "--ranks", "give a whole number from 1 to 128");
    }
  }
  return (int)ranks;
}

/* Small integers, so that sums are exact, and one NaN on the last rank. */
static float input(int rank, int ranks, int i) {
  return rank == ranks - 1 && i == POISONED ? NAN : (float)(rank + i);
}

static int count_wrong(const float *sum, int ranks) {
  int wrong = 0;
  for (int i = 0; i < COUNT; i++) {
    float expected = 0;
    for (int r = 0; r < ranks; r++) expected += isnan(input(r, ranks, i)) ? 0 : input(r, ranks, i);
    wrong += sum[i] != expected;
  }
  return wrong;
}

int main(int argc, char **argv) {
  int ranks = parse_ranks(argc, argv), gpus = 0;
  check_cuda(cudaGetDeviceCount(&gpus));
  if (ranks == 0) ranks = gpus < SL_MAX_RANKS ? gpus : SL_MAX_RANKS;
  if (ranks > gpus) fail(1, "--ranks", "each rank needs a GPU, and this machine has too few");

  /* Once: a channel over the communicator, with multicast if every GPU has it. */
  static ncclComm_t comms[SL_MAX_RANKS];
  static sl_owner owners[SL_MAX_RANKS];
  sl_workload work = {};
  work.ranks = ranks;
  work.max_bytes = COUNT * sizeof(float);
  work.form = SL_FORM_ROUNDS;
  work.kernel = (const void *)masked_all_reduce;
  sl_plan plan;
  check_sluice(sl_make_plan(&work, work.max_bytes, &plan));
  check_nccl(ncclCommInitAll(comms, ranks, NULL));
  check_sluice(sl_nccl_create_all(comms, ranks, &plan.config, owners));

  /* The kernels wait for each other, so allocate, copy and load before the first launch. */
  static sl_pack *data[SL_MAX_RANKS];
  static float host[COUNT];
  for (int r = 0; r < ranks; r++) {
    for (int i = 0; i < COUNT; i++) host[i] = input(r, ranks, i);
    check_cuda(cudaSetDevice(r));
    check_cuda(cudaMalloc((void **)&data[r], sizeof host));
    check_cuda(cudaMemcpy(data[r], host, sizeof host, cudaMemcpyHostToDevice));
    check_sluice(sl_make_plan(&work, work.max_bytes, &plan)); /* loads the kernel on this GPU */
  }

  for (int r = 0; r < ranks; r++) {
    check_cuda(cudaSetDevice(r));
    masked_all_reduce<<<plan.blocks, plan.threads>>>(owners[r].channel, data[r]);
    check_cuda(cudaGetLastError());
  }

  int wrong = 0;
  for (int r = 0; r < ranks; r++) {
    check_cuda(cudaSetDevice(r));
    check_cuda(cudaMemcpy(host, data[r], sizeof host, cudaMemcpyDeviceToHost));
    check_sluice(sl_check(&owners[r], NULL));
    wrong += count_wrong(host, ranks);
  }
  printf("%d rank%s, %s: element %d sums to %g without rank %d's NaN; %d of %d sums are wrong\n",
         ranks, ranks == 1 ? "" : "s", owners[0].multicast ? "multicast" : "unicast", POISONED,
         host[POISONED], ranks - 1, wrong, ranks * COUNT);

  for (int r = 0; r < ranks; r++) {
    check_cuda(cudaSetDevice(r));
    check_cuda(cudaFree(data[r]));
    check_sluice(sl_destroy(&owners[r]));
    check_nccl(ncclCommDestroy(comms[r]));
  }
  return wrong != 0;
}
