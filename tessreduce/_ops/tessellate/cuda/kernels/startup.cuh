// Keeps the GPU busy while a launch starts up, which is most of a small problem's time.
#pragma once

#include "prefetch.cuh"

// A thread prepares its stores while its first loads are in flight, unless wide indices or sums
// leave it too few registers.
constexpr bool WORKS_AHEAD = sizeof(Index) == 4 && sizeof(Value) == 4 && !PAIRED;

// Forces values into registers here. The compiler would put that off until they are needed.
template <class T, class... Rest>
INLINE void compute_now(T& value, Rest&... rest) {
  if constexpr (WORKS_AHEAD && sizeof(T) == 8) asm volatile("" : "+l"(value));
  if constexpr (WORKS_AHEAD && sizeof(T) == 4) asm volatile("" : "+r"(value));
  (compute_now(rest), ...);
}

// The rest is for programmatic dependent launches. It does nothing before sm_90.

INLINE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Call this before the first load: the launch that writes the terms may still be running.
INLINE void wait_for_terms() {
  if (!OVERLAPS) wait_for_previous_launch();
}

// Call this last. The next launch waits only for this one, so this one must not end before another
// region's launch that it overlaps.
INLINE void end_in_order() {
  if (OVERLAPS && blockIdx.x == 0 && threadIdx.x == 0) wait_for_previous_launch();
}
