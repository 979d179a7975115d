// Columns: a block owns a window of the line. It sums the window's tiles in registers, `lanes`
// threads deep, then folds what is left in shared memory.
//
// A window holds `runs` runs of `run` positions, and each run folds to `fold_to.period` outputs:
//
//   the line                       a run is                 for example
//   has a wide period              one position             (16384, 4096) -> (1, 4096)
//   has a narrow period            the whole window         (4194304, 3) -> (1, 3)
//   is two axes, the inner short   the whole inner axis     (256, 2048, 49) -> (1, 2048, 1)
#include "terms.cuh"

struct Geometry {
  Fold fold;        // Its slots are windows, and its line's `out` axis counts runs.
  Divisor vectors;  // in a window
  Index lanes;
  Index pitch;  // of a lane's sums in shared memory
  Index run, runs;
  Divisor outputs_per_run;
  OutAxis fold_to;
  // A team of at most a warp shares an output: 1 << lane_bits threads take the lanes in turn, and
  // 1 << tile_bits the tiles of the run.
  Index lane_bits, tile_bits;
  Index lanes_are_inner;  // which of a thread's two loops is the longer
};

INLINE void sum_window(const Arrays& arrays, const Geometry& g, Point position) {
  Index lane = threadIdx.x;
  const Index first = g.vectors.take_digit(lane) * WIDTH;
  if (lane >= g.lanes) return;  // The block is rounded up to whole warps.
  position.on[0] += first;
  const bool owns = position.on[0] < g.fold.line().period;
  const auto sums = sum_terms<true>(arrays, g.fold, position, owns, lane, g.lanes);
  reinterpret<Words<Vector<Sum>>>(sums).write(shared_sums + int(lane * g.pitch + first));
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

INLINE void fold_window(const Arrays& arrays, const Geometry& g, Index out_row, Index first_run,
                        int outputs) {
  const OutAxis& runs = g.fold.line().out;
  const int team_bits = g.lane_bits + g.tile_bits, member = threadIdx.x & ((1 << team_bits) - 1);
  const int pitch = g.pitch, period = g.fold_to.period;
  const Range lanes{(member >> g.tile_bits) * pitch, int(g.lanes) * pitch, pitch << g.lane_bits};
  const int first_tile = member & ((1 << g.tile_bits) - 1);

  // Whole warps go round together, for the shuffles.
  for (int task = threadIdx.x; task - int(threadIdx.x % WARP) < outputs << team_bits;
       task += blockDim.x) {
    const bool owns = task >> team_bits < outputs;
    Index run = task >> team_bits;
    const int phase = g.outputs_per_run.take_digit(run);
    const Range tiles{phase + first_tile * period, owns ? int(g.run) : 0, period << g.tile_bits};
    Sum sum = sum_grid(shared_sums + int(run * g.run), g.lanes_are_inner ? tiles : lanes,
                       g.lanes_are_inner ? lanes : tiles);
    sum = sum_over_lanes(sum, 1 << team_bits);
    if (owns && member == 0 && g.fold.cluster.gather(sum, task >> team_bits)) {
      store_sum(arrays.out + (out_row + runs.offset(first_run + run) + g.fold_to.offset(phase)), sum);
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    columns(const Arrays arrays, const Geometry g) {
  const Fold& fold = g.fold;
  fold.overlap.begin(arrays.grad);
  const Index first_run = fold.line().slots.remainder(blockIdx.x) * g.runs;
  const int outputs = min(g.runs, fold.line().out.period - first_run) * g.fold_to.period;
  fold.cluster.open(outputs);
  const Point position = fold.locate(blockIdx.x);
  sum_window(arrays, g, position);
  __syncthreads();
  fold.cluster.wait_until_open();
  fold_window(arrays, g, fold.out_row(position), first_run, outputs);
}
