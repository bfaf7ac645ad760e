/* The ingress router: an all-reduce that keeps NaN, infinities and oversized values out of the sum,
 * and reports what it left out. Check, exchange and sum are one kernel.
 *
 *   ./bazelw run //samples:ingress_router -- --in grads.npy --out sum.npy --policy rank --mean
 *
 * With --nodes it launches the kernels of nodes.cu in place of the route_ ones here.
 * samples/guarded_all_reduce.cu is the program to copy. */
#include <sluice/host.h>
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/ingress_router/job.h"
#include "samples/cli/ingress_router/nodes.h"
#include "samples/cli/lib/harness.h"

/* ---- The kernels ---- */

/* Gives every rank the sum of what the policy keeps of everyone's input.
 * A fault stays on the channel, where the host finds it with sl_check. */
SL_DEVICE void route(work w, sl_type type, sl_wire wire) {
  sl_route_tiled(w.channel, w.router, w.in, w.out, w.count, type, w.form, wire);
}

/* Policies `rank` and `all` must first learn which ranks have a bad value anywhere. */
SL_DEVICE void scan(work w, sl_type type, sl_wire wire) {
  sl_route_scan(w.channel, w.router, w.in, w.count, type, wire);
}

/* Type and wire format are compile-time constants, so each kernel holds only its own code. At 128
 * ranks a block has 1024 threads, so the router must keep to the registers of that many. */
__global__ void __launch_bounds__(1024) route_f32(work w) { route(w, SL_F32, SL_SENTINEL); }
__global__ void __launch_bounds__(1024) route_f16(work w) { route(w, SL_F16, SL_SENTINEL); }
__global__ void __launch_bounds__(1024) route_bf16(work w) { route(w, SL_BF16, SL_SENTINEL); }
__global__ void __launch_bounds__(1024) route_f32_ll(work w) { route(w, SL_F32, SL_LL); }
__global__ void __launch_bounds__(1024) route_f16_ll(work w) { route(w, SL_F16, SL_LL); }
__global__ void __launch_bounds__(1024) route_bf16_ll(work w) { route(w, SL_BF16, SL_LL); }

__global__ void scan_f32(work w) { scan(w, SL_F32, SL_SENTINEL); }
__global__ void scan_f16(work w) { scan(w, SL_F16, SL_SENTINEL); }
__global__ void scan_bf16(work w) { scan(w, SL_BF16, SL_SENTINEL); }
__global__ void scan_f32_ll(work w) { scan(w, SL_F32, SL_LL); }
__global__ void scan_f16_ll(work w) { scan(w, SL_F16, SL_LL); }
__global__ void scan_bf16_ll(work w) { scan(w, SL_BF16, SL_LL); }

typedef void (*kernel)(work);

/* By sl_wire, then by sl_type. */
static const kernel route_kernels[2][3] = {{route_f32, route_f16, route_bf16},
                                           {route_f32_ll, route_f16_ll, route_bf16_ll}};
static const kernel scan_kernels[2][3] = {{scan_f32, scan_f16, scan_bf16},
                                          {scan_f32_ll, scan_f16_ll, scan_bf16_ll}};

/* ---- Running them ---- */

#define THREADS 128 /* of the scan, and across nodes */

/* Gives a rank its buffers, its input and its router. */
static work prepare(harness *h, int rank, const router_job *job) {
  const array_job *array = &job->array;
  work w = {h->owner[rank].channel, job->router, NULL, NULL, array->count, array->type,
            array->work.form};
  w.in = harness_upload(h, rank, array->in + (size_t)rank * array->rank_bytes, array->rank_bytes);
  w.out = harness_upload(h, rank, NULL, array->rank_bytes);
  w.router.telemetry = (sl_telemetry *)harness_upload(h, rank, NULL, sizeof(sl_telemetry));
  w.router.clean = (sl_ranks *)harness_upload(h, rank, NULL, sizeof(sl_ranks));
  if (w.router.weights != NULL) {
    w.router.weights =
        (float *)harness_upload(h, rank, w.router.weights, (size_t)array->ranks * sizeof(float));
  }
  return w;
}

/* Fills in the job's results. */
static bool run(harness *h, nodes *n, router_job *job) {
  array_job *array = &job->array;
  bool across = job->nodes > 1;
  if (across ? !nodes_open(n, h, array->ranks, job->nodes, THREADS, &array->channel)
             : !harness_open(h, array->ranks, &array->channel)) {
    return false;
  }
  array->link = across ? n->link : harness_link(h);
  array->symmetric_bytes = h->owner[0].symmetric_bytes;
  work each[SL_MAX_RANKS];
  for (int rank = 0; rank < array->ranks; rank++) each[rank] = prepare(h, rank, job);

  sl_wire wire = array->channel.wire;
  const void *scanner = (const void *)scan_kernels[wire][array->type];
  if (job->router.policy == SL_DROP_RANK || job->router.policy == SL_DROP_ALL) {
    harness_launch(h, scanner, THREADS, sl_packs(array->count, array->type), each, sizeof(work));
  }
  if (across) {
    route_across_nodes(h, n, job, each);
  } else {
    array->work.kernel = (const void *)route_kernels[wire][array->type];
    harness_launch_planned(h, array->work, array->rank_bytes, each, sizeof(work));
  }
  harness_finish(h);

  for (int rank = 0; rank < array->ranks; rank++) {
    harness_download(h, rank, array->out + (size_t)rank * array->rank_bytes, each[rank].out,
                     array->rank_bytes);
    harness_download(h, rank, &job->telemetry[rank], each[rank].router.telemetry,
                     sizeof(sl_telemetry));
  }
  return h->ok;
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  static router_job job;
  exit_status status = router_job_load(argc, argv, &job);
  if (job.options.help) return fputs(router_usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (status == STATUS_DONE) {
    harness h;
    static nodes n;
    bool ok = run(&h, &n, &job);
    nodes_close(&n, &h);
    if (ok && process_leads()) ok = router_job_deliver(&job);
    if (ok && process_leads()) router_job_report(&job);
    if (!ok) status = STATUS_FAILED;
  }
  array_job_free(&job.array);
  return status;
}
