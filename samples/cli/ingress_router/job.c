#include "samples/cli/ingress_router/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/ingress_router/reference.h"
#include "samples/cli/lib/convert.h"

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

static bool check_nodes(const router_options *options, int ranks) {
  if ((size_t)ranks % options->nodes != 0) {
    return log_error("--nodes %zu does not divide the %d ranks into equal nodes", options->nodes,
                     ranks);
  }
  const array_options *given = &options->array;
  return options->nodes == 1 || !given->has_algorithm || given->algorithm == SL_TWO_SHOT ||
         log_error("across nodes the exchange is always two-shot: leave --algo out");
}

/* Puts a NaN on the last rank and an infinity on the middle one. */
static void spoil(array_job *array) {
  size_t last = (size_t)array->ranks - 1, count = array->count;
  if (count == 0) return;
  element_set(array->in, last * count + count / 3, array->type, NAN);
  element_set(array->in, (last + 1) / 2 * count + count - 1, array->type, -INFINITY);
}

exit_status router_job_load(const router_options *options, router_job *job) {
  const array_options *given = &options->array;
  array_job *array = &job->array;
  exit_status status = array_job_load(given, array);
  if (status != STATUS_DONE) return status;
  job->nodes = (int)options->nodes;
  if (!check_nodes(options, array->ranks)) return STATUS_BAD_INPUT;
  if (!check_type(given, array->file.header.type) || !array_job_convert_in(array))
    return STATUS_BAD_INPUT;
  if (given->in == NULL) spoil(array);
  if (!array_job_plan(array, job->nodes > 1 ? SL_FORM_ROUNDS : array_job_form(given)))
    return STATUS_BAD_INPUT;

  job->router = sl_router_defaults(array->type);
  job->router.policy = options->policy;
  job->router.mean = options->mean;
  if (given->has_limit) job->router.limit = given->limit;
  if (given->weight_count != 0) job->router.weights = given->weights;
  return STATUS_DONE;
}

static bool has_telemetry(const router_job *job, int rank, const sl_telemetry *telemetry,
                          const char *whose) {
  return memcmp(&job->telemetry[rank], telemetry, sizeof *telemetry) == 0 ||
         log_error("rank %d's telemetry differs from %s", rank, whose);
}

bool router_job_ranks_agree(const router_job *job) {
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

bool router_job_matches_reference(const router_job *job) {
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

bool router_job_convert_back(router_job *job) {
  npy_array *file = &job->array.file;
  if (!array_job_convert_back(&job->array)) return false;
  for (size_t i = 0; i < file->elements; i++) {
    if (isfinite(element_get_double(file->data, i, file->header.type))) continue;
    element_set_double(file->data, i, file->header.type, 0);
    job->telemetry[i / job->array.count].overflowed++;
  }
  return true;
}
