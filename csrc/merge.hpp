// Merge of two sorted arrays.
#pragma once

#include "kernels.hpp"

namespace condrift {

void merge_sorted(const double* a, Index a_size, const double* b, Index b_size, double* out);

} // namespace condrift
