// Loading a fold's terms and adding them up.
#pragma once

#include "fold.cuh"

template <class T>
struct Load<T, Access::runs> {
  static constexpr int REACH = WIDTH * RUN;
  using Word = typename WordOf<sizeof(Vector<T>)>::Type;
  Word words[RUN];

  // `__ldg` is 3 to 5% faster here. It is safe since a launch that follows another loads no runs.
  INLINE void start(const T* first, Index, Index count) {
    UNROLLED for (int i = 0; i < RUN; ++i) {
      words[i] = {};
      if (count > 0) words[i] = __ldg((const Word*)first + i);
    }
  }

  template <class To>
  INLINE To get(int e) const {
    To sum = unpack<To, T>(words, e * RUN);
    UNROLLED for (int i = 1; i < RUN; ++i) sum += unpack<To, T>(words, e * RUN + i);
    return sum;
  }
};

// The sums of one slot, and the echo's factors, which all of its terms share.
struct Sums {
  Vector<Sum> of{}, factors{};

  // `first` is the slot's first term. `VARIES` is false if the whole line meets one factor.
  template <bool VARIES>
  INLINE void load_factors(const Arrays& arrays, const Fold& fold, const Offsets& first) {
    if constexpr (ECHOES) {
      const Tiling& tiling = fold.echo_tiling;
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        const Index number = first.plus(VARIES ? e : 0, fold.line().strides).of[ECHO];
        const Index offset = tiling.source_offset(tiling.element(max(number, Index(0))));
        factors[e] = conjugate(Sum(read(arrays.factor + offset)));
      }
    }
  }

  INLINE void add(int e, Sum grad, Sum weight) {
    of[e] += !WEIGHTED ? grad : grad * (ECHOES ? conjugate(weight) : weight);
  }
};

// One vector of terms, on its way from memory.
struct Term {
  Offsets at;
  Index count;  // elements that exist, perhaps above WIDTH; negated if they were not loaded
  Load<Grad, GRAD_ACCESS> grad;
  Load<Weight, WEIGHT_ACCESS> weight;

  INLINE void start(const Arrays& arrays, const Fold& fold, const Offsets& offsets, Index elements) {
    at = offsets;
    const bool risky = overruns(grad, at.of[GRAD], fold.ends.of[GRAD]) ||
                       (WEIGHTED && overruns(weight, at.of[WEIGHT], fold.ends.of[WEIGHT]));
    count = risky ? -elements : elements;
    const Offsets& strides = fold.line().strides;
    grad.start(arrays.grad + at.of[GRAD], strides.of[GRAD], count);
    if (WEIGHTED) weight.start(arrays.weight + at.of[WEIGHT], strides.of[WEIGHT], count);
  }

  INLINE void add_to(Sums& sums, const Arrays& arrays, const Fold& fold) const {
    Vector<Sum> echo;
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      const Sum value = grad.get<Sum>(e);
      echo[e] = value * sums.factors[e];
      if (!MASKS || e < count) sums.add(e, value, WEIGHTED ? weight.get<Sum>(e) : Sum{});
    }
    if (ECHOES) {
      store<ECHO_ACCESS>(arrays.echo, at.of[ECHO], fold.line().strides.of[ECHO], count, echo);
    }
  }

  // For the last vector or two of an array, where a wide load would run past its end.
  INLINE void add_one_by_one(Sums& sums, const Arrays& arrays, const Fold& fold) const {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      const Offsets element = at.plus(e, fold.line().strides);
      UNROLLED for (int i = 0; i < RUN; ++i) {
        const bool exists = e < -count;
        const Sum value = exists ? Sum(read(arrays.grad + element.of[GRAD] + i)) : Sum{};
        sums.add(e, value, WEIGHTED && exists ? Sum(read(arrays.weight + element.of[WEIGHT])) : Sum{});
        if (ECHOES && exists) arrays.echo[element.of[ECHO]] = Weight(value * sums.factors[e]);
      }
    }
  }
};

// The vectors of one sweep.
struct Terms {
  Term at[SWEEP];

  // The sweep starts at `point` and ends `reach` positions on. A vector may run on past its
  // slot: such sums are never stored, and their echoes are those of the slot they belong to.
  INLINE void start(const Arrays& arrays, const Fold& fold, const Point& point, Index reach) {
    const Sweep& sweep = fold.sweep;
    const Offsets first = fold.offsets(point);
    UNROLLED for (int s = 0; s < SWEEP; ++s) {
      const Index left = fold.line().extent - point.on[0] - s * sweep.line_step;
      const Index count = WHOLE_VECTORS ? WIDTH : left;
      at[s].start(arrays, fold, first.plus(s, sweep.jump), s * sweep.step < reach ? count : 0);
    }
  }

  // `SLOTS` is 1 if the sweep runs over the tiles of one slot, and SWEEP if it runs over slots.
  template <int SLOTS>
  INLINE void add_to(Sums (&sums)[SLOTS], const Arrays& arrays, const Fold& fold) const {
    bool any_left_out = false;
    UNROLLED for (int s = 0; s < SWEEP; ++s) {
      at[s].add_to(sums[s % SLOTS], arrays, fold);
      any_left_out |= at[s].count < 0;
    }
    if (__builtin_expect(any_left_out, 0)) {
      UNROLLED for (int s = 0; s < SWEEP; ++s) {
        if (at[s].count < 0) at[s].add_one_by_one(sums[s % SLOTS], arrays, fold);
      }
    }
  }
};

// Sums a slot's share of terms: every `lanes`-th sweep of its tiles, from this block's `lane`-th
// on. A thread that `owns` no slot loads nothing.
template <bool FACTOR_VARIES>
INLINE Vector<Sum> sum_terms(const Arrays& arrays, const Fold& fold, const Point& position,
                             bool owns, Index lane, Index lanes) {
  Sums sums[1];
  sums[0].load_factors<FACTOR_VARIES>(arrays, fold, fold.offsets(position));
  const Index total = owns ? fold.sweeps : 0;
  const Index step = lanes * Index(gridDim.y);
  wait_for_terms();
  _Pragma("unroll 1") for (Index next = lane + lanes * Index(blockIdx.y); next < total; next += step) {
    Point point;
    Index number = next;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index tile = a < RANK - 1 ? fold.axes[a].tiles.take_digit(number) : number;
      point.on[a] = position.on[a] + tile * fold.axes[a].period;
    }
    const Index reach = fold.contains(point) ? fold.sweep.extent - point.pick(fold.sweep.axis) : 0;
    Terms terms;
    terms.start(arrays, fold, point, reach);
    terms.add_to(sums, arrays, fold);
  }
  return sums[0].of;
}
