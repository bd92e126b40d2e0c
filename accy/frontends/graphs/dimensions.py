"""The shapes of a model's inputs, from its declarations, the sizes that a user names, and the inputs themselves."""

from collections.abc import Mapping
from numbers import Integral

from accy.frontends.graphs.graph import Graph
from accy.support.diagnostics import Error, UsageError, suggestion
from accy.support.dtypes import Array, Shape


class Unresolved(Error):
    """The model cannot be translated until more is known of its inputs."""


def input_shapes(graph: Graph, dims: Mapping[str, int], given: Mapping[str, Array]) -> dict[str, Shape | Unresolved]:
    _check_names(graph, dims)
    # Each symbolic dimension's size, and where that size came from, for messages.
    sizes = {symbol: (int(size), "it is set to") for symbol, size in dims.items()}
    for name, declared in graph.inputs.items():
        if name not in given or declared.shape is None:
            continue
        shape = given[name].shape
        subject = f"input {name!r} has shape {list(shape)}"
        pairs = list(zip(declared.shape, shape, strict=False))
        if len(shape) != len(declared.shape) or any(isinstance(old, int) and old != new for old, new in pairs):
            raise Error(f"{subject}, but is declared {declared}")
        for symbol, size in pairs:
            if isinstance(symbol, str):
                bound_size, reason = sizes.setdefault(symbol, (size, f"input {name!r} makes it"))
                if bound_size != size:
                    raise Error(f"{subject}, which makes the dimension {symbol!r} {size}, but {reason} {bound_size}")
    known = graph.default_sizes | {symbol: size for symbol, (size, _) in sizes.items()}
    return {name: given[name].shape if name in given else _shape(graph, name, known) for name in graph.inputs}


def _symbols(graph: Graph) -> list[str]:
    sizes = (size for declared in graph.inputs.values() for size in declared.shape or ())
    return [*dict.fromkeys(size for size in sizes if isinstance(size, str))]


def _check_names(graph: Graph, dims: Mapping[str, int]) -> None:
    symbols = _symbols(graph)
    for symbol, size in dims.items():
        if symbol not in symbols:
            raise UsageError(
                f"{graph.path} has no symbolic dimension {symbol!r}{suggestion(str(symbol), symbols)}",
                notes=[f"it has {', '.join(symbols) or 'none'}"],
            )
        if not isinstance(size, Integral) or isinstance(size, bool) or size < 1:
            raise UsageError(f"the dimension {symbol!r} must be a whole number of at least 1, not {size!r}")


def _shape(graph: Graph, name: str, known: Mapping[str, int]) -> Shape | Unresolved:
    declared = graph.inputs[name]
    if declared.shape is None:
        return Unresolved(f"{graph.path} declares no shape for the input {name!r}", notes=["give that input"])
    if unbound := [size for size in declared.shape if isinstance(size, str) and size not in known]:
        flags = " ".join(f"{symbol}=SIZE" for symbol in _symbols(graph) if symbol not in known)
        return Unresolved(
            f"the dimension {unbound[0]!r} of the input {name!r}, {declared}, has no size",
            notes=[f"give that input, or --dim {flags}; accy.load takes them as inputs= and dims="],
        )
    return tuple(known[size] if isinstance(size, str) else size for size in declared.shape)
