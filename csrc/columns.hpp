// Scalar passes over the columns of a design matrix, with layout [column][row].
// src/condrift/_engines/regression_protocol.py specifies what each function computes.
#pragma once

#include "kernels.hpp"

namespace condrift {

// `out` is [feature][`quantile_count` + 3].
void summarize_features(Matrix<const double> ordered, Index quantile_count, double* out);

// Each row of `encoding` is feature index, center, scale and marked value.
void standardize_features(Matrix<const double> values, Matrix<const double> encoding,
                          Index numeric_count, double* out);

// `scratch` holds two words per row.
void argsort_columns(Matrix<const float> columns, const Index* tie_order, double resolution,
                     Word* scratch, Index* out);

void sum_squared_windows(Matrix<const float> responses, Matrix<const Index> orders, Index stride,
                         double* out);

// `scratch` holds (responses + 1) * `code_count` doubles.
void sum_squared_groups(Matrix<const double> responses, Matrix<const Index> codes, Index code_count,
                        double* scratch, double* out);

} // namespace condrift
