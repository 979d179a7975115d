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

template <Access ACCESS = SRC_ACCESS>
struct Sources {
  Load<Src, ACCESS> load;

  INLINE void start(const Src* src, const Cursor& cursor) {
    if constexpr (ACCESS == Access::strided) {
      load.gather(src, cursor.offsets);
    } else {
      load.start({src}, cursor.offsets[0], WIDTH);
    }
  }

  INLINE Vector<Value> finish() const { return load.template finish<Value>({}, 0, WIDTH); }
};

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
  const Source<Operand> x{arrays.x, g.vector_strides.of[X], g.x_end};

  Sources<> sources[UNROLL];
  if (SRC_STAYS) sources[0].start(arrays.src, cursor);
  for (Index left = g.size - first; left > 0; left -= UNROLL * g.slab) {
    Load<Operand, X_ACCESS> loads[UNROLL];
    int counts[UNROLL];
    UNROLLED for (int k = 0; k < UNROLL; ++k) {
      counts[k] = max(min(left - k * g.slab, Index(WIDTH)), Index(0));
      if (OPERATION != Operation::copy) {
        loads[k].start(x, at.plus(k, g.slab_strides).of[X], counts[k]);
      }
      if (!SRC_STAYS) {
        sources[k].start(arrays.src, cursor);
        cursor.step(g);
      }
    }
    UNROLLED for (int k = 0; k < UNROLL; ++k, at = at.plus(1, g.slab_strides)) {
      if (counts[k] == 0) break;
      Vector<Value> values = sources[SRC_STAYS ? 0 : k].finish();
      if (OPERATION != Operation::copy) {
        const auto xs = loads[k].finish<Value>(x, at.of[X], counts[k]);
        UNROLLED for (int e = 0; e < WIDTH; ++e) values[e] = combine(xs[e], values[e]);
      }
      store<Access::aligned>(arrays.out, at.of[OUT], 1, counts[k], values);
    }
  }
}
