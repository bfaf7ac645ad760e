// One operation of one size on every rank, which can be repeated and checked.
#ifndef BENCH_HARNESS_CALL_H
#define BENCH_HARNESS_CALL_H

#include <cstddef>
#include <cstdint>

namespace bench {

enum class Family { kRounds, kTiles, kBare, kLlSession, kBarrier, kNccl, kNorm, kMoe };

class Call {
 public:
  virtual ~Call() = default;

  // Uploads inputs that no earlier call had, and poisons the outputs. With corrupt, a call that
  // masks gets bad values among them.
  virtual void Prepare(bool corrupt) = 0;

  // Queues it on every rank's stream. It never blocks, and may be captured.
  virtual void Enqueue() = 0;

  // The wrong values over all ranks, after it has been run `runs` times since Prepare.
  virtual size_t CountWrong(size_t runs) = 0;

  // The operations that one Enqueue runs, in one launch.
  virtual unsigned Repeats() const { return 1; }

  // Whether it queues anything on that rank.
  virtual bool Involves(int /*rank*/) const { return true; }
};

inline uint64_t FreshSeed() {
  static uint64_t seeds = 0;
  return ++seeds;
}

inline uint64_t Hash(uint64_t seed, int rank, size_t index) {
  constexpr uint64_t kOdd = 0xD6E8FEB86659FD93;
  uint64_t bits = (((seed << 8) + rank) * kOdd + index) * kOdd;
  return (bits ^ bits >> 32) * kOdd;
}

// A whole number from -8 to 7, so that sums are exact in any order.
inline float TestValue(uint64_t seed, int rank, size_t index) {
  return static_cast<float>(Hash(seed, rank, index) >> 60) - 8;
}

}  // namespace bench

#endif
