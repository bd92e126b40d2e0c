"""Reads a module or an exported program into the Graph that the ONNX importer translates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass, NameFixPass, RemoveUnusedNodesPass
from onnxscript.optimizer import fold_constants
from torch.export import ExportedProgram
from torch.onnx import ONNXProgram

from accy.frontends.graphs.graph import Node
from accy.frontends.onnx.reading import graph_of
from accy.frontends.torch.exporting import evaluating, export, quiet
from accy.frontends.torch.flattening import Flattened, Ports, parameter_names, ports_of, tensors_of, unwrapped
from accy.frontends.torch.graph import ModuleGraph, ModuleNode
from accy.frontends.torch.origins import origin_of
from accy.support.callers import caller
from accy.support.diagnostics import Error, UsageError, note
from accy.support.dtypes import Array
from accy.support.nesting import joined

PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
# The metadata in which the exporter names each node's source in the FX graph, as in "%relu : ...".
FX_NODE = "pkg.torch.onnx.fx_node"

Example = Mapping[str, torch.Tensor]


def read(model: object, args: object, kwargs: Mapping[str, object] | None) -> tuple[ModuleGraph, Example]:
    """The model's graph, whose constants share their memory with the model, and an example of its inputs."""
    if isinstance(args, Mapping) and kwargs is None:
        return read(model, (), args)
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(
            f"kwargs is a mapping from the names of forward's parameters, not this {type(kwargs).__name__}"
        )
    positional = args if isinstance(args, tuple | list) else (args,)
    if isinstance(model, ExportedProgram):
        return _read_program(model, positional, kwargs or {})
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UsageError(f"from_torch takes an eager nn.Module or an ExportedProgram, not this {type(model).__name__}")
    # torch.compile keeps the module that it wraps here.
    return _read_module(getattr(model, "_orig_mod", model), positional, kwargs or {})


def _read_module(
    module: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[ModuleGraph, Example]:
    name = type(module).__name__
    with evaluating(module):
        flattened = Flattened(module, args, kwargs)
        program = export(flattened, [*flattened.example().values()], name)
    return _read(program, name, flattened.ports()), flattened.example()


def _read_program(
    program: ExportedProgram, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[ModuleGraph, Example]:
    stacks = (node.meta.get("nn_module_stack") for node in program.graph.nodes)
    name = next((next(iter(stack.values()))[1].rpartition(".")[2] for stack in stacks if stack), "ExportedProgram")
    if training := next(filter(_is_training, program.graph.nodes), None):
        origin = origin_of(training)
        raise Error(f"{origin} was exported in training mode", origin.span, ["call eval() before torch.export.export"])
    graph = _read(export(program, (), name), name, ports_of(program))
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = [size for each in values for size in getattr(each, "shape", ()) if isinstance(size, torch.SymInt)]
    # PyTorch traces a size as if it were at least 2, and lets the result run on 1.
    ranges = {
        str(symbol): (int(each.lower) if each.lower > 2 else 1, float(each.upper))
        for symbol, each in program.range_constraints.items()
    }
    hints = {str(size): size.node.hint for size in sizes if size.node.hint}
    given = dict(zip(parameter_names(program), args, strict=False)) | dict(kwargs)
    example = {name: tensor for name, tensor in tensors_of(given).items() if name in graph.inputs}
    return replace(graph, default_sizes=hints, size_ranges=ranges), example


def _is_training(node: torch.fx.Node) -> bool:
    """Whether a node is a dropout, a recurrent layer or a batch norm that would act otherwise in evaluation mode."""
    normalised = node.op == "call_function" and node.normalized_arguments(None, normalize_to_only_use_kwargs=True)
    arguments = normalised.kwargs if normalised else {}
    is_flagged = arguments.get("train") is True or arguments.get("training") is True
    return is_flagged and any(arguments.get(name) for name in ("p", "dropout", "running_mean"))


def _read(program: ONNXProgram, name: str, ports: Ports) -> ModuleGraph:
    for buffer in program.exported_program.graph_signature.buffers_to_mutate.values():
        note(f"{name} writes to '{unwrapped(buffer)}', but each run of the program starts from its present value")
    model = program.model
    InlinePass()(model)
    with quiet():
        # This resolves the sequences and branches in the exporter's operators. It folds no large weight.
        fold_constants(model)
    RemoveUnusedNodesPass()(model)
    output_names = _name_ports(model, ports.inputs, ports.outputs)
    sources = {node.name: _source(node) for node in model.graph.all_nodes()}

    # The weights stay out of the protobuf, which would copy them and holds at most 2 GiB.
    weights = {key: _weight(key, value, name) for key, value in model.graph.initializers.items()}
    model.graph.initializers.clear()
    graph = graph_of(ir.to_proto(model), Path(name))
    nodes = tuple(_named(graph.nodes, sources, program.exported_program.graph))
    graph = replace(graph, constants=graph.constants | weights, nodes=nodes)
    return ModuleGraph(**vars(graph), call=caller()[0], output_names=output_names, scalars=ports.scalars)


def _weight(key: str, value: ir.Value, name: str) -> Array:
    assert value.const_value is not None
    if getattr(getattr(value.const_value, "raw", None), "is_meta", False):
        raise Error(f"'{unwrapped(key)}' of {name} is on the meta device, and so has no values")
    array: Array = value.const_value.numpy()
    return array


def _name_ports(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """Names the inputs. Returns the name of each output, by the name of its tensor."""
    graph = model.graph
    if len(graph.inputs) != len(inputs) or len(graph.outputs) != len(outputs):
        raise Error("the exported model has an input or an output that is not one tensor")
    for index, value in enumerate(graph.outputs):
        # One tensor may be several outputs, or an input too.
        graph.append(copy := ir.node("Identity", [value], name=outputs[index]))
        graph.outputs[index] = copy.outputs[0]
        copy.outputs[0].name = f"{outputs[index]} (output)" if outputs[index] in inputs else outputs[index]
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    # This renames any other tensor that has one of those names, and makes the nodes' names distinct.
    NameFixPass()(model)
    return {str(value.name): name for value, name in zip(graph.outputs, outputs, strict=True)}


def _source(node: ir.Node) -> str:
    return str(node.metadata_props.get(FX_NODE, "")).partition(" ")[0].removeprefix("%")


def _named(nodes: Sequence[Node], sources: Mapping[str | None, str], captured: torch.fx.Graph) -> Iterator[Node]:
    """Names each node after its module. In a module with submodules or several products, the operation's name follows.

    `sources` has the name of each node's operation in `captured`.
    """
    by_source = {each.name: origin_of(each) for each in captured.nodes if each.op == "call_function"}
    origins = {name: by_source[source] for name, source in sources.items() if source in by_source}
    products: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if node.op_type in PRODUCTS and node.name in origins:
            products[origins[node.name].path].add(sources[node.name])
    shared = _ancestors(each.path for each in origins.values()) | {path for path in products if len(products[path]) > 1}
    for node in nodes:
        if origin := origins.get(node.name):
            name = joined(origin.path, sources[node.name]) if origin.path in shared else origin.path
            node = ModuleNode(**vars(replace(node, name=name)), origin=origin)
        yield node


def _ancestors(paths: Iterable[str]) -> set[str]:
    return {"", *(path[:end] for path in set(paths) for end, char in enumerate(path) if char == ".")}
