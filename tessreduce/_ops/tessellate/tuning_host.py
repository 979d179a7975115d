"""The constants that the planners of `blocked`, cuTENSOR and XLA are tuned by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # ---- blocked/. Times are for NumPy 2.4 in float32, on one AMD EPYC core with 512 KB of L2.
    # A CPU chunk that is read more than once has this many elements, so that it stays in cache.
    # With a quarter as many, the calls for each chunk make short rows 1.4 times as slow.
    blocked_cpu_chunk_size: int = 2**18
    # This many elements hide a launch, and can't fill the 25 axes that PyTorch's kernels can index.
    blocked_gpu_chunk_size: int = 2**24
    # A chunk that is read only once may have these sizes. The largest that fits is the fastest.
    blocked_streamed_chunk_sizes: tuple[int, ...] = (2**24, 2**22, 2**20)
    # Such a chunk's first sum passes over its results once for each term, so they must fit in L2.
    blocked_max_partial_sums: int = 2**15
    # Longer sums are split or done pairwise. On uniform data, 128 terms added in sequence have a
    # relative error of 1.6e-7, which grows with the square root of the count.
    blocked_max_sequential_terms: int = 128
    # Contiguous runs this long sum faster as a BLAS product with ones: 0.25 ns against 0.37 ns.
    blocked_min_blas_run: int = 1024
    # Rows up to this long are added column by column, at 1.0 ns an element. A sum along the row
    # takes 1.7 ns for rows of 5, and 1.0 ns for rows of 9.
    blocked_max_columnwise_row: int = 7
    # Broadcasting along a shorter row takes longer than reading a tiled copy from the cache.
    blocked_min_broadcast_row: int = 32
    # The axes' region counts multiply, so further axes take another pass, through a temporary.
    blocked_irregular_axes_per_pass: int = 3
    # A sum costs this for each library call, for each contiguous run (the inner loop restarts),
    # and for each element of its result (it is written, then read again, often in short runs).
    blocked_call_ns: float = 4000
    blocked_run_ns: float = 7
    blocked_result_ns: float = 1.5

    # ---- cuTENSOR
    cutensor_max_regions: int = 8  # Each region takes a call.
    # No GPU holds more elements, and a call would be planned for every 2^30 of one mode.
    cutensor_max_elements: int = 2**40
    # On an H200, from 250 to 400 MB, cuTENSOR ends up to about this much later than our kernels.
    cutensor_lag_us: float = 5.0
    cutensor_few_outputs_lag_us: float = 7.5
    cutensor_few_outputs: int = 2**15
    # "auto" picks cuTENSOR only if reading the input takes this many times as long as that lag.
    cutensor_min_read_to_lag: float = 10
    # cuTENSOR sums columns as fast as our kernels if the period and the tiles reach these counts.
    cutensor_min_column_period: int = 1024
    cutensor_min_column_tiles: int = 64
    # The first of two passes keeps a contiguous mode this wide. A lone axis is widened for it if
    # its period is below `cutensor_short_period` and is not a whole number of vectors.
    cutensor_wide_mode: int = 1024
    cutensor_short_period: int = 16
    # A second pass costs more than it saves on a smaller input, or if the first shrinks it less.
    # That factor also keeps scratch under a twentieth of the input.
    cutensor_two_pass_min_bytes: int = 8_000_000
    cutensor_two_pass_min_shrink: int = 24

    # ---- XLA
    # On a CPU, XLA adds up to this many terms of every reduced axis in one sequence.
    xla_cpu_terms_per_axis: int = 32
    # On uniform data, a sequence of 256 has a relative error of 2e-7, and one of 16 ** 4 has 3e-6.
    xla_cpu_max_sequential_terms: int = 256


TUNING = Tuning()
