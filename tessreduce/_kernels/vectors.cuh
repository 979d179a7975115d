// Loading and storing WIDTH neighbouring elements at a time, however they lie in memory.
#pragma once

#include "indices.cuh"

template <class T, int COUNT>
struct Array {
  T at[COUNT];

  INLINE T& operator[](int e) { return at[e]; }
  INLINE const T& operator[](int e) const { return at[e]; }
};

template <class T>
using Vector = Array<T, WIDTH>;

// The widest type that one instruction moves, up to BYTES.
template <int BYTES> struct WordOf { using Type = uint4; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<1> { using Type = unsigned char; };

// The bits of a T, in as few words as it fits.
template <class T>
struct Words {
  using Word = typename WordOf<sizeof(T)>::Type;
  static constexpr int COUNT = sizeof(T) / sizeof(Word);
  Word at[COUNT];

  static INLINE Words read(const void* address) {
    Words words;
    UNROLLED for (int i = 0; i < COUNT; ++i) words.at[i] = __ldg((const Word*)address + i);
    return words;
  }

  INLINE void write(void* address) const {
    UNROLLED for (int i = 0; i < COUNT; ++i) ((Word*)address)[i] = at[i];
  }
};

template <class T>
INLINE T read(const T* address) {
  return reinterpret<T>(Words<T>::read(address));
}

// The elements of a vector of T whose bits are in `bits`, converted.
template <class To, class T, class Bits>
INLINE Vector<To> unpack(const Bits& bits) {
  Vector<To> vector;
  UNROLLED for (int e = 0; e < WIDTH; ++e) {
    if constexpr (IS_BFLOAT16<T> && WIDTH > 1) {  // one instruction, where the compiler takes two
      const unsigned pair = reinterpret<Array<unsigned, WIDTH / 2>>(bits)[e / 2];
      vector[e] = To(__uint_as_float(e % 2 ? pair & 0xffff0000 : pair << 16));
    } else {
      vector[e] = To(reinterpret<Vector<T>>(bits)[e]);
    }
  }
  return vector;
}

// An array that is read in vectors.
template <class T>
struct Source {
  const T* data;
  Index stride;  // between a vector's elements
  Index end;     // one past the array's greatest offset
};

// A load in two halves, so that a thread can start many before it waits for any. Elements from
// `count` on come back as zeros, and nothing outside the array's 8-byte words is touched.
template <class T, Access ACCESS>
struct Load;

template <class T>
struct Load<T, Access::aligned> {
  Words<Vector<T>> words;

  INLINE void start(const Source<T>& source, Index offset, int count) {
    words = {};
    if (count > 0) words = words.read(source.data + offset);  // An aligned vector is never partial.
  }

  template <class To>
  INLINE Vector<To> finish(const Source<T>&, Index, int) const {
    return unpack<To, T>(words);
  }
};

template <class T>
struct Load<T, Access::strided> {
  Words<T> elements[WIDTH];

  INLINE void start(const Source<T>& source, Index offset, int count) {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      elements[e] = {};
      if (e < count) elements[e] = Words<T>::read(source.data + (offset + e * source.stride));
    }
  }

  INLINE void gather(const T* data, const Index (&offsets)[WIDTH]) {
    UNROLLED for (int e = 0; e < WIDTH; ++e) elements[e] = Words<T>::read(data + offsets[e]);
  }

  template <class To>
  INLINE Vector<To> finish(const Source<T>&, Index, int) const {
    Vector<To> vector;
    UNROLLED for (int e = 0; e < WIDTH; ++e) vector[e] = To(reinterpret<T>(elements[e]));
    return vector;
  }
};

template <class T>
struct Load<T, Access::same> {
  Words<T> element;

  INLINE void start(const Source<T>& source, Index offset, int count) {
    element = {};
    if (count > 0) element = Words<T>::read(source.data + offset);
  }

  template <class To>
  INLINE Vector<To> finish(const Source<T>&, Index, int count) const {
    Vector<To> vector;
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      vector[e] = e < count ? To(reinterpret<T>(element)) : To{};
    }
    return vector;
  }
};

// Reads the aligned 8-byte words that cover the vector, and shifts it into place in registers.
template <class T>
struct Load<T, Access::shifted> {
  static constexpr int REGISTERS = sizeof(Vector<T>) / 4;
  static_assert(sizeof(T) <= 4 && REGISTERS % 2 == 0);
  uint2 words[REGISTERS / 2 + 1];

  static INLINE bool overruns(const Source<T>& source, Index offset) {
    return offset > source.end - Index(sizeof(words) / sizeof(T));
  }

  INLINE void start(const Source<T>& source, Index offset, int count) {
    const uint2* first = (const uint2*)(size_t(source.data + offset) & ~size_t(7));
    const bool wanted = count > 0 && !overruns(source, offset);
    UNROLLED for (int i = 0; i <= REGISTERS / 2; ++i) words[i] = wanted ? __ldg(first + i) : uint2{};
  }

  template <class To>
  INLINE Vector<To> finish(const Source<T>& source, Index offset, int count) const {
    if (count > 0 && overruns(source, offset)) {  // the array's last vector or two
      Load<T, Access::strided> one_by_one;
      one_by_one.start({source.data, 1, source.end}, offset, count);
      return one_by_one.template finish<To>(source, offset, count);
    }
    const unsigned bytes = unsigned(size_t(source.data)) + unsigned(offset) * unsigned(sizeof(T));
    unsigned shifted[REGISTERS + 1];
    UNROLLED for (int i = 0; i <= REGISTERS; ++i) shifted[i] = bytes & 4 ? half(i + 1) : half(i);
    if constexpr (sizeof(T) < 4) {
      UNROLLED for (int i = 0; i < REGISTERS; ++i) {
        shifted[i] = __funnelshift_r(shifted[i], shifted[i + 1], 8 * bytes);
      }
    }
    if (__builtin_expect(count > 0 && count < WIDTH, 0)) {
      UNROLLED for (int i = 0; i < REGISTERS; ++i) {
        shifted[i] &= __funnelshift_lc(~0u, 0, max(count * 8 * int(sizeof(T)) - 32 * i, 0));
      }
    }
    return unpack<To, T>(shifted);
  }

  INLINE unsigned half(int i) const { return i % 2 ? words[i / 2].y : words[i / 2].x; }
};

// Rounds the first `count` elements to T and writes them.
template <Access ACCESS, class T, class From>
INLINE void store(T* data, Index offset, Index stride, int count, const Vector<From>& values) {
  Vector<T> rounded;
  UNROLLED for (int e = 0; e < WIDTH; ++e) rounded[e] = T(values[e]);
  if (ACCESS == Access::aligned && count >= WIDTH) {
    reinterpret<Words<Vector<T>>>(rounded).write(data + offset);
  } else {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      if (e < count) data[offset + e * stride] = rounded[e];
    }
  }
}
