/* Poisson's equation on a square, solved in fp64 by conjugate gradients in one launch on each rank.
 *
 *   ./bazelw run //samples:conjugate_gradient -- --ranks 4 --size 64
 *
 * Each rank has a band of rows and one block, in which a thread has two columns and one lane. An
 * iteration is three rounds: the halo exchange on every lane, and two dot products on lane 0. Sums
 * have the same bits on every rank, so all stop at the same iteration. */
#include <math.h>
#include <sluice/host.h>
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"

#define MAX_SIZE 512
#define MAX_ITERATIONS 4000
#define TOLERANCE 1e-10 /* of the residual's norm, against the first */

/* One rank's band. The arrays are [rows][size]; x starts as 0, and r and p as the right-hand side.
 */
typedef struct {
  sl_channel channel;
  int size, rows;
  double *x, *r, *p, *ap;
  double *squares; /* receives r . r before each iteration, and after the last */
  int *iterations;
} band;

SL_DEVICE sl_pack pair(double first, double second) {
  sl_acc acc = sl_acc_zero();
  acc.f64[0] = first;
  acc.f64[1] = second;
  return sl_narrow(acc, SL_F64);
}

/* The sum of `mine` over every thread of every rank, or NaN once any of the block's lanes has a
 * fault. */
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

/* Gives the neighbours this band's outer rows of p, and takes theirs. Past the square's edge p is
 * 0. */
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

/* ap = A p in this thread's columns. Returns their part of p . ap. */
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

__global__ void __launch_bounds__(MAX_SIZE / 2) solve(band b) {
  int column = 2 * (int)threadIdx.x, done = 0;
  sl_round round = sl_begin(b.channel, threadIdx.x, SL_LL);
  double squares = sum_everywhere(&round, step(b, column, 0));
  double goal = squares * TOLERANCE * TOLERANCE;

  for (;; done++) {
    if (threadIdx.x == 0) b.squares[done] = squares;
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
  if (threadIdx.x == 0) *b.iterations = done;
}

/* ---- The host ---- */

static const char usage[] =
    "usage: conjugate_gradient [--ranks N] [--size S]\n"
    "Solves Poisson's equation on S by S points, and checks every iteration against one rank's "
    "solve.\n"
    "  --ranks N  1 to 128, and at most S (default 8)\n"
    "  --size S   an even number from 2 to 512 (default 48)\n";

/* A whole square's solve. */
typedef struct {
  int size, iterations;
  double x[MAX_SIZE * MAX_SIZE], squares[MAX_ITERATIONS + 1];
} solution;

static double source(int at) { return sin(0.37 * at * at); }

static int first_row(int size, int ranks, int rank) { return size * rank / ranks; }

static bool solve_on(int ranks, solution *s) {
  static double right_side[MAX_SIZE * MAX_SIZE];
  for (int at = 0; at < s->size * s->size; at++) right_side[at] = source(at);
  sl_workload work = {};
  work.ranks = ranks;
  work.max_bytes = (sl_u64)s->size * sizeof(double); /* a row of the halo */
  work.form = SL_FORM_ROUNDS;
  work.config.wire = SL_LL;
  rig r;
  rig_open_planned(&r, work);

  band each[SL_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) {
    int first = first_row(s->size, ranks, rank), rows = first_row(s->size, ranks, rank + 1) - first;
    size_t bytes = (size_t)rows * (size_t)s->size * sizeof(double);
    const double *mine = &right_side[first * s->size];
    band b = {r.owner[rank].channel,
              s->size,
              rows,
              (double *)rig_upload(&r, rank, NULL, bytes),
              (double *)rig_upload(&r, rank, mine, bytes),
              (double *)rig_upload(&r, rank, mine, bytes),
              (double *)rig_upload(&r, rank, NULL, bytes),
              (double *)rig_upload(&r, rank, NULL, sizeof s->squares),
              (int *)rig_upload(&r, rank, NULL, sizeof(int))};
    each[rank] = b;
  }
  rig_launch(&r, (const void *)solve, s->size / 2, 1, each, sizeof(band));
  rig_finish(&r);

  for (int rank = 0; rank < ranks; rank++) {
    rig_download(&r, rank, &s->x[first_row(s->size, ranks, rank) * s->size], each[rank].x,
                 (size_t)each[rank].rows * (size_t)s->size * sizeof(double));
    rig_download(&r, rank, s->squares, each[rank].squares, sizeof s->squares);
    rig_download(&r, rank, &s->iterations, each[rank].iterations, sizeof(int));
  }
  bool ok = r.ok;
  rig_close(&r);
  return ok;
}

static double x_at(const solution *s, int row, int column) {
  bool inside = row >= 0 && row < s->size && column >= 0 && column < s->size;
  return inside ? s->x[(size_t)row * (size_t)s->size + (size_t)column] : 0;
}

/* The norm of source - A x, worked out on the host. */
static double residual(const solution *s) {
  double squares = 0;
  for (int row = 0; row < s->size; row++) {
    for (int column = 0; column < s->size; column++) {
      double around = x_at(s, row, column - 1) + x_at(s, row, column + 1) +
                      x_at(s, row - 1, column) + x_at(s, row + 1, column);
      squares += pow(source(row * s->size + column) - (4 * x_at(s, row, column) - around), 2);
    }
  }
  return sqrt(squares);
}

static bool check(int ranks, const solution *many, const solution *one) {
  double first = sqrt(one->squares[0]), left = residual(many) / first, apart = 0;
  int shared = many->iterations < one->iterations ? many->iterations : one->iterations;
  for (int i = 0; i <= shared; i++) {
    double gap = fabs(sqrt(many->squares[i]) - sqrt(one->squares[i])) / first;
    if (!(gap <= apart)) apart = gap;
  }
  printf("%d rank%s: %d iterations, %d rounds in one launch, residual %.1e of the first\n", ranks,
         ranks == 1 ? "" : "s", many->iterations, 3 * many->iterations + 2, left);
  printf(
      "one rank: %d iterations, whose residuals differ from those by at most %.1e of the first\n",
      one->iterations, apart);
  if (!(left <= 2 * TOLERANCE)) return log_error("the host finds that the solution is wrong");
  return apart <= TOLERANCE || log_error("the iterations differ by more than rounding");
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  flag ranks_flag = {"--ranks", true, NULL}, size_flag = {"--size", true, NULL},
       help = {"--help", false, NULL};
  flag *const known[] = {&ranks_flag, &size_flag, &help, NULL};
  size_t ranks = process_ranks(8), size = 48;
  if (!flags_parse(argc, argv, known) || !flag_integer(&ranks_flag, 1, SL_MAX_RANKS, &ranks) ||
      !process_fits(ranks, "--ranks") || !flag_integer(&size_flag, 2, MAX_SIZE, &size)) {
    return STATUS_BAD_INPUT;
  }
  if (help.text != NULL) return fputs(usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (size % 2 != 0 || size < ranks) {
    log_error("--size is %zu: it must be even, with a row for each of %zu ranks", size, ranks);
    return STATUS_BAD_INPUT;
  }

  static solution many, one;
  many.size = one.size = (int)size;
  return solve_on((int)ranks, &many) && solve_on(1, &one) && check((int)ranks, &many, &one)
             ? STATUS_DONE
             : STATUS_FAILED;
}
