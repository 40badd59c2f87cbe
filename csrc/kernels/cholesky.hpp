// The inverse Cholesky factor of a small matrix.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

constexpr Index cholesky_vectors = cholesky_block / lanes;

// Subtracts Σ factors[earlier] rows[earlier] for `earlier` in [begin, end) from one block of `out`.
// Both `factors` and `rows` have `stride` elements per row.
inline void eliminate_block(const double* factors, const double* rows, Index stride, Index begin,
                            Index end, double* out) {
  Doubles sums[cholesky_vectors] = {};
  for (Index earlier = begin; earlier < end; ++earlier) {
#pragma GCC unroll 8
    for (Index index = 0; index < cholesky_vectors; ++index) {
      sums[index] -= factors[earlier * stride] * load(rows + earlier * stride + index * lanes);
    }
  }
#pragma GCC unroll 8
  for (Index index = 0; index < cholesky_vectors; ++index) {
    add_in_place(out + index * lanes, sums[index]);
  }
}

// Eliminates the rows of [matrix | I], which turns them into [Lᵀ | L⁻¹].
inline bool invert_cholesky_factor(Matrix<const double> matrix, const double* ridge,
                                   Index ridge_stride, double* scratch, double* out) {
  const Index size = matrix.height;
  const Index stride = get_cholesky_stride(size);
  for (Index step = 0; step < size; ++step) {
    // Of each half, only the blocks from or up to the diagonal are used, so the halves can overlap.
    const Index diagonal_block = step / cholesky_block * cholesky_block;
    double* const inverse = scratch + step * stride;
    double* const upper = inverse + cholesky_block;
    const double* const factors = scratch + cholesky_block + step;
    __builtin_memset(inverse, 0, stride * sizeof(double));
    __builtin_memcpy(upper + step, matrix.data + step * size + step,
                     (size - step) * sizeof(double));
    upper[step] += ridge[step * ridge_stride];
    inverse[step] = 1;
    for (Index start = diagonal_block; start < size; start += cholesky_block) {
      eliminate_block(factors, scratch + cholesky_block + start, stride, 0, step, upper + start);
    }
    for (Index start = 0; start <= diagonal_block; start += cholesky_block) {
      eliminate_block(factors, scratch + start, stride, start, step, inverse + start);
    }
    if (!(upper[step] > 0)) {
      return false;
    }
    const double scale = 1 / __builtin_sqrt(upper[step]);
    for (Index column = 0; column < stride; column += lanes) {
      store(inverse + column, load(inverse + column) * scale);
    }
    __builtin_memcpy(out + step * size, inverse, (step + 1) * sizeof(double));
    __builtin_memset(out + step * size + step + 1, 0, (size - step - 1) * sizeof(double));
  }
  return true;
}

} // namespace
} // namespace condrift
