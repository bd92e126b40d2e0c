"""`get_operators`: enumerates and ranks the GEMM operators that a device has for given types."""

import re
from collections.abc import Callable, Iterator
from itertools import product

from accy.backends.cuda import runtime
from accy.backends.vulkan import devices as vulkan
from accy.dialects.hopper.designs import CHOICES, HOPPER, MIN_SM, Design
from accy.passes.hopper.tile import is_worth_pipelining
from accy.passes.hopper.utils.heuristics import best_design, rank
from accy.passes.mixed_inputs import NARROW
from accy.runtime.ops.arguments import GemmArguments
from accy.runtime.ops.metadata import OperatorMetadata, swaps_operands
from accy.runtime.ops.operators import Operator, Status, bind_arguments, unsupported_reason
from accy.runtime.ops.problems import HALF_TYPES, ArgumentError, Matrix, Problem, Types
from accy.runtime.ops.tensors import TYPES
from accy.support.diagnostics import ToolError
from accy.support.dtypes import DType

CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))
# With no arguments, operators are ranked for a product of this size.
DEFAULT_SHAPE = 4096, 4096


def get_operators(
    args: GemmArguments | None = None,
    target_sm: str | int | None = None,
    metadata_filter: Callable[[OperatorMetadata], object] | None = None,
) -> list[Operator]:
    """The operators that support `args`, best first.

    Without `target_sm`, for the local CUDA GPU, or else for Vulkan.
    """
    if not (metadata_filter is None or callable(metadata_filter)):
        raise ArgumentError(f"metadata_filter must be a function, not {type(metadata_filter).__name__}")
    bound = None if args is None else bind_arguments(args)
    sm = _local_sm(bound.gpu if bound else None) if target_sm is None else _parsed_sm(target_sm)
    found = [
        Operator(metadata)
        for problem in ([bound.problem] if bound else _default_problems())
        for metadata in _candidates(problem, sm)
        if not (bound and unsupported_reason(metadata, bound))
        and (metadata_filter is None or metadata_filter(metadata))
    ]
    return found if args is None else _within_limits(found, args)


def _within_limits(operators: list[Operator], args: GemmArguments) -> list[Operator]:
    """Drops the operators that do not compile for `args`.

    All Hopper designs need the same buffers, so one compilation answers for the hundred of them.
    """
    statuses: dict[bool, Status] = {}
    for operator in operators:
        if (is_hopper := bool(operator.metadata.hopper_design)) not in statuses:
            statuses[is_hopper] = operator.supports(args)
    if statuses and not any(statuses.values()):
        reasons = dict.fromkeys(status.reason for status in statuses.values())
        raise ArgumentError(f"no operator takes these sizes: {'; and '.join(reasons)}")
    return [operator for operator in operators if statuses[bool(operator.metadata.hopper_design)]]


def _parsed_sm(given: str | int) -> int:
    if not (match := re.fullmatch(r"(?:sm_?)?([1-9][0-9]{1,2})[af]?", str(given).lower())):
        raise ArgumentError(f"target_sm cannot be {given!r}; it is a compute capability, such as '90' or 'sm_90a'")
    return int(match[1])


def _local_sm(gpu: int | None) -> int | None:
    """The local GPU's compute capability, or None if there is only a Vulkan device."""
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


def _default_problems() -> Iterator[Problem]:
    for types in product(TYPES.values(), repeat=3):
        lhs, rhs, out = (Matrix(dtype, DEFAULT_SHAPE) for dtype in types)
        yield Problem(lhs, rhs, out, DType.F32 if out.dtype.is_float else DType.I32, "tf32")


def _candidates(problem: Problem, sm: int | None) -> list[OperatorMetadata]:
    if not _has_kernel(types := problem.types):
        return []
    if sm is None:
        return [OperatorMetadata("vulkan", types, problem)]
    portable = [OperatorMetadata("cuda", types, problem)]
    if sm != HOPPER:
        return portable * (sm >= (HOPPER if types.is_mixed else MIN_SM))
    hopper = [OperatorMetadata("cuda", types, problem, design) for design in _designs(problem)]
    if types.is_mixed:
        return hopper
    return hopper + portable if is_worth_pipelining(problem.out.shape, problem.k) else portable + hopper


def _has_kernel(types: Types) -> bool:
    if types.A.is_integer and types.B.is_integer:
        return types.out is types.accumulator_type is DType.I32
    operands_supported = not types.is_mixed or all(dtype in NARROW + HALF_TYPES for dtype in (types.A, types.B))
    return operands_supported and types.accumulator_type is DType.F32 and types.out.is_float


def _designs(problem: Problem) -> list[Design]:
    """The compiler's own choice, and then each tile, swizzle and cluster shape, with as many stages as fit."""
    types, (*batch, rows, columns) = problem.types, problem.out.shape
    stored, dtype, shape = types.A, types.B, (*batch, rows, columns)
    if swaps_operands(types):
        stored, dtype, shape = types.B, types.A, (*batch, columns, rows)
    is_allowed = dtype in HALF_TYPES or (dtype is DType.F32 and problem.precision == "tf32")
    if not (is_allowed and (types.is_mixed or stored is dtype)):
        return []
    # An i4 operand that has to be repacked is then stored as bytes.
    staged = stored.unpacked
    best, designs = best_design(shape, problem.k, dtype, staged, {}), []
    for tile_m, tile_n, swizzle, cluster in product(CHOICES["tile_m"], CHOICES["tile_n"], CHOICES["swizzle"], CLUSTERS):
        by_stages = (Design(dtype, tile_m, tile_n, swizzle, n, best.grid_tile_n, *cluster) for n in CHOICES["stages"])
        designs += [design for design in by_stages if not any(design.exceeded_limits(staged))][-1:]
    designs.sort(key=lambda design: rank(design, shape, problem.k))
    return list(dict.fromkeys([best, *designs]))
