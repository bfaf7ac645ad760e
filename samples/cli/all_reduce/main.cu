/* All-reduce four ways, for every type and operation.
 *
 *   ./bazelw run //samples:all_reduce -- --in x.npy --out y.npy --op max --algo two-shot
 *
 * One process drives every rank, or a launcher starts one for each. */
#include <sluice/host.h>
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/all_reduce/job.h"
#include "samples/cli/lib/harness.h"

/* ---- The kernels ---- */

/* One rank's arguments. */
typedef struct {
  sl_channel channel;
  sl_filter filter; /* which ranks and values count, and with what weight */
  void *data;       /* the input, and then the output */
  sl_u64 count;
  sl_type type;
  sl_op op;
  sl_form form;
} work;

/* A fault stays on the channel, where the host finds it with sl_check. */
SL_DEVICE void tiled(work w, sl_type type, sl_op op, sl_form form, sl_wire wire) {
  sl_all_reduce_tiled(w.channel, w.filter, w.data, w.data, w.count, type, op, form, wire);
}

/* The two algorithms whose order of addition is not fixed. */
SL_DEVICE void unordered(work w, sl_type type, sl_algorithm algorithm, sl_wire wire) {
  sl_all_reduce(w.channel, w.filter, w.data, w.data, w.count, type, SL_SUM, algorithm, wire);
}

/* With compile-time constants, each of these holds only the code for its own case. So does the
 * number of ranks, if you know it: pass sl_with_ranks(w.channel, 8). */
__global__ void one_shot(work w) { tiled(w, SL_F32, SL_SUM, SL_FORM_ONE_SHOT, SL_SENTINEL); }
__global__ void two_shot(work w) { tiled(w, SL_F32, SL_SUM, SL_FORM_TWO_SHOT, SL_SENTINEL); }
__global__ void atomic(work w) { unordered(w, SL_F32, SL_ATOMIC, SL_COUNTED); }
__global__ void in_switch(work w) { unordered(w, SL_F32, SL_IN_SWITCH, SL_SENTINEL); }

/* Run-time values work too, in larger kernels. These serve every other choice of flags. At 128
 * ranks a block has 1024 threads, so they must keep to the registers of that many. */
#define ANY __global__ void __launch_bounds__(1024)

SL_DEVICE sl_wire wire_of(work w) { return w.channel.wire == SL_LL ? SL_LL : SL_SENTINEL; }

ANY any_f32(work w) { tiled(w, SL_F32, w.op, w.form, wire_of(w)); }
ANY any_f16(work w) { tiled(w, SL_F16, w.op, w.form, wire_of(w)); }
ANY any_bf16(work w) { tiled(w, SL_BF16, w.op, w.form, wire_of(w)); }
ANY any_f64(work w) { tiled(w, SL_F64, w.op, w.form, SL_LL); }
ANY any_int32(work w) { tiled(w, w.type == SL_I32 ? SL_I32 : SL_U32, w.op, w.form, SL_LL); }
ANY any_int64(work w) { tiled(w, w.type == SL_I64 ? SL_I64 : SL_U64, w.op, w.form, SL_LL); }

__global__ void any_unordered(work w) {
  sl_type type = w.type == SL_F32 ? SL_F32 : w.type == SL_F16 ? SL_F16 : SL_BF16;
  if (w.channel.wire == SL_COUNTED) {
    unordered(w, type, SL_ATOMIC, SL_COUNTED);
  } else {
    unordered(w, type, SL_IN_SWITCH, wire_of(w));
  }
}

/* ---- Running them ---- */

typedef void (*kernel)(work);

static kernel kernel_for(const array_job *array, sl_op op) {
  static const kernel by_algorithm[] = {one_shot, two_shot, atomic, in_switch};
  static const kernel by_type[] = {any_f32,   any_f16,   any_bf16,  any_f64,
                                   any_int32, any_int32, any_int64, any_int64};
  if (array->type == SL_F32 && op == SL_SUM && array->channel.wire != SL_LL)
    return by_algorithm[array->algorithm];
  return array->work.form == SL_FORM_ROUNDS ? any_unordered : by_type[array->type];
}

static bool run(harness *h, reduce_job *job) {
  array_job *array = &job->array;
  if (!harness_open(h, array->ranks, &array->channel)) return false;
  array->link = harness_link(h);

  work each[SL_MAX_RANKS];
  for (int rank = 0; rank < array->ranks; rank++) {
    void *data =
        harness_upload(h, rank, array->in + (size_t)rank * array->rank_bytes, array->rank_bytes);
    work w = {h->owner[rank].channel, job->filter, data, array->count, array->type, job->op,
              array->work.form};
    if (w.filter.weights != NULL) {
      w.filter.weights =
          (float *)harness_upload(h, rank, w.filter.weights, (size_t)array->ranks * sizeof(float));
    }
    each[rank] = w;
  }
  array->work.kernel = (const void *)kernel_for(array, job->op);
  harness_launch_planned(h, array->work, array->rank_bytes, each, sizeof(work));
  harness_finish(h);
  for (int rank = 0; rank < array->ranks; rank++) {
    harness_download(h, rank, array->out + (size_t)rank * array->rank_bytes, each[rank].data,
                     array->rank_bytes);
  }
  return h->ok;
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  reduce_job job;
  exit_status status = reduce_job_load(argc, argv, &job);
  if (job.options.help) return fputs(reduce_usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (status == STATUS_DONE) {
    harness h;
    bool ok = run(&h, &job);
    harness_close(&h);
    if (!ok || (process_leads() && !reduce_job_deliver(&job))) status = STATUS_FAILED;
  }
  array_job_free(&job.array);
  return status;
}
