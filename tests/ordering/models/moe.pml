/* Calls of an MoE layer, as in include/sluice/moe/layout.h. There are two ranks with one token
 * each, which in every call goes to any of the ranks or to none. One kernel sends and receives, and
 * the next returns and combines. There is no fence, and only headers are double-buffered.
 *
 * A header is LL, so it is free as soon as it has been read. */

#define EPOCHS 4
#define SLOTS 16
#define HEADER(home, source) (((home) * 2 + STAGE(epoch)) * 2 + (source))
#define ROW(home, source) (8 + (home) * 2 + (source))
#define RETURN(home, source) (12 + (home) * 2 + (source))
#define GOES(from, to) ((routes >> ((from) * 2 + (to))) & 1)

#include "slots.pml"

inline receive_header(source) {
  atomic { receive(HEADER(rank, source), epoch, rank); resetter[HEADER(rank, source)] = 0 }
}

active [2] proctype gpu() {
  byte rank = _pid, epoch, routes, peer;
  do
  :: choose_alike(routes, 15, epoch, 2);
     for (peer : 0 .. 1) { /* sl_moe_begin and sl_moe_send */
       send(HEADER(peer, rank), epoch);
       if :: GOES(rank, peer) -> send(ROW(peer, rank), epoch) :: else fi
     };
     for (peer : 0 .. 1) { /* sl_moe_receive */
       receive_header(peer);
       if :: GOES(peer, rank) -> receive(ROW(rank, peer), epoch, rank) :: else fi
     };
#ifndef RETURN_IN_THE_RECEIVES_KERNEL
     end_kernel(rank);
#endif
     for (peer : 0 .. 1) { /* sl_moe_return */
       if :: GOES(peer, rank) -> send(RETURN(peer, rank), epoch) :: else fi
     };
     for (peer : 0 .. 1) { /* sl_moe_combine */
       if :: GOES(rank, peer) -> receive(RETURN(rank, peer), epoch, rank) :: else fi
     };
#ifndef BEGIN_IN_THE_COMBINES_KERNEL
     end_kernel(rank);
#endif
     atomic { routes = 0; peer = 0; epoch = (epoch + 1) % EPOCHS }
  od
}
