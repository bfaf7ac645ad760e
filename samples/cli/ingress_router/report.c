/* What the ingress router prints about a finished job. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "samples/cli/ingress_router/job.h"

static void print_run(FILE *to, const router_job *job) {
  array_job_print(to, &job->options, &job->array);
  (void)fprintf(to, "check       all ranks agree");
  if (job->options.in == NULL) {
    (void)fprintf(to, ", and match the host's reference %s",
                  job->any_order ? "to rounding" : "bit for bit");
  }
  (void)fprintf(to, "\n");
}

static void print_telemetry(const router_job *job) {
  static const char *const policies[] = {[SL_DROP_VALUE] = "value",
                                         [SL_DROP_ELEMENT] = "element",
                                         [SL_DROP_RANK] = "rank",
                                         [SL_DROP_ALL] = "all"};
  const sl_telemetry *telemetry = &job->telemetry[0];
  printf("policy      %s: the %s%s of values with |x| <= %g\n", policies[job->router.policy],
         job->router.weights != NULL ? "weighted " : "", job->router.mean ? "mean" : "sum",
         job->router.limit);

  const char *separator = "";
  printf("bad values  ");
  for (int rank = 0; rank < job->array.ranks; rank++) {
    if (telemetry->bad_per_rank[rank] == 0) continue;
    printf("%s%llu on rank %d", separator, telemetry->bad_per_rank[rank], rank);
    separator = ", ";
  }
  printf("%s\n", separator[0] == '\0' ? "none" : "");
  printf("dropped     %llu of %llu (%.3g%%)\n", telemetry->dropped, telemetry->values,
         100 * sl_drop_rate(telemetry));
  printf("overflowed  %llu\n", telemetry->overflowed);
  printf("integrity   %d\n", (int)sl_integrity(telemetry));
}

/* The fewest digits that read back as value, and never an integer's spelling. */
static void print_double(double value) {
  char text[32];
  for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
    (void)snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtod(text, NULL) == value) break;
  }
  printf("%s%s", text, strpbrk(text, ".e") == NULL ? ".0" : "");
}

static void print_json(const router_job *job) {
  const sl_telemetry *telemetry = &job->telemetry[0];
  printf("{\"bad_per_rank\": [");
  for (int rank = 0; rank < job->array.ranks; rank++) {
    printf("%s%llu", rank == 0 ? "" : ", ", telemetry->bad_per_rank[rank]);
  }
  printf("], \"dropped\": %llu, \"drop_rate\": ", telemetry->dropped);
  print_double(sl_drop_rate(telemetry));
  printf(", \"overflowed\": %llu, \"integrity\": %d, \"symmetric_bytes\": %zu}\n",
         telemetry->overflowed, (int)sl_integrity(telemetry), job->array.symmetric_bytes);
}

void router_job_report(const router_job *job) {
  print_run(job->json ? stderr : stdout, job);
  if (job->json) {
    print_json(job);
  } else {
    print_telemetry(job);
  }
}
