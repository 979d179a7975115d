// The terms that padding adds along a reduction's inner axis.
//
// The kernel is given only the middle of that axis, which it loads in vectors. A thread whose
// outputs have copies in a margin adds those one by one, mostly from lines that it has sent for.
#pragma once

#include "terms.cuh"

// `count` positions from `first` on have `repeats` neighbouring terms each.
struct Margin {
  Index first, count, repeats;
  Index start, step;  // the index of the first one's, and from there to the next one's

  INLINE bool meets_vector_at(Index position) const {
    return position + WIDTH > first && position < first + count;
  }
};

struct Margins {
  Margin before, after;

  // For the vectors of one unrolled step, as in `Terms::start`.
  INLINE void add_to(Sums (&sums)[UNROLL], const Arrays& arrays, const ReduceParams& reduce,
                     const Point& point, Index reach) const {
    const Index position = point.on[0];
    const Offsets& strides = reduce.inner().strides;
    const Offsets row = reduce.offsets(point).plus(-position, strides);
    const int sides = reach > 0 ? 1 + after.meets_vector_at(position) : 0;
    // The threads at a row's two ends go round together.
    _Pragma("unroll 1") for (int side = !before.meets_vector_at(position); side < sides; ++side) {
      const Margin margin = side ? after : before;
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        const Index along = position + e - margin.first;
        if (along < 0 || along >= margin.count) continue;
        Offsets at = row.plus(margin.start + along * margin.step, strides);
        _Pragma("unroll 1") for (Index left = margin.repeats; left > 0; --left) {
          add_one(sums, e, arrays, reduce.unroll, at, reach);
          at = at.plus(1, strides);
        }
      }
    }
  }

  static INLINE void add_one(Sums (&sums)[UNROLL], int e, const Arrays& arrays,
                             const Unroll& unroll, const Offsets& first, Index reach) {
    Load<Grad, Access::same> grads[UNROLL];
    Load<Weight, Access::same> weights[UNROLL];
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      const Offsets at = first.plus(s, unroll.jump);
      grads[s].start(arrays.grad + at.of[GRAD], 0, s * unroll.step < reach);
      weights[s].start(arrays.weight + at.of[WEIGHT], 0, WEIGHTED && s * unroll.step < reach);
    }
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      sums[s].add(e, grads[s].get<Sum>(0), weights[s].get<Sum>(0));
    }
  }
};
