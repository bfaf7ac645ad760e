#include "tests/collectives/kernels/draw.h"

namespace {

bool InHalves(Kind kind) {
  return kind == Kind::kAllReduceInHalves || kind == Kind::kAllToAllInHalves;
}

sl_form FormOf(Kind kind, sl_algorithm algorithm) {
  if (kind == Kind::kAllReduce)
    return algorithm == SL_ONE_SHOT ? SL_FORM_ONE_SHOT : SL_FORM_TWO_SHOT;
  return kind == Kind::kReduceScatter ? SL_FORM_SCATTER : SL_FORM_GATHER;
}

}  // namespace

CollectiveJob Draw(const TestChannel &channel, const Instance &instance, unsigned seed,
                   size_t packs) {
  auto below = [seed, turn = 0](size_t bound) mutable { return Hash(seed, turn++, bound) % bound; };
  if (InHalves(instance.kind)) packs = std::min<size_t>(packs, channel[0].lanes);
  sl_algorithm algorithm = below(2) == 0 ? SL_ONE_SHOT : SL_TWO_SHOT;
  if (instance.kind != Kind::kAllReduce && instance.kind != Kind::kReduce &&
      instance.kind != Kind::kBroadcast)
    algorithm = SL_ONE_SHOT;
  if (instance.tiled) {
    packs = (size_t{channel[0].tiles} + 1) *
                TileBytes(channel.ranks(), FormOf(instance.kind, algorithm)) / SL_PACK_BYTES >>
            below(3);
  }
  CollectiveJob job(instance, 1 + below(packs * sl_elements(instance.type)), algorithm);
  job.salt = seed;
  job.in_place = below(2) == 0;
  job.two_kernels = InHalves(job.kind) && below(2) == 0;
  job.skew = below(2) * below(4);
  job.root = static_cast<int>(below(channel.ranks()));
  job.shapes.clear();
  while (job.shapes.size() < 2) {
    job.shapes.push_back({static_cast<unsigned>(1 + below(2)),
                          static_cast<unsigned>(1 + below(channel.ranks() > 9 ? 4 : 40))});
  }
  if (Reduces(job.kind)) job.op = static_cast<sl_op>(below(SL_AVG + 1));
  if (job.kind == Kind::kSendReceive) {
    size_t shift = below(channel.ranks());
    for (int rank = 0; rank < channel.ranks(); rank++) {
      job.to.push_back(below(3) == 0 ? -1 : static_cast<int>((rank + shift) % channel.ranks()));
      if (below(4) == 0) job.ignoring.push_back(rank);
    }
  }

  if (below(3) == 0) job.filter.sources = sl_ranks_without(job.filter.sources, job.root);
  job.filter.guarded = job.type != SL_BYTES && below(3) == 0;
  job.filter.limit = job.type <= SL_F64 ? 6 : 4e18F;
  if (job.type <= SL_F64 && below(2) == 0) {
    for (int rank = 0; rank < channel.ranks(); rank++) {
      job.weights.push_back(Contains(job.filter.sources, rank) ? Ordinary(Hash(seed, rank)) : kNaN);
    }
  }
  return job;
}

std::vector<CollectiveJob> DrawEach(const TestChannel &channel, unsigned seed, size_t packs) {
  std::vector<CollectiveJob> jobs;
  for (const Instance &instance : Instances()) {
    if (channel.wire() != SL_LL && instance.type > SL_BF16) continue;
    jobs.push_back(Draw(channel, instance, Hash(seed, jobs.size()), packs));
    if (instance.kind != Kind::kAllReduce || instance.type != SL_F32) continue;

    CollectiveJob other = jobs.back();
    if (other.tiled) other.count = 1 + (other.count % TileBytes(channel.ranks(), SL_FORM_ONE_SHOT));
    other.in_place = !other.in_place;
    other.algorithm = other.algorithm == SL_ONE_SHOT ? SL_TWO_SHOT : SL_ONE_SHOT;
    jobs.push_back(other);
    if (other.tiled) continue;
    other.algorithm = SL_IN_SWITCH;
    other.op = SL_SUM;
    jobs.push_back(other);
  }
  for (size_t i = 1; i < jobs.size(); i++) std::swap(jobs[i], jobs[Hash(seed, i) % (i + 1)]);
  return jobs;
}

unsigned Seed(int number) { return Hash(GTEST_FLAG_GET(random_seed), number); }
