// The kernels that each instruction set provides, and their argument types.
// The protocols in src/condrift/_engines/ specify what each kernel computes.
#pragma once

#include <cstdint>

namespace condrift {

using Index = std::int64_t;
using Word = std::uint64_t;

constexpr Index word_bits = 64;

static inline Index count_words(Index row_count) { return (row_count + word_bits - 1) / word_bits; }

static inline Index round_up(Index value, Index multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A sequence of random subsets of the rows. Each subset depends only on `seed` and its draw index.
struct Subsets {
  Word seed;
  Index row_count;
  Index size;         // exact size of each subset; negative for independent Bernoulli draws
  const Word* planes; // [word][digit]: bit planes of the probabilities, least significant first
  Index digit_count;
  bool shared_planes; // the planes of one word apply to every word
  const Index* order; // null, or the source row of each output position
};

constexpr Index block_draws = 8;
constexpr Index tile_alignment = 16; // buffers are sized for a multiple of this many draws

// Subsets as bit masks with layout [block][word][draw], so that a cache line holds one word of
// `block_draws` draws. Blocks are `stride` words apart. Blocks are readable up to the next multiple
// of `tile_alignment` draws.
struct Masks {
  Word* words;
  Index stride;
  Index draw_count;
  bool sparse; // most words are zero
};

// The first word of a draw's mask. Consecutive words are `block_draws` apart.
static inline Word* get_mask(const Masks& masks, Index draw) {
  return masks.words + draw / block_draws * masks.stride + draw % block_draws;
}

// Sorted values under a Gaussian kernel. `box_width` and `cutoff_radius` are in bandwidths.
struct SortedSample {
  const double* values;
  Index row_count;
  double bandwidth;
  double box_width;
  double cutoff_radius; // pairs at a larger distance may be omitted
  double centering;     // the contrast of a subset with indicator s is s - centering
};

// Sums of a kernel matrix K over all ordered pairs, including the diagonal.
struct KernelSums {
  double quadratic_form; // c'Kc for the contrast c
  double total;
  double squared_row_sums;
  double squared_elements;
};

// One block's contribution to two of the `KernelSums`, excluding the diagonal.
struct BlockSums {
  double quadratic_form;
  double squared_elements;
};

// Row-major.
template <typename T> struct Matrix {
  T* data;
  Index height;
  Index width;
};

constexpr Index panel_width = 8;     // table columns per lookup
constexpr Index max_band_panels = 6; // panels that `compute_subset_sums` processes per pass
constexpr Index max_tile_width = 32; // points per tile of pairwise distances
constexpr double min_box_width = 0.1;
constexpr double max_float64_box_width = 1.1; // above it, interpolation error exceeds float32's
constexpr double max_cutoff_radius = 8.5;

// Capacity of the ring buffer that holds all boxes within `cutoff_radius` of the current box.
static inline Index get_ring_size(const SortedSample& sample) {
  return static_cast<Index>(sample.cutoff_radius / sample.box_width) + 4;
}

constexpr Index max_panel_bytes = 192; // per row of the right operand of `multiply_matrices`
constexpr Index cholesky_block = 16;   // columns that are eliminated together

static inline Index get_cholesky_stride(Index size) {
  return round_up(size, cholesky_block) + cholesky_block;
}

template <typename Real> struct ProductKernels {
  // `weights` may be null.
  void (*compute_inner_products)(Matrix<const Real> left, Matrix<const Real> right,
                                 const Real* weights, Real* out);
  // `scratch` holds `max_panel_bytes` per row of `right`, and one Index per row of `left`. It is
  // unused if `left` has one row.
  void (*multiply_matrices)(Matrix<const Real> left, Matrix<const Real> right, void* scratch,
                            Real* out);
};

// How the products of candidates with several responses become one score per candidate.
struct ScoreRule {
  double expected_squares; // of a response with dispersion 1
  const double* min_dispersions;
  Matrix<const float> combinations;
};

// The inputs of `compute_log_mixtures`, each with one column per draw.
struct MixtureSums {
  Matrix<const float> whitened;
  Matrix<const float> singles;
  Matrix<const float> variances;
};

// The alternatives are blocks of rows of `whitened`, then the rows of `singles`.
struct Mixtures {
  const Index* block_indices; // per row of `whitened`; the next four arrays are per alternative
  const Index* variance_indices;
  const Index* group_indices;
  const float* gains;
  const float* log_weights;
  float min_variance;
  Index alternative_count;
  Index group_count;
};

constexpr Index mixture_draws = 32; // per tile

static inline Index count_scratch_floats(const MixtureSums& sums, const Mixtures& mixtures) {
  return mixture_draws *
         (sums.whitened.height + 2 * (mixtures.alternative_count + sums.variances.height) +
          3 * mixtures.group_count);
}

struct RegressionKernels {
  ProductKernels<float> float32;
  ProductKernels<double> float64;
  // `scratch` holds `get_cholesky_stride` doubles per row. A `ridge_stride` of 0 repeats one value.
  bool (*invert_cholesky_factor)(Matrix<const double>, const double* ridge, Index ridge_stride,
                                 double* scratch, double* out);
  // `scratch` holds one float per pair of candidate and probe.
  void (*compute_candidate_sums)(Matrix<const float> candidates, Matrix<const float> probes,
                                 const float* weights, float norm_factor, float* scratch,
                                 Matrix<float> sums);
  // `scratch` holds one float per candidate and one per probe.
  void (*project_out_column)(Matrix<const float> candidates, const float* weights,
                             Matrix<float> basis, Matrix<float> probes, float* scratch,
                             Matrix<float> sums);
  // `inflations` may be null.
  void (*score_candidates)(Matrix<const float> sums, Matrix<const float> responses,
                           const float* inflations, const ScoreRule&, float* statistics,
                           float* scores);
  void (*compute_log_mixtures)(const MixtureSums&, const Mixtures&, float* scratch, float* out);
};

// Per draw of the padded tile, `scratch` holds `max_band_panels` panels of floats for
// `compute_subset_sums`, one panel of doubles for `compute_matrix_forms`, and `get_ring_size` + 2
// panels of doubles for `compute_gauss_forms`.
struct Kernels {
  const char* name;
  void (*encode_bit_planes)(const double* probabilities, Index row_count, Index digit_count,
                            double* rounded, Word* planes);
  void (*sample_masks)(const Subsets&, Index first_draw, const Masks&, Word* scratch);
  void (*compute_subset_sums)(Matrix<const float> table, const double* probabilities, const Masks&,
                              float* scratch, float* out, Index out_stride);
  BlockSums (*accumulate_kernel_block)(Matrix<const double>, double offset, const double* contrast,
                                       double* row_sums, float* out, Index out_stride);
  void (*compute_matrix_forms)(Matrix<const float>, const double* row_effects, const Masks&,
                               double* scratch, double* out);
  void (*compute_gauss_forms)(const SortedSample&, const Masks&, double* scratch, double* out);
  KernelSums (*compute_gauss_sums)(const SortedSample&, const double* members, Index member_count);
  void (*compute_pairwise)(Matrix<const double> points, Matrix<const double> others, double gamma,
                           bool lower_triangle, double* out);
  // `scratch` holds the landmarks, padded to a multiple of `max_tile_width` rows.
  void (*sum_kernel_by_bin)(Matrix<const double> points, Matrix<const Index> bins,
                            Matrix<const double> landmarks, double gamma, double* scratch,
                            double* out);
  RegressionKernels regression;
};

// The kernels of the instruction set `name`, or the default ones for "". Returns null if `name` is
// unknown or the processor does not support it.
const Kernels* find_kernels(const char* name);

} // namespace condrift
