/* Calls with a header, as in include/sluice/channel/header.h, agree.h and flow.h: sweeps of one hop
 * and of two, and one-way sweeps, in every order. The ranks' calls may differ in any way.
 *
 * There are two ranks, with a thread for each of two lanes, on the sentinel format. A call has one
 * to three packs, so lane 1 may sit it out and lane 0 may have two rounds. sl_next_call goes
 * between calls; a kernel's end does more. One-way calls have no root, and hashes never collide.
 *
 * Besides what slots.pml requires, a call must end with SL_MISMATCH on both ranks if they differ,
 * with no result given, and otherwise on neither. */

#define EPOCHS 2
#define SLOTS 16
#define SLOT(home, source) ((((home) * 2 + lane) * 2 + STAGE(epoch)) * 2 + (source))

#include "barrier.pml"
#include "slots.pml"

#define PEER (1 - rank)
#define LANES 2
#define NUMBERS 4      /* that the signature tells apart */
#define MOST_READERS 2 /* for 2^30 */

#define ONE_HOP 0
#define TWO_HOPS 1 /* lane r has root r */
#define ONE_WAY 2

typedef arguments { byte kind, packs; bit sends, receives };
arguments call[2 * NUMBERS]; /* what each rank's header of each number stands for */
#define MINE call[rank * NUMBERS + calls[rank]]
#define THEIRS call[PEER * NUMBERS + calls[rank]]
#define SIGNATURES_DIFFER (MINE.kind != THEIRS.kind || MINE.packs != THEIRS.packs)
#define FLOWS_DIFFER (MINE.sends != THEIRS.receives || MINE.receives != THEIRS.sends)

#ifdef ONE_HEADER_STAGE
#define HEADER(home, source) header[(home) * 4 + (source)]
#else
#define HEADER(home, source) header[(home) * 4 + number % 2 * 2 + (source)]
#endif
byte header[8] = NUMBERS - 1; /* the call's number; a fresh one is all ones */

#ifdef ONE_BIT_NUMBER
#define HAS_COME(source) (HEADER(rank, source) % 2 == number % 2)
#else
#define HAS_COME(source) (HEADER(rank, source) == number)
#endif

byte counter[2]; /* control->headers */
bit mismatch[2]; /* the sticky error */
byte calls[2];   /* the true number, which only the checks use */
bit stopped[2], ended[NUMBERS];
hidden byte number_is_this_calls, header_is_this_calls, ranks_agree, status_is_right;

#ifdef NO_SHARES
#define SHARE (lane == 0 -> MOST_READERS : 0)
#else
#define SHARE (lane + 1 == LANES || lane + 1 == MINE.packs -> MOST_READERS - lane : 1)
#endif

/* sl_impl_open_header */
inline read_number() {
  number = counter[rank] / MOST_READERS;
  require(number_is_this_calls, number == calls[rank]);
  counter[rank] = (counter[rank] + SHARE) % (NUMBERS * MOST_READERS)
}

#ifdef NO_PAYLOAD
#define DIFFERENCE_SEEN SIGNATURES_DIFFER
#else
#define DIFFERENCE_SEEN (SIGNATURES_DIFFER || FLOWS_DIFFER)
#endif

/* The kit polls headers and packs in one loop, which ends once both have come. */
inline await_headers() {
  atomic {
    if
    :: HAS_COME(0) && HAS_COME(1)
#ifdef EARLY_MISMATCH
    :: HAS_COME(PEER) && DIFFERENCE_SEEN
#endif
    fi;
    require(header_is_this_calls, HEADER(rank, PEER) == number);
    if
    :: DIFFERENCE_SEEN -> mismatch[rank] = 1; goto returned
    :: else
    fi
  }
}

inline send_header() {
  if :: lane == 0 -> HEADER(PEER, rank) = number; HEADER(rank, rank) = number :: else fi
}

#ifdef ONLY_LANE_0_COMPARES
#define COMPARES (lane == 0)
#else
#define COMPARES true
#endif

/* sl_impl_partners: in a lane with several rounds, whoever has no pack sends an acknowledgement. */
#ifdef NO_ACKNOWLEDGEMENT
#define PACED false
#else
#define PACED (lane + LANES < MINE.packs && (MINE.sends || MINE.receives))
#endif

inline send_packs() {
  if
  :: MINE.kind == ONE_HOP -> send(SLOT(PEER, rank), epoch); send(SLOT(rank, rank), epoch)
  :: MINE.kind == TWO_HOPS && rank != lane || MINE.sends || PACED -> send(SLOT(PEER, rank), epoch)
  :: else
  fi
}

inline receive_packs() {
  if
  :: MINE.kind != ONE_WAY || MINE.receives || PACED -> receive(SLOT(rank, PEER), epoch, _pid)
  :: else
  fi;
  if
  :: MINE.kind == TWO_HOPS && rank == lane ->
     send(SLOT(PEER, rank), epoch);
     send(SLOT(rank, rank), epoch);
     receive(SLOT(rank, rank), epoch, _pid)
  :: MINE.kind == ONE_HOP -> receive(SLOT(rank, rank), epoch, _pid)
  :: else
  fi;
  require(ranks_agree, !SIGNATURES_DIFFER && !FLOWS_DIFFER);
  epoch = (epoch + 1) % EPOCHS
}

/* The first thread of a rank to reach a call picks its arguments. No number is special, so it is
 * enough that the calls of one may differ. */
#define MUST_AGREE (THEIRS.packs != 0 && calls[rank] != NUMBERS - 1)

inline pick_arguments() {
  atomic {
    if
    :: MINE.packs == 0 && MUST_AGREE ->
       MINE.kind = THEIRS.kind;
       MINE.packs = THEIRS.packs;
       MINE.sends = THEIRS.receives;
       MINE.receives = THEIRS.sends
    :: MINE.packs == 0 && !MUST_AGREE ->
       if :: MINE.packs = 1 :: MINE.packs = 2 :: MINE.packs = 3 fi;
       if
       :: MINE.kind = ONE_HOP
       :: MINE.kind = TWO_HOPS
       :: MINE.kind = ONE_WAY;
          if :: MINE.sends = 1 :: skip fi;
          if :: MINE.receives = 1 :: skip fi
       fi
    :: else
    fi
  }
}

inline forget(one) {
  one.kind = 0; one.packs = 0; one.sends = 0; one.receives = 0
}

/* By a rank's last thread. A call that both ranks have ended is forgotten, which merges states. */
inline end_call() {
  require(status_is_right, mismatch[rank] == (SIGNATURES_DIFFER || FLOWS_DIFFER));
  stopped[rank] = mismatch[rank];
  if :: ended[calls[rank]] -> forget(MINE); forget(THEIRS) :: else fi;
  ended[calls[rank]] = !ended[calls[rank]];
  calls[rank] = (calls[rank] + 1) % NUMBERS
}

active [4] proctype lane_thread() {
  byte rank = _pid / 2, lane = _pid % 2, number, epoch;
  do
  :: atomic {
       pick_arguments();
       if :: lane >= MINE.packs -> goto returned :: else fi;
       read_number();
       if :: mismatch[rank] -> goto returned :: else fi; /* a faulted channel sends nothing */
       send_packs();
       send_header()
     };
     atomic {
       if :: COMPARES -> await_headers() :: else fi;
       receive_packs();
       if :: lane + LANES >= MINE.packs -> goto returned :: else fi
     };
     atomic { fence(_pid); send_packs() };
     atomic { receive_packs() };
returned:
     skip; /* which ends the atomic step */
     atomic { /* sl_next_call */
       number = 0;
#ifndef NO_FENCE_BETWEEN_CALLS
       fence(_pid);
#endif
       if :: arrivals[rank] == 1 -> end_call() :: else fi;
       barrier(rank);
       if :: stopped[rank] -> break :: else fi
     }
  od
}
