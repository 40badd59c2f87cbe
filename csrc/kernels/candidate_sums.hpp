// The inner products from which forward selection computes its score statistics.
//
// Row c of `sums` holds candidate c's products with the responses, then its residual squared norm.
#pragma once

#include "kernels/matrix_products.hpp"

namespace condrift {
namespace {

inline float compute_squared_norm(const float* values, const float* weights, Index count) {
  Floats sums[4] = {};
  Index start = 0;
  for (; start + 4 * float_lanes <= count; start += 4 * float_lanes) {
    for (Index index = 0; index < 4; ++index) {
      const auto vector = load<Floats>(values + start + index * float_lanes);
      sums[index] += vector * vector * load<Floats>(weights + start + index * float_lanes);
    }
  }
  for (; start + float_lanes <= count; start += float_lanes) {
    const auto vector = load<Floats>(values + start);
    sums[0] += vector * vector * load<Floats>(weights + start);
  }
  float sum = sum_pairwise<float, float_lanes>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; start < count; ++start) {
    sum += values[start] * values[start] * weights[start];
  }
  return sum;
}

inline void compute_candidate_sums(Matrix<const float> candidates, Matrix<const float> probes,
                                   const float* weights, float norm_factor, float* scratch,
                                   Matrix<float> sums) {
  const Index response_count = sums.width - 1;
  compute_inner_products<float>(candidates, probes, nullptr, scratch);
  for (Index candidate = 0; candidate < candidates.height; ++candidate) {
    const float* const products = scratch + candidate * probes.height;
    float* const out = get_row(sums, candidate);
    for (Index response = 0; response < response_count; ++response) {
      out[response] = products[response];
    }
    Floats squares = {};
    Index probe = response_count;
    for (; probe + float_lanes <= probes.height; probe += float_lanes) {
      squares += load<Floats>(products + probe) * load<Floats>(products + probe);
    }
    float explained = sum_pairwise<float, float_lanes>(squares);
    for (; probe < probes.height; ++probe) {
      explained += products[probe] * products[probe];
    }
    const float norm =
        compute_squared_norm(get_row(candidates, candidate), weights, candidates.width);
    out[response_count] = norm * norm_factor + 1e-12F - explained;
  }
}

inline void project_out_column(Matrix<const float> candidates, const float* weights,
                               Matrix<float> basis, Matrix<float> probes, float* scratch,
                               Matrix<float> sums) {
  const Index row_count = basis.width;
  const Index basis_size = basis.height - 1;
  const Index response_count = sums.width - 1;
  float* const direction = get_row(basis, basis_size);
  float* const weighted = get_row(probes, probes.height - 1);
  const auto compute_products = [](Matrix<const float> matrix, const float* vector, float* out) {
    compute_inner_products<float>({vector, 1, matrix.width}, matrix, nullptr, out);
  };

  compute_products({get_row(probes, response_count), basis_size, row_count}, direction, scratch);
  for (Index index = 0; index < basis_size; ++index) {
    add_scaled(direction, -scratch[index], get_row(basis, index), row_count);
  }
  const float scale =
      1 / __builtin_sqrtf(compute_squared_norm(direction, weights, row_count) + 1e-20F);
  for (Index row = 0; row < row_count; ++row) {
    direction[row] *= scale;
    weighted[row] = direction[row] * weights[row];
  }

  float* const coefficients = scratch;
  float* const overlaps = scratch + response_count;
  compute_products({probes.data, response_count, row_count}, direction, coefficients);
  compute_products(candidates, weighted, overlaps);
  for (Index response = 0; response < response_count; ++response) {
    add_scaled(get_row(probes, response), -coefficients[response], weighted, row_count);
  }
  for (Index candidate = 0; candidate < candidates.height; ++candidate) {
    float* const out = get_row(sums, candidate);
    for (Index response = 0; response < response_count; ++response) {
      out[response] -= coefficients[response] * overlaps[candidate];
    }
    out[response_count] -= overlaps[candidate] * overlaps[candidate];
  }
}

inline void score_candidates(Matrix<const float> sums, Matrix<const float> responses,
                             const float* inflations, const ScoreRule& rule, float* statistics,
                             float* __restrict scores) {
  const Index count = sums.height;
  for (Index response = 0; response < responses.height; ++response) {
    const Matrix<const float> values = {get_row(responses, response), 1, responses.width};
    float squares = 0;
    compute_inner_products<float>(values, values, nullptr, &squares);
    const double estimate = squares / rule.expected_squares;
    const double floor =
        rule.min_dispersions[response] > 1e-20 ? rule.min_dispersions[response] : 1e-20;
    const auto dispersion = static_cast<float>(estimate < floor ? floor : estimate);
    for (Index candidate = 0; candidate < count; ++candidate) {
      const float* const row = get_row(sums, candidate);
      const Index index = response * count + candidate;
      statistics[index] = row[response] * row[response] / row[responses.height] /
                          (inflations == nullptr ? dispersion : dispersion * inflations[index]);
    }
  }
  for (Index candidate = 0; candidate < count; ++candidate) {
    float best = -__builtin_inff();
    for (Index combination = 0; combination < rule.combinations.height; ++combination) {
      float score = 0;
      for (Index response = 0; response < responses.height; ++response) {
        score += get_row(rule.combinations, combination)[response] *
                 statistics[response * count + candidate];
      }
      best = best > score ? best : score;
    }
    scores[candidate] = best;
  }
}

} // namespace
} // namespace condrift
