"""Checks PTX with NVIDIA's assembler, ptxas, and lists the instructions that the compiler can emit."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path

from accy.backends.cuda.ptx import arithmetic, hopper
from accy.dialects.hopper.designs import WARPGROUP
from accy.support.diagnostics import CheckError, ToolError

# ptxas gives these warnings if it serialises `wgmma`, waits for one or ignores `setmaxnreg`, and still exits with 0.
SLOW_CODE = re.compile(r"^.*\(C75\d\d\).*$", re.MULTILINE)

# The opcode prefixes of the instructions that the compiler can emit.
INSTRUCTIONS = sorted(
    {
        *arithmetic.INTEGER_OPCODES.values(),
        *arithmetic.FLOAT_OPCODES.values(),
        *arithmetic.PREDICATE_OPCODES.values(),
        *filter(None, arithmetic.CONVERSIONS.values()),
        *(f"setp.{test}" for test in arithmetic.COMPARISONS.values()),
        *(each for table in (hopper.FENCES, hopper.COMMIT_GROUPS, hopper.WAIT_GROUPS) for each in table.values()),
        *("selp", "copysign", "bfe", "prmt", "dp4a", "mul.hi", "cvt.rni.s32", "bar.sync", "bra"),
        *(f"{access}.{kind}" for access in ("ld.global.nc", "st.global") for kind in ("u8", "b16", "b32", "v4")),
        *(f"{access}.shared.{kind}" for access in ("ld", "st") for kind in ("u8", "b32")),
        *("cp.async.bulk.tensor", "mbarrier.arrive.shared::cta", "mbarrier.arrive.shared::cluster", "setmaxnreg"),
        *(f"wgmma.mma_async.sync.aligned.m64n{columns}" for columns in (64, 128)),
        *(f"{name}.rn.{dtype}x2" for name in ("sub", "mul") for dtype in ("f16", "bf16")),
    }
)


def emitted(ptx: str) -> Counter[str]:
    opcodes = Counter(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.:]*)", ptx, re.MULTILINE))
    return Counter({name: sum(n for full, n in opcodes.items() if full.startswith(name)) for name in INSTRUCTIONS})


@cache
def _ptxas() -> str:
    packaged = Path(sysconfig.get_path("platlib"), "nvidia/cu13/bin")
    if found := shutil.which("ptxas") or shutil.which("ptxas", path=packaged):
        return found
    raise ToolError("fuzzing cuda needs ptxas", notes=["pip install --no-deps nvidia-cuda-nvcc has it"])


@lru_cache(maxsize=256)
def assemble(ptx: str, architecture: str = "") -> str:
    """Runs ptxas, by default for the module's own target, and returns its report of the kernels' resources."""
    architecture = architecture or ptx.partition(".target ")[2].partition("\n")[0]
    with tempfile.TemporaryDirectory(prefix="accy-") as folder:
        Path(folder, "module.ptx").write_text(ptx)
        command = [_ptxas(), "--verbose", f"--gpu-name={architecture}", "module.ptx"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise CheckError(f"bad PTX: {done.stdout.strip()}")
    if warning := SLOW_CODE.search(done.stdout):
        raise CheckError(f"slow PTX: {warning[0]}")
    for entry in ptx.split(".entry ")[1:]:
        _check_budget(entry, done.stdout)
    return done.stdout


def _check_budget(entry: str, report: str) -> None:
    """Checks the register budgets: `setmaxnreg.inc` waits for ever for registers that the block did not start with."""
    if budgets := dict(re.findall(r"setmaxnreg\.(\w+)\S* (\d+)", entry)):
        warpgroups = int(re.findall(r"\.maxntid (\d+)", entry)[0]) // WARPGROUP
        given = int(re.findall(r"Used (\d+) registers", report.partition(f"'{entry.partition('(')[0]}'")[2])[0])
        if int(budgets.get("dec", given)) + int(budgets.get("inc", given)) * (warpgroups - 1) > given * warpgroups:
            raise CheckError(f"bad PTX: a kernel starts with {given} registers a thread, too few for {budgets}")


def spilled_bytes(ptx: str) -> int:
    counts = re.findall(r"(\d+) bytes spill", assemble(ptx))
    if not counts:
        raise CheckError("bad PTX: the assembler's report names no kernel")
    return sum(map(int, counts))
