"""The code that we emit: its text, its loops, its grids and its schedules."""

import re
import subprocess

import numpy as np
import pytest

import accy
from tests.backends.vulkan.test_runtime import MIXED
from tests.helpers import accy_opt, accy_run, agrees_with_ref, matmul, program

SETTINGS = [{"opt": 0}, {"opt": 1}, {"schedule": {"kind": "cpu"}}, {"schedule": {"kind": "gpu"}}]
every_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)


def test_the_listing_assembles_to_the_binary(here):
    (here / "p.tiny").write_text(MIXED + "n = where(x > 0, sqrt(x) / -inf, nan) + max(x) * 1e-45\noutput n")
    words = "p.tiny", "--target", "vulkan", "--schedule", "kind=gpu", "--emit"
    text, binary = (accy_opt(*words, form).stdout_bytes for form in ("asm", "binary"))

    def through(tool, data):
        return subprocess.run(tool.split(), input=data, check=True, capture_output=True).stdout

    def renumbered(code):
        ids = {}
        body = through("spirv-dis --raw-id --no-header --no-indent -", code)
        return re.sub(rb"%\d+", lambda found: b"%%%d" % ids.setdefault(found[0], len(ids)), body)

    assert renumbered(through("spirv-as --target-env vulkan1.2 -o - -", text)) == renumbered(binary)
    assert re.search(rb"OpAccessChain %StorageBuffer_float %x %uint_0 %\d+", text) and b"NoContraction" in text


@every_setting
@pytest.mark.parametrize(
    ("declaration", "expression", "expected"),
    [
        ("i8[100000]", "sum(x)", 100_000),
        ("f32[100000]", "x @ x", 100_000),
        ("i8[70000, 300]", "sum(x, axis=0)", 70_000),
        ("i8[5, 70001]", "x @ transpose(x)", 70_001),
        ("i8[40, 2, 1000, 2, 2]", "sum(x, axis=(0, 2, 4))", 80_000),
        ("i8[1, 300, 301]", "conv1d(x, x)", 90_300),
    ],
)
def test_no_thread_loops_past_lavapipes_limit(settings, declaration, expression, expected):
    source = program(f"input x : {declaration}\ny = {expression}\noutput y")
    assert (source.run([np.ones(source.parameters["x"].shape, np.int8)], "vulkan", **settings)["y"] == expected).all()


def test_a_loop_that_would_be_cut_short_is_refused(here):
    (here / "p.tiny").write_text("input x : i8[100000]\ny = x @ x\noutput y")
    done = accy_opt("p.tiny", "--target", "vulkan", "-O0", "--disable", "kernel-split-reductions", "--emit", "asm")
    assert done.exit_code == 1 and "would loop 100,001 times" in done.stderr


def test_more_blocks_than_one_axis_of_a_dispatch_takes():
    source = program("input x : u8[4194305]\ny = wrap(x + 1, u8)\noutput y")
    assert source.prepare("vulkan", 1).artifact().image.details["steps"][0]["workgroups"] == [32769, 2]
    agrees_with_ref(source, target="vulkan", opt=1)


@pytest.mark.parametrize("types", [("f32", "f32"), ("i8", "u8"), ("bf16", "i8")], ids="-".join)
@pytest.mark.parametrize(
    ("schedule", "name", "block"),
    [
        ({"kind": "cpu"}, "registers", None),
        ({"kind": "gpu"}, "shared", None),
        ({"kind": "gpu", "tile_k": 0}, "registers", None),
        ({"tile_m": 32, "tile_n": 24, "thread_m": 4, "thread_n": 3, "tile_k": 7}, "shared", (7, 8, 1)),
    ],
    ids=str,
)
def test_schedules(types, schedule, name, block):
    source = matmul(61, 50, 83, types=types)
    (kernel,) = source.prepare("vulkan", schedule=schedule).kernels
    assert kernel.schedule.name == name and kernel.block == (block or kernel.block)
    agrees_with_ref(source, target="vulkan", schedule=schedule)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "keys", [{"tile_m": 128}, {"tile_m": 128, "tile_n": 128}, {"thread_m": 8, "thread_n": 8}, {"tile_k": 64}], ids=str
)
def test_the_keys_that_are_left_open_make_the_others_fit(kind, keys):
    (kernel,) = matmul(256, 256, 256, types=("f32", "f32")).prepare("vulkan", schedule={"kind": kind, **keys}).kernels
    assert "tile_m" not in keys or kernel.grid[kernel.grid[1] > 1] == 2


def test_a_deep_product_with_few_results_shares_its_depth_on_a_gpu():
    assert matmul(4, 16384, 4).prepare("vulkan", schedule={"kind": "gpu"}).kernel(0).schedule.name == "spread"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--schedule tile_x=1", 2, "unknown schedule key 'tile_x'; did you mean"),
        ("--schedule kind=tpu", 2, "it takes cpu or gpu"),
        ("--schedule thread_m=many", 2, "it takes 1 to 16"),
        ("--schedule tile_m=10 thread_m=4", 2, "must be a multiple"),
        ("--schedule kind", 2, "takes KEY=VALUE"),
        ("--schedule kind=gpu -O1", 2, "needs -O2"),
        ("--schedule kind=gpu --target gpu", 2, "gpu takes no --schedule"),
        ("--hw lanes=8", 2, "parameters are threads, shared_kib"),
        ("--schedule tile_m=64 tile_n=64 thread_m=1 thread_n=1", 1, "needs 4,096 threads in a block, but 256"),
        ("--schedule tile_m=64 tile_n=64 thread_m=4 thread_n=4 tile_k=64", 1, "needs 33,280 bytes of shared memory"),
    ],
)
def test_bad_schedules(here, words, status, message):
    (here / "p.tiny").write_text("input a : f32[64, 64]\nb = a @ a\noutput b")
    done = accy_run("p.tiny", "--target", "vulkan", *words.split())
    assert done.exit_code == status and message in done.stderr


def test_lowered_ir_runs_on_where_it_was_lowered_for(here):
    (here / "p.tiny").write_text(MIXED)
    accy_opt("p.tiny", "--target", "vulkan", "-o", "p.mlir")
    direct, resumed = (
        accy_run(*words).stdout.split("\n\n") for words in (["p.tiny", "--target", "vulkan"], ["p.mlir"])
    )
    assert direct[:-2] == resumed[:-2] and "vulkan" in resumed[-2]


def test_launches_that_were_tuned_for_the_simt_core():
    """They have dot products, loops that start where their threads do, and words in shared memory."""
    source = matmul(40, 37, 24, "A @ B + sum(A)")
    passes = "lower-to-kernel,kernel-tile-registers,kernel-tile-shared,kernel-expand,kernel-simplify-indices,"
    passes += "kernel-vectorise,kernel-pack-dots,kernel-strength-reduce"
    text = accy_opt("-", "-p", passes, stdin=source.ir()).stdout
    inputs = [np.arange(rows * columns).reshape(rows, columns) % 255 - 128 for rows, columns in ((40, 37), (37, 24))]
    assert "dot4" in text and (program(text, "p.mlir").run(inputs, "vulkan", 0)["C"] == source(*inputs)).all()


BY_HAND = """kernel.device
%buffer = kernel.buffer : memref<8xi32>
kernel.launch %buffer {block = [8, 1, 1]} {
^bb0(%y: memref<8xi32>):
  %halves = kernel.shared : memref<8xf16>
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %seven = arith.constant 7 : index
  %none = arith.constant 0.0 : f32
  %half = arith.constant 0.5 : f32
  %count = scf.for %i = %zero to %t step %one iter_args(%total = %none) -> (f32) {
    %next = arith.addf %total, %half : f32
    scf.yield %next : f32
  }
  %narrow = arith.truncf %count : f32 to f16
  memref.store %narrow, %halves[%t] : memref<8xf16>
  kernel.barrier
  %other = arith.subi %seven, %t : index
  %loaded = memref.load %halves[%other] : memref<8xf16>
  %wide = arith.extf %loaded : f16 to f32
  %always = arith.constant true
  %chosen = scf.if %always -> (f32) {
    %twice = arith.addf %wide, %wide : f32
    scf.yield %twice : f32
  } else {
    scf.yield %none : f32
  }
  %whole = arith.fptosi %chosen : f32 to i32
  memref.store %whole, %y[%t] : memref<8xi32>
}
kernel.output %buffer {name = "y", dtype = i32, shape = [8]}
"""


@pytest.mark.parametrize("target", ["gpu", "vulkan"])
def test_a_launch_written_by_hand(target):
    assert program(BY_HAND, "p.mlir").run([], target)["y"].tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


def test_an_operation_with_no_rule_is_refused_at_its_line():
    with pytest.raises(accy.Error, match=r"p.mlir:19:\d+: error: arith.divsi on index cannot run on vulkan"):
        program(BY_HAND.replace("arith.subi", "arith.divsi"), "p.mlir").compile("vulkan")
