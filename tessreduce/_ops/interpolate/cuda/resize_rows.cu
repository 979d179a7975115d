// Resizes up to three axes in one launch, in either direction, with all sums in registers.
//
// A thread owns a few columns. It resizes them along each input row, adds up the rows of a few
// planes if there is a third axis, and slides down a segment of the rows, resizing that axis as it
// goes. All threads of a block have the same segment and planes, whose weights they share.
#include "prefetch.cuh"
#include "row.cuh"
#include "segment.cuh"

// Threads are laid over these axes. The first is the batch, and axis ROW holds the columns.
struct ThreadAxis {
  FastDivmod threads;
  Strides strides;
};

struct Params {
  ThreadAxis axes[RANK];
  Resampling row;
  Index columns, batch;
  FastDivmod blocks;  // So many blocks hold all the threads of one segment.
  BlockAxis rows, planes;
  Index plane_table;  // This is its offset in shared memory.
  Index prefetched;   // This many cache lines of `x` arrive while threads compute their weights.
};

constexpr int ROWS = HAS_PLANES ? 1 : UNROLL;  // So many input rows are loaded together.

using Lines = Array<Columns, LINES>;

// Runs one thread's columns down one segment. Its lines are neighbouring planes if that axis is
// resized, and otherwise entries of the batch.
//
// A first run multiplies by the zeros that pad the bands, as that is faster. If it meets a value
// that is not finite, a second run skips them, and overwrites the NaNs that they made.
template <bool SKIPS_ZEROS>
struct Run {
  const Params& params;
  const Segment& segment;
  const RowGather& row;
  const RowStore& store;
  const Input* x[LINES];
  Output* out[LINES];
  int line_count;
  Index last = 0;   // This is the segment's last input row.
  Value total = 0;  // It is not finite if any watched value was not.

  INLINE Columns gather(const Input* line, Index index) const {
    const Index stride = params.rows.strides.x;
    if (SLIDE == Slide::none) return row.gather<SKIPS_ZEROS>(line, params.axes[ROW].strides.x);
    if (PREFETCH) {
      const Input* later = advanced(line, min(index + PREFETCH * ROWS, last), stride);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(later + (HAS_DENSE_ROWS ? DEPTH / 2 : 0)));
    }
    return row.gather<SKIPS_ZEROS>(advanced(line, index, stride), params.axes[ROW].strides.x);
  }

  // Returns the thread's lines in an input row, resized on the other two axes.
  INLINE Lines load(Index index) const {
    Lines lines = {};
    if constexpr (HAS_PLANES) {
      const Index count = segment.input_planes.stop - segment.input_planes.start;
      _Pragma("unroll 1")
      for (Index first = 0; first < count; first += UNROLL) {
        UNROLLED for (int p = 0; p < UNROLL; ++p) {
          const Index plane = p ? min(first + p, count - 1) : first;
          const Columns columns = gather(advanced(x[0], plane, params.planes.strides.x), index);
          const PlaneWeights weights = read(segment.plane_weights + first + p);
          UNROLLED for (int l = 0; l < LINES; ++l) add_columns(lines[l], weights[l], columns);
        }
      }
    } else {
      UNROLLED for (int l = 0; l < LINES; ++l) lines[l] = gather(x[l], index);
    }
    return lines;
  }

  INLINE void emit(const Lines& lines, Index index) {
    UNROLLED for (int l = 0; l < LINES; ++l) {
      Output* first = out[l];
      if (SLIDE != Slide::none) first = advanced(first, index, params.rows.strides.out);
      store.store(first, lines[l], l < line_count);
    }
    if (SLIDE != Slide::inputs) watch(lines);
  }

  // Notices values that are not finite, on whichever side has fewer rows.
  INLINE void watch(const Lines& lines) {
    UNROLLED for (int i = 0; !SKIPS_ZEROS && i < LINES * GROUP * WIDTH; ++i) {
      total += lines[i % LINES][i / LINES];
    }
  }

  static INLINE void add_columns(Columns& sums, Weight weight, const Columns& columns) {
    UNROLLED for (int i = 0; i < GROUP * WIDTH; ++i) {
      add_term<SKIPS_ZEROS>(sums[i], weight, columns[i]);
    }
  }

  static INLINE void add_lines(Lines& sums, Weight weight, const Lines& lines) {
    UNROLLED for (int l = 0; l < LINES; ++l) add_columns(sums[l], weight, lines[l]);
  }

  static INLINE void slide(Lines (&kept)[TAPS], const Lines& newest) {
    UNROLLED for (int k = 0; k < TAPS; ++k) kept[k] = k + 1 < TAPS ? kept[k + 1] : newest;
  }

  INLINE void slide_inputs() {
    Lines kept[TAPS] = {};
    Index next = 0;
    last = steps[segment.outputs.stop - segment.outputs.start - 1].others.stop - 1;
    const Step* table = steps;
    _Pragma("unroll 1")
    for (Index index = segment.outputs.start; index < segment.outputs.stop; ++index) {
      const Step step = read(table++);
      _Pragma("unroll 1")
      for (next = max(next, step.others.start); next < step.others.stop; ++next) {
        slide(kept, load(next));
        watch(kept[TAPS - 1]);
      }
      Lines sums = {};
      UNROLLED for (int k = 0; k < TAPS; ++k) add_lines(sums, step.weights.at[0][k], kept[k]);
      emit(sums, index);
    }
  }

  INLINE void slide_sums() {
    Lines kept[TAPS] = {};
    Index next = segment.outputs.start;
    const auto finish_before = [&](Index output) {
      _Pragma("unroll 1")
      for (; next < output; ++next) {
        emit(kept[0], next);
        slide(kept, {});
      }
    };
    last = segment.inputs.stop - 1;
    const Step* table = steps;
    _Pragma("unroll 1")
    for (Index index = segment.inputs.start; index <= last; index += ROWS) {
      Lines rows[ROWS];
      UNROLLED for (int r = 0; r < ROWS; ++r) rows[r] = load(r ? min(index + r, last) : index);
      UNROLLED for (int r = 0; r < ROWS; ++r) {
        if (r && index + r > last) break;
        const Step step = read(table++);
        finish_before(step.others.start);
        UNROLLED for (int k = 0; k < TAPS; ++k) add_lines(kept[k], step.weights.at[0][k], rows[r]);
      }
    }
    finish_before(segment.outputs.stop);
  }
};

// Goes through a thread's entries of the batch. Returns whether all values were finite.
template <bool SKIPS_ZEROS>
INLINE bool run_all(const Params& params, const Segment& segment, const RowGather& row,
                      const RowStore& store, const Input* x, Output* out, Index entry) {
  const ThreadAxis& batch = params.axes[0];
  const Index spacing = batch.threads.divisor;
  Value total = 0;
  _Pragma("unroll 1")
  for (Index first = 0; first < params.batch; first += spacing * (HAS_PLANES ? 1 : LINES)) {
    Run<SKIPS_ZEROS> run = {params, segment, row, store};
    UNROLLED for (int l = 0; l < LINES; ++l) {  // A missing line repeats the last.
      const Index own = first + entry + (HAS_PLANES ? 0 : l * spacing);
      const Index valid = min(own, params.batch - 1);
      const Range planes = segment.output_planes;
      const bool has_plane = !HAS_PLANES || planes.start + l < planes.stop;
      run.line_count += own < params.batch && has_plane && store.has_outputs();
      run.x[l] = advanced(x, valid, batch.strides.x);
      run.out[l] = advanced(out, valid, batch.strides.out);
      if (HAS_PLANES) run.out[l] = advanced(run.out[l], Index(l), params.planes.strides.out);
    }
    if constexpr (SLIDE == Slide::none) run.emit(run.load(0), 0);
    if constexpr (SLIDE == Slide::inputs) run.slide_inputs();
    if constexpr (SLIDE == Slide::sums) run.slide_sums();
    total += run.total;
  }
  return isfinite(Weight(total));
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    resize_rows(const Arrays arrays, const __grid_constant__ Params params) {
  prefetch(arrays.x, params.prefetched, blockIdx.x, blockDim.x);
  Index block = blockIdx.x, thread = params.blocks.take_digit(block) * blockDim.x + threadIdx.x;
  Segment segment;
  if (SLIDE != Slide::none) {
    segment.outputs = params.rows.take_outputs(block);
    segment.compute_steps(params.rows.resampling);
  }
  if (HAS_PLANES) {
    segment.output_planes = params.planes.take_outputs(block);
    segment.compute_plane_weights(params.planes.resampling, params.plane_table);
  }

  // What is left of `thread` marks those past the last. They only take part in shuffles.
  const int sharer = thread % unsigned(SHARERS);
  thread /= unsigned(SHARERS);
  Index at[RANK];
  UNROLLED for (int a = RANK - 1; a >= 0; --a) at[a] = params.axes[a].threads.take_digit(thread);
  at[RANK - 1] *= WIDTH;
  const Index column = at[ROW] * GROUP;
  const RowGather row(params.row, column, sharer);
  const RowStore store(column, thread || sharer ? 0 : params.columns - column);

  const Input* x = advanced(arrays.x, segment.input_planes.start, params.planes.strides.x);
  Output* out = advanced(arrays.out, segment.output_planes.start, params.planes.strides.out);
  UNROLLED for (int a = 1; a < RANK; ++a) {
    x = advanced(x, a == ROW ? row.start : at[a], params.axes[a].strides.x);
    out = advanced(out, a == ROW ? column : at[a], params.axes[a].strides.out);
  }
  __syncthreads();
  if (__all_sync(WHOLE_WARP, thread)) return;
  const bool is_right = IS_FLOAT && run_all<false>(params, segment, row, store, x, out, at[0]);
  if (!__all_sync(WHOLE_WARP, is_right)) run_all<true>(params, segment, row, store, x, out, at[0]);
}
