"""Every number in the package, sorted into thresholds and the rest, and how to change one.

Only this module knows where they live. A constant or a field of `Tuning` goes by its name, and a
bare literal by its function and its text, as in `_copies:4`. The literals 0, 1 and 2 are left out.
`=VALUE` gives what a threshold is scaled down to for odd seeds, so that small cases reach it.
"""

import ast
import importlib
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import tessreduce

THRESHOLDS = {
    "blocked": {
        "tuning": """blocked_cpu_chunk_size=512 blocked_min_broadcast_row
            blocked_irregular_axes_per_pass blocked_streamed_chunk_sizes=16384,4096,1024
            blocked_max_partial_sums=128 blocked_max_sequential_terms=16 blocked_min_blas_run=64
            blocked_max_columnwise_row blocked_call_ns blocked_run_ns blocked_result_ns
            blocked_clear_ns=5.0 blocked_max_short_rows=16""",
    },
    "blocked on a GPU": {
        "tuning": "blocked_gpu_chunk_size=4096",
    },
    "add": {
        "tuning": "stock_add_max_bytes=8192",
    },
    "unbroadcast": {
        "tuning": "unbroadcast_run=32 unbroadcast_min_shrink",
        "torch/unbroadcast": "_copies:4",
    },
    "unbroadcast on a GPU": {
        "tuning": "unbroadcast_min_gpu_bytes=1024",
    },
    "stock": {
        "tuning": """stock_max_upsampled_axis=32 stock_max_terms stock_min_channels
            stock_small_upsampling=8 stock_min_summed_run stock_max_temporary=512""",
    },
    "compiled": {
        "tuning": "inductor_cpu_long_sum=32 inductor_cpu_few_sums",
    },
    "compiled on a GPU": {
        "tuning": "inductor_min_run inductor_any_run_bytes=16384",
    },
    "patch": {
        "_patch/tuning": "least_padded=2048 least_wrapped least_nearest=16384",
    },
    "xla": {
        "tuning": """xla_cpu_terms_per_axis xla_cpu_max_sequential_terms=64 xla_gpu_max_odd_run=7
            xla_gpu_min_columns=16 xla_gpu_two_pass_min_size=1024 xla_gpu_two_pass_min_shrink
            xla_apart_min_size=1024 xla_apart_min_shrink xla_max_padding_factor""",
    },
    "cutensor": {
        "cutensor/reductions": "Reduction._too_long:2**30=1024 Reduction._too_long:2**31=20000",
        "tuning": """cutensor_max_regions=4 cutensor_max_elements=150000 cutensor_few_outputs=32
            cutensor_lag_us=0.0005 cutensor_few_outputs_lag_us=0.004 cutensor_min_read_to_lag
            cutensor_min_column_period=16 cutensor_min_column_tiles=4 cutensor_wide_mode=128
            cutensor_two_pass_min_bytes=16000 cutensor_two_pass_min_shrink
            cutensor_short_period=8""",
    },
    "kernel": {
        "tuning": """scratch_divisor extra_scratch_bytes=200 cross_row_items cross_lane_items
            cross_item_bytes cross_load_bytes saturating_wave_fraction separate_passes_cost
            partial_sums_cost cross_min_us cross_min_lanes cross_min_vector_bytes cross_max_steps
            min_paired_shrink long_inner_stretch narrow_axis_terms max_wait_us load_latency_us
            margin_loads_per_latency wait_divisor max_run_length expand_steps expand_gather_steps
            expand_broadcast_steps cached_source_copies expand_round_up int32_index_limit=65536
            max_float32_terms=8192 grad_x_row_vectors prefetch_bytes=32768 min_prefetch_density
            early_launch_bytes load_registers high_rank=3 long_row_vectors grad_x_window_bytes
            grad_x_load_bytes grad_x_long_load_bytes=32 few_loads max_loads direct_terms
            direct_scalar_terms scattered_terms direct_min_occupancy streaming_us low_occupancy
            max_runs max_padded_terms sparse_terms direct_thread_items scattered_axes align_min_us
            align_min_terms align_max_vectors keep_inner_shrink first_pass_vectors
            max_split_blocks=32 partial_sums_divisor=16 block_size min_block_size target_occupancy
            waves row_bytes_per_thread burst_bytes row_steps long_row_steps one_step_fill
            saturating_blocks_per_sm unsplit_steps second_launch_us max_cluster_us max_two_block_us
            cluster_occupancy cluster_sm_fraction cluster_blocks_per_sm wide_clusters_per_sm
            unaligned_blocks_factor max_terms_per_thread=64 max_cluster_bytes=2048 tiny_us
            vector_terms small_us small_terms short_period_bytes short_period_terms min_vector_fill
            min_row_bytes min_unaligned_row_vectors short_row_us min_slice_vectors
            min_unaligned_slice_vectors max_run_vectors min_column_terms min_column_loads
            min_vector_bytes half_width_us periods_vectors window_overhead enough_balance
            min_windows_per_sm gather_occupancy run_bytes min_boxes_per_sm max_box_shrink
            staged_min_us staged_rows_min_us min_scalar_bytes boxed_terms staged_thread_bytes
            staged_thread_terms staged_thread_outputs staged_step_terms transpose_min_bytes=512
            transpose_box_bytes=2048 expand_min_copies expand_min_half_copies""",
    },
    "resizes": {
        "interpolate/tuning": """min_pooled_terms=4 max_table_rows=256 max_taps=16 tile_inputs
            tile_outputs min_product_row max_sequential_terms=8 cpu_chunk_size=2048""",
    },
    "stock resizes": {
        "interpolate/tuning": "stock_max_terms=64 stock_max_extent=32 max_table_rows=256",
    },
    "resizes in JAX": {
        "interpolate/tuning": "xla_max_tiled_extent=16",
    },
    "resizes on a GPU": {
        "interpolate/tuning": "gpu_chunk_size=2048",
    },
    "resize kernels": {
        "interpolate/tuning": """max_taps=64 int32_extent_limit=512 int32_offset_limit=32768
            max_grouped_ratio min_realigned_row min_vector_ratio load_cost
            max_loads max_weights load_registers line_bytes max_unrolled_planes prefetch_bytes=4096
            max_map_elements box_bytes=8192 box_lines""",
    },
}

NOT_THRESHOLDS = {
    "limits and facts of CUDA, cuTENSOR and the hardware": {
        "_core/layout": "VECTOR_BYTES",
        "_core/program": "H200",
        "_runtime/cuda/__init__": "why_no_kernels:12",
        "_runtime/cuda/hardware": """CACHE_LINE_BYTES MAX_BLOCKS MAX_THREADS SECTOR_BYTES
            SHARED_BYTES WARP""",
        "cuda/kernels/box": "MAX_RANK",
        "cuda/rules/thread_groups": "PORTABLE_CLUSTER WIDE_CLUSTER",
        "interpolate/cuda/resize_rows": "_MOST_AXES _RANGE_BYTES",
        "interpolate/cuda/thread_shape": """_REALIGNED_GROUP _WORD_BYTES _REGISTERS_PER_SM
            _REGISTER_UNIT""",
    },
    "launch settings, and candidates for them": {
        "tuning": """cross_block_size cross_blocks_per_sm direct_block_size direct_blocks_per_sm
            uneven_block_size uneven_blocks_per_sm expand_block_size expand_max_width expand_unroll
            direct_thread_vectors min_rows_block_size staged_block_size mixed_block_size
            staged_threads_per_sm transpose_lanes transpose_block_size transpose_blocks_per_sm""",
        "cuda/kernels/box": "_LEAST_PADDED_BYTES",
        "cuda/__init__": "plan:1000000",
        "cuda/cross_gradients": "_lanes:8 _groups:3 _groups:4",
        "cuda/kernels/expand": "_resident_blocks:3",
        "cuda/kernels/sum_problem": "KernelProblem.vector_widths:4",
        "cuda/kernels/terms": "Loader.loads_fitting:4 fullest:20",
        "cuda/rules/few_terms": "launch:4 launch:8",
        "cuda/rules/passes": "launches:7 launches:8",
        "cuda/rules/window_choice": """_balanced_window:4 _balanced_window:8 _balanced_window:16
            _balanced_window:32 _balanced_window:64 _balanced_window:256""",
        "interpolate/tuning": """block_size growing_group shrinking_group growing_width
            shared_depth spare_registers summing_lines max_lines max_unrolled_rows growing_planes
            shrinking_planes prefetched_rows candidate_steps setup_cost weight_cost normalising_cost
            row_cost line_cost realigning_cost cost_per_byte ordered_bytes disorder
            saturating_divisor box_block_size box_blocks_per_sm""",
    },
    "sizes of dtypes, and ranks": {
        "_core/layout": "order_to_keep:3",
        "_patch/rules/formats": "_CHANNELS_LAST",
        "_patch/rules/pads": "_OPERATORS _check:4 _check:6",
        "_patch/rules/pooling": "_pool:4",
        "_runtime/cuda/vectors": "Operand.access:4 Operand.access:8",
        "blocked/__init__": "_as_bits:4",
        "blocked/library": "Library.copy:256",
        "blocked/regular": "_only_copies:8",
        "cuda/gradients": "_MAX_PAIRED_BYTES",
        "cuda/kernels/expand": "_resident_blocks:4 _resident_blocks:32",
        "cuda/kernels/indices": "_RANKS index_bits:32 index_bits:64",
        "cuda/kernels/sum_problem": "_MAX_SUM_BYTES _writable_width:4",
        "cuda/kernels/terms": "Loader.masks:4",
        "cuda/kernels/window": "_max_loads:8",
        "cuda/rules/window_choice": "window:4",
        "cutensor/steps": "as_real.pairs:4",
        "interpolate/torch/decomposition": "_exactly:53 _exactly:2**53",
        "torch/stock": "lower:3",
        "interpolate/array_api/eager": "_parts:8",
        "interpolate/cuda/gather": "ABSENT Gather.launch:32 Gather.launch:64 _element:4",
        "interpolate/cuda/resize_maps": "_START_BYTES",
        "interpolate/functions": "_axes:3",
        "interpolate/options": "MODES",
        "interpolate/torch/stock": "_OPERATORS",
    },
    "the filters' definitions, and the precision of floats": {
        "interpolate/functions": "_scaled:2**16",
        "interpolate/taps": """Filter.at:0.5 Filter.at:0.75 Resampling.most_inputs:1/2
            Resampling.radius:0.5 Resampling.rows:0.5 Resampling.start:0.5 _FLOAT32_ERROR
            _FLOAT64_ERROR""",
        "interpolate/torch/stock": "_has_exact_positions:2**24",
    },
    "limits on arguments and caches": {
        "interpolate/functions": "resize_problem:2**63",
        "_core/arguments": "MOST_ENTRIES",
        "_core/layout": "MAX_RANK MAX_SIZE",
        "_core/spec": "ArraySpec.__init__:2**63",
        "_frameworks/torch/gradients": "_MOST_RUNNERS",
        "_runtime/cache": """spend:24 CACHED_CALLS CODE_BYTES ENTRY_BYTES MOST_BYTES STEP_BYTES
            _spent""",
        "_runtime/templates": "MISSES_PER_TEMPLATE MOST_TEMPLATES _START",
    },
    "numbers that no size is compared with": {
        "_core/symbols": "TYPICAL_EXTENT",
        "cuda/kernels/cross": "COLUMN GRAD_X SECOND WEIGHT",
        "cuda/kernels/expand": "_UNREAD",
        "cuda/kernels/indices": "NO_AXES _UNUSED _axis_map_struct:3",
        "cuda/kernels/margins": "_NO_MARGIN",
        "cuda/kernels/staged": "launch:8",
        "cutensor/__init__": "version:100 version:10000",
        "cutensor/rules": "_check_size:1000000.0",
        "index_map": "IndexMap.of_axes:7",
        "ops": "_one_pass:3",
    },
    "thresholds that the tests of the patch cross, each from both sides": {
        "_patch/ledger": "_MOST_TALLIES",
        "_patch/rules/resizes": "_LEAST_CHANNELS",
        "_patch/tuning": """least_interpolated least_pooled plane_elements least_repeated
            least_biased transformed_cost""",
    },
}

CHOOSE_NO_PATH = (
    *("_cli/__init__", "_cli/demo", "_core/dtypes", "_core/errors"),
    *(f"_patch/{name}" for name in ("installation", "report", "table")),
    *(f"_runtime/cuda/{name}" for name in ("compiler", "launch", "params", "driver")),
    "cutensor/binding",
)
"""Files that only report, describe or load what others have chosen. They are not searched."""

PACKAGE = Path(tessreduce.__file__).parent
_FILES = {
    re.sub("^_ops/(tessellate/(?!__init__)|(?=interpolate))", "", name): name
    for name in (p.relative_to(PACKAGE).with_suffix("").as_posix() for p in PACKAGE.rglob("*.py"))
}
"""Their paths in the package, by the shorter names that the tables use."""

_TUNINGS = [file for file in _FILES if file.endswith("tuning")]


class Number(NamedTuple):
    file: str
    name: str

    def __repr__(self):
        return f"{self.file}:{self.name}"


def _entries(*tables):
    return {
        Number(file, name): ast.literal_eval(small) if small else None
        for table in tables
        for file, names in table.items()
        for name, _, small in (each.partition("=") for each in names.split())
    }


@cache
def thresholds(*groups):
    """Each with the value that it is scaled down to, or None."""
    return _entries(*map(THRESHOLDS.get, groups))


def not_thresholds():
    return set(_entries(*NOT_THRESHOLDS.values()))


def numbers_in_package():
    files = _FILES.keys() - {*CHOOSE_NO_PATH, *_TUNINGS}
    fields = {Number(file, name) for file in _TUNINGS for name in vars(_module(file).TUNING)}
    return fields | {Number(file, name) for file in files for name in _source(file).names}


def value_of(number):
    if number.file in _TUNINGS:
        return getattr(_module(number.file).TUNING, number.name)
    return _source(number.file).literals.get(number.name) or vars(_module(number.file))[number.name]


@contextmanager
def set_to(values):
    """Gives numbers other values for a while. Calls that are cached keep their plans."""
    changes = [
        c for n, value in values.items() if n.file not in _TUNINGS for c in _changes(n, value)
    ]
    for file in _TUNINGS:
        fields = {number.name: value for number, value in values.items() if number.file == file}
        changes.append((_module(file), "TUNING", replace(_module(file).TUNING, **fields)))
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for change in before:
            setattr(*change)


def _changes(number, value):
    if ":" not in number.name:
        return [(_module(number.file), number.name, value)]
    return [(_module(number.file), number.name, value), _reading_globals(number)]


@cache
def _reading_globals(number):
    """The change that makes a literal's function read all of its literals from its module."""
    module, source, name = _module(number.file), _source(number.file), number.name.split(":")[0]
    vars(module).update(source.literals)
    compiled = compile(ast.Module([source.functions[name]], []), module.__file__, "exec")
    code = next(each for each in compiled.co_consts if hasattr(each, "co_code"))
    return reduce(getattr, name.split("."), module), "__code__", code


@cache
def _module(file):
    name = _FILES[file].removesuffix("/__init__").replace("/", ".")
    return importlib.import_module(f"tessreduce.{name}")


class _Source(ast.NodeTransformer):
    """Finds a file's numbers, and puts a global name in the place of each bare literal."""

    def __init__(self, file):
        self.names, self.literals, self.functions = set(), {}, {}
        self._scope = []
        for node in ast.parse((PACKAGE / f"{_FILES[file]}.py").read_text("utf-8")).body:
            if not isinstance(node, ast.Assign | ast.AnnAssign):
                self.visit(node)
            elif any(map(_is_number, ast.walk(node))):
                targets = getattr(node, "targets", None) or [node.target]
                self.names |= {n.id for n in ast.walk(targets[0]) if isinstance(n, ast.Name)}
        self.names |= set(self.literals)

    def visit(self, node):
        if _is_number(node) and (value := eval(text := ast.unparse(node))) not in (0, 1, 2):
            name = f"{'.'.join(self._scope)}:{text.replace(' ', '')}"
            self.literals[name] = value
            return ast.copy_location(ast.Name(name, ast.Load()), node)
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            return self.generic_visit(node)
        self._scope.append(node.name)
        self.functions[".".join(self._scope)] = self.generic_visit(node)
        self._scope.pop()
        return node


_source = cache(_Source)


def _is_number(node):
    if isinstance(node, ast.BinOp):
        return _is_number(node.left) and _is_number(node.right)
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)
