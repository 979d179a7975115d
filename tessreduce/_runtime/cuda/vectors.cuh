// Loads and stores WIDTH neighbouring elements at a time, however they lie in memory.
#pragma once

#include "indices.cuh"
#include "words.cuh"

// Holds one offset, or one stride, for each of the big arrays.
struct Offsets {
  Index of[BIG_ARRAYS];

  INLINE Offsets plus(Index steps, const Offsets& strides) const {
    Offsets sum;
    UNROLLED for (int i = 0; i < BIG_ARRAYS; ++i) sum.of[i] = of[i] + steps * strides.of[i];
    return sum;
  }
};

template <class T>
using Vector = Array<T, WIDTH>;

// Splits a load into `start` and `get`, so that a thread can start many before it waits for any.
//
// `start` loads `count` elements. With none, it reads nothing and `get` returns zeros. Otherwise
// elements from `count` on are arbitrary, and it reads up to REACH elements from `first`: the
// caller checks that the array is that long.
template <class T, Access ACCESS>
struct Load;

template <class T>
struct Load<T, Access::aligned> {
  static constexpr int REACH = WIDTH;
  Words<Vector<T>> words;

  INLINE void start(const T* first, Index, Index count) {
    words = {};
    if (count > 0) words = words.read(first);
  }

  template <class To>
  INLINE To get(int e) const {
    return unpack<To, T>(words, e);
  }
};

// Reads the aligned 8-byte words that cover the vector, and shifts it into place in registers.
template <class T>
struct Load<T, Access::shifted> {
  static constexpr int WORDS = sizeof(Vector<T>) / 8 + 1, REACH = WORDS * 8 / sizeof(T);
  static_assert(sizeof(T) <= 4 && WORDS > 1);
  uint2 words[WORDS];
  unsigned address;

  INLINE void start(const T* first, Index, Index count) {
    address = size_t(first);
    // A plain cast would hide from the compiler that this is global memory.
    const auto* aligned = (const uint2*)__cvta_global_to_generic(size_t(first) & ~size_t(7));
    UNROLLED for (uint2& word : words) word = {};
    if (count > 0) {
      UNROLLED for (int i = 0; i < WORDS; ++i) words[i] = aligned[i];
    }
  }

  template <class To>
  INLINE To get(int e) const {
    unsigned bits = quad(e * sizeof(T) / 4);
    if (sizeof(T) < 4) bits = __funnelshift_r(bits, quad(e * sizeof(T) / 4 + 1), 8 * address);
    return unpack<To, T>(bits, e % (4 / sizeof(T)));
  }

  // Returns the i-th four bytes, counting from those that hold the first element. Both candidates
  // get a name, since a choice between array elements compiles to a search of the array.
  INLINE unsigned quad(int i) const {
    const uint2 word = words[i / 2], next = words[(i + 1) / 2];
    const unsigned here = i % 2 ? word.y : word.x, after = i % 2 ? next.x : next.y;
    return address & 4 ? after : here;
  }
};

template <class T>
struct Load<T, Access::strided> {
  static constexpr int REACH = 0;
  Words<T> elements[WIDTH];

  INLINE void start(const T* first, Index stride, Index count) {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      elements[e] = {};
      if (e < count) elements[e] = Words<T>::read(first + e * stride);
    }
  }

  // Missing elements read as zeros. Every REPEATS neighbours are the same element.
  template <int REPEATS>
  INLINE void gather(const T* data, const Index (&offsets)[WIDTH], const bool (&exist)[WIDTH]) {
    UNROLLED for (int e = 0; e < WIDTH; ++e) {
      elements[e] = e % REPEATS ? elements[e - 1] : Words<T>{};
      if (e % REPEATS == 0 && exist[e]) elements[e] = Words<T>::read(data + offsets[e]);
    }
  }

  template <class To>
  INLINE To get(int e) const {
    return To(reinterpret<T>(elements[e]));
  }
};

template <class T>
struct Load<T, Access::same> {
  static constexpr int REACH = 0;
  Words<T> element;

  INLINE void start(const T* first, Index, Index count) {
    element = {};
    if (count > 0) element = Words<T>::read(first);
  }

  template <class To>
  INLINE To get(int) const {
    return To(reinterpret<T>(element));
  }
};

template <class T>
struct Load<T, Access::ends> {
  Words<T> first, last;
  int split;  // Elements from this index on are `last`.

  template <class To>
  INLINE To get(int e) const {
    return e < split ? To(reinterpret<T>(first)) : To(reinterpret<T>(last));
  }
};

// Returns whether a load at `offset` would read past an array whose last offset is `end - 1`.
template <class T, Access ACCESS>
INLINE bool overruns(const Load<T, ACCESS>& load, Index offset, Index end) {
  const bool exact = load.REACH == 0 || (WHOLE_VECTORS && ACCESS != Access::shifted);
  return !exact && offset > end - load.REACH;
}

// Rounds the first `count` elements to T and writes them.
template <Access ACCESS, class T, class From, int COUNT>
INLINE void store(T* data, Index offset, Index stride, Index count,
                  const Array<From, COUNT>& values) {
  const auto rounded = round_all<T>(values);
  if (ACCESS == Access::aligned && count >= COUNT) {
    reinterpret<Words<Array<T, COUNT>>>(rounded).write(data + offset);
  } else {
    UNROLLED for (int e = 0; e < COUNT; ++e) {
      if (e < count) data[offset + e * stride] = rounded[e];
    }
  }
}
