// What the three families of fold share: finding, loading and adding terms, and storing sums.
//
// A thread owns a *slot*: one position in the period of every axis, or WIDTH neighbouring
// positions on axis 0, the *line*. Its *terms* are the elements at that position in every tile.
// The order of additions follows from the geometry alone, so every run gives the same bits.
#pragma once

#include "tiling.cuh"
#include "vectors.cuh"

constexpr bool WEIGHTED = BIG_ARRAYS > 1;
constexpr bool ECHOES = BIG_ARRAYS > 2;  // also writes echo = grad * conj(tessellated factor)
constexpr int GRAD = 0, WEIGHT = WEIGHTED ? 1 : 0, ECHO = ECHOES ? 2 : 0;  // within `Offsets`
constexpr int WARP = 32;

struct Arrays {
  const Grad* grad;
  Out* out;
  const Weight* weight;
  const Factor* factor;
  Weight* echo;
};

// Where a position of one axis lands in `out`.
struct OutAxis {
  Index period, shift, stride;

  INLINE Index offset(Index position) const {
    return (ROTATES ? wrap(position + shift, period) : position) * stride;
  }
};

struct Axis {
  Index extent, period;
  Divisor tiles;
  Divisor slots;
  Index slot_spacing;  // positions from one slot to the next
  Offsets strides;
  OutAxis out;
};

// An index on every axis.
struct Point {
  Index on[RANK];

  // `on[axis]` would move the point from registers to local memory.
  INLINE Index pick(Index axis) const {
    Index picked = on[0];
    UNROLLED for (int a = 1; a < RANK; ++a) picked = a == axis ? on[a] : picked;
    return picked;
  }
};

struct Fold {
  Index slots, terms;
  Index out_start, split_stride;  // Blocks with another blockIdx.y write other partial sums.
  Offsets starts, ends;
  Axis axes[RANK];  // innermost first
  Tiling echo_tiling;

  INLINE const Axis& line() const { return axes[0]; }

  INLINE Point locate(Index slot) const {
    Point position;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index digit = a < RANK - 1 ? axes[a].slots.take_digit(slot) : slot;
      position.on[a] = digit * axes[a].slot_spacing;
    }
    return position;
  }

  INLINE Offsets offsets(const Point& point) const {
    Offsets at = starts;
    UNROLLED for (int a = 0; a < RANK; ++a) at = at.plus(point.on[a], axes[a].strides);
    return at;
  }

  INLINE bool contains(const Point& point) const {
    bool inside = true;
    UNROLLED for (int a = 0; a < RANK; ++a) inside &= point.on[a] < axes[a].extent;
    return inside;
  }

  // The offset in `out`, leaving out the line.
  INLINE Index out_row(const Point& position) const {
    Index offset = out_start + Index(blockIdx.y) * split_stride;
    UNROLLED for (int a = 1; a < RANK; ++a) offset += axes[a].out.offset(position.on[a]);
    return offset;
  }
};

// How many elements of a vector are there, with `room` left on the line.
INLINE int vector_count(bool exists, Index room) {
  return !exists ? 0 : WHOLE_VECTORS ? WIDTH : int(min(room, Index(WIDTH)));
}

// The echo's factors for the slot whose first term is at `at`. Its other terms share them.
// `VARIES` is false where the whole line meets one factor.
template <bool VARIES>
INLINE Vector<Sum> load_factors(const Arrays& arrays, const Fold& fold, const Offsets& at) {
  Vector<Sum> factors{};
  if constexpr (ECHOES) {
    const Tiling& tiling = fold.echo_tiling;
    UNROLLED for (int e = 0; e < (VARIES ? WIDTH : 1); ++e) {
      const Index number = at.plus(e, fold.line().strides).of[ECHO];
      const Element element = tiling.element(max(number, Index(0)));
      factors[e] = conjugate(Sum(read(arrays.factor + tiling.source_offset(element))));
    }
    UNROLLED for (int e = VARIES ? WIDTH : 1; e < WIDTH; ++e) factors[e] = factors[0];
  }
  return factors;
}

// One vector of terms, on its way from memory.
struct Term {
  Offsets at;
  int count;
  Load<Grad, GRAD_ACCESS> grad;
  Load<Weight, WEIGHT_ACCESS> weight;

  template <int ARRAY, class T>
  static INLINE Source<T> source(const T* data, const Fold& fold) {
    return {data, fold.line().strides.of[ARRAY], fold.ends.of[ARRAY]};
  }

  INLINE void start(const Arrays& arrays, const Fold& fold, const Offsets& offsets, int elements) {
    at = offsets;
    count = elements;
    grad.start(source<GRAD>(arrays.grad, fold), at.of[GRAD], count);
    if constexpr (WEIGHTED) weight.start(source<WEIGHT>(arrays.weight, fold), at.of[WEIGHT], count);
  }

  INLINE void add_to(Vector<Sum>& sums, const Arrays& arrays, const Fold& fold,
                     const Vector<Sum>& factors) const {
    auto values = grad.finish<Sum>(source<GRAD>(arrays.grad, fold), at.of[GRAD], count);
    if constexpr (ECHOES) {
      Vector<Sum> echo;
      UNROLLED for (int e = 0; e < WIDTH; ++e) echo[e] = values[e] * factors[e];
      store<ECHO_ACCESS>(arrays.echo, at.of[ECHO], fold.line().strides.of[ECHO], count, echo);
    }
    if constexpr (WEIGHTED) {
      auto weights = weight.finish<Sum>(source<WEIGHT>(arrays.weight, fold), at.of[WEIGHT], count);
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        values[e] = values[e] * (ECHOES ? conjugate(weights[e]) : weights[e]);
      }
    }
    UNROLLED for (int e = 0; e < WIDTH; ++e) sums[e] += values[e];
  }
};

// Sums every `lanes`-th term of a slot, from this block's `lane`-th on, UNROLL at a time.
// `room` is how many positions the slot has on the line: with none, it loads nothing.
template <bool FACTOR_VARIES>
INLINE Vector<Sum> sum_terms(const Arrays& arrays, const Fold& fold, const Point& position,
                             Index room, Index lane, Index lanes) {
  const auto factors = load_factors<FACTOR_VARIES>(arrays, fold, fold.offsets(position));
  const Index total = room > 0 ? fold.terms : 0;
  const Index step = lanes * Index(gridDim.y);
  Vector<Sum> sums{};
  for (Index next = lane + lanes * Index(blockIdx.y); next < total;) {
    Term terms[UNROLL];
    UNROLLED for (int k = 0; k < UNROLL; ++k, next += step) {
      Point point;
      Index number = next;
      UNROLLED for (int a = 0; a < RANK; ++a) {
        const Index tile = a < RANK - 1 ? fold.axes[a].tiles.take_digit(number) : number;
        point.on[a] = position.on[a] + tile * fold.axes[a].period;
      }
      const bool exists = next < total && fold.contains(point);
      const int count = vector_count(exists, min(room, fold.line().extent - point.on[0]));
      terms[k].start(arrays, fold, fold.offsets(point), count);
    }
    UNROLLED for (int k = 0; k < UNROLL; ++k) terms[k].add_to(sums, arrays, fold, factors);
  }
  return sums;
}

template <class T>
INLINE T from_partner(T x, int distance) {
  return __shfl_xor_sync(~0u, x, distance);
}

template <class T>
INLINE Complex<T> from_partner(Complex<T> z, int distance) {
  return {from_partner(z.re, distance), from_partner(z.im, distance)};
}

// The total of each group of `lanes` neighbouring threads, a power of two. The whole warp calls it.
INLINE Sum sum_over_lanes(Sum sum, int lanes) {
  _Pragma("unroll 1") for (int distance = lanes / 2; distance > 0; distance /= 2) {
    sum += from_partner(sum, distance);
  }
  return sum;
}

// Writes a finished sum, rounding once.
INLINE void store_sum(Out* out, Sum sum) { *out = Out(ACCUMULATES ? Sum(*out) + sum : sum); }
