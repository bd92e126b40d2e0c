"""Fusions: the groups of operations that run as one kernel.

    %y, %sums = tiny.fusion %x : tensor<4x8xf32>, tensor<4xf32> {
    ^bb0(%x_1: tensor<4x8xf32>):
      %0 = tiny.exp %x_1 : tensor<4x8xf32>
      %1 = tiny.sum %0 {axes = [1]} : tensor<4xf32>
      tiny.yield %0, %1
    }

A fusion means what its body means. Which bodies make one kernel is up to each target.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue, Use
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator, Pure

from accy.dialects.records import EMPTY, Empty, RecordOp, parse_operand
from accy.dialects.tiny.base import TinyOp, require
from accy.dialects.tiny.custom import CustomCall


class Yield(RecordOp[Empty]):
    name = "tiny.yield"
    traits = traits_def(IsTerminator(), Pure())
    operand_count = None

    def check(self) -> None:
        require(isinstance(self.parent_op(), Fusion) and self.next_op is None, "can only end a fusion")


class Fusion(RecordOp[Empty]):
    """A graph of operations that runs as one kernel. The body has an argument for each operand.

    A fusion with no operands is open: its body reads the values around it directly. Lowerings work on that form, and
    parsing closes it.
    """

    name = "tiny.fusion"
    traits = traits_def(Pure())
    operand_count = has_result = None
    has_body = True

    @classmethod
    def around(cls, ops: Sequence[TinyOp], results: Sequence[SSAValue]) -> Self:
        """A detached fusion of the detached `ops`. Other users of `results` now use the fusion's results."""
        body = Block([*ops, Yield.of(EMPTY, results, location=ops[-1].location)])
        fusion = cls(result_types=[each.type for each in results], regions=[Region(body)], location=ops[-1].location)
        for inner, outer in zip(results, fusion.results, strict=True):
            inner.replace_uses_with_if(outer, lambda use: use.operation.parent is not body)
            outer.name_hint, inner.name_hint = inner.name_hint, None
        fusion.close()
        return fusion

    @property
    def ops(self) -> list[TinyOp]:
        return [op for op in self.body.ops if isinstance(op, TinyOp)]

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.body.last_op is not None
        return self.body.last_op.operands

    def _captured(self) -> list[SSAValue]:
        read = dict.fromkeys(value for op in self.body.ops for value in op.operands)
        return [value for value in read if value.owner is not self.body and value.owner.parent is not self.body]

    def close(self) -> None:
        """Make an operand of each value that the body reads from outside."""
        arguments = {value: self.body.insert_arg(value.type, len(self.body.args)) for value in self._captured()}
        for value, argument in arguments.items():
            argument.name_hint = value.name_hint
        for op in self.body.ops:
            op.operands = [arguments.get(value, value) for value in op.operands]
        self.operands = [*self.operands, *arguments]

    def upgrade(self) -> None:
        self.close()

    def open(self) -> None:
        """Let the body read the operands directly, so that their uses lead to the operations that read them."""
        for argument, operand in reversed(list(zip(self.body.args, self.operands, strict=True))):
            argument.name_hint = None
            argument.replace_all_uses_with(operand)
            self.body.erase_arg(argument)
        self.operands = []

    def inline(self) -> None:
        """Replace this fusion by its operations."""
        self.open()
        for op in self.ops:
            Rewriter.insert_op(self.body.detach_op(op), InsertPoint.before(self))
        Rewriter.replace_op(self, [], list(self.yielded))

    def check(self) -> None:
        ops, last = list(self.body.ops)[:-1], self.body.last_op
        require(isinstance(self.parent_op(), ModuleOp), "cannot be inside another fusion")
        require(bool(ops) and isinstance(last, Yield), "needs operations and then a yield")
        computes = all(isinstance(op, TinyOp) and op.operands and not isinstance(op, CustomCall) for op in ops)
        require(computes, "cannot hold an input, an output, a constant or a custom call")
        require(tuple(self.body.arg_types) == tuple(self.operand_types), "needs a body that takes its operands")
        require(not (self.operands and self._captured()), "can reach other values only through its body's arguments")
        is_typed = [value.type for value in self.yielded] == list(self.result_types)
        require(is_typed and bool(self.results), "must yield a value of its own type for each result")
        computed = {value for value in self.yielded if value.owner.parent is self.body}
        require(len(computed) == len(self.results), "must yield distinct results of its own operations")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = []
        if not parser.parse_optional_punctuation(":"):
            operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))
            parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        region = parser.parse_region()
        return cls(operands=operands, result_types=types, regions=[region if region.blocks else Region(Block())])


def definition(value: SSAValue) -> SSAValue:
    """The result that `value` stands for: its own, unless it is a fusion's result or an argument of its body."""
    while True:
        if isinstance(value, OpResult) and isinstance(value.op, Fusion):
            value = value.op.yielded[value.index]
        elif isinstance(value, BlockArgument) and isinstance(fusion := value.block.parent_op(), Fusion):
            value = fusion.operands[value.index]
        else:
            return value


def uses(value: SSAValue) -> Iterator[Use]:
    """The uses of `value`, followed into and out of fusions."""
    for use in value.uses:
        if isinstance(op := use.operation, Fusion):
            yield from uses(op.body.args[use.index])
        elif isinstance(op, Yield) and (fusion := op.parent_op()):
            yield from uses(fusion.results[use.index])
        else:
            yield use


def open_fusions(module: ModuleOp, is_one_kernel: Callable[[Fusion], bool]) -> None:
    """Prepare `module` for a lowering: open each fusion that the target runs as one kernel, and inline the others."""
    for op in list(module.ops):
        if isinstance(op, Fusion):
            op.open()
            if not is_one_kernel(op):
                op.inline()


def operations(module: ModuleOp) -> Iterator[Operation]:
    """Every operation in the order in which it runs, with each fusion's operations in its place.

    `definition` follows an operand through the boundary of a fusion.
    """
    for op in module.ops:
        yield from op.ops if isinstance(op, Fusion) else (op,)
