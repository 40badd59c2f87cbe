// The input of the lookups, a chunk of table rows, and the layout of their output.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

// The lookup tables of a chunk fit the L1 cache, and its sum is accurate in single precision.
constexpr Index chunk_rows = 128;
constexpr Index step_rows = 16; // a partial chunk is padded to a multiple of this

// One panel of the table rows from `begin` to at most `end`. `rows` starts as zeros.
struct Chunk {
  alignas(64) float rows[chunk_rows][panel_width];
  Index start;
  Index row_count;
  Index step_count;

  Chunk(Index begin, Index end)
      : start(begin), row_count(min(chunk_rows, end - begin)),
        step_count((row_count - 1) / step_rows + 1) {
    __builtin_memset(rows, 0, step_count * step_rows * sizeof(rows[0]));
  }
};

// The sums of one panel are a sequence of tiles. A tile is [column][16 draws] if `draws_in_lanes`,
// and [8 draws][column] otherwise.
constexpr bool draws_in_lanes = float_lanes == 16;
constexpr Index sum_tile_height = 8;
constexpr Index sum_tile_width = draws_in_lanes ? float_lanes : panel_width;
constexpr Index sum_tile_size = sum_tile_height * sum_tile_width;
constexpr Index sum_tile_draws = sum_tile_size / panel_width;
static_assert(tile_alignment % sum_tile_draws == 0);

inline Index pad_draw_count(Index draw_count) { return round_up(draw_count, sum_tile_draws); }

inline Index get_sum_index(Index draw, Index column) {
  if constexpr (draws_in_lanes) {
    return draw / sum_tile_draws * sum_tile_size + column * sum_tile_width + draw % sum_tile_draws;
  }
  return draw * panel_width + column;
}

// values[column] for the columns of the `lanes` elements that start at `index` of a tile.
inline Doubles load_by_column(const double* values, Index index) {
  if constexpr (draws_in_lanes) {
    return values[index / sum_tile_width] - Doubles{};
  }
  return load(values + index % panel_width);
}

} // namespace
} // namespace condrift
