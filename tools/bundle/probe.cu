// Tells the bundle's script what this machine has.
//   probe gpus   prints the number of GPUs
//   probe nccl   prints NCCL's version code, and fails unless the kit accepts that library
#include <sluice/nccl/window.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  int answer = 0;
  if (argc == 2 && strcmp(argv[1], "gpus") == 0) {
    cudaError_t error = cudaGetDeviceCount(&answer);
    if (error != cudaSuccess) fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    printf("%d\n", error == cudaSuccess ? answer : 0);
    return 0;
  }
  if (argc == 2 && strcmp(argv[1], "nccl") == 0) {
    if (ncclGetVersion(&answer) != ncclSuccess) return 1;
    printf("%d\n", answer);
    return sl_impl_check_nccl_version() == SL_OK ? 0 : 1;
  }
  fprintf(stderr, "usage: probe gpus|nccl\n");
  return 2;
}
