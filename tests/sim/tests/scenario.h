// The main of a program that runs the scenario that its argument names.
#ifndef SIM_TESTS_SCENARIO_H
#define SIM_TESTS_SCENARIO_H

#include <cstdio>
#include <initializer_list>
#include <string_view>

#include "tests/sim/tests/buffers.h"

struct Scenario {
  std::string_view name;
  void (*run)();
};

inline void Print(const int *memory, size_t count) {
  for (int value : Fetch(memory, count)) std::printf("%d ", value);
}

inline int RunScenario(int argc, char **argv, std::initializer_list<Scenario> scenarios) {
  for (const Scenario &scenario : scenarios) {
    if (argc != 2 || scenario.name != argv[1]) continue;
    scenario.run();
    return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
  }
  return 2;
}

#endif
