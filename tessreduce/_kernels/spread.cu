// Spread: out = src tessellated, alone or combined with x.
//
// A thread owns WIDTH neighbouring elements of `out`. It finds their sources once, then steps
// along the outermost axis, where finding the next ones is an addition.
#include "tiling.cuh"
#include "vectors.cuh"

enum { OUT, X = BIG_ARRAYS - 1 };

struct Arrays {
  const Src* src;
  Out* out;
  const Operand* x;
};

struct Geometry {
  Tiling tiling;
  Offsets strides[TILING_RANK];
  Offsets vector_strides;  // between a vector's elements
  Index x_end;
  Index size;  // elements of `out`
  Index slab;  // elements that one step of all threads covers: whole layers of the outermost axis
  Offsets slab_strides;
  Index phase_step;  // how far a step moves within the outermost period
};

// The source elements of a thread's vector, step by step.
struct Cursor {
  // Only a gathered vector has a source for each element.
  static constexpr int COUNT = SRC_ACCESS == Access::strided ? WIDTH : 1;
  static constexpr int OUTER = TILING_RANK - 1;
  Index offsets[COUNT], phases[COUNT];

  INLINE Cursor(const Tiling& tiling, Element element, Index number) {
    const TiledAxis& line = tiling.axes[0];
    UNROLLED for (int e = 0; e < COUNT; ++e) {
      offsets[e] = tiling.source_offset(element);
      phases[e] = element.phase[OUTER];
      element.phase[0] = wrap(element.phase[0] + 1, line.period.value);
      if (++element.index[0] == line.extent.value) element = tiling.element(number + e + 1);
    }
  }

  INLINE void step(const Geometry& g) {
    const TiledAxis& outer = g.tiling.axes[OUTER];
    UNROLLED for (int e = 0; e < COUNT; ++e) {
      const Index phase = wrap(phases[e] + g.phase_step, outer.period.value);
      offsets[e] += (phase - phases[e]) * outer.source_stride;
      phases[e] = phase;
    }
  }
};

template <Access ACCESS>
INLINE void start_sources(Load<Src, ACCESS>& load, const Src* src, const Cursor& cursor) {
  if constexpr (ACCESS == Access::strided) {
    load.gather(src, cursor.offsets);
  } else {
    load.start(src + cursor.offsets[0], 0, WIDTH);
  }
}

template <class T>
INLINE T combine(T x, T src) {
  if constexpr (OPERATION == Operation::add) return x + src;
  if constexpr (OPERATION == Operation::multiply) return x * src;
  return src;
}

extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, 1024 / SPREAD_THREADS)
    spread(const Arrays arrays, const Geometry g) {
  const Index first = (Index(blockIdx.x) * SPREAD_THREADS + threadIdx.x) * WIDTH;
  if (first >= g.slab) return;
  const Element element = g.tiling.element(first);
  Cursor cursor(g.tiling, element, first);
  Offsets at{};
  UNROLLED for (int a = 0; a < TILING_RANK; ++a) at = at.plus(element.index[a], g.strides[a]);

  constexpr bool HAS_X = OPERATION != Operation::copy;
  Load<Src, SRC_ACCESS> sources[UNROLL];
  if (SRC_STAYS) start_sources(sources[0], arrays.src, cursor);
  for (Index left = g.size - first; left > 0; left -= UNROLL * g.slab) {
    Load<Operand, X_ACCESS> xs[UNROLL];
    UNROLLED for (int k = 0; k < UNROLL; ++k) {
      const Index offset = at.plus(k, g.slab_strides).of[X];
      const Index count = overruns(xs[k], offset, g.x_end) ? 0 : left - k * g.slab;
      if (HAS_X) xs[k].start(arrays.x + offset, g.vector_strides.of[X], count);
      if (!SRC_STAYS) {
        start_sources(sources[k], arrays.src, cursor);
        cursor.step(g);
      }
    }
    UNROLLED for (int k = 0; k < UNROLL; ++k, at = at.plus(1, g.slab_strides)) {
      const Index count = left - k * g.slab;
      if (count <= 0) break;
      Vector<Value> values;
      UNROLLED for (int e = 0; e < WIDTH; ++e) values[e] = HAS_X ? xs[k].get<Value>(e) : Value{};
      if (HAS_X && overruns(xs[k], at.of[X], g.x_end)) {
        UNROLLED for (int e = 0; e < WIDTH; ++e) {
          if (e < count) values[e] = Value(read(arrays.x + at.of[X] + e));
        }
      }
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        values[e] = combine(values[e], sources[SRC_STAYS ? 0 : k].get<Value>(e));
      }
      store<Access::aligned>(arrays.out, at.of[OUT], 1, WHOLE_VECTORS ? WIDTH : count, values);
    }
  }
}
