// Columns derived from the standardized features, with layout [column][row].
#pragma once

#include "kernels.hpp"

namespace condrift {

void build_candidate_terms(Matrix<const float> axes, Matrix<const float> knots,
                           Matrix<const float> crossed, float* out);

struct Subgroups {
  Matrix<const float> cut_points; // [tail][numeric feature], the lower tails first
  const Index* quadrant_features;
  Index quadrant_feature_count;
  const Index* flags;
  Index flag_count;
};

void build_subgroup_indicators(Matrix<const float> features, const Subgroups&, float* out);

} // namespace condrift
