// Least squares for several responses on nested prefixes of one orthonormal basis. The last
// response uses the whole basis, and each earlier response one row fewer.
#pragma once

#include "kernels.hpp"

namespace condrift {

struct NestedFit {
  double* coefficients; // [response][column]
  double* variances;    // [response][column]
  double* residuals;    // [response][row]
};

// `scratch` holds `count_nested_scratch` doubles in both functions.
Index count_nested_scratch(Index column_count, Index basis_size, Index row_count);

void fit_nested_models(const RegressionKernels&, Matrix<const double> basis,
                       Matrix<const double> responses, Matrix<const double> columns, double ridge,
                       double* scratch, const NestedFit&);

void sum_nested_grams(const RegressionKernels&, Matrix<const float> basis,
                      Matrix<const float> columns, const double* weights, Index model_count,
                      double ridge, double* scratch, double* out);

} // namespace condrift
