"""The module and the line of Python that each exported node comes from."""

import linecache
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from accy.frontends.torch.flattening import unwrapped
from accy.support.callers import INTERNAL_PATHS
from accy.support.diagnostics import Span

LIBRARY_PATHS = (*INTERNAL_PATHS, f"{Path(torch.__file__).parent}{os.sep}", "<eval_with_key>")
FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)


class Origin(NamedTuple):
    # The module's name in `named_modules()`, which is "" for the model itself.
    path: str
    class_name: str
    # The innermost line outside PyTorch.
    span: Span | None

    def __str__(self) -> str:
        return f"the {self.class_name} '{self.path}'" if self.path else self.class_name


def user_span(frames: Sequence[tuple[str, int]]) -> Span | None:
    """The last of a stack's files and lines that is outside PyTorch and has a text, which generated code has not."""
    for file, line in reversed(frames):
        if not file.startswith(LIBRARY_PATHS) and (text := linecache.getline(file, line).rstrip()):
            return Span(file, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)
    return None


def origin_of(node: torch.fx.Node) -> Origin:
    stack: list[tuple[str, str]] = [*node.meta.get("nn_module_stack", {}).values()] or [("", "")]
    path, class_name = stack[-1]
    span = user_span([(file, int(line)) for file, line in FRAME.findall(node.meta.get("stack_trace") or "")])
    return Origin(unwrapped(path), class_name.rpartition(".")[2], span)
