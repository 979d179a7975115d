// Keeps the GPU busy while a launch starts up, which is most of a small problem's time.
#pragma once

// Sends for the start of an array while the threads work out what to load. The first blocks take
// up to LINES cache lines each. An even spread over all blocks is 1% slower.
INLINE void prefetch(const void* first, Index lines, unsigned block) {
  constexpr unsigned LINE = 128, LINES = 128;
  if (threadIdx.x >= LINES) return;
  // It goes round once. Under a mere `if`, the compiler would move it down to the first load.
  _Pragma("unroll 1")
  for (unsigned line = block * LINES + threadIdx.x; line < unsigned(lines); line += 1 << 30) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)first + line * LINE));
  }
}

// Whether a thread prepares its stores while its first loads are in flight. With wide indices or
// sums, it has no registers for both.
constexpr bool WORKS_AHEAD = sizeof(Index) == 4 && sizeof(Value) == 4 && !PAIRED;

// Has `value` worked out by now. The compiler would leave that until it is needed.
template <class T>
INLINE void settle(T& value) {
  if constexpr (WORKS_AHEAD && sizeof(T) == 8) asm volatile("" : "+l"(value));
  if constexpr (WORKS_AHEAD && sizeof(T) == 4) asm volatile("" : "+r"(value));
}

// The rest is for programmatic dependent launches. It does nothing before sm_90.

INLINE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_last_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Comes before a reduction's first load: the launch that writes its terms may still be running.
INLINE void wait_for_terms() {
  if (!OVERLAPS) wait_for_last_launch();
}

// Comes last. A launch that overlaps another region's must not end first, since what follows
// waits for it alone.
INLINE void end_in_order() {
  if (OVERLAPS && blockIdx.x == 0 && threadIdx.x == 0) wait_for_last_launch();
}
