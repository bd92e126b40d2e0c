"""Plants faults in a scratch copy of the importer, and says how many models the fuzzer needs to catch each."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from accy.fuzz.faults import Fault
from accy.fuzz.onnx.command import Trial
from accy.fuzz.plant import run_planted
from accy.support.diagnostics import CheckError
from accy.support.jobs import cores
from accy.tools.cli.common import new_app, reporting_errors

MAX_MODELS = 1000

# Each fault's name, file, right and wrong text, and the operator or pattern that is drawn to catch it.
ROWS = (
    ("axis-of-old-broadcast", "legacy", "(a.rank - b.rank - axis)))", "0))", "Sub"),
    ("old-slopes-along-last-axis", "legacy", "build.along_axis(slope, 1, x.rank)", "slope", "PRelu"),
    ("old-resize-rounds-down", "legacy", 'nearest_mode="ceil"', 'nearest_mode="floor"', "Resize"),
    ("old-concat-default", "legacy", "*others: Tensor, axis: int = 1", "*others: Tensor, axis: int = 0", "Concat"),
    ("function-defaults-lost", "inlining", "in function.attribute_proto}", "in ()}", "Flatten"),
    ("softmax-flattens-in-13", "normalisations", "node.opset < 13:", "node.opset <= 13:", "Softmax"),
    ("hard-sigmoid-default", "activations", "beta: float = 0.5", "beta: float = 0.6", "HardSigmoid"),
    (
        "mean-has-no-slope",
        "normalisations",
        "[array_functions.mean(build, wide,",
        "[array_functions.mean(build, build.stop_gradient(wide),",
        "LayerNormalization",
    ),
    ("same-lower-pads-high", "conv_pool", 'auto_pad == "SAME_LOWER"', 'auto_pad == "SAME_UPPER"', "Conv"),
    ("window-starts-in-pad", "conv_pool", "* stride >= low + size", "* stride > low + size", "MaxPool"),
    ("last-index-ignored", "reductions", "prefer_last=bool(select_last_index)", "prefer_last=False", "ArgMax"),
    ("slice-start-not-clamped", "indexing", "[max(start, -x.shape[axis]) :", "[max(start, -2) :", "Slice"),
    ("remainder-sign", "powers", "    if not fmod:", "    if fmod:", "Mod"),
    ("folded-remainder-sign", "powers", "np.fmod if fmod else np.mod", "np.fmod", "Mod"),
    (
        "blocks-interleaved",
        "quantisation",
        "axis]) // block_size, axis)",
        "axis]) % blocks[axis], axis)",
        "QuantizeLinear",
    ),
    (
        "row-zero-points-as-columns",
        "integer_products",
        "build.along_axis(parameter, 0, 2) if",
        "parameter if",
        "MatMulInteger",
    ),
    ("forget-and-output-gates-swapped", "recurrent", "else gate(2, c)) * c", "else gate(1, c)) * c", "LSTM"),
    (
        "cell-state-has-no-slope",
        "recurrent",
        "activations[2](c), c]",
        "activations[2](c), build.stop_gradient(c)]",
        "LSTM",
    ),
    ("reset-always-first", "recurrent", "linear_first if linear_before_reset else ", "", "GRU"),
    ("sequence-one-step-too-long", "recurrent", "Relation.GT, time)", "Relation.GE, time)", "RNN"),
    ("causal-mask-ignores-cache", "attention", "causal=past if", "causal=0 if", "Attention"),
    ("short-mask-padded-in-23", "attention", "node.opset < 24:", "node.opset < 23:", "Attention"),
    ("rotated-backwards", "attention", "a * cos - b * sin", "a * cos + b * sin", "RotaryEmbedding"),
    ("always-then", "control_flow", "else else_branch", "else then_branch", "If"),
    ("celu-as-elu", "activations", "alpha, width=alpha)", "alpha)", "Celu"),
    ("old-selu-defaults", "activations", "gamma: float = 1.0507)", "gamma: float = 1.05)", "Selu"),
    ("softplus-of-wrong-side", "activations", "is_positive, -wide, wide)", "is_positive, wide, -wide)", "Softplus"),
    ("mish-clamped-early", "activations", "wide, 20)", "wide, 3)", "Mish"),
    ("softsign-has-half-a-slope", "activations", "tiny.Abs, wide)", "tiny.Abs, build.stop_gradient(wide))", "Softsign"),
    ("swish-ignores-alpha", "activations", "else wide * alpha)", "else wide)", "Swish"),
    ("instances-as-one-group", "normalisations", "groups=x.shape[axis_of(x, 1)]", "groups=1", "InstanceNormalization"),
    ("groups-not-centred", "normalisations", "((2,), epsilon)", "((2,), epsilon, rms=True)", "GroupNormalization"),
    ("l1-norm-keeps-signs", "normalisations", "build.eltwise(tiny.Abs, scaled)", "scaled", "LpNormalization"),
    ("even-window-leans-back", "normalisations", "min((size - 1) // 2,", "min(size // 2,", "LRN"),
    ("odd-crop-at-wrong-end", "conv_pool", "(not odd_after)", "odd_after", "ConvTranspose"),
    ("fast-gelu-is-exact", "contrib", '"tanh" if build', '"none" if build', "FastGelu"),
    ("skip-bias-lost", "contrib", "filter(None, addends)", "filter(None, addends[:1])", "SkipLayerNormalization"),
    ("high-bits-first", "contrib", "bits, dtype=U8)", "bits, dtype=U8)[::-1]", "MatMulNBits"),
    ("contrib-axis-ignored", "quantisation", "zero, axis=axis)", "zero)", "com.microsoft.QuantizeLinear"),
)
INDEXING_ROWS = (
    ("gather-batches-overlap", "gathers", "[:, None] * math.prod(sizes)", "[:, None] * sizes[0]", "GatherND"),
    ("negative-index-off-by-one", "gathers", "signed + size, signed", "signed + size - 1, signed", "GatherElements"),
    ("scattered-mean-omits-data", "scatters", "counts + 1, 1)", "counts, 1)", "ScatterElements"),
    ("cache-does-not-wrap", "scatters", "offsets + length, offsets", "length, offsets", "TensorScatter"),
    ("reverse-scan-not-turned-back", "scans", "result, axis, direction)", "result, axis, np.s_[:])", "CumProd"),
    ("log-scan-of-infinities", "scans", "low - high, -math.inf", "low - high, low - high", "LogCumSumExp"),
    ("one-hot-of-negatives", "selection", "classes - size))", "classes - size + 1))", "OneHot"),
    ("hardmax-of-minimum", "selection", "argmax(build, x,", "argmax(build, -x,", "Hardmax"),
    ("block-rows-as-columns", "rearrangements", '"CRD": "ncijhw"', '"CRD": "ncjihw"', "DepthToSpace"),
    ("odd-element-cropped-first", "rearrangements", "(abs(changes) // 2)", "(-(-abs(changes) // 2))", "CenterCropPad"),
    ("reversal-one-short", "rearrangements", "lengths - 1 - times", "lengths - 2 - times", "ReverseSequence"),
    ("eye-of-other-diagonal", "shapes", "max(k, -rows)", "max(-k, -rows)", "EyeLike"),
    ("norm-without-magnitudes", "reductions", "build.eltwise(tiny.Abs, x), axes)", "x, axes)", "ReduceL1"),
    ("tangent-inverted", "functions", "result / build.op(tiny.Cos, wide)", "build.op(tiny.Cos, wide) / result", "Tan"),
    ("ignored-labels-counted", "losses", "Relation.NE, Tensor", "Relation.GT, Tensor", "SoftmaxCrossEntropyLoss"),
)
# The same, for the files of dialects/tiny/algorithms.
ALGORITHM_ROWS = (
    ("scan-tail-without-carry", "scans", "head, 1, np.s_[-1:]", "head, 1, np.s_[:1]", "CumSum"),
    ("scan-crosses-segments", "scans", "Relation.EQ, second", "Relation.LE, second", "ScatterND"),
    ("search-stops-short", "scatter", "probe), Relation.LE", "probe), Relation.LT", "ScatterElements"),
    ("ties-in-reverse", "sorting", "self.tags, Relation.LT", "self.tags, Relation.GT", "TopK"),
    ("merge-skips-a-stride", "sorting", "length.bit_length() - 1", "1, length.bit_length() - 1", "TopK"),
    ("block-tie-goes-last", "sorting", "-build.max(-tags, [2])", "build.max(tags, [2])", "TopK"),
    ("einsum-off-the-diagonal", "einsum", "np.s_[:: size + 1]", "np.s_[::size]", "Einsum"),
)
# The same, for the files of frontends/graphs.
SHARED_ROWS = (
    (
        "gate-has-no-slope",
        "arithmetic",
        "hard_sigmoid(build, wide,",
        "hard_sigmoid(build, build.stop_gradient(wide),",
        "HardSwish",
    ),
    ("empty-matmul-refused", "arithmetic", "if not (a.size and b.size):", "if not (a.size or b.size):", "MatMul"),
    (
        "saturates-one-step-late",
        "arithmetic",
        "ends.min), ends.max)",
        "ends.min), ends.max + 1)",
        "QDQ of 4 and 16 bits",
    ),
    ("cubic-taps-not-rescaled", "movement", "weights /= weights.sum(axis=0)", "pass", "Resize"),
)
# The same, for the files of passes/quantisation.
QDQ_ROWS = (
    ("qdq-sinks-inexact-constants", "movement", "quantised if is_exact else None", "quantised", "QDQ data movement"),
    (
        "qdq-scales-not-rearranged",
        "movement",
        "build.indices(positions)",
        "build.indices(positions * 0)",
        "QDQ data movement",
    ),
    (
        "qdq-drops-a-needed-clamp",
        "movement",
        "scalar_of(bound) == x.dtype",
        "scalar_of(bound) != x.dtype",
        "QDQ data movement",
    ),
    ("qdq-bias-scale-ignored", "operators", "BIAS_TOLERANCE = 0.01", "BIAS_TOLERANCE = 1", "QDQ products"),
    ("qdq-oversized-bias-saturates", "operators", "MAX_BIAS = 2.0**30", "MAX_BIAS = 2.0**60", "QDQ dead channels"),
    (
        "qdq-mean-forgets-zero-point",
        "utils/arithmetic",
        "x.zero.cast(I32) * -count",
        "-x.zero.cast(I32)",
        "QDQ arithmetic",
    ),
)
FAULTS = {
    Fault(name, f"{folder}/{file}.py", right, wrong, "ref"): subject
    for folder, rows in (
        ("frontends/onnx", ROWS + INDEXING_ROWS),
        ("dialects/tiny/algorithms", ALGORITHM_ROWS),
        ("frontends/graphs", SHARED_ROWS),
        ("passes/quantisation", QDQ_ROWS),
    )
    for name, file, right, wrong, subject in rows
}

app = new_app()


def hunt(seed: int, fault: Fault) -> int | None:
    """How many models of the fault's subject it takes to catch it."""
    options = ["--jobs=1", "--fail-fast", f"--models={MAX_MODELS}", f"--seed={seed}", FAULTS[fault]]
    with tempfile.TemporaryDirectory(prefix="accy-") as folder:
        done = run_planted(fault, Path(folder), "accy.fuzz.onnx.command", *options)
    if done.returncode == 0:
        return None
    if not done.stdout:
        raise CheckError(f"the fuzzer could not run with the fault {fault.name}", notes=done.stderr.splitlines()[-5:])
    count = int(done.stdout.split()[0])
    if isinstance(problem := Trial(seed, count - 1, [FAULTS[fault]]).run(), str):
        raise CheckError(f"the model that catches {fault.name} fails without the fault too: {problem}")
    return count


@app.command()
def plant(seed: Annotated[int, typer.Option(metavar="N", min=0, help="Decides the models.")] = 0) -> None:
    """Show that the importer's fuzzer catches each planted fault."""
    with reporting_errors(), ThreadPoolExecutor(cores()) as pool:
        missed = []
        for (fault, subject), count in zip(FAULTS.items(), pool.map(partial(hunt, seed), FAULTS), strict=True):
            print(f"{fault.name:34}{f'caught by model {count} of {subject}' if count else 'missed'}", flush=True)
            missed += [fault.name] * (count is None)
        if missed:
            raise CheckError(f"{MAX_MODELS} models did not catch {', '.join(missed)}")


if __name__ == "__main__":
    app()
