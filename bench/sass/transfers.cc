#include "bench/sass/transfers.h"

#include <string>

#include "bench/harness/call.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

using Bf16 = uint16_t;

Bf16 Value(int rank, size_t i) { return Hash(1, rank, i) >> 49; }

// What one rank has for another. In all_to_all_v that is up to a quarter of the capacity.
size_t CountFor(const std::string &call, int ranks, int source, int peer, size_t count) {
  if (call == "send_receive") return peer == (source + 1) % ranks ? count : 0;
  if (call == "broadcast") return source == 0 ? count : 0;
  return (Hash(2, source, peer) >> 32) % (count / 4 + 1);
}

}  // namespace

size_t RunTransfer(Harness &harness, const Kernel &kernel, size_t *symmetric_bytes) {
  std::string call = kernel.contender;
  int ranks = harness.ranks();
  size_t count = harness.most_bytes() / sizeof(Bf16), step = call == "all_to_all_v" ? count : 0;
  sl_workload work = harness.Workload(SL_FORM_ROUNDS);
  work.kernel = kernel.entry;
  const std::vector<sl_channel> &channels = harness.Planned(call, work);
  sl_plan plan = harness.Plan(work, work.max_bytes);
  check_sluice(sl_channel_bytes(&plan.config, ranks, symmetric_bytes));

  std::vector<DeviceMemory> in, out, tables;
  std::vector<Bf16> values(count + (ranks - 1) * step);
  for (int r = 0; r < ranks; r++) {
    std::vector<sl_u64> table(3 * static_cast<size_t>(ranks));
    for (int peer = 0; peer < ranks; peer++) {
      table[peer] = CountFor(call, ranks, r, peer, count);
      table[ranks + peer] = CountFor(call, ranks, peer, r, count);
      table[2 * ranks + peer] = peer * step;
    }
    for (size_t i = 0; i < values.size(); i++) values[i] = Value(r, i);
    in.push_back(harness.Allocate(r, values.size() * sizeof(Bf16)));
    out.push_back(harness.Allocate(r, values.size() * sizeof(Bf16)));
    tables.push_back(harness.Allocate(r, table.size() * sizeof(sl_u64)));
    harness.Upload(r, in[r].get(), values);
    harness.Upload(r, tables[r].get(), table);
  }
  for (int r = 0; r < ranks; r++) {
    harness.Launch(
        r, plan.kernel, {plan.blocks, plan.threads}, channels[r],
        TransferJob{in[r].get(), out[r].get(), count, reinterpret_cast<sl_u64 *>(tables[r].get())});
  }
  harness.Finish();

  size_t payload = 0;
  for (int r = 0; r < ranks; r++) {
    std::vector<Bf16> want(values.size());
    for (int source = 0; source < ranks; source++) {
      size_t sent = CountFor(call, ranks, source, r, count);
      for (size_t i = 0; i < sent; i++) want[source * step + i] = Value(source, r * step + i);
      payload += source == r ? 0 : sent * sizeof(Bf16);
    }
    require(harness.Download<Bf16>(r, out[r].get(), want.size()) == want,
            (call + " gave a wrong result").c_str());
  }
  return call == "broadcast" ? harness.most_bytes() : payload;
}

}  // namespace bench
