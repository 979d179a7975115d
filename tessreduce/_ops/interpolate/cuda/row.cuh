// Resizes one thread's few columns of a row, and stores such columns.
#pragma once

#include "taps.cuh"

// A thread holds GROUP neighbouring outputs or WIDTH channels of one, for each of its LINES rows.
using Columns = Array<Value, GROUP * WIDTH>;

constexpr unsigned WHOLE_WARP = ~0u;

// Returns the address `count` strides further on, in one instruction. The compiler takes several.
template <class T, class Integer>
INLINE T* advanced(T* data, Integer count, Integer stride_bytes) {
  if constexpr (sizeof(Integer) == 4) {
    size_t address;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(count), "r"(stride_bytes), "l"(data));
    return (T*)__cvta_global_to_generic(address);
  } else {
    return (T*)((char*)data + count * stride_bytes);
  }
}

// Gathers the columns from a window of DEPTH inputs, as a small dense product. SHARERS threads
// split a longer window, and their partial sums are added up only when a result is stored.
class RowGather {
  using Loaded = Words<Array<Input, RUN * WIDTH>>;
  Block<GROUP, DEPTH> weights;

 public:
  Index start;

  // The window is moved to lie within the row, so that no load needs a test.
  INLINE RowGather(const Resampling& axis, Index column, int sharer) : start(column) {
    if (!RESIZES_ROWS) return;
    const Index inputs = IS_ADJOINT ? axis.samples : axis.sources;
    const Index own = (axis.window(column, column + 1).start & -RUN) + sharer * DEPTH;
    start = min(own, inputs - DEPTH);
    weights.compute(axis, column, start);
    UNROLLED for (int i = 0; SHARERS > 1 && i < GROUP * DEPTH; ++i) {
      if (start + i % DEPTH < own) weights.at[i / DEPTH][i % DEPTH] = 0;
    }
  }

  // `window` is the address of input `start`.
  template <bool SKIPS_ZEROS>
  INLINE Columns gather(const Input* window, Index stride) const {
    Loaded loaded[DEPTH / RUN];
    UNROLLED for (Index d = 0; d < DEPTH; d += RUN) {
      const Input* address = HAS_DENSE_ROWS || !d ? window + d : advanced(window, d, stride);
      loaded[d / RUN] = Loaded::read(address);
    }
    Columns sums = {};
    UNROLLED for (int i = 0; i < DEPTH * WIDTH; ++i) {
      const Value value = unpack<Value, Input>(loaded[i / (RUN * WIDTH)], i % (RUN * WIDTH));
      UNROLLED for (int g = 0; g < GROUP; ++g) {
        Value& sum = sums[g * WIDTH + i % WIDTH];
        if (RESIZES_ROWS) add_term<SKIPS_ZEROS>(sum, weights.at[g][i / WIDTH], value);
        if (!RESIZES_ROWS) sum = value;
      }
    }
    return sums;
  }
};

// Stores the columns, in vectors of STORED elements. Every thread of a warp must call it together.
class RowStore {
  static constexpr int VECTOR_BYTES = GROUP * sizeof(Output);

  int count;            // This many of the thread's outputs lie within the row.
  unsigned duties = 0;  // For each phase, a byte says which outputs it stores singly,
                        // and in the next bit whether it stores a vector.

  // In rows of odd length, a thread's outputs start `phase` elements after a vector does. It takes
  // so many from the thread before it, as stores of single elements leave most sectors partial.
  template <class Values>
  INLINE void store_realigned(Output* first, const Values& rounded, bool has_line) const {
    constexpr int WORDS = sizeof(Values) / 4;
    const unsigned late = size_t(first) % VECTOR_BYTES;
    Array<unsigned, 2 * WORDS> words = {};  // The neighbour's come first. All move up by `late`.
    UNROLLED for (int i = 0; i < WORDS; ++i) {
      words[WORDS + i] = reinterpret<Array<unsigned, WORDS>>(rounded)[i];
      if (4 * i + 4 > sizeof(Output)) words[i] = __shfl_up_sync(WHOLE_WARP, words[WORDS + i], 1);
    }
    UNROLLED for (int i = 2 * WORDS - 1; sizeof(Output) == 2 && i > 0; --i) {
      words[i] = __funnelshift_l(words[i - 1], words[i], 8 * late);
    }
    UNROLLED for (int by = 1; by < WORDS; by *= 2) {
      UNROLLED for (int i = 2 * WORDS - 1; i >= by; --i) {
        words[i] = late & 4 * by ? words[i - by] : words[i];
      }
    }
    const unsigned duty = has_line ? duties >> late / sizeof(Output) * 8 : 0;
    Array<unsigned, WORDS> vector;
    UNROLLED for (int i = 0; i < WORDS; ++i) vector[i] = words[WORDS + i];
    if (duty >> GROUP & 1) reinterpret<Words<Values>>(vector).write_global((char*)first - late);
    UNROLLED for (int g = 0; g < GROUP; ++g) {
      if (duty >> g & 1) first[g] = rounded[g];
    }
  }

 public:
  // `left` counts the row's outputs from the thread's first on, and is 0 if it stores nothing.
  INLINE RowStore(Index column, Index left) : count(min(left, Index(GROUP))) {
    const int lane = threadIdx.x % 32;
    UNROLLED for (int phase = 0; REALIGNS && phase < GROUP; ++phase) {
      const bool has_vector = (phase == 0 || (lane > 0 && column > 0)) && left >= GROUP - phase;
      const bool next_has_vector = lane < 32 - SHARERS && left >= 2 * GROUP - phase;
      const unsigned own = (1 << GROUP - phase) - 1, rest = (1 << GROUP) - 1 - own;
      const unsigned singles = (has_vector ? 0 : own) | (next_has_vector ? 0 : rest);
      duties |= (singles & (1 << count) - 1 | has_vector << GROUP) << 8 * phase;
    }
  }

  INLINE bool has_outputs() const { return count > 0; }

  template <class Sums>
  INLINE void store(Output* first, Sums sums, bool has_line) const {
    UNROLLED for (int lanes = 1; lanes < SHARERS; lanes *= 2) {
      UNROLLED for (Value& sum : sums.at) sum += __shfl_xor_sync(WHOLE_WARP, sum, lanes);
    }
    const auto rounded = round_all<Output>(sums);
    if constexpr (REALIGNS) return store_realigned(first, rounded, has_line);
    using Stored = Words<Array<Output, STORED>>;
    const auto vectors = reinterpret<Array<Stored, GROUP * WIDTH / STORED>>(rounded);
    UNROLLED for (int i = 0; i < GROUP * WIDTH; i += STORED) {
      if (has_line && (i == 0 || i / WIDTH < count)) vectors[i / STORED].write_global(first + i);
    }
  }
};
