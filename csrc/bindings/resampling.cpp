// Bindings of the kernels for random subsets and two-sample tests.
#include "bindings/arrays.hpp"
#include "distances.hpp"
#include "merge.hpp"
#include "parallel.hpp"
#include "workspace.hpp"

#include <optional>
#include <tuple>

namespace condrift {
namespace {

// seed, row_count, size, planes, order
using SubsetsArgument = std::tuple<Word, Index, Index, Array<Word>, std::optional<Array<Index>>>;
// values, bandwidth, box_width, cutoff_radius, centering
using SampleArgument = std::tuple<Array<double>, double, double, double, double>;

constexpr Index max_size = Index{1} << 40; // products of sizes cannot overflow below it

SortedSample to_sample(const SampleArgument& argument) {
  const auto& [values, bandwidth, box_width, cutoff_radius, centering] = argument;
  check_argument(box_width >= min_box_width && cutoff_radius >= 0 &&
                     cutoff_radius <= max_cutoff_radius,
                 "box_width or cutoff_radius is out of range");
  return {values.data(), values.size(), bandwidth, box_width, cutoff_radius, centering};
}

Job create_job(const Kernels& kernels, const SubsetsArgument& argument, Index first_draw,
               Index draw_count, Index workers) {
  const auto& [seed, row_count, size, plane_array, order] = argument;
  const auto planes = to_matrix(plane_array);
  check_argument(row_count > 0 && row_count < max_size && size <= row_count,
                 "row_count or size is out of range");
  check_argument(first_draw >= 0 && first_draw < max_size && workers > 0 && workers <= 1024,
                 "first_draw or workers is out of range");
  check_argument(planes.height == 1 || planes.height == count_words(row_count),
                 "planes must have length 1 or ceil(row_count / 64)");

  check_argument(!order || (order->size() == row_count && are_indices(*order, row_count)),
                 "order must hold row_count indices in [0, row_count)");
  const Subsets subsets = {seed,
                           row_count,
                           size,
                           planes.data,
                           planes.width,
                           planes.height == 1,
                           order ? order->data() : nullptr};
  return {kernels, subsets, first_draw, draw_count, workers};
}

void encode_bit_planes(const Kernels& kernels, const Array<double>& probabilities,
                       Array<double>& rounded, Array<Word>& out) {
  const Index row_count = probabilities.size();
  const Index digit_count = to_matrix(out).width;
  check_argument(rounded.size() == row_count && digit_count <= 32,
                 "rounded or out has the wrong shape");
  Word* const planes = get_output(out, count_words(row_count), digit_count);
  kernels.encode_bit_planes(probabilities.data(), row_count, digit_count, rounded.mutable_data(),
                            planes);
}

void sample_masks(const Kernels& kernels, const SubsetsArgument& subsets, Index first_draw,
                  Index workers, Array<Word>& out) {
  const Job job = create_job(kernels, subsets, first_draw, to_matrix(out).height, workers);
  Word* const words = get_output(out, job.draw_count, count_words(job.subsets.row_count));
  const py::gil_scoped_release release;
  run_mask_sampling(job, words);
}

void compute_subset_sums(const Kernels& kernels, const Array<float>& table_array,
                         const Array<double>& probabilities, const SubsetsArgument& subsets,
                         Index first_draw, Index workers, Array<float>& out) {
  const Job job = create_job(kernels, subsets, first_draw, to_matrix(out).width, workers);
  const auto table = to_matrix(table_array);
  check_argument(table.width == job.subsets.row_count && probabilities.size() == table.width,
                 "table, probabilities and subsets differ in row count");
  float* const sums = get_output(out, table.height, job.draw_count);
  const py::gil_scoped_release release;
  run_subset_sums(job, table, probabilities.data(), sums);
}

std::tuple<double, double> accumulate_kernel_block(const Kernels& kernels,
                                                   const Array<double>& block_array, double offset,
                                                   const Array<double>& contrast,
                                                   Array<double>& row_sums, Array<float>& out) {
  const auto block = to_matrix(block_array);
  const Index row_count = contrast.size();
  check_argument(block.height <= block.width && block.width <= row_count &&
                     row_sums.size() == row_count,
                 "block, contrast and row_sums have incompatible shapes");
  float* const matrix = out.size() == 0 ? nullptr : get_output(out, row_count, row_count);
  double* const totals = row_sums.mutable_data();
  const py::gil_scoped_release release;
  const BlockSums sums =
      kernels.accumulate_kernel_block(block, offset, contrast.data(), totals, matrix, row_count);
  return {sums.quadratic_form, sums.squared_elements};
}

void compute_matrix_forms(const Kernels& kernels, const Array<float>& matrix_array,
                          const Array<double>& row_effects, const SubsetsArgument& subsets,
                          Index first_draw, Index workers, Array<double>& out) {
  const Job job = create_job(kernels, subsets, first_draw, out.size(), workers);
  const auto matrix = to_matrix(matrix_array);
  check_argument(matrix.height == job.subsets.row_count && matrix.width == matrix.height &&
                     row_effects.size() == matrix.height,
                 "matrix, row_effects and subsets differ in row count");
  double* const forms = out.mutable_data();
  const py::gil_scoped_release release;
  run_matrix_forms(job, matrix, row_effects.data(), forms);
}

void compute_gauss_forms(const Kernels& kernels, const SampleArgument& argument,
                         const SubsetsArgument& subsets, Index first_draw, Index workers,
                         Array<double>& out) {
  const Job job = create_job(kernels, subsets, first_draw, out.size(), workers);
  const SortedSample sample = to_sample(argument);
  check_argument(sample.row_count == job.subsets.row_count,
                 "sample and subsets differ in row count");
  double* const forms = out.mutable_data();
  const py::gil_scoped_release release;
  run_gauss_forms(job, sample, forms);
}

std::tuple<double, double, double, double> compute_gauss_sums(const Kernels& kernels,
                                                              const SampleArgument& argument,
                                                              const Array<double>& members) {
  const SortedSample sample = to_sample(argument);
  const py::gil_scoped_release release;
  const KernelSums sums = kernels.compute_gauss_sums(sample, members.data(), members.size());
  return {sums.quadratic_form, sums.total, sums.squared_row_sums, sums.squared_elements};
}

void compute_pairwise(const Kernels& kernels, const Array<double>& point_array,
                      const Array<double>& other_array, double gamma, bool lower_triangle,
                      Array<double>& out) {
  const auto points = to_matrix(point_array);
  const auto others = to_matrix(other_array);
  check_argument(points.width == others.width, "points and others differ in dimension");
  check_argument(!lower_triangle || points.height <= others.height,
                 "lower_triangle requires len(points) <= len(others)");
  double* const values = get_output(out, points.height, others.height);
  const py::gil_scoped_release release;
  kernels.compute_pairwise(points, others, gamma, lower_triangle, values);
}

void sum_kernel_by_bin(const Kernels& kernels, const Array<double>& point_array,
                       const Array<Index>& bin_array, const Array<double>& landmark_array,
                       double gamma, Array<double>& out) {
  const auto points = to_matrix(point_array);
  const auto bins = to_matrix(bin_array);
  const auto landmarks = to_matrix(landmark_array);
  check_argument(points.width == landmarks.width, "points and landmarks differ in dimension");
  check_argument(are_indices(bin_array, points.height), "bins must hold row indices of points");
  double* const sums = get_output(out, bins.height, landmarks.height);
  const py::gil_scoped_release release;
  const Workspace scratch(8 * round_up(landmarks.height, max_tile_width) * landmarks.width);
  kernels.sum_kernel_by_bin(points, bins, landmarks, gamma, scratch.get_data<double>(), sums);
}

void merge_arrays(const Kernels& /*kernels*/, const Array<double>& a, const Array<double>& b,
                  Array<double>& out) {
  check_argument(out.size() == a.size() + b.size(), "out must have len(a) + len(b) elements");
  double* const values = out.mutable_data();
  const py::gil_scoped_release release;
  merge_sorted(a.data(), a.size(), b.data(), b.size(), values);
}

Index count_array_distances(const Kernels& /*kernels*/, const Array<double>& values, double limit) {
  const py::gil_scoped_release release;
  return count_distances(values.data(), values.size(), limit);
}

Index sample_array_distances(const Kernels& /*kernels*/, const Array<double>& values, double low,
                             double high, Index step, Array<double>& out) {
  check_argument(step > 0 && step < max_size && low <= high, "step, low or high is out of range");
  double* const distances = out.mutable_data();
  const py::gil_scoped_release release;
  return sample_distances(values.data(), values.size(), low, high, step, distances, out.size());
}

} // namespace

void bind_resampling_kernels(py::class_<Kernels>& kernels) {
  using namespace py::literals;
  // An implicit conversion would write the results to a temporary copy.
  const py::arg out = "out"_a.noconvert();
  kernels
      .def("encode_bit_planes", encode_bit_planes, "probabilities"_a, "rounded"_a.noconvert(), out)
      .def("sample_masks", sample_masks, "subsets"_a, "first_draw"_a, "workers"_a, out)
      .def("compute_subset_sums", compute_subset_sums, "table"_a, "probabilities"_a, "subsets"_a,
           "first_draw"_a, "workers"_a, out)
      .def("accumulate_kernel_block", accumulate_kernel_block, "block"_a, "offset"_a, "contrast"_a,
           "row_sums"_a.noconvert(), out)
      .def("compute_matrix_forms", compute_matrix_forms, "matrix"_a, "row_effects"_a, "subsets"_a,
           "first_draw"_a, "workers"_a, out)
      .def("compute_gauss_forms", compute_gauss_forms, "sample"_a, "subsets"_a, "first_draw"_a,
           "workers"_a, out)
      .def("compute_gauss_sums", compute_gauss_sums, "sample"_a, "members"_a)
      .def("compute_pairwise", compute_pairwise, "points"_a, "others"_a, "gamma"_a,
           "lower_triangle"_a, out)
      .def("sum_kernel_by_bin", sum_kernel_by_bin, "points"_a, "bins"_a, "landmarks"_a, "gamma"_a,
           out)
      .def("merge_sorted", merge_arrays, "a"_a, "b"_a, out)
      .def("count_distances", count_array_distances, "values"_a, "limit"_a)
      .def("sample_distances", sample_array_distances, "values"_a, "low"_a, "high"_a, "step"_a,
           out);
}

} // namespace condrift
