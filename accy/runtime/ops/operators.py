"""`Operator`, one GEMM kernel: checking arguments against it, compiling it and running it."""

from dataclasses import dataclass
from functools import lru_cache, partial

from accy.backends.base import Executable
from accy.backends.cuda.executable import CudaExecutable
from accy.backends.vulkan.backend import VulkanBackend
from accy.backends.vulkan.executable import check_fit
from accy.runtime.driver import find_backend
from accy.runtime.ops.arguments import BoundArguments, GemmArguments
from accy.runtime.ops.metadata import OperatorMetadata
from accy.runtime.ops.problems import ArgumentError, Problem
from accy.support.diagnostics import Error

# Each compilation holds a loaded module, and device copies of any host tensors.
CACHED_COMPILATIONS = 16


@dataclass(frozen=True)
class Status:
    """The result of `supports`: true, or false with a `reason`."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason

    def __str__(self) -> str:
        return self.reason or "supported"


class CompiledOperator:
    """An operator compiled for fixed types, shapes and layouts. It is loaded on a device at its first run there."""

    def __init__(self, metadata: OperatorMetadata, problem: Problem) -> None:
        self.metadata, self.problem, self.program, options = metadata, problem, problem.program(), metadata.options
        self.artifact = self.program.prepare(metadata.target, hw=options.hw, schedule=options.schedule).artifact()
        if metadata.target == "vulkan" and (device := VulkanBackend().local_device()):
            check_fit(self.artifact.image, device)
        self._loaded: dict[tuple[int | None, bool], Executable] = {}

    def _run(self, bound: BoundArguments, *, emulate: bool) -> None:
        if (key := (bound.gpu, emulate)) not in self._loaded:
            backend = find_backend(self.metadata.target, bound.gpu, emulate=emulate)
            self._loaded[key] = backend.load(self.artifact.image)
        executable, out = self._loaded[key], bound.out
        copied = {each.name: each.read() for each in bound.inputs if each.gpu is None}
        if isinstance(executable, CudaExecutable):
            reads = {each.name: each.address for each in bound.inputs if each.gpu is not None}
            result = executable.run_in_place(copied, reads, {} if out.gpu is None else {out.name: out.address})
        else:
            result = executable.run(copied)
        if out.gpu is None:
            out.write(result.outputs[out.name])


class Operator:
    """A kernel for matrix products of some types, in any layout and of any size that the compiler takes."""

    def __init__(self, metadata: OperatorMetadata) -> None:
        self.metadata = metadata
        self._compiled = lru_cache(CACHED_COMPILATIONS)(partial(CompiledOperator, metadata))

    def __repr__(self) -> str:
        return f"<Operator {self.metadata.operator_name}>"

    def supports(self, args: GemmArguments) -> Status:
        """True exactly if `compile` takes `args`. Whether a GPU has enough free memory shows only at `run`.

        Only the compiler knows which sizes it takes, so this compiles, and keeps the code for later calls.
        """
        return self._status(bind_arguments(args))

    def compile(self, args: GemmArguments) -> CompiledOperator:
        """Compiles the operator for the types, shapes and layouts of `args`. No device is needed."""
        return self._compile(bind_arguments(args))

    def run(
        self, args: GemmArguments, compiled_artifact: CompiledOperator | None = None, emulate: bool = False
    ) -> None:
        """Fill `args.out`, and wait until that is done."""
        bound, name = bind_arguments(args), self.metadata.operator_name
        self._require(Status(unsupported_reason(self.metadata, bound)))
        if emulate and self.metadata.target != "cuda":
            raise ArgumentError(f"{name} is not for CUDA, so it cannot be emulated", notes=["list with target_sm=90"])
        if emulate and bound.gpu is not None:
            raise ArgumentError("the emulator cannot reach tensors that are on a GPU")
        compiled = self._compile(bound) if compiled_artifact is None else compiled_artifact
        if not isinstance(compiled, CompiledOperator) or compiled.metadata != self.metadata:
            raise ArgumentError(f"compiled_artifact must come from the compile method of {name}")
        if compiled.problem._replace(precision=bound.problem.precision) != bound.problem:
            notes = [f"compiled for {compiled.problem}", f"given {bound.problem}"]
            raise ArgumentError("compiled_artifact is for other shapes or layouts", notes=notes)
        compiled._run(bound, emulate=emulate)

    def _status(self, bound: BoundArguments) -> Status:
        if reason := unsupported_reason(self.metadata, bound):
            return Status(reason)
        try:
            self._compiled(bound.problem)
        except Error as error:
            return Status(error.message)
        return Status()

    def _compile(self, bound: BoundArguments) -> CompiledOperator:
        self._require(self._status(bound))
        return self._compiled(bound.problem)

    def _require(self, status: Status) -> None:
        if not status:
            raise ArgumentError(f"{self.metadata.operator_name} does not support these arguments: {status}")


def bind_arguments(args: GemmArguments) -> BoundArguments:
    if not isinstance(args, GemmArguments):
        raise ArgumentError(f"args must be GemmArguments, not {type(args).__name__}")
    return args.bind()


def unsupported_reason(metadata: OperatorMetadata, bound: BoundArguments) -> str:
    """Why the operator cannot take the arguments at any size, or else an empty string."""
    if (types := bound.problem.types) != metadata.operands:
        return f"it multiplies {metadata.operands}; the arguments are {types}"
    if metadata.hopper_design and metadata.design.precision not in ("f32", bound.problem.precision):
        return "it rounds its factors to tf32, and the arguments do not have precision='tf32'"
    if bound.gpu is not None and metadata.target != "cuda":
        return f"it runs on {metadata.target}, and a tensor is on a CUDA GPU"
    return ""
