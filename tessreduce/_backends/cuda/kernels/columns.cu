// Columns: a block owns a window of the inner axis. It sums the window's tiles in registers,
// `lanes` threads deep, then reduces what is left in shared memory.
//
// A window holds `runs` runs of `run` positions, and each run sums to `run_out.period` outputs:
//
//   the inner axis                 a run is                 for example
//   has a wide period              one position             (16384, 4096) -> (1, 4096)
//   has a narrow period            the whole window         (4194304, 3) -> (1, 3)
//   is a short axis and the next   the whole short axis     (256, 2048, 49) -> (1, 2048, 1)
#include "terms.cuh"

struct Params {
  ReduceParams reduce;       // Its items are windows, and its inner `out` axis counts runs.
  FastDivmod vectors;  // in a window
  Index lanes;
  Index pitch;  // of a lane's sums in shared memory
  Index run, runs;
  FastDivmod outputs_per_run;
  OutAxis run_out;
  // A team of at most a warp shares an output: 1 << lane_bits threads take the lanes in turn, and
  // 1 << tile_bits the tiles of the run.
  Index lane_bits, tile_bits;
  Index lanes_are_inner;  // which of a thread's two loops is the longer
};

INLINE void sum_window(const Arrays& arrays, const Params& p, Point position) {
  Index lane = threadIdx.x;
  const Index first = p.vectors.take_digit(lane) * WIDTH;
  if (lane >= p.lanes) return;  // The block is rounded up to whole warps.
  position.on[0] += first;
  const bool owns = position.on[0] < p.reduce.inner().period;
  const auto sums = thread_reduce<true>(arrays, p.reduce, position, owns, lane, p.lanes);
  reinterpret<Words<Vector<Sum>>>(sums).write(shared_sums + int(lane * p.pitch + first));
}

struct Range {
  int first, stop, step;
};

// Sums `values[a + b]` for every `a` of one range and `b` of the other.
INLINE Sum sum_grid(const Sum* values, Range outer, Range inner) {
  Sum sum{};
  _Pragma("unroll 1") for (int a = outer.first; a < outer.stop; a += outer.step) {
    _Pragma("unroll 1") for (int b = inner.first; b < inner.stop;) {
      UNROLLED for (int i = 0; i < 4; ++i, b += inner.step) {
        sum += b < inner.stop ? values[a + b] : Sum{};
      }
    }
  }
  return sum;
}

INLINE void reduce_window(const Arrays& arrays, const Params& p, Index out_row, Index first_run,
                        int outputs) {
  const OutAxis& runs = p.reduce.inner().out;
  const int team_bits = p.lane_bits + p.tile_bits, member = threadIdx.x & ((1 << team_bits) - 1);
  const int pitch = p.pitch, period = p.run_out.period;
  const Range lanes{(member >> p.tile_bits) * pitch, int(p.lanes) * pitch, pitch << p.lane_bits};
  const int first_tile = member & ((1 << p.tile_bits) - 1);

  // Whole warps go round together, for the shuffles.
  for (int job = threadIdx.x; job - int(threadIdx.x % WARP) < outputs << team_bits;
       job += blockDim.x) {
    const bool owns = job >> team_bits < outputs;
    Index run = job >> team_bits;
    const int phase = p.outputs_per_run.take_digit(run);
    const Range tiles{phase + first_tile * period, owns ? int(p.run) : 0, period << p.tile_bits};
    Sum sum = sum_grid(shared_sums + int(run * p.run), p.lanes_are_inner ? tiles : lanes,
                       p.lanes_are_inner ? lanes : tiles);
    sum = warp_reduce(sum, 1 << team_bits);
    if (owns && member == 0 && p.reduce.cluster.gather(sum, job >> team_bits)) {
      const Index offset = out_row + runs.offset(first_run + run) + p.run_out.offset(phase);
      store_sum(arrays, offset, sum);
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    columns(const Arrays arrays, const Params p) {
  const ReduceParams& reduce = p.reduce;
  reduce.startup.begin(arrays.grad);
  const Index first_run = reduce.inner().items.remainder(blockIdx.x) * p.runs;
  const int outputs = min(p.runs, reduce.inner().out.period - first_run) * p.run_out.period;
  reduce.cluster.open(outputs);
  const Point position = reduce.locate(blockIdx.x);
  sum_window(arrays, p, position);
  __syncthreads();
  reduce.cluster.wait_until_open();
  reduce_window(arrays, p, reduce.out_row(position), first_run, outputs);
  end_in_order();
}
