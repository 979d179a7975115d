"""The sizes from which a call saves the GPU more time than it costs the host.

`python -m bench patch` measures both, forward plus backward, on either side of each size.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Pads count the input's elements.
    least_padded: int = 2**20
    least_wrapped: int = 2**12  # A stock circular pad is a chain of slices and copies.

    # Resizes and pooling count the input's elements and the result's.
    least_interpolated: int = 2**20
    least_nearest: int = 2**22
    least_pooled: int = 2**21
    plane_elements: int = 2**11  # Stock linear and cubic kernels loop over planes in C order.

    # These count the result's elements.
    least_repeated: int = 2**21
    least_biased: int = 2**23

    # A call under `torch.func` or in forward mode costs the host about so many times more.
    transformed_cost: int = 8

    # From so far between neighbours on the last axis, as in a channels-last image, we read each
    # through L2 on its own. Stock's simplest copies to C order are then up to 15% faster.
    scattered_bytes: int = 64


TUNING = Tuning()
