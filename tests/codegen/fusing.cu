// Kernels over the gate and the epilogues.
#include <sluice/sluice.h>

// The last store keeps the compiler from turning a final predicated store into an early exit.
static __device__ __forceinline__ void gate_token(sl_gate gate, const void *logits, sl_type type,
                                                  sl_pick *picks, int *done) {
  picks[threadIdx.x] = sl_top_k(gate, logits, type);
  done[threadIdx.x] = 1;
}

extern "C" __global__ void gate_any(sl_gate gate, const void *logits, sl_type type, sl_pick *picks,
                                    int *done) {
  gate_token(gate, logits, type, picks, done);
}

extern "C" __global__ void gate_deepseek_v3(const float *logits, const float *bias, sl_pick *picks,
                                            int *done) {
  gate_token({256, 8, SL_SIGMOID, 8, 4, true, 2.5f, bias, SL_GROUP_TOP_TWO}, logits, SL_F32, picks,
             done);
}

extern "C" __global__ void gate_softmax(const void *logits, sl_pick *picks, int *done) {
  gate_token(sl_gate_defaults(512, 10), logits, SL_BF16, picks, done);
}

// Every function of norm.h and fp8.h, from registers to registers.
extern "C" __global__ void epilogue(sl_pack *packs, sl_e4m3 *codes, sl_u32 count, float epsilon) {
  sl_pack *mine = packs + 3 * threadIdx.x;
  sl_acc sum = sl_e4m3_dequantize(codes[threadIdx.x], epsilon);
  mine[0] = sl_add_residual(sum, mine[0], SL_BF16);
  float squares = sl_warp_sum(sl_add_squares(0, mine[0], SL_BF16), 32);
  sl_acc normal = sl_normalize(mine[0], mine[1], SL_BF16, sl_rms_factor(squares, count, epsilon));
  codes[threadIdx.x] =
      sl_e4m3_quantize(normal, sl_e4m3_scale(sl_warp_max(sl_peak(normal, SL_BF16), 32)));
}

extern "C" __global__ void every_format(sl_pack *packs, float global_scale) {
  sl_acc values = sl_widen(packs[threadIdx.x], SL_BF16);
  SL_UNROLL for (int f = SL_FP8_F32; f <= SL_NVFP4; f++) {
    auto format = static_cast<sl_format>(f);
    values = sl_dequantize(sl_quantize(values, SL_BF16, format, global_scale), SL_BF16, format,
                           global_scale);
  }
  packs[threadIdx.x] = sl_narrow(values, SL_BF16);
}

extern "C" __global__ void quantize_row(void *codes, float *scales, const void *row, sl_u32 count,
                                        sl_scaling scaling) {
  __shared__ sl_scratch scratch;
  sl_e4m3_quantize_row(row, codes, scales, count, SL_BF16, scaling, &scratch);
}

extern "C" __global__ void launch_hooks(int *data) {
  sl_launch_trigger();
  sl_launch_wait();
  data[threadIdx.x]++;
}

// Has what the others must lack: a branch on a value, and arithmetic that compiler flags change.
extern "C" __global__ void control(float *data) {
  float value = sl_warp_max(data[threadIdx.x], 32);
  while (sl_ptx_within(value, 1e9f)) value = value * value + 2;
  data[threadIdx.x] = value;
}
