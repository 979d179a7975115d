// Rows: a group of threads shares one work item, and adds up its sums with shuffles.
//
//   an item is                  the group is                for example
//   one output, if COLLAPSES    neighbours, up to a block   (4096, 1152) -> (4096, 1)
//   a vector of outputs         spread out over a warp      (832, 13, 160) -> (832, 1, 160)
//
// To load one output's terms in vectors, `window.py` presents their row with a period of WIDTH.
// With WIDTH 1 any problem fits.
#include "tile_loop.cuh"

constexpr int SUMS = COLLAPSES ? 1 : WIDTH;

struct Params {
  Index group_bits;   // A group has 1 << group_bits threads.
  Index spread_bits;  // They lie 1 << spread_bits apart, with other groups' threads in between.
  Index group_mask;   // These bits of threadIdx.x tell them apart.
  Index block_items, items;
  ReduceParams reduce;
};

// Adds up the sums of `warps` neighbouring warps. The first of them gets the total.
struct WarpSums {
  SharedPtr own, other;
  int mask, is_first;

  static INLINE Sum* of_warp() {
    __shared__ Sum sums[WARP];
    return sums + threadIdx.x / WARP;
  }

  INLINE explicit WarpSums(int warps)
      : own(of_warp()), other(of_warp() + (threadIdx.x & (warps - 1))), mask(warps - 1),
        is_first(!(threadIdx.x / WARP & mask)) {
    compute_now(own.address, other.address, mask, is_first);
  }

  INLINE Sum total(Sum sum) const {
    if (mask == 0) return sum;
    if (threadIdx.x % WARP == 0) *own.after() = sum;
    __syncthreads();
    return warp_total(is_first ? *other.after() : sum, mask);
  }
};

extern "C" __global__ void __launch_bounds__(1024, 1) rows(const UsedArrays used, const Params p) {
  const Arrays arrays = used.all();
  const ReduceParams& reduce = p.reduce;
  reduce.prefetch_terms(arrays);
  const int spread_bits = COLLAPSES ? 0 : p.spread_bits, group_size = 1 << p.group_bits;
  const int mask = p.group_mask, member = (threadIdx.x & mask) >> spread_bits;
  const int between = threadIdx.x & ((1 << spread_bits) - 1);
  const int in_block = (threadIdx.x >> spread_bits >> p.group_bits << spread_bits) + between;
  const Index first = Index(blockIdx.x) * p.block_items, item = first + in_block;
  const Point position = reduce.locate(item, WIDTH);
  TileLoop<!COLLAPSES> loop(arrays, reduce, position, item < p.items, member, group_size);

  const OutAxis& inner = reduce.out[0];
  Target target(arrays, reduce.out_row(position) + inner.offset(position.on[0]));
  const Index room = COLLAPSES || WHOLE_VECTORS ? SUMS : inner.period - position.on[0];
  int stores = item < p.items && member == 0;
  compute_now(target.out, stores);
  const WarpSums warps(COLLAPSES ? (group_size - 1) / WARP + 1 : 1);
  if (COLLAPSES) reduce.cluster.open(min(p.block_items, p.items - first));

  const Vector<Sum> own = loop.sum(arrays, reduce, group_size);
  Array<Sum, SUMS> sums;
  UNROLLED for (int e = 0; e < WIDTH; ++e) sums[e % SUMS] = e < SUMS ? own[e] : sums[0] + own[e];
  warp_reduce(sums.at, mask);
  if (COLLAPSES) sums[0] = warps.total(sums[0]);
  if (stores && (!COLLAPSES || reduce.cluster.gather(sums[0], in_block))) {
    target.store_all<OUT_ACCESS>(inner.stride, room, sums);
  }
  end_in_order();
}
