// Columns: a block owns a window of the inner axis. `group_size` threads loop each vector of it
// and sum its tiles in registers. The block then reduces their sums in shared memory.
//
// A window holds `runs` runs of `run` positions, and each run sums to `run_out.period` outputs:
//
//   the inner axis                 a run is                 for example
//   has a wide period              one position             (16384, 4096) -> (1, 4096)
//   has a narrow period            the whole window         (4194304, 3) -> (1, 3)
//   is a short axis and the next   the whole short axis     (256, 2048, 49) -> (1, 2048, 1)
#include "tile_loop.cuh"

// In shared memory, an output's terms form a grid of threads by tiles. This is one side of it.
struct Side {
  Index stride, stop;
  Index phased;       // It is 1 for the tiles, which start at the output's phase.
  Index shift, mask;  // They select the bits of a lane's number that give its first term.
  Index step;         // A lane's terms lie this far apart.

  INLINE int first(int lane, int phase) const {
    return (lane >> shift & mask) * stride + phased * phase;
  }
};

struct Params {
  FastDivmod vectors;  // A window has this many.
  Index group_size, window;
  ReduceParams reduce;  // Its items are windows, and its inner `out` axis counts runs.
  Index threads;
  Index pitch;  // The sums of a group's threads lie this far apart in shared memory.
  Index run, runs;
  FastDivmod outputs_per_run;
  OutAxis run_out;
  Index lane_bits, lane_mask;  // 1 << lane_bits lanes of a warp finish each output.
  Side longer, shorter;
};

struct Window {
  Index out_row, first_run;
  int outputs;
};

// Holds one lane's part in finishing an output from shared memory.
struct Job {
  SharedPtr first;
  int left, across;  // The grid extends this far from its first term, along either side.
  int output;        // It is negative unless this thread stores the output.
  Target target;

  static INLINE Job numbered(int number, const Arrays& arrays, const Params& p,
                             const Window& window) {
    const int output = number >> p.lane_bits, lane = number & p.lane_mask;
    Index run = output;
    const int phase = p.outputs_per_run.take_digit(run);
    const int a = p.shorter.first(lane, phase), b = p.longer.first(lane, phase);
    const bool exists = output < window.outputs;
    const Index offset = p.reduce.out[0].offset(window.first_run + run) + p.run_out.offset(phase);
    return {SharedPtr(shared_sums + int(run * p.run + a + b)),
            exists && a < p.shorter.stop ? int(p.longer.stop) - b : 0,
            int(p.shorter.stop) - a,
            exists && lane == 0 ? output : -1,
            Target(arrays, window.out_row + offset)};
  }

  INLINE void finish(const Params& p) const {
    constexpr int AT_ONCE = WIDTH > 4 ? 8 : 4;
    const int step = p.longer.step;
    Sum sum{};
    int a = 0, b = 0;
    _Pragma("unroll 1") do {
      const Sum* const next = first.after((a + b) * sizeof(Sum));
      Sum terms[AT_ONCE];
      UNROLLED for (int i = 0; i < AT_ONCE; ++i) {
        terms[i] = i * step < left - b ? next[i * step] : Sum{};
      }
      UNROLLED for (int half = AT_ONCE / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; ++i) terms[i] += terms[i + half];
      }
      sum += terms[0];
      b += AT_ONCE * step;
      if (b >= left) a += p.shorter.step, b = 0;
    } while (a < across);
    sum = warp_total(sum, p.lane_mask);
    if (output >= 0 && p.reduce.cluster.gather(sum, output)) target.store_one(sum);
  }
};

extern "C" __global__ void __launch_bounds__(1024, 1)
    columns(const UsedArrays used, const Params p) {
  const Arrays arrays = used.all();
  const ReduceParams& reduce = p.reduce;
  reduce.prefetch_terms(arrays);
  Index member = threadIdx.x;
  const Index in_window = p.vectors.take_digit(member) * WIDTH;
  const bool is_member = member < p.group_size;  // The block is rounded up to whole warps.
  Point position = reduce.locate(blockIdx.x, p.window);
  position.on[0] += in_window;
  const bool owns = is_member & (position.on[0] < reduce.inner().period);
  TileLoop<true> loop(arrays, reduce, position, owns, member, p.group_size);

  const Index first_run = reduce.items.digits(blockIdx.x).on[0] * p.runs;
  const int outputs = min(p.runs, reduce.out[0].period - first_run) * p.run_out.period;
  const Window window{reduce.out_row(position), first_run, outputs};
  Job job = Job::numbered(threadIdx.x, arrays, p, window);
  SharedPtr own(shared_sums + int(member * p.pitch + in_window));
  // Whole warps loop together, because the shuffles need every lane.
  int jobs_left = (outputs << p.lane_bits) - int(threadIdx.x & -WARP), stores = is_member;
  compute_now(job.first.address, job.left, job.across, job.output, job.target.out);
  compute_now(own.address, jobs_left, stores);
  reduce.cluster.open(outputs);

  const Vector<Sum> sums = loop.sum(arrays, reduce, p.group_size);
  if (stores) reinterpret<Words<Vector<Sum>>>(sums).write(own.after());
  __syncthreads();
  if (jobs_left > 0) job.finish(p);
  _Pragma("unroll 1") for (int done = p.threads; done < jobs_left; done += p.threads) {
    Job::numbered(done + threadIdx.x, arrays, p, window).finish(p);
  }
  end_in_order();
}
