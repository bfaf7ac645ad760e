/* The layer of samples/allreduce_rmsnorm.cu at any size, also under a launcher, as a decode step
 * that is captured in a CUDA graph once and replayed. With small blocks it runs the same steps
 * unfused, which gives the same bits.
 *
 *   ./bazelw run //samples:allreduce_rmsnorm -- --hidden 2880 --tokens 4 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/convert.h"
#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/require.h"

#define SAMPLE_NO_MAIN
#include "samples/allreduce_rmsnorm.cu"

enum { MAX_THREADS = 1024 };

/* One rank's part of the layer. */
typedef struct {
  unsigned rows;     /* of this rank's weights */
  unsigned short *x; /* [tokens][rows] */
  sl_pack *weights;  /* [rows][hidden] */
  sl_pack *product;  /* [tokens][hidden] */
  sl_norm norm;      /* the sizes, the gain, the residual and the output */
} layer;

/* With the number of ranks as a compile-time constant, each of these holds one path. */
SL_DEVICE void on_8(sl_channel channel, const sl_pack *product, sl_norm norm, sl_form form) {
  sl_launch_wait();
  sl_all_reduce_norm(sl_with_ranks(channel, 8), sl_keep_all(), product, norm, SL_BF16, form,
                     SL_SENTINEL);
}

extern "C" __global__ void __launch_bounds__(256, 4)
    one_shot_on_8(sl_channel channel, const sl_pack *product, sl_norm norm) {
  on_8(channel, product, norm, SL_FORM_ONE_SHOT);
}

extern "C" __global__ void __launch_bounds__(256, 4)
    two_shot_on_8(sl_channel channel, const sl_pack *product, sl_norm norm) {
  on_8(channel, product, norm, SL_FORM_TWO_SHOT);
}

/* The unfused steps, for blocks of any size. */
extern "C" __global__ void all_reduce(sl_channel channel, sl_pack *product, sl_norm norm) {
  sl_launch_wait();
  sl_all_reduce(channel, sl_keep_all(), product, product, (sl_u64)norm.tokens * norm.hidden,
                SL_BF16, SL_SUM, SL_ONE_SHOT, SL_SENTINEL);
}

extern "C" __global__ void add_and_normalize(layer l) {
  __shared__ sl_scratch scratch;
  unsigned packs = l.norm.hidden / PACK, first = blockIdx.x * packs;
  sl_pack *residual = (sl_pack *)l.norm.residual_out + first, *out = (sl_pack *)l.norm.out + first;
  for (unsigned i = threadIdx.x; i < packs; i += blockDim.x) {
    residual[i] = sl_add_residual(sl_widen(l.product[first + i], SL_BF16), residual[i], SL_BF16);
  }
  float squares = sl_row_squares(residual, l.norm.hidden, SL_BF16, &scratch);
  float factor = sl_rms_factor(squares, l.norm.hidden, l.norm.epsilon);
  for (unsigned i = threadIdx.x; i < packs; i += blockDim.x) {
    out[i] = sl_narrow(
        sl_normalize(residual[i], ((const sl_pack *)l.norm.gain)[i], SL_BF16, factor), SL_BF16);
  }
}

/* ---- The host ---- */

static const char usage[] =
    "usage: allreduce_rmsnorm [--ranks N] [--hidden H] [--tokens T] [--rows R] [--steps S]\n"
    "                         [--threads B]\n"
    "Replays a tensor-parallel decode step on fresh inputs, and checks every result.\n"
    "  --ranks N    1 to 128 (default 8, or the launcher's); with too few GPUs, all share one\n"
    "  --hidden H   values in a token, a multiple of 8 up to 24576 (default 7168)\n"
    "  --tokens T   tokens in a step (default 2)\n"
    "  --rows R     rows of the weights on each rank (default 24)\n"
    "  --steps S    replays of the graph (default 3)\n"
    "  --threads B  most threads in a block after the product, 1 to 1024 (default);\n"
    "               with fewer than the fused kernel takes, the steps run unfused\n";

enum { MAX_HIDDEN = 24576 };
static const float EPSILON = 1e-6f;

typedef unsigned short bf16;

typedef struct {
  size_t ranks, hidden, tokens, rows, steps, threads;
} options;

typedef struct {
  options o;
  harness h;
  sl_workload work;
  sl_form form;
  layer layer[SL_MAX_RANKS];
  float *residual;   /* the reference's, [tokens][hidden] */
  bf16 *first, *got; /* rank 0's result and another's, [tokens][hidden] */
} job;

static void *host_array(size_t count, size_t bytes) {
  void *array = calloc(count, bytes);
  require(array != NULL, "the host is out of memory");
  return array;
}

static float to_bf16(float value) {
  bf16 rounded;
  element_set(&rounded, 0, SL_BF16, value);
  return element_get(&rounded, 0, SL_BF16);
}

/* The arrays that are made up. Step s has the input X + s. */
enum { WEIGHTS, GAIN, RESIDUAL, X };

/* Element i of a rank's array: a multiple of 1/128 from -1 to 1, which bf16 holds exactly. */
static float made_up(size_t array, int rank, size_t i) {
  unsigned long long mix = ((array * SL_MAX_RANKS + rank) << 40 ^ i) * 0x9E3779B97F4A7C15ULL;
  mix = (mix ^ mix >> 29) * 0x9E3779B97F4A7C15ULL;
  return (float)(mix >> 56) / 128 - 1;
}

/* Fills a rank's array with `owner`'s made-up one. */
static void fill(harness *h, int rank, void *to, size_t count, size_t array, int owner) {
  if (!harness_use(h, rank)) return;
  bf16 *values = (bf16 *)host_array(count, sizeof(bf16));
  for (size_t i = 0; i < count; i++) element_set(values, i, SL_BF16, made_up(array, owner, i));
  harness_write(h, rank, to, values, count * sizeof(bf16));
  free(values);
}

static layer make_layer(harness *h, int rank, const options *o) {
  layer l = {};
  size_t row_bytes = o->hidden * sizeof(bf16);
  void *gain = harness_upload(h, rank, NULL, row_bytes);
  l.rows = (unsigned)o->rows;
  l.x = (bf16 *)harness_upload(h, rank, NULL, o->tokens * o->rows * sizeof(bf16));
  l.weights = (sl_pack *)harness_upload(h, rank, NULL, o->rows * row_bytes);
  l.product = (sl_pack *)harness_upload(h, rank, NULL, o->tokens * row_bytes);
  l.norm.tokens = (unsigned)o->tokens;
  l.norm.hidden = (unsigned)o->hidden;
  l.norm.epsilon = EPSILON;
  l.norm.gain = gain;
  l.norm.residual = l.norm.residual_out = harness_upload(h, rank, NULL, o->tokens * row_bytes);
  l.norm.out = harness_upload(h, rank, NULL, o->tokens * row_bytes);
  fill(h, rank, l.weights, o->rows * o->hidden, WEIGHTS, rank);
  fill(h, rank, gain, o->hidden, GAIN, 0);
  fill(h, rank, l.norm.residual_out, o->tokens * o->hidden, RESIDUAL, 0);
  return l;
}

/* The fused kernels, unless their blocks are larger than --threads allows. */
static sl_workload workload_for(const options *o) {
  sl_workload work = {};
  work.ranks = (int)o->ranks;
  work.row_bytes = o->hidden * sizeof(bf16);
  work.max_bytes = o->tokens * work.row_bytes;
  sl_plan plan;
  check_sluice(sl_make_plan(&work, work.max_bytes, &plan));
  if (plan.threads > o->threads) {
    work.form = SL_FORM_ROUNDS;
    work.row_bytes = 0;
    work.kernel = (const void *)all_reduce;
  } else {
    work.kernel = (const void *)(o->ranks == 8 ? one_shot_on_8 : one_shot);
    work.two_shot_kernel = (const void *)(o->ranks == 8 ? two_shot_on_8 : two_shot);
  }
  return work;
}

/* Captures the rank's kernels. */
static void capture(job *j, int rank) {
  harness *h = &j->h;
  if (!harness_use(h, rank)) return;
  layer l = j->layer[rank];
  sl_plan plan = harness_plan(h, j->work, j->work.max_bytes);
  bool fused = plan.form != SL_FORM_ROUNDS;
  if (plan.threads > j->o.threads) plan.threads = (unsigned)j->o.threads;
  if (!fused) harness_grid(h, (const void *)add_and_normalize, (int)plan.threads, 1); /* loads it */
  j->form = plan.form;

  cudaStream_t stream = h->team.stream[rank];
  int major = 0;
  harness_cuda(
      h, cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, h->team.device[rank]),
      "tell the compute capability");
  cudaLaunchAttribute pdl = {};
  pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  pdl.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t launch = {plan.blocks, plan.threads, plan.shared_bytes,
                               stream,      &pdl,         major >= 9 ? 1U : 0U};
  void *arguments[] = {&h->owner[rank].channel, (void *)&l.product, &l.norm};
  dim3 product_blocks((l.norm.hidden / PACK + PRODUCT_THREADS - 1) / PRODUCT_THREADS,
                      l.norm.tokens);

  if (!harness_begin_capture(h, rank)) return;
  multiply<<<product_blocks, PRODUCT_THREADS, 0, stream>>>(l.x, l.weights, l.product, l.rows,
                                                           l.norm.hidden);
  harness_cuda(h, cudaLaunchKernelExC(&launch, plan.kernel, arguments), "launch a kernel");
  if (!fused) add_and_normalize<<<l.norm.tokens, plan.threads, 0, stream>>>(l);
  harness_end_capture(h, rank);
}

static bool replay(job *j, size_t step) {
  for (int r = 0; r < j->h.team.ranks; r++) {
    fill(&j->h, r, j->layer[r].x, j->o.tokens * j->o.rows, X + step, r);
  }
  return harness_replay(&j->h) && harness_finish(&j->h);
}

/* One value of a rank's product, added in the kernels' order, so the residual must match exactly.
 */
static float reference_product(const options *o, size_t step, int rank, size_t token,
                               size_t column) {
  float product = 0;
  for (size_t row = 0; row < o->rows; row++) {
    product = fmaf(made_up(X + step, rank, token * o->rows + row),
                   made_up(WEIGHTS, rank, row * o->hidden + column), product);
  }
  return to_bf16(product);
}

static void advance_reference(job *j, size_t step) {
  const options *o = &j->o;
  for (size_t i = 0; i < o->tokens * o->hidden; i++) {
    float sum = 0;
    for (int r = 0; r < j->h.team.ranks; r++) {
      sum += reference_product(o, step, r, i / o->hidden, i % o->hidden);
    }
    j->residual[i] = to_bf16(to_bf16(sum) + j->residual[i]);
  }
}

/* Reads every rank's out or residual, which must have the same bits, into j->first. */
static bool download(job *j, bool out) {
  size_t bytes = j->o.tokens * j->o.hidden * sizeof(bf16);
  for (int r = 0; r < j->h.team.ranks; r++) {
    const layer *l = &j->layer[r];
    if (!harness_download(&j->h, r, j->got, out ? l->norm.out : l->norm.residual, bytes))
      return false;
    if (r == 0) memcpy(j->first, j->got, bytes);
    if (memcmp(j->first, j->got, bytes) != 0) return log_error("the ranks' results differ");
  }
  return true;
}

static bool check_residual(job *j) {
  if (!download(j, false)) return false;
  for (size_t i = 0; i < j->o.tokens * j->o.hidden; i++) {
    if (element_get(j->first, i, SL_BF16) != j->residual[i])
      return log_error("a residual is wrong");
  }
  return true;
}

/* Finds the largest relative error. Rounding to bf16 explains 2^-8, and fp32 a little more. */
static bool check_norm(job *j, double *worst) {
  const options *o = &j->o;
  if (!download(j, true)) return false;
  for (size_t token = 0; token < o->tokens; token++) {
    const float *residual = j->residual + token * o->hidden;
    double squares = 0;
    for (size_t i = 0; i < o->hidden; i++) squares += (double)residual[i] * residual[i];
    for (size_t i = 0; i < o->hidden; i++) {
      double exact =
          residual[i] / sqrt(squares / (double)o->hidden + EPSILON) * made_up(GAIN, 0, i);
      double error = fabs(element_get(j->first, token * o->hidden + i, SL_BF16) - exact);
      if (!(error <= (0x1p-8 + 1e-4) * fabs(exact)))
        return log_error("a normalised value is wrong");
      if (exact != 0) *worst = fmax(*worst, error / fabs(exact));
    }
  }
  return true;
}

/* FNV-1a over the norm that was last read, to compare runs by. */
static unsigned digest(const job *j) {
  unsigned hash = 2166136261U;
  for (size_t i = 0; i < j->o.tokens * j->o.hidden; i++) hash = (hash ^ j->first[i]) * 16777619U;
  return hash;
}

static bool create(job *j, const options *o) {
  size_t count = o->tokens * o->hidden;
  j->o = *o;
  j->residual = (float *)host_array(count, sizeof(float));
  j->first = (bf16 *)host_array(count, sizeof(bf16));
  j->got = (bf16 *)host_array(count, sizeof(bf16));
  for (size_t i = 0; i < count; i++) j->residual[i] = made_up(RESIDUAL, 0, i);

  j->work = workload_for(o);
  if (!harness_open_planned(&j->h, j->work)) return false;
  /* Ranks that share a small GPU may not hold the many blocks that one-shot gives a row. */
  sl_workload shared = j->work;
  shared.sharers = j->h.team.sharers;
  sl_plan plan;
  if (shared.sharers > 1 && shared.row_bytes != 0 &&
      sl_make_plan(&shared, shared.max_bytes, &plan) == SL_UNSUPPORTED)
    j->work.form = SL_FORM_TWO_SHOT;
  for (int r = 0; r < (int)o->ranks; r++) {
    j->layer[r] = make_layer(&j->h, r, o);
    capture(j, r);
  }
  return j->h.ok;
}

static bool run(job *j) {
  const options *o = &j->o;
  printf("ranks %zu, hidden %zu, tokens %zu, %s, %s\n", o->ranks, o->hidden, o->tokens,
         harness_link(&j->h),
         j->form == SL_FORM_ROUNDS     ? "unfused"
         : j->form == SL_FORM_ONE_SHOT ? "one-shot"
                                       : "two-shot");
  for (size_t step = 1; step <= o->steps; step++) {
    double worst = 0;
    if (!replay(j, step)) return false;
    advance_reference(j, step);
    if (!check_residual(j) || !check_norm(j, &worst)) return false;
    printf("step %zu: the residual is exact, and the norm is within %.2g, with bits %08x\n", step,
           worst, digest(j));
  }
  return true;
}

static void destroy(job *j) {
  harness_close(&j->h);
  free(j->residual);
  free(j->first);
  free(j->got);
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  flag ranks = {"--ranks", true, NULL}, hidden = {"--hidden", true, NULL};
  flag tokens = {"--tokens", true, NULL}, rows = {"--rows", true, NULL};
  flag steps = {"--steps", true, NULL}, threads = {"--threads", true, NULL};
  flag help = {"--help", false, NULL};
  flag *const known[] = {&ranks, &hidden, &tokens, &rows, &steps, &threads, &help, NULL};
  options o = {process_ranks(8), 7168, 2, 24, 3, MAX_THREADS};
  if (!flags_parse(argc, argv, known)) return STATUS_BAD_INPUT;
  if (help.text != NULL) return fputs(usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (!flag_integer(&ranks, 1, SL_MAX_RANKS, &o.ranks) || !process_fits(o.ranks, "--ranks") ||
      !flag_integer(&hidden, PACK, MAX_HIDDEN, &o.hidden) ||
      !flag_integer(&tokens, 1, 4096, &o.tokens) || !flag_integer(&rows, 1, 1 << 16, &o.rows) ||
      !flag_integer(&steps, 1, 100000, &o.steps) ||
      !flag_integer(&threads, 1, MAX_THREADS, &o.threads)) {
    return STATUS_BAD_INPUT;
  }
  if (o.hidden % PACK != 0) {
    log_error("--hidden must be a multiple of %d, not %zu", PACK, o.hidden);
    return STATUS_BAD_INPUT;
  }

  static job j;
  bool ok = create(&j, &o) && run(&j);
  destroy(&j);
  return ok ? STATUS_DONE : STATUS_FAILED;
}
