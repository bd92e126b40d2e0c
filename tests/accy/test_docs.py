"""The manual's programs, commands and links work."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import ENVIRONMENT, ROOT, agrees_with_ref, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    ]
    assert found
    return found


@pytest.mark.parametrize("text", blocks("tiny"))
def test_tiny(text):
    agrees_with_ref(program(text), target="gpu")


@pytest.mark.parametrize("text", blocks("mlir"))
def test_ir(text):
    agrees_with_ref(program(text, "page.mlir"))


@pytest.mark.parametrize("text", blocks("simt"))
def test_listing(text):
    x = np.arange(1000) % 201 - 100
    assert (program(text, "page.simt").run({"x": x})["y"] == x * x).all()


@pytest.mark.parametrize("page", dict.fromkeys(block.id for block in blocks("python")))
def test_python(page, tmp_path):
    """A page's snippets build on each other."""
    (script := tmp_path / "page.py").write_text(
        "\n".join(each.values[0] for each in blocks("python") if each.id == page)
    )
    subprocess.run([sys.executable, script], cwd=ROOT, check=True)


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands(text):
    for line in text.splitlines():
        if line.startswith("make "):
            assert f"\n{line.split()[1]}:" in (ROOT / "Makefile").read_text()
        elif line.startswith("accy-"):
            subprocess.run(line, shell=True, cwd=ROOT, env=ENVIRONMENT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target).read_text()
        anchors = [
            re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text.lower(), re.M)
        ]
        assert not heading or heading in anchors
