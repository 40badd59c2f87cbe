// Centered subset sums of a table with layout [column][row].
//
// These are the lookups of memory_lookup.hpp for many columns: one index selects an entry of
// several panels. The expected sum of its four rows is subtracted from each entry. Running sums
// therefore stay near zero, and single precision suffices for any number of rows.
#pragma once

#include "kernels/memory_lookup.hpp"
#include "kernels/transpose.hpp"

namespace condrift {
namespace {

constexpr Index band_rows = 32; // their lookup tables fit the L1 cache at `max_band_panels` panels

template <Index Vectors>
[[gnu::noinline]] void accumulate_band(const Floats (*tables)[Vectors][16], const Masks& masks,
                                       Index start, Floats* __restrict sums) {
  const char* const table_bytes = reinterpret_cast<const char*>(tables);
  const Word* const words = masks.words + start / word_bits * block_draws;
  const Word stride = masks.stride;
  for (Word draw = 0, draw_count = masks.draw_count; draw < draw_count; ++draw, sums += Vectors) {
    const Word word = words[draw / block_draws * stride + draw % block_draws];
    const Word bits = (word >> start % word_bits) * sizeof(Floats);
    Floats band_sums[Vectors];
#pragma GCC unroll 8
    for (Index group = 0; group < band_rows / 4; ++group) {
      const char* const entries =
          keep_in_register(table_bytes + (bits >> 4 * group & 15 * sizeof(Floats)));
#pragma GCC unroll 12
      for (Index index = 0; index < Vectors; ++index) {
        const auto entry = load<Floats>(entries + (group * Vectors + index) * sizeof(tables[0][0]));
        band_sums[index] = group == 0 ? entry : band_sums[index] + entry;
      }
    }
#pragma GCC unroll 12
    for (Index index = 0; index < Vectors; ++index) {
      sums[index] += band_sums[index];
    }
  }
}

// Sets sums[draw] to the centered sums of a table of at most `Panels` panels.
template <Index Panels>
void sum_bands(Matrix<const float> table, const double* probabilities, const Masks& masks,
               Floats* sums) {
  constexpr Index vector_count = Panels * panel_vectors;
  __builtin_memset(sums, 0, pad_draw_count(masks.draw_count) * Panels * sizeof(Panel));
  for (Index start = 0; start < table.width; start += band_rows) {
    const Index row_count = min(band_rows, table.width - start);
    float rows[band_rows][Panels * panel_width] = {};
    transpose_matrix({table.data + start, table.height, row_count}, table.width, rows[0],
                     Panels * panel_width);
    float band_probabilities[band_rows] = {};
    for (Index row = 0; row < row_count; ++row) {
      band_probabilities[row] = static_cast<float>(probabilities[start + row]);
    }
    alignas(64) Floats tables[band_rows / 4][vector_count][16];
    for (Index group = 0; group < band_rows / 4; ++group) {
      for (Index index = 0; index < vector_count; ++index) {
        Floats terms[4];
        Floats base = {};
        for (Index row = 0; row < 4; ++row) {
          terms[row] = load<Floats>(rows[4 * group + row] + index * float_lanes);
          base -= band_probabilities[4 * group + row] * terms[row];
        }
        build_lookup_table(base, terms, tables[group][index]);
      }
    }
    accumulate_band<vector_count>(tables, masks, start, sums);
  }
}

inline void compute_subset_sums(Matrix<const float> table, const double* probabilities,
                                const Masks& masks, float* scratch, float* out, Index out_stride) {
  constexpr decltype(&sum_bands<1>) by_panel_count[max_band_panels] = {
      sum_bands<1>, sum_bands<2>, sum_bands<3>, sum_bands<4>, sum_bands<5>, sum_bands<6>};
  for (Index first = 0; first < table.height;) {
    const Index remaining = (table.height - first + panel_width - 1) / panel_width;
    const Index panel_count = remaining <= max_band_panels ? remaining : max_band_panels - 2;
    const Index column_count = min(panel_count * panel_width, table.height - first);
    by_panel_count[panel_count - 1]({table.data + first * table.width, column_count, table.width},
                                    probabilities, masks, reinterpret_cast<Floats*>(scratch));
    transpose_matrix({scratch, masks.draw_count, column_count}, panel_count * panel_width,
                     out + first * out_stride, out_stride);
    first += column_count;
  }
}

} // namespace
} // namespace condrift
