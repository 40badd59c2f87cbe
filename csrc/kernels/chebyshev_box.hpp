// The boxes of a fast Gauss transform with Chebyshev interpolation.
//
// Sorted values are partitioned into boxes, each represented by `Order` nodes. If more than `Order`
// values lie within `box_width`, the nodes are Chebyshev points and the kernel is interpolated.
// Otherwise the next `Order` values are the nodes, at any spacing. Empty intervals therefore cost
// nothing, and consecutive boxes start more than `box_width` apart.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

// The number of sorted `values` that are at most `width` above `low`.
inline Index count_within(const double* values, Index count, double low, double width) {
  Index lower = 0;
  for (Index upper = count; lower < upper;) {
    const Index middle = lower + (upper - lower) / 2;
    if (values[middle] - low <= width) {
      lower = middle + 1;
    } else {
      upper = middle;
    }
  }
  return lower;
}

template <int Order> struct Chebyshev {
  double points[Order];
  // [degree][node]: maps sums of the polynomials to node weights.
  double weights[Order][Order];

  Chebyshev() {
    for (int node = 0; node < Order; ++node) {
      const double angle = 3.14159265358979323846 * (Order - node - 0.5) / Order;
      points[node] = __builtin_cos(angle);
      for (int degree = 0; degree < Order; ++degree) {
        weights[degree][node] = (degree == 0 ? 1.0 : 2.0) / Order * __builtin_cos(degree * angle);
      }
    }
  }

  static const Chebyshev& get_instance() {
    static const Chebyshev instance;
    return instance;
  }
};

template <int Order> struct Box {
  // A node is at anchor + offset * bandwidth. Storing both avoids cancellation at large anchors.
  double anchor[Order];
  double offset[Order];
  Index begin;
  Index end;
  double low;
  double high;
  bool interpolated;

  void assign_rows(const SortedSample& sample, Index first_row) {
    const double width = sample.box_width * sample.bandwidth;
    begin = first_row;
    end = min(first_row + Order, sample.row_count);
    low = sample.values[begin];
    // With one outlier beside a narrow cluster, the null's standard deviation is below the
    // outlier's interpolation error. At tight tolerances both extreme values are therefore nodes.
    const bool tight = sample.box_width <= max_float64_box_width;
    const Index stop = tight ? sample.row_count - 1 : sample.row_count;
    interpolated = (begin > 0 || !tight) && end < stop && sample.values[end] - low <= width;
    if (interpolated) {
      end += count_within(sample.values + end, stop - end, low, width);
    }
    high = sample.values[end - 1];
    const double radius = (high - low) / sample.bandwidth / 2;
    const auto& points = Chebyshev<Order>::get_instance().points;
    for (int node = 0; node < Order; ++node) {
      anchor[node] = interpolated ? low : sample.values[min(begin + node, end - 1)];
      offset[node] = interpolated ? radius * (1 + points[node]) : 0;
    }
  }

  [[nodiscard]] bool is_within_cutoff(const SortedSample& sample, const Box& earlier) const {
    return low - earlier.high <= sample.cutoff_radius * sample.bandwidth;
  }

  // Sets out[node of `other`][node of this box] to the kernel value of the two nodes.
  void evaluate_kernel(const SortedSample& sample, const Box& other,
                       double (&out)[Order][Order]) const {
    for (int other_node = 0; other_node < Order; ++other_node) {
      for (int node = 0; node < Order; node += lanes) {
        const Doubles distance =
            (load(anchor + node) - other.anchor[other_node]) / sample.bandwidth +
            (load(offset + node) - other.offset[other_node]);
        store(out[other_node] + node, distance * distance);
      }
    }
    apply_negative_exp(0.5, reinterpret_cast<double*>(out), Index{Order} * Order);
  }

  // Calls callback(degree, T_degree(x)) for up to `lanes` values, mapped from [low, high] to
  // [-1, 1]. Lanes from index `count` on are zero.
  template <typename Callback>
  void evaluate_polynomials(const double* values, Index count, Callback callback) const {
    Doubles x = Doubles{} + low;
    Doubles previous = {};
    if (count >= lanes) {
      x = load(values);
      previous += 1;
    } else {
      for (int lane = 0; lane < count; ++lane) {
        x[lane] = values[lane];
        previous[lane] = 1;
      }
    }
    const Doubles two_x = 2 * ((x - low) / (high > low ? high - low : 1) * 2 - 1);
    Doubles current = 0.5 * two_x * previous;
    callback(0, previous);
#pragma GCC unroll 16
    for (int degree = 1; degree < Order; ++degree) {
      callback(degree, current);
      const Doubles next = two_x * current - previous;
      previous = current;
      current = next;
    }
  }
};

} // namespace
} // namespace condrift
