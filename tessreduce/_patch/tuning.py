"""The sizes from which a call saves the GPU more time than it costs the host.

`python -m bench patch` measures both, forward plus backward. Each note gives the microseconds that
an H200 saves at that size, over the dtypes and memory orders.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # These count the input's elements.
    least_padded: int = 2**22  # 24 to 72.
    least_wrapped: int = 2**12  # A stock circular pad is many launches, and slower on the host too.
    least_pooled: int = 2**23  # 90 to 180.

    # These count the result's elements.
    least_nearest: int = 2**24  # 77 to 142.
    least_interpolated: int = 2**22  # 52 to 85, in channels-last.
    plane_elements: int = 2**14  # In C order stock also takes 0.38 us a plane, as if for so many.
    least_repeated: int = 2**24  # 28 to 36, and ours costs the host little more than stock.
    least_biased: int = 2**24  # 36 to 104.

    # This is an estimate of how many times more a call costs under `torch.func` or in forward mode.
    transformed_cost: int = 8

    # From so far between neighbours on the last axis, as in a channels-last image, we read each
    # through L2 on its own. Stock's simplest copies to C order are then up to 15% faster.
    scattered_bytes: int = 64


TUNING = Tuning()
