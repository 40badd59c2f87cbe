// Linear-time passes over sorted values, used to select a quantile of their pairwise distances.
#pragma once

#include "kernels.hpp"

namespace condrift {

// The number of pairs whose distance is at most `limit`.
Index count_distances(const double* values, Index row_count, double limit);

// Writes every `step`-th distance in (low, high], at most `capacity` of them. Returns their count.
Index sample_distances(const double* values, Index row_count, double low, double high, Index step,
                       double* out, Index capacity);

} // namespace condrift
