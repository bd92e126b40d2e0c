"""A module's call as a function from tensors to tensors, which is all that the exporter and a program can take."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from accy.support.diagnostics import Error
from accy.support.nesting import joined, leaves, with_leaves

# The attribute under which `Flattened` holds the user's module, and so the first part of each submodule's path.
WRAPPED = "_accy_module"


def unwrapped(path: str) -> str:
    """The path in the user's module of a submodule or a parameter of `Flattened`."""
    return "" if path == WRAPPED else path.removeprefix(f"{WRAPPED}.")


def _is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def tensors_of(value: object, path: str = "") -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for name, leaf in leaves(value, _is_tensor, path):
        if name in found:
            raise Error(f"two tensors would both be named '{name}'")
        found[name] = torch.from_numpy(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf
    return found


def _scalars(arguments: Iterable[tuple[str, object]]) -> dict[str, object]:
    # A NaN would not equal itself when it is given again.
    return {name: value for name, value in arguments if type(value) in (bool, int, float, str) and value == value}


def _root(outputs: object) -> str:
    """The path of what `forward` returns. A tensor, or the items of a plain sequence, have no name of their own."""
    is_sequence = isinstance(outputs, tuple | list) and not hasattr(outputs, "_fields")
    return "output" if is_sequence or _is_tensor(outputs) else ""


def arguments_by_name(
    signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object], subject: str
) -> dict[str, object]:
    """A call's arguments in the order of the parameters. Those that `**kwargs` collects keep their own names."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        parameters = ", ".join(signature.parameters)
        raise Error(f"the example does not fit {subject}.forward({parameters}): {error}") from None
    named: dict[str, object] = {}
    for name, value in bound.arguments.items():
        named |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named


class Ports(NamedTuple):
    """The names of a call's tensors, and the values of its scalar arguments."""

    inputs: list[str]
    outputs: list[str]
    scalars: dict[str, object]


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """Calls a module with its example's tensors replaced, and returns the tensors in the result.

    The example's other values are constants. Unlike PyTorch's pytrees, this needs no registration of a class that holds
    tensors, such as a KV cache.
    """

    def __init__(self, module: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        signature = inspect.signature(module.forward)
        named = arguments_by_name(signature, args, kwargs, type(module).__name__)
        # Each is cloned, since the exporter takes one tensor that is passed twice for a single input.
        example = {name: tensor.detach().clone() for name, tensor in tensors_of(named).items()}
        ports = Ports([*example], [], _scalars(named.items()))

        def call(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            given = with_leaves(named, dict(zip(example, tensors, strict=True)))
            assert isinstance(given, dict)
            bound = signature.bind(*args, **kwargs)
            for name, value in bound.arguments.items():
                collects = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
                bound.arguments[name] = {key: given[key] for key in value} if collects else given[name]
            result = module(*bound.args, **bound.kwargs)
            if not (found := tensors_of(result, _root(result))):
                raise Error(f"{type(module).__name__}.forward returns no tensor")
            ports.outputs[:] = found
            return tuple(found.values())

        # The exporter takes a tensor that a module's attribute holds for a constant, and undoes changes to attributes.
        # It does not look into closures.
        self.call = call
        self.example: Callable[[], dict[str, torch.Tensor]] = lambda: example
        self.ports: Callable[[], Ports] = lambda: ports

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(tensors)


def parameter_names(program: ExportedProgram) -> list[str]:
    call = program.module_call_graph[0].signature
    args, kwargs = call.in_spec.children()
    return call.forward_arg_names or [*(f"args_{index}" for index in range(args.num_children)), *kwargs.context]


def ports_of(program: ExportedProgram) -> Ports:
    """An exported program's ports, named as `Flattened` would name them."""
    signature, call = program.graph_signature, program.module_call_graph[0].signature
    inputs = [spec.arg for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
    outputs = [spec.arg for spec in signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    args, kwargs = call.in_spec.children()
    trees = zip(parameter_names(program), [*args.children(), *kwargs.children()], strict=True)
    input_paths = [path for root, tree in trees for path in _paths(tree, root)]
    root = "output" if call.out_spec.is_leaf() or call.out_spec.type in (tuple, list) else ""
    scalars = _scalars((path, getattr(each, "value", None)) for path, each in zip(input_paths, inputs, strict=True))
    return Ports(_of_tensors(input_paths, inputs), _of_tensors(_paths(call.out_spec, root), outputs), scalars)


def _paths(tree: pytree.TreeSpec, path: str) -> list[str]:
    if tree.is_leaf():
        return [path]
    # A dict's context is its keys, a namedtuple's is its class, and a dataclass's starts with its fields.
    context, count = getattr(tree.context, "_fields", tree.context), tree.num_children
    choices = [context, context[0]] if isinstance(context, list | tuple) and context else []
    keys = next((each for each in choices if _are_keys(each, count)), range(count))
    return [each for key, child in zip(keys, tree.children(), strict=True) for each in _paths(child, joined(path, key))]


def _are_keys(keys: object, count: int) -> bool:
    return isinstance(keys, list | tuple) and len(keys) == count and all(isinstance(key, str | int) for key in keys)


def _of_tensors(paths: Iterable[str], arguments: Iterable[object]) -> list[str]:
    return [path for path, each in zip(paths, arguments, strict=True) if not isinstance(each, ConstantArgument)]
