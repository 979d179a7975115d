// The loop over an item's tiles, in the rows and columns kernels.
#pragma once

#include "terms.cuh"

// A row that starts anywhere is *peeled*: its middle is loaded in aligned vectors, and what is left
// at either end one element at a time. Each of its first WIDTH / 2 steps takes two from either end.
struct Ends {
  static constexpr int COUNT = 4;
  struct Element {
    bool exists;
    Index offset;  // The big arrays all have the same.
    Load<Grad, Access::same> grad;
    Load<Weight, Access::same> weight;
  } at[COUNT];

  // Gives how many elements lie before the middle.
  INLINE int start(const Arrays& arrays, const ReduceParams& reduce, const Point& point,
                   bool exists) {
    const Index row = reduce.offsets(point).of[GRAD] - point.on[0], extent = reduce.inner().extent;
    const int head = -(unsigned(size_t(arrays.grad) / sizeof(Grad)) + row) & (WIDTH - 1);
    const int tail = (extent - head) & (WIDTH - 1);
    UNROLLED for (int i = 0; i < COUNT; ++i) {
      const Index inwards = point.on[0] / WIDTH * 2 + i % 2;
      at[i].exists = exists & (inwards < (i < 2 ? head : tail));
      at[i].offset = row + (i < 2 ? inwards : extent - 1 - inwards);
      at[i].grad.start(arrays.grad + at[i].offset, 0, at[i].exists);
      if (WEIGHTED) at[i].weight.start(arrays.weight + at[i].offset, 0, at[i].exists);
    }
    return head;
  }

  INLINE void add_to(Sums& sums, const Arrays& arrays) const {
    UNROLLED for (int i = 0; i < COUNT; ++i) {
      const Value grad = at[i].grad.get<Value>(0);
      sums.add(i % WIDTH, grad, WEIGHTED ? at[i].weight.get<Value>(0) : Value{});
      if (WRITES_GRAD_X && at[i].exists) arrays.grad_x[at[i].offset] = GradX(grad * sums.src[0]);
    }
  }
};

// A thread's share of an item's terms: every `lanes`-th step over its tiles, from this block's
// `lane`-th on. A thread that `owns` no item loads nothing.
//
// If WORKS_AHEAD, making one starts its first loads, and what follows until `sum` costs no time.
template <bool SRC_VARIES>
struct Share {
  Point position;
  Index next, stop;
  Terms terms;
  Ends ends;
  Sums sums[1];

  INLINE Share(const Arrays& arrays, const ReduceParams& reduce, const Point& position, bool owns,
               Index lane, Index lanes)
      : position(position), next(lane + lanes * Index(blockIdx.y)), stop(owns ? reduce.steps : 0) {
    wait_for_terms();
    if (WORKS_AHEAD) start_step(arrays, reduce);
    __syncwarp();  // Or the compiler would put off some loads, to read other parameters first.
    if (reduce.launches_dependent) let_next_launch_start();
    sums[0].load_src<SRC_VARIES>(arrays, reduce, reduce.offsets(position));
  }

  INLINE Vector<Sum> sum(const Arrays& arrays, const ReduceParams& reduce, Index lanes) {
    _Pragma("unroll 1") while (true) {
      if (!WORKS_AHEAD) start_step(arrays, reduce);
      if (PEELS) ends.add_to(sums[0], arrays);
      terms.add_to(sums, arrays, reduce);
      next += lanes * reduce.sharers;
      if (next >= stop) return sums[0].of;
      if (WORKS_AHEAD) start_step(arrays, reduce);
    }
  }

  INLINE void start_step(const Arrays& arrays, const ReduceParams& reduce) {
    Point point = reduce.tiles.digits(next);
    UNROLLED for (int a = 0; a < RANK; ++a) {
      point.on[a] = position.on[a] + point.on[a] * reduce.axes[a].period;
    }
    const bool exists = (next < stop) & reduce.contains(point);
    Index reach = reduce.reach(point);
    if (PEELS) {  // It is unrolled on the inner axis, and loads only whole vectors of that.
      point.on[0] += ends.start(arrays, reduce, point, exists);
      reach = reduce.inner().extent - point.on[0] - (WIDTH - 1);
    }
    terms.start(arrays, reduce, point, exists ? reach : 0);
  }
};
