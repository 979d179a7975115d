// Defines the element types and the conversions between them.
//
// A kernel's source is its package's `types.cuh`, which includes this file, then its variant's
// constants and type names, which `launch.py` writes, then one .cu file. It includes no toolkit
// header, so it compiles in a fraction of a second wherever NVRTC is.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

// Says how the elements of one vector lie in memory.
enum class Access {
  aligned,  // side by side, on a vector boundary
  shifted,  // side by side, anywhere
  strided,  // a run-time stride apart
  same,     // all at one address
  ends,     // the first few at one address, and the rest at another
  runs,     // each the sum of RUN neighbours; the runs lie side by side, on a vector boundary
};

struct float16 {
  unsigned short bits;

  float16() = default;
  INLINE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  INLINE explicit float16(double x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }

  INLINE operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;

  INLINE explicit bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;  // The paired conversion has four times the throughput of the single one.
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    bits = pair;
#else
    const unsigned wide = __float_as_uint(x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }

  INLINE explicit bfloat16(double x) : bfloat16(round_to_odd(x)) {}

  INLINE operator float() const { return __uint_as_float(unsigned(bits) << 16); }

  // Rounding the result to bfloat16 gives the same as rounding x directly.
  static INLINE float round_to_odd(double x) {
    const float truncated = __double2float_rz(x);
    return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
  }
};

// The float8 types are only read. A float holds each of their values exactly.
struct float8_e5m2 {
  unsigned char bits;

  // It is the upper byte of a float16.
  INLINE operator float() const {
    float16 wide;
    wide.bits = bits << 8;
    return wide;
  }
};

struct float8_e4m3fn {
  unsigned char bits;

  // Its bits in a float16's places make a number 256 times smaller, even if it is subnormal.
  INLINE operator float() const {
    float16 scaled;
    scaled.bits = (signed char)bits * 128 & 0xbf80;
    return (bits & 0x7f) == 0x7f ? __uint_as_float(0x7fffffff) : scaled * 256.0f;
  }
};

struct float8_e8m0fnu {
  unsigned char bits;

  // It is a float's exponent, except that 0 stands for 2^-127 and 255 for NaN.
  INLINE operator float() const {
    return __uint_as_float(unsigned(bits) << 23 | (bits == 0 || bits == 255) << 22);
  }
};

template <bool, class A, class B> struct Choose { using Type = B; };
template <class A, class B> struct Choose<true, A, B> { using Type = A; };
template <bool IF, class A, class B> using Conditional = typename Choose<IF, A, B>::Type;

template <class T> constexpr bool IS_BFLOAT16 = false;
template <> constexpr bool IS_BFLOAT16<bfloat16> = true;

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  Complex() = default;
  INLINE Complex(T re, T im) : re(re), im(im) {}
  template <class Real>
  INLINE explicit Complex(Real x) : re(x), im(0) {}
  template <class Other>
  INLINE explicit Complex(Complex<Other> z) : re(z.re), im(z.im) {}

  INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  INLINE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  INLINE void operator+=(Complex z) { *this = *this + z; }
};

template <class T> INLINE T conjugate(T x) { return x; }
template <class T> INLINE Complex<T> conjugate(Complex<T> z) { return {z.re, -z.im}; }

// The other dtypes go by their Python names. int64 is unsigned so that its sums wrap.
using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = unsigned long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class To, class From>
INLINE To reinterpret(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}
