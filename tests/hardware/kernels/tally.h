// What the threads of a rank add up in a batch of trials.
#ifndef TESTS_HARDWARE_KERNELS_TALLY_H
#define TESTS_HARDWARE_KERNELS_TALLY_H

#include <sluice/types.h>

struct Tally {
  sl_u64 checked;
  sl_u64 wrong;
  sl_u64 stuck;  // threads that gave up a wait
};

#ifdef __CUDACC__
__device__ inline void Add(Tally *total, Tally mine) {
  if (mine.checked != 0) atomicAdd(&total->checked, mine.checked);
  if (mine.wrong != 0) atomicAdd(&total->wrong, mine.wrong);
  if (mine.stuck != 0) atomicAdd(&total->stuck, mine.stuck);
}
#endif

#endif
