"""The runtime, through NVIDIA's real bindings, on a stand-in for the driver."""

import copy
import gc
import io
import json
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stderr, redirect_stdout

import ml_dtypes
import numpy as np
import pytest

import accy
from accy import ops
from accy.backends.cuda import driver as loader
from accy.backends.cuda import runtime
from accy.backends.cuda.machine import Call, Pointer, TensorMap
from accy.support.diagnostics import CheckError, ToolError, UsageError
from bench import cuda as bench
from bench import products, programs
from tests.backends.cuda.stand_in import on_stand_in
from tests.backends.cuda.stand_in.driver import LAUNCH_MILLISECONDS, MULTIPROCESSORS, Card
from tests.backends.cuda.stand_in.tensors import CudaTensor
from tests.helpers import ENVIRONMENT, ROOT, accy_run, matmul

BF16 = ml_dtypes.bfloat16
STORE = """.version 8.0
.target sm_80
.address_size 64
.visible .entry store(.param .u64 place, .param .u32 value)
{
    .reg .b64 %rd<2>;
    .reg .b32 %r<1>;
    ld.param.u64 %rd0, [place];
    cvta.to.global.u64 %rd1, %rd0;
    ld.param.u32 %r0, [value];
    st.global.u32 [%rd1], %r0;
    ret;
}
"""


def checked_run(folder, program, *words):
    (path := folder / "test.tiny").write_text(program.source.text)
    result = accy_run(path, "--target", "cuda", "--check", "--json", *words)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def whole_numbers(dtype, *shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@on_stand_in
def test_a_portable_program(driver, tmp_path):
    driver.cards = [Card("Stand-in A100", 80)]
    report = checked_run(tmp_path, matmul(40, 24, 56, "softmax(A @ B)", ("bf16", "bf16")))
    assert report["device"] == "Stand-in A100" and not report["emulated"], report
    assert [kernel["seconds"] for kernel in report["kernels"]] == [LAUNCH_MILLISECONDS / 1000] * len(driver.launches)
    assert len(driver.launches) > 1 and not driver.calls["cuFuncSetAttribute"]


@pytest.mark.parametrize(("cluster", "blocks"), [(1, MULTIPROCESSORS), (2, 2)])
@on_stand_in
def test_a_hopper_kernel(driver, tmp_path, cluster, blocks):
    keys = [word for key in ("tile_m=64", "tile_n=64", f"cluster_m={cluster}") for word in ("--schedule", key)]
    checked_run(tmp_path, matmul(256, 128, 128, types=("bf16", "bf16")), *keys)
    (call,) = driver.launches
    assert (call.cluster, call.blocks) == (cluster, blocks) and call.shared_bytes > 48 * 1024, call
    assert any(isinstance(each, TensorMap) and each.swizzle == 128 for each in call.arguments)


@on_stand_in
def test_only_the_factors_of_a_tf32_product_get_tfloat32_maps(driver):
    a, program = np.full((64, 64), 1 + 0.75 / 1024), matmul(64, 64, 64, "A @ transpose(B)", ("f32", "f32"))
    assert (program.run([a, a], "cuda", schedule={"precision": "tf32"})["C"] == 64 * (1 + 1 / 1024) ** 2).all()
    assert [each.dtype for each in driver.maps] == ["tf32", "tf32", "f32"]


@on_stand_in
def test_runs_share_their_setup_in_any_thread_and_leave_nothing(driver):
    compiled = matmul(64, 64, 64, types=("bf16", "bf16")).compile("cuda")
    assert driver.is_started and not driver.cards[0].is_retained
    a = whole_numbers(np.float32, 64, 64)
    compiled.run([a, a])
    first = driver.calls.copy()
    with ThreadPoolExecutor(1) as thread:
        assert (thread.submit(compiled.run, [a, -a]).result()["C"] == -a @ a).all()
    for function in ("cuTensorMapEncodeTiled", "cuModuleLoadDataEx", "cuMemAlloc", "cuFuncSetAttribute"):
        assert driver.calls[function] == first[function] > 0, function
    del compiled
    gc.collect()
    (card,) = driver.cards
    assert not (card.allocations or card.modules or card.events or driver.contexts.stack)


@on_stand_in
def test_choosing_a_device(driver):
    driver.cards = [Card("Stand-in H100", 90), Card("Stand-in RTX 4090", 89), Card("Stand-in T4", 75)]
    assert [runtime.find_device(each).sm for each in ("", "1", "4090", "t4")] == [90, 89, 89, 75]
    with pytest.raises(UsageError, match=r"(?s)no CUDA device .* '3'.*1: Stand-in RTX 4090 \(sm_89\)"):
        runtime.find_device("3")
    program, a = matmul(64, 64, 64, types=("bf16", "bf16")), whole_numbers(np.float32, 64, 64)
    assert (program.run([a, a], accy.backend("cuda", 1))["C"] == a @ a).all()
    assert [card.is_retained for card in driver.cards] == [False, True, False]
    with pytest.raises(accy.Error, match="Stand-in T4 is sm_75"):
        program.run([a, a], accy.backend("cuda", "T4"))


@on_stand_in
def test_no_device(driver):
    driver.cards = []
    for _ in range(2):
        with pytest.raises(ToolError, match=r"(?s)no usable CUDA GPU: the driver finds no device.*--emulate"):
            matmul(8, 8, 8).compile("cuda").run([np.ones((8, 8))] * 2)
    assert driver.calls["cuInit"] == 1


@pytest.mark.parametrize(("version", "remedy"), [(11080, "release 525"), (12020, "cuda-bindings<13")])
@on_stand_in
def test_an_old_driver(driver, version, remedy):
    driver.version = version
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ToolError, match=f"(?s)is for CUDA 1.*{remedy}"):
        patch.setattr(loader.bindings(), "CUDA_VERSION", 13000)
        runtime.devices()


@pytest.mark.parametrize(
    ("preparation", "reason"),
    [("sys.modules['cuda'] = None", "pip install 'accy[cuda]'"), ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "driver")],
)
def test_no_package_or_no_driver(preparation, reason):
    script = f"import os, sys; {preparation}; from accy.tools.cli.run import app; app()"
    words = [sys.executable, "-c", script, ROOT / "examples/matmul.tiny", "--target", "cuda"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(each in result.stderr for each in ("no usable CUDA GPU", reason, "--emulate"))


def in_a_fork(function):
    """What `function` returns in a forked process, or the message of its `accy.Error`."""
    receiver, sender = multiprocessing.Pipe()

    def work():
        # A hang ends the worker, and so fails the test.
        signal.alarm(60)
        try:
            sender.send(function())
        except accy.Error as error:
            sender.send(error.message)

    (worker := multiprocessing.get_context("fork").Process(target=work)).start()
    worker.join()
    assert worker.exitcode == 0
    return receiver.recv()


@on_stand_in
def test_a_forked_worker_runs_or_is_told_to_spawn(driver):
    driver.cards = [Card("Stand-in A100", 80)]
    program, ones = matmul(8, 8, 8), [np.ones((8, 8), np.int8)] * 2
    assert in_a_fork(lambda: program.run(ones, "cuda")["C"].sum()) == 512
    held = [program.compile("cuda")]
    assert "'spawn'" in in_a_fork(lambda: program.run(ones, "cuda"))
    held[0].run(ones)
    with held[0].executable.lock:
        assert "'spawn'" in in_a_fork(lambda: held[0].run(ones))
    assert "'spawn'" in in_a_fork(
        lambda: ops.get_operators(args := ops.GemmArguments(*ones, np.ones((8, 8), "i4")))[0].run(args)
    )
    assert in_a_fork(lambda: program.compile("cuda").artifact.image.hardware) == {"sm": 80}
    assert in_a_fork(lambda: program.run(ones, "cuda", emulate=True)["C"].sum()) == 512
    assert in_a_fork(lambda: (held.clear(), gc.collect(), driver.calls)[-1]) == driver.calls
    assert held[0].run(ones)["C"].sum() == 512


@on_stand_in
def test_a_fork_after_another_library_initialised_the_driver(driver):
    loader.bindings().cuInit(0)
    assert "'spawn'" in in_a_fork(lambda: matmul(8, 8, 8).run([np.ones((8, 8))] * 2, "cuda"))


@on_stand_in
def test_too_little_memory(driver):
    driver.cards[0].memory_bytes = 1000
    with pytest.raises(accy.Error, match=r"(?s)too little free memory.*4,096 more bytes") as raised:
        matmul(64, 64, 64).run([np.ones((64, 64))] * 2, "cuda")
    assert raised.value.exit_status == 1


@on_stand_in
def test_the_compilers_log_is_in_the_error(driver):
    with pytest.raises(CheckError, match=r"(?s)CUDA_ERROR_INVALID_PTX.*ptxas error.*frobnicate"):
        runtime.find_device("").load(STORE.replace("ret;", "frobnicate;"))


@on_stand_in
def test_a_number_as_an_argument_and_a_kernels_fault(driver):
    gpu = runtime.find_device("")
    module, address = gpu.load(STORE), gpu.allocate(4)
    gpu.run(module, [Call("store", 1, 1, [Pointer(address, 4), -7])])
    assert gpu.read(address, 4).view(np.int32) == -7
    with pytest.raises(CheckError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        gpu.run(module, [Call("store", 1, 1, [Pointer(address + 2, 2), 0])])
    gpu.free(address)
    assert not driver.contexts.stack


# ---- accy.ops ----


@on_stand_in
def test_cuda_tensors_are_used_where_they_are(driver):
    driver.cards.insert(0, Card("Stand-in A100", 80))
    a, b = whole_numbers(BF16, 2, 64, 72), whole_numbers(BF16, 96, 72).T
    tensors = [CudaTensor(driver, each, 1, offset=32) for each in (a, b, np.zeros((2, 96, 64), np.float32).mT)]
    operator = ops.get_operators(args := ops.GemmArguments(*tensors))[0]
    assert operator.metadata.operator_name.startswith("hopper")
    tensors[0].streams.clear()
    operator.run(args)
    assert (tensors[2].fetched() == a.astype(np.float32) @ b.astype(np.float32)).all()
    assert not any(driver.calls[each] for each in ("cuMemAlloc", "cuMemcpyHtoD", "cuMemcpyDtoH")), driver.calls
    assert tensors[0].streams == [1] and driver.finished == driver.clock


@on_stand_in
def test_packed_weights_on_the_device_with_the_rest_on_the_host(driver):
    a, b, scale = whole_numbers(np.int8, 64, 128), whole_numbers(BF16, 128, 64), whole_numbers(BF16, 64, 2)
    weights, out = ops.PackedI4(CudaTensor(driver, accy.pack_i4(a))), np.zeros((64, 64), np.float32)
    ops.get_operators(args := ops.GemmArguments(weights, b, out, scale=scale))[0].run(args)
    assert (out == (a * np.repeat(scale.astype(np.float32), 64, 1)) @ b.astype(np.float32)).all()
    assert driver.calls["cuMemcpyHtoD"] == 2


@on_stand_in
def test_cuda_tensors_that_cannot_be_used(driver):
    driver.cards.append(Card("Another", 90))
    a = whole_numbers(BF16, 64, 64)
    good, out = CudaTensor(driver, a), CudaTensor(driver, a)
    for tensors, problem in [
        ((CudaTensor(driver, whole_numbers(BF16, 64, 128)[:, :64]), good, out), r"dense.*strides \(128, 1\)"),
        ((CudaTensor(driver, a, offset=8), good, out), "multiple of 16 bytes"),
        ((good, out, out), "out overlaps B"),
        ((good, CudaTensor(driver, a, 1), out), "different CUDA GPUs"),
    ]:
        with pytest.raises(ValueError, match=problem):
            ops.GemmArguments(*tensors)
    with pytest.raises(ValueError, match="emulator cannot reach"):
        ops.get_operators(args := ops.GemmArguments(good, good, out))[0].run(args, emulate=True)


def arrays_within(value):
    """The NumPy arrays that a debugger reaches from `value` through accy's own objects and through containers."""
    if isinstance(value, np.ndarray):
        return [value]
    is_ours = type(value).__module__.startswith("accy.runtime.ops")
    parts = value if isinstance(value, tuple | list) else vars(value).values() if is_ours else ()
    return [array for part in parts for array in arrays_within(part)]


@on_stand_in
def test_no_array_lies_over_a_cuda_tensor(driver):
    """Printing one, as `pytest -l` does with the locals of a traceback, would read the GPU's address on the host."""
    good, out = (CudaTensor(driver, whole_numbers(BF16, 64, 64)) for _ in range(2))
    with pytest.raises(ValueError, match="out overlaps B") as raised:
        ops.GemmArguments(good, out, out)
    values = [value for entry in raised.traceback for value in entry.locals.values()]
    assert not arrays_within([ops.GemmArguments(good, good, out).bind(), *values])
    assert f"address={out.address}" in str(raised.getrepr(showlocals=True))


@pytest.mark.parametrize(("gap", "overlaps"), [(0, False), (-16, True)])
@on_stand_in
def test_neighbouring_cuda_tensors(driver, gap, overlaps):
    first = CudaTensor(driver, whole_numbers(BF16, 64, 64))
    (second := copy.copy(first)).offset = first.memory.nbytes + gap
    for tensors in ((first, first, second), (second, second, first)):
        with pytest.raises(ValueError, match="out overlaps A") if overlaps else nullcontext():
            ops.GemmArguments(*tensors)


# ---- The benchmark ----


def small_benchmark(driver, *words):
    """The card has the name of a Vulkan device, so that both seem to be one GPU."""
    driver.cards[0].name = programs.matmul(1).compile("vulkan").device
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as out, redirect_stderr(out):
        for name, value in {"SIDE": 128, "WARM_UP_ROUNDS": 0, "ROUNDS": 1, "SWEPT": 2}.items():
            patch.setattr(bench, name, value)
        patch.setattr(bench, "other_programs", lambda: {"softmax": programs.softmax(32)})
        patch.setattr(products, "BURST", 2)
        patch.setitem(sys.modules, "torch", None)
        bench.main(words)
    return out.getvalue()


@on_stand_in
def test_the_benchmark(driver):
    text = small_benchmark(driver, "--sweep")
    assert "the peer is missing" in text and text.count("| right |") == 7 * 2 + 2 + 1, text
    assert "| 0.250 | 0.0 |  | 100% of our bf16; 90%, met |" in text and "| f32, 128^3 | vulkan |" in text, text


@on_stand_in
def test_the_benchmark_fails_on_a_kernel_that_writes_nothing(driver):
    driver.cards[0].emulator.run = lambda module, calls: None
    with pytest.raises(SystemExit, match="3"):
        small_benchmark(driver)


def test_the_benchmark_without_a_gpu():
    words, environment = [sys.executable, "-m", "bench.cuda"], ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "no usable CUDA GPU" in result.stderr and not result.stdout
