#include "samples/cli/moe/job.h"

#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/convert.h"
#include "samples/cli/lib/output_file.h"
#include "samples/cli/lib/process.h"

#define PATH_BYTES 4096

/* ---- Files ---- */

typedef struct {
  npy_array ids, weights;
} choices;

static bool holds_floats(const npy_array *file) {
  return file->header.type == SL_F32 || file->header.type == SL_F16 || file->header.type == SL_F64;
}

static double value_of(const npy_array *file, size_t i) {
  return element_get_double(file->data, i, file->header.type);
}

/* One that an int cannot hold stays invalid, and never wraps to an expert's or to -1. */
static int id_of(const npy_array *ids, size_t i) {
  return (int)fmax(fmin(value_of(ids, i), INT_MAX), INT_MIN);
}

static bool read_array(const char *directory, const char *name, const char *axes,
                       npy_array *array) {
  char path[PATH_BYTES];
  if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) {
    return log_error("the path of %s in the directory of --in is too long", name);
  }
  int ranks = 0;
  if (!npy_read_widened(path, array)) return false;
  if (array->header.axes != 3) {
    return log_error("%s has %d axes, and needs 3: %s", path, array->header.axes, axes);
  }
  return npy_count_ranks(path, array, &ranks);
}

static bool shapes_fit(const size_t *tokens, const size_t *ids, const size_t *weights) {
  if (ids[0] != tokens[0] || ids[1] != tokens[1]) {
    return log_error("tokens.npy has %zu ranks of %zu tokens, but ids.npy has %zu of %zu",
                     tokens[0], tokens[1], ids[0], ids[1]);
  }
  if (memcmp(ids, weights, 3 * sizeof *ids) != 0) {
    return log_error("ids.npy has the shape (%zu, %zu, %zu), but weights.npy (%zu, %zu, %zu)",
                     ids[0], ids[1], ids[2], weights[0], weights[1], weights[2]);
  }
  if (tokens[1] > SL_MOE_MAX_TOKENS) {
    return log_error("tokens.npy has %zu tokens on each rank, and the most is %d", tokens[1],
                     SL_MOE_MAX_TOKENS);
  }
  if (tokens[2] < 1 || tokens[2] > SL_MOE_MAX_HIDDEN) {
    return log_error("tokens.npy has a hidden size of %zu: it must be from 1 to %d", tokens[2],
                     SL_MOE_MAX_HIDDEN);
  }
  return (ids[2] >= 1 && ids[2] <= SL_MOE_MAX_TOP_K) ||
         log_error("ids.npy has %zu ids for each token: top-k must be from 1 to %d", ids[2],
                   SL_MOE_MAX_TOP_K);
}

static bool types_fit(const moe_options *options, const npy_array *tokens, const npy_array *ids) {
  if (!holds_floats(tokens)) {
    return log_error("tokens.npy holds integers: save it as float32 or float16");
  }
  if (tokens->header.type == SL_F64 && !options->has_type) {
    return log_error(
        "tokens.npy holds float64, which the layer does not carry: add --dtype f32, f16 or bf16 "
        "to convert it, or save it as float32");
  }
  return !holds_floats(ids) ||
         log_error("ids.npy holds floats: save it as integers, such as int32");
}

static bool count_experts(const npy_array *ids, sl_u32 *experts) {
  int largest = 0;
  for (size_t i = 0; i < ids->elements; i++) {
    if (id_of(ids, i) > largest) largest = id_of(ids, i);
  }
  *experts = (sl_u32)largest + 1;
  return *experts <= SL_MOE_MAX_EXPERTS ||
         log_error("ids.npy has an id of %d or more, which no expert can have: give --experts",
                   SL_MOE_MAX_EXPERTS);
}

static bool read_input(const moe_options *options, moe_job *job, choices *files) {
  const size_t *shape = job->file.header.shape;
  if (!read_array(options->in, "tokens.npy", "[ranks, tokens, hidden]", &job->file) ||
      !read_array(options->in, "ids.npy", "[ranks, tokens, top-k]", &files->ids) ||
      !read_array(options->in, "weights.npy", "[ranks, tokens, top-k]", &files->weights) ||
      !shapes_fit(shape, files->ids.header.shape, files->weights.header.shape) ||
      !types_fit(options, &job->file, &files->ids)) {
    return false;
  }
  job->steps = 1;
  job->config.top_k = (sl_u32)files->ids.header.shape[2];
  if (!options->has_type) job->config.type = job->file.header.type;
  return options->has_experts || count_experts(&files->ids, &job->config.experts);
}

static void convert_input(moe_job *job, const choices *files) {
  size_t values = job->tokens * job->config.hidden, slots = job->tokens * job->config.top_k;
  for (size_t rank = 0; rank < (size_t)job->ranks; rank++) {
    moe_share *share = &job->share[rank];
    share->tokens = (sl_u32)job->tokens;
    for (size_t i = 0; i < values; i++) {
      element_set_double(share->in, i, job->config.type, value_of(&job->file, rank * values + i));
    }
    for (size_t i = 0; i < slots; i++) {
      share->ids[i] = id_of(&files->ids, rank * slots + i);
      share->weights[i] = (float)value_of(&files->weights, rank * slots + i);
    }
  }
}

bool moe_job_write(moe_job *job, const char *path) {
  size_t values = job->tokens * job->config.hidden;
  for (size_t i = 0; i < job->file.elements; i++) {
    float value = element_get(job->share[i / values].out, i % values, job->config.type);
    element_set_double(job->file.data, i, job->file.header.type, value);
  }
  return npy_write(path, &job->file);
}

/* ---- The sample's own data ---- */

static void plan_input(const moe_options *options, moe_job *job) {
  job->gates = true;
  job->steps = options->steps;
  job->config.top_k = (sl_u32)options->top_k;
  job->file.header = (npy_header){.type = options->type == SL_F16 ? SL_F16 : SL_F32,
                                  .axes = 3,
                                  .shape = {options->ranks, options->tokens, options->hidden}};
  job->file.elements = options->ranks * options->tokens * options->hidden;
}

/* From -1 to 1. */
static float draw(uint32_t *state) {
  *state = *state * 1664525U + 1013904223U;
  return (float)(*state >> 8) * 0x1p-23f - 1.0f;
}

void moe_job_start_step(moe_job *job, size_t step) {
  const sl_moe_config *config = &job->config;
  uint32_t state = (uint32_t)step + 1;
  for (size_t rank = 0; rank < (size_t)job->ranks && job->gates; rank++) {
    moe_share *share = &job->share[rank];
    size_t tokens = step + 1 == job->steps ? job->tokens : (rank + 3 * step) % (job->tokens + 1);
    share->tokens = (sl_u32)tokens;
    for (size_t i = 0; i < job->tokens * config->hidden; i++) {
      element_set(share->in, i, config->type, i < tokens * config->hidden ? draw(&state) : NAN);
    }
    for (size_t i = 0; i < job->tokens * config->experts; i++) {
      share->logits[i] = i < tokens * config->experts ? 4 * draw(&state) : NAN;
    }
  }
}

/* ---- Loading ---- */

/* Never null for 0 elements, unless memory has run out, which clears *ok. */
static void *allocate(size_t count, size_t bytes, bool *ok) {
  void *array = *ok ? calloc(count == 0 ? 1 : count, bytes) : NULL;
  *ok = array != NULL;
  return array;
}

static bool allocate_all(moe_job *job) {
  bool ok = true;
  size_t slots = job->tokens * job->config.top_k;
  for (moe_share *share = job->share; share < job->share + job->ranks; share++) {
    share->in = allocate(job->tokens, job->row_bytes, &ok);
    share->out = allocate(job->tokens, job->row_bytes, &ok);
    share->ids = allocate(slots, sizeof(int), &ok);
    share->weights = allocate(slots, sizeof(float), &ok);
    if (job->gates) share->logits = allocate(job->tokens * job->config.experts, sizeof(float), &ok);
  }
  job->rows_per_expert = allocate(job->config.experts, sizeof(sl_u32), &ok);
  if (job->gates) {
    job->file.data =
        allocate(job->file.elements, (size_t)sl_type_bytes(job->file.header.type), &ok);
  }
  return ok || log_error("the host has too little memory for %d ranks of %zu tokens of %u values",
                         job->ranks, job->tokens, job->config.hidden);
}

static exit_status load(const moe_options *options, moe_job *job, choices *files) {
  job->config.type = options->type;
  job->config.fp8 = options->fp8;
  job->config.layout = options->layout;
  job->config.returns = options->returns;
  job->config.experts = (sl_u32)options->experts;
  if (options->in == NULL) {
    plan_input(options, job);
  } else if (!read_input(options, job, files)) {
    return STATUS_BAD_INPUT;
  }
  if (!process_fits(job->file.header.shape[0], options->in != NULL ? "tokens.npy" : "--ranks") ||
      (options->out != NULL && process_leads() && !output_file_check(options->out))) {
    return STATUS_BAD_INPUT;
  }

  job->ranks = (int)job->file.header.shape[0];
  job->nodes = (int)options->nodes;
  if (job->ranks % job->nodes != 0) {
    log_error("--nodes %d does not divide the %d ranks into equal nodes", job->nodes, job->ranks);
    return STATUS_BAD_INPUT;
  }
  job->tokens = job->file.header.shape[1];
  job->config.max_tokens = job->tokens == 0 ? 1 : (sl_u32)job->tokens;
  job->config.hidden = (sl_u32)job->file.header.shape[2];
  job->row_bytes = job->config.hidden * (size_t)sl_type_bytes(job->config.type);
  if (!allocate_all(job)) return STATUS_FAILED;
  if (!job->gates) convert_input(job, files);
  return STATUS_DONE;
}

exit_status moe_job_load(const moe_options *options, moe_job *job) {
  choices files = {0};
  memset(job, 0, sizeof *job);
  exit_status status = load(options, job, &files);
  free(files.ids.data);
  free(files.weights.data);
  return status;
}

void moe_job_free(moe_job *job) {
  for (moe_share *share = job->share; share < job->share + job->ranks; share++) {
    free(share->in);
    free(share->out);
    free(share->logits);
    free(share->ids);
    free(share->weights);
  }
  free(job->rows_per_expert);
  free(job->file.data);
  memset(job, 0, sizeof *job);
}
