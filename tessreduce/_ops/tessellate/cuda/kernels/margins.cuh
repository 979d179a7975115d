// Adds the terms that padding puts along a reduction's inner axis.
//
// The kernel is given only the middle of that axis, which it loads in vectors. A thread whose
// outputs have copies in a margin adds those one by one, mostly from lines that it has just read.
#pragma once

#include "terms.cuh"

// Positions from `first` up to `stop` have copies in the margin, MARGIN_STEP apart from index
// `start` on. If MARGIN_STEP is 0, a single position has `copies` of them.
struct Margin {
  Index first, stop, start, copies;

  INLINE bool meets_vector_at(Index position) const {
    return position + WIDTH > first && position < stop;
  }
};

// Loads one vector of a margin's terms for each item of an unrolled step.
struct MarginTerms {
  static constexpr int STEP = MARGIN_STEP ? MARGIN_STEP : 1;
  Load<Grad, Access::same> grads[UNROLL][WIDTH];
  Load<Weight, Access::same> weights[UNROLL][WIDTH];

  // Returns whether any thread needs element `e`. A pad by 1 needs only two.
  static INLINE constexpr bool is_used(int e) { return MARGIN_ELEMENTS >> e & 1; }

  // Elements `from` up to `to` exist. An item out of reach rereads the first, to spare a branch.
  INLINE MarginTerms(const Arrays& arrays, const ReduceParams& reduce, const Offsets& first,
                     Index reach, Index from, Index to) {
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      const Offsets at = first.plus(s * reduce.unroll.step < reach ? s : 0, reduce.unroll.jump);
      const Grad* const grad = arrays.grad + at.of[GRAD];
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        const bool exists = is_used(e) && from <= e && e < to;
        const Index weight = at.plus(e * STEP, reduce.inner().strides).of[WEIGHT];
        grads[s][e].start(grad + e * STEP, 0, exists);
        weights[s][e].start(arrays.weight + weight, 0, WEIGHTED && exists);
      }
    }
  }

  INLINE void add_to(Sums (&sums)[UNROLL], const Unroll& unroll, Index reach) const {
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        if (is_used(e) && s * unroll.step < reach) {
          sums[s].add(MARGIN_STEP ? e : 0, grads[s][e].get<Value>(0), weights[s][e].get<Value>(0));
        }
      }
    }
  }
};

struct Margins {
  Margin before, after;

  // `point` and `reach` describe one unrolled step, as in `Terms::start`.
  INLINE void add_to(Sums (&sums)[UNROLL], const Arrays& arrays, const ReduceParams& reduce,
                     const Point& point, Index reach) const {
    const Index position = point.on[0];
    const Offsets& strides = reduce.inner().strides;
    const int sides = 1 + after.meets_vector_at(position);
    // The threads at both ends of a row share an iteration.
    _Pragma("unroll 1") for (int side = !before.meets_vector_at(position); side < sides; ++side) {
      const Margin margin = side ? after : before;
      const Index from = margin.first - position, index = margin.start - from * MARGIN_STEP;
      const Offsets at = reduce.offsets(point).plus(index - position, strides);
      if constexpr (MARGIN_STEP != 0) {
        const MarginTerms terms(arrays, reduce, at, reach, from, margin.stop - position);
        terms.add_to(sums, reduce.unroll, reach);
      } else {
        Sums edges[UNROLL];
        _Pragma("unroll 1") for (Index done = 0; done < margin.copies; done += WIDTH) {
          const Offsets next = at.plus(done, strides);
          const MarginTerms terms(arrays, reduce, next, reach, 0, margin.copies - done);
          terms.add_to(edges, reduce.unroll, reach);
        }
        UNROLLED for (int s = 0; s < UNROLL; ++s) {
          sums[s].of[0] += side ? Sum{} : edges[s].of[0];
          sums[s].of[WIDTH - 1] += side ? edges[s].of[0] : Sum{};
        }
      }
    }
  }
};
