"""The passes that every target runs before it lowers."""

from collections.abc import Sequence

from xdsl.passes import ModulePass

from accy.passes.tiny.canonicalise import Canonicalise
from accy.passes.tiny.check_ranges import CheckRanges
from accy.passes.tiny.cleanup import Cse, Dce
from accy.passes.tiny.expand_calls import ExpandCalls
from accy.passes.tiny.fold import Fold
from accy.passes.tiny.fold_pads import FoldPads
from accy.passes.tiny.fold_zero_points import FoldZeroPoints
from accy.passes.tiny.fuse_epilogue import FuseEpilogue


def tiny_pipeline(
    level: int,
    operand_bits: int,
    checks: Sequence[ModulePass] = (),
    rewrites: Sequence[ModulePass] = (),
    fusion: Sequence[ModulePass] = (FuseEpilogue(),),
) -> list[ModulePass]:
    """The `tiny` passes of an optimisation level.

    `operand_bits` is how wide a product's operand can be once its zero point is subtracted, or 0 if the target's
    products take no offsets. A target's own `checks` see the source, so that every level accepts the same programs. Its
    own `rewrites` come before the clean-up, and its `fusion` rules after it.
    """
    checked = [ExpandCalls(), CheckRanges(), *checks]
    if level == 0:
        return checked
    simplified = [Canonicalise(), FoldZeroPoints(operand_bits), FoldPads(), *rewrites]
    return [*checked, *simplified, Fold(), Cse(), Dce(), *fusion]
