// Does index arithmetic. `Index` is 32 bits wide unless the problem needs 64.
#pragma once

INLINE unsigned high_product(int a, int b) { return __umulhi(a, b); }
INLINE unsigned long long high_product(long long a, long long b) { return __umul64hi(a, b); }

// Divides a non-negative index by multiplying, with constants from `params.py`.
struct FastDivmod {
  Index divisor, multiplier, shift;

  // Divides `number` in place, and returns the remainder.
  INLINE Index take_digit(Index& number) const {
    const Index quotient = (high_product(number, multiplier) + number) >> int(shift);
    const Index remainder = number - quotient * divisor;
    number = quotient;
    return remainder;
  }

  INLINE Index quotient(Index number) const {
    take_digit(number);
    return number;
  }

  INLINE Index remainder(Index number) const { return take_digit(number); }
};

// Returns `index % period`, for an index below two periods.
INLINE Index wrap(Index index, Index period) { return index < period ? index : index - period; }
