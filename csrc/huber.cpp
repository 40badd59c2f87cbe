#include "huber.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace condrift {
namespace {

// Quickselect with a branchless partition, which is several times faster than std::nth_element on
// random data. Reorders `values`.
double select_rank(double* values, Index count, Index rank) {
  const auto move_to_front = [values](Index begin, Index end, auto predicate) {
    for (Index index = begin; index < end; ++index) {
      const double value = values[index];
      values[index] = values[begin];
      values[begin] = value;
      begin += static_cast<Index>(predicate(value));
    }
    return begin;
  };
  for (Index begin = 0, end = count;;) {
    const double pivot = values[begin + (end - begin) / 2];
    const Index below = move_to_front(begin, end, [pivot](double value) { return value < pivot; });
    if (rank < below) {
      end = below;
      continue;
    }
    begin = move_to_front(below, end, [pivot](double value) { return !(value > pivot); });
    if (rank < begin) {
      return pivot;
    }
  }
}

} // namespace

void iterate_huber(const Kernels& kernels, Matrix<const double> basis, const double* y,
                   const double* weights, const HuberSettings& settings, double* scratch,
                   double* coefficients, double* fitted, double* residuals) {
  const Index row_count = basis.width;
  double* const magnitudes = scratch;
  double* const step = scratch + row_count;
  const auto project_residuals = [&](double* out) {
    kernels.regression.float64.compute_inner_products({residuals, 1, row_count}, basis, weights,
                                                      out);
  };
  project_residuals(coefficients);
  for (Index iteration = 0;; ++iteration) {
    kernels.regression.float64.multiply_matrices({coefficients, 1, basis.height}, basis, nullptr,
                                                 fitted);
    for (Index row = 0; row < row_count; ++row) {
      magnitudes[row] = std::abs(y[row] - fitted[row]);
    }
    const double quartile = select_rank(magnitudes, row_count, 3 * row_count / 4);
    const double sd = std::max(quartile * settings.sd_per_quartile, settings.min_sd);
    const double limit = settings.limit * sd;
    for (Index row = 0; row < row_count; ++row) {
      residuals[row] = std::min(std::max(y[row] - fitted[row], -limit), limit);
    }
    project_residuals(step);
    const double squared_step = std::inner_product(step, step + basis.height, step, 0.0);
    if (squared_step < settings.tolerance * sd * sd || iteration >= settings.max_iterations) {
      return;
    }
    for (Index column = 0; column < basis.height; ++column) {
      coefficients[column] += step[column];
    }
  }
}

} // namespace condrift
