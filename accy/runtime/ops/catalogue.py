"""Which operators a device has for which types, and their order."""

import re
from collections.abc import Callable, Iterator
from itertools import product

from accy.backends.cuda import runtime
from accy.backends.vulkan import devices as vulkan
from accy.dialects.hopper.designs import CHOICES, HOPPER, MIN_SM, Design
from accy.passes.hopper.tile import repays_a_pipeline
from accy.passes.hopper.utils.choices import best_design, rank
from accy.passes.mixed_inputs import NARROW
from accy.runtime.ops.arguments import GemmArguments
from accy.runtime.ops.metadata import OperatorMetadata, swaps_operands
from accy.runtime.ops.operators import Operator, Status, bound_of, obstacle
from accy.runtime.ops.problems import HALVES, ArgumentError, Matrix, Problem, Types
from accy.runtime.ops.tensors import TYPES
from accy.support.diagnostics import ToolError
from accy.support.dtypes import DType

CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))
# With no arguments, operators are ranked for a product of this size.
USUAL_SHAPE = 4096, 4096


def get_operators(
    args: GemmArguments | None = None,
    target_sm: str | int | None = None,
    metadata_filter: Callable[[OperatorMetadata], object] | None = None,
) -> list[Operator]:
    """The operators that support `args`, best first, for `target_sm`, or else this machine's CUDA or Vulkan device.

    Raises ArgumentError, with the limit, if there are operators for the types of `args` but none takes their sizes.
    """
    if not (metadata_filter is None or callable(metadata_filter)):
        raise ArgumentError(f"metadata_filter must be a function, not {type(metadata_filter).__name__}")
    bound = None if args is None else bound_of(args)
    sm = _local_sm(bound.gpu if bound else None) if target_sm is None else _parsed_sm(target_sm)
    found = [
        Operator(metadata)
        for problem in ([bound.problem] if bound else _usual_problems())
        for metadata in _offered(problem, sm)
        if not (bound and obstacle(metadata, bound)) and (metadata_filter is None or metadata_filter(metadata))
    ]
    return found if args is None else _within_limits(found, args)


def _within_limits(operators: list[Operator], args: GemmArguments) -> list[Operator]:
    """The operators that take the sizes of `args`. If the sizes rule them all out, raises ArgumentError to say why.

    Asking an operator costs a compilation. All Hopper operators need the same buffers, so the first answers for all.
    """
    statuses: dict[bool, Status] = {}
    for operator in operators:
        if (is_hopper := bool(operator.metadata.pipelined)) not in statuses:
            statuses[is_hopper] = operator.supports(args)
    if statuses and not any(statuses.values()):
        reasons = dict.fromkeys(status.reason for status in statuses.values())
        raise ArgumentError(f"no operator takes these sizes: {'; and '.join(reasons)}")
    return [operator for operator in operators if statuses[bool(operator.metadata.pipelined)]]


def _parsed_sm(given: str | int) -> int:
    if not (match := re.fullmatch(r"(?:sm_?)?([1-9][0-9]{1,2})[af]?", str(given).lower())):
        raise ArgumentError(f"target_sm cannot be {given!r}; it is a compute capability, such as '90' or 'sm_90a'")
    return int(match[1])


def _local_sm(gpu: int | None) -> int | None:
    """None stands for Vulkan."""
    if gpu is not None:
        return runtime.find_device(str(gpu)).sm
    try:
        if (sm := runtime.find_device("").sm) >= MIN_SM:
            return sm
        no_cuda = f"the CUDA GPU is sm_{sm}, and accy needs sm_{MIN_SM} or later"
    except ToolError as error:
        no_cuda = error.message
    try:
        vulkan.find_device(vulkan.choice(None))
    except ToolError as error:
        notes = [*error.notes, "target_sm='90' lists CUDA operators, and emulate=True runs one without a GPU"]
        raise ToolError(f"{no_cuda}; and {error.message}", notes=notes) from None
    return None


def _usual_problems() -> Iterator[Problem]:
    for types in product(TYPES.values(), repeat=3):
        lhs, rhs, out = (Matrix(dtype, USUAL_SHAPE) for dtype in types)
        yield Problem(lhs, rhs, out, DType.F32 if out.dtype.is_float else DType.I32, "tf32")


def _offered(problem: Problem, sm: int | None) -> list[OperatorMetadata]:
    if not _is_computed(types := problem.types):
        return []
    if sm is None:
        return [OperatorMetadata("vulkan", types, problem)]
    portable = [OperatorMetadata("cuda", types, problem)]
    if sm != HOPPER:
        return portable * (sm >= (HOPPER if types.is_mixed else MIN_SM))
    hopper = [OperatorMetadata("cuda", types, problem, design) for design in _designs(problem)]
    if types.is_mixed:
        return hopper
    return hopper + portable if repays_a_pipeline(problem.out.shape, problem.depth) else portable + hopper


def _is_computed(types: Types) -> bool:
    if types.A.is_integer and types.B.is_integer:
        return types.out is types.accumulator_type is DType.I32
    factors_suit = not types.is_mixed or all(dtype in NARROW + HALVES for dtype in (types.A, types.B))
    return factors_suit and types.accumulator_type is DType.F32 and types.out.is_float


def _designs(problem: Problem) -> list[Design]:
    """The compiler's own choice, and then each tile, swizzle and cluster, with as many stages as fit."""
    types, (*batch, rows, columns) = problem.types, problem.out.shape
    stored, dtype, shape = types.A, types.B, (*batch, rows, columns)
    if swaps_operands(types):
        stored, dtype, shape = types.B, types.A, (*batch, columns, rows)
    is_allowed = dtype in HALVES or (dtype is DType.F32 and problem.precision == "tf32")
    if not (is_allowed and (types.is_mixed or stored is dtype)):
        return []
    # An i4 operand that has to be copied first is then held as bytes.
    held = stored.unpacked
    best, designs = best_design(shape, problem.depth, dtype, held, {}), []
    for tile_m, tile_n, swizzle, cluster in product(CHOICES["tile_m"], CHOICES["tile_n"], CHOICES["swizzle"], CLUSTERS):
        depths = (Design(dtype, tile_m, tile_n, swizzle, n, best.grid_tile_n, *cluster) for n in CHOICES["stages"])
        designs += [design for design in depths if not any(design.shortfalls(held))][-1:]
    designs.sort(key=lambda design: rank(design, shape, problem.depth))
    return list(dict.fromkeys([best, *designs]))
