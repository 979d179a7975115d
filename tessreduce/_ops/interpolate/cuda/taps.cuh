// Computes the banded matrix that resizes one axis, as `taps.py` does on the host.
//
// No table is uploaded, so a new size costs no copy, and a CUDA graph has no memory to keep alive.
#pragma once

#include "indices.cuh"
#include "words.cuh"

constexpr bool IS_NEAREST = MODE == Mode::nearest || MODE == Mode::nearest_exact;
constexpr bool IS_FILTERED = MODE == Mode::linear || MODE == Mode::cubic;

// Holds the bits of a double, as parameters are all integers.
struct Double {
  Index high, low;

  INLINE operator double() const { return __hiloint2double(high, low); }
};

// Holds the indices from `start` up to `stop`.
struct alignas(2 * sizeof(Index)) Range {
  Index start, stop;
};

INLINE Index clamped(Index index, Index least, Index most) { return max(least, min(index, most)); }

// Is the triangle or Keys' cubic, as a function of distance, in a form whose zeros are exact.
struct Filter {
  static constexpr int RADIUS = MODE == Mode::cubic ? 2 : 1;
  static constexpr Weight A = ANTIALIAS ? -0.5 : -0.75;

  // The cubic's near piece ends at a distance of 1. Both are computed, as a branch would be slower.
  static INLINE Weight at(Weight x, bool is_near) {
    if (MODE != Mode::cubic) return 1 - x;
    const Weight near = ((A + 2) * x - 1) * x - 1, far = A * (x - 2) * (x - 2);
    return (x - 1) * (is_near ? near : far);
  }

  // Returns the total weight of a cubic's taps past an end, if its centre lies `x` within that end.
  // The centre is never a whole element outside.
  static INLINE Weight overhang(Weight x) {
    x = fmin(x, Weight(1));
    return x * (A + x * (x < 0 ? (A + 1) * (2 * x + 3) : A * (x - 2)));
  }

  static INLINE Weight second_derivative(Weight x, bool is_near) {
    if (MODE != Mode::cubic) return 0;
    return is_near ? 6 * (A + 2) * x - 2 * (A + 3) : A * (6 * x - 10);
  }
};

// Maps `sources` elements to `samples`. Sample `o` lies at `start + step * o`, and its taps are the
// sources within `reach` of that.
struct Resampling {
  Index sources, samples;
  Double start, step, inverse_step, reach, width, inverse_width;

  INLINE double position(Index sample) const { return fma(double(sample), step, start); }

  // Returns a sample's taps, some of which may lie past the ends.
  INLINE Range unclamped_taps(Index sample) const {
    if constexpr (IS_NEAREST) {
      const float middle = MODE == Mode::nearest_exact ? 0.5f : 0.0f;
      const Index tap = __fmul_rn(float(sample) + middle, float(double(step)));
      return {tap, tap + 1};
    } else if constexpr (MODE == Mode::area) {
      const unsigned long long scaled = 1ull * sample * sources;
      return {Index(scaled / samples), Index((scaled + sources - 1) / samples + 1)};
    } else {
      const double centre = position(sample);
      return {Index(floor(centre - reach)) + 1, Index(ceil(centre + reach))};
    }
  }

  INLINE Range taps(Index sample) const {
    const Range all = unclamped_taps(sample);
    return {clamped(all.start, 0, sources - 1), clamped(all.stop, 1, sources)};
  }

  // Returns the first sample whose last tap, or else whose first, is `source` or a later one.
  template <bool LAST>
  INLINE Index first_sample_from(Index source) const {
    if (source <= 0 || source >= sources) return source <= 0 ? 0 : samples;
    const auto qualifies = [&](Index sample) {
      return LAST ? taps(sample).stop > source : taps(sample).start >= source;
    };
    const double centre = LAST ? source - reach : source - 1 + reach;
    Index sample = clamped(ceil((centre - start) * inverse_step), 0, samples);
    while (sample > 0 && qualifies(sample - 1)) --sample;
    while (sample < samples && !qualifies(sample)) ++sample;
    return sample;
  }

  // Returns the inputs of the outputs from `first` up to `stop`. A transpose's inputs are samples.
  template <bool TRANSPOSED = IS_ADJOINT>
  INLINE Range window(Index first, Index stop) const {
    if (TRANSPOSED) return {first_sample_from<true>(first), first_sample_from<false>(stop)};
    return {taps(first).start, taps(stop - 1).stop};
  }
};

// Holds one row of the matrix. Its sources are counted from `origin`, which lies near its taps, so
// that a float is precise enough on any axis.
class Sample {
 public:
  INLINE Sample(const Resampling& axis, Index sample, Index origin)
      : axis(axis), first(-origin), last(axis.sources - 1 - origin) {
    centre = axis.position(sample) - origin;
    if (!IS_FILTERED || ANTIALIAS) {
      const Range taps = axis.taps(sample);
      first = taps.start - origin, last = taps.stop - 1 - origin;
      if (MODE == Mode::area) gain = 1 / Weight(taps.stop - taps.start);
      if (ANTIALIAS) gain = 1 / sum_of_filter();
    } else if (MODE == Mode::linear) {
      centre = fmin(fmax(centre, Weight(first)), Weight(last));
    } else {
      before = Filter::overhang(centre - first), after = Filter::overhang(last - centre);
    }
  }

  INLINE Weight weight(Index source) const {
    Weight weight = IS_FILTERED ? gain * filter(source) : gain;
    if (source == first) weight += before;
    if (source == last) weight += after;
    return source >= first && source <= last ? weight : 0;
  }

 private:
  const Resampling& axis;
  Index first, last;  // No source outside these has a weight.
  Weight centre, gain = 1;
  Weight before = -0.0, after = -0.0;  // A cubic's taps beyond an end add to that end's weight.

  INLINE Weight spacing() const { return ANTIALIAS ? double(axis.inverse_width) : 1; }
  INLINE Weight distance(Weight source) const { return fabs(source - centre) * spacing(); }

  INLINE Weight filter(Index source) const {
    const Weight x = distance(source), weight = Filter::at(x, x < 1);
    return fabs(source - centre) < Weight(double(axis.reach)) ? weight : 0;
  }

  // Each piece of the filter is a polynomial of degree 3 at most. Its mean over evenly spaced
  // points is then its value at their middle, plus half its second derivative times their variance.
  INLINE Weight sum_of_filter() const {
    const Weight width = double(axis.width);
    Weight sum = 0, start = first;
    UNROLLED for (int end = 1 - Filter::RADIUS; end <= Filter::RADIUS; ++end) {
      const bool is_near = end == 0 || end == 1;
      const Weight stop = fmin(fmax(ceil(centre + end * width), start), Weight(last + 1));
      const Weight count = stop - start, x = distance(start + (count - 1) / 2);
      const Weight variance = (count * count - 1) * spacing() * spacing() * Weight(1.0 / 12);
      const Weight bend = Filter::second_derivative(x, is_near);
      sum += count * (Filter::at(x, is_near) + bend * variance / 2);
      start = stop;
    }
    return sum;
  }
};

// Holds a small block of the matrix, or of its transpose, in registers.
template <int OUTPUTS, int INPUTS>
struct Block {
  Weight at[OUTPUTS][INPUTS];

  // Entries outside the matrix are zeros.
  template <bool TRANSPOSED = IS_ADJOINT>
  INLINE void compute(const Resampling& axis, Index first_output, Index first_input) {
    UNROLLED for (int s = 0; s < (TRANSPOSED ? INPUTS : OUTPUTS); ++s) {
      const Index index = (TRANSPOSED ? first_input : first_output) + s;
      const Index nearest = clamped(index, 0, axis.samples - 1);
      const Sample sample(axis, nearest, TRANSPOSED ? first_output : first_input);
      UNROLLED for (int t = 0; t < (TRANSPOSED ? OUTPUTS : INPUTS); ++t) {
        const Weight weight = sample.weight(t);
        at[TRANSPOSED ? t : s][TRANSPOSED ? s : t] = index == nearest ? weight : 0;
      }
    }
  }
};

// Values that are not floats are integers to add up, or bits to copy. Their weights are 0 or 1.
template <bool SKIPS_ZEROS, class Sum>
INLINE void add_term(Sum& sum, Weight weight, Sum value) {
  if (SKIPS_ZEROS && weight == 0) return;
  if constexpr (IS_FLOAT) {
    sum += weight * value;
  } else {
    sum = IS_ADJOINT ? sum + value : value;
  }
}

struct Arrays {
  const Input* x;
  Output* out;
};
