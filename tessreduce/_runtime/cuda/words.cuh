// Moves a few neighbouring elements with the widest instructions, and converts them.
#pragma once

template <class T, int COUNT>
struct Array {
  T at[COUNT];

  INLINE T& operator[](int e) { return at[e]; }
  INLINE const T& operator[](int e) const { return at[e]; }
};

// `Type` is the widest type of up to BYTES that one instruction moves.
template <int BYTES> struct WordOf { using Type = uint4; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<1> { using Type = unsigned char; };

template <class Word>
INLINE void store_global(Word* address, Word word) { *address = word; }

// The compiler splits a plain store of a vector into its members, and may fail to join them again.
INLINE void store_global(uint2* address, uint2 word) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};"
               ::"l"(__cvta_generic_to_global(address)), "r"(word.x), "r"(word.y));
}

INLINE void store_global(uint4* address, uint4 word) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               ::"l"(__cvta_generic_to_global(address)), "r"(word.x), "r"(word.y), "r"(word.z),
                 "r"(word.w));
}

// Holds the bits of a T in as few words as possible.
template <class T>
struct Words {
  using Word = typename WordOf<sizeof(T)>::Type;
  static constexpr int COUNT = sizeof(T) / sizeof(Word);
  Word at[COUNT];

  // This avoids `__ldg`, which the compiler may move ahead of the wait for a previous launch.
  static INLINE Words read(const void* address) {
    Words words;
    UNROLLED for (int i = 0; i < COUNT; ++i) words.at[i] = ((const Word*)address)[i];
    return words;
  }

  INLINE void write(void* address) const {
    UNROLLED for (int i = 0; i < COUNT; ++i) ((Word*)address)[i] = at[i];
  }

  // The compiler does not see this store, so the kernel must not read the same memory afterwards.
  INLINE void write_global(void* address) const {
    UNROLLED for (int i = 0; i < COUNT; ++i) store_global((Word*)address + i, at[i]);
  }
};

template <class T>
INLINE T read(const T* address) {
  return reinterpret<T>(Words<T>::read(address));
}

// Converts element `e` of the T's that are packed in `bits`.
template <class To, class T, class Bits>
INLINE To unpack(const Bits& bits, int e) {
  if constexpr (IS_BFLOAT16<T> && sizeof(Bits) >= 4) {  // The compiler takes 2 instructions.
    const unsigned pair = reinterpret<Array<unsigned, sizeof(Bits) / 4>>(bits)[e / 2];
    return To(__uint_as_float(e % 2 ? pair & 0xffff0000 : pair << 16));
  } else {
    return To(reinterpret<Array<T, sizeof(Bits) / sizeof(T)>>(bits)[e]);
  }
}

template <class T, class From, int COUNT>
INLINE Array<T, COUNT> round_all(const Array<From, COUNT>& values) {
#if __CUDA_ARCH__ >= 800
  if constexpr (IS_BFLOAT16<T> && sizeof(From) == 4 && COUNT > 1) {  // a third of the instructions
    Array<unsigned, COUNT / 2> pairs;
    UNROLLED for (int i = 0; i < COUNT / 2; ++i) {
      const float low = values[2 * i], high = values[2 * i + 1];
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(high), "f"(low));
    }
    return reinterpret<Array<T, COUNT>>(pairs);
  }
#endif
  Array<T, COUNT> rounded;
  UNROLLED for (int e = 0; e < COUNT; ++e) rounded[e] = T(values[e]);
  return rounded;
}
