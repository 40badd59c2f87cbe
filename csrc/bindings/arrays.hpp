// Conversion of NumPy arrays. Bindings check what memory safety requires; Python validates input.
#pragma once

#include "kernels.hpp"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

namespace condrift {

namespace py = pybind11;

template <typename T> using Array = py::array_t<T, py::array::c_style>;

inline void check_argument(bool condition, const char* message) {
  if (!condition) {
    throw py::value_error(message);
  }
}

template <typename T> Matrix<const T> to_matrix(const Array<T>& array) {
  check_argument(array.ndim() == 2, "expected an array with ndim == 2");
  return {array.data(), array.shape(0), array.shape(1)};
}

template <typename T> T* get_output(Array<T>& array, Index height, Index width) {
  const auto matrix = to_matrix(array);
  check_argument(matrix.height == height && matrix.width == width, "out has the wrong shape");
  return array.mutable_data();
}

inline bool are_indices(const Array<Index>& values, Index end) {
  Word sign_bits = 0; // without an early exit, the loop vectorizes
  std::for_each(values.data(), values.data() + values.size(),
                [&](Word value) { sign_bits |= value | (end - 1 - value); });
  return sign_bits >> 63 == 0;
}

// Handing the GIL to another thread and back takes about as long as this many multiplications.
constexpr Index min_work_without_gil = 200000;

// Releases the GIL for the lifetime of the result if `work` justifies it.
inline std::optional<py::gil_scoped_release> release_gil(Index work) {
  if (work < min_work_without_gil) {
    return std::nullopt;
  }
  return std::optional<py::gil_scoped_release>(std::in_place);
}

template <typename T> Matrix<T> to_mutable_matrix(Array<T>& array) {
  const auto matrix = to_matrix(array);
  return {array.mutable_data(), matrix.height, matrix.width};
}

void bind_resampling_kernels(py::class_<Kernels>& kernels);
void bind_column_kernels(py::class_<Kernels>& kernels);
void bind_linear_algebra_kernels(py::class_<Kernels>& kernels);
void bind_regression_kernels(py::class_<Kernels>& kernels);

} // namespace condrift
