#include "derived_columns.hpp"

#include <algorithm>
#include <functional>

namespace condrift {
namespace {

// Appends elementwise functions of input columns to `out`.
struct ColumnWriter {
  float* out;
  Index row_count;

  template <typename Function> void append_column(const float* x, Function function) {
    out = std::transform(x, x + row_count, out, function);
  }

  template <typename Function>
  void append_column(const float* x, const float* y, Function function) {
    out = std::transform(x, x + row_count, y, out, function);
  }

  // The indicator of x > `threshold` if `sign` is 1, and of x < `threshold` if it is -1.
  void append_indicator(const float* x, float sign, float threshold) {
    append_column(x, [=](float value) { return sign * value > sign * threshold ? 1.0F : 0.0F; });
  }
};

const float* get_column(Matrix<const float> matrix, Index index) {
  return matrix.data + index * matrix.width;
}

} // namespace

void build_candidate_terms(Matrix<const float> axes, Matrix<const float> knots,
                           Matrix<const float> crossed, float* out) {
  ColumnWriter writer = {out, axes.width};
  for (Index axis = 0; axis < axes.height; ++axis) {
    writer.append_column(get_column(axes, axis), [](float x) { return x * x; });
  }
  for (Index axis = 0; axis < axes.height; ++axis) {
    writer.append_column(get_column(axes, axis), [](float x) { return x * x * x; });
  }
  for (Index index = 0; index < knots.height * axes.height; ++index) {
    writer.append_indicator(get_column(axes, index % axes.height), 1, knots.data[index]);
  }
  for (Index first = 0; first < crossed.height; ++first) {
    for (Index second = first + 1; second < crossed.height; ++second) {
      writer.append_column(get_column(crossed, first), get_column(crossed, second),
                           std::multiplies<>());
    }
  }
}

void build_subgroup_indicators(Matrix<const float> features, const Subgroups& subgroups,
                               float* out) {
  ColumnWriter writer = {out, features.width};
  const auto& [cut_points, quadrant_features, quadrant_feature_count, flags, flag_count] =
      subgroups;
  for (Index index = 0; index < cut_points.height * cut_points.width; ++index) {
    const float sign = index / cut_points.width < cut_points.height / 2 ? -1 : 1;
    writer.append_indicator(get_column(features, index % cut_points.width), sign,
                            cut_points.data[index]);
  }
  for (int quadrant = 0; quadrant < 4; ++quadrant) {
    const float x_sign = quadrant < 2 ? -1 : 1;
    const float y_sign = quadrant % 2 == 0 ? -1 : 1;
    const auto test_quadrant = [=](float x, float y) {
      return std::min(x_sign * x, y_sign * y) > 0 ? 1.0F : 0.0F;
    };
    for (Index first = 0; first < quadrant_feature_count; ++first) {
      for (Index second = first + 1; second < quadrant_feature_count; ++second) {
        writer.append_column(get_column(features, quadrant_features[first]),
                             get_column(features, quadrant_features[second]), test_quadrant);
      }
    }
  }
  for (Index feature = cut_points.width; feature < features.height; ++feature) {
    writer.append_indicator(get_column(features, feature), 1, 0);
  }
  for (Index index = 0; index < flag_count; ++index) {
    writer.append_indicator(get_column(features, flags[index]), -1, 0);
  }
}

} // namespace condrift
