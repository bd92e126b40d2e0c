"""The `tiny` dialect: tensors with static shapes, explicit broadcasts, a few primitives, and composites of those.

Integer operations wrap at their result's type. The range check proves that a source program never sees
them do so, and later rewrites are then free to use any identity that holds modulo 2^32. Float operations
are IEEE's, and no rewrite changes what they give.
"""

# Defining an operation in one of these modules is all that it takes to export and register it.
# ruff: noqa: F403, F405

from xdsl.ir import Dialect

from accy.dialects.tiny.base import *
from accy.dialects.tiny.convolution import *
from accy.dialects.tiny.custom import *
from accy.dialects.tiny.elementwise import *
from accy.dialects.tiny.floats import *
from accy.dialects.tiny.fusion import *
from accy.dialects.tiny.indexing import *
from accy.dialects.tiny.layout import *
from accy.dialects.tiny.pooling import *
from accy.dialects.tiny.quantised import *
from accy.dialects.tiny.reductions import *
from accy.dialects.tiny.structure import *

# isort: split
# Last, since decompositions are written with the operations above.
from accy.dialects.tiny.composites import *
from accy.dialects.tiny.trigonometry import *

_STRUCTURE = (Input, Constant, Output, Fusion, Yield, RangesChecked, CustomCall)
# Abstract base classes, such as Elementwise, define no `name`.
_KINDS = [
    kind
    for _, kind in sorted(globals().items())
    if isinstance(kind, type) and issubclass(kind, TinyOp) and "name" in vars(kind) and kind not in _STRUCTURE
]
PRIMITIVES: tuple[type[TinyOp], ...] = tuple(kind for kind in _KINDS if not issubclass(kind, Composite))
COMPOSITES: tuple[type[Composite], ...] = tuple(kind for kind in _KINDS if issubclass(kind, Composite))
Tiny = Dialect("tiny", [*_STRUCTURE, *_KINDS])
