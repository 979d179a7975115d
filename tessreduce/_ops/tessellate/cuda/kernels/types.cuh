// The types of the constants that these kernels are specialised on.
#pragma once

#include "dtypes.cuh"

enum class Operation { copy, add, multiply, affine };

// What an expanding thread's sources do from one step to the next.
enum class Motion {
  stay,   // the step is a whole number of periods
  slide,  // they move on, and never reach the end of the period
  wrap,
  remap,  // the outermost axis is irregular, so each step finds them anew
};

// How an expanding thread reads a source.
struct Reading {
  Access access;
  Motion motion;
  int sharers;         // So many neighbours in a gathered vector are one element.
  bool has_long_rows;  // A gathered vector meets at most two.
  bool streams;        // Its loads are in flight together, not in turn.
};
