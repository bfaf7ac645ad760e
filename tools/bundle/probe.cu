// Tells the bundle's script what this machine has.
//   probe gpus      prints the number of GPUs
//   probe machine   prints a line for the build, one for CUDA and one for each GPU; fails with none
//   probe nccl      prints NCCL's version code, and fails unless the kit accepts that library
#include <sluice/nccl/window.h>
#include <sluice/version.h>
#include <stdio.h>
#include <string.h>

static cudaError_t describe_machine(void) {
  int driver = 0, gpus = 0;
  printf("Sluice %d.%d.%d, built with CUDA %d.%d and NCCL %d\n", SL_VERSION_MAJOR, SL_VERSION_MINOR,
         SL_VERSION_PATCH, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, NCCL_VERSION_CODE);
  cudaError_t error = cudaDriverGetVersion(&driver);
  if (driver != 0) printf("Driver for CUDA %d.%d\n", driver / 1000, driver % 1000 / 10);
  if (error == cudaSuccess) error = cudaGetDeviceCount(&gpus);
  for (int i = 0; i < gpus && error == cudaSuccess; i++) {
    cudaDeviceProp gpu;
    error = cudaGetDeviceProperties(&gpu, i);
    if (error != cudaSuccess) break;
    printf("GPU %d: %s, sm_%d%d, %d multiprocessors, %zu GiB\n", i, gpu.name, gpu.major, gpu.minor,
           gpu.multiProcessorCount, gpu.totalGlobalMem >> 30);
  }
  return error == cudaSuccess && gpus == 0 ? cudaErrorNoDevice : error;
}

int main(int argc, char **argv) {
  int answer = 0;
  if (argc == 2 && strcmp(argv[1], "machine") == 0) {
    cudaError_t error = describe_machine();
    if (error != cudaSuccess) printf("CUDA: %s\n", cudaGetErrorString(error));
    return error != cudaSuccess;
  }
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
  fprintf(stderr, "usage: probe gpus|machine|nccl\n");
  return 2;
}
