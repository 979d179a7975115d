// Columns: a block owns a window of the line. It sums the window's tiles in registers, `lanes`
// threads deep, then folds what is left in shared memory.
//
// A window holds `runs` runs of `run` positions, and each run folds to `fold_to.period` outputs:
//
//   the line                       a run is                 for example
//   has a wide period              one position             (16384, 4096) -> (1, 4096)
//   has a narrow period            the whole window         (4194304, 3) -> (1, 3)
//   is two axes, the inner short   the whole inner axis     (256, 2048, 49) -> (1, 2048, 1)
#include "fold.cuh"

struct Geometry {
  Fold fold;  // Its slots are windows, and its line's `out` axis counts runs.
  Divisor vectors;  // in a window
  Divisor lanes;
  Index lane_pitch, element_pitch;  // in shared memory: odd, against bank conflicts
  Index run, runs;
  Divisor outputs_per_run;
  OutAxis fold_to;
  Index terms_per_output;  // lanes, times the tiles of a run
  Index team_bits;         // 1 << team_bits threads, at most a warp, share an output
};

extern __shared__ Sum partial_sums[];

INLINE Sum& partial_sum(const Geometry& g, int lane, unsigned position) {
  const int vector = position / WIDTH, element = position % WIDTH;
  return partial_sums[element * int(g.element_pitch) + lane * int(g.lane_pitch) + vector];
}

INLINE void sum_window(const Arrays& arrays, const Geometry& g, Point position) {
  const Axis& line = g.fold.line();
  Index lane = threadIdx.x;
  const Index first = g.vectors.take_digit(lane) * WIDTH;
  if (lane >= g.lanes.value) return;  // The block is rounded up to whole warps.
  position.on[0] += first;
  const Index room = min(line.slot_spacing - first, line.period - position.on[0]);
  const auto sums = sum_terms<true>(arrays, g.fold, position, room, lane, g.lanes.value);
  UNROLLED for (int e = 0; e < WIDTH; ++e) partial_sum(g, lane, first + e) = sums[e];
}

INLINE void fold_window(const Arrays& arrays, const Geometry& g, Index out_row, Index first_run) {
  const OutAxis& runs = g.fold.line().out;
  const int team = 1 << g.team_bits, member = threadIdx.x & (team - 1);
  const Index outputs = min(g.runs, runs.period - first_run) * g.fold_to.period;
  for (Index first = 0; first < outputs; first += blockDim.x >> g.team_bits) {
    const Index output = first + (threadIdx.x >> g.team_bits);
    Index run = output;
    const Index phase = g.outputs_per_run.take_digit(run);
    const Index terms = output < outputs ? g.terms_per_output : 0;
    Sum sum{};
    _Pragma("unroll 4") for (Index term = member; term < terms; term += team) {
      Index tile = term;
      const Index lane = g.lanes.take_digit(tile);
      const Index within_run = phase + tile * g.fold_to.period;
      const Sum value = partial_sum(g, lane, run * g.run + min(within_run, g.run - 1));
      if (within_run < g.run) sum += value;
    }
    sum = sum_over_lanes(sum, team);
    if (output < outputs && member == 0) {
      store_sum(arrays.out + (out_row + runs.offset(first_run + run) + g.fold_to.offset(phase)), sum);
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    columns(const Arrays arrays, const Geometry g) {
  const Point position = g.fold.locate(blockIdx.x);
  sum_window(arrays, g, position);
  __syncthreads();
  const Index window = g.fold.line().slots.remainder(blockIdx.x);
  fold_window(arrays, g, g.fold.out_row(position), window * g.runs);
}
