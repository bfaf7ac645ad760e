/* The simulated machine. The launcher reads it from flags and hands it to the preloaded library
 * through the environment. */
#ifndef SIM_OPTIONS_H
#define SIM_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_GPUS 256

/* The exit status of a run that the simulator stopped; no program's own 0, 1 or 2. */
#define EXIT_STOPPED 70

/* How a user starts the launcher, and the path from its directory to the library. */
#ifdef SIM_INSTALLED
#define SIM_COMMAND "sluice-sim"
#define SIM_LIBRARY "/../lib/sluice/libsim.so"
#else
#define SIM_COMMAND "./bazelw run //tests/sim --"
#define SIM_LIBRARY "/libsim.so"
#endif

#define REPLAY_FORMAT "sim: replay with: " SIM_COMMAND "%s%s\n"

#define OPTIONS_VARIABLE "PTX_SIM_OPTIONS"

#define PROGRAM_VARIABLE "PTX_SIM_PROGRAM" /* its command line, quoted for a shell */
#define REPORT_VARIABLE "PTX_SIM_REPORT"   /* a path, which may hold spaces */
#define NO_GPU UINT64_MAX

/* What real GPUs are taken to do beyond the PTX memory model. --withdraw N takes one away. */
typedef enum {
  STORES_WAIT_FOR_LOADS = 1,
  KERNEL_END_LANDS_STORES,
  VECTORS_TEAR_IN_HALVES,
  GPU_FENCE_LANDS_STORES,
  WARP_ATOMICS_LAND_TOGETHER
} Assumption;

typedef struct {
  uint64_t gpus, nodes;
  uint64_t seed, seeds;
  uint64_t arch; /* 80 or 90 */
  uint64_t processors;
  uint64_t nccl_version; /* 0: that of the headers */
  uint64_t no_multicast;
  uint64_t older_gpu; /* it reports sm_80 and has no multicast */
  uint64_t no_symmetric, no_gin, no_strong_signals;
  uint64_t orderly, blocks_in_order;
  uint64_t withdrawn; /* an Assumption, or 0 */
  uint64_t die, stall, die_node, stall_node, at, stall_ms;
  uint64_t stats;
  const char *report; /* a path, or null */
} Options;

#define DEFAULT_OPTIONS  \
  {.gpus = 1,            \
   .nodes = 1,           \
   .seed = 1,            \
   .seeds = 1,           \
   .arch = 90,           \
   .processors = 8,      \
   .older_gpu = NO_GPU,  \
   .die = NO_GPU,        \
   .stall = NO_GPU,      \
   .die_node = NO_GPU,   \
   .stall_node = NO_GPU, \
   .stall_ms = 1000}

/* Applies the flag at words[0]. Returns the words that it took, or 0 after printing why not. */
int options_take(Options *options, char *const *words);

void options_print_help(void);

/* Prints why not, if the flags do not make sense together. */
bool options_agree(const Options *options);

/* Writes the flags that give this one run, each after a space. --report is not among them. */
void options_spell(const Options *options, char *text, size_t room);

#endif
