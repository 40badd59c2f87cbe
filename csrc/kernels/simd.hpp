// Vector types of the instruction set's width, and operations that have no built-in operator.
#pragma once

#include "kernels.hpp"

#ifndef CONDRIFT_VECTOR_BYTES
#define CONDRIFT_VECTOR_BYTES 16
#endif

namespace condrift {
namespace {

constexpr int lanes = CONDRIFT_VECTOR_BYTES / sizeof(double);

template <typename T, Index Count> struct VectorTraits {
  using Type [[gnu::vector_size(sizeof(T) * Count)]] = T;
};
template <typename T, Index Count> using Vector = typename VectorTraits<T, Count>::Type;

constexpr Index float_lanes = Index{2} * lanes;
using Doubles = Vector<double, lanes>;
using Words = Vector<Word, lanes>;
using Floats = Vector<float, float_lanes>;

template <typename T> T min(T a, T b) { return b < a ? b : a; }

// Optimization barrier: stops the compiler from expanding one address into several instructions.
template <typename T> T keep_in_register(T value) {
  asm("" : "+r"(value));
  return value;
}

// Optimization barrier: stops the compiler from reloading a vector for each of its uses.
template <typename T> T keep_in_vector_register(T value) {
#ifdef __AVX2__
  asm("" : "+v"(value));
#endif
  return value;
}

template <typename T> T load(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof(T));
  return value;
}

inline Doubles load(const double* source) { return load<Doubles>(source); }

template <typename T> void store(void* destination, T value) {
  __builtin_memcpy(destination, &value, sizeof(T));
}

struct DoublesPair {
  Doubles low;
  Doubles high;
};

inline DoublesPair convert_to_doubles(Floats values) {
  const auto wide = __builtin_convertvector(values, Vector<double, float_lanes>);
#if CONDRIFT_VECTOR_BYTES == 64
  return {Doubles{wide[0], wide[1], wide[2], wide[3], wide[4], wide[5], wide[6], wide[7]},
          Doubles{wide[8], wide[9], wide[10], wide[11], wide[12], wide[13], wide[14], wide[15]}};
#elif CONDRIFT_VECTOR_BYTES == 32
  return {Doubles{wide[0], wide[1], wide[2], wide[3]}, Doubles{wide[4], wide[5], wide[6], wide[7]}};
#else
  return {Doubles{wide[0], wide[1]}, Doubles{wide[2], wide[3]}};
#endif
}

inline void add_in_place(double* sums, Doubles values) { store(sums, load(sums) + values); }

inline void add_in_place(double* sums, Floats values) {
  const DoublesPair wide = convert_to_doubles(values);
  add_in_place(sums, wide.low);
  add_in_place(sums + lanes, wide.high);
}

inline double sum_lanes(Doubles values) {
  double sum = values[0];
  for (int lane = 1; lane < lanes; ++lane) {
    sum += values[lane];
  }
  return sum;
}

// Replaces each t >= 0 by exp(-t), within 2 ulp. The result is 0 for t >= 80, so that its square
// does not underflow. `Count` vectors are interleaved to hide the latency of Horner's scheme.
template <Index Count> [[gnu::always_inline]] inline void apply_negative_exp(Doubles (&t)[Count]) {
  constexpr double rounding_bias = 0x1.8p52; // adding it leaves the nearest integer in the low bits
  constexpr double log2_e = 1.4426950408889634;
  constexpr double ln2_high = 0x1.62e42fee00000p-1;
  constexpr double ln2_low = 0x1.a39ef35793c76p-33;
  double coefficient = 1.0 / 479001600; // 1 / 12!
  Doubles biased[Count];
  Doubles remainder[Count];
  Doubles series[Count];
  for (Index index = 0; index < Count; ++index) {
    biased[index] = rounding_bias - t[index] * log2_e;
    const Doubles exponent = biased[index] - rounding_bias;
    remainder[index] = (-t[index] - exponent * ln2_high) - exponent * ln2_low;
    series[index] = Doubles{} + coefficient;
  }
#pragma GCC unroll 12
  for (int degree = 12; degree > 0; --degree) {
    coefficient *= degree;
    for (Index index = 0; index < Count; ++index) {
      series[index] = series[index] * remainder[index] + coefficient;
    }
  }
  for (Index index = 0; index < Count; ++index) {
    const Words bits = load<Words>(series + index) + (load<Words>(biased + index) << 52);
    t[index] = t[index] < 80 ? load<Doubles>(&bits) : Doubles{};
  }
}

// Replaces each of `count` values v by exp(-gamma v).
inline void apply_negative_exp(double gamma, double* values, Index count) {
  constexpr Index vector_count = 8;
  constexpr Index step = vector_count * lanes;
  double tail[step] = {};
  const Index tail_start = count / step * step;
  __builtin_memcpy(tail, values + tail_start, (count - tail_start) * sizeof(double));
  for (Index start = 0; start < count; start += step) {
    double* const chunk = start < tail_start ? values + start : tail;
    Doubles t[vector_count];
    for (Index index = 0; index < vector_count; ++index) {
      t[index] = gamma * load(chunk + index * lanes);
    }
    apply_negative_exp(t);
    for (Index index = 0; index < vector_count; ++index) {
      store(chunk + index * lanes, t[index]);
    }
  }
  __builtin_memcpy(values + tail_start, tail, (count - tail_start) * sizeof(double));
}

} // namespace
} // namespace condrift
