// Lookups for 64-byte vectors. The lanes hold 16 draws of one column.
//
// The 16 subset sums of four rows fill one vector, so a single permutation (vpermps) performs the
// lookups of 16 draws, with no address arithmetic.
#pragma once

#include "kernels/chunk.hpp"
#include "kernels/transpose.hpp"

namespace condrift {
namespace {

using LaneBits = Vector<std::uint32_t, float_lanes>; // 32 rows of each of 16 masks
using PanelVectors = Floats[panel_width];

constexpr Index lane_rows = 32;

// Each lane gets the entry of `table` that the lowest four bits of its index select.
template <typename Table> Table select_entries(Table table, LaneBits indices) {
#ifdef __clang__
  const LaneBits low_bits = indices & 15;
  Table entries = {};
#pragma GCC unroll 16
  for (int lane = 0; lane < float_lanes; ++lane) {
    entries[lane] = table[low_bits[lane]];
  }
  return entries;
#else
  return __builtin_shuffle(table, indices);
#endif
}

// The 32 bits that start at bit `shift` of `word`, for the draws of two consecutive mask blocks.
inline LaneBits extract_bits(const Word* word, Index stride, Index shift) {
  const auto extract_block = [shift](const Word* block) {
    return load<Words>(block) >> shift | load<Words>(block + block_draws)
                                             << 1 << (word_bits - 1 - shift);
  };
  const Words interleaved = (extract_block(word) & 0xffffffff) | extract_block(word + stride) << 32;
  const LaneBits even_then_odd = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
  return select_entries(load<LaneBits>(&interleaved), even_then_odd);
}

// Double-precision sums. If column 0 is all ones, rows may be differences from the row `pivot`.
struct Float64Accumulator {
  double* sums;
  double pivot[panel_width] = {};

  void add_tile(Index first_draw, const PanelVectors& tile) const {
    const DoublesPair counts = convert_to_doubles(tile[0]);
#pragma GCC unroll 8
    for (Index column = 0; column < panel_width; ++column) {
      const DoublesPair wide = convert_to_doubles(tile[column]);
      double* const low = sums + first_draw * panel_width + column * sum_tile_width;
      store(low, (load(low) + wide.low) + counts.low * pivot[column]);
      store(low + lanes, (load(low + lanes) + wide.high) + counts.high * pivot[column]);
    }
  }
};

// Single-precision sums.
struct Float32Accumulator {
  float* sums;

  void add_tile(Index first_draw, const PanelVectors& tile) const {
#pragma GCC unroll 8
    for (Index column = 0; column < panel_width; ++column) {
      float* const destination = sums + first_draw * panel_width + column * sum_tile_width;
      store(destination, load<Floats>(destination) + tile[column]);
    }
  }
};

template <typename Accumulator>
[[gnu::noinline]] void accumulate_lookups(const PanelVectors* tables, const Chunk& chunk,
                                          const Masks& masks, const Accumulator& destination) {
  const Accumulator accumulator = destination; // a local copy stays in registers
  const Index stride = masks.stride;
  const Word begin = chunk.start;
  const Word end = begin + chunk.row_count;
  const Word* block = masks.words;
  for (Index draw = 0, draw_count = masks.draw_count; draw < draw_count;
       draw += sum_tile_draws, block += 2 * stride) {
    PanelVectors tile = {};
    const PanelVectors* table = tables;
    for (Word start = begin; start < end; start += lane_rows) {
      const Word* const word = block + start / word_bits * block_draws;
      __builtin_prefetch(word + 2 * stride + block_draws);
      __builtin_prefetch(word + 3 * stride + block_draws);
      LaneBits bits = extract_bits(word, stride, static_cast<Index>(start % word_bits));
      PanelVectors partial_sums = {}; // two-level summation reduces the rounding error
      for (Word row = start; row < min<Word>(start + lane_rows, end);
           row += 4, ++table, bits >>= 4) {
#pragma GCC unroll 8
        for (Index column = 0; column < panel_width; ++column) {
          partial_sums[column] += select_entries((*table)[column], bits);
        }
      }
#pragma GCC unroll 8
      for (Index column = 0; column < panel_width; ++column) {
        tile[column] += partial_sums[column];
      }
    }
    accumulator.add_tile(draw, tile);
  }
}

// Adds each row to each draw's sums with weight bit - get_centering(row index in the chunk).
template <typename GetCentering, typename Accumulator>
void accumulate_centered_rows(const Chunk& chunk, const Masks& masks, GetCentering get_centering,
                              const Accumulator& accumulator) {
  const LaneBits subsets = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  alignas(64) PanelVectors tables[chunk_rows / 4];
  __builtin_memset(tables, 0, (chunk.row_count + 3) / 4 * sizeof(PanelVectors));
  for (Index row = 0; row < chunk.row_count; ++row) {
    const Floats indicators = (subsets >> row % 4 & 1) != 0 ? Floats{} + 1 : Floats{};
    const Floats weights = indicators - get_centering(row);
    for (Index column = 0; column < panel_width; ++column) {
      tables[row / 4][column] += weights * chunk.rows[row][column];
    }
  }
  accumulate_lookups(tables, chunk, masks, accumulator);
}

template <typename Accumulator>
void accumulate_chunk(const Chunk& chunk, const Masks& masks, float centering,
                      const Accumulator& accumulator) {
  accumulate_centered_rows(chunk, masks, [centering](Index) { return centering; }, accumulator);
}

// Entries are centered, so running sums stay near zero and float32 suffices for any row count.
inline void compute_subset_sums(Matrix<const float> table, const double* probabilities,
                                const Masks& masks, float* scratch, float* out, Index out_stride) {
  for (Index first = 0; first < table.height; first += panel_width) {
    const Index column_count = min(panel_width, table.height - first);
    __builtin_memset(scratch, 0, pad_draw_count(masks.draw_count) * panel_width * sizeof(float));
    for (Index start = 0; start < table.width; start += chunk_rows) {
      Chunk chunk(start, table.width);
      transpose_matrix({table.data + first * table.width + start, column_count, chunk.row_count},
                       table.width, chunk.rows[0], panel_width);
      const auto get_probability = [&](Index row) {
        return static_cast<float>(probabilities[start + row]);
      };
      accumulate_centered_rows(chunk, masks, get_probability, Float32Accumulator{scratch});
    }
    for (Index column = 0; column < column_count; ++column) {
      float* const out_row = out + (first + column) * out_stride;
      Index draw = 0;
      for (; draw + float_lanes <= masks.draw_count; draw += float_lanes) {
        store(out_row + draw, load<Floats>(scratch + get_sum_index(draw, column)));
      }
      for (; draw < masks.draw_count; ++draw) {
        out_row[draw] = scratch[get_sum_index(draw, column)];
      }
    }
  }
}

} // namespace
} // namespace condrift
