// Splits a range of draws into tiles and distributes them over threads.
//
// Each draw is computed by one thread, with a summation order that does not depend on its tile.
// Results are therefore bit-identical for any number of workers.
#pragma once

#include "kernels.hpp"

namespace condrift {

struct Job {
  const Kernels& kernels;
  Subsets subsets;
  Index first_draw;
  Index draw_count;
  Index workers;
};

void run_subset_sums(const Job& job, Matrix<const float> table, const double* probabilities,
                     float* out);
void run_matrix_forms(const Job& job, Matrix<const float> matrix, const double* row_effects,
                      double* out);
void run_gauss_forms(const Job& job, const SortedSample& sample, double* out);

// For tests only: the masks as [draw][word].
void run_mask_sampling(const Job& job, Word* out);

} // namespace condrift
