// Squared distances d, or exp(-gamma d), between multivariate points.
//
// Distances are summed from coordinate differences. The expansion |a|² + |b|² - 2 a'b would cancel
// catastrophically for close points that are far from the origin.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

constexpr Index tile_height = 2;
constexpr Index tile_vectors = 4;
constexpr Index tile_width = tile_vectors * lanes;
static_assert(max_tile_width % tile_width == 0);
constexpr Index max_packed_axes = 2048 / tile_width; // 16 KiB: half of the L1 cache

// Transposes `tile_width` points from index `start`. The last point is repeated as padding.
inline void pack_points(Matrix<const double> points, Index start, Index first_axis,
                        Index axis_count, double (*packed)[tile_width]) {
  for (Index index = 0; index < tile_width; ++index) {
    const double* const point = points.data + min(start + index, points.height - 1) * points.width;
    for (Index axis = 0; axis < axis_count; ++axis) {
      packed[axis][index] = point[first_axis + axis];
    }
  }
}

// Squared distances between `tile_height` points and `tile_width` packed points.
inline void compute_distance_tile(const double* const* points, const double (*packed)[tile_width],
                                  Index axis_count, Doubles (&out)[tile_height][tile_vectors]) {
  Doubles sums[tile_height][tile_vectors] = {};
  for (Index axis = 0; axis < axis_count; ++axis) {
    for (Index point = 0; point < tile_height; ++point) {
      for (Index index = 0; index < tile_vectors; ++index) {
        const Doubles difference = load(packed[axis] + index * lanes) - points[point][axis];
        sums[point][index] += difference * difference;
      }
    }
  }
  __builtin_memcpy(out, sums, sizeof(sums));
}

// Writes `count` values to `out`, or adds them if `accumulate` is set.
inline void store_tile_row(const Doubles* values, Index count, bool accumulate, double* out) {
  for (Index index = 0; count == tile_width && index < tile_vectors; ++index) {
    double* const destination = out + index * lanes;
    store(destination, accumulate ? load(destination) + values[index] : values[index]);
  }
  for (Index index = 0; count < tile_width && index < count; ++index) {
    out[index] = (accumulate ? out[index] : 0) + values[index / lanes][index % lanes];
  }
}

inline void compute_pairwise(Matrix<const double> points, Matrix<const double> others, double gamma,
                             bool lower_triangle, double* out) {
  const Index count = others.height;
  const Index diagonal = lower_triangle ? count - points.height : count; // column of points[0]
  for (Index start = 0; start < count; start += tile_width) {
    const Index width = min(tile_width, count - start);
    for (Index first_axis = 0; first_axis < points.width; first_axis += max_packed_axes) {
      const Index axis_count = min(max_packed_axes, points.width - first_axis);
      alignas(64) double packed[max_packed_axes][tile_width];
      pack_points(others, start, first_axis, axis_count, packed);
      for (Index first = start > diagonal ? start - diagonal : 0; first < points.height;
           first += tile_height) {
        const Index height = min(tile_height, points.height - first);
        const double* const first_point = points.data + first * points.width + first_axis;
        const double* const tile_points[] = {first_point,
                                             first_point + (height - 1) * points.width};
        Doubles distances[tile_height][tile_vectors];
        compute_distance_tile(tile_points, packed, axis_count, distances);
        for (Index point = 0; point < height; ++point) {
          store_tile_row(distances[point], width, first_axis > 0,
                         out + (first + point) * count + start);
        }
      }
    }
  }
  for (Index point = 0; gamma > 0 && point < points.height; ++point) {
    apply_negative_exp(gamma, out + point * count, min(diagonal + point, count));
  }
}

// Adds the kernel values between each of the rows `indices` and the packed points to `sums`.
inline void sum_kernel_tile(Matrix<const double> points, const Index* indices, Index count,
                            const double (*packed)[tile_width], double gamma,
                            Doubles (&sums)[tile_vectors]) {
  for (Index first = 0; first < count; first += tile_height) {
    const Index second = min(first + 1, count - 1);
    const double* const tile_points[] = {points.data + indices[first] * points.width,
                                         points.data + indices[second] * points.width};
    Doubles distances[tile_height][tile_vectors];
    compute_distance_tile(tile_points, packed, points.width, distances);
    Doubles values[tile_height * tile_vectors];
    for (Index index = 0; index < tile_height * tile_vectors; ++index) {
      values[index] = gamma * distances[index / tile_vectors][index % tile_vectors];
    }
    apply_negative_exp(values);
    const double second_weight = second > first ? 1 : 0;
    for (Index index = 0; index < tile_vectors; ++index) {
      sums[index] += values[index] + second_weight * values[tile_vectors + index];
    }
  }
}

inline void sum_kernel_by_bin(Matrix<const double> points, Matrix<const Index> bins,
                              Matrix<const double> landmarks, double gamma, double* scratch,
                              double* out) {
  constexpr Index block_rows = 64; // they stay in cache for all landmarks
  auto* const packed = reinterpret_cast<double (*)[tile_width]>(scratch);
  for (Index start = 0; start < landmarks.height; start += tile_width) {
    pack_points(landmarks, start, 0, points.width, packed + start / tile_width * points.width);
  }
  for (Index bin = 0; bin < bins.height; ++bin, out += landmarks.height) {
    __builtin_memset(out, 0, landmarks.height * sizeof(double));
    for (Index first = 0; first < bins.width; first += block_rows) {
      for (Index start = 0; start < landmarks.height; start += tile_width) {
        Doubles sums[tile_vectors] = {};
        sum_kernel_tile(points, bins.data + bin * bins.width + first,
                        min(block_rows, bins.width - first),
                        packed + start / tile_width * points.width, gamma, sums);
        store_tile_row(sums, min(tile_width, landmarks.height - start), true, out + start);
      }
    }
  }
}

} // namespace
} // namespace condrift
