"""The parts of the pipeline that the gpu, vulkan and cuda backends share."""

from dataclasses import asdict

from xdsl.passes import ModulePass

from accy.dialects.kernel.device import Device
from accy.passes.kernel.expand import Expand
from accy.passes.kernel.expand_math import ExpandMath
from accy.passes.kernel.licm import Licm
from accy.passes.kernel.lower import LowerToKernel
from accy.passes.kernel.pack_dots import PackDots
from accy.passes.kernel.plan_memory import PlanBuffers
from accy.passes.kernel.simplify_indices import SimplifyIndices
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.spread_reductions import SpreadReductions
from accy.passes.kernel.unroll import Unroll
from accy.passes.kernel.vectorise import Vectorise
from accy.passes.tiny.expose_epilogues import ExposeEpilogues
from accy.passes.tiny.fuse_epilogue import FuseEpilogue
from accy.passes.tiny.fuse_rows import FuseRows
from accy.passes.tiny.legalise import Legalise
from accy.passes.tiny.levels import tiny_pipeline

# The strictest alignment that any driver needs for a buffer's address.
ALIGNMENT = 256
# A product's epilogue has room for a bias, a GELU by tanh, a residual and the casts between them.
EPILOGUE_OPS = 16
# About how many thread blocks keep a device with a driver busy.
BUSY_BLOCKS = 32


def to_computations(
    device: Device, level: int, *, fused: bool, splits: SplitReductions, row_on_chip: int | None = None
) -> list[ModulePass]:
    """The passes from `tiny` to `kernel.compute` and `kernel.rows`.

    `fused` says that the device rounds a multiply-add once. `row_on_chip` is for a device on which arithmetic costs
    more than memory: `fuse-rows` does not repeat much of it in rows that are longer.
    """
    fusion = [FuseEpilogue(EPILOGUE_OPS, graphs=True), FuseRows(on_chip=row_on_chip)]
    # A dot product instruction adds no offsets, so zero points become a correction after the product.
    lowered = [
        *tiny_pipeline(
            level, operand_bits=0, checks=[Legalise(device.target)], rewrites=[ExposeEpilogues()], fusion=fusion
        ),
        LowerToKernel(**asdict(device)),
    ]
    return [*lowered, ExpandMath(fused), splits, SpreadReductions()]


def to_launches(level: int, *, dots: bool) -> list[ModulePass]:
    """The passes from `kernel.compute` to `kernel.launch`, for a device whose driver has a compiler of its own.

    `dots` says that the device has a 4-way dot product.
    """
    return at_level(
        level,
        (0, Expand()),
        (1, SimplifyIndices()),
        (2, Vectorise(words=True)),
        *[(2, PackDots())] * dots,
        (1, Licm()),
        (2, Unroll()),
        (2, SimplifyIndices()),
        (0, PlanBuffers(ALIGNMENT)),
    )


def at_level(level: int, *passes: tuple[int, ModulePass]) -> list[ModulePass]:
    """The passes that run at optimisation `level`. Each pass is given with the lowest level that runs it."""
    return [step for lowest, step in passes if level >= lowest]
