cmake_minimum_required(VERSION 3.20)
project(condrift LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Vector arguments never cross translation units, so the ABI warning does not apply.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=fast -fno-trapping-math)
include_directories(.)
find_package(Threads REQUIRED)

add_library(core STATIC boxes.cpp columns.cpp derived_columns.cpp dispatch.cpp distances.cpp
                        huber.cpp merge.cpp nested_models.cpp parallel.cpp workspace.cpp)
target_link_libraries(core PUBLIC Threads::Threads)

function(add_instruction_set name vector_bytes)
  add_library(${name} OBJECT kernels/compile.cpp)
  target_compile_definitions(${name} PRIVATE CONDRIFT_ISA=${name} CONDRIFT_VECTOR_BYTES=${vector_bytes})
  target_compile_options(${name} PRIVATE ${ARGN})
  # GCC otherwise defers the lookups' additions and spills registers.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  target_sources(core PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

add_instruction_set(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm")
  add_instruction_set(avx2 32 -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  add_instruction_set(avx512 64 -mavx512f -mavx512dq -mavx512vl -mfma -mbmi -mbmi2 -mpopcnt)
  target_compile_definitions(core PRIVATE CONDRIFT_X86_64)
endif()

if(CONDRIFT_FUZZ)
  add_instruction_set(emulated_avx512 64)
  add_executable(fuzz_kernels tests/fuzz_kernels.cpp)
  target_link_libraries(fuzz_kernels PRIVATE core)
else()
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 3 CONFIG REQUIRED)
  # No link-time optimization: it could inline AVX2 code into the baseline path.
  pybind11_add_module(_core NO_EXTRAS bindings/columns.cpp bindings/linear_algebra.cpp
                      bindings/module.cpp bindings/regression.cpp bindings/resampling.cpp)
  target_link_libraries(_core PRIVATE core)
  install(TARGETS _core DESTINATION condrift)
endif()
