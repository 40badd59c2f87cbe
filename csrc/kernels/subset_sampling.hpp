// Random subsets as bit masks, 64 rows per word.
#pragma once

#include "kernels/simd.hpp"

namespace condrift {
namespace {

constexpr Word golden_gamma = 0x9e3779b97f4a7c15; // the increment of SplitMix64

inline Word multiply_high(Word a, Word b) {
  return static_cast<Word>(static_cast<__uint128_t>(a) * b >> 64);
}

// The finalizer of SplitMix64.
inline Word mix_bits(Word x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Wang Yi's wyrand. Its state is a counter, so successive outputs have no data dependency.
inline Word generate_word(Word& state) {
  state += 0xa0761d6478bd642f;
  const __uint128_t product = static_cast<__uint128_t>(state) * (state ^ 0xe7037ed1a0b428db);
  return static_cast<Word>(product >> 64) ^ static_cast<Word>(product);
}

inline Words rotate_left_24(Words x) {
  if constexpr (sizeof(Words) == 32) { // AVX2 has no rotation; this compiles to one byte shuffle
    using Bytes = Vector<std::uint8_t, sizeof(Words)>;
    const auto bytes = load<Bytes>(&x);
    Bytes rotated = {};
#pragma GCC unroll 32
    for (int index = 0; index < 32; ++index) {
      rotated[index] = bytes[index / 8 * 8 + (index + 5) % 8];
    }
    return load<Words>(&rotated);
  }
  return x << 24 | x >> 40;
}

// Doty-Humphrey's SFC64, one stream per lane. It vectorizes because it has no multiplication.
struct Sfc64 {
  Words a, b, c;

  Words generate_words(Words counter) {
    const Words result = a + b + counter;
    a = b ^ (b >> 11);
    b = c + (c << 3);
    c = rotate_left_24(c) + result;
    return result;
  }
};

inline void encode_bit_planes(const double* probabilities, Index row_count, Index digit_count,
                              double* rounded, Word* planes) {
  const auto denominator = static_cast<double>(Word{1} << digit_count);
  for (Index start = 0; start < row_count; start += word_bits, planes += digit_count) {
    Word numerators[word_bits] = {};
    for (Index bit = 0; bit < min(word_bits, row_count - start); ++bit) {
      const double nearest = __builtin_rint(probabilities[start + bit] * denominator);
      const double numerator = nearest > 0 ? min(nearest, denominator - 1) : 0;
      rounded[start + bit] = numerator / denominator;
      numerators[bit] = static_cast<Word>(numerator);
    }
    for (Index digit = 0; digit < digit_count; ++digit) {
      Word plane = 0;
      for (Index bit = 0; bit < word_bits; ++bit) {
        plane |= (numerators[bit] >> digit & 1) << bit;
      }
      planes[digit] = plane;
    }
  }
}

// Sets each row's bit with that row's probability, for one block of masks with one draw per lane.
//
// Digits are processed from the least significant. OR with a uniform bit maps a probability p to
// (1 + p) / 2, and AND maps it to p / 2.
template <bool SharedPlanes>
[[gnu::noinline]] void sample_bernoulli_masks(const Subsets& subsets, Index word_count,
                                              Word* states, Word* __restrict block) {
  constexpr Index vector_count = block_draws / lanes;
  Word seeds[3][block_draws];
  for (Index draw = 0; draw < block_draws; ++draw) {
    Word state = states[draw];
    for (auto& component : seeds) {
      component[draw] = generate_word(state);
    }
    states[draw] = state;
  }
  Sfc64 generators[vector_count];
  for (Index index = 0; index < vector_count; ++index) {
    generators[index] = {load<Words>(seeds[0] + index * lanes),
                         load<Words>(seeds[1] + index * lanes),
                         load<Words>(seeds[2] + index * lanes)};
  }
  const Index digit_count = subsets.digit_count;
  const Index plane_stride = SharedPlanes ? 0 : digit_count;
  const Word* planes = subsets.planes;
  Words counter = {};
  for (Index word = 0; word < word_count; ++word, planes += plane_stride) {
    Words bits[vector_count] = {};
    Index digit = 0;
    while (digit < digit_count && planes[digit] == 0) {
      ++digit; // trailing zero digits need no random words
    }
    for (; digit < digit_count; ++digit, counter += 1) {
      const auto update_bits = [&](auto combine) {
        for (Index index = 0; index < vector_count; ++index) {
          bits[index] = combine(bits[index], generators[index].generate_words(counter));
        }
      };
      const Word plane = planes[digit];
      if (!SharedPlanes || (plane != 0 && ~plane != 0)) {
        update_bits(
            [&](Words old, Words random) { return (old & (random | plane)) | (random & plane); });
      } else if (plane == 0) {
        update_bits([](Words old, Words random) { return old & random; });
      } else {
        update_bits([](Words old, Words random) { return old | random; });
      }
    }
    for (Index index = 0; index < vector_count; ++index) {
      store(block + word * block_draws + index * lanes, bits[index]);
    }
  }
}

inline void count_bits(const Word* block, Index word_count, Index* __restrict counts) {
  for (Index word = 0; word < word_count; ++word) {
    for (Index draw = 0; draw < block_draws; ++draw) {
      counts[draw] += __builtin_popcountll(block[word * block_draws + draw]);
    }
  }
}

// Clears `surplus` uniformly chosen bits, or sets `-surplus` of them. The procedure is symmetric in
// the rows, so the resulting subset is uniform.
[[gnu::noinline]] void adjust_subset_size(Index row_count, Index surplus, Word state,
                                          Word* __restrict mask) {
  const Word invert = surplus > 0 ? 0 : ~Word{0};
  for (Index remaining = surplus > 0 ? surplus : -surplus; remaining > 0;) {
    const Word row = multiply_high(generate_word(state), row_count);
    Word& word = mask[row / word_bits * block_draws];
    const Word flip = (word ^ invert) & (Word{1} << row % word_bits);
    word ^= flip;
    remaining -= flip != 0 ? 1 : 0;
  }
}

inline void permute_bits(const Index* order, Index row_count, Word* __restrict mask,
                         Word* __restrict scratch) {
  for (Index word = 0; word * word_bits < row_count; ++word) {
    scratch[word] = mask[word * block_draws];
  }
  for (Index start = 0; start < row_count; start += word_bits) {
    Word bits = 0;
    for (Index index = min(row_count, start + word_bits) - 1; index >= start; --index) {
      const auto row = static_cast<Word>(order[index]);
      bits = bits * 2 + (scratch[row / word_bits] >> row % word_bits & 1);
    }
    mask[start / word_bits * block_draws] = bits;
  }
}

inline void sample_masks(const Subsets& subsets, Index first_draw, const Masks& masks,
                         Word* scratch) {
  const Word key = mix_bits(subsets.seed + golden_gamma);
  const Index word_count = count_words(subsets.row_count);
  const Word last_word_mask = ~Word{0} >> (word_count * word_bits - subsets.row_count);
  for (Index start = 0; start < masks.draw_count; start += block_draws) {
    Word* const block = get_mask(masks, start);
    Word states[block_draws];
    for (Index draw = 0; draw < block_draws; ++draw) {
      states[draw] = mix_bits(key + static_cast<Word>(first_draw + start + draw) * golden_gamma);
    }
    Index bit_counts[block_draws] = {};
    if (subsets.digit_count == 0) {
      __builtin_memset(block, 0, word_count * block_draws * sizeof(Word));
    } else {
      (subsets.shared_planes ? sample_bernoulli_masks<true>
                             : sample_bernoulli_masks<false>)(subsets, word_count, states, block);
      for (Index draw = 0; draw < block_draws; ++draw) {
        block[(word_count - 1) * block_draws + draw] &= last_word_mask;
      }
      count_bits(block, subsets.size < 0 ? 0 : word_count, bit_counts);
    }
    for (Index draw = 0; draw < min(block_draws, masks.draw_count - start); ++draw) {
      if (subsets.size >= 0) {
        adjust_subset_size(subsets.row_count, bit_counts[draw] - subsets.size, states[draw],
                           block + draw);
      }
      if (subsets.order != nullptr) {
        permute_bits(subsets.order, subsets.row_count, block + draw, scratch);
      }
    }
  }
}

} // namespace
} // namespace condrift
