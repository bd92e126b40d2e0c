"""The manual's programs, commands, edits and links work.

A page's blocks run in order, in a scratch folder with a copy of examples/. What a block does depends on its language:

- Any block whose first line is a comment with only a file's name, as in `# layer.tiny`, is saved under that name.
  If there is such a file already, the two must agree but for comments.
- `console`: a line that starts with `$ ` is a command, and the lines below it are all that it prints, on either
  stream. A line `...` stands for any lines, or none. A command must fail just if those lines have `error:`.
- `sh`: commands whose output is not shown. Those of accy must succeed.
- `diff`: edits, each under a line `--- PATH`. The kept and removed lines of an edit must occur once in that file.
  A section with edits runs by itself, in a copy of the sources.
- `python` with no name: a page's snippets build on each other, and run last.
- `py`: a fragment that needs values from its reader. A test of its own supplies them.

Of a `make` command, only the target is checked.
"""

import html
import re
import shutil
import subprocess
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from tests.frontends.tflite.models import classifier
from tests.helpers import ENVIRONMENT, ROOT, SMALL, agrees_with_ref, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = ("accy", "backends", "dialects", "fuzz", "hw", "passes", "tests")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
# Whether these appear depends on the machine's speed and on its cache.
PROGRESS = re.compile(r"^.*: (\d+%, )?\d+ s\n", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        return (named := re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.text)) and named[1]


def blocks_of(text):
    return [Block(*found) for found in FENCED.findall(text)]


def edits_sources(text):
    return any(block.language == "diff" for block in blocks_of(text))


def programs(language):
    """Those beside edits need the edits, and their sections run them."""
    found = [
        pytest.param(block.text, id=name)
        for name, text in parts()
        for block in blocks_of(text)
        if block.language == language and not edits_sources(text)
    ]
    assert found
    return found


def parts():
    for page in PAGES:
        sections = re.split(r"^## ", page.read_text(), flags=re.MULTILINE)
        yield page.name, "".join(each for each in sections if not edits_sources(each))
        yield from ((f"{page.name}: {each.splitlines()[0]}", each) for each in sections if edits_sources(each))


@pytest.mark.parametrize("text", programs("tiny"))
def test_tiny(text):
    # It may load files that lie beside the examples.
    agrees_with_ref(program(text, str(ROOT / "examples/page.tiny")), target="gpu")


@pytest.mark.parametrize("text", programs("mlir"))
def test_ir(text):
    agrees_with_ref(program(text, "page.mlir"))


@pytest.mark.parametrize("text", programs("simt"))
def test_listing(text):
    x = np.arange(1000) % 201 - 100
    assert (program(text, "page.simt").run({"x": x})["y"] == x * x).all()


@pytest.mark.parametrize(("name", "text"), [pytest.param(*part, id=part[0]) for part in parts() if blocks_of(part[1])])
def test_page(name, text, tmp_path):
    for folder in ("examples", *(SOURCES if edits_sources(text) else ())):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    if name == "ONNX.md":
        add_stand_in_models(tmp_path)
    if name == "TFLITE.md":
        classifier().saved(tmp_path)
    follow(text, tmp_path)


def follow(text, folder):
    snippets = []
    for block in blocks_of(text):
        if block.file:
            save(block.text, folder / block.file)
        elif block.language == "python":
            snippets.append(block.text)
        elif block.language == "diff":
            apply_edits(block.text, folder)
        elif block.language == "console":
            for command, shown in headed("$ ", block.text):
                run(command, folder, shown)
        elif block.language == "sh":
            for command in re.findall(r"^(?:accy-|make ).*", block.text, re.MULTILINE):
                run(command, folder)
    if snippets:
        (folder / "page.py").write_text("\n".join(snippets))
        run("python page.py", folder)
    check_quotations(text, folder)


def headed(mark, text):
    """Each line that starts with `mark`, and the lines below it."""
    before, *pieces = re.split(rf"^{re.escape(mark)}(.*)\n", text, flags=re.MULTILINE)
    assert not before, f"this block must start with '{mark}':\n{text}"
    return list(pairwise(pieces))[::2]


def save(text, path):
    def code(text):
        return [line for line in text.splitlines() if line and not line.startswith("#")]

    if path.exists():
        assert code(text) == code(path.read_text())
    else:
        path.write_text(text)


def apply_edits(diff, folder):
    for name, lines in headed("--- ", diff):
        old, new = (
            "".join(f"\n{line[1:]}" for line in lines.splitlines() if not line.startswith(other)) + "\n"
            for other in "+-"
        )
        source = "\n" + (folder / name).read_text()
        assert source.count(old) == 1, f"{name} must have these lines once:{old}"
        (folder / name).write_text(source.replace(old, new)[1:])


def run(command, folder, shown=None):
    if command.startswith("make "):
        assert f"\n{command.split()[1]}:" in (ROOT / "Makefile").read_text()
        return
    # Waveforms need a model of their own. This one is built for the tests of waveforms anyway.
    command = command.replace(" --wave ", f" --hw {' '.join(f'{key}={value}' for key, value in SMALL.items())} --wave ")
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=ENVIRONMENT | {"PYTHONPATH": str(folder), "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    printed = PROGRESS.sub("", done.stdout)
    assert bool(done.returncode) == ("error:" in (shown or "")), f"$ {command}\n{printed}"
    assert shown is None or matches(shown, printed), f"$ {command}\n{printed}\nbut the page has:\n{shown}"


def matches(shown, printed):
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(line.rstrip()) + " *\n" for line in shown.splitlines())
    return re.fullmatch(pattern, printed) is not None


def check_quotations(text, folder):
    """On a page that writes reports, each line `> ...` is from one of them."""
    reports = [re.sub(r"(?s)<(script|style).*?</\1>|<.*?>", " ", path.read_text()) for path in folder.glob("*.html")]
    words = " ".join(html.unescape(" ".join(reports)).split())
    for quotation in re.findall(r"^> (?:- )?(.+)", FENCED.sub("", text), re.MULTILINE) if reports else ():
        assert quotation in words


def add_stand_in_models(folder):
    """Small ones, with the names of the inputs and the dimensions that the page's commands give."""
    for file, name, nodes in [
        ("model.onnx", "images:0", "y = Softmax(x)"),
        ("resnet18.onnx", "input", "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"),
    ]:
        head = '<ir_version: 10, opset_import: ["" : 21]> model (float[batch, 3] x) => (float[batch, 3] y)'
        model = onnx.parser.parse_model(f"{head} <float s = {{0.5}}> {{ {nodes} }}")
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        onnx.save(model, folder / file)
    np.save(folder / "cat.npy", np.ones((1, 3), np.float32))


@pytest.mark.parametrize(
    "page",
    [
        "```console\n$ echo 12\n1\n```\n",
        "```console\n$ echo 1\n```\n",
        "```console\n$ seq 3\n...\n2\n```\n",
        "```console\n$ false\n```\n",
        "```console\necho 1\n```\n",
        "```sh\nmake nothing\n```\n",
        "```tiny\n# p.tiny\noutput a\n```\n```tiny\n# p.tiny\noutput b\n```\n",
        "```tiny\n# p.tiny\noutput a\n```\n```diff\n--- p.tiny\n-output b\n```\n",
        "```console\n$ echo '<b>12</b> cycles' > r.html\n```\n> 13 cycles\n",
    ],
)
def test_a_stale_page_fails(page, tmp_path):
    with pytest.raises(AssertionError):
        follow(page, tmp_path)


def test_the_tutorials_figures_are_those_that_it_shows():
    text = (ROOT / "docs/TUTORIAL.md").read_text()
    figure, checked = r"\d[\d,.]*\d%?", re.compile(rf"{FENCED.pattern}|^> [^\n]*", FENCED.flags)
    shown = "\n".join(found[0] for found in checked.finditer(text))
    assert set(re.findall(rf"(?<![\w-]){figure}", checked.sub("", text))) <= set(re.findall(figure, shown))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
