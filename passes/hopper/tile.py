"""The `hopper-tile` pass, which picks the matrix products that run on Hopper's tensor cores, and their designs."""

import math
from dataclasses import dataclass, fields, replace
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from accy.dialects.hopper.designs import CHOICES, HOPPER, check_choices
from accy.dialects.hopper.layouts import MAX_TMA_RANK, k_axis
from accy.dialects.hopper.matmul import Matmul, PipelinedGemm, can_tma_load, exact_type, is_widened
from accy.dialects.kernel.compute import Computation, Compute
from accy.dialects.kernel.sources import Source
from accy.dialects.locations import span_of
from accy.dialects.views import View
from accy.passes.hopper.utils.heuristics import best_design
from accy.passes.hopper.utils.repack import repack
from accy.passes.kernel.utils.schedule_keys import KeyedPass
from accy.passes.rewrites import Rewrites
from accy.support.diagnostics import Error, UsageError, note
from accy.support.dtypes import DType, Shape

fired = Rewrites("hopper-tile", "product", "widened in registers", "operands swapped", "repacked")

PRECISIONS = ("f32", "tf32")
# With a smaller K, or with both M and N smaller, the pipeline's start-up cost outweighs its gain.
MIN_K, MIN_M_OR_N = 16, 32

V = TypeVar("V", bound=View)


@dataclass(frozen=True)
class TileForHopper(KeyedPass):
    """On sm_90, turn each matrix product that the tensor cores can run into a `hopper.matmul`.

    A product qualifies if it is in f16 or bf16, perhaps with narrow integers on one side, or with `precision=tf32` in
    any float type. An operand that TMA cannot load as it is stored is repacked first. The other options fix parts of
    the design, and a cycle estimate chooses the rest.
    """

    name = "hopper-tile"
    precision: str = "f32"
    stages: int | None = None
    swizzle: int | None = None
    tile_m: int | None = None
    tile_n: int | None = None
    grid_tile_n: int | None = None
    cluster_m: int | None = None
    cluster_n: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UsageError(f"schedule key precision cannot be {self.precision!r}; it takes f32 or tf32")
        check_choices(self.keys)

    @property
    def keys(self) -> dict[str, int]:
        return {key: value for key in CHOICES if (value := getattr(self, key)) is not None}

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [
            each for each in op.ops if type(each) is Compute and each.device.sm == HOPPER and _is_float_gemm(each)
        ]
        allowed = [each for each in products if self.precision == "tf32" or _wgmma_type(each.record).size == 2]
        if self.keys and products and not allowed:
            problem = f"this product is in full-precision f32, which wgmma cannot do, so {next(iter(self.keys))}"
            notes = ["tf32 keeps 10 bits of each factor's fraction; or make both operands f16, or both bf16"]
            raise Error(f"{problem} needs precision=tf32", span_of(products[0]), notes)
        if self.keys and not allowed and any(type(each) is Compute for each in op.ops):
            note("--schedule has no effect: the program has no product that the tensor cores can take")
        for compute in allowed:
            record = compute.record
            if self.keys or is_worth_pipelining(record.shape, math.prod(record.reduce)):
                self._plan(compute, _wgmma_type(record))

    def _plan(self, compute: Compute, dtype: DType) -> None:
        fired("product")
        lhs, rhs = compute.record.sources
        if dtype.size == 2 and rhs.dtype.size == 1 < lhs.dtype.size:
            fired("operands swapped")
            compute.record = _swapped(compute.record)
        fired("widened in registers", is_widened(compute.record, 0, dtype))
        for side in (0, 1):
            if not can_tma_load(compute.record, side, dtype):
                fired("repacked")
                repack(compute, side, dtype)
        record, stored = compute.record, compute.record.sources[0].dtype
        design = best_design(record.shape, math.prod(record.reduce), dtype, stored, self.keys)
        if exceeded_limits := list(design.exceeded_limits(stored)):
            keys = " ".join(f"{key}={design.keys[key]}" for key in ("stages", "swizzle", "tile_m", "tile_n"))
            notes = [f"that is with {keys}; give smaller ones, or leave some keys open"]
            raise Error(f"this schedule needs {'; and '.join(exceeded_limits)}", span_of(compute), notes)
        pipelined = PipelinedGemm(design=design, **{each.name: getattr(record, each.name) for each in fields(record)})
        matmul = Matmul.of(pipelined, compute.operands, location=compute.location)
        matmul.regions[0].erase_block(0)
        compute.regions[0].move_blocks(matmul.regions[0])
        Rewriter.replace_op(compute, matmul, [])


def is_worth_pipelining(shape: Shape, k: int) -> bool:
    return k >= MIN_K and max(shape[-2:]) >= MIN_M_OR_N


def _is_float_gemm(compute: Compute) -> bool:
    """True for a float GEMM. A convolution qualifies only if it is 1 x 1, since any other needs im2col."""
    record = compute.record
    if record.schedule or not (record.is_matrix_product and record.accumulator_dtype.is_float):
        return False
    is_plain = all(not source.windows and k_axis(record, source) for source in record.sources)
    return is_plain and len(record.shape) <= MAX_TMA_RANK


def _wgmma_type(record: Computation) -> DType:
    types = {dtype for source in record.sources if (dtype := exact_type(source))} or {DType.BF16}
    return types.pop() if len(types) == 1 else DType.F32


def _swapped(record: Computation) -> Computation:
    """The same product, as transpose(B) @ transpose(A)."""
    rank = len(record.shape)

    def swap_mn(each: tuple[int, ...]) -> tuple[int, ...]:
        return (*each[: rank - 2], each[rank - 1], each[rank - 2], *each[rank:])

    def view(each: V) -> V:
        if isinstance(each, Source) and each.scale:
            each = replace(each, scale=view(each.scale))
        return replace(each, strides=swap_mn(each.strides))

    sources, operands = tuple(map(view, record.sources[::-1])), tuple(map(view, record.operands))
    return replace(record, shape=swap_mn(record.shape), sources=sources, operands=operands, output=view(record.output))
