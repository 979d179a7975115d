// Holds what the rows, columns and direct kernels share: their parameters and their stores.
//
// A *work item* is one output, or WIDTH neighbouring outputs on the inner axis. Its terms are the
// elements at its position in every tile. The order of additions follows from the parameters alone,
// so every run gives the same bits.
//
// Each 64 bytes of parameters that a kernel reads before its first load delay that by 0.06 us on an
// H200. So those come first, and the others are read while the loads are in flight.
#pragma once

#include "cluster.cuh"
#include "index_map.cuh"
#include "startup.cuh"
#include "vectors.cuh"

constexpr bool WEIGHTED = BIG_ARRAYS > 1;
constexpr bool WRITES_GRAD_X = BIG_ARRAYS > 2;  // grad_x = grad * conj(tessellated src)
constexpr int GRAD = 0, WEIGHT = WEIGHTED ? 1 : 0, GRAD_X = WRITES_GRAD_X ? 2 : 0;  // in `Offsets`

struct Arrays {
  const Grad* grad;
  Out* out;
  const Weight* weight;
  const Src* src;
  GradX* grad_x;  // In the gradient of `multiply`, the weight is x.
  Unweighted* unweighted_sum;  // If PAIRED, it sums `grad` alone, and is laid out like `out`.
};

// A kernel takes only as much of `Arrays` as it uses.
struct UsedArrays {
  static constexpr int COUNT = PAIRED ? 6 : WRITES_GRAD_X ? 5 : WEIGHTED ? 3 : 2;
  void* pointers[COUNT];

  INLINE Arrays all() const {
    const auto at = [&](int i) { return i < COUNT ? pointers[i] : nullptr; };
    return {(Grad*)at(0), (Out*)at(1), (Weight*)at(2), (Src*)at(3),
            (GradX*)at(4), (Unweighted*)at(5)};
  }
};

// Maps a position on one axis to its offset in `out`.
struct OutAxis {
  Index period, shift, stride;

  INLINE Index offset(Index position) const {
    return (ROTATES ? wrap(position + shift, period) : position) * stride;
  }
};

struct Axis {
  Index extent, period;
  Offsets strides;
};

struct Point {
  Index on[RANK];

  // `on[axis]` would move the point from registers to local memory.
  INLINE Index pick(Index axis) const {
    Index picked = on[0];
    UNROLLED for (int a = 1; a < RANK; ++a) picked = a == axis ? on[a] : picked;
    return picked;
  }
};

// A thread loads UNROLL vectors that lie `step` positions apart on one axis. They share their
// index arithmetic, which would otherwise cost more than the loads.
struct Unroll {
  Index axis, step;
  Offsets jump;  // This is `step` times that axis's strides.

  INLINE Index inner_step() const { return axis == 0 ? step : 0; }
};

// Splits a number into one digit for each axis. The last digit has no bound.
struct Radix {
  FastDivmod bases[BASES];

  INLINE Point digits(Index number) const {
    Point point;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      point.on[a] = a < BASES ? bases[a].take_digit(number) : number;
    }
    return point;
  }
};

struct ReduceParams {
  Index prefetched;    // It counts cache lines.
  Index split_blocks;  // This many blocks share each item: gridDim.y.
  Offsets starts;
  Radix items, tiles;
  Axis axes[RANK];  // The innermost comes first.
  Unroll unroll;
  Index steps;  // This many unrolled steps cover all the tiles of an item.
  Offsets ends;
  // Blocks with another blockIdx.y write other partial sums, unless they are one cluster.
  Index out_start, split_stride;
  OutAxis out[RANK];
  Index launches_dependent;
  Cluster cluster;
  IndexMap src_map;

  INLINE const Axis& inner() const { return axes[0]; }

  INLINE void prefetch_terms(const Arrays& arrays) const {
    prefetch(arrays.grad, prefetched, blockIdx.x * split_blocks + blockIdx.y);
  }

  // On the inner axis, items lie `spacing` positions apart.
  INLINE Point locate(Index item, Index spacing) const {
    Point position = items.digits(item);
    position.on[0] *= spacing;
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

  // Returns how many positions lie from `point` to the end of the unrolled axis.
  INLINE Index reach(Point point) const {
    UNROLLED for (int a = 0; a < RANK; ++a) point.on[a] = axes[a].extent - point.on[a];
    return point.pick(unroll.axis);
  }

  // Returns the offset in `out`, leaving out the inner axis.
  INLINE Index out_row(const Point& position) const {
    Index offset = out_start + Index(blockIdx.y) * split_stride;
    UNROLLED for (int a = 1; a < RANK; ++a) offset += out[a].offset(position.on[a]);
    return offset;
  }
};

struct Target {
  Out* out;
  Unweighted* unweighted_sum;

  INLINE Target(const Arrays& arrays, Index offset)
      : out(arrays.out + offset), unweighted_sum(arrays.unweighted_sum + offset) {}

  // Writes the first `count` sums, rounding each once.
  template <Access ACCESS, int COUNT>
  INLINE void store_all(Index stride, Index count, const Array<Sum, COUNT>& sums) const {
    Array<Value, COUNT> weighted, unweighted;
    UNROLLED for (int e = 0; e < COUNT; ++e) {
      weighted[e] = weighted_part(sums[e]);
      unweighted[e] = unweighted_part(sums[e]);
      if (ACCUMULATES && e < count) weighted[e] += Value(out[e * stride]);
    }
    store<ACCESS>(out, 0, stride, count, weighted);
    if (PAIRED) store<ACCESS>(unweighted_sum, 0, stride, count, unweighted);
  }

  INLINE void store_one(Sum sum) const { store_all<Access::strided, 1>(0, 1, {sum}); }
};
