// Device functions, printf and assert, whose outcome features_test.py checks. It is also built with
// -G, which inlines nothing.
#include <cassert>
#include <cstdlib>

#include "tests/sim/tests/scenario.h"

namespace {

#define BOTH __host__ __device__ __noinline__

struct Triple {
  char tag;
  double weight;
  int values[3];
};

BOTH Triple Rotate(Triple triple, int by) {
  return {static_cast<char>(triple.tag + by),
          triple.weight * 2,
          {triple.values[by % 3], triple.values[(by + 1) % 3], triple.values[(by + 2) % 3]}};
}

// Each level has an array of its own, and writes its caller's.
BOTH int Descend(int depth, int *above) {  // NOLINT(misc-no-recursion)
  int own[4] = {depth, 1, 2, 3};
  if (depth == 0) return above[1];
  int below = Descend(depth - 1, own);
  above[depth % 4] += 7;
  return 3 * below + own[(depth - 1) % 4] + depth;
}

BOTH int Twice(int x) { return 2 * x; }
BOTH int Square(int x) { return x * x; }

struct Shape {
  BOTH virtual int Corners() const { return 0; }
};

struct Polygon : Shape {
  int sides = 0;
  BOTH int Corners() const override { return sides; }
};

BOTH int CornersOf(const Shape &shape) { return shape.Corners(); }

BOTH int Pick(int x) {
  switch (x % 9) {
    case 0:
      return Twice(x);
    case 1:
      return Square(x) + 1;
    case 2:
      return Twice(x + 5) / 3;
    case 3:
      return Square(x - 2) ^ 9;
    case 4:
      return Twice(Square(x));
    case 5:
      return Square(Twice(x));
    case 6:
      return 1000 / Twice(x);
    default:
      return -x;
  }
}

__host__ __device__ int Compute(int x) {
  Triple triple = Rotate({'a', 1.5 * x, {x, 20, 300}}, x);
  int top[4] = {};
  int deep = Descend(x % 7, top);
  int (*const functions[])(int) = {Twice, Square};
  Shape circle;
  Polygon polygon;
  polygon.sides = x;
  return triple.tag + static_cast<int>(triple.weight) + 5 * triple.values[1] + deep + top[x % 4] +
         functions[x % 2](x) + CornersOf(x % 3 == 0 ? circle : polygon) + 11 * Pick(x);
}

// The kernel and a function share this, and meet at a barrier inside the function.
__shared__ int results[64];

__device__ __noinline__ int Mirror() {
  __syncthreads();
  return results[63 - threadIdx.x];
}

__global__ void ComputeAll(int *out) {
  results[threadIdx.x] = Compute(static_cast<int>(threadIdx.x));
  out[63 - threadIdx.x] = Mirror();
}

__host__ __device__ int Say(const char *word) {
  printf("%d|%5u|%-4x|%+lld|%hd|%c|%%|%08.3f|%e|%g|", -1, 2U, 255, 1LL << 40, short{-7}, 'z',
         3.14159F, 1e100, 0.5);
  return printf("%s|%6.2s|%*d|%zu\n", word, word, 4, 9, size_t{1} << 33);
}

__device__ const char *greeting = "hello";

__global__ void SayAll(int *returned) { *returned = Say(greeting); }

__global__ void Assert(int most) {
  assert(static_cast<int>(threadIdx.x) <= most);  // Line of the assertion.
  if (most < 0) __trap();
}

__global__ void Overflow(int *out) { *out = Descend(100000 + *out, out); }

__global__ void Malloc(void **out) {
  *out = malloc(4);  // Line of the allocation.
}

__global__ void UnknownRegister(int *out) {
  asm volatile("mov.u32 %0, %%pm3;" : "=r"(*out));  // Line of the register.
}

}  // namespace

int main(int argc, char **argv) {
  return RunScenario(argc, argv,
                     {{"compute",
                       [] {
                         int *out = Allocate(64);
                         ComputeAll<<<1, 64>>>(out);
                         Print(out, 64);
                         std::puts("");
                         for (int x = 0; x < 64; x++) std::printf("%d ", Compute(x));
                       }},
                      {"print",
                       [] {
                         int *returned = Allocate(1);
                         Say("hello");
                         SayAll<<<1, 1>>>(returned);
                         Print(returned, 1);
                       }},
                      {"assert_holds", [] { Assert<<<1, 8>>>(7); }},
                      {"assert_fails", [] { Assert<<<1, 8>>>(6); }},
                      {"overflow", [] { Overflow<<<1, 1>>>(Allocate(4)); }},
                      {"malloc", [] { Malloc<<<1, 1>>>(Allocate<void *>(1)); }},
                      {"unknown_register", [] { UnknownRegister<<<1, 1>>>(Allocate(1)); }}});
}
