"""The constants of the resize planners, each beside its measurement.

A note such as `2: +6%` says that the value 2 is 6% slower on an H200. It covers those launches of
`python -m bench resize` and of `--drawn 24` that change, each at its best length of thread.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)  # It is part of a cache key, and identity is quicker to hash.
class Tuning:
    # Limits on accuracy and on hardware. Tests lower them to reach both sides.
    max_taps: int = 1024  # A float32 running sum's error then stays near 3e-7.
    int32_extent_limit: int = 2**28  # A window's ends may lie twice the axis's length outside it.
    int32_offset_limit: int = 2**30

    # Pooling is a tessellation from so many terms on, and then takes a second launch to divide.
    min_pooled_terms: int = 64  # This is an estimate.

    # CUDA: a thread's columns.
    block_size: int = 128  # 64: +1%. 32: +2%.
    growing_group: int = 4  # It makes so many outputs of a row that grows. 2: +7%.
    shrinking_group: int = 2  # 1: +13%.
    max_grouped_ratio: float = 3  # A row that shrinks so many times gives each thread one output.
    growing_width: int = 4  # It takes so many channels, unless the row shrinks. 8: +2%.
    min_realigned_row: int = 32  # Odd rows this long are stored in vectors. Never: +28%.
    min_vector_ratio: float = 1.5  # A row that shrinks so many times may be loaded in vectors.
    load_cost: float = 4  # A load takes as long as so many products. 2: +8%. 10: +23%.
    max_loads: int = 10  # Threads share a window that needs more loads than this. 6: +14%.
    max_weights: int = 24  # They also share one that has more weights.
    shared_depth: int = 8  # Each of them then takes so many inputs. 16: +5%.

    # CUDA: a thread's lines, and its registers.
    line_bytes: int = 16  # It stores so many in each row, or double on one axis. 8: +4%. 32: +1%.
    max_lines: int = 4
    summing_lines: int = 2  # It has so many if it slides sums, and shares no window. 4: +4%.
    max_unrolled_rows: int = 4  # Such a thread loads so many, in all its lines. 2: +3%.
    growing_planes: int = 4  # It makes so many planes of a third axis that grows. 2: +3%.
    shrinking_planes: int = 2  # 1: +9%.
    max_unrolled_planes: int = 6
    load_registers: int = 24  # Loads in flight may take so many. 12: +4%. 40: +1%.
    spare_registers: int = 32  # These hold addresses and counts. 12: +7%.
    prefetched_rows: int = 1  # 0: +5%. 2: +1%.
    prefetch_bytes: int = 2**21  # So much of `x` is prefetched at the start. 0: up to +24%.

    # CUDA: the model that chooses a thread's length. Its costs are fitted, in rough instructions.
    # The best length for each launch is some 4% faster than the model's.
    candidate_steps: tuple[int, ...] = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128)
    saturating_divisor: int = 4  # A GPU's threads over this hide their latencies. 8: +1%.
    setup_cost: int = 290
    weight_cost: int = 27
    normalising_cost: int = 900  # Antialiasing adds this for each sample.
    row_cost: int = 10
    line_cost: int = 6
    realigning_cost: int = 20
    cost_per_byte: float = 5.5
    ordered_bytes: int = 47  # Writes slow down by a thread's bytes over this,
    disorder: float = 0.325  # to this power.

    # CUDA: boxes of small maps. Notes are means over 107 launches for random layers.
    max_map_elements: int = 2048  # A box has room for too few larger maps. 4096: up to +94%.
    box_bytes: int = 44 * 1024  # Five boxes then fit an SM. 32 kB: +2%. 16 kB: +17%.
    box_lines: int = 8  # 4: +2%.
    box_block_size: int = 256  # 128: +3%.
    box_blocks_per_sm: int = 5

    # The array API. Notes are for `python -m bench cpu_resize`.
    tile_inputs: int = 32  # A dense tile covers at least so many inputs,
    tile_outputs: int = 16  # and so many outputs. Twice both: up to +45% in JAX.
    min_product_row: int = 16  # Shorter rows are transposed, for one product in the place of many.
    max_table_rows: int = 2**18  # Longer axes get no tiles, which would fill the cache.
    xla_max_tiled_extent: int = 512  # Gathers then beat `jax.image.resize` already.
    max_sequential_terms: int = 64  # A library may add the terms along one axis in sequence.
    cpu_chunk_size: int = 2**20  # 2**18: up to twice the time.
    gpu_chunk_size: int = 2**26

    # PyTorch's CPU kernels.
    stock_max_terms: int = 4096  # Their float32 sums are off by 1.6e-6 at four times this.
    stock_max_extent: int = 2**11  # Their float32 positions are then off by up to 2^-12.


TUNING = Tuning()
