"""The module and the line of Python that each exported node comes from."""

import linecache
import os
import re
from pathlib import Path
from typing import NamedTuple

import torch

from accy.frontends.torch.flattening import unwrapped
from accy.support.callers import INTERNAL_PATHS
from accy.support.diagnostics import Span

LIBRARY_PATHS = (*INTERNAL_PATHS, f"{Path(torch.__file__).parent}{os.sep}", "<eval_with_key>", "<frozen ")
FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)


class Origin(NamedTuple):
    # The module's name in `named_modules()`, which is "" for the model itself.
    path: str
    class_name: str
    # The innermost line outside PyTorch.
    span: Span | None

    def __str__(self) -> str:
        return f"the {self.class_name} '{self.path}'" if self.path else self.class_name


def is_library(file: str) -> bool:
    return file.startswith(LIBRARY_PATHS)


def span_at(file: str, line: int) -> Span:
    text = linecache.getline(file, line).rstrip()
    return Span(file, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)


def origin_of(node: torch.fx.Node) -> Origin:
    stack: list[tuple[str, str]] = [*node.meta.get("nn_module_stack", {}).values()] or [("", "")]
    path, class_name = stack[-1]
    frames = [frame for frame in FRAME.findall(node.meta.get("stack_trace") or "") if not is_library(frame[0])]
    span = span_at(frames[-1][0], int(frames[-1][1])) if frames else None
    return Origin(unwrapped(path), class_name.rpartition(".")[2], span)
