// A fixture for tests that run on one GPU, once for each element type.
#ifndef TESTS_SUPPORT_TYPED_H
#define TESTS_SUPPORT_TYPED_H

#include "tests/support/launch.h"
#include "tests/support/values.h"

class TypedTest : public testing::TestWithParam<sl_type> {
 protected:
  void SetUp() override { UseFirstGpu(); }
  static sl_type type() { return GetParam(); }
  static int elements() { return sl_elements(type()); }
};

#endif
