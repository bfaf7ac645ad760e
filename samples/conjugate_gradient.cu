/* Poisson's equation on a square, solved in fp64 by conjugate gradients in one launch on each rank.
 *
 * Each rank has a band of rows and one block, in which a thread has two columns and one channel
 * lane. An iteration is three rounds: the halo exchange on every lane, and two dot products on lane
 * 0. Sums have the same bits on every rank, so all stop at the same iteration.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/conjugate_gradient.cu -lnccl -o conjugate_gradient
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <math.h>
#include <sluice/sluice.h>

/* ---- Kernel ---- */

#define MAX_SIZE 512
#define MAX_ITERATIONS 4000
#define TOLERANCE 1e-10 /* of the residual's norm, against the first */

/* One rank's rows of the vectors. x starts as 0, and r and p as the right-hand side. */
typedef struct {
  int size, rows;
  double *x, *r, *p, *ap; /* [rows][size] */
} band;

SL_DEVICE sl_pack pair(double first, double second) {
  sl_acc acc = sl_acc_zero();
  acc.f64[0] = first;
  acc.f64[1] = second;
  return sl_narrow(acc, SL_F64);
}

/* The sum of `mine` over every thread of every rank, or NaN after a fault in the block. */
SL_DEVICE double sum_everywhere(sl_round *round, double mine) {
  __shared__ sl_scratch scratch;
  __shared__ double total;
  double block = sl_block_sum_f64(mine, &scratch);
  if (threadIdx.x == 0) {
    sl_broadcast(round, pair(block, 0));
    total = sl_receive_sum(round, sl_live(round), SL_F64, NULL).f64[0];
    sl_next(round);
  }
  return __syncthreads_or(round->status != SL_OK) ? NAN : total;
}

/* Gives the neighbours this band's outer rows of p, and takes theirs. Past the edge p is 0. */
SL_DEVICE void exchange_halo(sl_round *round, const double *top, const double *bottom,
                             sl_acc *above, sl_acc *below) {
  int up = round->rank - 1, down = round->rank + 1;
  if (up >= 0) sl_send(round, up, pair(top[0], top[1]));
  if (down < round->ranks) sl_send(round, down, pair(bottom[0], bottom[1]));

  *above = *below = sl_acc_zero();
  for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      *above = sl_mask_fma(*above, got.pack[k], SL_F64,
                           sl_and(got.present[k], sl_mask_if(first + k == up)), 1);
      *below = sl_mask_fma(*below, got.pack[k], SL_F64,
                           sl_and(got.present[k], sl_mask_if(first + k == down)), 1);
    }
  }
  sl_next(round);
}

/* REPLACE with your operator, which must be symmetric and positive definite.
 * ap = A p in this thread's columns. Returns their part of p . ap. */
SL_DEVICE double apply(band b, int column, sl_acc above, sl_acc below) {
  double dot = 0;
  for (int row = 0; row < b.rows; row++) {
    SL_UNROLL for (int e = 0; e < 2; e++) {
      int c = column + e, at = row * b.size + c;
      double sides = (c > 0 ? b.p[at - 1] : 0) + (c + 1 < b.size ? b.p[at + 1] : 0);
      double ends = (row > 0 ? b.p[at - b.size] : above.f64[e]) +
                    (row + 1 < b.rows ? b.p[at + b.size] : below.f64[e]);
      b.ap[at] = 4 * b.p[at] - sides - ends;
      dot += b.p[at] * b.ap[at];
    }
  }
  return dot;
}

/* Takes a step in this thread's columns. Returns their part of r . r. */
SL_DEVICE double step(band b, int column, double length) {
  double dot = 0;
  for (int at = column; at < b.rows * b.size; at += at % 2 == 0 ? 1 : b.size - 1) {
    b.x[at] += length * b.p[at];
    b.r[at] -= length * b.ap[at];
    dot += b.r[at] * b.r[at];
  }
  return dot;
}

/* history receives r . r before each iteration, and after the last. */
__global__ void __launch_bounds__(MAX_SIZE / 2)
    solve(sl_channel channel, band b, double *history, int *iterations) {
  int column = 2 * (int)threadIdx.x, done = 0;
  sl_round round = sl_begin(channel, threadIdx.x, SL_LL);
  double squares = sum_everywhere(&round, step(b, column, 0));
  double goal = squares * TOLERANCE * TOLERANCE;

  for (;; done++) {
    if (threadIdx.x == 0) history[done] = squares;
    if (!(squares > goal) || done == MAX_ITERATIONS) break;

    sl_acc above, below;
    exchange_halo(&round, b.p + column, b.p + (b.rows - 1) * b.size + column, &above, &below);
    double length = squares / sum_everywhere(&round, apply(b, column, above, below));
    double before = squares;
    squares = sum_everywhere(&round, step(b, column, length));
    for (int at = column; at < b.rows * b.size; at += at % 2 == 0 ? 1 : b.size - 1) {
      b.p[at] = b.r[at] + squares / before * b.p[at];
    }
    __syncthreads(); /* apply reads the neighbouring columns */
  }
  sl_end(&round); /* the host sees any fault with sl_check */
  if (threadIdx.x == 0) *iterations = done;
}

static int first_row(int size, int ranks, int rank) { return size * rank / ranks; }

/* REPLACE with your right-hand side. */
static double source(int at) { return sin(0.37 * at * at); }

/* REPLACE along with apply: the norm of source - A x over the whole square, on the host. */
static double residual(const double *x, int size) {
  double squares = 0;
  for (int at = 0; at < size * size; at++) {
    int row = at / size, column = at % size;
    double around = (column > 0 ? x[at - 1] : 0) + (column + 1 < size ? x[at + 1] : 0) +
                    (row > 0 ? x[at - size] : 0) + (row + 1 < size ? x[at + size] : 0);
    squares += pow(source(at) - (4 * x[at] - around), 2);
  }
  return sqrt(squares);
}

#ifndef SAMPLE_NO_MAIN /* cli/conjugate_gradient.cu brings its own */
#include <sluice/nccl.h>

#include "common.h"

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "conjugate_gradient"));
  int size = 4 * w.ranks; /* even, at most MAX_SIZE, and with a row for each rank */
  size_t row_bytes = size * sizeof(double);
  sl_workload work = {};
  work.ranks = w.ranks;
  work.max_bytes = row_bytes; /* of the halo, which takes a lane for each thread */
  work.form = SL_FORM_ROUNDS;
  work.config.wire = SL_LL; /* f64 needs it */
  sl_plan plan;
  CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan));

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan.config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan.config, owner));

  /* The kernels wait for each other, so allocate, copy and load before the first launch. */
  static double right_side[MAX_SIZE * MAX_SIZE], x[MAX_SIZE * MAX_SIZE], *history[SL_MAX_RANKS];
  static band bands[SL_MAX_RANKS];
  static int *iterations[SL_MAX_RANKS];
  for (int at = 0; at < size * size; at++) right_side[at] = source(at);
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    int first = first_row(size, w.ranks, r);
    band *b = &bands[r];
    b->size = size;
    b->rows = first_row(size, w.ranks, r + 1) - first;
    b->x = (double *)device_array(&w, r, NULL, b->rows * row_bytes);
    b->r = (double *)device_array(&w, r, &right_side[first * size], b->rows * row_bytes);
    b->p = (double *)device_array(&w, r, &right_side[first * size], b->rows * row_bytes);
    b->ap = (double *)device_array(&w, r, NULL, b->rows * row_bytes);
    history[r] = (double *)device_array(&w, r, NULL, (MAX_ITERATIONS + 1) * sizeof(double));
    iterations[r] = (int *)device_array(&w, r, NULL, sizeof(int));
    load_kernel((const void *)solve);
  }
  double start = residual(x, size);

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    solve<<<1, size / 2, 0, w.stream[r]>>>(owner[r].channel, bands[r], history[r], iterations[r]);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check ---- */
  int done = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, &x[first_row(size, w.ranks, r) * size], bands[r].x, bands[r].rows * row_bytes);
    copy(&w, r, &done, iterations[r], sizeof done);
  }
  double left = residual(x, size) / start;
  bool solved = left <= 2 * TOLERANCE;
  printf("%d ranks, %s: %d iterations leave %.1e of the residual; the solution is %s\n", w.ranks,
         link_name(&w, owner), done, left, solved ? "right" : "wrong");

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return !solved;
}
#endif
