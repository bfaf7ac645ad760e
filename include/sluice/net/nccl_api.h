/* NCCL's own headers, in the order that they need and without their warnings. */
#ifndef SL_NET_NCCL_API_H
#define SL_NET_NCCL_API_H

#include <nccl.h> /* before 2.32, nccl_device.h needs this first */

#if NCCL_VERSION_CODE < 22800
#error "Sluice needs NCCL 2.28 or later, for its device API"
#endif

/* nvcc takes the toolkit's directory with -I, so an NCCL there is no system header. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <nccl_device.h>
#pragma GCC diagnostic pop

#endif
