// Kernel sums over all pairs of sorted values, to double precision, by a fast Gauss transform.
#pragma once

#include "kernels/chebyshev_box.hpp"

namespace condrift {
namespace {

constexpr int exact_order = 16;
constexpr Index exact_ring_size = 16; // sufficient for boxes of at least half a bandwidth

struct WeightedBox {
  Box<exact_order> box;
  double weight[exact_order];
  double contrast[exact_order];
  double row_sum[exact_order];
};

// Adds the interpolation weights of `count` values to the box's node `weights`.
inline void interpolate_values(const Box<exact_order>& box, const double* values, Index count,
                               double* weights) {
  constexpr Index block_size = 1024; // blocked summation bounds the rounding error of tied values
  double moments[exact_order] = {};
  for (Index start = 0; start < count; start += block_size) {
    Doubles sums[exact_order] = {};
    for (Index index = start; index < min(start + block_size, count); index += lanes) {
      box.evaluate_polynomials(values + index, count - index,
                               [&](int degree, Doubles terms) { sums[degree] += terms; });
    }
    for (int degree = 0; degree < exact_order; ++degree) {
      moments[degree] += sum_lanes(sums[degree]);
    }
  }
  const auto& chebyshev = Chebyshev<exact_order>::get_instance();
  for (int degree = 0; degree < exact_order; ++degree) {
    for (int node = 0; node < exact_order; ++node) {
      weights[node] += moments[degree] * chebyshev.weights[degree][node];
    }
  }
}

// Sets `weight` and `contrast`. Returns the number of the sorted `members` that lie in the box.
inline Index compute_node_weights(const SortedSample& sample, const double* members,
                                  Index member_count, WeightedBox& current) {
  const Box<exact_order>& box = current.box;
  Index consumed = 0;
  if (box.interpolated) {
    consumed = count_within(members, member_count, box.high, 0);
    interpolate_values(box, sample.values + box.begin, box.end - box.begin, current.weight);
    interpolate_values(box, members, consumed, current.contrast);
  } else {
    for (Index node = 0; node < box.end - box.begin; ++node) {
      current.weight[node] = 1;
      if (consumed < member_count && members[consumed] == box.anchor[node]) {
        current.contrast[node] = 1;
        ++consumed;
      }
    }
  }
  for (int node = 0; node < exact_order; ++node) {
    current.contrast[node] -= sample.centering * current.weight[node];
  }
  return consumed;
}

inline void accumulate_pairs(const SortedSample& sample, WeightedBox& current, WeightedBox& other,
                             KernelSums& sums) {
  const bool same_box = &current == &other;
  Doubles form = {};
  Doubles squares = {};
  double kernel[exact_order][exact_order];
  current.box.evaluate_kernel(sample, other.box, kernel);
  for (int other_node = 0; other_node < exact_order; ++other_node) {
    Doubles row_sum = {};
#pragma GCC unroll 4
    for (int node = 0; node < exact_order; node += lanes) {
      const Doubles values = load(kernel[other_node] + node);
      const Doubles weighted = values * load(current.weight + node);
      form += values * load(current.contrast + node) * other.contrast[other_node];
      squares += values * weighted * other.weight[other_node];
      row_sum += weighted;
      add_in_place(current.row_sum + node, values * other.weight[other_node]);
    }
    if (!same_box) {
      other.row_sum[other_node] += sum_lanes(row_sum);
    }
  }
  sums.quadratic_form += (same_box ? 1 : 2) * sum_lanes(form);
  sums.squared_elements += (same_box ? 1 : 2) * sum_lanes(squares);
}

// A row sum is as smooth as the kernel, so its square can be interpolated at the same nodes.
inline void accumulate_row_sums(const WeightedBox& box, KernelSums& sums) {
  for (int node = 0; node < exact_order; ++node) {
    sums.total += box.weight[node] * box.row_sum[node];
    sums.squared_row_sums += box.weight[node] * box.row_sum[node] * box.row_sum[node];
  }
}

inline KernelSums compute_gauss_sums(const SortedSample& sample, const double* members,
                                     Index member_count) {
  KernelSums sums = {};
  WeightedBox ring[exact_ring_size];
  Index oldest = 0;
  Index box_index = 0;
  for (Index begin = 0, consumed = 0; begin < sample.row_count; ++box_index) {
    WeightedBox& current = ring[box_index % exact_ring_size];
    current = {};
    current.box.assign_rows(sample, begin);
    begin = current.box.end;
    consumed += compute_node_weights(sample, members + consumed, member_count - consumed, current);
    while (oldest < box_index &&
           (box_index - oldest == exact_ring_size - 1 ||
            !current.box.is_within_cutoff(sample, ring[oldest % exact_ring_size].box))) {
      accumulate_row_sums(ring[oldest++ % exact_ring_size], sums);
    }
    for (Index other = oldest; other <= box_index; ++other) {
      accumulate_pairs(sample, current, ring[other % exact_ring_size], sums);
    }
  }
  while (oldest < box_index) {
    accumulate_row_sums(ring[oldest++ % exact_ring_size], sums);
  }
  return sums;
}

} // namespace
} // namespace condrift
