// Computes the weights that all threads of a block of `resize_rows.cu` share.
#pragma once

#include "taps.cuh"

// These are in bytes.
struct Strides {
  Index x, out;
};

// Blocks are laid over these axes.
struct BlockAxis {
  Resampling resampling;
  FastDivmod blocks;
  Index outputs, per_block;
  Strides strides;

  // Takes this axis's digit from a block's index, and returns that block's outputs.
  INLINE Range take_outputs(Index& block) const {
    const Index first = blocks.take_digit(block) * per_block;
    return {first, min(first + per_block, outputs)};
  }
};

// Holds the weights of an output row's inputs, or else those of an input row's outputs.
struct alignas(16) Step {
  Range others;
  Block<1, TAPS> weights;  // They end at the last input, or start at the first output.
};

using PlaneWeights = Array<Weight, LINES>;

extern __shared__ Step steps[];

// Holds a block's part of the rows and of the planes. Their tables are in shared memory.
struct Segment {
  Range outputs = {0, 1}, inputs = {0, 1}, output_planes = {0, 1}, input_planes = {0, 1};
  PlaneWeights* plane_weights;

  INLINE void compute_steps(const Resampling& axis) {
    constexpr bool SCATTERS = SLIDE == Slide::sums, TRANSPOSED = IS_ADJOINT != SCATTERS;
    if (SCATTERS) inputs = axis.window(outputs.start, outputs.stop);
    const Range own = SCATTERS ? inputs : outputs;
    _Pragma("unroll 1")
    for (Index index = own.start + threadIdx.x; index < own.stop; index += blockDim.x) {
      Step step = {axis.window<TRANSPOSED>(index, index + 1)};
      if (SCATTERS) step.others.start = max(step.others.start, outputs.start);
      const Index first = SCATTERS ? step.others.start : step.others.stop - TAPS;
      step.weights.compute<TRANSPOSED>(axis, index, first);
      steps[index - own.start] = step;
    }
  }

  // The block's last threads do this, while its first compute the steps. Planes are loaded UNROLL
  // at a time, so a few zeros follow their weights.
  INLINE void compute_plane_weights(const Resampling& axis, Index table_offset) {
    plane_weights = (PlaneWeights*)((char*)steps + table_offset);
    input_planes = axis.window(output_planes.start, output_planes.stop);
    const int count = input_planes.stop - input_planes.start + UNROLL - 1;
    _Pragma("unroll 1")
    for (int i = blockDim.x - 1 - threadIdx.x; i < count; i += blockDim.x) {
      Block<LINES, 1> block;
      block.compute(axis, output_planes.start, input_planes.start + i);
      plane_weights[i] = reinterpret<PlaneWeights>(block);
    }
  }
};
