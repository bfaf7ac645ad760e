// A litmus kernel for each assumption beyond PTX, which docs/concepts.md numbers.
//
// Every thread of a resident grid has a partner. Those of the first half of the blocks pair up with
// those of the second half on the next rank. The grid is the same on all ranks, and even.
#ifndef TESTS_HARDWARE_KERNELS_LITMUS_H
#define TESTS_HARDWARE_KERNELS_LITMUS_H

#include "tests/hardware/kernels/tally.h"
#include "tests/support/kernel.h"

// The window has rows of a pack for each thread: these, and then one for each source rank.
constexpr int kLitmusRows = 2;

// A batch starts with a window of zeros, and numbers its trials from 1.
struct Litmus {
  sl_window window;  // with a multicast address, the stores under test use it
  sl_u32 trials;     // for the two kernels that take one trial a launch, its number
  Tally *tally;
};

Kernel<Litmus> DependentStoreKernel();  // 1
Kernel<Litmus> WriteKernel();           // 2, and after it
Kernel<Litmus> NextKernel();
Kernel<Litmus> TearingKernel();      // 3
Kernel<Litmus> OverwriteKernel();    // 4
Kernel<Litmus> WarpAtomicsKernel();  // 5, for sm_90

#endif
