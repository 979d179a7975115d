// Direct: a thread gathers all the terms of UNROLL work items.
//
// It unrolls over items, not tiles, which keeps several loads in flight even where an output has
// one term. It takes TERMS_AT_ONCE terms of each item at a time.
//
// Only this kernel takes irregular axes. It never unrolls on one, so items share their searches.
#include "margins.cuh"

struct Params {
  Index items;
  OutAxis unrolled;  // It maps the unrolled axis to `out`.
  ReduceParams reduce;
  Margins margins;
  AxisMap maps[IRREGULAR_AXES];  // They go up to the last irregular axis.

  // These return the index on axis `a` of a position's first term, and of the term after `index`.
  INLINE Index first_term(int a, Index position) const {
    return has_axis(IRREGULAR, a) ? maps[a < IRREGULAR_AXES ? a : 0].seek(position, 0) : position;
  }

  INLINE Index next_term(int a, Index position, Index index) const {
    if (!has_axis(IRREGULAR, a)) return index + reduce.axes[a].period;
    return maps[a < IRREGULAR_AXES ? a : 0].seek(position, index + 1);
  }
};

// Visits an item's terms, innermost axis first, and none of those that a ragged edge cuts off.
struct TermIterator {
  Point first, point;
  bool running;

  INLINE void advance(const Params& p, const Point& position) {
    bool carry = true;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index next = p.next_term(a, position.on[a], point.on[a]);
      const bool rolls_over = next >= p.reduce.axes[a].extent;
      if (carry) point.on[a] = rolls_over ? first.on[a] : next;
      carry &= rolls_over;
    }
    running &= !carry;
  }
};

struct Items {
  Point position;  // It locates the thread's first item.
  Index start;     // This is its position on the unrolled axis,
  Index reach;     // and this many positions are left in that period.
  Sums sums[UNROLL];

  // Returns the reach of their terms at `point`, which a ragged edge may shorten.
  INLINE Index reach_at(const ReduceParams& reduce, const Point& point) const {
    return min(reach, reduce.reach(point));
  }
};

INLINE void gather(const Arrays& arrays, const Params& p, Items& items) {
  const ReduceParams& reduce = p.reduce;
  Point first;
  UNROLLED for (int a = 0; a < RANK; ++a) first.on[a] = p.first_term(a, items.position.on[a]);
  UNROLLED for (int s = 0; s < UNROLL; ++s) {
    items.sums[s].load_src<true>(arrays, reduce, reduce.offsets(first).plus(s, reduce.unroll.jump));
  }
  TermIterator at{first, first, items.reach > 0 && reduce.contains(first)};
  wait_for_terms();
  while (at.running) {
    Terms terms[TERMS_AT_ONCE];
    const Point point = at.point;
    UNROLLED for (int k = 0; k < TERMS_AT_ONCE; ++k, at.advance(p, items.position)) {
      const Index reach = items.reach_at(reduce, at.point);
      terms[k].start(arrays, reduce, at.point, at.running ? reach : 0);
    }
    if (reduce.launches_dependent) let_next_launch_start();
    UNROLLED for (int k = 0; k < TERMS_AT_ONCE; ++k) terms[k].add_to(items.sums, arrays, reduce);
    static_assert(!MARGIN_ELEMENTS || TERMS_AT_ONCE == 1);
    if (MARGIN_ELEMENTS) {
      p.margins.add_to(items.sums, arrays, reduce, point, items.reach_at(reduce, point));
    }
  }
}

// Returns the items' offset in `out`, leaving out the unrolled axis.
INLINE Index out_base(const Params& p, const Items& items) {
  const Index inner = p.reduce.out[0].offset(items.position.on[0]);
  return p.reduce.out_row(items.position) + inner - p.unrolled.offset(items.start);
}

// `direct.py` ensures that no vector of `out` wraps around the period.
INLINE void store_in_place(const Arrays& arrays, const Params& p, const Items& items) {
  const Unroll& unroll = p.reduce.unroll;
  const OutAxis& inner = p.reduce.out[0];
  const Index base = out_base(p, items);
  UNROLLED for (int s = 0; s < UNROLL; ++s) {
    if (s * unroll.step >= items.reach) continue;
    const Index offset = base + p.unrolled.offset(items.start + s * unroll.step);
    const Index room = inner.period - items.position.on[0] - s * unroll.inner_step();
    const Index count = WHOLE_VECTORS || OUT_ACCESS == Access::aligned ? WIDTH : room;
    Target(arrays, offset).store_all<OUT_ACCESS>(inner.stride, count, items.sums[s].of);
  }
}

// If `out` is contiguous along the unrolled axis, the warp transposes its sums to coalesce stores.
// Each store is an aligned vector of STORED elements.
INLINE void store_transposed(const Arrays& arrays, const Params& p, const Items& items) {
  __shared__ Sum staged[THREADS][UNROLL + 1];
  UNROLLED for (int s = 0; s < UNROLL; ++s) staged[threadIdx.x][s] = items.sums[s].of[0];
  __syncwarp();
  const Index base = out_base(p, items);
  constexpr int VECTORS = UNROLL / STORED;
  const int lane = threadIdx.x % WARP, s = lane % VECTORS * STORED;
  UNROLLED for (int round = 0; round < VECTORS; ++round) {
    const int owner = round * (WARP / VECTORS) + lane / VECTORS;
    const Index row = __shfl_sync(~0u, base, owner);
    const Index position = __shfl_sync(~0u, items.start, owner) + s;
    if (s < __shfl_sync(~0u, items.reach, owner)) {
      Array<Sum, STORED> sums;
      UNROLLED for (int e = 0; e < STORED; ++e) sums[e] = staged[threadIdx.x - lane + owner][s + e];
      Target(arrays, row + p.unrolled.offset(position)).store_all<Access::aligned>(1, STORED, sums);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    direct(const UsedArrays used, const Params p) {
  const Arrays arrays = used.all();
  p.reduce.prefetch_terms(arrays);
  const Index item = Index(blockIdx.x) * THREADS + threadIdx.x;
  Items items{p.reduce.locate(item, WIDTH)};
  UNROLLED for (int a = 0; a < RANK; ++a) {
    if (TRANSPOSES && a == p.reduce.unroll.axis) items.position.on[a] *= UNROLL;
  }
  items.start = items.position.pick(p.reduce.unroll.axis);
  items.reach = item < p.items ? p.unrolled.period - items.start : 0;
  gather(arrays, p, items);
  if constexpr (TRANSPOSES) {
    store_transposed(arrays, p, items);
  } else {
    store_in_place(arrays, p, items);
  }
  end_in_order();
}
