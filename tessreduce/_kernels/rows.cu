// Rows: `lanes` threads share one output, and add their sums with shuffles.
//
// With WIDTH above 1 the line is a row that sums to one value, and the planner presents it with a
// period of WIDTH. With WIDTH 1 any problem fits, which suits small ones.
#include "terms.cuh"

struct Geometry {
  Fold fold;
  Index lane_bits;  // lanes = 1 << lane_bits, at most a block
};

// The total of each group of `warps` neighbouring warps, for the group's first thread.
INLINE Sum sum_over_warps(Sum sum, int warps) {
  __shared__ Sum of_warp[WARP];
  const int warp = threadIdx.x / WARP, member = threadIdx.x % WARP;
  if (member == 0) of_warp[warp] = sum;
  __syncthreads();
  if (warp & (warps - 1)) return sum;
  return sum_over_lanes(member < warps ? of_warp[warp + member] : Sum{}, warps);
}

extern "C" __global__ void __launch_bounds__(1024, 1) rows(const Arrays arrays, const Geometry g) {
  const Fold& fold = g.fold;
  fold.overlap.begin(arrays.grad);
  const int lanes = 1 << g.lane_bits, lane = threadIdx.x & (lanes - 1);
  const Index outputs = blockDim.x >> g.lane_bits, output = threadIdx.x >> g.lane_bits;
  const Index first = Index(blockIdx.x) * outputs, slot = first + output;
  fold.cluster.open(min(outputs, fold.slots - first));
  const bool owns = slot < fold.slots;
  const Point position = fold.locate(slot);

  const auto sums = sum_terms<false>(arrays, fold, position, owns, lane, lanes);
  Sum sum = sums[0];
  UNROLLED for (int e = 1; e < WIDTH; ++e) sum += sums[e];
  sum = sum_over_lanes(sum, min(lanes, WARP));
  if (lanes > WARP) sum = sum_over_warps(sum, lanes / WARP);

  fold.cluster.wait_until_open();
  if (owns && lane == 0 && fold.cluster.gather(sum, output)) {
    store_sum(arrays.out + (fold.out_row(position) + fold.line().out.offset(position.on[0])), sum);
  }
}
