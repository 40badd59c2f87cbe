// For each draw, log Σ exp(gain × squared sum / variance + log weight) over groups of alternatives.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

using Ints = Vector<std::int32_t, float_lanes>;

constexpr Index mixture_vectors = mixture_draws / float_lanes;
using DrawTile = Floats[mixture_vectors];

constexpr float ln2 = 0.693147181F;

// exp(x) for x <= 0, with a relative error of about 1e-7 (1 - x). It is at least exp(-80).
inline Floats compute_exp(Floats x) {
  constexpr float rounding_bias = 0x1.8p23F; // adding it leaves the nearest integer in the low bits
  x = x < -80 ? Floats{} - 80 : x;
  const Floats biased = x * (1 / ln2) + rounding_bias;
  const Floats r = x - (biased - rounding_bias) * ln2;
  const auto scale = (load<Vector<std::uint32_t, float_lanes>>(&biased) + 127) << 23;
  const Floats high_terms = 1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720)));
  return (1 + r * (1 + r * (0.5F + r * high_terms))) * load<Floats>(&scale);
}

// log(x) for positive x, by the series of artanh on a mantissa in [0.75, 1.5).
inline Floats compute_log(Floats x) {
  const Floats scaled = x * (4.0F / 3);
  const Ints exponent_bits = load<Ints>(&scaled) & 0x7f800000;
  const Floats power = load<Floats>(&exponent_bits);
  const Floats t = (x - power) / (x + power);
  const Floats series = 1 + t * t * (1.0F / 3 + t * t * (1.0F / 5 + t * t * (1.0F / 7)));
  return __builtin_convertvector((exponent_bits >> 23) - 127, Floats) * ln2 + 2 * t * series;
}

template <typename Function> [[gnu::always_inline]] inline void for_each_vector(Function function) {
#pragma GCC unroll 8
  for (Index index = 0; index < mixture_vectors; ++index) {
    function(index);
  }
}

// Processes `mixture_draws` draws, from index `start`.
inline void compute_mixture_tile(const MixtureSums& sums, const Mixtures& mixtures, Index start,
                                 DrawTile* scratch, float* out) {
  const Index stride = sums.whitened.width;
  const Index block_count = mixtures.alternative_count - sums.singles.height;
  DrawTile* const exponents = scratch;
  DrawTile* const precisions = exponents + mixtures.alternative_count;
  DrawTile* const maxima = precisions + sums.variances.height;
  DrawTile* const totals = maxima + mixtures.group_count;
  const auto load_draws = [&](Matrix<const float> matrix, Index row, Index index) {
    return load<Floats>(matrix.data + row * stride + start + index * float_lanes);
  };

  for (Index row = 0; row < sums.variances.height; ++row) {
    for_each_vector([&](Index index) {
      const Floats variance = load_draws(sums.variances, row, index) + 1;
      precisions[row][index] =
          1 / (variance < mixtures.min_variance ? Floats{} + mixtures.min_variance : variance);
    });
  }
  __builtin_memset(exponents, 0, block_count * sizeof(DrawTile));
  for (Index row = 0; row < sums.whitened.height; ++row) {
    Floats* const block = exponents[mixtures.block_indices[row]];
    for_each_vector([&](Index index) {
      const Floats values = load_draws(sums.whitened, row, index);
      block[index] += values * values;
    });
  }
  for (Index group = 0; group < mixtures.group_count; ++group) {
    for_each_vector([&](Index index) {
      maxima[group][index] = Floats{} - __builtin_inff();
      totals[group][index] = Floats{};
    });
  }
  for (Index alternative = 0; alternative < mixtures.alternative_count; ++alternative) {
    const float gain = mixtures.gains[alternative];
    const float log_weight = mixtures.log_weights[alternative];
    const Floats* const precision = precisions[mixtures.variance_indices[alternative]];
    Floats* const maximum = maxima[mixtures.group_indices[alternative]];
    Floats* const exponent = exponents[alternative];
    if (alternative >= block_count) {
      for_each_vector([&](Index index) {
        const Floats values = load_draws(sums.singles, alternative - block_count, index);
        exponent[index] = values * values;
      });
    }
    for_each_vector([&](Index index) {
      const Floats value = exponent[index] * precision[index] * gain + log_weight;
      exponent[index] = value;
      maximum[index] = maximum[index] > value ? maximum[index] : value;
    });
  }
  for (Index alternative = 0; alternative < mixtures.alternative_count; ++alternative) {
    const Index group = mixtures.group_indices[alternative];
    for_each_vector([&](Index index) {
      totals[group][index] += compute_exp(exponents[alternative][index] - maxima[group][index]);
    });
  }
  for (Index group = 0; group < mixtures.group_count; ++group) {
    for_each_vector([&](Index index) {
      store(out + group * stride + start + index * float_lanes,
            maxima[group][index] + compute_log(totals[group][index]));
    });
  }
}

inline void compute_log_mixtures(const MixtureSums& sums, const Mixtures& mixtures, float* scratch,
                                 float* out) {
  const Index draw_count = sums.whitened.width;
  if (draw_count >= mixture_draws) {
    // A partial last tile is shifted back to overlap its predecessor.
    for (Index start = 0; start < draw_count; start += mixture_draws) {
      compute_mixture_tile(sums, mixtures, min(start, draw_count - mixture_draws),
                           reinterpret_cast<DrawTile*>(scratch), out);
    }
    return;
  }
  const auto pad_rows = [&](Matrix<const float> matrix) {
    float* const padded = scratch;
    scratch += matrix.height * mixture_draws;
    __builtin_memset(padded, 0, matrix.height * sizeof(DrawTile));
    for (Index draw = 0; draw < draw_count; ++draw) {
      for (Index row = 0; row < matrix.height; ++row) {
        padded[row * mixture_draws + draw] = matrix.data[row * draw_count + draw];
      }
    }
    return Matrix<const float>{padded, matrix.height, mixture_draws};
  };
  const MixtureSums padded = {pad_rows(sums.whitened), pad_rows(sums.singles),
                              pad_rows(sums.variances)};
  compute_mixture_tile(padded, mixtures, 0,
                       reinterpret_cast<DrawTile*>(scratch) + mixtures.group_count, scratch);
  for (Index group = 0; group < mixtures.group_count; ++group) {
    __builtin_memcpy(out + group * draw_count, scratch + group * mixture_draws,
                     draw_count * sizeof(float));
  }
}

} // namespace
} // namespace condrift
