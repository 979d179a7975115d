// Rows: `lanes` threads share one output, and add their sums with shuffles.
//
// With WIDTH above 1 the inner axis is a row that sums to one value, and `window.py` presents it
// with a period of WIDTH. With WIDTH 1 any problem fits, which suits small ones.
#include "terms.cuh"

struct Params {
  ReduceParams reduce;
  Index lane_bits;  // lanes = 1 << lane_bits, at most a block
};

// The total of each group of `warps` neighbouring warps, for the group's first thread.
INLINE Sum block_reduce(Sum sum, int warps) {
  __shared__ Sum of_warp[WARP];
  const int warp = threadIdx.x / WARP, member = threadIdx.x % WARP;
  if (member == 0) of_warp[warp] = sum;
  __syncthreads();
  if (warp & (warps - 1)) return sum;
  return warp_reduce(member < warps ? of_warp[warp + member] : Sum{}, warps);
}

extern "C" __global__ void __launch_bounds__(1024, 1) rows(const Arrays arrays, const Params p) {
  const ReduceParams& reduce = p.reduce;
  reduce.startup.begin(arrays.grad);
  const int lanes = 1 << p.lane_bits, lane = threadIdx.x & (lanes - 1);
  const Index outputs = blockDim.x >> p.lane_bits, output = threadIdx.x >> p.lane_bits;
  const Index first = Index(blockIdx.x) * outputs, item = first + output;
  reduce.cluster.open(min(outputs, reduce.items - first));
  const bool owns = item < reduce.items;
  const Point position = reduce.locate(item);

  const auto sums = thread_reduce<false>(arrays, reduce, position, owns, lane, lanes);
  Sum sum = sums[0];
  UNROLLED for (int e = 1; e < WIDTH; ++e) sum += sums[e];
  sum = warp_reduce(sum, min(lanes, WARP));
  if (lanes > WARP) sum = block_reduce(sum, lanes / WARP);

  reduce.cluster.wait_until_open();
  if (owns && lane == 0 && reduce.cluster.gather(sum, output)) {
    const Index offset = reduce.out_row(position) + reduce.inner().out.offset(position.on[0]);
    store_sum(arrays, offset, sum);
  }
  end_in_order();
}
