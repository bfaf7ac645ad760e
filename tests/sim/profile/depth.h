/* How deep a value lies in its launch, and the depth at which each word of memory was written.
 *
 * A depth counts the local round trips and link crossings on one chain of dependences. Depths add
 * and compare as integers. In a comparison a crossing weighs as much as three round trips. */
#ifndef SIM_PROFILE_DEPTH_H
#define SIM_PROFILE_DEPTH_H

#include <stdint.h>

/* The weight in the high half, and the crossings in the low. */
typedef uint64_t Depth;

#define CROSSING_WEIGHT 3
#define ROUND_TRIP (UINT64_C(1) << 32)
#define CROSSING (CROSSING_WEIGHT * ROUND_TRIP + 1)

static inline uint64_t depth_crossings(Depth depth) { return depth % ROUND_TRIP; }

static inline uint64_t depth_round_trips(Depth depth) {
  return depth / ROUND_TRIP - CROSSING_WEIGHT * depth_crossings(depth);
}

static inline Depth deeper(Depth a, Depth b) { return a > b ? a : b; }

/* Depths are kept for aligned words of this many bytes. */
#define DEPTH_WORD 4

/* The last write to a word of global memory, by a launch of that step; step 0 if there was none. */
typedef struct {
  uint64_t word;
  uint64_t step;
  Depth depth;
} Written;

/* The entry for the word that holds the byte with that key. The next call may move it. */
Written *depth_written(uint64_t key);

#endif
