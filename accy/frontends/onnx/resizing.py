"""The Resize operator, which is applied one axis at a time."""

from collections.abc import Callable

import numpy as np

from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axes_of, require_within_limits
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.movement import resized_cubic, resized_linear, resized_nearest
from accy.frontends.graphs.tensors import F32, F64, Tensor
from accy.frontends.onnx.registry import handles
from accy.support.dtypes import Array

# A float32 coordinate this near to a half is taken for the tie that it stands for, as in onnxruntime.
TIE_TOLERANCE = 1e-6
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coords: np.ceil(coords.astype(F64) - 0.5 - TIE_TOLERANCE),
    "round_prefer_ceil": lambda coords: np.floor(coords.astype(F64) + 0.5 + TIE_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_coords(mode: str, size: int, count: int, scale: float) -> Array:
    """The source coordinate of each of `count` outputs among `size` inputs, in float32 as in onnxruntime."""
    coords: Array = np.arange(count, dtype=F32)
    match mode:
        case "asymmetric":
            return coords / scale
        case "align_corners":
            scaled: Array = coords * (size - 1)
            return scaled / max(count - 1, 1)
        case "tf_half_pixel_for_nn":
            return (coords + 0.5) / scale
        case "pytorch_half_pixel" if count == 1:
            return coords
    require(mode in ("half_pixel", "pytorch_half_pixel"), f"has the coordinates {mode!r}, which are not supported")
    return (coords + 0.5) / scale - 0.5


@handles("Resize")
def resize(
    build: NodeBuilder,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Numbers = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """`roi` and `extrapolation_value` only change forms that are refused."""
    require(
        mode == "nearest" or (mode in ("linear", "cubic") and x.is_float),
        f"resizes {x} as {mode!r}, which is not supported",
    )
    require(not antialias, "has antialias, which is not supported")
    require(keep_aspect_ratio_policy == "stretch", "keeps the aspect ratio, which is not supported")
    require(nearest_mode in ROUNDINGS, f"has the unknown nearest_mode {nearest_mode!r}")
    chosen, given = axes_of(x, axes or range(x.rank)), [each for each in (scales, sizes) if each and each.size]
    require(x.size > 0, f"takes the empty tensor {x}, which is not supported")
    require([each.shape for each in given] == [(len(chosen),)], f"needs either {len(chosen)} scales or as many sizes")
    old, wanted = np.array([x.shape[axis] for axis in chosen], F32), build.known(given[0], "scales or sizes")
    with np.errstate(all="ignore"):
        factors = wanted.astype(F32) / (old if given[0] is sizes else 1)
        lengths = wanted if given[0] is sizes else old * factors
    require(bool(((lengths >= 1) & np.isfinite(lengths)).all()), f"cannot resize {x} by {wanted.tolist()}")
    counts = dict(zip(chosen, map(int, lengths), strict=True))
    require_within_limits([counts.get(axis, size) for axis, size in enumerate(x.shape)])
    result = x if mode == "nearest" else build.widened(x)
    for axis, factor in zip(chosen, factors, strict=True):
        coords = _source_coords(coordinate_transformation_mode, x.shape[axis], counts[axis], float(factor))
        if factor != 1 and mode == "nearest":
            result = resized_nearest(build, result, axis, ROUNDINGS[nearest_mode](coords))
        elif factor != 1 and mode == "cubic":
            result = resized_cubic(build, result, axis, coords, cubic_coeff_a, bool(exclude_outside))
        elif factor != 1:
            result = resized_linear(build, result, axis, coords)
    return build.cast(result, x.dtype)
