// Transposition of a single-precision matrix.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

inline void transpose_4x4(const float* source, Index source_stride, float* out, Index out_stride) {
  using Float4 = Vector<float, 4>;
  const auto zip_low = [](Float4 a, Float4 b) { return Float4{a[0], b[0], a[1], b[1]}; };
  const auto zip_high = [](Float4 a, Float4 b) { return Float4{a[2], b[2], a[3], b[3]}; };
  const auto load_row = [&](Index row) { return load<Float4>(source + row * source_stride); };
  const Float4 even[] = {zip_low(load_row(0), load_row(2)), zip_high(load_row(0), load_row(2))};
  const Float4 odd[] = {zip_low(load_row(1), load_row(3)), zip_high(load_row(1), load_row(3))};
  for (Index half = 0; half < 2; ++half) {
    store(out + 2 * half * out_stride, zip_low(even[half], odd[half]));
    store(out + (2 * half + 1) * out_stride, zip_high(even[half], odd[half]));
  }
}

inline void transpose_matrix(Matrix<const float> source, Index source_stride, float* out,
                             Index out_stride) {
  if (source.height < 4 || source.width < 4) {
    for (Index row = 0; row < source.height; ++row) {
      for (Index column = 0; column < source.width; ++column) {
        out[column * out_stride + row] = source.data[row * source_stride + column];
      }
    }
    return;
  }
  constexpr Index block_rows = 64; // they stay in cache until all their columns are written
  for (Index start = 0; start < source.height; start += block_rows) {
    for (Index left = 0; left < source.width; left += 4) {
      for (Index top = start; top < min(start + block_rows, source.height); top += 4) {
        // A partial tile is shifted back to overlap its predecessor.
        const Index row = min(top, source.height - 4);
        const Index column = min(left, source.width - 4);
        transpose_4x4(source.data + row * source_stride + column, source_stride,
                      out + column * out_stride + row, out_stride);
      }
    }
  }
}

} // namespace
} // namespace condrift
