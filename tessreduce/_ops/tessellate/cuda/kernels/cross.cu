// Cross: two sums of `grad` along different axes, in one pass.
//
// The first sums grad * conj(weight) along the step axis. A thread keeps it in registers, for each
// of its UNROLL items. The second runs along the axis on which those items lie, so a group of
// threads finishes a part of it at every step. If SUMS_GRAD_X, it sums grad * conj(src). Otherwise
// it sums grad alone, and that product is written out.
//
//   grad                 first sum      second sum           a group is
//   (n, c, hw)           (n, c, 1)      (n, 1, hw)           rows of lanes, in shared memory
//   (n, outputs, taps)   (n, 1, taps)   (1, outputs, taps)   the same
//   (n, hw, c)           (n, 1, c)      (n, hw, 1)           lanes of a warp: SUMS_LANES
//
// Either sum may be left as partial sums, for another launch to finish.
#include "index_map.cuh"
#include "vectors.cuh"
#include "warp.cuh"

// `Offsets` holds five arrays' offsets, then the indices on the inner, item and step axes. GRAD_X
// numbers the elements for `src_map`, even where it is not written.
enum { GRAD, WEIGHT, GRAD_X, SECOND, FIRST, COLUMN, ROW, STEP };

struct Arrays {
  const Grad* grad;
  const Weight* weight;
  const Src* src;
  Weight* grad_x;
  First* first;
  Second* second;
};

struct Digit {
  FastDivmod count;
  Offsets strides;
};

struct Params {
  Digit digits[RANK];  // They are the lane, the row within a group, and the group's position.
  Offsets element_jump, item_jump, step_jump;
  Index threads, steps;
  Index columns, rows, extent;  // They bound COLUMN, ROW and STEP.
  IndexMap src_map;

  INLINE int lanes() const { return digits[0].count.divisor; }
  INLINE int group_rows() const { return digits[1].count.divisor; }
  INLINE bool contains(const Offsets& at) const {
    return at.of[COLUMN] < columns && at.of[STEP] < extent;
  }
};

// If COLLAPSES, the inner axis meets one source element, and a vector has one first sum.
constexpr int SUMS = COLLAPSES ? 1 : WIDTH;
constexpr int WEIGHTS = SUMS_GRAD_X ? 1 : UNROLL;  // A summed grad_x means that x is broadcast.

struct Thread {
  Offsets at;  // It locates the thread's first item in this step.
  int lane, row;
  bool is_live, owns[UNROLL];
  Value sums[UNROLL][SUMS], src[UNROLL][SUMS];

  INLINE explicit Thread(const Params& p) : at{}, sums{} {
    Index number = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    is_live = number < p.threads;
    UNROLLED for (int d = 0; d < RANK; ++d) {
      const Index digit = p.digits[d].count.take_digit(number);
      if (d < 2) (d ? row : lane) = digit;
      at = at.plus(digit, p.digits[d].strides);
    }
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      const Offsets item = at.plus(s, p.item_jump);
      owns[s] = is_live && p.contains(item) && item.of[ROW] < p.rows;
    }
  }

  // Stores one sum for each of the STEPS steps from `first` on.
  INLINE void store_second(const Arrays& arrays, const Params& p, const Offsets& first,
                           const Value (&sums)[STEPS]) const {
    UNROLLED for (int k = 0; k < STEPS; ++k) {
      const Offsets own = first.plus(k, p.step_jump);
      if (is_live && p.contains(own)) arrays.second[own.of[SECOND]] = Second(sums[k]);
    }
  }

  // If items and their elements lie on different axes, each needs only one index search.
  INLINE void load_src(const Arrays& arrays, const Params& p) {
    const auto find = [&](int s, int e) {
      return p.src_map.src_offset(p.src_map.element(at.plus(s, p.item_jump).of[GRAD_X] + e));
    };
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      UNROLLED for (int e = 0; e < SUMS; ++e) {
        const Index offset = SUMS_LANES ? find(s, e) : find(s, 0) + (find(0, e) - find(0, 0));
        // A branch here would keep the compiler from sharing those searches.
        const Value value = Value(read(arrays.src + offset * owns[s]));
        src[s][e] = owns[s] ? conjugate(value) : Value{};
      }
    }
  }
};

// Holds one step's loads in flight. Vectors that do not exist read as zeros.
struct Step {
  Load<Grad, Access::aligned> grads[UNROLL];
  Load<Weight, WEIGHT_ACCESS> weights[WEIGHTS];

  INLINE void start(const Arrays& arrays, const Params& p, const Thread& thread, int k) {
    const Offsets first = thread.at.plus(k, p.step_jump);
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      const Offsets at = first.plus(s, p.item_jump);
      const Index count = thread.owns[s] && first.of[STEP] < p.extent ? WIDTH : 0;
      grads[s].start(arrays.grad + at.of[GRAD], 1, count);
      if (s < WEIGHTS) weights[s % WEIGHTS].start(arrays.weight + at.of[WEIGHT], 1, count);
    }
  }

  // Returns the thread's part of the second sum.
  INLINE Vector<Value> add_to(Thread& thread, const Arrays& arrays, const Params& p, int k) const {
    const Offsets first = thread.at.plus(k, p.step_jump);
    Vector<Value> second{};
    UNROLLED for (int s = 0; s < UNROLL; ++s) {
      Vector<Value> grad_x;
      UNROLLED for (int e = 0; e < WIDTH; ++e) {
        const Value grad = grads[s].get<Value>(e);
        thread.sums[s][e % SUMS] += grad * conjugate(weights[s % WEIGHTS].get<Value>(e));
        grad_x[e] = grad * thread.src[s][e % SUMS];
        second[e] += SUMS_GRAD_X ? grad_x[e] : grad;
      }
      if (!SUMS_GRAD_X && thread.owns[s] && first.of[STEP] < p.extent) {
        const Index offset = first.plus(s, p.item_jump).of[GRAD_X];
        store<Access::aligned>(arrays.grad_x, offset, 1, WIDTH, grad_x);
      }
    }
    return second;
  }
};

// Adds across a warp's lanes. Each thread `put`s its part of every step, then all `finish`.
struct Lanes {
  Value sums[STEPS];

  INLINE Lanes(const Params&, const Thread&, int) {}

  INLINE void put(int k, const Vector<Value>& part) {
    sums[k] = part[0];
    UNROLLED for (int e = 1; e < WIDTH; ++e) sums[k] += part[e];
  }

  INLINE void finish(const Arrays& arrays, const Params& p, const Thread& thread) {
    _Pragma("unroll 1") for (int distance = p.lanes() / 2; distance > 0; distance /= 2) {
      UNROLLED for (Value& sum : sums) sum += shuffle_xor(sum, distance);
    }
    if (thread.lane == 0) thread.store_second(arrays, p, thread.at, sums);
  }
};

extern __shared__ __align__(16) Value shared_parts[];

// Adds across a group's rows in shared memory. Each thread then finishes one column at a time.
struct Rows {
  static constexpr int STEP_SIZE = THREADS * WIDTH;
  int member;
  Value* parts;

  // `turn` alternates between two buffers, which spares a second barrier.
  INLINE Rows(const Params& p, const Thread& thread, int turn)
      : member(thread.row * p.lanes() + thread.lane),
        parts(shared_parts + turn * STEPS * STEP_SIZE + (threadIdx.x - member) * WIDTH) {}

  INLINE void put(int k, const Vector<Value>& part) {
    reinterpret<Words<Vector<Value>>>(part).write(parts + k * STEP_SIZE + member * WIDTH);
  }

  INLINE void finish(const Arrays& arrays, const Params& p, const Thread& thread) {
    __syncthreads();
    const int columns = p.lanes() * WIDTH;
    _Pragma("unroll 1")
    for (int column = member; column < columns; column += p.lanes() * p.group_rows()) {
      Value sums[STEPS]{};
      _Pragma("unroll 2") for (int at = column; at < p.group_rows() * columns; at += columns) {
        UNROLLED for (int k = 0; k < STEPS; ++k) sums[k] += parts[k * STEP_SIZE + at];
      }
      const Offsets own = thread.at.plus(column - thread.lane * WIDTH, p.element_jump);
      thread.store_second(arrays, p, own, sums);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    cross(const Arrays arrays, const Params p) {
  Thread thread(p);
  const Index first = thread.at.of[FIRST];
  Step steps[STEPS];
  UNROLLED for (int k = 0; k < STEPS; ++k) steps[k].start(arrays, p, thread, k);
  thread.load_src(arrays, p);
  _Pragma("unroll 1") for (Index done = 0; done < p.steps; done += STEPS) {
    Conditional<SUMS_LANES, Lanes, Rows> group(p, thread, done / STEPS % 2);
    UNROLLED for (int k = 0; k < STEPS; ++k) group.put(k, steps[k].add_to(thread, arrays, p, k));
    // The next loads are in flight while the group adds up. Any earlier, they would spill.
    __syncwarp();
    UNROLLED for (int k = 0; k < STEPS; ++k) steps[k].start(arrays, p, thread, STEPS + k);
    group.finish(arrays, p, thread);
    thread.at = thread.at.plus(STEPS, p.step_jump);
  }
  UNROLLED for (int s = 0; s < UNROLL; ++s) {
    const Index offset = first + s * p.item_jump.of[FIRST];
    Vector<Value> sums{};
    UNROLLED for (int e = 0; e < SUMS; ++e) sums[e] = thread.sums[s][e];
    if (COLLAPSES) sums[0] = warp_total(sums[0], p.lanes() - 1);
    if (thread.owns[s] && !(COLLAPSES && thread.lane)) {
      store<Access::aligned>(arrays.first, offset, 1, SUMS, sums);
    }
  }
}
