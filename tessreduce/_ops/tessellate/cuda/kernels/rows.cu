// Rows: a team of `lanes` threads shares one work item, and adds its sums with shuffles.
//
//   an item is                  the team is                 for example
//   one output, if COLLAPSES    neighbours, up to a block   (4096, 1152) -> (4096, 1)
//   a vector of outputs         spread out over a warp      (832, 13, 160) -> (832, 1, 160)
//
// To load one output's terms in vectors, `window.py` presents their row with a period of WIDTH.
// With WIDTH 1 any problem fits.
#include "share.cuh"

constexpr int SUMS = COLLAPSES ? 1 : WIDTH;

struct Params {
  Index lane_bits;    // lanes = 1 << lane_bits
  Index spread_bits;  // Lanes lie 1 << spread_bits threads apart, with other items' in between.
  Index team;         // the bits of threadIdx.x that tell them apart
  Index block_items, items;
  ReduceParams reduce;
};

// Adds up the sums of `warps` neighbouring warps, for the first one.
struct Warps {
  Shared own, other;
  int team, is_first;

  static INLINE Sum* of_warp() {
    __shared__ Sum sums[WARP];
    return sums + threadIdx.x / WARP;
  }

  INLINE explicit Warps(int warps)
      : own(of_warp()), other(of_warp() + (threadIdx.x & (warps - 1))), team(warps - 1),
        is_first(!(threadIdx.x / WARP & team)) {
    settle(own.address), settle(other.address), settle(team), settle(is_first);
  }

  INLINE Sum total(Sum sum) const {
    if (team == 0) return sum;
    if (threadIdx.x % WARP == 0) *own.after() = sum;
    __syncthreads();
    return warp_total(is_first ? *other.after() : sum, team);
  }
};

extern "C" __global__ void __launch_bounds__(1024, 1) rows(const UsedArrays used, const Params p) {
  const Arrays arrays = used.all();
  const ReduceParams& reduce = p.reduce;
  reduce.prefetch_terms(arrays);
  const int spread_bits = COLLAPSES ? 0 : p.spread_bits, lanes = 1 << p.lane_bits;
  const int team = p.team, lane = (threadIdx.x & team) >> spread_bits;
  const int between = threadIdx.x & ((1 << spread_bits) - 1);
  const int in_block = (threadIdx.x >> spread_bits >> p.lane_bits << spread_bits) + between;
  const Index first = Index(blockIdx.x) * p.block_items, item = first + in_block;
  const Point position = reduce.locate(item, WIDTH);
  Share<!COLLAPSES> share(arrays, reduce, position, item < p.items, lane, lanes);

  const OutAxis& inner = reduce.out[0];
  Target target(arrays, reduce.out_row(position) + inner.offset(position.on[0]));
  const Index room = COLLAPSES || WHOLE_VECTORS ? SUMS : inner.period - position.on[0];
  int stores = item < p.items && lane == 0;
  settle(target.out), settle(stores);
  const Warps warps(COLLAPSES ? (lanes - 1) / WARP + 1 : 1);
  if (COLLAPSES) reduce.cluster.open(min(p.block_items, p.items - first));

  const Vector<Sum> own = share.sum(arrays, reduce, lanes);
  Array<Sum, SUMS> sums;
  UNROLLED for (int e = 0; e < WIDTH; ++e) sums[e % SUMS] = e < SUMS ? own[e] : sums[0] + own[e];
  warp_reduce(sums.at, team);
  if (COLLAPSES) sums[0] = warps.total(sums[0]);
  if (stores && (!COLLAPSES || reduce.cluster.gather(sums[0], in_block))) {
    target.store_all<OUT_ACCESS>(inner.stride, room, sums);
  }
  end_in_order();
}
