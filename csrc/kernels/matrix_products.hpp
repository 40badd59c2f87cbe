// Products of matrices that are small enough for the L2 cache.
//
// At these sizes a BLAS call spends about as long on packing and on starting threads as on
// arithmetic. Both kernels keep a tile of 12 accumulators in registers.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

template <typename Real> constexpr Index lane_count = sizeof(Doubles) / sizeof(Real);
template <typename Real> using Reals = Vector<Real, lane_count<Real>>;

template <typename T> T* get_row(Matrix<T> matrix, Index row) {
  return matrix.data + row * matrix.width;
}

template <typename Real, Index Count> Real sum_pairwise(Vector<Real, Count> values) {
  if constexpr (Count == 2) {
    return values[0] + values[1];
  } else {
    Vector<Real, Count / 2> halves[2];
    store(halves, values);
    return sum_pairwise<Real, Count / 2>(halves[0] + halves[1]);
  }
}

// Columns [begin, end) of `Height` rows, optionally weighted. A partial last vector is shifted back
// to end at `end`, with zeros in the lanes that repeat earlier columns.
template <typename Real, Index Height> struct PackedRows {
  static constexpr Index width = lane_count<Real>;
  static constexpr Index max_vectors = 4096 / sizeof(Reals<Real>);
  Reals<Real> vectors[max_vectors][Height];
  Index begin;
  Index last_start;
  Index vector_count;

  PackedRows(Matrix<const Real> matrix, Index first_row, const Real* weights, Index first,
             Index end)
      : begin(first), last_start(end - width), vector_count((end - first - 1) / width + 1) {
    Reals<Real> is_new = {};
    for (Index lane = 0; lane < width; ++lane) {
      is_new[lane] = last_start + lane >= begin + (vector_count - 1) * width ? 1 : 0;
    }
    for (Index row = 0; row < Height; ++row) {
      const Real* const source = get_row(matrix, min(first_row + row, matrix.height - 1));
      for (Index index = 0; index < vector_count; ++index) {
        const Index column = min(begin + index * width, last_start);
        const auto values = load<Reals<Real>>(source + column);
        vectors[index][row] =
            weights == nullptr ? values : values * load<Reals<Real>>(weights + column);
      }
      vectors[vector_count - 1][row] *= is_new;
    }
  }

  // Sets out[packed row][other row] to the inner products with the rows at `others`.
  template <Index Width>
  [[gnu::noinline]] void multiply_rows(const Real* const (&others)[Width],
                                       Real (&out)[Height][Width]) const {
    Reals<Real> sums[Height][Width] = {};
    const auto accumulate_vector = [&](Index index, Index column) {
      Reals<Real> values[Width];
#pragma GCC unroll 8
      for (Index other = 0; other < Width; ++other) {
        values[other] = load<Reals<Real>>(others[other] + column);
      }
#pragma GCC unroll 8
      for (Index row = 0; row < Height; ++row) {
        const Reals<Real> packed = keep_in_vector_register(vectors[index][row]);
#pragma GCC unroll 8
        for (Index other = 0; other < Width; ++other) {
          sums[row][other] += packed * values[other];
        }
      }
    };
    for (Index index = 0; index < vector_count; ++index) {
      accumulate_vector(index, min(begin + index * width, last_start));
    }
#pragma GCC unroll 12
    for (Index index = 0; index < Height * Width; ++index) {
      out[index / Width][index % Width] =
          sum_pairwise<Real, width>(sums[index / Width][index % Width]);
    }
  }
};

// Calls add(row of `left`, row of `right`, part of their weighted inner product) until the products
// are complete. With `lower_triangle`, only pairs whose second index is at most the first.
template <Index Height, Index Width, typename Real, typename Add>
void accumulate_inner_products(Matrix<const Real> left, Matrix<const Real> right,
                               const Real* weights, bool lower_triangle, Add add) {
  using Packed = PackedRows<Real, Height>;
  const auto count_others = [&](Index row) { return lower_triangle ? row + 1 : right.height; };
  if (left.width < Packed::width) {
    for (Index row = 0; row < left.height; ++row) {
      for (Index other = 0; other < count_others(row); ++other) {
        for (Index column = 0; column < left.width; ++column) {
          const Real weight = weights == nullptr ? 1 : weights[column];
          add(row, other, weight * get_row(left, row)[column] * get_row(right, other)[column]);
        }
      }
    }
    return;
  }
  constexpr Index block_columns = Packed::max_vectors * Packed::width;
  for (Index begin = 0; begin < left.width; begin += block_columns) {
    for (Index first = 0; first < left.height; first += Height) {
      const Packed packed(left, first, weights, begin, min(begin + block_columns, left.width));
      const Index height = min(Height, left.height - first);
      for (Index start = 0; start < count_others(first + height - 1); start += Width) {
        const Real* others[Width];
        for (Index other = 0; other < Width; ++other) {
          others[other] = get_row(right, min(start + other, right.height - 1));
        }
        Real products[Height][Width];
        packed.multiply_rows(others, products);
#pragma GCC unroll 12
        for (Index index = 0; index < Height * Width; ++index) {
          const Index row = index / Width;
          const Index other = index % Width;
          if (row < height && start + other < count_others(first + row)) {
            add(first + row, start + other, products[row][other]);
          }
        }
      }
    }
  }
}

template <typename Real>
void compute_inner_products(Matrix<const Real> left, Matrix<const Real> right, const Real* weights,
                            Real* out) {
  const bool symmetric = left.data == right.data && left.height == right.height;
  const bool swap = right.height < left.height; // packing the shorter matrix is cheaper
  const Index row_stride = swap ? 1 : right.height;
  const Index other_stride = swap ? right.height : 1;
  __builtin_memset(out, 0, left.height * right.height * sizeof(Real));
  const auto add_product = [=](Index row, Index other, Real value) {
    out[row * row_stride + other * other_stride] += value;
  };
  if (left.height == 1) {
    accumulate_inner_products<1, 8>(left, right, weights, false, add_product);
  } else {
    accumulate_inner_products<4, 3>(swap ? right : left, swap ? left : right, weights, symmetric,
                                    add_product);
  }
  for (Index row = 0; symmetric && row < left.height; ++row) {
    for (Index other = 0; other < row; ++other) {
      out[other * left.height + row] = out[row * left.height + other];
    }
  }
}

constexpr Index product_rows = 4;
constexpr Index product_vectors = 3;
static_assert(product_vectors * sizeof(Doubles) <= max_panel_bytes);

// The product of `product_rows` rows of coefficients with the first `depth` rows of `panel`.
template <typename Real>
[[gnu::noinline]] void multiply_panel(const Real* const (&coefficients)[product_rows],
                                      const Reals<Real> (*panel)[product_vectors], Index depth,
                                      Reals<Real> (&out)[product_rows][product_vectors]) {
  Reals<Real> sums[product_rows][product_vectors] = {};
  for (Index inner = 0; inner < depth; ++inner) {
#pragma GCC unroll 4
    for (Index row = 0; row < product_rows; ++row) {
#pragma GCC unroll 3
      for (Index index = 0; index < product_vectors; ++index) {
        sums[row][index] += coefficients[row][inner] * panel[inner][index];
      }
    }
  }
#pragma GCC unroll 12
  for (Index index = 0; index < product_rows * product_vectors; ++index) {
    out[index / product_vectors][index % product_vectors] =
        sums[index / product_vectors][index % product_vectors];
  }
}

// The number of leading columns that hold all nonzero elements of `product_rows` rows.
template <typename Real> Index find_depth(Matrix<const Real> matrix, Index first_row) {
  Index depth = 0;
  for (Index row = min(first_row + product_rows, matrix.height) - 1; row >= first_row; --row) {
    Index end = matrix.width;
    while (end > depth && get_row(matrix, row)[end - 1] == 0) {
      --end;
    }
    depth = end;
  }
  return depth;
}

template <typename Real>
void add_scaled(Real* __restrict values, Real factor, const Real* other, Index count) {
  for (Index index = 0; index < count; ++index) {
    values[index] += factor * other[index];
  }
}

// Trailing zeros in the rows of `left` are skipped, which halves the cost of a triangular factor.
template <typename Real>
void multiply_matrices(Matrix<const Real> left, Matrix<const Real> right, void* scratch,
                       Real* out) {
  if (left.height == 1) {
    __builtin_memset(out, 0, right.width * sizeof(Real));
    for (Index inner = 0; inner < right.height; ++inner) {
      add_scaled(out, left.data[inner], get_row(right, inner), right.width);
    }
    return;
  }
  constexpr Index width = lane_count<Real>;
  auto* const panel = static_cast<Reals<Real>(*)[product_vectors]>(scratch);
  auto* const depths = reinterpret_cast<Index*>(panel + right.height);
  for (Index first = 0; first < left.height; first += product_rows) {
    depths[first / product_rows] = find_depth(left, first);
  }
  constexpr Index panel_columns = product_vectors * width;
  for (Index next = 0; next < right.width; next += panel_columns) {
    // A partial last panel is shifted back to overlap its predecessor, if there is one.
    const Index column_count = min(panel_columns, right.width);
    const Index start = min(next, right.width - column_count);
    const auto copy_columns = [column_count](void* destination, const void* source) {
      if (column_count == panel_columns) {
#pragma GCC unroll 3
        for (Index index = 0; index < panel_columns; index += width) {
          store(static_cast<Real*>(destination) + index,
                load<Reals<Real>>(static_cast<const Real*>(source) + index));
        }
      } else {
        __builtin_memcpy(destination, source, column_count * sizeof(Real));
      }
    };
    if (column_count < panel_columns) {
      __builtin_memset(panel, 0, right.height * sizeof(panel[0]));
    }
    for (Index inner = 0; inner < right.height; ++inner) {
      copy_columns(panel[inner], get_row(right, inner) + start);
    }
    for (Index first = 0; first < left.height; first += product_rows) {
      const Real* coefficients[product_rows];
      for (Index row = 0; row < product_rows; ++row) {
        coefficients[row] = get_row(left, min(first + row, left.height - 1));
      }
      Reals<Real> tile[product_rows][product_vectors];
      multiply_panel<Real>(coefficients, panel, depths[first / product_rows], tile);
      for (Index row = 0; row < min(product_rows, left.height - first); ++row) {
        copy_columns(out + (first + row) * right.width + start, tile[row]);
      }
    }
  }
}

} // namespace
} // namespace condrift
