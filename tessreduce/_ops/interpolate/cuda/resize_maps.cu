// Resizes two axes of small maps, whose rows are too short to be read or written one by one.
//
// A block copies a *box* of whole maps to shared memory, resizes one axis there and then the other,
// and copies the results out. A box consists of LINES equal *lines* of maps. A thread takes the
// same element of each line, so they share its weights and its index arithmetic.
#include "shared.cuh"
#include "taps.cuh"

// A pass sees a line as a dense array of (outer, inputs, inner), and gives (outer, outputs, inner).
struct Pass {
  Resampling resampling;
  FastDivmod outputs, inner;
  Index inputs;
  Index items;    // A line has this many elements after the pass.
  Index weights;  // The table of weights lies here in shared memory. It has a row for each tap.
  Index starts;   // The table of each output's first input lies here.
};

// Counts the elements of `x` or of `out`.
struct Sizes {
  Index array, line;
};

struct Params {
  Pass passes[PASSES];
  Sizes x, out;
  Index middle;  // The first pass leaves its results here in shared memory.
};

using Lines = Array<Value, LINES>;

// Is the block's box of `x`, or of `out`, which takes the same place at the start of shared memory.
// An element has the same address modulo 16 in global and in shared memory.
template <class T>
class Box {
  static constexpr int VECTOR = sizeof(uint4) / sizeof(T);
  T* global;      // The box's first vector starts here.
  int head, end;  // Counted from there, its own elements start and end at these offsets.
  int line;

  INLINE T& at(int l, int item) const { return in_shared<T>(0)[head + l * line + item]; }

  // Calls `move` on each whole vector, and copies the elements at the two ends one by one.
  template <class Move>
  INLINE void copy(const T* from, T* to, Move move) const {
    const int first = head ? VECTOR : 0, stop = max(end & -VECTOR, first), thread = threadIdx.x;
    _Pragma("unroll 2")
    for (int e = first + thread * VECTOR; e < stop; e += THREADS * VECTOR) move(from + e, to + e);
    // The first threads take any partial vector at the start, and the next ones that at the end.
    const int single = thread < first ? thread : stop + thread - first;
    if (single >= head && single < end) to[single] = from[single];
  }

 public:
  INLINE Box(const T* array, const Sizes& sizes) : line(sizes.line) {
    const Index before = Index(blockIdx.x) * LINES * line;
    head = size_t(array + before) / sizeof(T) % VECTOR;
    end = head + min(Index(LINES * line), sizes.array - before);
    global = (T*)array + before - head;
  }

  INLINE void start_load() const { copy(global, in_shared<T>(0), start_copy); }

  INLINE void store() const {
    const auto move = [](const T* from, T* to) { Words<uint4>::read(from).write_global(to); };
    copy(in_shared<T>(0), global, move);
  }

  INLINE Lines read(int item) const {
    Lines lines;
    UNROLLED for (int l = 0; l < LINES; ++l) lines[l] = Value(at(l, item));
    return lines;
  }

  INLINE void write(int item, const Lines& lines) const {
    const auto rounded = round_all<T>(lines);
    UNROLLED for (int l = 0; l < LINES; ++l) at(l, item) = rounded[l];
  }
};

// Holds the results of the first pass, unrounded. An element's lines lie together in wide words.
struct Middle {
  Words<Lines>::Word* data;
  int items;

  INLINE Lines read(int item) const {
    Words<Lines> words;
    UNROLLED for (int w = 0; w < words.COUNT; ++w) words.at[w] = data[w * items + item];
    return reinterpret<Lines>(words);
  }

  INLINE void write(int item, const Lines& lines) const {
    const auto words = reinterpret<Words<Lines>>(lines);
    UNROLLED for (int w = 0; w < words.COUNT; ++w) data[w * items + item] = words.at[w];
  }
};

// A thread computes one weight at a time. Each window is moved to lie within its axis.
INLINE void compute_tables(const Params& params) {
  const int in_first = params.passes[0].outputs.divisor * FIRST.taps;
  const int in_both = in_first + params.passes[1].outputs.divisor * SECOND.taps;
  _Pragma("unroll 1")
  for (int next = threadIdx.x; next < in_both; next += THREADS) {
    const bool is_second = next >= in_first;
    const Pass& pass = params.passes[is_second];
    const int entry = next - is_second * in_first, taps = is_second ? SECOND.taps : FIRST.taps;
    Index tap = entry;
    const Index output = pass.outputs.take_digit(tap);
    const Index start = min(pass.resampling.window(output, output + 1).start, pass.inputs - taps);
    Block<1, 1> block;
    block.compute(pass.resampling, output, start + tap);
    in_shared<Weight>(pass.weights)[entry] = block.at[0][0];
    if (tap == 0) in_shared<int>(pass.starts)[output] = start;
  }
}

// The whole block must call it.
template <int TAPS, bool IS_INNERMOST, class From, class To>
INLINE void run_pass(const Pass& pass, const From& from, const To& to) {
  const int step = IS_INNERMOST ? 1 : pass.inner.divisor;
  _Pragma("unroll 1")
  for (int item = threadIdx.x; item < pass.items; item += THREADS) {
    Index outer = item;
    const int inner = IS_INNERMOST ? 0 : pass.inner.take_digit(outer);
    const int output = pass.outputs.take_digit(outer);
    const int first = (outer * pass.inputs + in_shared<int>(pass.starts)[output]) * step + inner;
    Lines sums = {};
    _Pragma("unroll 8")
    for (int tap = 0; tap < TAPS; ++tap) {
      const Weight weight = in_shared<Weight>(pass.weights)[tap * pass.outputs.divisor + output];
      const Lines values = from.read(first + tap * step);
      UNROLLED for (int l = 0; l < LINES; ++l) add_term<true>(sums[l], weight, values[l]);
    }
    to.write(item, sums);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    resize_maps(const Arrays arrays, const __grid_constant__ Params params) {
  const Box x(arrays.x, params.x);
  x.start_load();
  compute_tables(params);
  const Middle middle = {in_shared<Words<Lines>::Word>(params.middle), int(params.passes[0].items)};
  const Box out(arrays.out, params.out);
  finish_loads();
  run_pass<FIRST.taps, FIRST.is_innermost>(params.passes[0], x, middle);
  run_pass<SECOND.taps, SECOND.is_innermost>(params.passes[1], middle, out);
  out.store();
}
