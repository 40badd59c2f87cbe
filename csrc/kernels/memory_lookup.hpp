// Lookups for vectors of up to 32 bytes. The lanes hold the columns of one draw.
//
// Each lookup is a load from the L1 cache, at an address computed from four bits of the mask.
#pragma once

#include "kernels/chunk.hpp"

namespace condrift {
namespace {

constexpr Index panel_vectors = panel_width / float_lanes;

struct Panel {
  Floats vectors[panel_vectors];
};

inline Panel operator+(Panel a, const Panel& b) {
  for (Index index = 0; index < panel_vectors; ++index) {
    a.vectors[index] += b.vectors[index];
  }
  return a;
}

// Sets out[bits] to `base` plus the `terms` that `bits` selects.
template <typename T> void build_lookup_table(T base, const T (&terms)[4], T* out) {
  T sums[16];
  out[0] = sums[0] = base;
#pragma GCC unroll 16
  for (int bits = 1; bits < 16; ++bits) {
    out[bits] = sums[bits] = sums[bits & (bits - 1)] + terms[__builtin_ctz(bits)];
  }
}

using LookupTable = Panel[16];

// The entry selected by the four bits of `bits` that start at `bit_index`.
inline Panel get_entry(const LookupTable& table, Word bits, int bit_index) {
  // One rotation and one AND convert the bits to a byte offset.
  const int shift = (bit_index - __builtin_ctz(sizeof(Panel))) & 63;
  const Word rotated = keep_in_register(bits >> shift | bits << (-shift & 63));
  return *reinterpret_cast<const Panel*>(reinterpret_cast<const char*>(table) +
                                         keep_in_register(rotated & 15 * sizeof(Panel)));
}

// The 64 bits of a mask that start at bit `shift` of `word`.
inline Word extract_bits(const Word* word, Index shift) {
  return word[0] >> shift | word[block_draws] * 2 << (word_bits - 1 - shift);
}

// Double-precision sums. If column 0 is all ones, rows may be differences from the row `pivot`.
struct Float64Accumulator {
  double* sums;
  double pivot[panel_width] = {};

  void add_panel(Index draw, const Panel& panel) const {
    const double count = convert_to_doubles(panel.vectors[0]).low[0];
    for (Index column = 0; column < panel_width; column += float_lanes) {
      const DoublesPair wide = convert_to_doubles(panel.vectors[column / float_lanes]);
      double* const low = sums + draw * panel_width + column;
      store(low, (load(low) + wide.low) + count * load(pivot + column));
      store(low + lanes, (load(low + lanes) + wide.high) + count * load(pivot + column + lanes));
    }
  }
};

// Single-precision sums, which are accurate enough for a few chunks.
struct Float32Accumulator {
  float* sums;

  void add_panel(Index draw, const Panel& panel) const {
    store(sums + draw * panel_width, load<Panel>(sums + draw * panel_width) + panel);
  }
};

template <Index Steps, typename Accumulator>
void accumulate_lookups(const LookupTable* tables, const Masks& masks, Index start,
                        const Accumulator& destination) {
  constexpr int chain_count = step_rows / 4;   // independent sums, to hide the addition's latency
  const Accumulator accumulator = destination; // local copies stay in registers
  const Index stride = masks.stride;
  const bool sparse = masks.sparse;
  const Word* block = masks.words + start / word_bits * block_draws;
  const Index shift = start % word_bits;
  for (Index draw = 0, draw_count = masks.draw_count; draw < draw_count; block += stride) {
    for (Index word = 0; word < 3; ++word) {
      __builtin_prefetch(block + 2 * stride + word * block_draws);
    }
#pragma GCC unroll 1
    for (const Word* mask = block; mask < block + block_draws; ++mask, ++draw) {
      const Word bits[] = {extract_bits(mask, shift), extract_bits(mask + block_draws, shift)};
      if (sparse && (bits[0] | bits[1]) == 0) {
        continue;
      }
      Panel chains[chain_count];
#pragma GCC unroll 32
      for (int group = 0; group < Steps * chain_count; ++group) {
        const Panel entry = get_entry(tables[group], bits[group / 16], group % 16 * 4);
        Panel& chain = chains[group % chain_count];
        chain = group < chain_count ? entry : chain + entry;
      }
      accumulator.add_panel(draw, (chains[0] + chains[1]) + (chains[2] + chains[3]));
    }
  }
}

// Adds each row to each draw's sums with weight bit - `centering`. Sparse masks require
// `centering` == 0.
template <typename Accumulator>
void accumulate_chunk(const Chunk& chunk, const Masks& masks, float centering,
                      const Accumulator& accumulator) {
  alignas(64) LookupTable tables[chunk_rows / 4];
  for (Index group = 0; group < chunk.step_count * step_rows / 4; ++group) {
    const auto load_row = [&](Index index) { return load<Panel>(chunk.rows[4 * group + index]); };
    const Panel terms[] = {load_row(0), load_row(1), load_row(2), load_row(3)};
    Panel base = (terms[0] + terms[1]) + (terms[2] + terms[3]);
    for (Floats& vector : base.vectors) {
      vector *= -centering;
    }
    build_lookup_table(base, terms, tables[group]);
  }
  constexpr decltype(&accumulate_lookups<1, Accumulator>) by_step_count[] = {
      accumulate_lookups<1>, accumulate_lookups<2>, accumulate_lookups<3>, accumulate_lookups<4>,
      accumulate_lookups<5>, accumulate_lookups<6>, accumulate_lookups<7>, accumulate_lookups<8>};
  by_step_count[chunk.step_count - 1](tables, masks, chunk.start, accumulator);
}

} // namespace
} // namespace condrift
