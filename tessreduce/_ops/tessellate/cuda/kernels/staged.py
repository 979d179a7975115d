"""Describes a launch of `staged.cu`."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from tessreduce._core.layout import ceil_div, power_of_two
from tessreduce._runtime.cuda.hardware import WARP
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from ...axes import innermost_first, simplify, split_whole_blocks
from .box import Boxes
from .indices import mask, pad_to_compiled_rank
from .reduce import Grid, reduction_launch
from .sum_problem import KernelProblem
from .terms import Loader, Unroll, fullest


def launch(problem: KernelProblem, lengths: Sequence[int], threads: int) -> Launch:
    """On each axis an output sums `stretch` neighbours, and a box's length is whole outputs."""
    axes, tuning, staged = problem.axes, problem.tuning, problem.big[:2]
    terms = [axis.stretch for axis in pad_to_compiled_rank(axes)]
    outputs = [length // stretch for length, stretch in zip_longest(lengths, terms, fillvalue=1)]
    lane_axis = terms.index(stretch := max(terms))
    all_terms, step = math.prod(terms), tuning.staged_step_terms
    lanes = power_of_two(min(threads // math.prod(outputs), stretch // step, WARP))
    terms[lane_axis] = min(stretch, step)
    ragged = [axis.extent % axis.stretch > 0 for axis in axes]
    ragged[lane_axis] |= stretch % (terms[lane_axis] * lanes) > 0
    several = [index for index, count in enumerate(outputs) if count > 1]
    boxes = Boxes(axes, lengths, staged, spread=several[:1] + [lane_axis] * (lanes > 1))

    most = min(tuning.staged_thread_outputs, tuning.staged_thread_terms // all_terms)
    unroll = power_of_two(min(most, math.prod(outputs) // threads, max(outputs)))
    items, unrolled = [*outputs], fullest(outputs[: len(axes)], unroll)
    items[unrolled] = ceil_div(items[unrolled], unroll)
    inner = [innermost_first(axes, array)[0] for array in range(len(staged))]
    return reduction_launch(
        "staged",
        Loader(problem, axes, 1),
        Unroll(unrolled, unroll, items[unrolled]),
        Grid(boxes.counts[: len(axes)], problem.inner, math.prod(boxes.counts), threads),
        Struct(boxes=boxes.struct(items), outputs=outputs, lane_stretch=stretch),
        THREADS=threads,
        BLOCKS=tuning.staged_threads_per_sm // threads,
        STAGED_ARRAYS=len(staged),
        TERMS=f"{sum([count << 8 * index for index, count in enumerate(terms)])}ull",
        SRC_IS_LIKE_OUT=_src_is_like_out(problem),
        STEP_TERMS=math.prod(terms),
        LANES=lanes,
        LANE_AXIS=lane_axis,
        LOOPS=stretch > step,
        STAGGERS=stretch > step and inner[0] == inner[-1] == lane_axis,
        RAGGED=mask(ragged),
        SEVERAL=mask([count > 1 for count in outputs]),
        UNROLLED_AXIS=unrolled,
        GRAD_INNER=inner[0],
        WEIGHT_INNER=inner[-1],
        GRAD_ACROSS=boxes.places[0].across,
        WEIGHT_ACROSS=boxes.places[-1].across,
    )._replace(shared_bytes=boxes.shared_bytes)


def _src_is_like_out(problem: KernelProblem) -> bool:
    """Return whether each output has the same offset as its source, which spares a search."""
    if not problem.src or problem.out.start:
        return False
    in_grad_x = [axis._replace(strides=axis.strides[-1:]).canonical() for axis in problem.axes]
    return pad_to_compiled_rank(simplify(split_whole_blocks(in_grad_x))) == problem.src_axes
