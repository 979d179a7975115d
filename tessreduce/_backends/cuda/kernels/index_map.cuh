// Finds the source element that a big array's element is a copy of, and the reverse.
#pragma once

#include "indices.cuh"

// An irregular axis: source = mode((index + shift) / stretch). All modes are the same arithmetic,
// with the numbers of `indices.py`. Blocks are counted from `lead` before the source's first.
struct AxisMap {
  FastDivmod stretch, cycle;
  Index shift, lead;
  Index low, high;  // of the blocks: those beyond stand for these
  Index mirror;     // block `b` copies what block `mirror - b` does
  Index size;       // of the source

  // Of the source element, which `holds` denies where the index copies a zero.
  INLINE Index source(Index index) const {
    const Index block = clamped(cycle.remainder(stretch.quotient(index + shift)));
    return min(block, mirror - block) - lead;
  }

  INLINE bool holds(Index position) const { return position >= 0 && position < size; }

  // The least index from `index` on that copies this position. Past the axis's end if none does.
  INLINE Index seek(Index position, Index index) const {
    const Index block = stretch.quotient(index + shift), phase = cycle.remainder(block);
    const Index here = clamped(phase), own = position + lead, again = own + cycle.divisor;
    const Index next = here <= own ? own : here <= mirror - own ? min(mirror - own, again) : again;
    return next == here ? index : (block - phase + next) * stretch.divisor - shift;
  }

  INLINE Index clamped(Index block) const { return min(max(block, low), high); }
};

// `mask` has a bit for each axis, the innermost one's lowest.
INLINE constexpr bool has_axis(unsigned long long mask, int axis) {
  return axis < 64 && mask >> axis & 1;
}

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
  AxisMap maps[MAPS];         // for the same axes, as far as the last irregular one

  static INLINE constexpr bool is_irregular(int a) { return has_axis(MAP_IRREGULAR, a); }
  INLINE const AxisMap& map(int a) const { return maps[a < MAPS ? a : 0]; }

  // `number` counts the big array's elements in the order of `axes`.
  INLINE Element element(Index number) const {
    Element found;
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      const Index index = a < MAP_RANK - 1 ? axes[a].extent.take_digit(number) : number;
      found.index[a] = index;
      found.phase[a] = is_irregular(a) ? map(a).source(index)
                                       : axes[a].period.remainder(index + axes[a].shift);
    }
    return found;
  }

  // To the element with the next number.
  INLINE void advance(Element& element) const {
    UNROLLED for (int a = 0; a < MAP_RANK; ++a) {
      const bool rolls_over = ++element.index[a] == axes[a].extent.divisor;
      if (rolls_over) element.index[a] = 0;
      if (is_irregular(a)) {
        element.phase[a] = map(a).source(element.index[a]);
      } else {
        const Index next = wrap(element.phase[a] + 1, axes[a].period.divisor);
        element.phase[a] = rolls_over ? axes[a].shift : next;
      }
      if (!rolls_over) return;
    }
  }

  // Whether, as far as the innermost `count` axes go, it copies the source and not a zero.
  INLINE bool copies(const Element& element, int count) const {
    bool inside = true;
    UNROLLED for (int a = 0; a < count; ++a) {
      if (is_irregular(a)) inside &= map(a).holds(element.phase[a]);
    }
    return inside;
  }

  // If it `copies`, this is inside the source, even for an element past the end of the big array.
  INLINE Index src_offset(const Element& element, int count = MAP_RANK) const {
    Index offset = 0;
    UNROLLED for (int a = 0; a < count; ++a) offset += element.phase[a] * axes[a].src_stride;
    return offset;
  }
};
