// What a reduction adds up for each output: one Value, or if it is PAIRED, two.
#pragma once

#include "warp.cuh"

// The gradients of a scale and of a bias that line up alike.
struct Pair {
  Value weighted, unweighted;

  INLINE Pair operator+(Pair other) const {
    return {weighted + other.weighted, unweighted + other.unweighted};
  }
  INLINE void operator+=(Pair other) { *this = *this + other; }
};

template <bool> struct SumOf { using Type = Value; };
template <> struct SumOf<true> { using Type = Pair; };
using Sum = SumOf<PAIRED>::Type;

INLINE Pair from_partner(Pair pair, int distance) {
  return {from_partner(pair.weighted, distance), from_partner(pair.unweighted, distance)};
}

INLINE void add_term(Value& sum, Value weighted, Value) { sum += weighted; }
INLINE void add_term(Pair& sum, Value weighted, Value unweighted) { sum += {weighted, unweighted}; }

INLINE Value weighted_part(Value sum) { return sum; }
INLINE Value weighted_part(Pair sum) { return sum.weighted; }
INLINE Value unweighted_part(Value sum) { return sum; }
INLINE Value unweighted_part(Pair sum) { return sum.unweighted; }
