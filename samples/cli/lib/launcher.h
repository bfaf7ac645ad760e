/* What mpirun, srun or torchrun tells a process through its environment: which rank it is, and
 * where the rendezvous is. The manual lists the variables. */
#ifndef SAMPLES_CLI_LIB_LAUNCHER_H
#define SAMPLES_CLI_LIB_LAUNCHER_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char *launcher; /* its name, or null if there is none */
  int rank, ranks;
  int local_rank;   /* among those of this machine */
  uint64_t job;     /* tells this job from another at the same address */
  uint64_t command; /* a digest of the program's name and flags */
  char host[256];   /* where rank 0 listens */
  int port;
  int timeout_ms; /* of each wait for another process */
} placement;

/* Reads the environment, or logs the error. */
bool launcher_read(int argc, char **argv, placement *p);

#ifdef __cplusplus
}
#endif

#endif
