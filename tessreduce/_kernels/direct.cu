// Direct: a thread gathers all the terms of SWEEP slots.
//
// The slots differ only on the *swept* axis, so they share their index arithmetic and keep
// several loads in flight even where an output has one term. Where the line has a narrow period
// and many tiles, `lanes` threads share the slots and take those tiles in turn.
#include "fold.cuh"

struct Geometry {
  Fold fold;
  Index lane_bits;  // lanes = 1 << lane_bits, at most a warp
  Index swept_index;
  Index step;  // positions between a thread's slots
  Axis swept;  // a copy of fold.axes[swept_index]
};

// Visits a slot's terms, innermost axis first, and none of those that a ragged edge cuts off.
struct Odometer {
  Point first, point;
  Index line_jump;
  bool running;

  INLINE void advance(const Fold& fold) {
    bool carry = true;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index next = point.on[a] + (a == 0 ? line_jump : fold.axes[a].period);
      const bool rolls_over = next >= fold.axes[a].extent;
      if (carry) point.on[a] = rolls_over ? first.on[a] : next;
      carry &= rolls_over;
    }
    running &= !carry;
  }
};

// A thread's slots.
struct Sweep {
  Point position;  // of the first
  Index start;     // the same on the swept axis
  Index room;      // positions from there to the end of its period
  Vector<Sum> sums[SWEEP];
};

INLINE Index line_step(const Geometry& g) { return g.swept_index == 0 ? g.step : 0; }

INLINE void gather(const Arrays& arrays, const Geometry& g, Sweep& sweep, Index lane) {
  const Fold& fold = g.fold;
  const Axis& line = fold.line();
  const Offsets jump = Offsets{}.plus(g.step, g.swept.strides);
  Vector<Sum> factors[SWEEP];
  UNROLLED for (int s = 0; s < SWEEP; ++s) {
    factors[s] = load_factors<true>(arrays, fold, fold.offsets(sweep.position).plus(s, jump));
  }

  Point first = sweep.position;
  first.on[0] += lane * line.period;
  Odometer at{first, first, line.period << g.lane_bits, sweep.room > 0 && fold.contains(first)};
  while (at.running) {
    Term terms[UNROLL][SWEEP];
    UNROLLED for (int k = 0; k < UNROLL; ++k, at.advance(fold)) {
      const Index left = g.swept.extent - at.point.pick(g.swept_index);
      const Index reach = at.running ? min(sweep.room, left) : 0;
      const Index room = min(line.period - sweep.position.on[0], line.extent - at.point.on[0]);
      const Offsets offsets = fold.offsets(at.point);
      UNROLLED for (int s = 0; s < SWEEP; ++s) {
        const int count = vector_count(s * g.step < reach, room - s * line_step(g));
        terms[k][s].start(arrays, fold, offsets.plus(s, jump), count);
      }
    }
    UNROLLED for (int k = 0; k < UNROLL; ++k) {
      UNROLLED for (int s = 0; s < SWEEP; ++s) {
        terms[k][s].add_to(sweep.sums[s], arrays, fold, factors[s]);
      }
    }
  }
}

// The offset in `out`, leaving out the line and the swept axis.
INLINE Index out_base(const Geometry& g, const Sweep& sweep) {
  return g.fold.out_row(sweep.position) - (g.swept_index ? g.swept.out.offset(sweep.start) : 0);
}

INLINE void store_vector(Out* out, const OutAxis& line, Index row, Index first, Vector<Sum> sums) {
  if constexpr (OUT_ACCESS == Access::aligned && !ACCUMULATES) {
    store<Access::aligned>(out, row + line.offset(first), 1, WIDTH, sums);
  } else {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      if (WHOLE_VECTORS || first + e < line.period) {
        store_sum(out + (row + line.offset(first + e)), sums[e]);
      }
    }
  }
}

INLINE void store_in_place(const Arrays& arrays, const Geometry& g, const Sweep& sweep) {
  const Index base = out_base(g, sweep);
  OutAxis across = g.swept.out;
  if (g.swept_index == 0) across.stride = 0;
  UNROLLED for (int s = 0; s < SWEEP; ++s) {
    if (s * g.step >= sweep.room) break;
    const Index row = base + across.offset(sweep.start + s * g.step);
    const Index first = sweep.position.on[0] + s * line_step(g);
    store_vector(arrays.out, g.fold.line().out, row, first, sweep.sums[s]);
  }
}

// For an `out` whose innermost axis is the swept one, not the line: the warp trades sums, so that
// neighbouring threads write neighbouring elements.
INLINE void store_transposed(const Arrays& arrays, const Geometry& g, const Sweep& sweep) {
  __shared__ Sum traded[DIRECT_THREADS][SWEEP + 1];
  UNROLLED for (int s = 0; s < SWEEP; ++s) traded[threadIdx.x][s] = sweep.sums[s][0];
  __syncwarp();
  const Index base = out_base(g, sweep) + g.fold.line().out.offset(sweep.position.on[0]);
  const int member = threadIdx.x % WARP, s = member % SWEEP;
  UNROLLED for (int round = 0; round < SWEEP; ++round) {
    const int owner = round * (WARP / SWEEP) + member / SWEEP;
    const Index row = __shfl_sync(~0u, base, owner);
    const Index position = __shfl_sync(~0u, sweep.start, owner) + s;
    if (s < __shfl_sync(~0u, sweep.room, owner)) {
      store_sum(arrays.out + (row + g.swept.out.offset(position)),
                traded[threadIdx.x - member + owner][s]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(DIRECT_THREADS, 1024 / DIRECT_THREADS)
    direct(const Arrays arrays, const Geometry g) {
  const Index thread = Index(blockIdx.x) * DIRECT_THREADS + threadIdx.x;
  const int lanes = 1 << g.lane_bits, lane = thread & (lanes - 1);
  const Index slot = thread >> g.lane_bits;

  Sweep sweep{g.fold.locate(slot)};
  sweep.start = sweep.position.pick(g.swept_index);
  sweep.room = slot < g.fold.slots ? g.swept.period - sweep.start : 0;
  gather(arrays, g, sweep, lane);

  if constexpr (TRANSPOSES) {
    store_transposed(arrays, g, sweep);
  } else {
    if constexpr (WIDTH == 1) {
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
        UNROLLED for (auto& sums : sweep.sums) sums[0] += from_partner(sums[0], distance);
      }
    }
    if (lane == 0) store_in_place(arrays, g, sweep);
  }
}
