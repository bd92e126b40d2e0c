"""Finds the kernels that are alike but for their buffers, so that each is expanded and compiled only once."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue, SSAValues
from xdsl.rewriter import Rewriter

from accy.dialects.kernel.launch import Launch, Relaunch
from accy.dialects.kernel.memory import TopLevel
from accy.dialects.kernel.work import CODE, Work
from accy.dialects.records import format_value
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-expand", "relaunch")

K = TypeVar("K", bound=TopLevel[Work])


def expand_kernels(module: ModuleOp, kind: type[K], expand: Callable[[K], Launch]) -> None:
    """Replace each operation of `kind` with its launch, or with a relaunch if an earlier one is like it.

    `expand` may depend on the device, and on the operation's record, body and operand types, but on nothing else.
    """
    launches: dict[Hashable, Launch] = {}
    for op in [each for each in module.ops if isinstance(each, kind)]:
        if (key := _structure(op)) not in launches:
            launches[key] = expand(op)
            Rewriter.replace_op(op, launches[key], [])
            continue
        fired("relaunch")
        if not (launch := launches[key]).results:
            launch.results = SSAValues((OpResult(CODE, launch, 0),))
            launch.result.name_hint = "code"
        relaunch = Relaunch.of(Work(**op.record.work), [launch.result, *op.operands], location=op.location)
        Rewriter.replace_op(op, relaunch, [])


def _structure(kernel: TopLevel[Work]) -> Hashable:
    """All that the text of a kernel says, except its name, its locations and which buffers it binds.

    Settings are compared as text, because 0.0 and -0.0 are equal as numbers.
    """
    numbers: dict[SSAValue, int] = {}

    def described(op: Operation) -> Hashable:
        operands = tuple(numbers.setdefault(operand, len(numbers)) for operand in op.operands)
        settings = tuple(f"{name} = {value}" for name, value in (op.properties | op.attributes).items())
        return op.name, operands, settings, regions(op), defined(op.results)

    def regions(op: Operation) -> Hashable:
        return tuple(
            tuple((defined(block.args), *map(described, block.ops)) for block in region.blocks) for region in op.regions
        )

    def defined(values: tuple[SSAValue, ...]) -> Hashable:
        return tuple((numbers.setdefault(value, len(numbers)), value.type) for value in values)

    record = format_value(replace(kernel.record, name="", line=0, kind=""))
    return kernel.name, record, defined(tuple(kernel.operands)), regions(kernel)
