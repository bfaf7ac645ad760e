/* threads DIRECTORY [FLAG]...: runs the library DIRECTORY/k.so on a thread for each rank k below
 * WORLD_SIZE, and prints their exit statuses last. See as_rank.c. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_RANKS = 16 };

typedef struct {
  int (*run)(int rank, int argc, char **argv);
  int rank, argc, status;
  char **argv;
  pthread_t thread;
} member;

static void *run(void *argument) {
  member *m = argument;
  m->status = m->run(m->rank, m->argc, m->argv);
  return NULL;
}

int main(int argc, char **argv) {
  const char *size = getenv("WORLD_SIZE");
  int ranks = size == NULL ? 0 : (int)strtol(size, NULL, 10), version = 0;
  if (argc < 2 || ranks < 1 || ranks > MAX_RANKS) return 2;
  /* These calls load the two libraries, which the copies would not find from where they are. */
  if (ncclGetVersion(&version) != ncclSuccess || cudaGetLastError() != cudaSuccess) return 1;

  static member members[MAX_RANKS];
  for (int k = 0; k < ranks; k++) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%d.so", argv[1], k);
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    members[k] = (member){.rank = k, .argc = argc - 1, .argv = argv + 1};
    if (library != NULL) *(void **)&members[k].run = dlsym(library, "as_rank");
    if (members[k].run != NULL) continue;
    (void)fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  for (int k = 0; k < ranks; k++) {
    if (pthread_create(&members[k].thread, NULL, run, &members[k]) != 0) return 1;
  }
  for (int k = 0; k < ranks; k++) (void)pthread_join(members[k].thread, NULL);
  for (int k = 0; k < ranks; k++) printf("%d%c", members[k].status, k + 1 < ranks ? ' ' : '\n');
  return 0;
}
