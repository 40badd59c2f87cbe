#include "boxes.hpp"

#include <algorithm>

namespace condrift {
namespace {

struct Range {
  Index begin;
  Index end;
  double improvement;
};

// The range of ranks with the largest penalized total, by Kadane's maximum subarray algorithm.
// Overwrites `totals` with its cumulative sums.
Range find_best_range(double* totals, Index count, double penalty, Index begin, Index end) {
  const auto get_start_cost = [&](Index rank) {
    return rank == 0 ? 0 : totals[rank - 1] + penalty;
  };
  const auto get_end_gain = [&](Index rank) {
    return (rank == 0 ? 0 : totals[rank - 1]) - (rank == count ? 0 : penalty);
  };
  Index best_end = 0;
  double best_value = -penalty;
  double min_cost = 0;
  double sum = 0;
  for (Index rank = 1; rank <= count; ++rank) {
    totals[rank - 1] = sum += totals[rank - 1];
    min_cost = std::min(min_cost, sum + penalty);
    if (const double value = get_end_gain(rank) - min_cost; value > best_value) {
      best_value = value;
      best_end = rank;
    }
  }
  Index best_begin = 0;
  for (Index rank = 1; rank <= best_end; ++rank) {
    if (get_start_cost(rank) < get_start_cost(best_begin)) {
      best_begin = rank;
    }
  }
  return {best_begin, best_end, best_value - get_end_gain(end) + get_start_cost(begin)};
}

} // namespace

Index optimize_box(Matrix<const Index> ranks, const double* gains, const BoxSettings& settings,
                   double* scratch, Index* box) {
  const Index row_count = ranks.width;
  Index* const lower = box;
  Index* const upper = box + ranks.height;
  double* const totals = scratch;
  auto* const violation_counts = reinterpret_cast<Index*>(scratch + row_count);
  const auto count_violation = [&](Index feature, Index row) {
    const Index rank = ranks.data[feature * row_count + row];
    return static_cast<Index>(
        static_cast<Word>(rank - lower[feature]) >=
        static_cast<Word>(std::max<Index>(upper[feature] - lower[feature], 0)));
  };
  const auto add_violations = [&](Index feature, Index sign) {
    for (Index row = 0; row < row_count; ++row) {
      violation_counts[row] += sign * count_violation(feature, row);
    }
  };
  std::fill_n(violation_counts, row_count, 0);
  for (Index feature = 0; feature < ranks.height; ++feature) {
    add_violations(feature, 1);
  }
  for (Index move = 0; move < settings.max_moves; ++move) {
    Range best = {};
    Index best_feature = -1;
    for (Index feature = 0; feature < ranks.height; ++feature) {
      std::fill_n(totals, row_count, 0.0);
      for (Index row = 0; row < row_count; ++row) {
        const bool is_inside_others = violation_counts[row] == count_violation(feature, row);
        totals[ranks.data[feature * row_count + row]] +=
            static_cast<double>(is_inside_others) * gains[row];
      }
      const Range range =
          find_best_range(totals, row_count, settings.face_penalty, lower[feature], upper[feature]);
      if (range.improvement >= settings.min_improvement &&
          (best_feature < 0 || range.improvement > best.improvement)) {
        best = range;
        best_feature = feature;
      }
    }
    if (best_feature < 0) {
      return move;
    }
    add_violations(best_feature, -1);
    lower[best_feature] = best.begin;
    upper[best_feature] = best.end;
    add_violations(best_feature, 1);
  }
  return settings.max_moves;
}

} // namespace condrift
