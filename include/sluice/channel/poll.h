/* Internal: the wait for one batch of a round's sources. */
#ifndef SL_CHANNEL_POLL_H
#define SL_CHANNEL_POLL_H

#include "round.h"

/* Whether every slot of the batch at first is polled. Its accesses then need no predicates, and
 * with a compile-time number of ranks the code for the other case folds away. */
SL_DEVICE sl_bool sl_impl_polls_all(const sl_round *round, int first) {
  return round->ranks - first >= SL_BATCH && !round->impl.relaying;
}

/* Whether slot k of that batch is polled: not if it is past the last rank, or is a root's own. The
 * slots of dropped ranks are read too, and ignored. */
SL_DEVICE sl_bool sl_impl_polls(const sl_round *round, int first, int k) {
  sl_bool on = k == 0 || k < round->ranks - first;
  on &= !round->impl.relaying || first + k != round->rank;
  return on;
}

/* Reads a batch's slots once. One that is not polled looks arrived, and is a root's own pack. */
SL_DEVICE void sl_impl_read_batch(const sl_round *round, int first, const char *at,
                                  sl_impl_slot slot[SL_BATCH]) {
  sl_wire wire = round->impl.wire;
  sl_u64 step = sl_impl_source_bytes(wire);
  sl_impl_slot kept = sl_impl_encode(round->impl.kept, round->impl.epoch, wire);
  if (sl_impl_polls_all(round, first)) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      slot[k] = sl_impl_poll_if(1, at + (sl_u64)k * step, kept, wire);
    }
  } else {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      slot[k] = sl_impl_poll_if(sl_impl_polls(round, first, k), at + (sl_u64)k * step, kept, wire);
    }
  }
}

SL_DEVICE void sl_impl_reset_batch(const sl_round *round, int first, char *at) {
  sl_wire wire = round->impl.wire;
  sl_u64 step = sl_impl_source_bytes(wire);
  sl_pack empty = round->impl.channel.impl.peers.empty;
  if (sl_impl_polls_all(round, first)) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_reset_slot_if(1, at + (sl_u64)k * step, empty, wire);
    }
  } else {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_reset_slot_if(sl_impl_polls(round, first, k), at + (sl_u64)k * step, empty, wire);
    }
  }
}

/* Polls a batch until the sources in *present have arrived, or the wait gives up and takes the rest
 * out of *present. `sources` has all that the channel has there. Unless `waits`, it may instead
 * return false after one poll. Its slow path also records the round's misuse. */
SL_DEVICE sl_bool sl_impl_poll(sl_round *round, int first, sl_bool waits, const char *at,
                               sl_u32 sources, sl_u32 *present, sl_impl_slot slot[SL_BATCH]) {
  sl_wire wire = round->impl.wire;
  sl_u32 epoch = round->impl.epoch;
  const sl_channel *channel = &round->impl.channel;
  sl_impl_header header = round->impl.header;
  sl_bool misused = round->impl.misuse != SL_IMPL_NO_FAULT;
  for (;;) {
    sl_impl_read_batch(round, first, at, slot);
    sl_u32 summary = 0, of[SL_BATCH], late = 0;
    /* Behind a branch, ptxas would issue these loads only when the slots' have returned. */
    if (round->impl.has_header)
      late = sl_impl_poll_signatures(channel, header, first, header.awaited ? *present : 0);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      of[k] = sl_impl_inspect(0, slot[k], epoch, wire);
      summary = sl_impl_join(summary, of[k], wire);
    }
    if (sl_impl_arrived(summary, wire) & (late == 0) & !misused & !SL_IMPL_PROFILES) return 1;

    /* Which slots are empty matters only if a rank is dropped, or the wait may have to give up. */
    sl_bool due = sl_impl_check_is_due(&round->impl.wait);
    if (due | misused | SL_IMPL_PROFILES || (sources & ~*present) != 0) {
      SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
        late = sl_ptx_or_if(!sl_impl_arrived(of[k], wire), late, 1U << k);
      }
      late &= *present;
      sl_impl_time_ranks(&channel->impl.faults, &round->impl.wait, first, late);
      /* With no rank dropped, only a fault comes here early. */
      due |= round->impl.multicasts && !SL_IMPL_PROFILES;
      sl_impl_reason reason = sl_impl_check_header_wait(channel, header, &round->impl.wait, due,
                                                        first == 0 ? SL_OK : round->status);
      if (late == 0) reason = round->impl.misuse;
      round->impl.misuse = SL_IMPL_NO_FAULT;
      if (sl_impl_give_up(round, reason, first, late) || late == 0) {
        *present ^= late;
        return 1;
      }
    }
    if (!waits) return 0;
  }
}

#endif
