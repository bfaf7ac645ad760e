#include "samples/cli/lib/array_job.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/convert.h"
#include "samples/cli/lib/output_file.h"
#include "samples/cli/lib/process.h"

static const char *const type_names[] = {"f32", "f16", "bf16", "f64",  "i32",
                                         "u32", "i64", "u64",  "bytes"};

static bool is_integer(sl_type type) { return type > SL_F64; }

/* ---- Input ---- */

static bool read_input(const array_options *options, array_job *job) {
  const char *path = options->in;
  if (!npy_read(path, &job->file) || !npy_count_ranks(path, &job->file, &job->ranks)) return false;
  size_t ranks = (size_t)job->ranks;
  job->count = job->file.elements / ranks;
  job->type = options->has_type ? options->type : job->file.header.type;
  if (options->has_ranks && options->ranks != ranks) {
    return log_error("--ranks is %zu, but %s has %zu: leave the flag out", options->ranks, path,
                     ranks);
  }
  if (options->has_count && options->count != job->count) {
    return log_error("--count is %zu, but %s has %zu elements on each rank: leave the flag out",
                     options->count, path, job->count);
  }
  return true;
}

/* Gives the job the shape of its own data, which make_data fills in. */
static void plan_input(const array_options *options, array_job *job) {
  job->ranks = (int)options->ranks;
  job->count = options->count;
  job->type = options->has_type ? options->type : SL_F32;
  job->file.header = (npy_header){.type = job->type == SL_BF16 ? SL_F32 : job->type,
                                  .axes = 2,
                                  .shape = {options->ranks, options->count}};
  job->file.elements = options->ranks * options->count;
}

static void make_data(array_job *job) {
  uint32_t state = 1;
  for (size_t i = 0; i < job->file.elements; i++) {
    state = state * 1664525U + 1013904223U;
    double value = is_integer(job->type) ? state >> 24 : (state >> 8) * 0x1p-23 - 1;
    element_set_double(job->file.data, i, job->file.header.type, value);
  }
}

static bool check_options(const array_options *options, const array_job *job) {
  if (!process_fits((size_t)job->ranks, options->in != NULL ? options->in : "--ranks"))
    return false;
  if (options->weight_count != 0 && options->weight_count != job->ranks) {
    return log_error("--weights has %d for %d ranks: give one weight for each rank",
                     options->weight_count, job->ranks);
  }
  if (options->channel.multicast == SL_MULTICAST_REQUIRED && job->ranks == 1) {
    return log_error("--multicast on needs 2 ranks or more");
  }
  return options->out == NULL || !process_leads() || output_file_check(options->out);
}

/* Never null for 0 bytes. */
static void *allocate(size_t bytes) { return malloc(bytes == 0 ? 1 : bytes); }

exit_status array_job_load(const array_options *options, array_job *job) {
  memset(job, 0, sizeof *job);
  if (options->in == NULL) {
    plan_input(options, job);
  } else if (!read_input(options, job)) {
    return STATUS_BAD_INPUT;
  }
  if (!check_options(options, job)) return STATUS_BAD_INPUT;

  job->channel = options->channel;
  job->algorithm = options->algorithm;
  job->rank_bytes = job->count * (size_t)sl_type_bytes(job->type);
  job->in = allocate((size_t)job->ranks * job->rank_bytes);
  job->out = allocate((size_t)job->ranks * job->rank_bytes);
  if (options->in == NULL)
    job->file.data = allocate(job->file.elements * (size_t)sl_type_bytes(job->file.header.type));
  if (job->in == NULL || job->out == NULL || job->file.data == NULL) {
    log_error("the host has too little memory for %d ranks of %zu elements", job->ranks,
              job->count);
    return STATUS_FAILED;
  }
  if (options->in == NULL) make_data(job);
  return STATUS_DONE;
}

sl_form array_job_form(const array_options *options) {
  static const sl_form forms[] = {SL_FORM_ONE_SHOT, SL_FORM_TWO_SHOT, SL_FORM_ROUNDS,
                                  SL_FORM_ROUNDS};
  return options->has_algorithm ? forms[options->algorithm] : SL_FORM_AUTO;
}

bool array_job_plan(array_job *job, sl_form form) {
  sl_u32 lanes = job->channel.lanes;
  sl_workload work = {
      .ranks = job->ranks, .max_bytes = job->rank_bytes, .form = form, .config = job->channel};
  work.config.lanes = 0;
  sl_plan plan;
  if (sl_make_plan(&work, work.max_bytes, &plan) != SL_OK) return log_error("%s", sl_last_error());
  work.form = plan.form;
  job->work = work;
  if (lanes != 0 && form == SL_FORM_ROUNDS) return true;
  if (lanes != 0) {
    work.max_bytes = (sl_u64)lanes * SL_PACK_BYTES;
    if (sl_make_plan(&work, 0, &plan) != SL_OK) return log_error("%s", sl_last_error());
  }
  job->channel = plan.config;
  if (form != SL_FORM_ROUNDS)
    job->algorithm = work.form == SL_FORM_ONE_SHOT ? SL_ONE_SHOT : SL_TWO_SHOT;
  return true;
}

/* ---- Conversion ---- */

/* Doubles carry the values, so past 2^53 an integer cannot be told from its neighbours. */
static bool survives(double value, sl_type from, sl_type to) {
  if (!is_integer(to)) return true;
  if (is_integer(from) && fabs(value) >= 0x1p53) return false;
  bool is_signed = to == SL_I32 || to == SL_I64;
  double end = ldexp(1, 8 * sl_type_bytes(to) - is_signed);
  return value == trunc(value) && value < end && value >= (is_signed ? -end : 0);
}

static bool convert(const array_job *job, void *to, sl_type to_type, const void *from,
                    sl_type from_type, const char *what) {
  if (to_type == from_type) {
    memcpy(to, from, (size_t)job->ranks * job->rank_bytes);
    return true;
  }
  for (size_t i = 0; i < job->file.elements; i++) {
    double value = element_get_double(from, i, from_type);
    if (!survives(value, from_type, to_type)) {
      return log_error(
          "element %zu of rank %zu's %s is %.17g, which --dtype cannot convert exactly to %s",
          i % job->count, i / job->count, what, value, type_names[to_type]);
    }
    element_set_double(to, i, to_type, value);
  }
  return true;
}

bool array_job_convert_in(array_job *job) {
  return convert(job, job->in, job->type, job->file.data, job->file.header.type, "input");
}

bool array_job_convert_back(array_job *job) {
  return convert(job, job->file.data, job->file.header.type, job->out, job->type, "output");
}

/* ---- Results ---- */

bool array_job_rank_holds(const array_job *job, int rank, const void *out, const char *whose) {
  const char *mine = job->out + (size_t)rank * job->rank_bytes;
  size_t size = (size_t)sl_type_bytes(job->type);
  for (size_t i = 0; i < job->count; i++) {
    if (memcmp(mine + i * size, (const char *)out + i * size, size) == 0) continue;
    return log_error("element %zu of rank %d's output is %.17g, and %s is %.17g", i, rank,
                     element_get_double(mine, i, job->type), whose,
                     element_get_double(out, i, job->type));
  }
  return true;
}

bool array_job_ranks_agree(const array_job *job) {
  for (int rank = 1; rank < job->ranks; rank++) {
    if (!array_job_rank_holds(job, rank, job->out, "rank 0's")) return false;
  }
  return true;
}

static const char *plural(sl_u64 count) { return count == 1 ? "" : "s"; }

void array_job_print(FILE *to, const array_options *options, const array_job *job) {
  static const char *const wires[] = {"sentinel", "ll", "counted"};
  static const char *const algorithms[] = {"one-shot", "two-shot", "atomic", "in-switch"};
  (void)fprintf(to, "input       %d rank%s of %zu %s element%s, from %s\n", job->ranks,
                plural((sl_u64)job->ranks), job->count, type_names[job->type], plural(job->count),
                options->in != NULL ? options->in : "the sample's own data");
  sl_u32 tiles = job->channel.tiles, units = tiles != 0 ? tiles : job->channel.lanes;
  (void)fprintf(to, "channel     %s, %s wire, %u %s%s, %s\n", job->link, wires[job->channel.wire],
                units, tiles != 0 ? "tile" : "lane", plural(units), algorithms[job->algorithm]);
}

void array_job_free(array_job *job) {
  free(job->in);
  free(job->out);
  free(job->file.data);
  memset(job, 0, sizeof *job);
}
