// Cross: two sums of `grad` along different axes, in one pass.
//
// The first is of grad * conj(weight), along the *step* axis. A thread keeps it in registers, for
// each of its UNROLL items. The second is along the axis on which those items lie, so a *team* of
// threads finishes a part of it at every step. It is of grad * conj(src) if SUMS_GRAD_X. Otherwise
// it is of grad alone, and that product is written out.
//
//   grad                 first sum      second sum           a team is
//   (n, c, hw)           (n, c, 1)      (n, 1, hw)           rows of lanes, which meet in shared memory
//   (n, outputs, taps)   (n, 1, taps)   (1, outputs, taps)   the same
//   (n, hw, c)           (n, 1, c)      (n, hw, 1)           lanes of a warp: SUMS_LANES
//
// Either sum may be left as partial sums, for another launch to finish.
#include "index_map.cuh"
#include "vectors.cuh"
#include "warp.cuh"

// Within `Offsets`: five arrays, then the indices on the inner axis, the items' and the steps'.
// GRAD_X numbers the elements for `src_map`, even where it is not written.
enum { GRAD, WEIGHT, GRAD_X, SECOND, FIRST, COLUMN, ROW, STEP };

struct Arrays {
  const Grad* grad;
  const Weight* weight;
  const Src* src;
  Weight* grad_x;
  First* first;
  Second* second;
};

// One of a thread's coordinates.
struct Digit {
  FastDivmod count;
  Offsets strides;
};

struct Params {
  Digit digits[RANK];  // the lane, the row within a team, and then the team's
  Offsets element_jump, item_jump, step_jump;
  Index threads, steps;
  Index columns, rows, extent;  // the bounds of COLUMN, ROW and STEP
  IndexMap src_map;

  INLINE int lanes() const { return digits[0].count.divisor; }
  INLINE int team_rows() const { return digits[1].count.divisor; }
  INLINE bool contains(const Offsets& at) const {
    return at.of[COLUMN] < columns && at.of[STEP] < extent;
  }
};

// If COLLAPSES, the inner axis meets one source element, and a vector has one first sum.
constexpr int SUMS = COLLAPSES ? 1 : WIDTH;
constexpr int WEIGHTS = SUMS_GRAD_X ? 1 : UNROLL;  // x is broadcast where its gradient is summed

struct Thread {
  Offsets at;  // of its first item, in this step
  int lane, row;
  bool is_live, owns[UNROLL];
  Value sums[UNROLL][SUMS], src[UNROLL][SUMS];

  INLINE Thread(const Arrays& arrays, const Params& p) : at{}, sums{}, src{} {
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
      UNROLLED for (int e = 0; e < SUMS; ++e) {
        const Index offset = p.src_map.src_offset(p.src_map.element(item.of[GRAD_X] + e));
        if (owns[s]) src[s][e] = conjugate(Value(read(arrays.src + offset)));
      }
    }
  }
};

// One step's vectors, on their way from memory. Those that do not exist are zeros.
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

  // Gives the thread's part of the second sum.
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

INLINE void sum_lanes(const Arrays& arrays, const Params& p, const Thread& thread,
                      const Vector<Value> (&parts)[STEPS]) {
  Value sums[STEPS];
  UNROLLED for (int k = 0; k < STEPS; ++k) {
    sums[k] = parts[k][0];
    UNROLLED for (int e = 1; e < WIDTH; ++e) sums[k] += parts[k][e];
  }
  _Pragma("unroll 1") for (int distance = p.lanes() / 2; distance > 0; distance /= 2) {
    UNROLLED for (Value& sum : sums) sum += from_partner(sum, distance);
  }
  UNROLLED for (int k = 0; k < STEPS; ++k) {
    const Offsets at = thread.at.plus(k, p.step_jump);
    if (thread.is_live && thread.lane == 0 && p.contains(at)) {
      arrays.second[at.of[SECOND]] = Second(sums[k]);
    }
  }
}

// The team shares out its columns anew, one element to a thread. `turn` alternates between two
// buffers, which spares a second barrier.
INLINE void sum_rows(const Arrays& arrays, const Params& p, const Thread& thread,
                     const Vector<Value> (&parts)[STEPS], int turn) {
  extern __shared__ __align__(16) Value shared[];
  const int size = blockDim.x * WIDTH, columns = p.lanes() * WIDTH;
  const int member = thread.row * p.lanes() + thread.lane;
  Value* const team = shared + turn * STEPS * size + (threadIdx.x - member) * WIDTH;
  UNROLLED for (int k = 0; k < STEPS; ++k) {
    reinterpret<Words<Vector<Value>>>(parts[k]).write(team + k * size + member * WIDTH);
  }
  __syncthreads();
  _Pragma("unroll 1")
  for (int column = member; column < columns; column += p.lanes() * p.team_rows()) {
    Value sums[STEPS]{};
    _Pragma("unroll 4") for (int row = 0; row < p.team_rows(); ++row) {
      UNROLLED for (int k = 0; k < STEPS; ++k) sums[k] += team[k * size + row * columns + column];
    }
    const Offsets first = thread.at.plus(column - thread.lane * WIDTH, p.element_jump);
    UNROLLED for (int k = 0; k < STEPS; ++k) {
      const Offsets at = first.plus(k, p.step_jump);
      if (thread.is_live && p.contains(at)) arrays.second[at.of[SECOND]] = Second(sums[k]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    cross(const Arrays arrays, const Params p) {
  Thread thread(arrays, p);
  const Index first = thread.at.of[FIRST];
  _Pragma("unroll 1") for (Index done = 0; done < p.steps; done += STEPS) {
    Step steps[STEPS];
    Vector<Value> parts[STEPS];
    UNROLLED for (int k = 0; k < STEPS; ++k) steps[k].start(arrays, p, thread, k);
    UNROLLED for (int k = 0; k < STEPS; ++k) parts[k] = steps[k].add_to(thread, arrays, p, k);
    if constexpr (SUMS_LANES) {
      sum_lanes(arrays, p, thread, parts);
    } else {
      sum_rows(arrays, p, thread, parts, done / STEPS % 2);
    }
    thread.at = thread.at.plus(STEPS, p.step_jump);
  }
  UNROLLED for (int s = 0; s < UNROLL; ++s) {
    const Index offset = first + s * p.item_jump.of[FIRST];
    Vector<Value> sums{};
    UNROLLED for (int e = 0; e < SUMS; ++e) sums[e] = thread.sums[s][e];
    if (COLLAPSES) sums[0] = warp_reduce(sums[0], p.lanes());
    if (thread.owns[s] && !(COLLAPSES && thread.lane)) {
      store<Access::aligned>(arrays.first, offset, 1, SUMS, sums);
    }
  }
}
