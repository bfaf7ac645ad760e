// Runs kernels once each and checks their results, for the simulator to count. It prints each
// kernel's symbol, the symmetric memory that it takes on a rank, and the payload of all ranks.
#include <algorithm>
#include <cstdio>
#include <sstream>
#include <string>

#include "bench/harness/all_reduce.h"
#include "bench/sass/transfers.h"
#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/require.h"

namespace bench {
namespace {

bool UsesSession(const std::string &symbol) {
  std::vector<Kernel> kernels = NcclKernels();
  return std::any_of(kernels.begin(), kernels.end(),
                     [&](const Kernel &kernel) { return symbol == kernel.symbol; });
}

void Run(Harness &harness, const Symmetric &memory, const std::string &symbol, bool corrupt) {
  for (const Kernel &transfer : TransferKernels()) {
    if (symbol != transfer.symbol) continue;
    size_t symmetric = 0, payload = RunTransfer(harness, transfer, &symmetric);
    std::printf("%s %zu %zu\n", symbol.c_str(), symmetric, payload);
    return;
  }
  auto kernel = std::find_if(Kernels().begin(), Kernels().end(),
                             [&](const Kernel &k) { return symbol == k.symbol; });
  require(kernel != Kernels().end(), (symbol + " is no kernel").c_str());
  require(kernel->ranks == kAnyRanks || kernel->ranks == harness.ranks(),
          (symbol + " is built for another rank count").c_str());
  const Contender &contender =
      *std::find_if(Contenders().begin(), Contenders().end(),
                    [&](const Contender &c) { return std::string(c.name) == kernel->contender; });
  std::string reason = WhyUnsupported(contender, harness, memory);
  require(reason.empty(), (symbol + " cannot run: " + reason).c_str());

  std::unique_ptr<Call> call =
      MakeAllReduce(harness, memory, contender, &*kernel, harness.most_bytes());
  require(call != nullptr, (symbol + "'s grid would not be resident").c_str());
  call->Prepare(corrupt);
  call->Enqueue();
  harness.Finish();
  require(call->CountWrong(1) == 0, (symbol + " gave a wrong result").c_str());
  std::printf("%s %zu %zu\n", symbol.c_str(), SymmetricBytes(contender, harness, memory),
              harness.ranks() * harness.most_bytes());
}

}  // namespace
}  // namespace bench

int main(int argc, char **argv) {
  flag ranks = {"--ranks", true, "8"}, bytes = {"--bytes", true, "512"};
  flag kernels = {"--kernels", true, ""}, corrupt = {"--corrupt", false, nullptr};
  flag *const known[] = {&ranks, &bytes, &kernels, &corrupt, nullptr};
  size_t rank_count = 0, byte_count = 0;
  if (!flags_parse(argc, argv, known) || !flag_integer(&ranks, 2, SL_MAX_RANKS, &rank_count) ||
      !flag_integer(&bytes, sizeof(float), 1 << 20, &byte_count)) {
    return STATUS_BAD_INPUT;
  }

  bench::Harness harness(static_cast<int>(rank_count), byte_count);
  std::vector<std::string> symbols;
  std::istringstream list(kernels.text);
  for (std::string symbol; std::getline(list, symbol, ',');) symbols.push_back(symbol);
  bench::Symmetric memory(harness, std::any_of(symbols.begin(), symbols.end(), bench::UsesSession));
  for (const std::string &symbol : symbols) {
    bench::Run(harness, memory, symbol, corrupt.text != nullptr);
  }
  return STATUS_DONE;
}
