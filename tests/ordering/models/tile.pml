/* The rounds of one tile slot, as in include/sluice/channel/tile_exchange.h, in every order of the
 * four forms, whole or ragged. Tiles reset their slots on both wire formats, so this covers both.
 *
 * There are two ranks with a block of two threads. A shard is one pack of two pieces. Thread t has
 * piece t, and the pack of shard t. WIDE polls as a block does above 8 ranks. The barriers that
 * only share a status are left out, since the fused norm moves them. */

#define EPOCHS 4
#define SLOTS 32
#define TERMS 0
#define RESULTS 1
#define SLOT(home, source, row, piece) \
  (((((home) * 2 + STAGE(epoch)) * 2 + (source)) * 2 + (row)) * 2 + (piece))

#include "barrier.pml"
#include "slots.pml"

/* A ragged one-shot tile ends after its first piece, and a two-shot one after its first shard.
 * Elsewhere packs cross whole. */
#define ONE_SHOT 0
#define RAGGED_ONE_SHOT 1
#define TWO_SHOT 2
#define RAGGED_TWO_SHOT 3
#define SCATTER 4
#define GATHER 5

#define IS_TWO_SHOT (form == TWO_SHOT || form == RAGGED_TWO_SHOT)
#define HAS_SHARD(shard) (form != RAGGED_TWO_SHOT || (shard) == 0)
#ifdef WIDE
#define HAS_PIECE HAS_SHARD(rank)
#else
#define HAS_PIECE (HAS_SHARD(rank) && (form != RAGGED_ONE_SHOT || thread == 0))
#endif

byte next_epoch[2]; /* tile_states */
hidden byte epoch_is_this_rounds;

inline send_pack(home) {
  send(SLOT(home, rank, TERMS, 0), epoch);
  send(SLOT(home, rank, TERMS, 1), epoch)
}

inline send_piece(row) {
  send(SLOT(0, rank, row, thread), epoch);
  send(SLOT(1, rank, row, thread), epoch)
}

inline receive_pack(source, row) {
  receive(SLOT(rank, source, row, 0), epoch, _pid);
  receive(SLOT(rank, source, row, 1), epoch, _pid)
}

/* sl_tile_send */
inline tile_send() {
  require(epoch_is_this_rounds, next_epoch[rank] == epoch);
  if
  :: IS_TWO_SHOT || form == SCATTER -> if :: HAS_SHARD(thread) -> send_pack(thread) :: else fi
  :: else -> if :: HAS_PIECE -> send_piece(TERMS) :: else fi
  fi;
#ifndef NO_BARRIER_AFTER_SEND
  barrier(rank);
#endif
  if :: thread == 0 -> next_epoch[rank] = (epoch + 1) % EPOCHS :: else fi
}

/* sl_tile_wait */
inline tile_wait() {
  if
  :: form == GATHER
  :: else ->
#ifdef WIDE
     if :: HAS_SHARD(rank) -> receive_pack(thread, TERMS) :: else fi;
     barrier(rank)
#else
     if
     :: HAS_PIECE ->
        receive(SLOT(rank, 0, TERMS, thread), epoch, _pid);
        receive(SLOT(rank, 1, TERMS, thread), epoch, _pid)
     :: else
     fi
#endif
  fi
}

/* sl_tile_relay has these two. */
inline pass_piece_on() {
  if :: IS_TWO_SHOT && HAS_PIECE -> send_piece(RESULTS) :: else fi
}

inline await_result() {
  if
  :: IS_TWO_SHOT && HAS_SHARD(thread) -> receive_pack(thread, RESULTS)
  :: form == GATHER -> receive_pack(thread, TERMS)
  :: else
  fi
}

/* sl_tile_next. sl_next_call has the same two steps, and the kernel's end does more. */
inline tile_next() {
#if defined(NO_FENCE)
  barrier(rank)
#elif defined(NO_BARRIER_AFTER_FENCE)
  fence(_pid);
  next_epoch[rank] == epoch /* so that the fault is not in the slot's state */
#elif defined(FENCE_AFTER_BARRIER)
  barrier(rank);
  fence(_pid)
#else
  fence(_pid);
  barrier(rank)
#endif
}

active [4] proctype block_thread() {
  byte rank = _pid / 2, thread = _pid % 2, epoch, form;
  do
  :: atomic { choose_alike(form, GATHER, epoch, 4); tile_send() };
     atomic { tile_wait(); pass_piece_on() };
     atomic { await_result(); form = 0; epoch = (epoch + 1) % EPOCHS };
     tile_next()
  od
}
