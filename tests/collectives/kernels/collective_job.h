// A collective call as the host sees it: its arguments, every rank's memory before, and what must
// be there after.
#ifndef TESTS_COLLECTIVES_KERNELS_COLLECTIVE_JOB_H
#define TESTS_COLLECTIVES_KERNELS_COLLECTIVE_JOB_H

#include "tests/collectives/kernels/collective.h"
#include "tests/support/launch.h"
#include "tests/support/values.h"

struct CollectiveJob {
  CollectiveJob(Kind kind, sl_type type, size_t count, sl_algorithm algorithm = SL_ONE_SHOT);
  CollectiveJob(const Instance &instance, size_t count, sl_algorithm algorithm = SL_ONE_SHOT);

  Kind kind;
  sl_type type;
  size_t count;  // of one chunk; in kAllToAllV the capacity
  sl_algorithm algorithm;
  sl_op op = SL_SUM;
  int root = 0;
  unsigned salt = 0;                 // varies the data and kAllToAllV's counts
  sl_filter filter = sl_keep_all();  // but for its weights
  std::vector<float> weights;
  std::vector<int> to;        // in kSendReceive, for each rank; if empty, the next rank
  std::vector<int> ignoring;  // the ranks that ask for nothing, whoever sends to them
  bool tiled = false;         // its blocks then have the planned threads
  bool in_place = false;
  bool two_kernels = false;   // for the halves
  size_t skew = 0;            // elements by which the buffers miss a pack's alignment
  std::vector<Shape> shapes;  // by rank, repeated

  // Element i of a rank's input. If empty, values whose sum depends on its order, or any bits.
  std::function<double(int rank, size_t i)> value;
};

CollectiveJob Tiled(CollectiveJob job);

bool Reduces(Kind kind);

std::string Describe(const CollectiveJob &job);

// One rank's input and output, in one array so that nothing can be written unnoticed.
struct Memory {
  Bytes bytes;
  size_t in_at = 0, out_at = 0;
  std::vector<sl_u64> tables;
  int to = -1, from = -1;
};

std::vector<Memory> MemoryBefore(const CollectiveJob &job, int ranks);

// Whether `after` is what a rank must hold once the live ranks have made the call. With
// `or_untouched`, an element of the output may also be as it was.
testing::AssertionResult IsOutcome(const CollectiveJob &job, const std::vector<Memory> &before,
                                   const std::vector<int> &live, int rank, const Bytes &after,
                                   bool or_untouched = false);

#endif
