// Coordinate ascent on the faces of an axis-parallel box.
#pragma once

#include "kernels.hpp"

namespace condrift {

struct BoxSettings {
  double face_penalty;
  double min_improvement;
  Index max_moves;
};

// `box` is [lower or upper][feature]. `scratch` holds two doubles per row. Returns the move count.
Index optimize_box(Matrix<const Index> ranks, const double* gains, const BoxSettings&,
                   double* scratch, Index* box);

} // namespace condrift
