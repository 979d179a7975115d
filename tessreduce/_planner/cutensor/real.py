"""Complex numbers as pairs of reals. cuTENSOR multiplies each sum by 1+0j, so inf becomes NaN."""

from ..._dtypes import DTYPES, DType
from ..._layout import Layout
from ..._problem import Fold
from ..._tiling import Tiling


def real_dtype(dtype: DType) -> DType:
    """What the boxes of a plan count in."""
    return DTYPES[f"float{4 * dtype.size}"] if dtype.kind == "complex" else dtype


def as_real(problem: Fold) -> Fold:
    if problem.grad.dtype.kind != "complex":
        return problem

    def pairs(layout: Layout) -> Layout:
        strides = (*(2 * stride for stride in layout.strides), 1)
        dtype = real_dtype(layout.dtype)
        return layout._replace(shape=(*layout.shape, 2), strides=strides, dtype=dtype)

    tiling = Tiling(*((*entries, last) for entries, last in zip(problem.tiling, (2, 2, 0, 2))))
    return problem._replace(tiling=tiling, grad=pairs(problem.grad), out=pairs(problem.out))
