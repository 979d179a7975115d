// Keeps the GPU busy while a launch starts up, which is most of a small problem's time.
// All of it needs sm_90, and does nothing on older GPUs.
#pragma once

struct Startup {
  // The bytes of `grad` to prefetch, all on 16-byte boundaries. The first blocks take a share each.
  Index first, stop, share, blocks;
  Index launches_dependent;

  // Sends for the start of `grad` while the threads work out what to load. Also lets the next
  // launch start early, as a programmatic dependent launch.
  INLINE void begin(const void* grad) const {
#if __CUDA_ARCH__ >= 900
    const unsigned block = blockIdx.x + gridDim.x * blockIdx.y;
    if (threadIdx.x == 0 && block < unsigned(blocks)) {
      const Index from = first + Index(block) * share;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                   ::"l"((const char*)grad + from), "r"(unsigned(min(share, stop - from))));
    }
    if (launches_dependent) asm volatile("griddepcontrol.launch_dependents;");
#endif
  }
};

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
