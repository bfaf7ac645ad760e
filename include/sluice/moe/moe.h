/* Routed tokens: dispatch and combine for a mixture of experts, with no barrier between ranks.
 *
 * One call of the layer, on every rank, whether it has tokens or not:
 *
 *   first kernel    sl_moe_call call = sl_moe_begin(moe, tokens);
 *                   sl_moe_route route = sl_moe_plan(&call, token, ids, weights);
 *                   sl_moe_send(&call, &route, index, pack);       each pack of each token, once
 *   same or later   sl_moe_receive(&call);                         fills moe.received
 *   later           sl_moe_return(&call, ticket, index, pack);     each pack of each entry, once
 *   same or later   sl_moe_combine(&call, token, index, SL_BF16);  each pack of each token, once
 *                   sl_moe_end(&call);
 *
 * sl_moe_finish does the last three for the results of a library's GEMM. Every kernel after the
 * first gets its `call` from sl_moe_resume. The next call begins in a new kernel. moe_nccl.h makes
 * the buffer, or moe_host.h over plain memory.
 *
 * Invariant: in every call every live rank receives a header from every live rank, which sent it
 * after its kernels of the call before had finished. layout.h derives the reuse of each slot. */
#ifndef SL_MOE_MOE_H
#define SL_MOE_MOE_H

#include "call.h"
#include "finish.h"
#include "quantized.h"
#include "receive.h"

#endif
