// Columns: a block owns a window of the inner axis. It sums the window's tiles in registers,
// `lanes` threads deep, then reduces what is left in shared memory.
//
// A window holds `runs` runs of `run` positions, and each run sums to `run_out.period` outputs:
//
//   the inner axis                 a run is                 for example
//   has a wide period              one position             (16384, 4096) -> (1, 4096)
//   has a narrow period            the whole window         (4194304, 3) -> (1, 3)
//   is a short axis and the next   the whole short axis     (256, 2048, 49) -> (1, 2048, 1)
#include "share.cuh"

// An output's terms in shared memory form a grid, of lanes by the tiles of its run. This is a side.
struct Side {
  Index stride, stop;
  Index phased;       // 1 for the tiles, which start at the output's phase
  Index shift, mask;  // of the bits in a member's number that give its first term
  Index step;         // to its next

  INLINE int first(int member, int phase) const {
    return (member >> shift & mask) * stride + phased * phase;
  }
};

struct Params {
  FastDivmod vectors;  // in a window
  Index lanes, window;
  ReduceParams reduce;  // Its items are windows, and its inner `out` axis counts runs.
  Index threads;
  Index pitch;  // of a lane's sums in shared memory
  Index run, runs;
  FastDivmod outputs_per_run;
  OutAxis run_out;
  Index team_bits, team;  // 1 << team_bits threads, at most a warp, share an output.
  Side longer, shorter;
};

// What the outputs of a block have in common.
struct Window {
  Index out_row, first_run;
  int outputs;
};

// A thread's part in finishing one output from shared memory.
struct Job {
  Shared first;
  int left, across;  // how far the grid goes on from its first term, either way
  int output;        // negative unless this thread stores it
  Target target;

  static INLINE Job numbered(int number, const Arrays& arrays, const Params& p,
                             const Window& window) {
    const int output = number >> p.team_bits, member = number & p.team;
    Index run = output;
    const int phase = p.outputs_per_run.take_digit(run);
    const int a = p.shorter.first(member, phase), b = p.longer.first(member, phase);
    const bool exists = output < window.outputs;
    const Index offset = p.reduce.out[0].offset(window.first_run + run) + p.run_out.offset(phase);
    return {Shared(shared_sums + int(run * p.run + a + b)),
            exists && a < p.shorter.stop ? int(p.longer.stop) - b : 0,
            int(p.shorter.stop) - a,
            exists && member == 0 ? output : -1,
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
    sum = warp_total(sum, p.team);
    if (output >= 0 && p.reduce.cluster.gather(sum, output)) target.store_one(sum);
  }
};

extern "C" __global__ void __launch_bounds__(1024, 1)
    columns(const UsedArrays used, const Params p) {
  const Arrays arrays = used.all();
  const ReduceParams& reduce = p.reduce;
  reduce.prefetch_terms(arrays);
  Index lane = threadIdx.x;
  const Index in_window = p.vectors.take_digit(lane) * WIDTH;
  const bool is_lane = lane < p.lanes;  // The block is rounded up to whole warps.
  Point position = reduce.locate(blockIdx.x, p.window);
  position.on[0] += in_window;
  const bool owns = is_lane & (position.on[0] < reduce.inner().period);
  Share<true> share(arrays, reduce, position, owns, lane, p.lanes);

  const Index first_run = reduce.items.digits(blockIdx.x).on[0] * p.runs;
  const int outputs = min(p.runs, reduce.out[0].period - first_run) * p.run_out.period;
  const Window window{reduce.out_row(position), first_run, outputs};
  Job job = Job::numbered(threadIdx.x, arrays, p, window);
  Shared own(shared_sums + int(lane * p.pitch + in_window));
  // Whole warps go round together, for the shuffles.
  int jobs_left = (outputs << p.team_bits) - int(threadIdx.x & -WARP), stores = is_lane;
  settle(job.first.address), settle(job.left), settle(job.across), settle(job.output);
  settle(job.target.out), settle(own.address), settle(jobs_left), settle(stores);
  reduce.cluster.open(outputs);

  const Vector<Sum> sums = share.sum(arrays, reduce, p.lanes);
  if (stores) reinterpret<Words<Vector<Sum>>>(sums).write(own.after());
  __syncthreads();
  if (jobs_left > 0) job.finish(p);
  _Pragma("unroll 1") for (int done = p.threads; done < jobs_left; done += p.threads) {
    Job::numbered(done + threadIdx.x, arrays, p, window).finish(p);
  }
  end_in_order();
}
