#include "samples/cli/ingress_router/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/ingress_router/reference.h"
#include "samples/cli/lib/convert.h"

const char router_usage[] =
    "usage: ingress_router [FLAG]...\n"
    "Sums an array over its ranks, leaving out bad values, and reports what was left out.\n"
    "\n"
    "  --in X.npy           the input, whose first axis is the rank; without it the sample makes\n"
    "                       its own data and checks the result\n"
    "  --out Y.npy          every rank's output, in the input's shape and element type\n"
    "  --policy P           what a bad value takes out of the sum:\n"
    "                         value    itself (default)\n"
    "                         element  that element, from every rank\n"
    "                         rank     everything from its rank\n"
    "                         all      everything, so that the output is zero\n"
    "  --weights W0,W1,...  one for each rank (default: all 1)\n"
    "  --mean               divide each element by the weight that was kept for it\n"
    "  --limit L            a value is bad unless |x| <= L (default: a tenth of the type's "
    "largest)\n"
    "  --dtype T            f32, f16 or bf16: convert to it on the way in, and back on the way "
    "out\n"
    "  --json               print the telemetry and a rank's symmetric memory as one JSON object\n"
    "  --nodes N            the ranks are on N nodes of equal size, which must be the machine's\n"
    "\n"
    "  --algo A             auto (default), one-shot or two-shot\n"
    "  --wire W             sentinel (default) or ll\n" ARRAY_USAGE;

/* ---- Loading ---- */

static bool check_type(const array_options *options, sl_type type) {
  if (type > SL_F64) {
    return log_error(
        "%s holds integers: save float32 or float16, as in np.save(path, x.astype(np.float32))",
        options->in);
  }
  return type != SL_F64 || options->has_type ||
         log_error(
             "%s holds float64, which the router does not sum: add --dtype f32, f16 or bf16 "
             "to convert it, or save it as float32",
             options->in);
}

static bool check_nodes(const array_options *options, int nodes, int ranks) {
  if (ranks % nodes != 0)
    return log_error("--nodes %d does not divide the %d ranks into equal nodes", nodes, ranks);
  return nodes == 1 || !options->has_algorithm || options->algorithm == SL_TWO_SHOT ||
         log_error("across nodes the exchange is always two-shot: leave --algo out");
}

/* Puts a NaN on the last rank and an infinity on the middle one. */
static void spoil(array_job *array) {
  size_t last = (size_t)array->ranks - 1, count = array->count;
  if (count == 0) return;
  element_set(array->in, last * count + count / 3, array->type, NAN);
  element_set(array->in, (last + 1) / 2 * count + count - 1, array->type, -INFINITY);
}

exit_status router_job_load(int argc, char **argv, router_job *job) {
  flag policy = {"--policy", true, NULL}, mean = {"--mean", false, NULL},
       json = {"--json", false, NULL}, nodes = {"--nodes", true, NULL};
  array_flags flags = {"f32|f16|bf16", "auto|one-shot|two-shot", {&policy, &mean, &json, &nodes}};
  const array_options *options = &job->options;
  int policy_at = 0;
  size_t node_count = 1;
  memset(job, 0, sizeof *job);
  if (!array_options_parse(argc, argv, &flags, &job->options)) return STATUS_BAD_INPUT;
  if (options->help) return STATUS_DONE;
  if (!flag_choice(&policy, "value|element|rank|all", &policy_at) ||
      !flag_integer(&nodes, 1, SL_MAX_NODES, &node_count))
    return STATUS_BAD_INPUT;
  job->json = json.text != NULL;
  job->nodes = (int)node_count;

  array_job *array = &job->array;
  exit_status status = array_job_load(options, array);
  if (status != STATUS_DONE) return status;
  if (!check_nodes(options, job->nodes, array->ranks) ||
      !check_type(options, array->file.header.type) || !array_job_convert_in(array) ||
      !array_job_plan(array, job->nodes > 1 ? SL_FORM_ROUNDS : array_job_form(options)))
    return STATUS_BAD_INPUT;
  if (options->in == NULL) spoil(array);

  job->router = sl_router_defaults(array->type);
  job->router.policy = (sl_policy)policy_at;
  job->router.mean = mean.text != NULL;
  if (options->has_limit) job->router.limit = options->limit;
  if (options->weight_count != 0) job->router.weights = options->weights;
  return STATUS_DONE;
}

/* ---- Results ---- */

static bool has_telemetry(const router_job *job, int rank, const sl_telemetry *telemetry,
                          const char *whose) {
  return memcmp(&job->telemetry[rank], telemetry, sizeof *telemetry) == 0 ||
         log_error("rank %d's telemetry differs from %s", rank, whose);
}

static bool ranks_agree(const router_job *job) {
  for (int rank = 1; rank < job->array.ranks; rank++) {
    if (!has_telemetry(job, rank, &job->telemetry[0], "rank 0's")) return false;
  }
  return array_job_ranks_agree(&job->array);
}

/* Takes rank 0's word for each element that is within its slack of the reference's. */
static void allow_for_order(const array_job *array, void *out, const float *slack) {
  for (size_t i = 0; i < array->count; i++) {
    float got = element_get(array->out, i, array->type);
    if (fabsf(got - element_get(out, i, array->type)) <= slack[i])
      element_set(out, i, array->type, got);
  }
}

/* Of rank 0's output and telemetry: bit for bit, or with any_order to rounding. */
static bool matches_reference(const router_job *job) {
  const array_job *array = &job->array;
  void *out = malloc(array->rank_bytes + 1);
  float *slack = job->any_order ? calloc(array->count + 1, sizeof *slack) : NULL;
  bool ok = out != NULL && (slack != NULL || !job->any_order);
  if (ok) {
    sl_telemetry telemetry;
    router_reference_on_nodes(array->in, array->ranks, job->nodes, array->count, array->type,
                              job->router, out, &telemetry, slack);
    if (slack != NULL) allow_for_order(array, out, slack);
    ok = array_job_rank_holds(array, 0, out, "the reference's") &&
         has_telemetry(job, 0, &telemetry, "the reference's");
  } else {
    log_error("the host has too little memory for the reference");
  }
  free(slack);
  free(out);
  return ok;
}

/* A result that does not fit the file's type becomes 0, and is counted as overflowed. */
static bool convert_back(router_job *job) {
  npy_array *file = &job->array.file;
  if (!array_job_convert_back(&job->array)) return false;
  for (size_t i = 0; i < file->elements; i++) {
    if (isfinite(element_get_double(file->data, i, file->header.type))) continue;
    element_set_double(file->data, i, file->header.type, 0);
    job->telemetry[i / job->array.count].overflowed++;
  }
  return true;
}

bool router_job_deliver(router_job *job) {
  const char *in = job->options.in, *out = job->options.out;
  return ranks_agree(job) && (in != NULL || matches_reference(job)) && convert_back(job) &&
         (out == NULL || npy_write(out, &job->array.file));
}
