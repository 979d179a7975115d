// Addresses a block's dynamic shared memory, and fills it while the block does other work.
#pragma once

#include "words.cuh"

extern __shared__ uint4 shared_vectors[];

template <class T>
INLINE T* in_shared(int bytes) {
  return (T*)((char*)shared_vectors + bytes);
}

// Copies an aligned vector. `finish_loads` waits for it.
INLINE void start_copy(const void* global, void* shared) {
#if __CUDA_ARCH__ >= 800
  const unsigned target = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global));
#else
  Words<uint4>::read(global).write(shared);
#endif
}

// The whole block must call it.
INLINE void finish_loads() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
