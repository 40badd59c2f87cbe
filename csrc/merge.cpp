#include "merge.hpp"

#include <algorithm>
#include <array>

namespace condrift {
namespace {

// The number of elements of `a` among the `count` smallest of both arrays, within [low, high].
Index find_merge_split(const double* a, const double* b, Index count, Index low, Index high) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (b[count - middle - 1] < a[middle]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

} // namespace

void merge_sorted(const double* a, Index a_size, const double* b, Index b_size, double* out) {
  // A branchless merge is one dependency chain, so the merges of several segments are interleaved.
  constexpr Index segment_count = 4;
  const Index total_size = a_size + b_size;
  std::array<Index, segment_count + 1> a_splits = {};
  std::array<Index, segment_count + 1> b_splits = {};
  for (Index segment = 1; segment <= segment_count; ++segment) {
    const Index count = total_size * segment / segment_count;
    a_splits[segment] =
        find_merge_split(a, b, count, std::max(a_splits[segment - 1], count - b_size),
                         std::min(a_size, count - b_splits[segment - 1]));
    b_splits[segment] = count - a_splits[segment];
  }
  auto a_indices = a_splits;
  auto b_indices = b_splits;
  for (;;) {
    Index safe_steps = total_size;
    for (Index segment = 0; segment < segment_count; ++segment) {
      safe_steps = std::min({safe_steps, a_splits[segment + 1] - a_indices[segment],
                             b_splits[segment + 1] - b_indices[segment]});
    }
    if (safe_steps == 0) {
      break;
    }
    for (; safe_steps > 0; --safe_steps) {
      for (Index segment = 0; segment < segment_count; ++segment) {
        const double a_value = a[a_indices[segment]];
        const double b_value = b[b_indices[segment]];
        out[a_indices[segment] + b_indices[segment]] = std::min(a_value, b_value);
        b_indices[segment] += static_cast<Index>(b_value < a_value);
        a_indices[segment] += static_cast<Index>(!(b_value < a_value));
      }
    }
  }
  for (Index segment = 0; segment < segment_count; ++segment) {
    std::merge(a + a_indices[segment], a + a_splits[segment + 1], b + b_indices[segment],
               b + b_splits[segment + 1], out + a_indices[segment] + b_indices[segment]);
  }
}

} // namespace condrift
