// Bindings of the kernels for small matrices and forward selection.
#include "bindings/arrays.hpp"
#include "workspace.hpp"

#include <optional>

namespace condrift {
namespace {

template <typename Real> const ProductKernels<Real>& get_products(const Kernels& kernels) {
  if constexpr (sizeof(Real) == sizeof(float)) {
    return kernels.regression.float32;
  } else {
    return kernels.regression.float64;
  }
}

template <typename Real>
void compute_inner_products(const Kernels& kernels, Array<Real>& out, const Array<Real>& left_array,
                            const Array<Real>& right_array,
                            const std::optional<Array<Real>>& weights) {
  const auto left = to_matrix(left_array);
  const auto right = to_matrix(right_array);
  check_argument(left.width == right.width && (!weights || weights->size() == left.width),
                 "left, right and weights differ in width");
  Real* const products = get_output(out, left.height, right.height);
  const auto release = release_gil(left_array.size() * right.height);
  get_products<Real>(kernels).compute_inner_products(left, right,
                                                     weights ? weights->data() : nullptr, products);
}

template <typename Real>
void multiply_matrices(const Kernels& kernels, Array<Real>& out, const Array<Real>& left_array,
                       const Array<Real>& right_array) {
  const auto left = to_matrix(left_array);
  const auto right = to_matrix(right_array);
  check_argument(left.width == right.height, "the width of left must equal the height of right");
  Real* const product = get_output(out, left.height, right.width);
  const auto release = release_gil(left_array.size() * right.width);
  const Workspace scratch(max_panel_bytes * right.height + 8 * left.height);
  get_products<Real>(kernels).multiply_matrices(left, right, scratch.get_data<void>(), product);
}

bool invert_cholesky_factor(const Kernels& kernels, const Array<double>& matrix_array,
                            const Array<double>& ridge, Array<double>& out) {
  const auto matrix = to_matrix(matrix_array);
  const Index size = matrix.height;
  check_argument(matrix.width == size && (ridge.size() == 1 || ridge.size() == size),
                 "matrix must be square, and ridge must have 1 or len(matrix) elements");
  double* const inverse = get_output(out, size, size);
  const auto release = release_gil(size * size * size);
  const Workspace scratch(8 * size * get_cholesky_stride(size));
  return kernels.regression.invert_cholesky_factor(matrix, ridge.data(), ridge.size() == 1 ? 0 : 1,
                                                   scratch.get_data<double>(), inverse);
}

void check_candidate_shapes(Matrix<const float> candidates, Matrix<const float> probes,
                            const Array<float>& weights, Matrix<float> sums) {
  check_argument(probes.width == candidates.width && weights.size() == candidates.width,
                 "candidates, probes and weights differ in row count");
  check_argument(sums.height == candidates.height && sums.width > 0 &&
                     sums.width - 1 <= probes.height,
                 "sums has the wrong shape");
}

void compute_candidate_sums(const Kernels& kernels, const Array<float>& candidate_array,
                            const Array<float>& probe_array, const Array<float>& weights,
                            float norm_factor, Array<float>& out) {
  const auto candidates = to_matrix(candidate_array);
  const auto probes = to_matrix(probe_array);
  const auto sums = to_mutable_matrix(out);
  check_candidate_shapes(candidates, probes, weights, sums);
  const auto release = release_gil(candidate_array.size() * probes.height);
  const Workspace scratch(4 * candidates.height * probes.height);
  kernels.regression.compute_candidate_sums(candidates, probes, weights.data(), norm_factor,
                                            scratch.get_data<float>(), sums);
}

void project_out_column(const Kernels& kernels, const Array<float>& candidate_array,
                        const Array<float>& weights, Array<float>& basis_array,
                        Array<float>& probe_array, Array<float>& sum_array) {
  const auto candidates = to_matrix(candidate_array);
  const auto basis = to_mutable_matrix(basis_array);
  const auto probes = to_mutable_matrix(probe_array);
  const auto sums = to_mutable_matrix(sum_array);
  check_candidate_shapes(candidates, to_matrix(probe_array), weights, sums);
  check_argument(basis.width == probes.width && basis.height > 0 &&
                     probes.height == sums.width - 1 + basis.height,
                 "basis has the wrong shape");
  const auto release = release_gil(candidate_array.size());
  const Workspace scratch(4 * (candidates.height + probes.height));
  kernels.regression.project_out_column(candidates, weights.data(), basis, probes,
                                        scratch.get_data<float>(), sums);
}

void score_candidates(const Kernels& kernels, const Array<float>& sum_array,
                      const Array<float>& response_array,
                      const std::optional<Array<float>>& inflations, double expected_squares,
                      const Array<double>& min_dispersions, const Array<float>& combinations,
                      Array<float>& statistics, Array<float>& out) {
  const auto sums = to_matrix(sum_array);
  const auto responses = to_matrix(response_array);
  const ScoreRule rule = {expected_squares, min_dispersions.data(), to_matrix(combinations)};
  check_argument(sums.width == responses.height + 1 && min_dispersions.size() == responses.height &&
                     rule.combinations.width == responses.height,
                 "sums, responses, min_dispersions and combinations differ in response count");
  check_argument(out.size() == sums.height &&
                     (!inflations || inflations->size() == statistics.size()),
                 "out or inflations has the wrong size");
  kernels.regression.score_candidates(sums, responses, inflations ? inflations->data() : nullptr,
                                      rule, get_output(statistics, responses.height, sums.height),
                                      out.mutable_data());
}

} // namespace

void bind_linear_algebra_kernels(py::class_<Kernels>& kernels) {
  using namespace py::literals;
  const py::arg out = "out"_a.noconvert();
  // `out` comes first in overloaded kernels, so that its dtype selects the overload at once.
  kernels
      .def("compute_inner_products", compute_inner_products<double>, out, "left"_a, "right"_a,
           "weights"_a)
      .def("compute_inner_products", compute_inner_products<float>, out, "left"_a, "right"_a,
           "weights"_a)
      .def("multiply_matrices", multiply_matrices<double>, out, "left"_a, "right"_a)
      .def("multiply_matrices", multiply_matrices<float>, out, "left"_a, "right"_a)
      .def("invert_cholesky_factor", invert_cholesky_factor, "matrix"_a, "ridge"_a, out)
      .def("compute_candidate_sums", compute_candidate_sums, "candidates"_a, "probes"_a,
           "weights"_a, "norm_factor"_a, out)
      .def("project_out_column", project_out_column, "candidates"_a, "weights"_a,
           "basis"_a.noconvert(), "probes"_a.noconvert(), "sums"_a.noconvert())
      .def("score_candidates", score_candidates, "sums"_a, "responses"_a, "inflations"_a,
           "expected_squares"_a, "min_dispersions"_a, "combinations"_a, "statistics"_a.noconvert(),
           out);
}

} // namespace condrift
