#include "nested_models.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace condrift {
namespace {

// Consecutive arrays in one scratch buffer.
struct Arena {
  double* next;

  template <typename T = double> T* allocate_array(Index count) {
    return reinterpret_cast<T*>(std::exchange(next, next + count));
  }
};

// The Gram matrix of the residuals of `columns` on a basis whose last rows can be removed.
template <typename Real> struct ResidualGram {
  Matrix<Real> overlaps; // [column][basis row]
  double* values;

  ResidualGram(const ProductKernels<Real>& kernels, Matrix<const Real> basis,
               Matrix<const Real> columns, Arena& arena)
      : overlaps{arena.allocate_array<Real>(columns.height * basis.height), columns.height,
                 basis.height},
        values(arena.allocate_array(columns.height * columns.height)) {
    const Index size = columns.height * columns.height;
    const Matrix<const Real> projections = {overlaps.data, overlaps.height, overlaps.width};
    auto* const products = arena.allocate_array<Real>(size);
    kernels.compute_inner_products(columns, basis, nullptr, overlaps.data);
    kernels.compute_inner_products(columns, columns, nullptr, products);
    std::copy_n(products, size, values);
    kernels.compute_inner_products(projections, projections, nullptr, products);
    std::transform(values, values + size, products, values, std::minus<>());
  }

  void remove_basis_row(Index index) {
    for (Index row = 0; row < overlaps.height; ++row) {
      const double overlap = overlaps.data[row * overlaps.width + index];
      for (Index column = 0; column < overlaps.height; ++column) {
        values[row * overlaps.height + column] +=
            overlap * overlaps.data[column * overlaps.width + index];
      }
    }
  }
};

} // namespace

Index count_nested_scratch(Index column_count, Index basis_size, Index row_count) {
  return column_count * (basis_size + 3 * column_count + get_cholesky_stride(column_count) + 2) +
         basis_size + row_count;
}

void fit_nested_models(const RegressionKernels& kernels, Matrix<const double> basis,
                       Matrix<const double> responses, Matrix<const double> columns, double ridge,
                       double* scratch, const NestedFit& fit) {
  const Index count = columns.height;
  const Index row_count = columns.width;
  const auto combine_rows = [&](const double* coefficients, Matrix<const double> rows,
                                double* out) {
    kernels.float64.multiply_matrices({coefficients, 1, rows.height}, rows, nullptr, out);
  };
  Arena arena = {scratch};
  double* const elimination = arena.allocate_array(count * get_cholesky_stride(count));
  ResidualGram<double> gram(kernels.float64, basis, columns, arena);
  double* const factor = arena.allocate_array(count * count);
  double* const moments = arena.allocate_array(count);
  double* const whitened = arena.allocate_array(count);
  double* const projections = arena.allocate_array(basis.height);
  double* const fitted = arena.allocate_array(row_count);
  for (Index model = responses.height - 1, basis_size = basis.height; model >= 0; --model) {
    const double* const response = responses.data + model * row_count;
    double* const coefficients = fit.coefficients + model * count;
    double* const variances = fit.variances + model * count;
    double* const residuals = fit.residuals + model * row_count;
    if (!kernels.invert_cholesky_factor({gram.values, count, count}, &ridge, 0, elimination,
                                        factor)) {
      std::fill_n(factor, count * count, NAN);
    }
    kernels.float64.compute_inner_products({response, 1, row_count}, columns, nullptr, moments);
    std::fill_n(variances, count, 0.0);
    for (Index row = 0; row < count; ++row) {
      const double* const factor_row = factor + row * count;
      whitened[row] = std::inner_product(moments, moments + count, factor_row, 0.0);
      for (Index column = 0; column < count; ++column) {
        variances[column] += factor_row[column] * factor_row[column];
      }
    }
    combine_rows(whitened, {factor, count, count}, coefficients);
    combine_rows(coefficients, {gram.overlaps.data, count, basis.height}, projections);
    combine_rows(coefficients, columns, fitted);
    combine_rows(projections, {basis.data, basis_size, row_count}, residuals);
    for (Index row = 0; row < row_count; ++row) {
      residuals[row] += response[row] - fitted[row];
    }
    if (model > 0) {
      gram.remove_basis_row(--basis_size);
    }
  }
}

void sum_nested_grams(const RegressionKernels& kernels, Matrix<const float> basis,
                      Matrix<const float> columns, const double* weights, Index model_count,
                      double ridge, double* scratch, double* out) {
  const Index size = columns.height - 1;
  Arena arena = {scratch};
  ResidualGram<float> gram(kernels.float32, basis, columns, arena);
  std::fill_n(out, size * size, 0.0);
  for (Index model = model_count - 1, basis_size = basis.height; model >= 0; --model) {
    for (Index row = 0; row < size; ++row) {
      const double* const gram_row = gram.values + (row + 1) * columns.height;
      const double slope = gram_row[0] / (gram.values[0] + ridge);
      for (Index column = 0; column < size; ++column) {
        out[row * size + column] +=
            weights[model] * (gram_row[column + 1] - slope * gram.values[column + 1]);
      }
    }
    if (model > 0) {
      gram.remove_basis_row(--basis_size);
    }
  }
}

} // namespace condrift
