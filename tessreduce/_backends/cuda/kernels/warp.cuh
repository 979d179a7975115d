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

// The total of each group of `lanes` neighbouring threads, a power of two. The whole warp calls it.
template <class T>
INLINE T warp_reduce(T sum, int lanes) {
  _Pragma("unroll 1") for (int distance = lanes / 2; distance > 0; distance /= 2) {
    sum += from_partner(sum, distance);
  }
  return sum;
}
