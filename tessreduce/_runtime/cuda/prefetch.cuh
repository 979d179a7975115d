// Keeps memory busy while a launch starts up, which is most of a small problem's time.
#pragma once

// Prefetches the first `lines` cache lines of an array while threads compute their addresses. The
// first blocks take `per_block` lines each. An even spread over all blocks is 1% slower.
INLINE void prefetch(const void* first, Index lines, unsigned block, unsigned per_block = 128) {
  constexpr unsigned LINE = 128;
  if (threadIdx.x >= per_block) return;
  // This loop runs once. With an `if`, the compiler would move it down to the first load.
  _Pragma("unroll 1")
  for (unsigned line = block * per_block + threadIdx.x; line < unsigned(lines); line += 1 << 30) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)first + line * LINE));
  }
}
