"""Plans for cuTENSOR.

rules   what it declines, and where it is slow
steps   the one or two einsums that suit it
boxes   the strided parts of an einsum that it can run
real    a problem in the terms that it is given
"""
