// Loops over a work item's tiles, for the rows and columns kernels.
#pragma once

#include "terms.cuh"

// An unaligned row is *peeled*: its middle is loaded in aligned vectors, and its ends one element
// at a time. Each of the row's first WIDTH / 2 steps loads two elements from either end.
struct RowEnds {
  static constexpr int COUNT = 4;
  struct Element {
    bool exists;
    Index offset;  // It is the same in all the big arrays.
    Load<Grad, Access::same> grad;
    Load<Weight, Access::same> weight;
  } at[COUNT];

  // Returns how many elements lie before the middle.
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

// Sums one thread's share of an item's terms: the threads of a group, in all of the item's blocks,
// take the steps in turn. A thread that `owns` no item loads nothing.
//
// If WORKS_AHEAD, the constructor starts the first loads, which hide any work done before `sum`.
template <bool SRC_VARIES>
struct TileLoop {
  Point position;
  Index next, stop;
  Terms terms;
  RowEnds ends;
  Sums sums[1];

  INLINE TileLoop(const Arrays& arrays, const ReduceParams& reduce, const Point& position,
                  bool owns, Index member, Index size)
      : position(position), next(member + size * Index(blockIdx.y)), stop(owns ? reduce.steps : 0) {
    wait_for_terms();
    if (WORKS_AHEAD) start_step(arrays, reduce);
    __syncwarp();  // Without it, the compiler delays some loads to read other parameters first.
    if (reduce.launches_dependent) let_next_launch_start();
    sums[0].load_src<SRC_VARIES>(arrays, reduce, reduce.offsets(position));
  }

  INLINE Vector<Sum> sum(const Arrays& arrays, const ReduceParams& reduce, Index group_size) {
    _Pragma("unroll 1") while (true) {
      if (!WORKS_AHEAD) start_step(arrays, reduce);
      if (PEELS) ends.add_to(sums[0], arrays);
      terms.add_to(sums, arrays, reduce);
      next += group_size * reduce.split_blocks;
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
    if (PEELS) {  // The loop is unrolled on the inner axis, and loads only whole vectors.
      point.on[0] += ends.start(arrays, reduce, point, exists);
      reach = reduce.inner().extent - point.on[0] - (WIDTH - 1);
    }
    terms.start(arrays, reduce, point, exists ? reach : 0);
  }
};
