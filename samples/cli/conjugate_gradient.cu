/* The solver of samples/conjugate_gradient.cu at any size, also under a launcher, with every
 * iteration checked against one rank's solve.
 *
 *   ./bazelw run //samples:conjugate_gradient -- --ranks 4 --size 64 */
#include <math.h>
#include <stdio.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"

#define SAMPLE_NO_MAIN
#include "samples/conjugate_gradient.cu"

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

static bool solve_on(int ranks, solution *s) {
  static double right_side[MAX_SIZE * MAX_SIZE];
  for (int at = 0; at < s->size * s->size; at++) right_side[at] = source(at);
  sl_workload work = {};
  work.ranks = ranks;
  work.max_bytes = (sl_u64)s->size * sizeof(double); /* a row of the halo */
  work.form = SL_FORM_ROUNDS;
  work.config.wire = SL_LL;
  harness h;
  harness_open_planned(&h, work);

  band each[SL_MAX_RANKS];
  double *history[SL_MAX_RANKS];
  int *iterations[SL_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) {
    int first = first_row(s->size, ranks, rank), rows = first_row(s->size, ranks, rank + 1) - first;
    size_t bytes = (size_t)rows * (size_t)s->size * sizeof(double);
    const double *mine = &right_side[first * s->size];
    each[rank] = {s->size,
                  rows,
                  (double *)harness_upload(&h, rank, NULL, bytes),
                  (double *)harness_upload(&h, rank, mine, bytes),
                  (double *)harness_upload(&h, rank, mine, bytes),
                  (double *)harness_upload(&h, rank, NULL, bytes)};
    history[rank] = (double *)harness_upload(&h, rank, NULL, sizeof s->squares);
    iterations[rank] = (int *)harness_upload(&h, rank, NULL, sizeof(int));
    if (harness_use(&h, rank)) harness_grid(&h, (const void *)solve, s->size / 2, 1); /* loads it */
  }
  harness_ready(&h);
  for (int rank = h.team.first; harness_use(&h, rank); rank++) {
    solve<<<1, s->size / 2, 0, h.team.stream[rank]>>>(h.owner[rank].channel, each[rank],
                                                      history[rank], iterations[rank]);
    harness_cuda(&h, cudaGetLastError(), "launch a kernel");
  }
  harness_finish(&h);

  for (int rank = 0; rank < ranks; rank++) {
    harness_download(&h, rank, &s->x[first_row(s->size, ranks, rank) * s->size], each[rank].x,
                     (size_t)each[rank].rows * (size_t)s->size * sizeof(double));
    harness_download(&h, rank, s->squares, history[rank], sizeof s->squares);
    harness_download(&h, rank, &s->iterations, iterations[rank], sizeof(int));
  }
  bool ok = h.ok;
  harness_close(&h);
  return ok;
}

static bool check(int ranks, const solution *many, const solution *one) {
  double first = sqrt(one->squares[0]), left = residual(many->x, many->size) / first, apart = 0;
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
