"""Proves the properties in hw/formal by temporal induction, with yosys-smtbmc and Yices.

A proof covers the assertions of its own module and of every module inside it. Each is then run on RTL with a mistake
planted, where the assertion that the mistake breaks has to fail by itself.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from accy.backends.tpu.core import PACKAGES
from accy.backends.verilator.models import HW

# The induction's length, and the cycles from reset in which a planted mistake has to show.
INDUCTION_STEPS, MUTANT_STEPS = 5, 14


class Mutation(NamedTuple):
    file: str
    # `right` appears in the file exactly once.
    right: str
    wrong: str
    # The label of the assertion that has to fail.
    breaks: str


PROOFS = {
    "fifo_proof": [
        Mutation("common/fifo_pointers.sv", "index_t'(tail_o + 1'b1) == head_o", "tail_o == head_o", "flags_are_exact"),
        Mutation("common/fifo.sv", "data_o <= entries_q[head]", "data_o <= entries_q[tail]", "pops_in_order"),
    ],
    "queue_proof": [
        Mutation("tpu/tpu_queue.sv", " && blocked == 0;", " && blocked[2:0] == 0;", "starts_when_met"),
        Mutation("tpu/tpu_queue.sv", "(!has_waits_q || start_o)", "(!has_waits_q || go_q)", "waits_are_counted"),
    ],
    "port_proof": [
        Mutation("common/port_channel.sv", "if (valid_i && !held_q) request_q", "if (valid_i) request_q", "read_holds"),
        Mutation("common/device_shell.sv", "&& writes_idle && (!running_o", "&& (!running_o", "no_write_after_done"),
        Mutation("common/device_shell.sv", "running_o && write_valid_i", "busy_o && write_valid_i", "stops_issuing"),
    ],
    "transfer_proof": [
        Mutation("tpu/tpu_beat_splitter.sv", ">= memory_bytes_i", "> memory_bytes_i", "inside_window"),
    ],
}


def _model(top: str, folder: Path, mutation: Mutation | None = None) -> Path:
    """Writes the SMT-LIB model of a proof, from a copy of the RTL that has `mutation`."""
    shutil.copytree(HW, folder, dirs_exist_ok=True)
    others = []
    if mutation:
        text = (path := folder / mutation.file).read_text()
        if text.count(mutation.right) != 1:
            sys.exit(f"error: {mutation.file} does not have `{mutation.right}` exactly once")
        path.write_text(text.replace(mutation.right, mutation.wrong))
        others = [f"chformal -assert -remove c:* c:*{mutation.breaks} %d"]
    read = f"read_slang --top {top} -y common -y tpu -y formal {' '.join(PACKAGES)} formal/{top}.sv"
    steps = read, f"prep -flatten -top {top}", *others, "async2sync", "dffunmap", "write_smt2 model.smt2"
    subprocess.run(["yosys", "-q", "-p", "; ".join(steps)], cwd=folder, check=True)
    return folder / "model.smt2"


def _failures(model: Path, *options: str) -> list[str]:
    """The assertions that fail in a run of yosys-smtbmc."""
    # pip puts Yices beside this Python.
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    command = ["yosys-smtbmc", "-s", "yices", "--noprogress", *options, str(model)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    failed = re.findall(r"Assert failed in \S+ (.*)", run.stdout)
    if run.returncode and not failed:
        sys.exit(f"error: yosys-smtbmc did not finish:\n{run.stdout}{run.stderr}")
    return failed


def prove(top: str) -> None:
    with tempfile.TemporaryDirectory(prefix="accy-") as scratch:
        model, steps = _model(top, Path(scratch)), ("-t", str(INDUCTION_STEPS))
        # --presat fails if the assumptions contradict each other, when anything could be proved.
        for part, option in (("from reset", "--presat"), ("by induction", "-i")):
            if failed := _failures(model, option, *steps):
                sys.exit(f"error: {top} fails {part}: {', '.join(failed)}")
        print(f"{top}: proved", flush=True)
        for mutation in PROOFS[top]:
            failed = _failures(_model(top, Path(scratch), mutation), "-t", str(MUTANT_STEPS))
            if not failed:
                sys.exit(f"error: {mutation.breaks} does not see `{mutation.wrong}` in {mutation.file}")
            print(f"  with `{mutation.wrong}`, {failed[0]} fails", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or PROOFS:
        prove(name)
