// Finds the source element that a big array's element is a copy of, and the reverse.
#pragma once

#include "indices.cuh"

// Maps an irregular axis: source = mode((index + shift) / stretch). All modes share this
// arithmetic, with numbers from `indices.py`. The source's first block has the number `lead`.
struct AxisMap {
  FastDivmod stretch, cycle;
  Index shift, lead;
  Index low, high;  // Block numbers are clamped to this range.
  Index mirror;     // Block `b` copies the same element as block `mirror - b`.
  Index size;       // This is the source's extent.

  // Returns the position in the source. `holds` is false for it if the index copies a zero.
  INLINE Index source(Index index) const {
    const Index block = clamped(cycle.remainder(block_of(index)));
    return min(block, mirror - block) - lead;
  }

  INLINE bool holds(Index position) const { return position >= 0 && position < size; }

  // Returns the least index from `index` on that copies `position`, or any beyond the axis.
  INLINE Index seek(Index position, Index index) const {
    const Index block = block_of(index), phase = cycle.remainder(block);
    const Index here = clamped(phase), own = position + lead, again = own + cycle.divisor;
    const Index next = here <= own ? own : here <= mirror - own ? min(mirror - own, again) : again;
    const Index length = STRETCHES ? stretch.divisor : 1;
    return next == here ? index : (block - phase + next) * length - shift;
  }

  INLINE Index block_of(Index index) const {
    return STRETCHES ? stretch.quotient(index + shift) : index + shift;
  }

  INLINE Index clamped(Index block) const { return min(max(block, low), high); }
};

// Bit 0 of `mask` stands for the innermost axis.
INLINE constexpr bool has_axis(unsigned long long mask, int axis) {
  return axis < 64 && mask >> axis & 1;
}

struct MappedAxis {
  FastDivmod extent, period;
  Index shift, src_stride;
};

struct Element {
  Index index[MAP_RANK], phase[MAP_RANK];  // They locate it in the big array and in the source.
  Index row;  // This is its offset in the source, leaving out the innermost axis.
};

struct IndexMap {
  MappedAxis axes[MAP_RANK];  // The innermost comes first.
  AxisMap maps[MAPS];         // They go up to the last irregular axis.

  static INLINE constexpr bool is_irregular(int a) { return has_axis(MAP_IRREGULAR, a); }
  INLINE const AxisMap& map(int a) const { return maps[a < MAPS ? a : 0]; }

  // `number` counts the big array's elements in the order of `axes`.
  INLINE Element element(Index number) const {
    Element found{};
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      found.index[a] = a < MAP_RANK - 1 ? axes[a].extent.take_digit(number) : number;
      found.phase[a] = phase(a, found.index[a]);
      if (a > 0) found.row += found.phase[a] * axes[a].src_stride;
    }
    return found;
  }

  // Returns the element `steps` after `first`. It must lie in that row or the next, `last`'s.
  INLINE Element between(const Element& first, const Element& last, int steps) const {
    const Index index = first.index[0] + steps, extent = axes[0].extent.divisor;
    Element found;
    found.row = index < extent ? first.row : last.row;
    UNROLLED for (int a = 1; a < MAP_RANK; ++a) {
      found.index[a] = index < extent ? first.index[a] : last.index[a];
      found.phase[a] = index < extent ? first.phase[a] : last.phase[a];
    }
    found.index[0] = wrap(index, extent);
    found.phase[0] = phase(0, found.index[0]);
    return found;
  }

  INLINE Index phase(int a, Index index) const {
    return is_irregular(a) ? map(a).source(index) : axes[a].period.remainder(index + axes[a].shift);
  }

  // Returns whether the element copies the source, not a zero, on the innermost `count` axes.
  INLINE bool copies(const Element& element, int count) const {
    bool inside = true;
    UNROLLED for (int a = 0; a < count; ++a) {
      if (is_irregular(a)) inside &= map(a).holds(element.phase[a]);
    }
    return inside;
  }

  // If the element `copies`, the offset is valid even past the end of the big array.
  INLINE Index src_offset(const Element& element) const {
    return element.row + element.phase[0] * axes[0].src_stride;
  }
};
