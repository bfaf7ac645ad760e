// An order of calls that holds every short sequence of three sizes.
#ifndef TESTS_SUPPORT_RUNS_H
#define TESTS_SUPPORT_RUNS_H

#include <cstddef>
#include <vector>

// Digits 0 to 2 in which every run of five occurs: the Lyndon words whose length divides five.
inline std::vector<int> EveryRunOfFive() {
  std::vector<int> digits;
  for (std::vector<int> word = {0}; !word.empty();) {
    size_t length = word.size();
    if (5 % length == 0) digits.insert(digits.end(), word.begin(), word.end());
    while (word.size() < 5) word.push_back(word[word.size() - length]);
    while (!word.empty() && word.back() == 2) word.pop_back();
    if (!word.empty()) word.back()++;
  }
  digits.insert(digits.end(), 4, 0);
  return digits;
}

#endif
