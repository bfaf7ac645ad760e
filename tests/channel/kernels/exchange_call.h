// One launch of the exchange kernel on every rank, with its memory and what it must deliver.
#ifndef TESTS_CHANNEL_KERNELS_EXCHANGE_CALL_H
#define TESTS_CHANNEL_KERNELS_EXCHANGE_CALL_H

#include "tests/channel/kernels/exchange.h"
#include "tests/support/call.h"

struct Traffic {
  sl_u32 lanes = 1;
  int rounds = 1;
  unsigned threads = 32;
  unsigned blocks = 1;
  int slow_rank = -1;

  // Who sends to whom. If empty, every rank broadcasts.
  std::function<bool(int source, int peer)> sends;

  // The batches that a rank receives. If empty, all.
  std::function<int(int rank)> batches;

  // Row round * lanes + lane of what a source sends. If empty, packs that no other call sends.
  std::function<sl_pack(size_t row, int source, int peer)> payload;
};

class ExchangeCall : public KernelCall<Exchange> {
 public:
  ExchangeCall(const TestChannel &channel, Traffic traffic);

  // After the kernel has finished: whether, in every round, the rank received from just these
  // sources, got what they sent, and ended with this status.
  testing::AssertionResult Delivered(int rank, const std::vector<int> &sources,
                                     sl_status status) const;

 private:
  testing::AssertionResult RightOn(int rank, const std::vector<int> &live) const override {
    return Delivered(rank, live, SL_OK);
  }

  size_t Rows() const { return size_t{traffic_.lanes} * traffic_.rounds; }
  sl_pack Expected(size_t row, int source, int peer) const;

  Traffic traffic_;
};

inline void ExpectDelivered(const TestChannel &channel, const std::vector<Traffic> &calls) {
  RunAndCheck(channel, CallsFor<ExchangeCall>(channel, calls));
}

#endif
