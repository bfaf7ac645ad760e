#include "tests/hardware/trials.h"

#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

std::chrono::milliseconds CaseTime() {
  const char *set = std::getenv("SLUICE_CASE_MS");
  std::string text = set == nullptr ? "2000" : set;
  unsigned milliseconds = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), milliseconds);
  if (error != std::errc() || *end != '\0') {
    throw std::runtime_error("SLUICE_CASE_MS takes a whole number, not '" + text + "'");
  }
  return std::chrono::milliseconds(milliseconds);
}

}  // namespace

Cluster WholeMachine(Link link) {
  return {link, link == Link::kLoopback ? 4 : std::max(2, UpTo(SL_MAX_RANKS, link))};
}

void RunTrials(const Cluster &cluster, unsigned threads, sl_u32 least, sl_u32 most,
               const Batch &batch) {
  std::vector<DeviceArray<Tally>> arrays;
  std::vector<Tally *> tallies;
  for (int rank = 0; rank < cluster.ranks(); rank++) {
    cluster.Use(rank);
    tallies.push_back(arrays.emplace_back(std::vector<Tally>(1)).get());
  }

  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + CaseTime();
  Tally total = {};
  for (sl_u32 size = least;;) {
    Clock::time_point start = Clock::now();
    batch(size, tallies);
    cluster.Wait();
    total = {};
    for (int rank = 0; rank < cluster.ranks(); rank++) {
      cluster.Use(rank);
      Tally own = arrays[rank].Read()[0];
      total = {total.checked + own.checked, total.wrong + own.wrong, total.stuck + own.stuck};
    }
    Clock::time_point now = Clock::now();
    if (total.wrong != 0 || total.stuck != 0 || now >= end) break;
    if (4 * (now - start) < end - now) size = std::min(2 * size, most);
  }

  // The bundle's report quotes this line.
  std::printf("tally: %llu wrong of %llu, on %d ranks of %u threads\n", total.wrong, total.checked,
              cluster.ranks(), threads);
  EXPECT_EQ(total.wrong, 0U);
  EXPECT_EQ(total.stuck, 0U) << "threads gave up waiting for their partners";
  EXPECT_GT(total.checked, 0U);
}
