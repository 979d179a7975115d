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
  Index x_stride;  // between a vector's elements
  Index x_end;     // one past its greatest offset
  Index size;  // elements of `out`
  Index slab;  // elements that one step of all threads covers: whole layers of the outermost axis
  Offsets slab_strides;
  Index phase_step;  // how far a step moves within the outermost period
};

constexpr bool HAS_X = OPERATION != Operation::copy;
constexpr int OUTER = TILING_RANK - 1;

// The source elements of a thread's vector.
template <Access ACCESS>
struct Sources {
  // Only a gathered vector has an offset for each element.
  static constexpr int COUNT = ACCESS == Access::strided ? WIDTH : 1;
  const Src* data;
  Index offsets[COUNT], phases[COUNT];
  Load<Src, ACCESS> load;

  INLINE Sources(const Src* src, const Tiling& tiling, Element element) : data(src) {
    UNROLLED for (int e = 0; e < COUNT; ++e, tiling.advance(element)) {
      offsets[e] = tiling.source_offset(element);
      phases[e] = element.phase[OUTER];
    }
    if (MOTION == Motion::stay) start();
  }

  INLINE void start() {
    if constexpr (ACCESS == Access::strided) {
      load.gather(data, offsets);
    } else {
      load.start(data + offsets[0], 0, WIDTH);
    }
  }

  // Loads this step's, and moves on to the next one's.
  INLINE Load<Src, ACCESS> take(const Geometry& g) {
    const TiledAxis& outer = g.tiling.axes[OUTER];
    if (MOTION != Motion::stay) start();
    if (MOTION == Motion::slide) data += g.phase_step * outer.source_stride;
    UNROLLED for (int e = 0; e < COUNT && MOTION == Motion::wrap; ++e) {
      const Index phase = wrap(phases[e] + g.phase_step, outer.period.value);
      offsets[e] += (phase - phases[e]) * outer.source_stride;
      phases[e] = phase;
    }
    return load;
  }
};

struct Thread {
  Offsets at;
  Index left;  // elements from there to the end of `out`
  Sources<SRC_ACCESS> sources;
};

template <class T>
INLINE T combine(T x, T src) {
  if constexpr (OPERATION == Operation::add) return x + src;
  if constexpr (OPERATION == Operation::multiply) return x * src;
  return src;
}

// Takes STEPS steps at a time, with their loads of `x` in flight together, while so many are left.
template <int STEPS>
INLINE void run(const Arrays& arrays, const Geometry& g, Thread& thread) {
  _Pragma("unroll 1") while (thread.left > (STEPS - 1) * g.slab) {
    Load<Operand, X_ACCESS> xs[STEPS];
    UNROLLED for (int k = 0; k < STEPS && HAS_X; ++k) {
      const Index offset = thread.at.plus(k, g.slab_strides).of[X];
      const Index count = WHOLE_VECTORS ? WIDTH : thread.left - k * g.slab;
      const bool risky = overruns(xs[k], offset, g.x_end);
      xs[k].start(arrays.x + offset, g.x_stride, risky ? 0 : count);
    }
    UNROLLED for (int k = 0; k < STEPS; ++k) {
      const auto sources = thread.sources.take(g);
      const Index count = WHOLE_VECTORS ? WIDTH : thread.left;
      Vector<Value> values{};
      UNROLLED for (int e = 0; e < WIDTH && HAS_X; ++e) values[e] = xs[k].template get<Value>(e);
      if (HAS_X && overruns(xs[k], thread.at.of[X], g.x_end)) {
        UNROLLED for (int e = 0; e < WIDTH; ++e) {
          if (e < count) values[e] = Value(read(arrays.x + thread.at.of[X] + e));
        }
      }
      UNROLLED for (int e = 0; e < WIDTH; ++e) values[e] = combine(values[e], sources.get<Value>(e));
      store<Access::aligned>(arrays.out, thread.at.of[OUT], 1, count, values);
      thread.at = thread.at.plus(1, g.slab_strides);
      thread.left -= g.slab;
    }
  }
}

extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, 3)
    spread(const Arrays arrays, const Geometry g) {
  const Index first = (Index(blockIdx.x) * SPREAD_THREADS + threadIdx.x) * WIDTH;
  if (first >= min(g.slab, g.size)) return;
  const Element element = g.tiling.element(first);
  Thread thread{{}, g.size - first, {arrays.src, g.tiling, element}};
  UNROLLED for (int a = 0; a < TILING_RANK; ++a) {
    thread.at = thread.at.plus(element.index[a], g.strides[a]);
  }
  run<UNROLL>(arrays, g, thread);
  run<1>(arrays, g, thread);
}
