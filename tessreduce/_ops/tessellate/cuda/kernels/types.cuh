// Declares the types of the constants that these kernels are specialised on.
#pragma once

#include "dtypes.cuh"

enum class Operation { copy, add, multiply, affine };

// Says how a thread's source elements move from one step of `expand.cu` to the next.
enum class Motion {
  stay,   // The step is a whole number of periods.
  slide,  // They advance, and never reach the end of the period.
  wrap,
  remap,  // The outermost axis is irregular, so each step finds them anew.
};

// Says how a thread of `expand.cu` reads a source.
struct Reading {
  Access access;
  Motion motion;
  int repeats;         // This many neighbours in a gathered vector are the same element.
  bool has_long_rows;  // A gathered vector spans at most two rows.
  bool streams;        // The loads of several steps are in flight together.
};
