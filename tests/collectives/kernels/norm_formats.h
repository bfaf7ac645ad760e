// The fused norms that take options, with every setting known only at run time.
#ifndef TESTS_COLLECTIVES_KERNELS_NORM_FORMATS_H
#define TESTS_COLLECTIVES_KERNELS_NORM_FORMATS_H

#include <sluice/fuse/norm_types.h>
#include <sluice/host.h>

#include "tests/support/kernel.h"

struct Formatted {
  sl_channel channel;
  sl_filter filter;
  const void *in;
  sl_norm norm;
  sl_norm_options options;
  sl_type type;
  sl_form form;
  sl_status *fault;  // written by each thread whose call does not return SL_OK
};

// SL_FORM_SCATTER gives the sequence-parallel norm.
Kernel<Formatted> FormattedKernel(sl_form form);

// A block for each row finds its sl_rms_factor, whose last bits are the GPU's own.
struct Factors {
  const void *rows;
  sl_type type;
  sl_u32 hidden;
  float epsilon;
  float *factors;
};
Kernel<Factors> FactorsKernel();

#endif
