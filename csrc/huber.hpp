// The iterations of a Huber regression on an orthonormal basis.
#pragma once

#include "kernels.hpp"

namespace condrift {

struct HuberSettings {
  double sd_per_quartile; // converts the upper quartile of the absolute residuals to an SD
  double min_sd;
  double limit;     // in SDs
  double tolerance; // on the squared step length, in variances
  Index max_iterations;
};

// `weights` may be null. `residuals` holds the start on entry. `scratch` holds one double per row
// and one per basis column.
void iterate_huber(const Kernels&, Matrix<const double> basis, const double* y,
                   const double* weights, const HuberSettings&, double* scratch,
                   double* coefficients, double* fitted, double* residuals);

} // namespace condrift
