// Run-time selection of the instruction set.
#include "kernels.hpp"

#include <string_view>

namespace condrift {

extern const Kernels baseline;
#ifdef CONDRIFT_X86_64
extern const Kernels avx2;
extern const Kernels avx512;
#endif

const Kernels* find_kernels(const char* name) {
  const std::string_view requested = name;
#ifdef CONDRIFT_X86_64
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  // Never the default: these kernels have not been run or timed on a processor with AVX-512.
  if (requested == avx512.name && has_avx512) {
    return &avx512;
  }
  if ((requested.empty() || requested == avx2.name) && has_avx2) {
    return &avx2;
  }
#endif
  return requested.empty() || requested == baseline.name ? &baseline : nullptr;
}

} // namespace condrift
