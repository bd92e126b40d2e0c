"""The `ref` target: NumPy evaluates the program as written. Every other target must give its answer,
or for floats one within the bounds that the language allows.
"""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Binding, Image, Kernel, Options, Result, no_estimate
from accy.backends.reports import Report
from accy.dialects.locations import span_of
from accy.dialects.tensors import ExternalData
from accy.dialects.text import parse_module, print_module
from accy.dialects.tiny.evaluator import Evaluator
from accy.dialects.tiny.interpreter import inputs_of, outputs_of
from accy.dialects.tiny.sizes import check_simulated_sizes
from accy.dialects.tiny.tolerance import enclosures
from accy.passes.tiny.check_ranges import CheckRanges
from accy.passes.tiny.expand_calls import ExpandCalls
from accy.passes.tiny.legalise import Legalise
from accy.support.comparison import STRICT, Enclosure, FloatMode
from accy.support.diagnostics import Error, Source, UsageError
from accy.support.dtypes import Array


class RefBackend:
    name, format, revision = "ref", "tiny IR", 1

    def completed(self, options: Options) -> Options:
        return options

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        return [ExpandCalls(keep_numpy=True), CheckRanges(), Legalise("ref")]

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return []

    def build(self, module: ModuleOp) -> Image:
        inputs, outputs = ([*map(Binding, ports(_checked(module)))] for ports in (inputs_of, outputs_of))
        text = print_module(module, external=(external := ExternalData()))
        # ref has no device memory, so its constants have no addresses.
        return Image({}, inputs, outputs, [(0, data) for data in external.values()], [text.encode()], module=module)

    def load(self, image: Image) -> "Reference":
        external = (data for _, data in image.constants)
        return Reference(image.module or parse_module(Source("<artifact>", image.code[0].decode()), external))

    def assembly(self, module: ModuleOp) -> str:
        raise UsageError("ref has no machine code; use --target tpu, gpu, vulkan or cuda")

    def binary(self, module: ModuleOp) -> bytes:
        return self.assembly(module).encode()


def _checked(module: ModuleOp) -> ModuleOp:
    for op in module.ops:
        if op.dialect_name() != "tiny":
            raise Error(
                f"{op.name} cannot run on ref, which takes the source or `tiny` IR",
                span_of(op),
                ["lowered IR runs only on the target that it is lowered for, and cannot be given to --check"],
            )
    check_simulated_sizes(module, "ref")
    return module


class Reference:
    device = "NumPy on the host"

    def __init__(self, module: ModuleOp) -> None:
        self.module = _checked(module)
        self._evaluate = Evaluator(module)

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return Result(self._evaluate(inputs))

    def enclosures(self, inputs: Mapping[str, Array], float_mode: FloatMode = STRICT) -> dict[str, Enclosure]:
        """For each output, the bounds within which another target's result must lie."""
        return enclosures(self.module, inputs, float_mode)

    def estimate(self) -> Report:
        raise no_estimate("ref")
