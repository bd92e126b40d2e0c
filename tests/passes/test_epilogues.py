"""Kernels with hand-built DAGs, through the packer, the planner and the RTL."""

import numpy as np
import pytest

from accy.dialects.records import format_value
from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.dag import DagBuilder, Kind
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Reduction
from accy.dialects.tpu.lane import Op
from accy.dialects.views import View
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.tiling.epilogue import fits_on_chip
from accy.passes.tpu.tiling.map import MapProblem
from accy.passes.tpu.tiling.packing import pack
from accy.support.diagnostics import Error
from accy.support.dtypes import DType
from tests.helpers import SMALL, program

DTYPES = {each.numpy: each for each in (DType.I8, DType.U8, DType.I32, DType.F32)}
CORES = [pytest.param({}, id="default"), pytest.param(SMALL, id="small")]


class Kernel:
    """A `tpu.map` over named arrays, which broadcast as in NumPy. The source, `x`, has any reduced axes last."""

    def __init__(self, x, reduced=0, reduction=Reduction.NONE, **others):
        self.arrays, self.dag, self.reduction = {"x": x, **others}, DagBuilder(), reduction
        self.shape, self.reduce = x.shape[: x.ndim - reduced], x.shape[x.ndim - reduced :]
        self.inputs = list(self.arrays)

    def write(self, value, expected):
        self.arrays[name := f"y{len(self.arrays)}"] = expected
        self.dag.write(value, name)

    def strides(self, name, shape):
        stored = self.arrays[name].copy("K")
        return tuple(
            stride * (size > 1) for stride, size in zip(np.broadcast_to(stored, shape).strides, shape, strict=True)
        )

    def view(self, name, shape):
        return View(list(self.arrays).index(name), DTYPES[self.arrays[name].dtype], self.strides(name, shape))

    @property
    def record(self):
        nodes, reads, tables, outputs = self.dag.finish()
        output, *more = (self.view(name, self.shape) for name in outputs)
        return kernels.Map(
            name="k",
            shape=self.shape,
            reduce=self.reduce,
            nodes=nodes,
            reads=tuple(self.view(name, self.shape) for name in reads),
            tables=tuple(self.view(name, (256,)) for name in tables),
            output=output,
            more_outputs=tuple(more),
            source=self.view("x", self.shape + self.reduce),
            reduction=self.reduction,
        )

    def compiled(self, hw, opt=2):
        lines, outputs = [f"tpu.core {format_value(Hardware(**hw))}"], []
        for name, array in self.arrays.items():
            dtype, strides = DTYPES[array.dtype], list(self.strides(name, array.shape))
            port = f'%{name} {{name = "{name}", dtype = {dtype}, shape = {list(array.shape)}, strides = {strides}'
            lines.append(f"%{name} = tpu.buffer {{bytes = {array.nbytes + -array.nbytes % 128}}}")
            if name not in self.inputs:
                outputs.append(f"tpu.output {port}}}")
            else:
                lines.append(f"tpu.input {port}{'' if dtype.is_float else f', range = {list(dtype.range)}'}}}")
        lines.append(f"tpu.map {', '.join(f'%{name}' for name in self.arrays)} {format_value(self.record)}")
        return program("\n".join(lines + outputs), "kernel.mlir").compile("tpu", opt)

    def check(self, hw, opt=2):
        compiled = self.compiled(hw, opt)
        result = compiled.measure({name: self.arrays[name] for name in self.inputs})
        for name in self.arrays.keys() - self.inputs:
            np.testing.assert_array_equal(result.outputs[name], self.arrays[name])
        assert result.report["cycles"] == compiled.estimate()["predicted_cycles"][0]
        return result.report["cycles"]

    def passes(self):
        return len(pack(self.record, reduces_source=bool(self.reduce)).passes)


def integers(*shape, dtype=np.int32, seed=0):
    """Small, so that float sums of them are exact in any order."""
    return np.random.default_rng(seed).integers(-20, 20, shape).astype(dtype)


def test_a_drain_with_a_bias_two_scales_and_a_table_is_one_pass():
    x, bias, table = integers(9, 40), integers(40), integers(256, dtype=np.int8)
    rows, columns = integers(9, 1, dtype=np.float32) / 8, integers(40, dtype=np.float32) / 8
    kernel = Kernel(x, bias=bias, rows=rows, columns=columns, table=table)
    dag = kernel.dag
    value = dag.emit(Op.FROM_I32, dag.emit(Op.ADD, dag.read("bias"), dag.source()))
    value = dag.emit(Op.FMUL, dag.read("columns"), dag.emit(Op.FMUL, value, dag.read("rows")))
    value = dag.emit(Op.NEAREST, value, *map(dag.constant, (3, -128, 127)))
    kernel.write(
        dag.lookup(value, "table"), table[np.clip(np.rint((x + bias) * rows * columns) + 3, -128, 127).astype(int)]
    )
    assert kernel.passes() == 1
    kernel.check({})


def test_the_packer_chains_the_argument_that_saves_a_pass():
    kernel = Kernel(x := integers(4, 16), p=(p := integers(4, 16, seed=1)))
    dag = kernel.dag
    # The shift is too late in the lane to feed the subtraction, and the sum too early to follow the shift.
    shifted, product = dag.emit(Op.SHR, dag.source(), dag.constant(1)), dag.emit(Op.MUL, dag.read("p"), dag.constant(3))
    kernel.write(dag.emit(Op.ADD, shifted, product), (x >> 1) + 3 * p)
    assert kernel.passes() == 2
    kernel.check({})


def test_a_shared_value_is_recomputed_where_that_saves_its_pass():
    kernel = Kernel(x := integers(4, 16, dtype=np.float32), y=(y := integers(16, dtype=np.float32) + 0.5))
    dag = kernel.dag
    product = dag.emit(Op.FMUL, dag.source(), dag.read("y"))
    difference = dag.emit(Op.FSUB, product, dag.source())
    kernel.write(dag.emit(Op.FMA, difference, dag.read("y"), product), (x * y - x) * y + x * y)
    assert kernel.passes() == 2
    kernel.check({})


@pytest.mark.parametrize("shape", [(16, 384), (61, 380), (2, 50, 250)])
def test_the_last_tile_of_rows_is_stored_in_strips(shape, monkeypatch):
    plans = MapProblem.fixed_plans
    monkeypatch.setattr(MapProblem, "fixed_plans", lambda *given: [plan for plan in plans(*given) if plan.strips])
    kernel = Kernel(x := integers(*shape), p=(p := integers(*shape[-2:], seed=1)))
    dag, one = kernel.dag, kernel.dag.constant(1)
    value = dag.emit(Op.SUB, dag.source(), most := dag.emit(Kind.ROW_MAX, dag.source()))
    kernel.write(most, largest := x.max(-1, keepdims=True))
    value = dag.emit(Op.XOR, dag.emit(Op.SHR, dag.emit(Op.ADD, dag.emit(Op.SHR, value, one), dag.read("p")), one), most)
    kernel.write(value, ((x - largest >> 1) + p >> 1) ^ largest)
    with counting_rewrites() as counts:
        kernel.check({})
    assert counts["tpu-tile: last passes in strips"]


def random_dag(seed):
    """Integer operations, tables and row reductions on values that vary by element, by row, by column or not at all."""
    random = np.random.default_rng(seed)
    shape = tuple(random.choice(sizes) for sizes in ([1, 3], [1, 2, 7, 40], [1, 3, 16, 21]))
    shapes = {"x": shape, "p": shape, "row": (*shape[:2], 1), "column": shape[2:], "batch": (shape[0], 1, 1)}
    arrays = {
        name: integers(*sizes, dtype=random.choice([np.int8, np.int32]), seed=random.integers(99))
        for name, sizes in shapes.items()
    }
    tables = {name: random.integers(0, 256, 256).astype(dtype) for name, dtype in (("s", np.int8), ("u", np.uint8))}
    kernel = Kernel(**arrays, **tables)
    dag = kernel.dag
    values = {dag.source() if name == "x" else dag.read(name): array.astype(np.int32) for name, array in arrays.items()}
    values |= {dag.constant(number): np.array([number], np.int32) for number in (0, 3, -5, 9, 11)}
    binary = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.XOR: np.bitwise_xor}
    for _ in range(12):
        x, y, z, w = (int(random.choice([*values][-random.choice([1, 3, 99]) :])) for _ in range(4))
        if (choice := random.integers(9)) < len(binary):
            op, function = list(binary.items())[choice]
            values[dag.emit(op, x, y)] = function(values[x], values[y])
        elif choice == 5:
            values[dag.emit(Op.SELECT, x, y, z, w, dag.constant(1))] = np.where(
                values[x] < values[y], values[z], values[w]
            )
        elif choice == 6:
            name = str(random.choice(list(tables)))
            values[dag.lookup(x, name)] = tables[name][values[x] & 255].astype(np.int32)
        else:
            kind, function = [(Kind.ROW_SUM, np.add), (Kind.ROW_MAX, np.maximum)][choice - 7]
            rows = np.broadcast_to(values[x], (*values[x].shape[:-1], shape[-1]))
            values[dag.emit(kind, x)] = function.reduce(rows, -1, np.int32, keepdims=True)
    for value in [*values][::-3][:3]:
        kernel.write(value, values[value].astype(random.choice([np.uint8, np.int32])))
    return kernel


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("hw", CORES)
def test_random_dags_agree_with_numpy(seed, hw):
    kernel = random_dag(seed)
    if fits_on_chip(kernel.record, Hardware(**hw)):
        kernel.check(hw, opt=seed % 2 + 1)
    else:
        with pytest.raises(Error, match="does not fit on chip"):
            kernel.compiled(hw)


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (2, 3, 16), (3, 61), (70, 32)])
@pytest.mark.parametrize("hw", CORES)
def test_float_rows_stay_on_chip(shape, hw):
    x, weights = integers(*shape, dtype=np.float32), integers(shape[-1], dtype=np.float32)
    kernel = Kernel(x, weights=weights)
    dag = kernel.dag
    centred = dag.emit(Op.FSUB, dag.source(), dag.emit(Kind.ROW_FMAX, dag.source()))
    squares, weighted = (dag.emit(Kind.ROW_FSUM, centred, other) for other in (centred, dag.read("weights")))
    total = dag.emit(Op.FADD, dag.emit(Kind.ROW_FSUM, dag.source()), weighted)
    d = x - x.max(-1, keepdims=True)
    kernel.write(dag.emit(Op.FADD, centred, squares), d + (d * d).sum(-1, keepdims=True))
    kernel.write(total, (x + d * weights).sum(-1, keepdims=True))
    kernel.check(hw)


@pytest.mark.parametrize("reduction", [Reduction.SUM, Reduction.MAX])
@pytest.mark.parametrize(
    ("shape", "reduced", "order"),
    [((1, 9001), 1, "C"), ((37, 50), 1, "C"), ((5, 3, 7, 20), 2, "C"), ((20, 700), 1, "F"), ((70, 5, 3), 2, "F")],
)
@pytest.mark.parametrize("hw", CORES)
def test_floats_are_reduced_along_rows_and_down_columns(reduction, shape, reduced, order, hw):
    x = np.array(integers(*shape, dtype=np.float32) - 25, order=order)
    expected = (np.sum if reduction is Reduction.SUM else np.max)(x, tuple(range(-reduced, 0)))
    kernel = Kernel(x, reduced, reduction, bias=(bias := integers(*expected.shape, dtype=np.float32)))
    dag = kernel.dag
    kernel.write(
        dag.emit(Op.FMA, dag.source(), dag.source(), dag.read("bias")), np.float32(np.float64(expected) ** 2 + bias)
    )
    kernel.check(hw)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_sum_of_negative_zeros_is_a_negative_zero(order):
    kernel = Kernel(np.full((3, 37), -0.0, np.float32, order), 1, Reduction.SUM)
    # Compared as bits, since the zeros are equal as floats.
    kernel.write(kernel.dag.source(), np.full(3, -0.0, np.float32).view(np.int32))
    kernel.check({})


@pytest.mark.parametrize(("vectors", "delay"), [(1, 28), (10, 19), (40, 0)])
def test_a_dependent_pass_is_delayed_only_until_its_first_operand_is_written(vectors, delay):
    kernel = Kernel(x := integers(16 * vectors))
    dag = kernel.dag
    kernel.write(dag.emit(Op.ABS, dag.emit(Op.SHR, dag.source(), dag.constant(1))), abs(x >> 1))
    jobs = [
        job
        for job, _ in kernel.compiled({}, opt=1).executable.stream.instructions.values()
        if isinstance(job, isa.Vector)
    ]
    assert [(job.delay, job.wait.vector) for job in jobs] == [(0, None), (delay, None)]
    kernel.check({}, opt=1)
