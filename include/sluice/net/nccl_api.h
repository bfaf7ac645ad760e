/* NCCL's own headers, in the order that they need and without their warnings. */
#ifndef SL_NET_NCCL_API_H
#define SL_NET_NCCL_API_H

#include <nccl.h> /* before 2.32, nccl_device.h needs this first */

#define SL_IMPL_OLDEST_NCCL 22807 /* 2.28.3 lacks members that the kit uses */
#if NCCL_VERSION_CODE < SL_IMPL_OLDEST_NCCL
#error "Sluice needs NCCL 2.28.7 or later, for its device API"
#endif

/* Whether GIN has weak signals beside the strong ones, and must be told which are needed. */
#define SL_IMPL_GIN_HAS_SIGNAL_KINDS (NCCL_VERSION_CODE >= 23005)

/* nvcc takes the toolkit's directory with -I, so an NCCL there is no system header. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <nccl_device.h>
#pragma GCC diagnostic pop

#endif
