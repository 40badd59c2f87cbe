// The Python module condrift._core.
#include "bindings/arrays.hpp"
#include "workspace.hpp"

#include <string>

namespace condrift {
namespace {

const Kernels* get_kernels(const std::string& instructions) {
  const Kernels* const kernels = find_kernels(instructions.c_str());
  if (kernels == nullptr) {
    throw py::value_error("instruction set '" + instructions +
                          "' is unknown or not supported by this processor");
  }
  return kernels;
}

} // namespace
} // namespace condrift

// The only mutable state is each thread's own workspace, so the module needs no GIL.
PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) {
  using namespace condrift;
  py::class_<Kernels> kernels(module, "Kernels");
  kernels.def_readonly("instructions", &Kernels::name);
  bind_resampling_kernels(kernels);
  bind_column_kernels(kernels);
  bind_linear_algebra_kernels(kernels);
  bind_regression_kernels(kernels);
  module.def("get_kernels", get_kernels, py::arg("instructions"),
             py::return_value_policy::reference);
  module.def("get_allocation_count", get_allocation_count);
}
