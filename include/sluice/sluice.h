/* Sluice: everything that a kernel needs. It includes nothing from CUDA, NCCL or libc.
 *
 * Host code makes channels with nccl.h, or over plain memory with host.h. */
#ifndef SL_SLUICE_H
#define SL_SLUICE_H

#include "base/ranks.h"
#include "channel/agree.h"
#include "channel/end.h"
#include "channel/grid.h"
#include "channel/one_way.h"
#include "channel/signal.h"
#include "channel/sweep.h"
#include "collectives/argmax.h"
#include "collectives/atomic.h"
#include "collectives/merge.h"
#include "collectives/norm.h"
#include "collectives/reduce.h"
#include "collectives/sequence_parallel.h"
#include "collectives/split_phase.h"
#include "collectives/tiled.h"
#include "collectives/transfer.h"
#include "fuse/block.h"
#include "fuse/formats.h"
#include "fuse/fp8.h"
#include "fuse/gate.h"
#include "fuse/norm.h"
#include "fuse/pdl.h"
#include "moe/moe.h"
#include "pack/accum.h"
#include "pack/buffer.h"
#include "pack/filter_types.h"
#include "pack/mask.h"
#include "pack/pack.h"
#include "router/gradient.h"
#include "router/route.h"
#include "router/scan.h"
#include "router/tiled.h"
#include "router/types.h"
#include "window.h"

#endif
