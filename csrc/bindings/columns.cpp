// Bindings of the kernels that build and scan the columns of a design matrix.
#include "columns.hpp"
#include "bindings/arrays.hpp"
#include "derived_columns.hpp"
#include "workspace.hpp"

namespace condrift {
namespace {

void summarize_arrays(const Kernels& /*kernels*/, const Array<double>& ordered_array,
                      Array<double>& out) {
  const auto ordered = to_matrix(ordered_array);
  const Index quantile_count = to_matrix(out).width - 3;
  check_argument(quantile_count >= 5, "out must have at least 8 columns");
  summarize_features(ordered, quantile_count, get_output(out, ordered.height, quantile_count + 3));
}

void build_candidate_arrays(const Kernels& /*kernels*/, const Array<float>& axis_array,
                            const Array<float>& knot_array, const Array<float>& crossed_array,
                            Array<float>& out) {
  const auto axes = to_matrix(axis_array);
  const auto knots = to_matrix(knot_array);
  const auto crossed = to_matrix(crossed_array);
  check_argument(knots.width == axes.height && crossed.width == axes.width,
                 "axes, knots and crossed have incompatible shapes");
  const Index count = (2 + knots.height) * axes.height + crossed.height * (crossed.height - 1) / 2;
  float* const terms = get_output(out, count, axes.width);
  const auto release = release_gil(2 * out.size());
  build_candidate_terms(axes, knots, crossed, terms);
}

void build_subgroup_arrays(const Kernels& /*kernels*/, const Array<float>& feature_array,
                           const Array<float>& cut_points, const Array<Index>& quadrant_features,
                           const Array<Index>& flags, Array<float>& out) {
  const auto features = to_matrix(feature_array);
  const Subgroups subgroups = {to_matrix(cut_points), quadrant_features.data(),
                               quadrant_features.size(), flags.data(), flags.size()};
  const Index indicator_count = features.height - subgroups.cut_points.width;
  check_argument(indicator_count >= 0 && are_indices(quadrant_features, features.height) &&
                     are_indices(flags, features.height),
                 "quadrant_features and flags must hold feature indices, and cut_points at most "
                 "one column per feature");
  const Index quadrant_count = 2 * quadrant_features.size() * (quadrant_features.size() - 1);
  float* const indicators = get_output(
      out, cut_points.size() + quadrant_count + indicator_count + flags.size(), features.width);
  const auto release = release_gil(2 * out.size());
  build_subgroup_indicators(features, subgroups, indicators);
}

void standardize_arrays(const Kernels& /*kernels*/, const Array<double>& value_array,
                        const Array<double>& encoding_array, Index numeric_count,
                        Array<double>& out) {
  const auto values = to_matrix(value_array);
  const auto encoding = to_matrix(encoding_array);
  check_argument(encoding.width == 4, "encoding must have 4 columns");
  for (Index column = 0; column < encoding.height; ++column) {
    const double feature = encoding.data[4 * column];
    check_argument(feature >= 0 && feature < static_cast<double>(values.height),
                   "encoding must hold feature indices of values");
  }
  double* const columns = get_output(out, encoding.height, values.width);
  const auto release = release_gil(8 * out.size());
  standardize_features(values, encoding, numeric_count, columns);
}

void argsort_arrays(const Kernels& /*kernels*/, const Array<float>& column_array,
                    const Array<Index>& tie_order, double resolution, Array<Index>& out) {
  const auto columns = to_matrix(column_array);
  check_argument(tie_order.size() == columns.width && columns.width >> 32 == 0 &&
                     are_indices(tie_order, columns.width),
                 "tie_order must hold one row index per row");
  Index* const orders = get_output(out, columns.height, columns.width);
  const auto release = release_gil(32 * out.size());
  const Workspace scratch(16 * columns.width);
  argsort_columns(columns, tie_order.data(), resolution, scratch.get_data<Word>(), orders);
}

void sum_array_windows(const Kernels& /*kernels*/, const Array<float>& response_array,
                       const Array<Index>& order_array, Index stride, Array<double>& out) {
  const auto responses = to_matrix(response_array);
  const auto orders = to_matrix(order_array);
  check_argument(stride > 0 && are_indices(order_array, responses.width),
                 "stride must be positive, and orders must hold row indices");
  double* const squares = get_output(out, responses.height, orders.height);
  const auto release = release_gil(8 * responses.height * order_array.size());
  sum_squared_windows(responses, orders, stride, squares);
}

void sum_array_groups(const Kernels& /*kernels*/, const Array<double>& response_array,
                      const Array<Index>& code_array, Index code_count, Array<double>& out) {
  const auto responses = to_matrix(response_array);
  const auto codes = to_matrix(code_array);
  check_argument(codes.width == responses.width && code_count >= 0 && code_count >> 32 == 0 &&
                     are_indices(code_array, code_count),
                 "codes must hold one value in [0, code_count) per row");
  double* const squares = get_output(out, responses.height + 1, codes.height);
  const auto release = release_gil(32 * code_array.size());
  const Workspace scratch(8 * (responses.height + 1) * code_count);
  sum_squared_groups(responses, codes, code_count, scratch.get_data<double>(), squares);
}

} // namespace

void bind_column_kernels(py::class_<Kernels>& kernels) {
  using namespace py::literals;
  const py::arg out = "out"_a.noconvert();
  kernels.def("summarize_features", summarize_arrays, "ordered"_a, out)
      .def("build_candidate_terms", build_candidate_arrays, "axes"_a, "knots"_a, "crossed"_a, out)
      .def("build_subgroup_indicators", build_subgroup_arrays, "features"_a, "cut_points"_a,
           "quadrant_features"_a, "flags"_a, out)
      .def("standardize_features", standardize_arrays, "values"_a, "encoding"_a, "numeric_count"_a,
           out)
      .def("argsort_columns", argsort_arrays, "columns"_a, "tie_order"_a, "resolution"_a, out)
      .def("sum_squared_windows", sum_array_windows, "responses"_a, "orders"_a, "stride"_a, out)
      .def("sum_squared_groups", sum_array_groups, "responses"_a, "codes"_a, "code_count"_a, out);
}

} // namespace condrift
