// Collective calls whose arguments are drawn from a seed.
#ifndef TESTS_COLLECTIVES_KERNELS_DRAW_H
#define TESTS_COLLECTIVES_KERNELS_DRAW_H

#include "tests/collectives/kernels/collective_call.h"

// A call of this instance. On rounds it has up to `packs` packs, and on tiles up to one tile more
// than the channel has slots.
CollectiveJob Draw(const TestChannel &channel, const Instance &instance, unsigned seed,
                   size_t packs);

// One call of each instance that the wire format carries, and more kinds of all-reduce, shuffled.
std::vector<CollectiveJob> DrawEach(const TestChannel &channel, unsigned seed, size_t packs);

// --gtest_random_seed=N draws other calls.
unsigned Seed(int number);

#endif
