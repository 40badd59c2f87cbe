// Runs every kernel on random valid and invalid inputs without Python, for use with sanitizers.
// On valid inputs, results must not depend on the thread count or the instruction set.
#include "boxes.hpp"
#include "columns.hpp"
#include "derived_columns.hpp"
#include "distances.hpp"
#include "huber.hpp"
#include "kernels.hpp"
#include "merge.hpp"
#include "nested_models.hpp"
#include "parallel.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

namespace condrift {

extern const Kernels emulated_avx512; // the 64-byte kernels, compiled for the baseline

namespace {

struct TestCase {
  std::vector<double> values;
  std::vector<double> members;
  std::vector<Word> planes;
  std::vector<Index> order;
  Subsets subsets = {};
  SortedSample sample = {};
  Index draw_count = 0;
  bool invalid = false; // `values` is unsorted and contains NaN and infinity

  explicit TestCase(Word seed) {
    std::mt19937_64 generator(seed);
    const auto draw_index = [&](Word limit) { return static_cast<Index>(generator() % limit); };
    const auto draw_fraction = [&] { return static_cast<double>(draw_index(1001)) / 1000; };
    const Index row_count = 1 + draw_index(seed % 16 == 0 ? 12000 : 300);
    std::student_t_distribution<double> student(seed % 3 == 0 ? 1 : 30);
    values.resize(row_count);
    for (double& value : values) {
      value = seed % 5 == 0 ? std::round(student(generator)) : student(generator);
    }
    members.assign(values.begin(), values.begin() + draw_index(row_count + 1));
    invalid = seed % 7 == 1;
    if (invalid) {
      values[draw_index(row_count)] = std::nan("");
      values[draw_index(row_count)] = HUGE_VAL;
    } else {
      std::sort(values.begin(), values.end());
      std::sort(members.begin(), members.end());
    }
    const bool shared_planes = draw_index(2) == 0;
    const Index digit_count = draw_index(6);
    planes.resize((shared_planes ? 1 : row_count / word_bits + 1) * digit_count);
    std::generate(planes.begin(), planes.end(), [&] { return generator(); });
    order.resize(row_count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), generator);
    const Index max_size = draw_index(4) == 0 ? row_count / 600 : row_count;
    const Index size = draw_index(3) == 0 ? -1 : draw_index(max_size + 1);
    const Index* const permutation = draw_index(3) == 0 ? order.data() : nullptr;
    subsets = {seed, row_count, size, planes.data(), digit_count, shared_planes, permutation};
    sample = {values.data(),
              row_count,
              std::exp(6 * draw_fraction() - 4),
              min_box_width + 1.5 * draw_fraction(),
              max_cutoff_radius * draw_fraction(),
              draw_fraction()};
    draw_count = row_count > 3000 ? 400 : draw_index(40);
  }
};

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

using Results = std::vector<double>;

template <typename T> void append_values(Results& results, const std::vector<T>& values) {
  results.insert(results.end(), values.begin(), values.end());
}

void run_draw_kernels(const TestCase& test, const Kernels& kernels, Index workers,
                      Results& results) {
  const Index row_count = test.sample.row_count;
  const Job job = {kernels, test.subsets, 5, test.draw_count, workers};
  std::vector<Word> masks(test.draw_count * count_words(row_count));
  run_mask_sampling(job, masks.data());
  append_values(results, masks);

  std::vector<double> forms(test.draw_count);
  run_gauss_forms(job, test.sample, forms.data());
  append_values(results, forms);

  const Index column_count = row_count > 300 ? 11 : row_count;
  std::vector<float> table(column_count * row_count);
  std::generate(table.begin(), table.end(), [index = 0]() mutable { return index++ % 17 - 8; });
  const std::vector<double> probabilities(row_count, 0.25);
  std::vector<float> sums(column_count * test.draw_count);
  run_subset_sums(job, {table.data(), column_count, row_count}, probabilities.data(), sums.data());
  append_values(results, sums);
  if (column_count == row_count) {
    run_matrix_forms(job, {table.data(), row_count, row_count}, probabilities.data(), forms.data());
    append_values(results, forms);
  }

  std::vector<double> rounded(row_count);
  std::vector<Word> planes(count_words(row_count) * 12);
  kernels.encode_bit_planes(test.values.data(), row_count, 12, rounded.data(), planes.data());
  append_values(results, rounded);
  append_values(results, planes);
}

void run_univariate_kernels(const TestCase& test, const Kernels& kernels, Results& results) {
  const double* const values = test.values.data();
  const Index row_count = test.sample.row_count;
  const auto member_count = static_cast<Index>(test.members.size());
  const KernelSums sums =
      kernels.compute_gauss_sums(test.sample, test.members.data(), member_count);
  results.insert(results.end(),
                 {sums.quadratic_form, sums.total, sums.squared_row_sums, sums.squared_elements});

  std::vector<double> out(row_count + member_count);
  merge_sorted(values, row_count, test.members.data(), member_count, out.data());
  append_values(results, out);
  results.push_back(static_cast<double>(count_distances(values, row_count, 1)));
  sample_distances(values, row_count, 0.1, 1, 3, out.data(), row_count + member_count);
  append_values(results, out);
}

void run_matrix_kernels(const TestCase& test, const Kernels& kernels, Results& results) {
  const double* const values = test.values.data();
  const Index row_count = test.sample.row_count;
  const Index width = row_count / 3;
  const Index height = std::min<Index>(width, 5);
  const bool lower_triangle = row_count % 3 == 0;
  std::vector<double> block(height * width);
  kernels.compute_pairwise({values, height, 3}, {values, width, 3}, row_count % 2 == 0 ? 0.7 : 0,
                           lower_triangle, block.data());
  if (!lower_triangle) {
    append_values(results, block);
  }

  const Index bin_size = row_count / 3;
  const Index landmark_count = std::min<Index>(row_count / 2, 45);
  std::vector<double> scratch(round_up(landmark_count, max_tile_width));
  std::vector<double> bin_sums(3 * landmark_count);
  bin_sums.reserve(1);
  kernels.sum_kernel_by_bin({values, row_count, 1}, {test.order.data(), 3, bin_size},
                            {values, landmark_count, 1}, 0.7, scratch.data(), bin_sums.data());
  append_values(results, bin_sums);

  std::vector<double> row_sums(width);
  std::vector<float> matrix(row_count > 300 ? 0 : width * width);
  const BlockSums sums =
      kernels.accumulate_kernel_block({block.data(), height, width}, 0.5, values, row_sums.data(),
                                      matrix.empty() ? nullptr : matrix.data(), width);
  results.insert(results.end(), {sums.quadratic_form, sums.squared_elements});
  append_values(results, row_sums);
  append_values(results, matrix);
}

// A matrix of `height` rows, filled cyclically with the test's values mapped to [-1, 1].
template <typename Real> std::vector<Real> build_matrix(const TestCase& test, Index height) {
  std::vector<Real> matrix(height * test.sample.row_count);
  for (std::size_t index = 0; index < matrix.size(); ++index) {
    matrix[index] = static_cast<Real>(std::sin(test.values[index % test.values.size()] +
                                               0.37 * static_cast<double>(index * index % 101)));
  }
  return matrix;
}

template <typename Real>
void run_product_kernels(const TestCase& test, const ProductKernels<Real>& kernels,
                         Results& results) {
  const Index width = test.sample.row_count;
  const Index height = test.draw_count % 19;
  const Index other_height = width % 7;
  const auto left = build_matrix<Real>(test, height);
  const auto right = build_matrix<Real>(test, other_height);
  const auto weights = build_matrix<Real>(test, 1);
  std::vector<Real> products(height * other_height);
  products.reserve(1); // as in NumPy, an empty array has a non-null address
  kernels.compute_inner_products({left.data(), height, width}, {right.data(), other_height, width},
                                 weights.data(), products.data());
  append_values(results, products);
  std::fill(products.begin(), products.end(), 0.5);
  std::vector<Real> out(left.size());
  std::vector<CacheLine> scratch((max_panel_bytes * other_height + 8 * height) / sizeof(CacheLine) +
                                 1);
  kernels.multiply_matrices({products.data(), height, other_height},
                            {right.data(), other_height, width}, scratch.data(), out.data());
  append_values(results, out);
}

void run_regression_kernels(const TestCase& test, const Kernels& kernels, Results& results) {
  const RegressionKernels& regression = kernels.regression;
  const Index width = test.sample.row_count;
  const Index height = 3 + test.draw_count % 35;
  auto columns = build_matrix<double>(test, height);
  std::transform(columns.begin(), columns.end(), columns.begin(),
                 [&](double value) { return value / std::sqrt(height * width); });
  const Matrix<const double> design = {columns.data(), height, width};
  std::vector<double> gram(height * height);
  std::vector<double> inverse(height * height);
  std::vector<double> scratch(height * get_cholesky_stride(height) + width);
  const double ridge = 1;
  regression.float64.compute_inner_products(design, design, nullptr, gram.data());
  regression.invert_cholesky_factor({gram.data(), height, height}, &ridge, 0, scratch.data(),
                                    inverse.data());
  append_values(results, inverse);

  std::vector<double> coefficients(height);
  std::vector<double> fitted(width);
  std::vector<double> residuals(width);
  iterate_huber(kernels, design, test.values.data(), nullptr, {1, 0.1, 2, 0, 3}, scratch.data(),
                coefficients.data(), fitted.data(), residuals.data());
  append_values(results, fitted);

  const Matrix<const double> pair = {columns.data(), 2, width};
  std::vector<double> nested_scratch(count_nested_scratch(2, height, width));
  std::vector<double> nested_fit(8 + 2 * width);
  fit_nested_models(regression, design, pair, pair, 1, nested_scratch.data(),
                    {nested_fit.data(), nested_fit.data() + 4, nested_fit.data() + 8});
  append_values(results, nested_fit);

  const auto candidates = build_matrix<float>(test, height);
  const std::vector<float> weights(width, 1);
  std::vector<float> probes(columns.begin(), columns.end());
  std::vector<float> basis(probes.begin() + 2 * width, probes.end());
  std::vector<float> float_scratch(height * height);
  std::vector<float> sums(3 * height);
  regression.compute_candidate_sums({candidates.data(), height, width},
                                    {probes.data(), height, width}, weights.data(), 3,
                                    float_scratch.data(), {sums.data(), height, 3});
  regression.project_out_column({candidates.data(), height, width}, weights.data(),
                                {basis.data(), height - 2, width}, {probes.data(), height, width},
                                float_scratch.data(), {sums.data(), height, 3});
  append_values(results, sums);
  const double floors[] = {1, 2};
  const float combination[] = {1, 0.5};

  sum_nested_grams(regression, {probes.data(), height, width}, {probes.data(), 2, width}, floors, 2,
                   10, nested_scratch.data(), nested_fit.data());
  results.push_back(nested_fit[0]);
  std::vector<float> statistics(2 * height);
  std::vector<float> scores(height);
  regression.score_candidates({sums.data(), height, 3}, {probes.data(), 2, width}, nullptr,
                              {1, floors, {combination, 1, 2}}, statistics.data(), scores.data());
  append_values(results, scores);

  const Index indices[] = {0, 1, 1, 0};
  const float gains[] = {0.5, 1, 200, 2};
  const Matrix<const float> rows = {candidates.data(), 2, width};
  const MixtureSums mixture_sums = {{candidates.data(), 3, width}, rows, rows};
  const Mixtures mixtures = {indices, indices, indices, gains, gains, 0.1F, 4, 2};
  std::vector<CacheLine> lines(4 * count_scratch_floats(mixture_sums, mixtures) /
                               sizeof(CacheLine));
  std::vector<float> log_mixtures(2 * width);
  regression.compute_log_mixtures(mixture_sums, mixtures, reinterpret_cast<float*>(lines.data()),
                                  log_mixtures.data());
  append_values(results, log_mixtures);
}

void run_column_kernels(const TestCase& test, Results& results) {
  const Index width = test.sample.row_count;
  const Matrix<const double> values = {test.values.data(), 1, width};
  const Matrix<const Index> order = {test.order.data(), 1, width};
  const double encoding[] = {0, 1, 2, 0, 0, 0.5, 0.5, 1};
  std::vector<double> out(2 * width);
  standardize_features(values, {encoding, 2, 4}, 1, out.data());
  const std::vector<float> columns(out.begin(), out.end());
  std::vector<Word> items(2 * width);
  std::vector<Index> ranks(2 * width);
  argsort_columns({columns.data(), 2, width}, order.data, 1e-3, items.data(), ranks.data());
  append_values(results, ranks);
  std::vector<double> squares(4);
  sum_squared_windows({columns.data(), 2, width}, order, 1 + test.draw_count, squares.data());
  sum_squared_groups(values, order, width, out.data(), squares.data() + 2);
  append_values(results, squares);
  std::vector<Index> box = {0, width / 2, width, test.draw_count % width};
  optimize_box({ranks.data(), 2, width}, values.data, {1, 0.5, 8}, out.data(), box.data());
  append_values(results, box);

  std::vector<double> summary(24);
  summarize_features(values, 21, summary.data());
  append_values(results, summary);
  const Matrix<const float> features = {columns.data(), 2, width};
  const float knots[] = {-1, 1};
  const Index indices[] = {1, 0};
  std::vector<float> terms(7 * width);
  build_candidate_terms(features, {knots, 1, 2}, features, terms.data());
  append_values(results, terms);
  std::vector<float> indicators(8 * width);
  build_subgroup_indicators(features, {{knots, 2, 1}, indices, 2, indices, 1}, indicators.data());
  append_values(results, indicators);
}

Results run_kernels(const TestCase& test, const Kernels& kernels, Index workers) {
  Results results;
  run_draw_kernels(test, kernels, workers, results);
  run_univariate_kernels(test, kernels, results);
  run_matrix_kernels(test, kernels, results);
  run_product_kernels(test, kernels.regression.float32, results);
  run_product_kernels(test, kernels.regression.float64, results);
  run_regression_kernels(test, kernels, results);
  run_column_kernels(test, results);
  return results;
}

bool check_case(Word seed, const Kernels& kernels) {
  const TestCase test(seed);
  const Results serial = run_kernels(test, kernels, 1);
  Results parallel;
  std::thread second_caller([&] { parallel = run_kernels(test, kernels, 3); });
  const Results expected = run_kernels(test, *find_kernels("baseline"), 2);
  second_caller.join();
  const auto is_close = [&](double a, double b) {
    return std::abs(a - b) <= 1e-5 * (std::abs(a) + static_cast<double>(test.sample.row_count));
  };
  return test.invalid || (serial == parallel &&
                          std::equal(serial.begin(), serial.end(), expected.begin(), is_close));
}

} // namespace
} // namespace condrift

// Usage: fuzz_kernels [CASE_COUNT]
int main(int argc, char** argv) {
  using namespace condrift;
  const Word case_count = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 100;
  for (const Kernels* kernels : {find_kernels("avx2"), find_kernels("avx512"), &emulated_avx512}) {
    if (kernels == nullptr) {
      continue;
    }
    for (Word seed = 0; seed < case_count; ++seed) {
      if (!check_case(seed, *kernels)) {
        std::printf("%s: results differ for seed %llu\n", kernels->name,
                    static_cast<unsigned long long>(seed));
        return EXIT_FAILURE;
      }
    }
    std::printf("%s: all cases agree with baseline\n", kernels->name);
  }
  return EXIT_SUCCESS;
}
