"""The language's indexing, `concat` and `pad`."""

from collections.abc import Sequence

from accy.dialects import tiny
from accy.frontends.language.operators import merged_names, promoted
from accy.frontends.language.scope import Scope, listed
from accy.frontends.language.values import Items, Slice, Tensor, Term, Word
from accy.support.diagnostics import Error, Span

NEW_AXIS, ELLIPSIS = Word("None"), Word("...")


def indexed(scope: Scope, x: Tensor, items: Sequence[Term], span: Span) -> Tensor:
    """NumPy's basic indexing."""
    rank, given = len(x.spec.shape), sum(item.value not in (NEW_AXIS, ELLIPSIS) for item in items)
    if given > rank:
        raise Error(f"{x.spec} has {rank} ax{'i' if rank == 1 else 'e'}s, but this indexes {given}", span)
    if len(ellipses := [position for position, item in enumerate(items) if item.value == ELLIPSIS]) > 1:
        raise Error("an index can have only one `...`", items[ellipses[1]].span)
    position = ellipses[0] if ellipses else len(items)
    taken, kept = list[range](), list[tuple[int, str]]()
    for item in (*items[:position], *[Term(Slice(), span)] * (rank - given), *items[position + 1 :]):
        if item.value == NEW_AXIS:
            kept.append((1, ""))
            continue
        axis = len(taken)
        taken.append(_index_range(scope, item, x.spec.shape[axis], f"axis {axis} of {x.spec}"))
        if isinstance(item.value, Slice):
            kept.append((len(taken[-1]), x.axis_names[axis]))
    with scope.building("this index", span) as build:
        result = build.reshape(build.slice(x.ssa, taken), tuple(size for size, _ in kept))
    return Tensor(result, tuple(name for _, name in kept))


def _index_range(scope: Scope, item: Term, size: int, subject: str) -> range:
    if not isinstance(item.value, Slice):
        if isinstance(item.value, Items) or isinstance(scope.operand(item), Tensor):
            raise Error("an index must be a whole number or a slice", item.span, ["to index by a tensor, use `gather`"])
        if not -size <= (index := scope.integer(item, "an index")) < size:
            raise Error(f"{subject} has no index {index}; it takes [{-size}, {size - 1}]", item.span)
        return range(index % size, index % size + 1)
    parts = zip((item.value.start, item.value.stop, item.value.step), ("start", "end", "step"), strict=True)
    start, stop, step = (
        scope.integer(part, f"a slice's {role}") if part and part.value != NEW_AXIS else None for part, role in parts
    )
    if step == 0:
        raise Error("a slice's step cannot be 0", item.span)
    if not (indices := range(size)[start:stop:step]):
        raise Error(f"this slice takes nothing from {subject}, and no tensor can be empty", item.span)
    return indices


def concatenated(scope: Scope, tensors: Sequence[Tensor], axis: int, span: Span) -> Tensor:
    for tensor in tensors:
        if len(tensor.spec.shape) != len(tensors[0].spec.shape):
            raise Error(f"concat cannot join {tensors[0].spec} and {tensor.spec}, whose ranks differ", span)
    with scope.building("concat", span) as build:
        result = build.op(tiny.Concat, *(tensor.ssa for tensor in tensors), record=tiny.Axis(axis))
    return Tensor(result, merged_names([tensor.axis_names for tensor in tensors], span))


def padded(scope: Scope, x: Term, widths: Term, value: Term | None, span: Span) -> Tensor:
    source, *given = promoted(scope, [x, value] if value else [x], span)
    filler = given[0] if given else scope.scalar(0, source.spec.dtype, span)
    if value and filler.spec.shape:
        raise Error(f"pad needs a number or a scalar as its value, not {filler.spec}", value.span)
    shape = source.spec.shape
    pairs = (
        [listed(pair) for pair in listed(widths)] if isinstance(widths.value, Items) else [(widths,) * 2] * len(shape)
    )
    if len(pairs) != len(shape) or any(len(pair) != 2 for pair in pairs):
        raise Error(f"pad takes one number, or a list with [low, high] for each axis of {source.spec}", widths.span)
    ends = [[_width(scope, end) for end in pair] for pair in pairs]
    record = tiny.SliceParams(tuple(low for low, _ in ends), (1,) * len(shape))
    sizes = [size + sum(pair) for size, pair in zip(shape, ends, strict=True)]
    with scope.building("pad", span) as build:
        return Tensor(build.op(tiny.Pad, source.ssa, filler.ssa, record=record, shape=sizes), source.axis_names)


def _width(scope: Scope, term: Term) -> int:
    if (width := scope.integer(term, "a pad")) < 0:
        raise Error(f"a pad must be at least 0, not {width}", term.span, ["to take elements off, use a slice"])
    return width
