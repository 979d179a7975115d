"""The planners' constants, each beside its measurement.

A note such as `0.2: +10%` says that the value 0.2 is 10% slower on an H200. Unless a section says
otherwise, it covers those of 1,400 or more shapes whose launch changes. To measure a value, run
`python -m bench tuning name=value`. The best settings for each shape are some 3% faster than
these rules. A fitted cost model finds no more of that, and takes longer to plan.

A size in `_us` is the time to read the input at peak bandwidth: 4.8 MB per us on an H200.
Occupancy is a fraction of the GPU's resident threads, and `_vectors` counts full-width vectors.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)  # It is part of a cache key, and identity is quicker to hash.
class Tuning:
    # CUDA: limits on scratch, accuracy and hardware. Tests lower them to reach both sides.
    scratch_divisor: int = 8  # Scratch may take the input's bytes over this,
    extra_scratch_bytes: int = 2_000_000  # and this many more.
    partial_sums_divisor: int = 4  # Partial sums may take the input's bytes over this.
    max_split_blocks: int = 65535  # CUDA limits gridDim.y to this.
    max_cluster_bytes: int = 8192  # A cluster's sums then fit 48 KB beside any window.
    max_terms_per_thread: int = 1024  # A float32 running sum's error then stays near 3e-7.
    max_float32_terms: int = 2**24  # A float32 sum of ones is exact up to this count.
    int32_index_limit: int = 2**30  # One bit stays spare for the sum of two indices.

    # CUDA: the direct kernel takes outputs that have at most this many terms.
    direct_terms: int = 4  # 2: +13%. 6: +20%.
    direct_scalar_terms: int = 8  # This holds for outputs not in vectors. 4 or 20: +18%.
    scattered_terms: int = 24  # The rows kernel wastes loads on these. 10: +33%. 60: +98%.
    scattered_axes: int = 3  # Terms are scattered if they lie along this many axes.
    direct_min_occupancy: float = 1 / 24  # It needs this for over `direct_terms`. 1/60: +3%.
    streaming_us: float = 1.5  # Below it, rows takes vectors of over 2 terms; direct unrolls less.

    # CUDA: the direct kernel's launch. Notes are the worst over `python -m bench padding`.
    max_runs: int = 8  # It takes outputs of this many short runs, as in upsampling. 0: +196%.
    max_run_length: int = 7  # bfloat16 runs of 5 are 51% slower without; of 8 or 9, 6% with.
    max_padded_terms: int = 4  # Up to this mean, a pad's middle is loaded in vectors. 0: +113%.
    sparse_terms: int = 2  # Up to this mean, a thread unrolls over outputs, not terms. 0: +38%.
    direct_thread_vectors: int = 4  # Such a thread has this many full vectors. 2: +9%.
    direct_thread_items: int = 16  # It has at most this many work items. 8: +26%.
    low_occupancy: float = 0.15  # Below it a thread takes 2 items, not 4. 0: +7%. 0.5: +4%.
    direct_block_size: int = 256
    direct_blocks_per_sm: int = 3
    uneven_block_size: int = 128  # With uneven term counts, a block waits for its slowest warp
    uneven_blocks_per_sm: int = 5  # and registers are short. 256 threads and 3 blocks: +18%.

    # CUDA: when an irregular sum is split into regular ones. These are estimates.
    long_inner_stretch: int = 8  # From here on, a warp would load from too many lines at once.
    narrow_axis_terms: int = 4  # Such an axis, as in a pad by 3, is split only for accuracy.
    max_wait_us: float = 8  # The slowest thread may take this long,
    wait_divisor: int = 5  # plus the time to read the input over this.
    load_latency_us: float = 0.6
    margin_loads_per_latency: int = 16  # The margins of a padded inner axis come from L1.

    # CUDA: the choice between the rows and columns kernels.
    tiny_us: float = 0.1  # Below this size, the rows kernel starts soonest. 0.25: +27%.
    small_us: float = 0.6  # Below this size, rows takes outputs of `small_terms`. 0.16: +2%.
    small_terms: int = 64  # At any size, it takes that many 2-byte terms in unaligned vectors,
    min_vector_fill: float = 0.9  # if the vectors are this full. 0.6: +9%. Never: +12%.
    vector_terms: int = 56  # Rows takes vectors of outputs with so few terms. 16: +1%. 100: +4%.
    short_period_bytes: int = 64  # Tiles this short are read together. 26: +6%. 160: +11%.
    short_period_terms: int = 256  # This is their `vector_terms`. 100: +2%. 640: +4%.
    min_row_bytes: int = 48  # An aligned inner axis this long is a row. 19: +6%. 120: +6%.
    min_unaligned_row_vectors: int = 16  # 6: +38%. 40: +5%.
    short_row_us: float = 0.5  # Below this size, shorter rows beat unaligned columns by up to 40%.
    min_column_terms: int = 4  # 2: +37%.
    min_column_loads: int = 384  # This counts a whole window's loads. 256: +4%. 768: +5%.

    # CUDA: the window of the columns kernel.
    min_slice_vectors: int = 4  # An aligned period this long is sliced. 2: +1%.
    min_unaligned_slice_vectors: int = 24  # 12: +1%. 32: +7%.
    max_run_vectors: int = 64  # An inner axis this short is taken whole. 38: +2%. 134: +4%.
    periods_vectors: int = 8  # A wider window of periods only has more to add up. 20: +2%.
    window_overhead: int = 2  # Short bursts cost a window this many vectors. 1: +1%. 5: +5%.
    enough_balance: float = 0.9  # Balance is mean work per SM over the most. 0.6: +4%. 0.97: +6%.
    min_windows_per_sm: float = 0.07  # With fewer, a window narrows to 4 vectors. 0.02: +4%.

    # CUDA: a reduction's vectors and loads. Notes on `grad_x` are the worst case.
    min_vector_bytes: int = 8  # Aligned vectors this narrow beat unaligned ones. 4: +4%. 16: +2%.
    half_width_us: float = 8  # Below this size a thread keeps 4 sums, not 8. 3 or 20: +1%.
    max_loads: int = 8  # A thread has this many vectors in flight,
    few_loads: int = 4  # or this many where most would be empty.
    long_row_vectors: int = 56  # A longer row fills 8 loads of several threads.
    load_registers: int = 32  # This is half of what a thread has in a block of 1,024.
    high_rank: int = 8  # Above this rank, indices take most of those registers.
    grad_x_window_bytes: int = 128  # Windows then write whole cache lines. 32: +6%. 16: +9%.
    grad_x_load_bytes: int = 32  # This much is in flight. 64: +4% in columns, +25% in short rows.
    grad_x_long_load_bytes: int = 64  # This applies to long, aligned rows. 32: +7%.
    grad_x_row_vectors: int = 16  # Shorter rows are read several at a time, or by element.

    # CUDA: the threads that share a window.
    target_occupancy: float = 1 / 2  # Registers allow no more. 0.2: +10%.
    waves: int = 8  # This many hide a thin last wave, if one is too few. 1: up to +20% on 2.7 GB.
    block_size: int = 256  # Blocks that write partial sums have this size. 128 or 512: +1%.
    min_block_size: int = 128  # This applies to columns and to clusters. 64 or 256: +2%.
    min_rows_block_size: int = 128
    row_bytes_per_thread: int = 64  # Neighbours then read together. 32: +8%. 128: +14%.
    burst_bytes: int = 128  # The threads of a short period read this much together. 50: +19%.
    row_steps: int = 4  # A row gets up to a warp to end in this many steps,
    long_row_steps: int = 16  # and up to a block to end in this many. No limit: +14% on 2.7 GB.
    one_step_fill: float = 0.6  # A row that fills its threads this well takes one step. 0.97: +2%.

    # CUDA: when several blocks share a window, as a cluster or through a second launch.
    saturating_blocks_per_sm: float = 0.72  # This many keep memory busy. 0.5: +5%. 1: +2%.
    unaligned_blocks_factor: int = 2  # Unaligned or scalar loads need more. 1: +7%. 4: +4%.
    unsplit_steps: int = 420  # One block takes this many sooner than a cluster. 200: +2%. 800: +3%.
    second_launch_us: float = 1.1  # 0.6: +4%. 2: +6%.
    max_cluster_us: float = 14  # Past this size, uneven placement costs more. 4: +3%. 25: +2%.
    max_two_block_us: float = 60  # Clusters of two blocks are placed evenly. 14: +2%.
    cluster_occupancy: float = 0.28  # With more, clusters wait for room. 0.2: +7%. 0.7: +3%.
    cluster_sm_fraction: float = 0.8  # Clusters cover this much without sharing an SM. 0.86: +4%.
    cluster_blocks_per_sm: int = 2  # This applies where that gives too few blocks. 1.5: +2%.
    wide_clusters_per_sm: float = 0.055  # So few clusters get 16 blocks. 0.02: +9%. 0.08: +6%.

    # CUDA: the first of two launches. Large, deep, narrow columns get one just to align them.
    align_min_us: float = 1.5  # 0.7: +14%.
    align_min_terms: int = 256
    align_max_vectors: int = 20  # 14: +13%. 28: +7%.
    keep_inner_shrink: int = 128  # To keep the inner axis, it shrinks the rest so much. 320: +10%.
    first_pass_vectors: int = 32  # This is the width of its window. 13: +4%. 80: +8%.
    min_paired_shrink: int = 32  # Two unfinished sums then keep their scratch to an eighth.

    # CUDA: start-up. An early second launch adds 0.7 us to a graph's replay, instead of 1.5.
    early_launch_bytes: int = 2**14  # With more scratch, its blocks crowd one SM: up to +4 us.
    prefetch_bytes: int = 2**21  # Memory delivers this while threads find their first addresses.
    min_prefetch_density: float = 0.6  # An input this dense is prefetched, gaps and all.

    # CUDA: the cross kernel. Notes are the worst over some 20 layers.
    cross_min_us: float = 1.5  # By estimate, a second pass from L2 is about as fast at this size.
    cross_block_size: int = 256  # 128 and 512 gain nothing.
    cross_blocks_per_sm: int = 2  # 3 spills.
    cross_row_items: int = 4  # A thread in a group of rows has so many. 2: +46%. 8 spills: +49%.
    cross_lane_items: int = 2  # A thread in a group of lanes has so many. 1: +4%.
    cross_item_bytes: int = 16  # This bounds an item's sums. 32: +10%, and twice the partial sums.
    cross_load_bytes: int = 128  # This much is in flight. 256 spills: +19%. An L2 prefetch: +20%.
    cross_max_steps: int = 4  # A thread loads for this many steps at once.
    cross_min_lanes: int = 8  # This many read a whole cache line.
    cross_min_vector_bytes: int = 4
    saturating_wave_fraction: float = 0.8  # This much keeps memory busy. 0.6: +8%. 0.4: +59%.
    separate_passes_cost: float = 2.5  # The unit is one read of `grad`. 1.5: +13%.
    partial_sums_cost: int = 2  # They are written, then read. 1 and 4 do as well.

    # CUDA: boxes in shared memory. Notes are means over the launches that change, of 1,100 layers.
    run_bytes: int = 128  # A box's arrays share this, as their shortest runs.
    min_boxes_per_sm: int = 2  # A small problem gets smaller boxes. 5 is as fast.
    max_box_shrink: int = 8

    # CUDA: the staged kernel.
    staged_min_us: float = 0.25  # Below this size, it starts too slowly: +36%.
    # Below this size, the rows kernel is faster on odd rows with no other summed axis.
    staged_rows_min_us: float = 6  # On 36 shapes, 0: +16%. 100: +7%.
    min_scalar_bytes: int = 4  # The other kernels load such terms fast enough one at a time.
    boxed_terms: int = 64  # An output with so few terms lies within one box.
    staged_block_size: int = 128
    mixed_block_size: int = 256  # Two orders need a larger box. 128: +6%.
    staged_thread_bytes: int = 128  # A box has this many for each thread.
    staged_threads_per_sm: int = 1280
    staged_thread_terms: int = 32  # A thread takes several outputs, up to so many terms,
    staged_thread_outputs: int = 4  # and up to so many outputs.
    staged_step_terms: int = 8  # Longer stretches are summed in a loop, this many at a time.

    # CUDA: the transpose kernel.
    expand_min_copies: int = 8  # The expand kernel keeps a source with so many. 32: up to +22%.
    expand_min_half_copies: int = 32  # It gathers 2-byte elements slowly. 8: up to +97%.
    transpose_min_bytes: int = 2**17  # A smaller source is gathered as fast from the caches.
    transpose_box_bytes: int = 16384  # 32768 is no faster.
    transpose_lanes: int = 2  # So many read a whole sector. 4: +1%.
    transpose_block_size: int = 256  # 128: +4%.
    transpose_blocks_per_sm: int = 3

    # CUDA: the expand kernel. Notes are the worst case.
    expand_block_size: int = 256
    expand_unroll: int = 4
    expand_max_width: int = 8
    expand_round_up: float = 1.4  # This factor makes a thread's steps the nearest power of two.
    gather_occupancy: float = 1 / 4  # Threads that gather take more steps. 1/2: +38%. 1/8: +38%.
    expand_steps: int = 4  # A thread takes at most this many steps. 8: +18%.
    expand_gather_steps: int = 8  # A gather takes some 200 instructions to set up. 16: +18%.
    expand_broadcast_steps: int = 32  # These all read one vector of `x`. 8: +8% on a large `x`.
    cached_source_copies: int = 20  # A source with fewer copies comes from memory, not a cache.

    # blocked/. Times are for NumPy 2.4 in float32, on one AMD EPYC core with 512 KB of L2.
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
    # Rows up to this long are added or filled column by column. Adding so takes 1.0 ns an element,
    # and a sum along the row takes 1.7 ns for rows of 5, and 1.0 ns for rows of 9.
    blocked_max_columnwise_row: int = 7
    # Broadcasting along a shorter row takes longer than reading a tiled copy from the cache.
    blocked_min_broadcast_row: int = 32
    blocked_max_short_rows: int = 4096  # So few rows take less time than the calls that tile them.
    # The axes' region counts multiply, so further axes take another pass, through a temporary.
    blocked_irregular_axes_per_pass: int = 3
    # A sum costs this for each library call, for each contiguous run (the inner loop restarts),
    # and for each element of its result (it is written, then read again, often in short runs).
    blocked_call_ns: float = 4000
    blocked_run_ns: float = 7
    blocked_result_ns: float = 1.5
    blocked_clear_ns: float = 0.05  # Clearing contiguous memory costs this for each byte.

    # cuTENSOR.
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

    # XLA.
    # On a CPU, XLA adds up to this many terms of every reduced axis in one sequence.
    xla_cpu_terms_per_axis: int = 32
    # On uniform data, a sequence of 256 has a relative error of 2e-7, and one of 16 ** 4 has 3e-6.
    xla_cpu_max_sequential_terms: int = 256
    # On an H200, XLA takes 2 to 3 times as long over short runs of odd length, such as 7 by 7 maps
    # and RGB pixels, as it does to sum the outer axes first, as columns of a wide matrix.
    xla_gpu_max_odd_run: int = 63
    xla_gpu_min_columns: int = 1024
    # That second pass needs an input of this many elements, which the first shrinks this much.
    xla_gpu_two_pass_min_size: int = 2**20
    xla_gpu_two_pass_min_shrink: int = 8
    # A sum of whole tiles takes up to 10 times as long if XLA fuses it with ragged axes after it.
    # It gets a launch of its own if it has this many elements, and shrinks them this much.
    xla_apart_min_size: int = 2**23
    xla_apart_min_shrink: int = 16
    # Partial blocks are completed if that grows an axis no more than this. At twice the length, the
    # gradient of a product can take twice as long on a CPU.
    xla_max_padding_factor: float = 1.25

    # PyTorch's own kernels and compiler.
    stock_add_max_bytes: int = 2**22  # Up to here, our sum saves less than recording it costs.
    stock_max_upsampled_axis: int = 2**21  # Their float32 source index is exact up to this length.
    stock_max_terms: int = 64  # A gradient adds them in sequence, for an error of up to 6e-7.
    stock_min_channels: int = 8  # Gradients are fast only in vectors of channels that come last.
    # If the result's extents add up to no more, PyTorch upsamples through a channels-last copy, or
    # in short rows. Our copies are then 2 to 8 times as fast.
    stock_small_upsampling: int = 128
    stock_min_summed_run: int = 16  # `torch.sum` takes shorter runs one element at a time.
    # Beyond this many products or widened terms, chunks that stay in the cache are faster.
    stock_max_temporary: int = 2**20
    # On a GPU, Inductor's sums of shorter runs, such as RGB pixels, take 2 to 6 times the floor.
    inductor_min_run: int = 32
    inductor_any_run_bytes: int = 2**23  # Below this, a launch and a broken fusion cost more.
    # On a CPU, Inductor adds up to 4,096 terms in sequence, for a normwise error of 8.6e-7. That
    # of a few long sums may pass 1e-6, so those are taken in float64, which is slower.
    inductor_cpu_long_sum: int = 1024
    inductor_cpu_few_sums: int = 256

    # The gradient of a broadcast operand tiles its weight, for wide loads beside `grad`.
    unbroadcast_run: int = 256  # A warp's 16-byte loads hold this many halves.
    unbroadcast_min_shrink: int = 16  # The tiled weight must be this much smaller than `grad`.
    unbroadcast_min_gpu_bytes: int = 3_000_000  # Less does not repay a launch. 0: up to +20%.


TUNING = Tuning()
"""Each `plan` reads this when it is called, so a test or a benchmark can swap it."""
