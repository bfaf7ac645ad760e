/* Planning, launching and staging a call. */
#include "group.h"

/* _native.py reads an sl_telemetry as an array of 64-bit counters. */
_Static_assert(offsetof(sl_telemetry, bad_per_rank) == 32 && sizeof(sl_telemetry) == 32 + 8 * 128,
               "");

static sl_status start(const sl_plan *plan, void **arguments, cudaStream_t stream) {
  dim3 blocks = {plan->blocks, 1, 1}, threads = {plan->threads, 1, 1};
  return sl_impl_cuda(cudaLaunchKernel(plan->kernel, blocks, threads, arguments, 0, stream),
                      "launch a kernel");
}

static sl_status fit(const void *kernel, unsigned threads, sl_u64 packs, sl_plan *plan) {
  plan->kernel = kernel;
  plan->threads = threads;
  return sl_grid(kernel, (int)threads, 0, packs, 1, &plan->blocks);
}

static sl_status plan_call(const sluice_group *group, const sluice_call *call, int op,
                           sl_plan *plan) {
  sl_type type = (sl_type)call->type;
  int ranks = group->owner.channel.ranks;
  sl_u64 bytes = call->in[0].bytes, packs = sl_packs(bytes, SL_BYTES);
  int second = 0;
  if (op == SCAN) return fit(kernel_of(type, op, 0), ROUND_THREADS, packs, plan);
  if (op == SLUICE_ROUTE_GRADIENT) {
    second = sl_choose(&group->owner, bytes).algorithm == SL_TWO_SHOT;
    if (second) packs = packs / (sl_u64)ranks + 1;
  } else if (op == SLUICE_MERGE) {
    second = call->scatters;
    packs = sl_merge_bytes(call->tokens, call->heads / (sl_u32)(second ? ranks : 1), call->width,
                           type) /
            SL_PACK_BYTES;
  } else {
    sl_workload work = {.ranks = ranks,
                        .max_bytes = bytes,
                        .config = group->config,
                        .kernel = kernel_of(type, op, 0),
                        .two_shot_kernel = kernel_of(type, op, 1)};
    if (op == SLUICE_NORM) work.row_bytes = (sl_u64)call->width * (sl_u64)sl_type_bytes(type);
    return sl_make_plan(&work, bytes, plan);
  }
  return fit(kernel_of(type, op, second), ROUND_THREADS, sl_impl_least(packs, group->config.lanes),
             plan);
}

static sl_status launch_on_channel(sluice_group *group, sluice_call call, cudaStream_t stream) {
  sl_channel channel = sl_with_tag(group->owner.channel, call.tag);
  void *arguments[] = {&channel, &call, (void *)&group->clean};
  sl_plan plan = {0}, scan = {0};
  sl_status status = plan_call(group, &call, call.op, &plan);
  if (call.op == SLUICE_ROUTE) {
    SL_IMPL_STEP(status,
                 sl_impl_cuda(cudaMemsetAsync(call.out[1].data, 0, sizeof(sl_telemetry), stream),
                              "clear the telemetry"));
  }
  if (call.policy == SL_DROP_RANK || call.policy == SL_DROP_ALL) {
    SL_IMPL_STEP(status, plan_call(group, &call, SCAN, &scan));
    SL_IMPL_STEP(status, start(&scan, arguments, stream));
  }
  SL_IMPL_STEP(status, start(&plan, arguments, stream));
  return status;
}

/* The receive writes straight to the framework's arrays. */
static sl_status launch_moe(const sluice_group *group, sluice_call call, cudaStream_t stream) {
  sl_moe moe = group->moe;
  if (call.op == SLUICE_DISPATCH) {
    moe.received.rows = call.out[0].data;
    moe.received.scales = call.out[1].data;
    moe.received.counts = call.out[2].data;
    if (moe.layout == SL_RANK_MAJOR) {
      moe.received.topk_ids = call.out[3].data;
      moe.received.topk_weights = call.out[4].data;
    }
  }
  void *arguments[] = {&moe, &call};
  sl_plan plan = {0};
  sl_status status = fit(kernel_of(call.type, call.op, 0), MOE_THREADS,
                         (sl_u64)moe.ranks * moe.max_tokens * moe.packs, &plan);
  SL_IMPL_STEP(status, start(&plan, arguments, stream));
  return status;
}

/* Two launches must never use a group at once, so a call on another stream waits for the last. An
 * event cannot lead into a capture or out of one: there the caller orders the graph's launch. */
static sl_status follow_latest(sluice_group *group, cudaStream_t stream) {
  const char *purpose = "order the call behind the one before";
  enum cudaStreamCaptureStatus then = cudaStreamCaptureStatusNone, now = then;
  sl_status status = sl_impl_cuda(cudaStreamIsCapturing(stream, &now), purpose);
  int captures = now != cudaStreamCaptureStatusNone;
  cudaStream_t latest = group->has_run[captures] ? group->latest[captures] : stream;
  group->latest[captures] = stream;
  group->has_run[captures] = 1;
  if (latest == stream) return status;
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamIsCapturing(latest, &then), purpose));
  if (then != now) return status;
  SL_IMPL_STEP(status, sl_impl_cuda(cudaEventRecord(group->handover, latest), purpose));
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamWaitEvent(stream, group->handover, 0), purpose));
  return status;
}

static sl_status queue(sluice_group *group, sluice_call call, cudaStream_t stream) {
  for (int i = 0; i < SLUICE_INPUTS; i++) {
    if (call.in[i].bytes == 0) call.in[i].data = NULL;
  }
  for (int i = 0; i < SLUICE_OUTPUTS; i++) {
    if (call.out[i].bytes == 0) call.out[i].data = NULL;
  }
  sl_status status = follow_latest(group, stream);
  SL_IMPL_STEP(status, (call.op >= SLUICE_DISPATCH ? launch_moe(group, call, stream)
                                                   : launch_on_channel(group, call, stream)));
  return status;
}

/* Gives each buffer a place from `at` on, and returns the end. */
static sl_u64 place(sluice_buffer *buffers, int count, sl_u64 at) {
  for (int i = 0; i < count; i++) {
    buffers[i].data = (void *)at; /* NOLINT(performance-no-int-to-ptr): sizing starts from null. */
    at += sl_impl_round_up(buffers[i].bytes, 256);
  }
  return at;
}

static sl_status copy(const sluice_buffer *to, const sluice_buffer *from, int count,
                      cudaStream_t stream) {
  sl_status status = SL_OK;
  for (int i = 0; i < count; i++) {
    if (to[i].bytes == 0) continue;
    SL_IMPL_STEP(status, sl_impl_cuda(cudaMemcpyAsync(to[i].data, from[i].data, to[i].bytes,
                                                      cudaMemcpyDefault, stream),
                                      "stage a host array"));
  }
  return status;
}

static sl_status stage(sluice_group *group, const sluice_call *call) {
  sluice_call staged = *call;
  sl_u64 bytes = place(staged.out, SLUICE_OUTPUTS, place(staged.in, SLUICE_INPUTS, 0));
  sl_status status = SL_OK;
  if (bytes > group->staging_bytes) {
    (void)cudaFree(group->staging);
    group->staging = NULL;
    status =
        sl_impl_cuda(cudaMalloc((void **)&group->staging, bytes), "allocate room for host arrays");
    group->staging_bytes = status == SL_OK ? bytes : 0;
  }
  place(staged.out, SLUICE_OUTPUTS, place(staged.in, SLUICE_INPUTS, (sl_u64)group->staging));
  SL_IMPL_STEP(status, copy(staged.in, call->in, SLUICE_INPUTS, group->stream));
  SL_IMPL_STEP(status, queue(group, staged, group->stream));
  SL_IMPL_STEP(status, copy(call->out, staged.out, SLUICE_OUTPUTS, group->stream));
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamSynchronize(group->stream), "finish the call"));
  SL_IMPL_STEP(status, (sl_status)sluice_check(group));
  return status;
}

int sluice_run(sluice_group *group, const sluice_call *call) {
  sl_status status = (sl_status)sluice_check(group);
  int before = sl_impl_switch_device(group->device);
  SL_IMPL_STEP(
      status, call->on_host ? stage(group, call) : queue(group, *call, (cudaStream_t)call->stream));
  sl_impl_switch_device(before);
  return status;
}
