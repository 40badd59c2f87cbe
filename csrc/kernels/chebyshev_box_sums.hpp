// The contrast-weighted sums of one box, for each mask.
//
// A box is a table of one panel. Its columns are Chebyshev polynomials if the box is interpolated,
// and row indicators otherwise.
#pragma once

#include "kernels/chebyshev_box.hpp"
#include "kernels/four_russians.hpp"
#include "kernels/transpose.hpp"

namespace condrift {
namespace {

using PanelBox = Box<panel_width>;

// Writes the box's table minus `pivot` to `chunk`, and adds the table's column sums to `totals`.
inline void fill_chunk(const SortedSample& sample, const PanelBox& box, const double* pivot,
                       Chunk& chunk, double* totals) {
  if (!box.interpolated) {
    for (Index row = 0; row < chunk.row_count; ++row) {
      chunk.rows[row][row] = 1;
      totals[row] = 1;
    }
    return;
  }
  float columns[panel_width][chunk_rows];
  Doubles sums[panel_width] = {};
  for (Index row = 0; row < chunk.row_count; row += lanes) {
    box.evaluate_polynomials(
        sample.values + chunk.start + row, chunk.row_count - row, [&](int degree, Doubles terms) {
          sums[degree] += terms;
          store(columns[degree] + row,
                __builtin_convertvector(terms - pivot[degree], Vector<float, lanes>));
        });
  }
  transpose_matrix({columns[0], panel_width, chunk.row_count}, chunk_rows, chunk.rows[0],
                   panel_width);
  for (Index degree = 0; degree < panel_width; ++degree) {
    totals[degree] += sum_lanes(sums[degree]);
  }
}

// Rows are stored as differences from their chunk's middle row. Without that pivot, float32 would
// lose the variation within a narrow cluster, and tied rows would have equal rounding errors.
template <typename Real>
void sum_box_float64(const SortedSample& sample, const PanelBox& box, const Masks& masks,
                     double* __restrict sums, Real* __restrict out) {
  const Index sum_count = pad_draw_count(masks.draw_count) * panel_width;
  __builtin_memset(sums, 0, sum_count * sizeof(double));
  double totals[panel_width] = {};
  for (Index start = box.begin; start < box.end; start += chunk_rows) {
    Chunk chunk(start, box.end);
    Float64Accumulator accumulator = {sums};
    if (box.interpolated) {
      box.evaluate_polynomials(
          sample.values + start + chunk.row_count / 2, 1,
          [&](int degree, Doubles terms) { accumulator.pivot[degree] = terms[0]; });
    }
    accumulator.pivot[0] = 0;
    fill_chunk(sample, box, accumulator.pivot, chunk, totals);
    accumulate_chunk(chunk, masks, 0, accumulator);
  }
  for (Index start = 0; start < sum_count; start += sum_tile_size) {
#pragma GCC unroll 32
    for (Index index = 0; index < sum_tile_size; index += lanes) {
      const Doubles sum =
          load(sums + start + index) - sample.centering * load_by_column(totals, index);
      store(out + start + index, __builtin_convertvector(sum, Vector<Real, lanes>));
    }
  }
}

// Without a pivot, tied rows have a systematic error of about 2e-8 each.
inline void sum_box_float32(const SortedSample& sample, const PanelBox& box, const Masks& masks,
                            float* out) {
  __builtin_memset(out, 0, pad_draw_count(masks.draw_count) * panel_width * sizeof(float));
  const double zero_pivot[panel_width] = {};
  double totals[panel_width] = {};
  for (Index start = box.begin; start < box.end; start += chunk_rows) {
    Chunk chunk(start, box.end);
    fill_chunk(sample, box, zero_pivot, chunk, totals);
    accumulate_chunk(chunk, masks, static_cast<float>(sample.centering), Float32Accumulator{out});
  }
}

template <typename Real>
void sum_box(const SortedSample& sample, const PanelBox& box, const Masks& masks, double* scratch,
             Real* out) {
  if constexpr (sizeof(Real) == sizeof(float)) {
    // Rounding error grows as sqrt(row count), and the tolerance as box_width^8.
    const Index max_rows = sample.box_width >= 1.4 ? 2048 : sample.box_width >= 1.3 ? 1024 : 0;
    if (box.end - box.begin <= max_rows && !masks.sparse) {
      sum_box_float32(sample, box, masks, out);
      return;
    }
  }
  sum_box_float64(sample, box, masks, scratch, out);
}

} // namespace
} // namespace condrift
