#include "distances.hpp"

#include <algorithm>
#include <array>

namespace condrift {
namespace {

// A branchless two-pointer scan that counts, for each row, the earlier rows within `limit`.
struct Window {
  Index row;
  Index first_within;
  Index end;
  Index pair_count;

  void advance_pointer(const double* values, double limit) {
    const Index within = static_cast<Index>(values[row] - values[first_within] <= limit) |
                         static_cast<Index>(first_within == row);
    pair_count += (row - first_within) & -within;
    row += within;
    first_within += 1 - within;
  }
};

} // namespace

Index count_distances(const double* values, Index row_count, double limit) {
  // Each scan is one dependency chain, so the scans of several segments are interleaved.
  constexpr Index segment_count = 4;
  std::array<Window, segment_count> windows = {};
  for (Index segment = 0; segment < segment_count; ++segment) {
    const Index row = row_count * segment / segment_count;
    const auto exceeds_limit = [&](double value) { return values[row] - value > limit; };
    const Index first_within = std::partition_point(values, values + row, exceeds_limit) - values;
    windows[segment] = {row, first_within, row_count * (segment + 1) / segment_count, 0};
  }
  const auto has_rows = [](const Window& window) { return window.row < window.end; };
  while (std::all_of(windows.begin(), windows.end(), has_rows)) {
    for (Window& window : windows) {
      window.advance_pointer(values, limit);
    }
  }
  Index pair_count = 0;
  for (Window window : windows) {
    while (has_rows(window)) {
      window.advance_pointer(values, limit);
    }
    pair_count += window.pair_count;
  }
  return pair_count;
}

Index sample_distances(const double* values, Index row_count, double low, double high, Index step,
                       double* out, Index capacity) {
  Index written = 0;
  Index offset = step / 2;
  for (Index row = 0, begin = 0, end = 0; row < row_count; ++row) {
    while (begin < row && values[row] - values[begin] > high) {
      ++begin;
    }
    while (end < row && values[row] - values[end] > low) {
      ++end;
    }
    for (; offset < end - begin && written < capacity; offset += step) {
      out[written++] = values[row] - values[begin + offset];
    }
    offset -= end - begin;
  }
  return written;
}

} // namespace condrift
