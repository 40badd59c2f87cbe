// Sums and quadratic forms of a dense kernel matrix, from its strict lower triangle.
#pragma once

#include "kernels/four_russians.hpp"

namespace condrift {
namespace {

inline BlockSums accumulate_kernel_block(Matrix<const double> block, double offset,
                                         const double* contrast, double* row_sums, float* out,
                                         Index out_stride) {
  BlockSums sums = {};
  for (Index block_row = 0; block_row < block.height; ++block_row) {
    const Index row = block.width - block.height + block_row;
    const double* const elements = block.data + block_row * block.width;
    float* const out_row = out == nullptr ? nullptr : out + row * out_stride;
    Doubles total = {};
    Doubles products = {};
    Doubles squares = {};
    Index column = 0;
    for (; column + lanes <= row; column += lanes) {
      const Doubles values = load(elements + column) - offset;
      total += values;
      products += values * load(contrast + column);
      squares += values * values;
      add_in_place(row_sums + column, values);
      if (out_row != nullptr) {
        store(out_row + column, __builtin_convertvector(values, Vector<float, lanes>));
      }
    }
    double product_sum = sum_lanes(products);
    double square_sum = sum_lanes(squares);
    row_sums[row] += sum_lanes(total);
    for (; column < row; ++column) {
      const double value = elements[column] - offset;
      product_sum += value * contrast[column];
      square_sum += value * value;
      row_sums[row] += value;
      row_sums[column] += value;
      if (out_row != nullptr) {
        out_row[column] = static_cast<float>(value);
      }
    }
    sums.quadratic_form += 2 * contrast[row] * product_sum;
    sums.squared_elements += 2 * square_sum;
  }
  return sums;
}

// Subset sums of one panel of matrix rows, from row index `first`, each up to its diagonal.
inline void sum_panel(Matrix<const float> matrix, const double* row_effects, Index first,
                      const Masks& masks, double* sums) {
  const Index column_count = min(panel_width, matrix.height - first);
  __builtin_memset(sums, 0, pad_draw_count(masks.draw_count) * panel_width * sizeof(double));
  for (Index start = 0; start < first + column_count; start += chunk_rows) {
    Chunk chunk(start, first + column_count);
    for (Index column = 0; column < column_count; ++column) {
      const float* const elements = matrix.data + (first + column) * matrix.width + start;
      for (Index row = 0; row < min(chunk.row_count, first + column - start); ++row) {
        const double effect = row_effects[first + column] + row_effects[start + row];
        chunk.rows[row][column] = static_cast<float>(elements[row] - effect);
      }
    }
    accumulate_chunk(chunk, masks, 0, Float64Accumulator{sums});
  }
}

// Adds twice the `sums` of the panel's rows that each mask selects to `out`.
inline void add_selected_sums(const double* sums, const Masks& masks, Index first, double* out) {
  const Index word_offset = first / word_bits * block_draws;
  if constexpr (draws_in_lanes) {
    for (Index draw = 0; draw < masks.draw_count; draw += lanes) {
      const Words bits = load<Words>(get_mask(masks, draw) + word_offset) >> first % word_bits;
      Doubles selected = {};
      for (Index column = 0; column < panel_width; ++column) {
        selected += (bits >> column & 1) != 0 ? load(sums + get_sum_index(draw, column)) : 0;
      }
      for (Index lane = 0; lane < min<Index>(lanes, masks.draw_count - draw); ++lane) {
        out[draw + lane] += 2 * selected[lane];
      }
    }
  } else {
    constexpr Word column_bits[panel_width] = {1, 2, 4, 8, 16, 32, 64, 128};
    for (Index draw = 0; draw < masks.draw_count; ++draw) {
      const Word bits = get_mask(masks, draw)[word_offset] >> first % word_bits;
      Doubles selected = {};
      for (Index column = 0; column < panel_width; column += lanes) {
        const Doubles values = load(sums + draw * panel_width + column);
        selected += (load<Words>(column_bits + column) & bits) != 0 ? values : 0;
      }
      out[draw] += 2 * sum_lanes(selected);
    }
  }
}

inline void compute_matrix_forms(Matrix<const float> matrix, const double* row_effects,
                                 const Masks& masks, double* sums, double* out) {
  __builtin_memset(out, 0, masks.draw_count * sizeof(double));
  for (Index first = 0; first < matrix.height; first += panel_width) {
    sum_panel(matrix, row_effects, first, masks, sums);
    add_selected_sums(sums, masks, first, out);
  }
}

} // namespace
} // namespace condrift
