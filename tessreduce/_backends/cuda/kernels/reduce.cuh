// What the three reduction kernels share: the problem's parameters, and finishing a sum.
//
// A *work item* is one output, a position in the period of every axis, or WIDTH neighbouring
// ones on the inner axis. Its *terms* are the elements at that position in every tile.
// The order of additions follows from the parameters alone, so every run gives the same bits.
#pragma once

#include "cluster.cuh"
#include "index_map.cuh"
#include "startup.cuh"
#include "vectors.cuh"

constexpr bool WEIGHTED = BIG_ARRAYS > 1;
constexpr bool WRITES_GRAD_X = BIG_ARRAYS > 2;  // grad_x = grad * conj(tessellated src)
// Within `Offsets`.
constexpr int GRAD = 0, WEIGHT = WEIGHTED ? 1 : 0, GRAD_X = WRITES_GRAD_X ? 2 : 0;

struct Arrays {
  const Grad* grad;
  Out* out;
  Plain* plain;  // If PAIRED, the sum of `grad` alone, at the same offsets as in `out`.
  const Weight* weight;
  const Src* src;
  Weight* grad_x;  // In the gradient of `multiply`, the weight is x.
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
  FastDivmod tiles;
  FastDivmod items;
  Index item_spacing;  // positions from one item to the next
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

// A thread loads UNROLL vectors that lie `step` positions apart on one axis. They share their
// index arithmetic, which would otherwise cost more than the loads.
struct Unroll {
  Index axis, extent, step;
  Index inner_step;  // `step` if the axis is the inner one, else 0
  Offsets jump;     // `step` in memory
};

struct ReduceParams {
  Startup startup;
  Cluster cluster;
  Index items;
  Index steps;  // unrolled steps, to cover all the tiles of an item
  Unroll unroll;
  // Blocks with another blockIdx.y write other partial sums, unless they are one cluster.
  Index out_start, split_stride;
  Offsets starts, ends;
  Axis axes[RANK];  // innermost first
  IndexMap src_map;

  INLINE const Axis& inner() const { return axes[0]; }

  INLINE Point locate(Index item) const {
    Point position;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Index digit = a < RANK - 1 ? axes[a].items.take_digit(item) : item;
      position.on[a] = digit * axes[a].item_spacing;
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

  // The offset in `out`, leaving out the inner axis.
  INLINE Index out_row(const Point& position) const {
    Index offset = out_start + Index(blockIdx.y) * split_stride;
    UNROLLED for (int a = 1; a < RANK; ++a) offset += axes[a].out.offset(position.on[a]);
    return offset;
  }
};

// Writes a finished sum, rounding once.
INLINE void store_sum(const Arrays& arrays, Index offset, Sum sum) {
  const Value weighted = weighted_part(sum);
  arrays.out[offset] = Out(ACCUMULATES ? Value(arrays.out[offset]) + weighted : weighted);
  if (PAIRED) arrays.plain[offset] = Plain(plain_part(sum));
}
