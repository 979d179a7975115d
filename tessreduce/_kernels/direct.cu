// Direct: a thread gathers all the terms of SWEEP slots.
//
// Its sweeps run over slots, not tiles, which keeps several loads in flight even where an output
// has one term. It takes UNROLL terms of each slot at a time.
#include "terms.cuh"

struct Geometry {
  Fold fold;
  OutAxis swept;  // where the swept axis lands in `out`
};

// Visits a slot's terms, innermost axis first, and none of those that a ragged edge cuts off.
struct Odometer {
  Point first, point;
  bool running;

  INLINE void advance(const Fold& fold) {
    bool carry = true;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index next = point.on[a] + fold.axes[a].period;
      const bool rolls_over = next >= fold.axes[a].extent;
      if (carry) point.on[a] = rolls_over ? first.on[a] : next;
      carry &= rolls_over;
    }
    running &= !carry;
  }
};

// A thread's slots.
struct Slots {
  Point position;  // of the first
  Index start;     // the same on the swept axis
  Index reach;     // positions from there to the end of its period
  Sums sums[SWEEP];
};

INLINE void gather(const Arrays& arrays, const Geometry& g, Slots& slots) {
  const Fold& fold = g.fold;
  UNROLLED for (int s = 0; s < SWEEP; ++s) {
    const Offsets first = fold.offsets(slots.position).plus(s, fold.sweep.jump);
    slots.sums[s].load_factors<true>(arrays, fold, first);
  }
  Odometer at{slots.position, slots.position, slots.reach > 0 && fold.contains(slots.position)};
  wait_for_terms();
  while (at.running) {
    Terms terms[UNROLL];
    UNROLLED for (int k = 0; k < UNROLL; ++k, at.advance(fold)) {
      const Index left = fold.sweep.extent - at.point.pick(fold.sweep.axis);
      const Index reach = at.running ? min(slots.reach, left) : 0;
      terms[k].start(arrays, fold, at.point, reach);
    }
    UNROLLED for (int k = 0; k < UNROLL; ++k) terms[k].add_to(slots.sums, arrays, fold);
  }
}

// The slots' offset in `out`, leaving out the swept axis.
INLINE Index out_base(const Geometry& g, const Slots& slots) {
  const Index line = g.fold.line().out.offset(slots.position.on[0]);
  return g.fold.out_row(slots.position) + line - g.swept.offset(slots.start);
}

// The planner sees to it that no vector of `out` wraps around the period.
INLINE void store_in_place(const Arrays& arrays, const Geometry& g, const Slots& slots) {
  const Sweep& sweep = g.fold.sweep;
  const OutAxis& line = g.fold.line().out;
  const Index base = out_base(g, slots);
  UNROLLED for (int s = 0; s < SWEEP; ++s) {
    if (s * sweep.step >= slots.reach) continue;
    const Index offset = base + g.swept.offset(slots.start + s * sweep.step);
    const Index room = line.period - slots.position.on[0] - s * sweep.line_step;
    const Index count = WHOLE_VECTORS || OUT_ACCESS == Access::aligned ? WIDTH : room;
    Vector<Sum> sums = slots.sums[s].of;
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      if (ACCUMULATES && e < count) sums[e] += Sum(arrays.out[offset + e * line.stride]);
    }
    store<OUT_ACCESS>(arrays.out, offset, line.stride, count, sums);
  }
}

// For an `out` whose innermost axis is the swept one, not the line: the warp trades sums, so that
// neighbouring threads write neighbouring elements.
INLINE void store_transposed(const Arrays& arrays, const Geometry& g, const Slots& slots) {
  __shared__ Sum traded[DIRECT_THREADS][SWEEP + 1];
  UNROLLED for (int s = 0; s < SWEEP; ++s) traded[threadIdx.x][s] = slots.sums[s].of[0];
  __syncwarp();
  const Index base = out_base(g, slots);
  const int member = threadIdx.x % WARP, s = member % SWEEP;
  UNROLLED for (int round = 0; round < SWEEP; ++round) {
    const int owner = round * (WARP / SWEEP) + member / SWEEP;
    const Index row = __shfl_sync(~0u, base, owner);
    const Index position = __shfl_sync(~0u, slots.start, owner) + s;
    if (s < __shfl_sync(~0u, slots.reach, owner)) {
      store_sum(arrays.out + (row + g.swept.offset(position)), traded[threadIdx.x - member + owner][s]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(DIRECT_THREADS, 3)
    direct(const Arrays arrays, const Geometry g) {
  g.fold.overlap.begin(arrays.grad);
  const Index slot = Index(blockIdx.x) * DIRECT_THREADS + threadIdx.x;
  Slots slots{g.fold.locate(slot)};
  slots.start = slots.position.pick(g.fold.sweep.axis);
  slots.reach = slot < g.fold.slots ? g.swept.period - slots.start : 0;
  gather(arrays, g, slots);
  if constexpr (TRANSPOSES) {
    store_transposed(arrays, g, slots);
  } else {
    store_in_place(arrays, g, slots);
  }
}
