// The quadratic form c'Kc of each mask's contrast c, by a fast Gauss transform.
//
// Each box interacts only with the preceding boxes within `cutoff_radius`, so the box sums are held
// in a short ring buffer.
#pragma once

#include "kernels/chebyshev_box_sums.hpp"

namespace condrift {
namespace {

constexpr Index max_ring_size = static_cast<Index>(max_cutoff_radius / min_box_width) + 5;

// The kernel between the current box and one neighbor, in the bases of their tables.
template <typename Real> struct Interaction {
  // [neighbor's column][current box's column], or the transpose if `draws_in_lanes`.
  alignas(64) Real kernel[panel_width * panel_width];
  const Real* sums; // of the neighbor
};

// Transposes `kernel`. If `interpolated`, also maps the new first axis from nodes to polynomials.
inline void transform_to_chebyshev(bool interpolated, double (&kernel)[panel_width][panel_width]) {
  const auto& weights = Chebyshev<panel_width>::get_instance().weights;
  double transposed[panel_width][panel_width];
  for (Index row = 0; row < panel_width; ++row) {
    for (Index column = 0; column < panel_width; ++column) {
      transposed[row][column] = kernel[column][row];
    }
  }
  for (Index row = 0; row < panel_width; ++row) {
    for (Index column = 0; column < panel_width; column += lanes) {
      Doubles sum = interpolated ? Doubles{} : load(transposed[row] + column);
      for (Index node = 0; interpolated && node < panel_width; ++node) {
        sum += weights[row][node] * load(transposed[node] + column);
      }
      store(kernel[row] + column, sum);
    }
  }
}

template <typename Real>
void compute_interaction(const SortedSample& sample, const PanelBox& box, const PanelBox& neighbor,
                         Interaction<Real>& interaction) {
  const double multiplicity = &box == &neighbor ? 1 : 2;
  double kernel[panel_width][panel_width];
  box.evaluate_kernel(sample, neighbor, kernel);
  transform_to_chebyshev(box.interpolated, kernel);
  transform_to_chebyshev(neighbor.interpolated, kernel);
  for (Index row = 0; row < panel_width; ++row) {
    for (Index column = 0; column < panel_width; ++column) {
      const double value = draws_in_lanes ? kernel[column][row] : kernel[row][column];
      const bool negligible = __builtin_fabs(value) < 1e-20; // subnormal products are slow
      interaction.kernel[row * panel_width + column] =
          negligible ? 0 : static_cast<Real>(multiplicity * value);
    }
  }
}

// Adds the current box's terms to `forms`, which has the layout of the sums. interactions[0] is the
// box with itself. Each tile of sums is multiplied by `kernel`: from the left if `draws_in_lanes`,
// and from the right otherwise.
template <typename Real>
[[gnu::noinline]] void accumulate_forms(const Interaction<Real>* interactions, Index neighbor_count,
                                        Index sum_count, double* forms) {
  constexpr Index width = sizeof(Doubles) / sizeof(Real);
  constexpr Index vector_count = sum_tile_width / width;
  constexpr Index height =
      sum_tile_height / vector_count; // eight independent sums hide the latency
  using Reals = Vector<Real, width>;
  for (Index start = 0; start < sum_count; start += height * sum_tile_width) {
    const Index first_row = draws_in_lanes ? start % sum_tile_size / sum_tile_width : 0;
    Reals products[height][vector_count] = {};
    for (const auto* neighbor = interactions; neighbor < interactions + neighbor_count;
         ++neighbor) {
      const Real* const sums =
          keep_in_register(neighbor->sums + start - first_row * sum_tile_width);
      const Real* const left = draws_in_lanes ? neighbor->kernel + first_row * panel_width : sums;
      const Real* const right = draws_in_lanes ? sums : neighbor->kernel;
#pragma GCC unroll 8
      for (Index inner = 0; inner < panel_width; ++inner) {
        for (Index row = 0; row < height; ++row) {
          for (Index index = 0; index < vector_count; ++index) {
            products[row][index] += left[row * panel_width + inner] *
                                    load<Reals>(right + inner * sum_tile_width + index * width);
          }
        }
      }
    }
    const Real* const box_sums = interactions[0].sums + start;
#pragma GCC unroll 8
    for (Index row = 0; row < height; ++row) {
      for (Index index = 0; index < vector_count; ++index) {
        const Index offset = row * sum_tile_width + index * width;
        add_in_place(forms + start + offset, products[row][index] * load<Reals>(box_sums + offset));
      }
    }
  }
}

template <typename Real>
void sweep_boxes(const SortedSample& sample, const Masks& masks, double* scratch, double* out) {
  const Index ring_size = get_ring_size(sample);
  const Index sum_count = pad_draw_count(masks.draw_count) * panel_width;
  double* const forms = scratch + sum_count;
  Real* const ring_sums = reinterpret_cast<Real*>(forms + sum_count);
  __builtin_memset(forms, 0, sum_count * sizeof(double));

  PanelBox ring[max_ring_size];
  Interaction<Real> interactions[max_ring_size];
  for (Index begin = 0, box_index = 0; begin < sample.row_count; ++box_index) {
    PanelBox& box = ring[box_index % ring_size];
    box.assign_rows(sample, begin);
    begin = box.end;
    sum_box(sample, box, masks, scratch, ring_sums + box_index % ring_size * sum_count);
    Index neighbor_count = 0;
    for (; neighbor_count < min(box_index + 1, ring_size); ++neighbor_count) {
      const Index slot = (box_index - neighbor_count) % ring_size;
      if (neighbor_count > 0 && !box.is_within_cutoff(sample, ring[slot])) {
        break;
      }
      compute_interaction(sample, box, ring[slot], interactions[neighbor_count]);
      interactions[neighbor_count].sums = ring_sums + slot * sum_count;
    }
    accumulate_forms(interactions, neighbor_count, sum_count, forms);
  }
  for (Index draw = 0; draw < masks.draw_count; ++draw) {
    const auto sum_pair = [&](Index column) {
      return forms[get_sum_index(draw, column)] + forms[get_sum_index(draw, column + 4)];
    };
    out[draw] = sum_pair(0) + sum_pair(1) + sum_pair(2) + sum_pair(3);
  }
}

inline void compute_gauss_forms(const SortedSample& sample, const Masks& masks, double* scratch,
                                double* out) {
  const bool use_float32 = sample.box_width > max_float64_box_width;
  (use_float32 ? sweep_boxes<float> : sweep_boxes<double>)(sample, masks, scratch, out);
}

} // namespace
} // namespace condrift
