"""The installed command, on processes of its own and on a cluster."""

import subprocess
from pathlib import Path

import numpy as np

from tests.fuzz.test_command import cluster, wait_until  # noqa: F401
from tests.helpers import BIN, ENVIRONMENT
from tests.tools.sweep.test_command import LAYER

POINTS = 30


def started(cache, *flags):
    """With no Verilator on its path."""
    command = [BIN / "accy-sweep", "p.tiny", "--hw", "latency=" + ",".join(map(str, range(1, POINTS + 1))), *flags]
    environment = ENVIRONMENT | {"PATH": str(BIN), "ACCY_CACHE": str(Path(cache).resolve())}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_kill_two_sweeps_at_once_and_a_cluster_all_give_one_table(cluster):  # noqa: F811
    np.save("w.npy", np.ones((24, 40), np.int8))
    Path("p.tiny").write_text(LAYER)
    with started("cache", "--jobs", "1") as killed:
        wait_until(lambda: any(Path("cache").glob("sweeps/*/[!.]*")) or killed.poll() is not None)
        killed.kill()
    both = [started("cache", "--jobs", jobs, "--csv", "out.csv") for jobs in "12"]
    (table, notes), (again, _) = (each.communicate() for each in both)
    assert [each.returncode for each in both] == [0, 0] and "kept from an earlier run" in notes
    assert table == again and len(table.splitlines()) == len(Path("out.csv").read_text().splitlines()) == POINTS + 1

    # The worker is in another folder, where p.tiny and w.npy are not.
    client, worker = cluster
    worker("elsewhere")
    assert started("empty", "--cluster", client.scheduler.address).communicate()[0] == table
