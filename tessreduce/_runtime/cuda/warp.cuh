// Sums across the threads of a warp.
#pragma once

constexpr int WARP = 32;

template <class T>
INLINE T from_partner(T x, int distance) {
  return __shfl_xor_sync(~0u, x, distance);
}

template <class T>
INLINE Complex<T> from_partner(Complex<T> z, int distance) {
  return {from_partner(z.re, distance), from_partner(z.im, distance)};
}

// The totals of each team: the threads whose numbers differ only in the bits of `team`. The whole
// warp calls it.
template <class T, int COUNT>
INLINE void warp_reduce(T (&sums)[COUNT], int team) {
  // A branch costs about what one shuffle does, so a lone sum takes its steps in two groups.
  constexpr int GROUP = COUNT == 1 ? 8 : 2;
  UNROLLED for (int least = 1; least < WARP; least *= GROUP) {
    if (!(team & (least * GROUP - least) & (WARP - 1))) continue;
    UNROLLED for (int distance = least; distance < min(least * GROUP, WARP); distance *= 2) {
      UNROLLED for (T& sum : sums) {
        const T other = from_partner(sum, distance);
        if (GROUP == 2 || team & distance) sum += other;
      }
    }
  }
}

template <class T>
INLINE T warp_total(T sum, int team) {
  T sums[]{sum};
  warp_reduce(sums, team);
  return sums[0];
}
