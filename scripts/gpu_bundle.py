"""Gathers what scripts/gpu_check.py needs on a GPU machine that has no network: wheels, and the Vulkan loader.

The GPU machine is taken to be x86-64 Linux with Python, pip and NumPy. This one needs pip, apt and a network.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUNDLE = ROOT / ".tools/gpu-bundle"
WHEELS, LIBRARIES = "wheels", "lib"
TEST_PACKAGES = ["pytest", "pytest-xdist"]
# Only the cores and the pages need these.
UNUSED = ("pyverilator-mm", "plotly")
PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_24_x86_64", "manylinux2014_x86_64"]
# The loader, and libglvnd, without whose EGL NVIDIA's Vulkan driver does not start on a headless machine.
DEBIAN_PACKAGES = ["libvulkan1", "libglvnd0", "libegl1", "libglx0", "libgl1", "libopengl0", "libgles2"]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def requirements() -> list[str]:
    """The packages that the steps of gpu_check.py import."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    used = [each for each in project["dependencies"] if not each.startswith(UNUSED)]
    return [*used, *extras["cuda"], *extras["vulkan"], *TEST_PACKAGES]


def download_wheels(folder: Path, python: str, constraints: list[str]) -> None:
    target = ["--python-version", python, *(f"--platform={each}" for each in PLATFORMS)]
    subprocess.check_call(
        [*PIP, "download", "--only-binary=:all:", *target, "--dest", folder, *requirements(), *constraints]
    )
    # NumPy is the largest wheel by far, and comes with PyTorch.
    for wheel in folder.glob("numpy-*.whl"):
        wheel.unlink()


def download_libraries(folder: Path, scratch: Path) -> None:
    """Downloads the Vulkan loader's libraries. apt gets private lists, so this needs no root, and any architecture."""
    (scratch / "lists/partial").mkdir(parents=True)
    settings = {"APT::Architecture": "amd64", "APT::Architectures": "amd64"}
    settings |= {"Dir::State::Lists": f"{scratch}/lists", "Dir::Cache": f"{scratch}/lists"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.check_call([*apt, "update"])
    subprocess.check_call([*apt, "download", *DEBIAN_PACKAGES], cwd=scratch)
    for package in scratch.glob("*.deb"):
        subprocess.check_call(["dpkg-deb", "--extract", package, scratch / "unpacked"])
    folder.mkdir()
    # Each link bears the name that programs ask for. A plain file survives any way of copying the tree.
    for link in filter(Path.is_symlink, (scratch / "unpacked").rglob("lib*.so.*")):
        shutil.copyfile(link, folder / link.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version of Python (default: %(default)s)")
    parser.add_argument(
        "constraints", nargs="*", help="more requirements, such as 'cuda-bindings<13' for an old driver"
    )
    arguments = parser.parse_args()
    if not shutil.which("apt-get"):
        sys.exit("error: the Vulkan loader comes from apt, so run this on Debian or Ubuntu")
    with tempfile.TemporaryDirectory() as name:
        (gathered := Path(name, "bundle")).mkdir()
        try:
            download_wheels(gathered / WHEELS, arguments.python, arguments.constraints)
            download_libraries(gathered / LIBRARIES, Path(name))
        except subprocess.CalledProcessError as error:
            sys.exit(f"error: {Path(error.cmd[0]).name} failed while gathering, so {BUNDLE} is left as it was")
        shutil.rmtree(BUNDLE, ignore_errors=True)
        shutil.copytree(gathered, BUNDLE)
    size = sum(each.stat().st_size for each in BUNDLE.glob("*/*"))
    print(
        f"{BUNDLE.relative_to(ROOT)} has {size / 2**20:.0f} MiB; copy it with the tree, and run `make gpu-check` there"
    )


if __name__ == "__main__":
    main()
