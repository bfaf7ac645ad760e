/* An all-reduce across nodes in one kernel: over NVLink inside a node, and over NCCL's
 * GPU-initiated networking (GIN) between nodes. Without GIN, sluice/shards.h has another way.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/multi_node.cu -lnccl -o multi_node
 *
 * Alone, it takes this machine's GPUs as one node. A network has no loopback, so one GPU is one
 * rank. On a cluster, start a process for each GPU with RANK, WORLD_SIZE and LOCAL_RANK set, as
 * torchrun does, and with ID_FILE naming a new file in a directory that all nodes share.
 * REPLACE marks what you would change. */
#include <sluice/net.h>
#include <sluice/net_nccl.h>
#include <unistd.h>

#include "common.h"

/* ---- Kernel ---- */

/* In place, for any length. A fault stays on the network, where the host finds it with sl_check.
 * REPLACE the call with sl_net_route to leave bad values out, as guarded_all_reduce.cu does. */
__global__ void all_reduce(sl_net net, float *data, sl_u64 count) {
  sl_net_all_reduce(net, sl_keep_all(), data, data, count, SL_F32, SL_SUM, SL_SENTINEL);
}

/* REPLACE with your size and data: the check follows them. */
enum { COUNT = 3001 };

static float input(int rank, int i) { return (float)(rank + 1) / (float)(i + 1); }

/* The kit adds each node's ranks in order, and then the nodes, so the host gets the same bits. */
static float expected(int nodes, int node_ranks, int i) {
  float total = 0;
  for (int node = 0; node < nodes; node++) {
    float sum = 0;
    for (int r = 0; r < node_ranks; r++) sum += input(node * node_ranks + r, i);
    total += sum;
  }
  return total;
}

/* ---- Set-up: a process for each GPU ---- */

enum { ID_SECONDS = 60 };

/* REPLACE with MPI_Bcast, or your job's own way to give every rank the id that rank 0 makes. */
static ncclUniqueId share_id(int rank, const char *path) {
  ncclUniqueId id;
  if (rank == 0) {
    CHECK_NCCL(ncclGetUniqueId(&id));
    FILE *file = fopen(path, "wbx");
    if (file == NULL || fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) != 0)
      FAIL(1, "cannot create ID_FILE %s: its directory must exist, and the file must not", path);
    return id;
  }
  for (int tries = 0; tries < 10 * ID_SECONDS; tries++, usleep(100000)) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) continue;
    bool whole = fread(&id, sizeof id, 1, file) == 1;
    (void)fclose(file);
    if (whole) return id;
  }
  FAIL(1, "rank 0 did not write ID_FILE %s within %d s", path, ID_SECONDS);
}

static int number_in(const char *variable, int least, int most) {
  const char *text = getenv(variable);
  char *end = NULL;
  long number = text == NULL ? 0 : strtol(text, &end, 10);
  if (end == text || *end != '\0' || number < least || number > most)
    FAIL(2, "%s must be a whole number from %d to %d", variable, least, most);
  return (int)number;
}

/* This process's one rank of a communicator over the whole cluster. */
static world join_cluster(void) {
  int ranks = number_in("WORLD_SIZE", 1, SL_MAX_NODES * SL_MAX_RANKS);
  int rank = number_in("RANK", 0, ranks - 1);
  const char *path = getenv("ID_FILE");
  if (path == NULL) FAIL(2, "set ID_FILE to a new file in a directory that all nodes share");

  world w = {};
  w.ranks = w.sharers = 1;
  w.device[0] = count_gpus() == 1 ? 0 : number_in("LOCAL_RANK", 0, count_gpus() - 1);
  use_rank(&w, 0);
  CHECK_CUDA(cudaStreamCreateWithFlags(&w.stream[0], cudaStreamNonBlocking));
  CHECK_NCCL(ncclCommInitRank(&w.comm[0], ranks, share_id(rank, path), rank));
  if (rank == 0) (void)remove(path); /* every rank has read it */
  return w;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  int ranks = parse_ranks(argc, argv, "multi_node");
  bool launched = getenv("WORLD_SIZE") != NULL;
  if (launched && ranks != 0) FAIL(2, "--ranks is for one process, and WORLD_SIZE is set");
  world w = launched ? join_cluster() : world_open(ranks != 0 ? ranks : count_gpus());

  /* For one rank, this is sl_net_nccl_create. */
  sl_net_config config = {};
  static sl_owner owner[SL_MAX_RANKS];
  static sl_net net[SL_MAX_RANKS];
  CHECK_SLUICE(sl_net_nccl_create_all(w.comm, w.ranks, &config, owner, net));
  int nodes = net[0].nodes, node_ranks = net[0].channel.ranks;

  /* The kernels wait for each other, so allocate, copy and load before the first launch. */
  static float host[COUNT], *data[SL_MAX_RANKS];
  static unsigned blocks[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    int rank = net[r].node * node_ranks + net[r].channel.rank; /* in the cluster */
    for (int i = 0; i < COUNT; i++) host[i] = input(rank, i);
    data[r] = (float *)device_array(&w, r, host, sizeof host);
    CHECK_SLUICE(sl_grid((const void *)all_reduce, (int)net[r].threads, 0, net[r].channel.lanes, 1,
                         &blocks[r]));
  }

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    all_reduce<<<blocks[r], net[r].threads, 0, w.stream[r]>>>(net[r], data[r], COUNT);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, host, data[r], sizeof host);
    for (int i = 0; i < COUNT; i++) wrong += host[i] != expected(nodes, node_ranks, i);
  }
  printf("%d node%s of %d: %d of %d sums are wrong\n", nodes, nodes == 1 ? "" : "s", node_ranks,
         wrong, w.ranks * COUNT);

  /* ---- Teardown: after a barrier, since other processes' kernels may still write here ---- */
  if (launched) {
    CHECK_NCCL(ncclAllReduce(data[0], data[0], 1, ncclFloat, ncclSum, w.comm[0], w.stream[0]));
    world_wait(&w);
  }
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
