"""The command line."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any, NoReturn

from tessreduce import ArraySpec, BackendError, __version__, plan
from tessreduce._core.errors import shown
from tessreduce._ops.tessellate.axis import MODES
from tessreduce._patch.names import NAMES, as_names

from .demo import run_demo
from .run import has_module, has_script, run_patched


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Print one line, with no usage text before it."""
        self.exit(2, f"tessreduce: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser, arguments = _parser(), [*(sys.argv[1:] if arguments is None else arguments)]
    if arguments[:1] == ["run"]:
        ours, programs = _split_after_program(arguments)
        _run(parser, parser.parse_args(ours), programs)
    given = parser.parse_args(_join_negative_values(arguments))
    if given.command is None:
        return run_demo()
    try:
        grad = ArraySpec(
            given.grad, given.dtype, element_strides=given.strides, device=given.device
        )
        backend = tuple(given.backend.split(",")) if "," in given.backend else given.backend
        formula = {name: getattr(given, name) for name in ("offset", "mode", "stretch")}
        print(plan(grad, given.src_dims, batch_dims=given.batch_dims, backend=backend, **formula))
    except (ValueError, TypeError, BackendError) as error:
        parser.error(str(error))
    return 0


def _split_after_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return `run`, its options and the program's name; and the program's own arguments."""
    rest = iter(arguments)
    ours = [next(rest)]
    for argument in rest:
        ours.append(argument)
        if argument in ("--exclude", "-m", "--"):
            ours += islice(rest, 1)
        if argument in ("-m", "--") or not re.match("-.", argument):
            break
    return ours, [*rest]


def _run(parser: _Parser, given: argparse.Namespace, arguments: Sequence[str]) -> NoReturn:
    if not find_spec("torch"):
        parser.error("run patches PyTorch, which is not installed; run pip install torch")
    if given.is_module and not has_module(given.program):
        parser.error(f"there is no module named {given.program!r} to run")
    if not given.is_module and not has_script(given.program):
        parser.error(f"there is no script {given.program!r}; for a module, write run -m MODULE")
    run_patched(
        given.program,
        arguments,
        is_module=given.is_module,
        exclude=given.exclude,
        reports=given.report,
    )


def _join_negative_values(arguments: Sequence[str]) -> list[str]:
    """`argparse` takes a list such as -1,2 for an option, unless it follows an equals sign."""
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\d", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _parser() -> _Parser:
    parser = _Parser(
        prog="python -m tessreduce",
        description="With no command: reports what is installed, then runs, checks and times two "
        "StyleGAN gradients.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command")
    run = commands.add_parser(
        "run",
        help="run a program with PyTorch patched",
        usage=f"{parser.prog} run [--report] [--exclude NAMES] (SCRIPT | -m MODULE) [ARGS...]",
        allow_abbrev=False,
    )
    run.add_argument("--report", action="store_true", help="print what was called, at the exit")
    run.add_argument(
        "--exclude",
        type=_operations,
        action="extend",
        default=[],
        metavar="NAMES",
        help=f"leave these stock, such as pad,tile; of {', '.join(NAMES)}",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    run.add_argument("program", metavar="SCRIPT", help="its own arguments follow")
    explain = commands.add_parser("explain", help="print the plan for a shape; needs no GPU")
    add = explain.add_argument
    add("grad", type=_integers, help="such as 262144,3,3")
    add("src_dims", type=_integers, help="such as 512,1,1 or 512x1x1 or '(512, 1, 1)'")
    add("--dtype", default="float32", help="default: float32")
    add("--batch-dims", type=int, default=0, help="leading axes that pass through")
    per_axis = _one_or_each(_integers)
    add("--offset", type=per_axis, default=(), help="2 for all axes, or (2,) for the last")
    add("--mode", type=_one_or_each(_names), default=(), help=f"likewise, of {', '.join(MODES)}")
    add("--stretch", type=per_axis, default=(), help="likewise")
    add("--strides", type=_integers, help="grad's, in elements; default: C order")
    add("--device", default="cuda", help="cuda (default) or cpu")
    add("--backend", default="auto", help="auto (default), or a list such as cutensor,kernel")
    return parser


def _one_or_each(parse: Callable[[str], tuple[Any, ...]]) -> Callable[[str], Any]:
    """As in Python, only a comma makes a tuple of one entry."""
    return lambda text: each[0] if len(each := parse(text)) == 1 and "," not in text else each


def _names(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,()\[\]'\"]+", text))


def _operations(text: str) -> frozenset[str]:
    try:
        return as_names(_names(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _integers(text: str) -> tuple[int, ...]:
    inside = re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", text.strip()).strip().removesuffix(",")
    try:
        return tuple(map(int, re.split(r"\s*[,xX]\s*|\s+", inside))) if inside else ()
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{shown(text)} is not a list of whole numbers; write it like 512,1,1"
        ) from None
