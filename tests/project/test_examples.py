import re
import subprocess
import sys

import pytest

import accy
from tests.helpers import ENVIRONMENT, ROOT, agrees_with_ref

EXAMPLES = sorted((ROOT / "examples").glob("*.tiny"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_and_so_do_the_commands_in_its_comments(path):
    for target in ("tpu", "gpu", "vulkan", "cuda"):
        agrees_with_ref(accy.load(path), target=target)
    commands = re.findall(r"^#   (accy-.*)", path.read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        subprocess.run(command.split(), cwd=ROOT, env=ENVIRONMENT, check=True, capture_output=True)


def test_the_demo_prints_what_the_readme_shows():
    demo = [sys.executable, ROOT / "examples/classify_digits.py"]
    printed = subprocess.run(demo, check=True, capture_output=True, text=True).stdout
    assert float(re.search(r"accuracy +([\d.]+)%", printed)[1]) >= 96
    assert printed.count("bit-identical to ref") == 2 and re.search(r"cycles +(\S+ +\S+)\npredicted +\1\n", printed)
    assert printed.split("\n\n")[-1] in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("options", ["", "--target tpu --epochs 6"])
def test_training_on_the_rtl_learns_the_digits(options):
    training = [sys.executable, ROOT / "examples/train_digits.py", *options.split()]
    printed = subprocess.run(training, check=True, capture_output=True, text=True).stdout
    assert float(re.search(r"accuracy ([\d.]+)%", printed)[1]) >= 90
