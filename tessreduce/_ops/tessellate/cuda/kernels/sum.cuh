// Defines `Sum`, which a reduction adds up for each output: one Value, or two if PAIRED.
#pragma once

#include "warp.cuh"

// Holds the gradients of a scale and of a bias that sum the same terms.
struct Pair {
  Value weighted, unweighted;

  INLINE Pair operator+(Pair other) const {
    return {weighted + other.weighted, unweighted + other.unweighted};
  }
  INLINE void operator+=(Pair other) { *this = *this + other; }
};

using Sum = Conditional<PAIRED, Pair, Value>;

INLINE Pair shuffle_xor(Pair pair, int distance) {
  return {shuffle_xor(pair.weighted, distance), shuffle_xor(pair.unweighted, distance)};
}

INLINE void add_term(Value& sum, Value weighted, Value) { sum += weighted; }
INLINE void add_term(Pair& sum, Value weighted, Value unweighted) { sum += {weighted, unweighted}; }

INLINE Value weighted_part(Value sum) { return sum; }
INLINE Value weighted_part(Pair sum) { return sum.weighted; }
INLINE Value unweighted_part(Value sum) { return sum; }
INLINE Value unweighted_part(Pair sum) { return sum.unweighted; }
