"""What the fuzzer needs to know of each target. To fuzz a new one, add it to TARGETS."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from accy.backends import cuda
from accy.backends.base import DEFAULT_BASE, Backend, Core, Host, Options, Result
from accy.backends.cuda.executable import CudaExecutable
from accy.backends.gpu.executable import GpuExecutable
from accy.backends.tpu.executable import TpuExecutable
from accy.backends.vulkan.executable import VulkanExecutable
from accy.dialects.hopper.designs import HOPPER, MIN_SM
from accy.dialects.kernel.launch import Launch
from accy.dialects.simt import isa as simt_isa
from accy.dialects.simt import ops as simt
from accy.dialects.spirv import isa as spirv
from accy.dialects.tpu import isa as tpu_isa
from accy.dialects.tpu import ops as tpu
from accy.dialects.tpu.hardware import FPGA
from accy.fuzz import ptx
from accy.fuzz.races import check_races
from accy.fuzz.spirv import validate
from accy.fuzz.writers import check_writers
from accy.runtime.driver import find_backend
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array

# With this set, cuda runs on the machine's GPU, and drivers take the place of spirv-val and ptxas.
ON_A_GPU = bool(os.environ.get("ACCY_CHECK_GPU"))


class Run(NamedTuple):
    target: str = "tpu"
    opt: int = 2
    hw: Mapping[str, int] | None = None
    # Decides what memories and registers hold at the start, in which cycles the port stalls, and the
    # order of the emulator's events.
    seed: int = 0
    stall_percent: int = 0
    # Whether to print and parse the IR after each pass.
    round_trip: bool = False
    schedule: Mapping[str, int | str] | None = None
    # Whether the artifact goes through a file.
    saved: bool = False
    # Whether data decides some addresses, and so the SIMT core's cycles. `check` sets it.
    gathers: bool = False
    # On a core: where the program's memory is, and whether it has run there before, with no reset since. That run is
    # aborted after this share of its cycles.
    base: int = DEFAULT_BASE
    earlier_share: float | None = None

    @property
    def options(self) -> Options:
        return Options(self.opt, self.hw or {}, self.schedule or {})

    @property
    def emulated(self) -> bool:
        return self.target == "cuda" and not ON_A_GPU

    @property
    def backend(self) -> Backend:
        return cuda.CudaBackend(emulate=True, seed=self.seed) if self.emulated else find_backend(self.target)

    def __str__(self) -> str:
        words = [f"--target {self.target}", *["--emulate"] * self.emulated, *[f"-O{self.opt}"] * (self.target != "ref")]
        for flag, settings in (("--hw", self.hw), ("--schedule", self.schedule)):
            words += [flag, *(f"{key}={value}" for key, value in settings.items())] if settings else []
        return " ".join(words)


class Subnormals(Enum):
    KEPT = auto()
    # Flushed, and nothing else about floats is relaxed.
    FLUSHED = auto()
    # A Vulkan device may flush them, whatever it reports, so it is probed.
    PROBED = auto()


class Target(NamedTuple):
    # Each set of parameters costs a Verilator build, so the tests share these.
    hardware: Sequence[Mapping[str, int]]
    # Runs an executable, and checks everything but its outputs.
    run: Callable[[Any, Mapping[str, Array], Run], Result]
    # The instructions that the compiler can emit, and how often an executable runs each (on vulkan and cuda, contains
    # it).
    instructions: Sequence[str]
    executed: Callable[[Any], Counter[str]]
    # The schedules to choose from at -O2.
    schedules: Sequence[Mapping[str, int | str]] = ({},)
    subnormals: Subnormals = Subnormals.KEPT
    # Whether a gather's indices decide some cycles, of which the prediction then has only bounds.
    gathers_vary_cycles: bool = False

    def schedules_for(self, hw: Mapping[str, int]) -> Sequence[Mapping[str, int | str]]:
        """The schedules that suit the hardware. Of cuda's architectures, only Hopper takes any keys."""
        return self.schedules if hw.get("sm", HOPPER) == HOPPER else ({},)


def _lowered(executable: Core | VulkanExecutable) -> ModuleOp:
    assert executable.image.module is not None
    return executable.image.module


def _run_on_rtl(
    executable: Core,
    inputs: Mapping[str, Array],
    run: Run,
    writable: Iterator[slice],
    counts: Sequence[str] = (),
) -> Result:
    memory = executable.memory_image(inputs, background=run.seed)
    before = memory.copy()
    estimate = executable.estimate()
    earlier = None if run.earlier_share is None else int(run.earlier_share * estimate["predicted_cycles"][1])
    result = executable.run_image(memory, Host(run.stall_percent, run.seed, run.base, earlier_cycles=earlier))
    for region in writable:
        before[region] = memory[region]
    if (strays := (memory != before).nonzero()[0]).size:
        raise CheckError(f"stray write: byte {strays[0]} is in no buffer that the program stores to")
    report = result.report
    if sum(report["cycles_by_cause"].values()) != report["cycles"]:
        raise CheckError(f"wrong count: the causes {report['cycles_by_cause']} do not add up to {report['cycles']}")
    # No data decides a compiled program's path, so without a gather both bounds must be the measurement itself.
    for key in ("cycles", *counts):
        measured, bounds = cast(int, report.get(key)), cast(list[int], estimate.get(f"predicted_{key}"))
        holds = bounds[0] <= measured <= bounds[1] if key == "cycles" and run.gathers else bounds == [measured] * 2
        if not holds and not (key == "cycles" and run.stall_percent):
            raise CheckError(f"wrong count: measured {measured} {key}, but predicted {bounds}")
    if not (run.stall_percent or run.gathers) and report["layers"] != estimate["layers"]:
        raise CheckError(f"wrong count: measured {report['layers']}, but predicted {estimate['layers']}")
    return result


# ---- tpu ----

TPU_MODES = {
    "load": ("indexed", "signed"),
    "matrix": ("accumulate", "transposed", "masked_lanes", "bounded", "depthwise"),
    "vector": ("cross_lane", "masked_lanes", "bounded", "delay", "pause", "from_zero", "fold"),
}
READ_MODES = ("splat", "held", "alone")
VECTOR_SETTINGS = {"reduction": tpu_isa.Reduction, "output_element": tpu_isa.Element, "lookup": tpu_isa.Lookup}


def _run_on_tpu(executable: TpuExecutable, inputs: Mapping[str, Array], run: Run) -> Result:
    stored = (tpu.buffer_of(op.operands[0]).record for op in _lowered(executable).walk() if isinstance(op, tpu.Store))
    return _run_on_rtl(
        executable, inputs, run, (slice(each.address, (each.address or 0) + each.bytes) for each in stored)
    )


def _tpu_executed(executable: TpuExecutable) -> Counter[str]:
    stream, counts = executable.stream, Counter[str]()
    for word, times in Counter(stream.path()).items():
        instruction = stream.instructions[word].instruction
        name = instruction.opcode.name.lower()
        details = [mode for mode in TPU_MODES.get(name, ()) if getattr(instruction, mode)]
        if isinstance(instruction, tpu_isa.Vector):
            details += [f"{field}={getattr(instruction, field).name.lower()}" for field in VECTOR_SETTINGS]
            for number, read in instruction.reads.items():
                details += [f"source{number}", *(mode for mode in READ_MODES if getattr(read, mode))]
        counts.update(dict.fromkeys([name, *(f"{name} {detail}" for detail in details)], times))
    return counts


TPU_INSTRUCTIONS = [
    *(opcode.name.lower() for opcode in tpu_isa.Opcode),
    *(f"{name} {mode}" for name, modes in TPU_MODES.items() for mode in modes),
    *(f"vector {detail}" for detail in (*READ_MODES, *(f"source{each}" for each in range(tpu_isa.VECTOR_SOURCES)))),
    *(f"vector {field}={each.name.lower()}" for field, kind in VECTOR_SETTINGS.items() for each in kind),
]

# ---- gpu ----

# No source program compiles to these. tests/hw runs them in kernels of its own.
BY_HAND_ONLY = ("lds.16", "sts.16", "fence", "if.ne", "else", "while.ne")


def _run_on_gpu(executable: GpuExecutable, inputs: Mapping[str, Array], run: Run) -> Result:
    for launch in executable.launches:
        for instruction in launch.code:
            if instruction.written in (5, 6, 7):
                raise CheckError(f"index register written: {instruction.opcode.mnemonic} writes r{instruction.d}")
    stored = (op.address_range for op in _lowered(executable).ops if isinstance(op, simt.Output | simt.Scratch))
    result = _run_on_rtl(executable, inputs, run, stored, ("instructions", "global_loads", "global_stores"))
    for launch in executable.launches:
        check_races(launch, executable.hardware)
    return result


def _gpu_executed(executable: GpuExecutable) -> Counter[str]:
    counts = Counter[str]()
    for launch, prediction in zip(executable.launches, executable.predictions, strict=True):
        for instruction, threads in zip(launch.code, prediction.runs, strict=True):
            counts[instruction.opcode.mnemonic] += threads
    return counts


# ---- vulkan ----

# Only a hand-written kernel has a bool for a constant.
SPIRV_INSTRUCTIONS = [op.name for op in spirv.Op if op not in (spirv.Op.ConstantTrue, spirv.Op.ConstantFalse)]


def _run_on_vulkan(executable: VulkanExecutable, inputs: Mapping[str, Array], run: Run) -> Result:
    for code in () if ON_A_GPU else executable.image.code:
        validate(code)
    for launch in _lowered(executable).ops:
        if isinstance(launch, Launch):
            check_writers(launch)
    executable.scramble(run.seed)
    return executable.run(inputs)


def _spirv_emitted(executable: VulkanExecutable) -> Counter[str]:
    return Counter(op.name for code in executable.image.code for op, _ in spirv.decode(code))


# ---- cuda ----


def _run_on_cuda(executable: CudaExecutable, inputs: Mapping[str, Array], run: Run) -> Result:
    if run.emulated:
        ptx.assemble(executable.image.code[0].decode())
    executable.scramble(run.seed)
    return executable.run(inputs)


TARGETS = {
    "tpu": Target(
        # Every size of array and vector unit, the smallest banks and odd ones, and buses narrow and wide.
        [
            {},
            {"array": 4, "scratchpad_kib": 4, "accumulator_kib": 1, "bus_bytes": 64, "latency": 3},
            {"array": 8, "scratchpad_kib": 19, "accumulator_kib": 3, "bus_bytes": 4, "latency": 1}
            | {"vector_cycles": 2, "vector_ports": 2},
            {"array": 32, "scratchpad_kib": 16, "accumulator_kib": 2, "bus_bytes": 32, "latency": 200},
            FPGA.settings,
        ],
        _run_on_tpu,
        TPU_INSTRUCTIONS,
        _tpu_executed,
        subnormals=Subnormals.FLUSHED,
    ),
    "gpu": Target(
        # Every count of lanes, the fewest registers, a count of warps that is no power of two, and a single warp.
        [
            {},
            {"lanes": 4, "warps": 3, "registers": 12, "shared_kib": 1, "bus_bytes": 32, "latency": 3},
            {"lanes": 8, "warps": 32, "registers": 16, "shared_kib": 5, "bus_bytes": 4, "latency": 1},
            {"lanes": 32, "warps": 1, "registers": 64, "shared_kib": 64, "bus_bytes": 64, "latency": 200},
        ],
        _run_on_gpu,
        [opcode.mnemonic for opcode in simt_isa.Opcode if opcode.mnemonic not in BY_HAND_ONLY],
        _gpu_executed,
        gathers_vary_cycles=True,
    ),
    "vulkan": Target(
        [{}, {"threads": 32, "shared_kib": 1}, {"threads": 128}, {"threads": 512, "shared_kib": 3}],
        _run_on_vulkan,
        SPIRV_INSTRUCTIONS,
        _spirv_emitted,
        subnormals=Subnormals.PROBED,
        schedules=[
            *[{"kind": "cpu"}, {"kind": "gpu"}] * 2,
            {"kind": "gpu", "tile_m": 6, "thread_m": 2, "tile_n": 15, "thread_n": 3, "tile_k": 5},
        ],
    ),
    "cuda": Target(
        [{}, {"sm": HOPPER}, {}, {"sm": MIN_SM}],
        _run_on_cuda,
        ptx.INSTRUCTIONS,
        lambda executable: ptx.emitted(executable.image.code[0].decode()),
        # A key sends even the smallest product to the tensor cores, and tf32 lets them take any floats.
        schedules=[
            {},
            {"precision": "tf32", "tile_m": 64, "tile_n": 64, "swizzle": 32, "stages": 2},
            {"precision": "tf32", "tile_m": 128, "tile_n": 64, "swizzle": 64, "stages": 3, "cluster_n": 2},
            {"precision": "tf32", "tile_m": 64, "tile_n": 128, "cluster_m": 2, "cluster_n": 2},
        ],
    ),
}
