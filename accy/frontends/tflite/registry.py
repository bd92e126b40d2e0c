"""The registry of the handler that translates each builtin operator.

A handler's keywords are the operator's options, with the schema's names and defaults.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.handlers import F, Handler
from accy.frontends.tflite.graph import Operator


class ProductOperands(NamedTuple):
    """The positions of a product's operands among its operator's inputs."""

    input: int = 0
    weights: int = 1
    bias: int = 2


class Builtin(NamedTuple):
    handler: Handler
    # Whether the handler takes and gives a quantised tensor as the floats that it stands for, or as its integers.
    dequantises: bool
    product: ProductOperands | None = None


BUILTINS: dict[str, Builtin] = {}


def computes(*names: str, product: ProductOperands | None = None) -> Callable[[F], F]:
    """Registers a handler that works on real numbers. Quantised, its operator is a QDQ pattern for `fuse-qdq`."""
    return _registering(names, True, product)


def selects(*names: str) -> Callable[[F], F]:
    """Registers a handler that takes a quantised tensor's integers as they are, as LiteRT's kernel does."""
    return _registering(names, False, None)


def _registering(names: tuple[str, ...], dequantises: bool, product: ProductOperands | None) -> Callable[[F], F]:
    def register(function: F) -> F:
        handler = Handler(function, inspect.signature(function))
        BUILTINS.update(dict.fromkeys(names, Builtin(handler, dequantises, product)))
        return function

    return register


def current(build: NodeBuilder) -> Operator:
    """The operator that `build` is translating."""
    assert isinstance(build.node, Operator)
    return build.node
