// Resizes without tables or tiles, for windows that shared memory can't hold.
//
// A team of threads sums the whole window of one output, and computes each weight as it goes.
#include "taps.cuh"

struct Axis {
  FastDivmod outputs;
  Index x_stride, out_stride;
};

// The resized axes come last, and the team shares the window of the very last.
struct Params {
  Axis axes[RANK];
  Resampling resamplings[RESIZED];
  Index output_count;
};

// Sums this thread's share of the window, on axis A and those after it.
template <int A>
INLINE Total sum_window(const Params& params, const Index (&at)[RANK], const Input* x) {
  if constexpr (A == RANK) {
    return Total(Value(*x));
  } else {
    constexpr int STEP = A == RANK - 1 ? TEAM : 1;
    const Resampling& axis = params.resamplings[A - (RANK - RESIZED)];
    const Range window = axis.window(at[A], at[A] + 1);
    const Sample own(axis, IS_ADJOINT ? 0 : at[A], window.start);
    Total sum = 0;
    _Pragma("unroll 1")
    for (Index input = window.start + threadIdx.x % STEP; input < window.stop; input += STEP) {
      const Weight weight =
          IS_ADJOINT ? Sample(axis, input, at[A]).weight(0) : own.weight(input - window.start);
      if (weight == 0) continue;
      const Input* inner = x + input * params.axes[A].x_stride;
      add_term<false>(sum, weight, sum_window<A + 1>(params, at, inner));
    }
    return sum;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    resize_long(const Arrays arrays, const __grid_constant__ Params params) {
  static_assert(TEAM == 1 || TEAM == THREADS);
  __shared__ Total sums[THREADS];
  constexpr Index TEAMS = THREADS / TEAM;
  const Index first = blockIdx.x * TEAMS + threadIdx.x / TEAM;
  for (Index output = first; output < params.output_count; output += gridDim.x * TEAMS) {
    Index at[RANK], rest = output, source = 0, target = 0;
    UNROLLED for (int a = RANK - 1; a >= 0; --a) {
      at[a] = params.axes[a].outputs.take_digit(rest);
      if (a < RANK - RESIZED) source += at[a] * params.axes[a].x_stride;
      target += at[a] * params.axes[a].out_stride;
    }
    sums[threadIdx.x] = sum_window<RANK - RESIZED>(params, at, arrays.x + source);
    for (int half = TEAM / 2; half > 0; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x % TEAM == 0) arrays.out[target] = Output(sums[threadIdx.x]);
    if (TEAM > 1) __syncthreads();
  }
}
