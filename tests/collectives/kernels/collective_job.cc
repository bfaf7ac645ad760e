#include "tests/collectives/kernels/collective_job.h"

#include <cmath>

#include "samples/cli/all_reduce/reference.h"
#include "samples/cli/lib/convert.h"

namespace {

size_t Size(const CollectiveJob &job) { return sl_type_bytes(job.type); }

bool IsAllToAll(Kind kind) {
  return kind == Kind::kAllToAll || kind == Kind::kAllToAllV || kind == Kind::kAllToAllInHalves;
}

// What one rank sends another. In place both directions are as long, and lie in the same place.
size_t ChunkCount(const CollectiveJob &job, int source, int peer) {
  if (job.kind != Kind::kAllToAllV) return job.count;
  if (job.in_place && source > peer) std::swap(source, peer);
  sl_u32 hash = Hash(job.salt, source, peer);
  return hash % 4 == 0 ? job.count * (hash / 4 % 2) : hash / 4 % (job.count + 1);
}

// Counts, then offsets. kAllToAllV packs its chunks tightly, last rank first.
void AppendTables(const CollectiveJob &job, int ranks, int rank, bool sent,
                  std::vector<sl_u64> &tables) {
  std::vector<sl_u64> offsets(ranks);
  size_t first = tables.size();
  for (int r = 0; r < ranks; r++) {
    tables.push_back(sent ? ChunkCount(job, rank, r) : ChunkCount(job, r, rank));
    offsets[r] = r * job.count;
  }
  if (job.kind == Kind::kAllToAllV) {
    offsets.back() = 0;
    for (int r = ranks - 2; r >= 0; r--) offsets[r] = offsets[r + 1] + tables[first + r + 1];
  }
  tables.insert(tables.end(), offsets.begin(), offsets.end());
}

void Fill(const CollectiveJob &job, int rank, unsigned char *in, size_t count) {
  for (size_t i = 0; i < count; i++) {
    sl_u32 hash = Hash(job.salt, rank, i, job.count);
    if (job.value) {
      element_set_double(in, i, job.type, job.value(rank, i));
    } else if (job.type <= SL_F64) {
      double value = Ordinary(hash) * (1 + std::ldexp(Hash(hash), -56));
      if (job.filter.guarded && hash % 11 == 0) value = hash % 2 == 0 ? std::nan("") : -HUGE_VAL;
      element_set_double(in, i, job.type, hash % 13 == 0 ? -0.0 : value);
    } else {
      sl_u64 bits = Hash(job.salt, rank, i * Size(job) / 8) % 3 == 0
                        ? ~0ULL
                        : (sl_u64{hash} << 32 | Hash(hash));
      std::memcpy(in + (i * Size(job)), &bits, Size(job));
    }
  }
}

// An element of a rank's output, and the inputs that it comes from.
struct Origin {
  size_t at;    // bytes into the rank's memory
  int source;   // for a transfer
  size_t from;  // elements into the sources' input
};

std::vector<Origin> Origins(const CollectiveJob &job, const std::vector<Memory> &memory, int rank) {
  const Memory &mine = memory[rank];
  size_t ranks = memory.size();
  std::vector<Origin> origins;
  auto add = [&](size_t at, size_t source, size_t from, size_t count) {
    for (size_t i = 0; i < count; i++) {
      origins.push_back({mine.out_at + ((at + i) * Size(job)), static_cast<int>(source), from + i});
    }
  };
  for (size_t r = 0; r < ranks; r++) {
    if (job.kind == Kind::kAllGather) add(r * job.count, r, 0, job.count);
    if (!IsAllToAll(job.kind)) continue;
    add(mine.tables[(3 * ranks) + r], r, memory[r].tables[ranks + rank],
        mine.tables[(2 * ranks) + r]);
  }
  if (job.kind == Kind::kBroadcast) add(0, job.root, 0, job.count);
  if (job.kind == Kind::kSendReceive && mine.from >= 0) add(0, mine.from, 0, job.count);
  if (Reduces(job.kind) && (job.kind != Kind::kReduce || rank == job.root)) {
    add(0, 0, job.kind == Kind::kReduceScatter ? rank * job.count : 0, job.count);
  }
  return origins;
}

// What a transfer makes of an element.
Bytes Moved(const CollectiveJob &job, const sl_filter &filter, int source,
            const unsigned char *element) {
  Bytes moved(element, element + Size(job));
  bool kept = Contains(filter.sources, source);
  if (filter.guarded) kept &= std::fabs(element_get_double(element, 0, job.type)) <= filter.limit;
  if (!kept) return Bytes(Size(job));
  if (filter.weights != nullptr) {
    element_set(moved.data(), 0, job.type,
                filter.weights[source] * element_get(element, 0, job.type));
  }
  return moved;
}

}  // namespace

CollectiveJob::CollectiveJob(Kind kind, sl_type type, size_t count, sl_algorithm algorithm)
    : kind(kind), type(type), count(count), algorithm(algorithm), shapes(1, {2, 8}) {}

CollectiveJob::CollectiveJob(const Instance &instance, size_t count, sl_algorithm algorithm)
    : CollectiveJob(instance.kind, instance.type, count, algorithm) {
  tiled = instance.tiled;
}

CollectiveJob Tiled(CollectiveJob job) {
  job.tiled = true;
  return job;
}

bool Reduces(Kind kind) { return kind < Kind::kAllGather; }

std::string Describe(const CollectiveJob &job) {
  return (testing::Message() << "kind " << static_cast<int>(job.kind) << ", type " << job.type
                             << ", op " << job.op << ", algorithm " << job.algorithm << ", count "
                             << job.count << ", root " << job.root << (job.tiled ? ", tiled" : "")
                             << (job.in_place ? ", in place" : ""))
      .GetString();
}

std::vector<Memory> MemoryBefore(const CollectiveJob &job, int ranks) {
  size_t chunk = job.count * Size(job);
  size_t in_chunks = IsAllToAll(job.kind) || job.kind == Kind::kReduceScatter ? ranks : 1;
  size_t out_chunks = IsAllToAll(job.kind) || job.kind == Kind::kAllGather ? ranks : 1;
  std::vector<Memory> memory(ranks);
  for (int rank = 0; rank < ranks; rank++) {
    Memory &mine = memory[rank];
    mine.in_at = job.skew * Size(job);
    mine.out_at = mine.in_at;
    if (!job.in_place) {
      mine.out_at += (in_chunks * chunk / SL_PACK_BYTES + 2) * SL_PACK_BYTES;
    } else if (in_chunks != out_chunks) {
      (in_chunks < out_chunks ? mine.in_at : mine.out_at) += rank * chunk;
    }
    mine.bytes.assign(
        std::max(mine.in_at + (in_chunks * chunk), mine.out_at + (out_chunks * chunk)),
        kUntouchedByte);
    Fill(job, rank, mine.bytes.data() + mine.in_at, in_chunks * job.count);
    AppendTables(job, ranks, rank, true, mine.tables);
    AppendTables(job, ranks, rank, false, mine.tables);
    mine.to = job.to.empty() ? (rank + 1) % ranks : job.to[rank];
    if (mine.to >= 0 && mine.to < ranks) memory[mine.to].from = rank;
  }
  for (int rank : job.ignoring) memory[rank].from = -1;
  return memory;
}

testing::AssertionResult IsOutcome(const CollectiveJob &job, const std::vector<Memory> &before,
                                   const std::vector<int> &live, int rank, const Bytes &after,
                                   bool or_untouched) {
  reduction how = {static_cast<int>(before.size()), job.type, job.op, job.algorithm, job.filter};
  how.filter.weights = job.weights.empty() ? nullptr : job.weights.data();
  for (int w = 0; w < 2; w++) how.filter.sources.word[w] &= SetOf(live).word[w];

  Bytes rest = after;  // with the output put back
  for (const Origin &origin : Origins(job, before, rank)) {
    const unsigned char *got = &after[origin.at];
    const unsigned char *was = &before[rank].bytes[origin.at];
    std::vector<const void *> inputs;
    inputs.reserve(before.size());
    for (const Memory &source : before)
      inputs.push_back(source.bytes.data() + source.in_at + (origin.from * Size(job)));

    bool right = Reduces(job.kind)
                     ? reduction_accepts(&how, inputs.data(), got)
                     : Moved(job, how.filter, origin.source,
                             static_cast<const unsigned char *>(inputs[origin.source])) ==
                           Bytes(got, got + Size(job));
    if (!right && !(or_untouched && std::equal(got, got + Size(job), was))) {
      return testing::AssertionFailure()
             << "element " << (origin.at - before[rank].out_at) / Size(job) << " of rank " << rank
             << " is wrong, with bytes " << testing::PrintToString(Bytes(got, got + Size(job)));
    }
    std::copy_n(was, Size(job), &rest[origin.at]);
  }
  if (rest == before[rank].bytes) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "rank " << rank << " wrote outside its output";
}
