// Sums across the threads of a warp.
#pragma once

constexpr int WARP = 32;

template <class T>
INLINE T shuffle_xor(T x, int distance) {
  return __shfl_xor_sync(~0u, x, distance);
}

template <class T>
INLINE Complex<T> shuffle_xor(Complex<T> z, int distance) {
  return {shuffle_xor(z.re, distance), shuffle_xor(z.im, distance)};
}

// Sums over lanes whose numbers differ only in the bits of `mask`. The whole warp must call it.
template <class T, int COUNT>
INLINE void warp_reduce(T (&sums)[COUNT], int mask) {
  // A branch costs about what one shuffle does, so a lone sum takes its steps in two groups.
  constexpr int GROUP = COUNT == 1 ? 8 : 2;
  UNROLLED for (int least = 1; least < WARP; least *= GROUP) {
    if (!(mask & (least * GROUP - least) & (WARP - 1))) continue;
    UNROLLED for (int distance = least; distance < min(least * GROUP, WARP); distance *= 2) {
      UNROLLED for (T& sum : sums) {
        const T other = shuffle_xor(sum, distance);
        if (GROUP == 2 || mask & distance) sum += other;
      }
    }
  }
}

template <class T>
INLINE T warp_total(T sum, int mask) {
  T sums[]{sum};
  warp_reduce(sums, mask);
  return sums[0];
}
