// Bindings of the kernels for model fits and scores.
#include "bindings/arrays.hpp"
#include "boxes.hpp"
#include "huber.hpp"
#include "nested_models.hpp"
#include "workspace.hpp"

#include <optional>
#include <tuple>

namespace condrift {
namespace {

// block_indices, variance_indices, group_indices, gains, log_weights, min_variance
using MixturesArgument =
    std::tuple<Array<Index>, Array<Index>, Array<Index>, Array<float>, Array<float>, float>;

void compute_log_mixtures(const Kernels& kernels, const Array<float>& whitened,
                          const Array<float>& singles, const Array<float>& variances,
                          const MixturesArgument& argument, Array<float>& out) {
  const auto& [block_indices, variance_indices, group_indices, gains, log_weights, min_variance] =
      argument;
  const MixtureSums sums = {to_matrix(whitened), to_matrix(singles), to_matrix(variances)};
  const Index draw_count = sums.whitened.width;
  const Index count = gains.size();
  const Mixtures mixtures = {block_indices.data(),
                             variance_indices.data(),
                             group_indices.data(),
                             gains.data(),
                             log_weights.data(),
                             min_variance,
                             count,
                             to_matrix(out).height};
  check_argument(sums.singles.width == draw_count && sums.variances.width == draw_count,
                 "whitened, singles and variances differ in draw count");
  check_argument(block_indices.size() == sums.whitened.height && sums.singles.height <= count &&
                     variance_indices.size() == count && group_indices.size() == count &&
                     log_weights.size() == count,
                 "the arrays of mixtures have the wrong sizes");
  check_argument(are_indices(block_indices, count - sums.singles.height) &&
                     are_indices(variance_indices, sums.variances.height) &&
                     are_indices(group_indices, mixtures.group_count),
                 "mixtures must hold indices of blocks, variances and groups");
  float* const scores = get_output(out, mixtures.group_count, draw_count);
  const auto release = release_gil(16 * count * draw_count);
  const Workspace scratch(4 * count_scratch_floats(sums, mixtures));
  kernels.regression.compute_log_mixtures(sums, mixtures, scratch.get_data<float>(), scores);
}

void iterate_huber_arrays(const Kernels& kernels, const Array<double>& basis_array,
                          const Array<double>& y, const std::optional<Array<double>>& weights,
                          const std::tuple<double, double, double, double, Index>& setting_values,
                          Array<double>& coefficients, Array<double>& fitted,
                          Array<double>& residuals) {
  const auto basis = to_matrix(basis_array);
  const auto [sd_per_quartile, min_sd, limit, tolerance, max_iterations] = setting_values;
  const Index row_count = basis.width;
  check_argument(row_count > 0 && y.size() == row_count &&
                     (!weights || weights->size() == row_count),
                 "basis, y and weights must have the same positive row count");
  check_argument(coefficients.size() == basis.height && fitted.size() == row_count &&
                     residuals.size() == row_count,
                 "coefficients, fitted or residuals has the wrong size");
  double* const outputs[] = {coefficients.mutable_data(), fitted.mutable_data(),
                             residuals.mutable_data()};
  const auto release = release_gil(16 * basis_array.size());
  const Workspace scratch(8 * (row_count + basis.height));
  iterate_huber(kernels, basis, y.data(), weights ? weights->data() : nullptr,
                {sd_per_quartile, min_sd, limit, tolerance, max_iterations},
                scratch.get_data<double>(), outputs[0], outputs[1], outputs[2]);
}

void fit_nested_arrays(const Kernels& kernels, const Array<double>& basis_array,
                       const Array<double>& response_array, const Array<double>& column_array,
                       double ridge, Array<double>& coefficients, Array<double>& variances,
                       Array<double>& residuals) {
  const auto basis = to_matrix(basis_array);
  const auto responses = to_matrix(response_array);
  const auto columns = to_matrix(column_array);
  check_argument(responses.width == basis.width && columns.width == basis.width &&
                     responses.height <= basis.height + 1,
                 "basis, responses and columns have incompatible shapes");
  const NestedFit fit = {get_output(coefficients, responses.height, columns.height),
                         get_output(variances, responses.height, columns.height),
                         get_output(residuals, responses.height, basis.width)};
  const auto release = release_gil(basis_array.size() * (columns.height + 4 * responses.height));
  const Workspace scratch(8 * count_nested_scratch(columns.height, basis.height, basis.width));
  fit_nested_models(kernels.regression, basis, responses, columns, ridge,
                    scratch.get_data<double>(), fit);
}

void sum_array_grams(const Kernels& kernels, const Array<float>& basis_array,
                     const Array<float>& column_array, const Array<double>& weights, double ridge,
                     Array<double>& out) {
  const auto basis = to_matrix(basis_array);
  const auto columns = to_matrix(column_array);
  check_argument(columns.width == basis.width && weights.size() <= basis.height + 1,
                 "basis, columns and weights have incompatible shapes");
  double* const gram = get_output(out, columns.height - 1, columns.height - 1);
  const auto release = release_gil(column_array.size() * (columns.height + basis.height));
  const Workspace scratch(8 * count_nested_scratch(columns.height, basis.height, basis.width));
  sum_nested_grams(kernels.regression, basis, columns, weights.data(), weights.size(), ridge,
                   scratch.get_data<double>(), gram);
}

Index optimize_array_box(const Kernels& /*kernels*/, const Array<Index>& rank_array,
                         const Array<double>& gains, double face_penalty, double min_improvement,
                         Index max_moves, Array<Index>& box) {
  const auto ranks = to_matrix(rank_array);
  check_argument(gains.size() == ranks.width && are_indices(rank_array, ranks.width) &&
                     are_indices(box, ranks.width + 1),
                 "ranks and box must hold ranks of the rows of gains");
  Index* const bounds = get_output(box, 2, ranks.height);
  const auto release = release_gil(128 * rank_array.size());
  const Workspace scratch(16 * ranks.width);
  return optimize_box(ranks, gains.data(), {face_penalty, min_improvement, max_moves},
                      scratch.get_data<double>(), bounds);
}

} // namespace

void bind_regression_kernels(py::class_<Kernels>& kernels) {
  using namespace py::literals;
  const py::arg out = "out"_a.noconvert();
  kernels
      .def("fit_nested_models", fit_nested_arrays, "basis"_a, "responses"_a, "columns"_a, "ridge"_a,
           "coefficients"_a.noconvert(), "variances"_a.noconvert(), "residuals"_a.noconvert())
      .def("sum_nested_grams", sum_array_grams, "basis"_a, "columns"_a, "weights"_a, "ridge"_a, out)
      .def("optimize_box", optimize_array_box, "ranks"_a, "gains"_a, "face_penalty"_a,
           "min_improvement"_a, "max_moves"_a, "box"_a.noconvert())
      .def("compute_log_mixtures", compute_log_mixtures, "whitened"_a, "singles"_a, "variances"_a,
           "mixtures"_a, out)
      .def("iterate_huber", iterate_huber_arrays, "basis"_a, "y"_a, "weights"_a, "settings"_a,
           "coefficients"_a.noconvert(), "fitted"_a.noconvert(), "residuals"_a.noconvert());
}

} // namespace condrift
