/* The slots that the models exchange through, under PTX and the assumptions in docs/concepts.md.
 *
 * A slot is one word of a pack, since each word shows its own arrival. Stores may land in any
 * order, but only the worst timing need be searched:
 *
 * - A send lands at once. Every read is a poll, so a late store is the same as a slow reader.
 * - A reset lands at its thread's next fence or kernel end. Until then only that thread sees it.
 * - A run of polls and the sends after it are one atomic step, unless a poll waits. Other threads
 *   see only the sends, and a late poll is worse than a late send.
 *
 * So a send must find its slot read and reset, a poll must return its own round's pack, and no
 * thread may wait for ever. Rounds go on without end, with epochs that wrap. Deadlines, deaths and
 * dropped ranks are left to the simulator.
 *
 * The model defines SLOTS and EPOCHS. LL selects that wire format, and WITHDRAW=N takes away an
 * assumption. */

#ifndef WITHDRAW
#define WITHDRAW 0
#endif

byte unread[SLOTS];   /* 1 + the epoch of the pack that it holds */
byte resetter[SLOTS]; /* 1 + the thread whose store to it, on its own GPU, has yet to land */

hidden byte at, slot_is_free, pack_is_this_rounds;

/* Spin's report then has the name. */
inline require(name, condition) { name = (condition); assert(name) }

#ifdef LL
byte flag[SLOTS] = EPOCHS - 1;
#define ARRIVED(slot, epoch, thread) (flag[slot] == (epoch))
#else
#define ARRIVED(slot, epoch, thread) \
  (unread[slot] != 0 || (resetter[slot] != 0 && resetter[slot] != (thread) + 1))
#endif

inline send(slot, epoch) {
  d_step {
    require(slot_is_free, unread[slot] == 0 && resetter[slot] == 0);
    unread[slot] = (epoch) + 1;
#ifdef LL
    require(pack_is_this_rounds, flag[slot] != epoch); /* or a poll would not wait for this */
    flag[slot] = epoch
#endif
  }
}

inline poll_and_reset(slot, epoch, thread) {
  d_step {
    ARRIVED(slot, epoch, thread);
    require(pack_is_this_rounds, unread[slot] == (epoch) + 1);
    unread[slot] = 0;
#ifndef LL
    resetter[slot] = (thread) + 1
#endif
  }
}

#if WITHDRAW == 1
/* A thread runs on past a poll, which returns as late as PTX lets it: at a fence, the kernel's end
 * or the slot's next poll. */
byte poller[SLOTS], polled_epoch[SLOTS];

inline return_poll(slot, thread) {
  if
  :: atomic {
       poller[slot] == (thread) + 1;
       poll_and_reset(slot, polled_epoch[slot], thread);
       poller[slot] = 0;
       polled_epoch[slot] = 0
     }
  :: else
  fi
}

inline receive(slot, epoch, thread) {
  atomic { return_poll(slot, thread); poller[slot] = (thread) + 1; polled_epoch[slot] = epoch }
}

inline return_polls(thread) {
  byte open;
  atomic { for (open : 0 .. SLOTS - 1) { return_poll(open, thread) }; open = 0 }
}
#else
#define receive poll_and_reset
#define return_polls(thread) skip
#endif

inline land_resets(thread) {
  d_step {
    for (at : 0 .. SLOTS - 1) { resetter[at] = (resetter[at] == (thread) + 1 -> 0 : resetter[at]) };
    at = 0
  }
}

/* fence.acq_rel.gpu */
inline fence(thread) {
  return_polls(thread);
#if WITHDRAW != 4
  land_resets(thread)
#endif
}

inline end_kernel(thread) {
  return_polls(thread);
#if WITHDRAW != 2
  land_resets(thread)
#endif
}

#ifdef ONE_STAGE
#define STAGE(epoch) 0
#else
#define STAGE(epoch) ((epoch) % 2)
#endif

/* What all `threads` do in a round: the first to get there picks any number up to `most`. */
byte choice[EPOCHS], choosers[EPOCHS];

inline choose_alike(result, most, epoch, threads) {
  atomic {
    if
    :: choosers[epoch] == 0 -> select(result : 0 .. most)
    :: else -> result = choice[epoch]
    fi;
    choosers[epoch] = (choosers[epoch] + 1) % (threads);
    choice[epoch] = (choosers[epoch] == 0 -> 0 : result)
  }
}
