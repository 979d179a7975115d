// Copies a block's box of a big array between global and shared memory, in aligned 16-byte vectors.
//
// In an array, a box consists of contiguous *runs*, which may start anywhere. Each stride in shared
// memory is congruent to the array's own, so an element lies alike in its vector in both places.
#pragma once

#include "index_map.cuh"
#include "shared.cuh"
#include "vectors.cuh"

struct BoxAxis {
  FastDivmod boxes, length, items;  // A box has this many work items along the axis.
  Index extent;
  Offsets strides, pitches;  // Pitches are the strides in shared memory, in bytes.
};

struct Place {
  Index start, end;    // These are the array's first offset, and its last plus 1.
  Index bytes_before;  // Its part of shared memory begins here.
  Index vectors;       // A box touches at most this many,
  FastDivmod per_run;  // and each of its runs this many.
  Index ends;          // This many threads look after the ends of the runs, unless all are whole.
};

struct Boxes {
  BoxAxis axes[RANK];
  Place places[STAGED_ARRAYS];
  Index items;
};

using Indices = Array<Index, RANK>;

// Splits a number into digits on the axes in the mask `AXES`. The last digit has no bound.
template <unsigned AXES>
INLINE Indices digits(const Boxes& boxes, FastDivmod BoxAxis::*base, Index number) {
  Indices found{};
  UNROLLED for (int a = 0; a < RANK; ++a) {
    if (!has_axis(AXES, a)) continue;
    found[a] = AXES >> a > 1 ? (boxes.axes[a].*base).take_digit(number) : number;
  }
  return found;
}

struct Box {
  Indices position;     // It counts boxes.
  Indices first, size;  // These count elements. The arrays may end within the box.

  INLINE explicit Box(const Boxes& boxes)
      : position(digits<(1 << RANK) - 1>(boxes, &BoxAxis::boxes, blockIdx.x)) {
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const BoxAxis& axis = boxes.axes[a];
      first[a] = position[a] * axis.length.divisor;
      size[a] = min(axis.length.divisor, axis.extent - first[a]);
    }
  }
};

// `A` is the array's index in `Offsets`. The mask `ACROSS` has the axes that lead from run to run.
template <class T, int A, unsigned ACROSS>
struct Staged {
  static constexpr int VECTOR = sizeof(uint4) / sizeof(T);
  const Boxes& boxes;
  const Indices& size;
  Index corner;  // This is the offset of the box's first element,
  int head;      // and this many elements precede that in its vector.

  INLINE Staged(const Boxes& boxes, const Box& box, const T* array)
      : boxes(boxes), size(box.size), corner(boxes.places[A].start) {
    UNROLLED for (int a = 0; a < RANK; ++a) corner += box.first[a] * boxes.axes[a].strides.of[A];
    head = (unsigned(size_t(array)) / sizeof(T) + unsigned(corner)) % VECTOR;
  }

  // Returns where the box's first element lies in shared memory.
  INLINE int origin() const { return boxes.places[A].bytes_before + head * sizeof(T); }

  struct Run {
    Index offset;  // It counts from the start of the box's first vector.
    int bytes;     // The run begins here in shared memory.
    int length;    // It is negative if the run lies beyond the array.
  };

  INLINE Run run(Index number) const {
    const Indices across = digits<ACROSS>(boxes, &BoxAxis::length, number);
    Run found{head, origin(), 1};
    UNROLLED for (int a = 0; a < RANK; ++a) {
      if (!has_axis(ACROSS, a)) found.length += (size[a] - 1) * boxes.axes[a].strides.of[A];
      found.offset += across[a] * boxes.axes[a].strides.of[A];
      found.bytes += across[a] * boxes.axes[a].pitches.of[A];
    }
    UNROLLED for (int a = 0; a < RANK; ++a) {
      if (has_axis(ACROSS, a) && across[a] >= size[a]) found.length = -VECTOR;
    }
    return found;
  }

  // The block shares out the vectors. Elements `from` up to `to` of each lie within the box.
  template <class Visit>
  INLINE void for_each_vector(Visit visit) const {
    const Place& place = boxes.places[A];
    _Pragma("unroll 1") for (int next = threadIdx.x; next < place.vectors; next += THREADS) {
      Index number = next;
      const int along = VECTOR * (ACROSS ? place.per_run.take_digit(number) : next);
      const Run own = run(number);
      const int from = int(own.offset & (VECTOR - 1)) - along;
      if (own.length + from <= 0) continue;
      T* const shared = in_shared<T>((own.bytes & -16) + along * sizeof(T));
      visit(corner - head + (own.offset & -VECTOR) + along, shared, from, own.length + from);
    }
  }

  // No vector begins before an allocation does, but the array's last one may end after it.
  INLINE void start_load(const T* array) const {
    for_each_vector([&](Index offset, T* shared, int from, int to) {
      if (offset <= boxes.places[A].end - VECTOR) return start_copy(array + offset, shared);
      _Pragma("unroll 1") for (int e = max(from, 0); e < to; ++e) shared[e] = array[offset + e];
    });
  }

  // The whole block must call it.
  INLINE void store(T* array) const {
    __syncthreads();
    for_each_vector([&](Index offset, T* shared, int from, int to) {
      if (from <= 0 && to >= VECTOR) Words<uint4>::read(shared).write(array + offset);
    });
    // Neighbouring threads store the rest of a run, so that each end is one write to L2.
    _Pragma("unroll 1") for (int next = threadIdx.x; next < boxes.places[A].ends; next += THREADS) {
      const Run own = run(next / (2 * VECTOR));
      const int turn = next % (2 * VECTOR);
      const int e = turn < VECTOR ? turn : own.length - 2 * VECTOR + turn;
      const int vector = e - int((own.offset + e) & (VECTOR - 1));  // It starts at that element.
      const bool is_left = turn < VECTOR ? vector < 0 : vector >= 0 && vector + VECTOR > own.length;
      if (!is_left || e >= own.length) continue;
      array[corner - head + own.offset + e] = in_shared<T>(own.bytes)[e];
    }
  }
};
