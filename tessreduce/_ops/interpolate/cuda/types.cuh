// Declares the types of the constants that these kernels are specialised on.
#pragma once

#include "dtypes.cuh"

enum class Mode { nearest, nearest_exact, linear, cubic, area };

// Says what a thread of `resize_rows.cu` keeps as it goes down the rows.
enum class Slide {
  none,    // Only one axis is resized, and it is the row.
  inputs,  // It keeps the last few input rows, since an output has only a few.
  sums,    // It keeps a few unfinished output rows, since an input reaches only a few.
};

// Holds what a pass of `resize_maps.cu` is compiled for.
struct PassShape {
  int taps;           // No output has more inputs than this.
  bool is_innermost;  // The resized axis is the innermost.
};
