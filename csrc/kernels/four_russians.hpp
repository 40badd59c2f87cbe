// The method of Four Russians: for each mask, the sum of the table rows that it selects.
//
// The 16 subset sums of each group of four rows are computed once. A draw then costs one lookup and
// one addition per group and column. Both implementations define `Float32Accumulator`,
// `Float64Accumulator`, `accumulate_chunk` and `compute_subset_sums`.
#pragma once

#include "kernels/chunk.hpp"

#if CONDRIFT_VECTOR_BYTES == 64
#include "kernels/register_lookup.hpp"
#else
#include "kernels/memory_lookup.hpp"
#include "kernels/memory_subset_sums.hpp"
#endif
