#include "columns.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace condrift {
namespace {

constexpr int index_bits = 32; // an item of the radix sort is key << index_bits | row index
constexpr int digit_bits = 8;

// Moves the items with the smallest key to the front. Both parts keep their order.
void partition_items(const Word* items, Index count, Word min_key, Index min_count, Word* out) {
  Index front = 0;
  for (Index index = 0; index < count; ++index) {
    const auto is_min = static_cast<Index>(items[index] >> index_bits == min_key);
    const Index back = min_count + index - front;
    out[back + ((front - back) & -is_min)] = items[index];
    front += is_min;
  }
}

// One pass of a least-significant-digit radix sort, on the digit at bit `shift` of key - `min_key`.
void sort_by_digit(const Word* items, Index count, Word min_key, int shift, Word* out) {
  std::array<std::uint32_t, 1 << digit_bits> offsets = {};
  const auto get_digit = [&](Word item) {
    return (((item >> index_bits) - min_key) >> shift) % offsets.size();
  };
  for (Index index = 0; index < count; ++index) {
    ++offsets[get_digit(items[index])];
  }
  std::uint32_t total = 0;
  for (std::uint32_t& offset : offsets) {
    total += std::exchange(offset, total);
  }
  for (Index index = 0; index < count; ++index) {
    out[offsets[get_digit(items[index])]++] = items[index];
  }
}

// Stable sort by key. Returns whichever of the two buffers holds the result.
const Word* sort_items(Word* items, Index count, Word min_key, Word max_key, Word* spare) {
  Index min_count = 0;
  Index index = 0;
  for (; index < count; ++index) {
    const Word key = items[index] >> index_bits;
    if (std::min(key - min_key, max_key - key) != 0) {
      break;
    }
    min_count += static_cast<Index>(key == min_key);
  }
  if (index == count) { // at most two distinct keys, as in an indicator column
    partition_items(items, count, min_key, min_count, spare);
    return spare;
  }
  for (int shift = 0; (max_key - min_key) >> shift != 0; shift += digit_bits) {
    sort_by_digit(items, count, min_key, shift, spare);
    std::swap(items, spare);
  }
  return items;
}

// The median distance from `center` of the sorted values that differ from it, by an outward merge.
double find_median_distance(const double* begin, const double* end, double center) {
  auto [below, above] = std::equal_range(begin, end, center);
  const Index count = (below - begin) + (end - above);
  double lower = 0;
  double distance = 0;
  for (Index rank = 0; rank <= count / 2 && rank < count; ++rank) {
    const bool is_below = above == end || (below != begin && center - below[-1] < *above - center);
    distance = is_below ? center - *--below : *above++ - center;
    lower = rank == (count - 1) / 2 ? distance : lower;
  }
  return lower / 2 + distance / 2;
}

} // namespace

void summarize_features(Matrix<const double> ordered, Index quantile_count, double* out) {
  for (Index feature = 0; feature < ordered.height; ++feature, out += quantile_count + 3) {
    const double* const begin = ordered.data + feature * ordered.width;
    const double* const end = std::partition_point(begin, begin + ordered.width,
                                                   [](double value) { return !std::isnan(value); });
    std::fill_n(out, quantile_count + 3, 0.0);
    if (begin == end) {
      continue;
    }
    for (Index index = 0; index < quantile_count; ++index) {
      out[index] =
          begin[(index * (end - begin - 1) + (quantile_count - 1) / 2) / (quantile_count - 1)];
    }
    const double* const above_min = std::upper_bound(begin, end, *begin);
    const bool is_two_valued = above_min != end && *above_min == end[-1];
    out[quantile_count] = static_cast<double>(end - begin);
    out[quantile_count + 1] = is_two_valued ? static_cast<double>(end - above_min) : 0;
    if (out[2] == out[quantile_count - 3]) {
      out[quantile_count + 2] = find_median_distance(begin, end, out[2]);
    }
  }
}

void standardize_features(Matrix<const double> values, Matrix<const double> encoding,
                          Index numeric_count, double* __restrict out) {
  const Index row_count = values.width;
  for (Index column = 0; column < encoding.height; ++column, out += row_count) {
    const double* const parameters = encoding.data + column * encoding.width;
    const double* const source = values.data + static_cast<Index>(parameters[0]) * row_count;
    const double center = parameters[1];
    const double scale = parameters[2];
    const double marked = parameters[3];
    const double on = (1 - center) / scale;
    const double off = -center / scale;
    const auto fill_column = [&](auto encode) {
      std::transform(source, source + row_count, out, encode);
    };
    if (column < numeric_count) {
      fill_column(
          [=](double value) { return ((std::isnan(value) ? center : value) - center) / scale; });
    } else if (std::isnan(marked)) {
      fill_column([=](double value) { return std::isnan(value) ? on : off; });
    } else {
      fill_column([=](double value) { return value == marked ? on : off; });
    }
  }
}

void argsort_columns(Matrix<const float> columns, const Index* tie_order, double resolution,
                     Word* scratch, Index* out) {
  constexpr double key_offset = 0x1p31; // makes keys non-negative, so that truncation is floor
  const Index row_count = columns.width;
  const double scale = 1 / resolution;
  for (Index column = 0; column < columns.height; ++column, out += row_count) {
    const float* const values = columns.data + column * row_count;
    Word min_key = ~Word{0};
    Word max_key = 0;
    for (Index index = 0; index < row_count; ++index) {
      const double shifted = values[tie_order[index]] * scale + key_offset;
      const auto key = static_cast<Word>(
          static_cast<Index>(std::max(0.0, std::min(2 * key_offset - 1, shifted))));
      min_key = std::min(min_key, key);
      max_key = std::max(max_key, key);
      scratch[index] = key << index_bits | static_cast<Word>(tie_order[index]);
    }
    const Word* const items = sort_items(scratch, row_count, min_key, max_key, scratch + row_count);
    std::transform(items, items + row_count, out,
                   [](Word item) { return static_cast<std::uint32_t>(item); });
  }
}

void sum_squared_windows(Matrix<const float> responses, Matrix<const Index> orders, Index stride,
                         double* out) {
  for (Index response = 0; response < responses.height; ++response) {
    const float* const values = responses.data + response * responses.width;
    for (Index column = 0; column < orders.height; ++column) {
      const Index* const order = orders.data + column * orders.width;
      double squares = 0;
      double previous = 0;
      for (Index start = 0; start + stride <= orders.width; start += stride) {
        double current = 0;
        for (Index rank = start; rank < start + stride; ++rank) {
          current += values[order[rank]];
        }
        squares += start == 0 ? 0 : (previous + current) * (previous + current);
        previous = current;
      }
      out[response * orders.height + column] = squares;
    }
  }
}

void sum_squared_groups(Matrix<const double> responses, Matrix<const Index> codes, Index code_count,
                        double* scratch, double* out) {
  const Index width = responses.height + 1; // of the sums of one group; the last is its size
  for (Index grouping = 0; grouping < codes.height; ++grouping) {
    std::fill_n(scratch, code_count * width, 0.0);
    for (Index row = 0; row < codes.width; ++row) {
      double* const sums = scratch + codes.data[grouping * codes.width + row] * width;
      for (Index response = 0; response < responses.height; ++response) {
        sums[response] += responses.data[response * responses.width + row];
      }
      sums[responses.height] += 1;
    }
    for (Index index = 0; index < width; ++index) {
      double total = 0;
      for (const double* sums = scratch; sums < scratch + code_count * width; sums += width) {
        const double size = sums[responses.height];
        total += index < responses.height ? sums[index] * sums[index] / std::max(size, 1.0)
                                          : std::min(size, 1.0);
      }
      out[index * codes.height + grouping] = total;
    }
  }
}

} // namespace condrift
