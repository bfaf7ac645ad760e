#include "samples/cli/all_reduce/job.h"

#include <string.h>

#include "samples/cli/all_reduce/reference.h"
#include "samples/cli/lib/convert.h"

#define MOST_STAGED_BYTES ((size_t)8 << 20)
#define STAGED_BYTES_PER_LANE ((size_t)16384)

const char reduce_usage[] =
    "usage: all_reduce [FLAG]...\n"
    "Reduces an array over its ranks, and checks the result against the host.\n"
    "\n"
    "  --in X.npy           the input, whose first axis is the rank; without it the sample makes\n"
    "                       its own data\n"
    "  --out Y.npy          every rank's output, in the input's shape and element type\n"
    "  --op O               sum (default), prod, min, max or avg\n"
    "  --algo A             auto (default), one-shot or two-shot; or for sums of f32, f16 and "
    "bf16\n"
    "                       atomic or switch, whose bits may differ from run to run\n"
    "  --wire W             sentinel (default for f32, f16 and bf16) or ll; atomic has its own\n"
    "  --dtype T            f32, f16, bf16, f64, i32, u32, i64 or u64: convert to it on the way "
    "in,\n"
    "                       and back on the way out\n"
    "  --weights W0,W1,...  a factor for each rank's values (default: all 1)\n"
    "  --limit L            leave out a value unless |x| <= L (default: keep all)\n"
    "\n" ARRAY_USAGE;

static bool settle_channel(reduce_job *job) {
  const array_options *options = &job->options;
  array_job *array = &job->array;
  sl_config *channel = &array->channel;
  if (!options->has_wire && array->type > SL_BF16) channel->wire = SL_LL;
  if (!options->has_wire && options->algorithm == SL_ATOMIC) channel->wire = SL_COUNTED;
  if (!array_job_plan(array, array_job_form(options))) return false;

  if (options->algorithm == SL_IN_SWITCH) {
    if (channel->multicast == SL_MULTICAST_OFF)
      return log_error(
          "--algo switch is refused with --multicast off: the switch adds through multicast");
    size_t most = channel->lanes * STAGED_BYTES_PER_LANE;
    if (most > MOST_STAGED_BYTES) most = MOST_STAGED_BYTES;
    channel->switch_bytes =
        array->rank_bytes != 0 && array->rank_bytes < most ? array->rank_bytes : most;
  }
  if (options->weight_count != 0 && array->type > SL_F64)
    return log_error("--weights is refused: integers take no weights");
  size_t bytes = 0;
  if (sl_check_reduction(channel, array->type, job->op, options->algorithm) == SL_OK &&
      sl_channel_bytes(channel, array->ranks, &bytes) == SL_OK)
    return true;
  return log_error("%s", sl_last_error());
}

exit_status reduce_job_load(int argc, char **argv, reduce_job *job) {
  flag op = {"--op", true, NULL};
  array_flags flags = {
      "f32|f16|bf16|f64|i32|u32|i64|u64", "auto|one-shot|two-shot|atomic|switch", {&op}};
  const array_options *options = &job->options;
  int op_at = 0;
  memset(job, 0, sizeof *job);
  if (!array_options_parse(argc, argv, &flags, &job->options)) return STATUS_BAD_INPUT;
  if (options->help) return STATUS_DONE;
  if (!flag_choice(&op, "sum|prod|min|max|avg", &op_at)) return STATUS_BAD_INPUT;

  job->op = (sl_op)op_at;
  job->filter = sl_keep_all();
  job->filter.guarded = options->has_limit;
  job->filter.limit = options->limit;
  if (options->weight_count != 0) job->filter.weights = options->weights;
  exit_status status = array_job_load(options, &job->array);
  if (status != STATUS_DONE) return status;
  return settle_channel(job) && array_job_convert_in(&job->array) ? STATUS_DONE : STATUS_BAD_INPUT;
}

static bool matches_reference(const reduce_job *job) {
  const array_job *array = &job->array;
  reduction how = {array->ranks, array->type, job->op, array->algorithm, job->filter};
  const void *inputs[SL_MAX_RANKS];
  for (size_t i = 0; i < array->count; i++) {
    size_t at = i * (size_t)sl_type_bytes(array->type);
    for (int rank = 0; rank < array->ranks; rank++)
      inputs[rank] = array->in + (size_t)rank * array->rank_bytes + at;
    if (reduction_accepts(&how, inputs, array->out + at)) continue;
    return log_error("element %zu of the output is %.17g, which the host's reference does not give",
                     i, element_get_double(array->out, i, array->type));
  }
  return true;
}

bool reduce_job_deliver(reduce_job *job) {
  array_job *array = &job->array;
  if (!array_job_ranks_agree(array) || !matches_reference(job)) return false;
  if (job->options.out != NULL &&
      !(array_job_convert_back(array) && npy_write(job->options.out, &array->file)))
    return false;
  array_job_print(stdout, &job->options, array);
  printf("check       all ranks agree, and match the host's reference %s\n",
         array->algorithm <= SL_TWO_SHOT ? "bit for bit" : "within the error bound");
  return true;
}
