#include "tests/sim/profile/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Launch *launches;
static int launch_count;

void report_launch(const Launch *launch) { *APPEND(launches, launch_count) = *launch; }

/* For each step, the bytes that its launches stored to each GPU. */
typedef struct {
  uint64_t bytes[MAX_GPUS];
} Arrivals;

static Arrivals *arrivals;
static int step_count;

void report_arrival(int gpu, uint64_t step, uint64_t bytes) {
  while ((uint64_t)step_count <= step) *APPEND(arrivals, step_count) = (Arrivals){{0}};
  arrivals[step].bytes[gpu] += bytes;
}

static int by_step_and_gpu(const void *a, const void *b) {
  const Launch *x = a, *y = b;
  if (x->step != y->step) return x->step < y->step ? -1 : 1;
  return x->gpu != y->gpu ? x->gpu - y->gpu : (x->id > y->id) - (x->id < y->id);
}

static void write_record(FILE *file, const Launch *launch) {
  const Counts *counts = &launch->counts;
  const struct {
    const char *name;
    uint64_t value;
  } fields[] = {
      {"gpu", (uint64_t)launch->gpu},
      {"step", launch->step},
      {"instructions", counts->instructions},
      {"path_instructions", counts->path_instructions},
      {"bytes_sent", counts->bytes_sent},
      {"bytes_received",
       launch->step < (uint64_t)step_count ? arrivals[launch->step].bytes[launch->gpu] : 0},
      {"bytes_loaded", counts->bytes_loaded},
      {"network_bytes", counts->network_bytes},
      {"round_trips", depth_round_trips(counts->depth)},
      {"crossings", depth_crossings(counts->depth)}};
  fprintf(file, "{\"kernel\": \"%.*s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u]",
          launch->kernel->name.length, launch->kernel->name.text, launch->grid[0], launch->grid[1],
          launch->grid[2], launch->shape[0], launch->shape[1], launch->shape[2]);
  for (size_t i = 0; i < COUNT_OF(fields); i++) {
    fprintf(file, ", \"%s\": %" PRIu64, fields[i].name, fields[i].value);
  }
  const char *separator = "";
  fputs(", \"first_peers\": [", file);
  for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
    if ((counts->first_peers[gpu / 64] >> gpu % 64 & 1) == 0) continue;
    fprintf(file, "%s%d", separator, gpu);
    separator = ", ";
  }
  fputs("]}", file);
}

/* The launcher has left an empty list, which a process that launched nothing must not restore. */
__attribute__((destructor)) static void write_report(void) {
  if (launch_count == 0) return;
  qsort(launches, (size_t)launch_count, sizeof *launches, by_step_and_gpu);
  FILE *file = fopen(options()->report, "w");
  if (file == NULL) stop("cannot write %s: %s", options()->report, strerror(errno));
  for (int i = 0; i < launch_count; i++) {
    fputs(i == 0 ? "[\n  " : ",\n  ", file);
    write_record(file, &launches[i]);
  }
  fputs("\n]\n", file);
  if (fclose(file) != 0) stop("cannot write %s: %s", options()->report, strerror(errno));
}
