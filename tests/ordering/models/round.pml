/* Rounds on one lane, as in include/sluice/channel/end.h. Each takes one hop, or two through any
 * root, and is followed by sl_next or by the kernel's end.
 *
 * RANKS is 2 or 3. ONE_HOP leaves the roots out, and ONE_ROUND_A_LAUNCH leaves sl_next out. */

#define EPOCHS 8 /* for 2^32 */
#define SLOTS (RANKS * 2 * RANKS)
#define SLOT(home, source) (((home) * 2 + STAGE(epoch)) * RANKS + (source))
#define NO_ROOT 0
#define ROOT (hops - 1)

#include "slots.pml"

#ifdef ONE_HOP
#define ROOTS 0
#else
#define ROOTS RANKS
#endif

inline send_all() {
  for (peer : 0 .. RANKS - 1) { send(SLOT(peer, rank), epoch) };
  peer = 0
}

/* sl_receive, and sl_impl_drain for what the caller leaves out. A root keeps its own pack. */
inline collect() {
  for (peer : 0 .. RANKS - 1) {
    if
    :: hops != NO_ROOT && peer == rank
#ifdef NO_DRAIN
    :: peer != rank && rank == 0
#endif
    :: else -> receive(SLOT(rank, peer), epoch, rank)
    fi
  };
  peer = 0
}

#ifdef ONE_REFRESH
#define REFRESH_PERIOD EPOCHS
#else
#define REFRESH_PERIOD (EPOCHS / 2)
#endif

/* sl_impl_refresh_flags */
inline refresh_flags() {
  if
  :: (epoch + 2) % REFRESH_PERIOD < 2 ->
     return_polls(rank); /* they are of the same addresses */
     d_step {
       for (peer : 0 .. RANKS - 1) {
         require(slot_is_free, unread[SLOT(rank, peer)] == 0);
         flag[SLOT(rank, peer)] = epoch;
         resetter[SLOT(rank, peer)] = rank + 1
       };
       peer = 0
     };
#ifndef NO_REFRESH_FENCE
     fence(rank)
#endif
  :: else
  fi
}

active [RANKS] proctype lane() {
  byte rank = _pid, epoch, hops, peer;
  do
  :: atomic {
       choose_alike(hops, ROOTS, epoch, RANKS);
       if
       :: hops == NO_ROOT -> send_all()
       :: hops != NO_ROOT && rank != ROOT -> send(SLOT(ROOT, rank), epoch)
       :: else
       fi
     };
     atomic {
       if
       :: hops == NO_ROOT -> collect()
       :: hops != NO_ROOT && rank == ROOT -> collect(); send_all()
       :: else
       fi
     };
     atomic {
       if
       :: hops != NO_ROOT ->
          receive(SLOT(rank, ROOT), epoch, rank);
#ifdef LL
          refresh_flags()
#endif
       :: else
       fi;
       hops = 0;
       epoch = (epoch + 1) % EPOCHS
     };
     if
     :: end_kernel(rank)
#if defined(ONE_ROUND_A_LAUNCH)
#elif defined(LL) || defined(NO_FENCE)
     :: skip
#else
     :: fence(rank)
#endif
     fi
  od
}
