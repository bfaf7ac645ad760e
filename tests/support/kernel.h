// Kernels are compiled apart from the tests that launch them, so nvcc never parses GoogleTest.
#ifndef TESTS_SUPPORT_KERNEL_H
#define TESTS_SUPPORT_KERNEL_H

// A __global__ function whose only parameter is an Args.
template <class Args>
using Kernel = void (*)(Args);

// The parameter of a kernel that gives each case a thread.
template <class Case>
struct Cases {
  Case *all;
  unsigned count;
};

#endif
