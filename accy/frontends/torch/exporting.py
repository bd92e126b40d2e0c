"""Runs PyTorch's ONNX exporter in memory, quietly, and turns its failures into errors about the user's code."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cache
from types import FrameType

import torch
from torch.export import ExportedProgram
from torch.onnx import ONNXProgram
from torch.utils import _pytree as pytree

from accy.frontends.torch.flattening import WRAPPED, unwrapped
from accy.frontends.torch.origins import Origin, origin_of, user_span
from accy.support.diagnostics import Error, note

# From this opset the exporter writes Attention. Before it, a fully masked query gets the mean of V, not zeros.
OPSET = 23
MAX_REASON_COLUMNS = 400


def export(model: torch.nn.Module | ExportedProgram, example: Sequence[torch.Tensor], name: str) -> ONNXProgram:
    """Exports `model`, which errors call `name`."""
    try:
        with quiet(), torch.no_grad():
            # The optimiser would take longer than our importer, copy the weights, and merge the nodes of two modules.
            return torch.onnx.export(model, tuple(example), opset_version=OPSET, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise _explained(error, model, name) from error.__cause__


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Puts a module in evaluation mode, on scratch copies of its attributes, which are dropped afterwards.

    The exporter runs `forward`, which may store a fake tensor in an attribute, or change a real one in place.
    """
    states = {each: vars(each) for each in module.modules()}
    if any(each.training for each in states):
        note(f"{type(module).__name__} is in training mode, and is imported in evaluation mode")
    clone = cache(torch.clone)

    def scratch(value: object) -> object:
        is_plain = type(value) is torch.Tensor
        return clone(value) if is_plain else set(value) if type(value) is set else value

    try:
        for each, state in states.items():
            with torch.no_grad():
                # An override of `eval` may change weights, as LoRA's does, so only the flag is set.
                each.__dict__ = pytree.tree_map(scratch, state) | {"training": False}
        yield
    finally:
        for each, state in states.items():
            each.__dict__ = state


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter logs and warns about its own workings, and prints a partial graph when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _explained(error: BaseException, model: object, name: str) -> Error:
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    if own := next((each for each in chain if isinstance(each, Error)), None):
        return own
    origin = _failing_node(chain) or _failing_call(chain, model)
    reason = " ".join(re.sub(r"\x1b\[\d+m", "", str(chain[-1])).strip().split("\n\n")[0].split())
    reason = reason.replace(f"{WRAPPED}.", "")
    if len(reason) > MAX_REASON_COLUMNS:
        reason = reason[:MAX_REASON_COLUMNS] + "..."
    notes = [f"{type(chain[-1]).__name__}: {reason}"]
    if "GuardOnDataDependent" in type(chain[-1]).__name__:
        notes = ["a branch or a size depends on a tensor's values; torch.where selects without a branch"]
    subject = f"{origin} of {name}" if origin and origin.path else name
    return Error(f"PyTorch cannot export {subject}", origin and origin.span, notes)


def _frames(chain: Sequence[BaseException]) -> list[tuple[FrameType, int]]:
    return [frame for each in chain for frame in traceback.walk_tb(each.__traceback__)]


def _failing_node(chain: Sequence[BaseException]) -> Origin | None:
    """The origin of the captured node that the exporter was decomposing or translating."""
    for frame, _ in reversed(_frames(chain)):
        for value in (frame.f_locals.get("node"), frame.f_locals.get("n")):
            if isinstance(value, torch.fx.Node) and "nn_module_stack" in value.meta:
                return origin_of(value)
    return None


def _failing_call(chain: Sequence[BaseException], model: object) -> Origin | None:
    """The innermost module that was running while the exporter captured the model, and the user's last line."""
    if not isinstance(model, torch.nn.Module):
        return None
    paths = {id(module): unwrapped(path) for path, module in model.named_modules() if path}
    frames = _frames(chain)
    modules = [each for frame, _ in frames if id(each := frame.f_locals.get("self")) in paths]
    span = user_span([(frame.f_code.co_filename, line) for frame, line in frames])
    return Origin(paths[id(modules[-1])], type(modules[-1]).__name__, span) if modules else None
