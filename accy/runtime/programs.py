"""A program, from a file or from Python, and all that users can do with one."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Backend, Options, Result
from accy.backends.ref import Reference
from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.text import abridged, new_context, print_module, verify
from accy.dialects.tiny.array_builder import is_building
from accy.dialects.tiny.interpreter import inputs_of, outputs_of
from accy.frontends.builder.core import current
from accy.frontends.builder.tensor import Tensor
from accy.frontends.tracing.operations import Operation
from accy.frontends.tracing.trace import trace
from accy.passes.quantisation.quantize import quantize
from accy.passes.quantisation.utils.layers import Choices
from accy.passes.quantisation.utils.samples import calibration_data, calibration_samples, measured_samples
from accy.passes.tiny.check_ranges import CheckRanges, narrow_indices
from accy.passes.transforms.grad import grad
from accy.passes.transforms.jvp import jvp
from accy.passes.transforms.utils.graph import Graph, Hooks, require_known
from accy.passes.transforms.vmap import vmap
from accy.runtime import driver
from accy.runtime import semantics as walking
from accy.runtime.accuracy import Accuracy
from accy.runtime.checking.checker import Checker, compare_cycles
from accy.runtime.checking.verdict import Comparison, NotPassedError, Verdict
from accy.runtime.semantics import Analysis, Rules, Semantics, as_layer, rebuild
from accy.runtime.stages.artifact import Artifact, Compiled, Inputs
from accy.runtime.stages.files import FixedInputs
from accy.runtime.stages.prepared import Prepared
from accy.runtime.stages.run_cache import RUN_CACHE, compilation_key
from accy.runtime.stages.summaries import with_label
from accy.support.arrays import PortValues, by_name, check_fixed, conform_all, conform_outputs
from accy.support.callers import PYTHON, caller, located
from accy.support.collector import gc_paused
from accy.support.comparison import ANY_TARGET
from accy.support.datasets import DataSet
from accy.support.diagnostics import Error, Source, UsageError, note, suggestion
from accy.support.dtypes import Array, TensorSpec
from accy.support.nesting import roots_of
from accy.support.templates import rendered

# Parameters, by name or by position.
Selection = str | int | Sequence[str | int] | None
InAxes = int | Mapping[str, int | None] | Sequence[int | None] | None
Layers = Mapping[str, Rules] | None
Target = str | Backend | None
Hardware = Mapping[str, int] | None
Keys = Mapping[str, int | str] | None
# A run's result, its arrays, or the array of a program's only output.
Outputs = Result | PortValues | ArrayLike


class Program:
    """An immutable tensor program. Each transform returns a new one."""

    # Set on what `quantize` gives with calibration data.
    accuracy: Accuracy | None = None

    def __init__(
        self,
        source: Source,
        module: ModuleOp | Artifact,
        data_files: Sequence[Path] = (),
        fixed: FixedInputs | None = None,
    ) -> None:
        """`data_files` are the files that the constants were loaded from."""
        self._fixed = module.provenance.fixed_inputs if isinstance(module, Artifact) else fixed or {}
        self.source, self.data_files, self._origin = source, data_files, module
        self.artifact = module if isinstance(module, Artifact) else None

    @staticmethod
    def of(source: Source) -> "Program":
        return Program(source, *driver.parse(source))

    @cached_property
    @gc_paused()
    def module(self) -> ModuleOp:
        """The program's IR. An artifact's source is parsed only when it is needed."""
        if isinstance(self._origin, ModuleOp):
            return self._origin
        return self._origin.provenance.source_ir.parse(f"the source in {self.source.name}")

    # ---- Inspection ----

    @cached_property
    def _graph(self) -> Graph:
        with self._reporting():
            return Graph(self.module)

    @property
    def parameters(self) -> dict[str, TensorSpec]:
        return {name: Operation(op).type for name, op in self._graph.inputs.items()}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        outputs = self._graph.outputs.items()
        return {name: replace(spec_of(value), axis_names=op.record.axis_names) for name, (op, value) in outputs}

    @property
    def operations(self) -> list[Operation]:
        """The operations in order, without the parameters."""
        return [Operation(op) for op, _ in self._graph.nodes]

    @property
    def fixed_inputs(self) -> FixedInputs:
        return self._fixed

    @property
    def open_inputs(self) -> Collection[str]:
        """The inputs that `specialised` looks at."""
        return ()

    def out(self, name: str) -> int:
        """An output's position."""
        with self._reporting():
            require_known([name], self._graph.outputs, "out", "output")
        return list(self._graph.outputs).index(name)

    def ir(self, *, locations: bool = False) -> str:
        return print_module(self.module, locations=locations)

    def __str__(self) -> str:
        return self.ir()

    def __repr__(self) -> str:
        if driver.is_lowered(self.module):
            return f"<Program {self.source.name}, lowered>"
        sides = (
            ", ".join(f"{name}: {spec}" for name, spec in side.items()) for side in (self.parameters, self.outputs)
        )
        return "<Program ({}) -> ({})>".format(*sides)

    def _repr_html_(self) -> str:
        sides = {} if driver.is_lowered(self.module) else {"input": self.parameters, "output": self.outputs}
        ports = [(role, *port) for role, side in sides.items() for port in side.items()]
        return rendered(
            "runtime/program.html", name=self.source.name, ports=ports, lines=abridged(self.ir()).splitlines()
        )

    @property
    def readable_source(self) -> Source:
        """The text that the operations' line numbers refer to."""
        return self.source

    def verify(self) -> "Program":
        """Raise an Error if the program is malformed or may overflow."""
        with self._reporting():
            verify(self.module)
            CheckRanges().apply(new_context(), self.module.clone())
        return self

    # ---- Compiling and running ----

    def specialised(self, inputs: Inputs) -> "Program":
        """The program for these inputs. Only an imported model's program can depend on them."""
        return self

    def specialised_on(self, data: DataSet) -> "Program":
        """The program for the samples of a data set."""
        first = next(iter(data))
        try:
            return self.specialised(first)
        except Error as error:
            error.notes += (f"the inputs are the first sample of {data.title}, whose first axis counts the samples",)
            raise

    @property
    def default_target(self) -> str:
        return self.artifact.target if self.artifact else driver.default_target(self.module)

    def resolve_options(self, target: Target, opt: int | None, hw: Hardware, schedule: Keys) -> tuple[Backend, Options]:
        """The backend and its options. Those not given come from the program's artifact, or are the defaults."""
        stored, backend = self.artifact, driver.find_backend(target or self.default_target)
        built_with = stored.options if stored and stored.target == backend.name else None
        options = Options((built_with or Options).opt if opt is None else opt, hw or {}, schedule or {})
        if built_with:
            keys = options.schedule or (built_with.schedule if options.opt == built_with.opt else {})
            options = Options(options.opt, {**built_with.hw, **options.hw}, keys)
        return backend, backend.completed(options)

    def lower(
        self, target: Target = None, opt: int | None = None, hw: Hardware = None, schedule: Keys = None
    ) -> ModuleOp:
        """A copy of the program's module, lowered by a target's passes if a target is given."""
        with self.source.quoted_in_errors():
            module = self.module.clone()
            return driver.lower(module, *self.resolve_options(target, opt, hw, schedule)) if target else module

    @gc_paused()
    def prepare(
        self, target: Target = None, opt: int | None = None, hw: Hardware = None, schedule: Keys = None, label: str = ""
    ) -> Prepared:
        try:
            backend, options = self.resolve_options(target, opt, hw, schedule)
            lowered = driver.lower(self.module.clone(), backend, options)
        except Error as error:
            raise with_label(self.source.quoted_in(error), label) from None
        return Prepared(backend, options, self.source, self.module, lowered, label, self.fixed_inputs)

    def compile(
        self,
        target: Target = None,
        opt: int | None = None,
        hw: Hardware = None,
        schedule: Keys = None,
        label: str = "",
        *,
        emulate: bool = False,
    ) -> Compiled:
        """Prepares and builds. A program from an artifact reuses its code, if the target and options match."""
        if emulate:
            target = driver.find_backend(target or self.default_target, emulate=True)
        if stored := self.artifact:
            backend, options = self.resolve_options(target, opt, hw, schedule)
            if not (reason := self._mismatch(stored, backend, options)):
                suited = backend.completed(Options(options.opt)).schedule
                if not schedule and not suited.items() <= options.schedule.items():
                    flags = " ".join(f"{key}={value}" for key, value in suited.items())
                    note(f"{self.source.name} is tuned for another kind of device; --schedule {flags} suits this one")
                return Compiled(stored, backend, label or None)
            note(f"{self.source.name} was built for {reason}, so it is compiled again from its source")
            label = label or stored.label
        return Compiled(self.prepare(target, opt, hw, schedule, label).artifact())

    def _mismatch(self, stored: Artifact, backend: Backend, options: Options) -> str | None:
        if stored.target != backend.name:
            return stored.target
        if stored.revision > backend.revision:
            problem = f"it is for revision {stored.revision} of {backend.name}, and this one has {backend.revision}"
            raise Error(f"{self.source.name} is from a newer accy: {problem}", notes=["upgrade accy"])
        if stored.revision < backend.revision:
            return f"an older instruction set (revision {stored.revision} of {backend.name}, not {backend.revision})"
        return "other options" if options != stored.options else None

    def run(
        self,
        inputs: Inputs,
        target: Target = None,
        opt: int | None = None,
        hw: Hardware = None,
        schedule: Keys = None,
        *,
        emulate: bool = False,
    ) -> dict[str, Array]:
        """Compiles and runs. A built-in backend's compilation is cached, so a loop of runs compiles once."""
        if emulate:
            target = driver.find_backend(target or self.default_target, emulate=True)
        backend, options = self.resolve_options(target, opt, hw, schedule)
        key = compilation_key(backend, options)
        if not (compiled := RUN_CACHE.get(self, (key, self._signature(inputs)))):
            compiled = self.specialised(inputs).compile(backend, opt, hw, schedule)
            if key:
                # Specialising can add to the signature, so it is taken again.
                compiled = RUN_CACHE.put(self, (key, self._signature(inputs)), compiled)
        return compiled.run(inputs)

    def run_each(
        self,
        inputs: Inputs,
        target: Target = None,
        opt: int | None = None,
        hw: Hardware = None,
        schedule: Keys = None,
        *,
        emulate: bool = False,
        jobs: int | None = None,
        cluster: str | None = None,
    ) -> dict[str, Array]:
        """Compiles once, and runs every sample of a data set, as `Compiled.run_each` does."""
        source = self
        if self.open_inputs:
            data = DataSet.of(inputs, self._required_inputs, self.open_inputs)
            source, inputs = self.specialised_on(data), cast(Inputs, data.arrays)
        return source.compile(target, opt, hw, schedule, emulate=emulate).run_each(inputs, jobs=jobs, cluster=cluster)

    def _signature(self, inputs: Inputs) -> Hashable:
        """A value that is equal for inputs for which `specialised` gives the same program."""
        return ()

    @property
    def reference(self) -> Compiled:
        """The program's source, compiled for `ref`."""
        return Compiled(self.prepare("ref").artifact())

    def check(self, inputs: Inputs, outputs: Outputs, *, compiled: Compiled | None = None) -> Verdict:
        """Raise an Error unless `outputs` are right for `inputs`.

        A `Result` also has its cycles compared with the prediction. Given the `compiled` program that the outputs came
        from, the check can run its target again, to compare one operation at a time.
        """
        if not isinstance(compiled, Compiled | None):
            raise UsageError(f"compiled= takes what Program.compile returns, not this {type(compiled).__name__}")
        check_fixed(inputs, self.fixed_inputs)
        module = Reference(self.lower("ref")).module
        arrays = conform_all(inputs, inputs_of(module), "input")
        got = conform_outputs(outputs.outputs if isinstance(outputs, Result) else outputs, outputs_of(module))
        result = outputs if isinstance(outputs, Result) else Result(got, float_mode=ANY_TARGET)

        def run_again(variant: Program) -> dict[str, Array]:
            if not compiled:
                return variant.run(arrays, "ref")
            options = compiled.artifact.options
            return variant.run(arrays, compiled.backend, options.opt, options.hw, options.schedule)

        rerun = (lambda variant: run_again(Program(self.source, variant))) if compiled else None
        checker = Checker(module, arrays)
        comparisons = [
            checker.compare(got, result.float_mode, rerun),
            *self._compared_with_peers(checker, got, run_again),
        ]
        if "cycles" in result.report:
            comparisons.append(compare_cycles(result.report["cycles"], result.report["predicted_cycles"]))
        if not (verdict := Verdict(comparisons)).passed:
            raise self.source.quoted_in(NotPassedError(verdict))
        return verdict

    def _compared_with_peers(
        self, checker: Checker, outputs: Mapping[str, Array], run: Callable[["Program"], dict[str, Array]]
    ) -> Iterable[Comparison]:
        """Comparisons with other runtimes that read the program's file. `run` runs a variant of the program."""
        return ()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Inlines the program into the current trace, or else runs it on `ref`. Several outputs come as a dict."""
        check_fixed(named, self.fixed_inputs)
        parameters, named = self.parameters, {key: each for key, each in named.items() if key not in self.fixed_inputs}
        names = parameters if len(arguments) + len(named) == len(parameters) else roots_of(parameters)
        given = by_name(dict(zip(names, arguments, strict=False)) | named, parameters, "input")
        if len(arguments) + len(named) != len(names) or given.keys() != parameters.keys():
            raise located(Error(f"this program takes one value for each of ({', '.join(parameters)})"))
        outputs = (
            self._inlined(given)
            if is_building()
            else self.reference.run(given)
            if self.artifact
            else self.run(given, "ref")
        )
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def _inlined(self, given: Mapping[str, object]) -> dict[str, Tensor]:
        build = current("a program")

        def inline(op: Operation, *operands: Tensor) -> Tensor:
            if not isinstance(op.ir, tiny.Input):
                return op(*operands)
            name = op.ir.record.name
            return build.of_type(given[name], op.type, f"the value for '{name}'")

        outputs = walking.walk(self._graph, inline)[0]
        return {name: build.wrap(outputs[name]._ssa, spec.axis_names) for name, spec in self.outputs.items()}

    # ---- Transforms ----

    def jvp(self, wrt: Selection = None, *, hooks: Layers = None) -> "Program":
        with self._reporting():
            source, phases = _hooked(self._graph, hooks, "linearize", "jvp")
            return self._derived(jvp(source, self._names(wrt), phases))

    def grad(self, wrt: Selection = None, *, of: str | None = None, hooks: Layers = None) -> "Program":
        return self._reversed(wrt, of, hooks, with_value=False)

    def value_and_grad(self, wrt: Selection = None, *, of: str | None = None, hooks: Layers = None) -> "Program":
        return self._reversed(wrt, of, hooks, with_value=True)

    def _reversed(self, wrt: Selection, of: str | None, layers: Layers, *, with_value: bool) -> "Program":
        with self._reporting():
            source, hooks = _hooked(self._graph, layers, "linearize", "seed", "pullback")
            return self._derived(grad(source, self._names(wrt), of, hooks, with_value=with_value))

    def vmap(self, size: int, in_axes: InAxes = 0, *, axis_name: str = "", hooks: Layers = None) -> "Program":
        with self._reporting():
            names = list(self._graph.inputs)
            if isinstance(in_axes, tuple | list):
                if len(in_axes) != len(names):
                    raise Error(f"in_axes has {len(in_axes)} entries, but the parameters are ({', '.join(names)})")
                in_axes = dict(zip(names, in_axes, strict=True))
            axes = in_axes if isinstance(in_axes, Mapping) else dict.fromkeys(names, cast(int | None, in_axes))
            for number in (size, *(axis for axis in axes.values() if axis is not None)):
                if not isinstance(number, Integral) or isinstance(number, bool):
                    raise Error(f"vmap takes a size, and for each parameter an axis or None; {number!r} is neither")
            source, phases = _hooked(self._graph, hooks, "batch")
            return self._derived(vmap(source, int(size), axes, str(axis_name), phases))

    def quantize(
        self,
        calibration: PortValues | None = None,
        *,
        wide: str | Sequence[str] = (),
        keep_float: str | Sequence[str] = (),
        verbose: bool = True,
    ) -> "Program":
        """This program in int8. `calibration` has sample inputs, with one more leading axis, which convolutions need.

        The layers that `wide` names get activations of up to 17 bits, and those that `keep_float` names stay as they
        are. With calibration data, the result's `accuracy` says how far it is from this program, and is printed.
        """
        with self._reporting():
            source, data, choices = self, None, Choices.of(wide, keep_float)
            if calibration is not None:
                data = calibration_data(calibration, self._required_inputs, [*self.open_inputs, *self.fixed_inputs])
                data.check(())
                source = self.specialised_on(data)
                for sample in data if source.fixed_inputs else ():
                    check_fixed(sample, source.fixed_inputs)
            narrow_indices(module := source.module.clone())
            samples = calibration_samples(data, inputs_of(module)) if data else []
            errors = quantize(new_context(), module, samples, choices)
            small = source._derived(Graph(module))
            if measured := measured_samples(samples):
                small.accuracy = Accuracy.of(small.reference, source.reference, measured, errors)
                if verbose:
                    print(small.accuracy)
        return small

    @property
    def _required_inputs(self) -> list[str]:
        return list(self.parameters)

    # ---- Users' semantics ----

    def interpret(self, semantics: Semantics) -> Any:
        return self.analyze(semantics).result

    def analyze(self, semantics: Semantics) -> Analysis:
        with self._reporting():
            result, values = walking.interpret(self._graph, semantics)
        return Analysis(self._derived(result) if isinstance(result, Graph) else result, values)

    def rewrite(self, rules: Rules) -> "Program":
        with self._reporting():
            return self._derived(_applied(as_layer(rules), "rule", self._graph))

    def _derived(self, graph: Graph) -> "Program":
        verify(graph.module)
        return Program(self.source, graph.module, self.data_files, self.fixed_inputs)

    def _names(self, selection: Selection) -> list[str] | None:
        if selection is None:
            return None
        by_position: dict[object, str] = dict(enumerate(self._graph.inputs))
        items = selection if isinstance(selection, tuple | list | range | KeysView) else [selection]
        # The transform refuses whatever is not an input's name.
        return cast(list[str], [by_position.get(item, item) if isinstance(item, Integral) else item for item in items])

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with gc_paused():
                yield
        except Error as error:
            self.source.quoted_in(located(error))
            raise


def _applied(layer: walking.Layer, role: str, graph: Graph) -> Graph:
    result: Graph = rebuild(graph, layer, role, finishes=False)[0]
    return result


def _hooked(source: Graph, layers: Layers, *phases: str) -> tuple[Graph, Hooks]:
    """A transform's source as its hooks are to see it, and those hooks."""
    if not isinstance(layers, Mapping | None):
        raise Error(f"hooks are a dict from a phase, here {' or '.join(phases)}, to its rules")
    for phase in layers or ():
        if phase not in phases:
            raise Error(
                f"this transform has no phase {phase!r}{suggestion(str(phase), phases)}",
                notes=[f"it has {', '.join(phases)}"],
            )
    given = {phase: as_layer(rules) for phase, rules in (layers or {}).items()}
    hooks = {phase: partial(_applied, layer, f"{phase} hook") for phase, layer in given.items()}
    return walking.as_seen_by(source, *given.values()) if given else source, hooks


def program(*positional: TensorSpec, **named: TensorSpec) -> Callable[[Callable[..., object]], Program]:
    """A decorator that takes the types of a function's parameters, and traces it."""
    span = caller()[0]
    if len(positional) == 1 and callable(positional[0]) and hasattr(positional[0], "__code__"):
        raise located(Error("accy.program needs the parameters' types, as in @accy.program(x=accy.f32(4))"))

    @gc_paused()
    def decorate(function: Callable[..., object]) -> Program:
        return Program(PYTHON, trace(function, positional, named, span))

    return decorate


def from_torch(model: object, args: object = (), kwargs: Mapping[str, object] | None = None) -> Program:
    """Import an `nn.Module` for the example call `model(*args, **kwargs)`, or an `ExportedProgram`.

    The example's tensors become the program's inputs, and its other values are constants.
    """
    try:
        imported: Program = resolve_name(driver.TORCH_IMPORTER)(model, args, kwargs)
    except Error as error:
        located(error)
        raise
    return imported


def load(path: str | Path, *, dims: Mapping[str, int] | None = None, inputs: Inputs | None = None) -> Program:
    """Read a .tiny, .onnx, .tflite, .mlir, .simt or .accy file. `dims` and `inputs` fix a model's shapes."""
    if driver.is_model(path := Path(path)):
        importer = resolve_name(driver.IMPORTERS[path.suffix.lower()])
        model: Program = importer(path, dims or {}, {} if inputs is None else inputs)
        return model
    if dims or inputs:
        raise UsageError(f"only an .onnx or .tflite file has dimensions to settle, and {path} is none")
    if driver.is_artifact(path):
        return Program(Source(str(path), ""), Artifact.read(path))
    return Program.of(driver.read_source(path))
