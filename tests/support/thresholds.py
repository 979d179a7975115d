"""Every number in the package, sorted into thresholds and the rest, and how to change one.

Only this module knows where they live. A constant goes by its name, and a bare literal by its
function and its text, as in `index_bits:2**30`. The bare literals 0, 1 and 2 are left out.
`=VALUE` gives what a threshold is scaled down to for odd seeds, so that small cases reach it.
"""

import ast
import importlib
import re
from contextlib import contextmanager
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import tessreduce

THRESHOLDS = {
    "blocked": {
        "blocked/blocks": "CACHED_BLOCK=512",
        "blocked/expand": "SHORT_ROW",
        "blocked/irregular": "_AXES_AT_ONCE",
        "blocked/sums": """STREAMED_BLOCKS=16384,4096,1024 MOST_PARTIAL_SUMS=128 MOST_TERMS=16
            WIDE_RUN=64 MOST_SLICES CALL_COST RUN_COST LEFTOVER_COST""",
    },
    "blocked on a GPU": {"blocked/blocks": "DEVICE_BLOCK=4096"},
    "add": {"torch/calls": "_MOST_STOCK_BYTES=8192"},
    "unbroadcast": {"torch/unbroadcast": "LONG_RUN=32 LEAST_SHRINKAGE _copies:4"},
    "stock": {"torch/stock": "_LONGEST_UPSAMPLED_AXIS=32 _MOST_TERMS _LEAST_CHANNELS"},
    "compiled": {"torch/decompositions": "LONG_CPU_CHAIN=32 FEW_CPU_SUMS"},
    "compiled on a GPU": {"torch/decompositions": "SHORT_RUN LEAST_BYTES_TO_KEEP=16384"},
    "patch": {"torch/patch/overrides": "LEAST_ELEMENTS=2048 _SCATTERED_BYTES"},
    "xla": {"xla/stages": "CPU_WINDOW LONGEST_CPU_CHAIN=64"},
    "cutensor": {
        "cutensor/reductions": "Reduction._too_long:2**30=1024 Reduction._too_long:2**31=20000",
        "cutensor/rules": """_MOST_REGIONS=4 _MOST_ELEMENTS=150000 _FEW_OUTPUTS=32
            _HEAD_START=0.0005 _HEAD_START_ON_FEW_OUTPUTS=0.004 _check_size:10
            check_fast_enough:1024=16 check_fast_enough:64=4""",
        "cutensor/steps": """_WIDE_MODE=128 _LEAST_BYTES_FOR_TWO_PASSES=16000 _LEAST_SHRINK
            _halfway_periods:16=8""",
    },
    "kernel": {
        "cuda/__init__": "plan:8 plan:2000000=200",
        "cuda/crossing": """ITEMS LANE_ITEMS SUM_BYTES LOAD_BYTES SATURATING SECOND_PASS_COST
            PARTIALS_COST LEAST_US LEAST_LANES LEAST_VECTOR_BYTES MOST_STEPS_AT_ONCE""",
        "cuda/gradients": "LEAST_SHRINK",
        "cuda/irregular": """LONG_INNER_BLOCK NARROW_TERMS LONGEST_WAIT_US TRIP_US MARGIN_TERMS
            _simpler_problems:5""",
        "cuda/kernels/direct": "_LONGEST_RUN",
        "cuda/kernels/expand": """_MOST_STEPS _MOST_GATHERED_STEPS _MOST_SHARED_STEPS
            _MOST_COPIES_TO_STREAM _slab:1.4""",
        "cuda/kernels/indices": "index_bits:2**30=65536",
        "cuda/kernels/problem": "_EXACT_IN_FLOAT32=8192 _LEAST_ALIGNED_VECTORS",
        "cuda/kernels/startup": """PREFETCH_BYTES=32768 _LEAST_DENSITY
            _MOST_SCRATCH_TO_START_EARLY""",
        "cuda/kernels/terms": "_LOAD_REGISTERS Loader.loads_fitting:8=3",
        "cuda/kernels/window": """_LONG_ROW_VECTORS _WRITTEN_BYTES _STEP_BYTES _LONG_STEP_BYTES=32
            _most_loads:4 _most_loads:8""",
        "cuda/tuning/few_terms": """FEW_TERMS DIRECT_TERMS SCATTERED_TERMS DIRECT_SHARE STREAMING_US
            IDLE_SHARE RUN_TERMS PADDED_TERMS SPARSE_TERMS MOST_OUTPUTS suits:3""",
        "cuda/tuning/passes": """ALIGNING_US ALIGNING_TERMS NARROW_VECTORS SPARED_SHRINK
            PARTIALS_VECTORS MOST_PARTIALS=32 launches:4=16""",
        "cuda/tuning/threads": """THREADS LEAST_THREADS SHARE WAVES LANE_BYTES BURST_BYTES ROW_STEPS
            LONG_ROW_STEPS FULL_STEP SATURATING UNSPLIT_STEPS SECOND_LAUNCH_US CLUSTER_US PAIRS_US
            CLUSTER_SHARE CLUSTER_ROOM CLUSTER_BLOCKS WIDE_CLUSTERS UNALIGNED_COST
            MOST_TERMS_PER_THREAD=64 MOST_CLUSTER_BYTES=2048""",
        "cuda/tuning/windows": """TINY_US VECTOR_TERMS SMALL_US SMALL_TERMS SHORT_PERIOD_BYTES
            SHORT_PERIOD_TERMS CUT_FILL ROW_BYTES UNALIGNED_VECTORS CUT_US SLICE_VECTORS
            UNALIGNED_SLICE_VECTORS RUN_VECTORS LEAST_DEPTH LEAST_LOADS NARROWEST_BYTES HALVING_US
            PERIODS_VECTORS WINDOW_OVERHEAD ENOUGH_BALANCE LEAST_BLOCKS""",
    },
}

NOT_THRESHOLDS = {
    "limits and facts of CUDA, cuTENSOR and the hardware": {
        "_core/layout": "VECTOR_BYTES",
        "_core/program": "H200",
        "cuda/__init__": "why_no_kernels:12",
        "cuda/crossing": "_SHARED_BYTES",
        "cuda/kernels/reduce": "MOST_BLOCKS MOST_THREADS WARP",
        "cuda/kernels/startup": "_CACHE_LINE",
        "cuda/tuning/few_terms": "SECTOR_BYTES",
        "cuda/tuning/threads": "PORTABLE_CLUSTER WIDE_CLUSTER",
    },
    "launch settings, and candidates for them": {
        "cuda/__init__": "plan:1000000",
        "cuda/crossing": "_lanes:8 _teams:3 _teams:4",
        "cuda/kernels/cross": "BLOCKS THREADS",
        "cuda/kernels/direct": "_EVEN _UNEVEN",
        "cuda/kernels/expand": "_MOST_WIDTH _THREADS _UNROLL _resident_blocks:3",
        "cuda/kernels/problem": "KernelProblem.widths:4",
        "cuda/kernels/rows": "LEAST_THREADS",
        "cuda/kernels/terms": "Loader.loads_fitting:4 fullest:20",
        "cuda/tuning/few_terms": "OUTPUT_VECTORS launch:4 launch:8",
        "cuda/tuning/passes": "launches:7 launches:8",
        "cuda/tuning/windows": """_balanced_window:4 _balanced_window:8 _balanced_window:16
            _balanced_window:32 _balanced_window:64 _balanced_window:256""",
    },
    "sizes of dtypes, and ranks": {
        "_core/layout": "order_to_keep:3",
        "blocked/__init__": "_as_bits:4",
        "blocked/library": "Library.copy:256",
        "blocked/regular": "_only_copies:8",
        "cuda/gradients": "_MOST_PAIRED_BYTES",
        "cuda/kernels/expand": "_resident_blocks:4 _resident_blocks:32",
        "cuda/kernels/indices": "_RANKS index_bits:32 index_bits:64",
        "cuda/kernels/problem": "_MOST_SUM_BYTES _writable_width:4",
        "cuda/kernels/terms": "Loader._registers:4 Loader.masks:4",
        "cuda/kernels/vectors": "Operand.access:4 Operand.access:8",
        "cuda/tuning/windows": "window:4",
        "cutensor/steps": "as_real.pairs:4",
        "torch/patch/rules": "pad:4 pad:6",
        "torch/stock": "lower:3",
    },
    "limits on arguments and caches": {
        "_core/arguments": "MOST_ENTRIES",
        "_core/layout": "MAX_RANK MAX_SIZE",
        "_core/spec": "ArraySpec.__init__:2**63",
        "budget": "Budget.spend:16 CACHED_CALLS ENTRY_BYTES MOST_BYTES STEP_BYTES",
        "torch/recorded": "_MOST_BACKWARD_RUNNERS",
    },
    "numbers that no size is compared with": {
        "_core/index_map": "IndexMap.of_axes:7",
        "_core/symbolic": "TYPICAL_EXTENT",
        "cuda/kernels/cross": "COLUMN GRAD_X SECOND WEIGHT",
        "cuda/kernels/expand": "_UNREAD",
        "cuda/kernels/indices": "_UNUSED _axis_map_struct:3",
        "cuda/kernels/margins": "_NO_MARGIN",
        "cutensor/__init__": "version:100 version:10000",
        "cutensor/rules": "_check_size:1000000.0",
        "torch/fx": "FORMAT",
        "torch/gradients": "_GRAD_ALONE",
        "torch/operators": "_OPERATOR",
        "torch/patch/overrides": "_RULED _operators:3",
        "torch/recorded": "_lower:3",
    },
    "a factor of LEAST_ELEMENTS that is read on import, and so can't be moved": {
        "torch/patch/overrides": "_operators:256",
    },
}

CHOOSE_NO_PATH = (
    *("_cli", "_demo", "_core/dtypes", "_core/errors", "torch/patch/installation"),
    *("cuda/compiler", "cuda/launch", "cuda/params", "cuda/runtime", "cutensor/binding"),
)
"""Files that only report, describe or load what others have chosen. They are not searched."""

PACKAGE = Path(tessreduce.__file__).parent
_FILES = {
    re.sub("^_(backends|frameworks)/(?!__init__)", "", name): name
    for name in (p.relative_to(PACKAGE).with_suffix("").as_posix() for p in PACKAGE.rglob("*.py"))
}
"""Their paths in the package, by the shorter names that the tables use."""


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
    files = _FILES.keys() - CHOOSE_NO_PATH
    return {Number(file, name) for file in files for name in _source(file).names}


def value_of(number):
    return _source(number.file).literals.get(number.name) or vars(_module(number.file))[number.name]


@contextmanager
def set_to(values):
    """Gives numbers other values for a while. Calls that are cached keep their plans."""
    changes = [change for number, value in values.items() for change in _changes(number, value)]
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
        return [(module, number.name, value) for module in _holders(number)]
    return [(_module(number.file), number.name, value), _reading_globals(number)]


@cache
def _holders(number):
    """The module that defines a constant, and those that import it."""
    key = number.file.rpartition("/")[2], number.name
    return [_module(f) for f in _FILES if f == number.file or key in _source(f).imports]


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
        self.names, self.imports, self.literals, self.functions = set(), set(), {}, {}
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
        if isinstance(node, ast.ImportFrom):
            self.imports |= {((node.module or "").split(".")[-1], a.name) for a in node.names}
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
