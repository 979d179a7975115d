// Finds the source element that a big array's element is a copy of.
#pragma once

#include "indices.cuh"

struct MappedAxis {
  FastDivmod extent, period;
  Index shift, src_stride;
};

// One element of the big array.
struct Element {
  Index index[MAP_RANK];  // along each axis
  Index phase[MAP_RANK];  // the same within the source
};

struct IndexMap {
  MappedAxis axes[MAP_RANK];  // innermost first

  // `number` counts the big array's elements in the order of `axes`.
  INLINE Element element(Index number) const {
    Element found;
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      found.index[a] = a < MAP_RANK - 1 ? axes[a].extent.take_digit(number) : number;
      found.phase[a] = axes[a].period.remainder(found.index[a] + axes[a].shift);
    }
    return found;
  }

  // To the element with the next number.
  INLINE void advance(Element& element) const {
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      element.phase[a] = wrap(element.phase[a] + 1, axes[a].period.divisor);
      if (++element.index[a] != axes[a].extent.divisor) return;
      element.index[a] = 0;
      element.phase[a] = axes[a].shift;
    }
  }

  // Always inside the source, even for an element past the end of the big array.
  INLINE Index src_offset(const Element& element) const {
    Index offset = 0;
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      offset += element.phase[a] * axes[a].src_stride;
    }
    return offset;
  }
};
