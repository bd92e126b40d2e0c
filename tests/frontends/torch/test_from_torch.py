"""`accy.from_torch`. An export takes most of a second, so each model here serves several checks."""

import copy
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import accy
from accy.dialects import tiny
from accy.dialects.locations import statement_of
from accy.passes.tiny.recognise import recognise
from accy.support.nesting import leaves
from tests.helpers import ENVIRONMENT, ROOT
from tests.project.test_docs import blocks_of


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_agrees(outputs, module, *args, **kwargs):
    with torch.no_grad():
        expected = leaves(module(*copy.deepcopy(args), **copy.deepcopy(kwargs)), torch.is_tensor)
    for ours, (_, theirs) in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=1e-5, strict=True)


def product_names(program):
    return [statement_of(op) for op in program.module.ops if isinstance(op, tiny.Product | tiny.Attention)]


class Cache:
    """Like those of transformers, it is no pytree, and the model appends to it."""

    def __init__(self, keys, values):
        self.keys, self.values = keys, values


@dataclass
class Step:
    logits: torch.Tensor
    cache: Cache


class Block(nn.Module):
    """Grouped-query attention, with an RMS norm and a GELU that are spelled out as in Llama and GPT-2."""

    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.norm = nn.Linear(16, 32), nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x, mask, cache):
        normal = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q, k, v = self.qkv(normal).unflatten(-1, (8, 4)).transpose(1, 2).split([4, 2, 2], 1)
        cache.keys, cache.values = torch.cat([cache.keys, k], 2), torch.cat([cache.values, v], 2)
        heads = functional.scaled_dot_product_attention(q, cache.keys, cache.values, mask, enable_gqa=True)
        y = self.out(heads.transpose(1, 2).flatten(2))
        return self.norm(x + 0.5 * y * (1 + torch.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * torch.pow(y, 3.0)))))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks, self.head = nn.Embedding(20, 16), nn.ModuleList([Block()]), nn.Linear(16, 20)
        self.head.weight = self.embed.weight

    def forward(self, tokens, cache, *, temperature=1.0, **extras):
        x = self.blocks[0](self.embed(tokens), extras["mask"][:, None, None].bool(), cache)
        return Step(functional.gelu(self.head(x)) / temperature, cache)


def decoder_inputs(mask=(0, 1, 1, 1, 1)):
    cache = Cache(torch.randn(1, 2, 3, 4), torch.randn(1, 2, 3, 4))
    return {"mask": torch.tensor([mask]), "temperature": 2.0, "cache": cache, "tokens": torch.randint(20, (1, 2))}


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    module, example = Decoder().eval(), decoder_inputs()
    program = accy.from_torch(module, kwargs=example)
    assert example["cache"].keys.shape == (1, 2, 3, 4)
    return module, program


def test_ports_are_named_by_their_paths_in_the_order_of_forward(decoder):
    assert list(decoder[1].parameters) == ["tokens", "cache.keys", "cache.values", "mask"]
    assert list(decoder[1].outputs) == ["logits", "cache.keys", "cache.values"]


def test_other_inputs_than_the_example_are_given_as_forward_takes_them(decoder):
    (module, program), inputs = decoder, decoder_inputs(mask=(1, 0, 0, 1, 0))
    tokens, cache, mask = inputs["tokens"], inputs["cache"], inputs["mask"]
    assert_agrees(program.run(inputs, "ref"), module, **inputs)
    assert_agrees(program.run([tokens, cache, mask], "ref"), module, **inputs)
    assert_agrees(program.run([tokens, cache.keys, cache.values, mask], "ref"), module, **inputs)
    assert_agrees(program(tokens, cache, mask=mask), module, **inputs)
    assert_agrees(program(**inputs), module, **inputs)


def test_a_scalar_argument_cannot_change_even_in_an_artifact(decoder, tmp_path):
    decoder[1].compile("ref").save(tmp_path / "decoder.accy")
    for program in (decoder[1], accy.load(tmp_path / "decoder.accy")):
        with pytest.raises(accy.Error, match=r"'temperature' cannot change: .* the value 2\.0"):
            program.run(decoder_inputs() | {"temperature": 1.0}, "ref")
        with pytest.raises(accy.Error, match="'temperature' cannot change"):
            program(**decoder_inputs() | {"temperature": 1.0})


def test_a_token_outside_the_embedding_is_refused(decoder):
    with pytest.raises(accy.Error, match="input 'tokens'"):
        decoder[1].run(decoder_inputs() | {"tokens": torch.tensor([[0, 20]])}, "ref")


def test_layers_are_named_after_their_modules(decoder):
    qkv, attention, out, head = product_names(decoder[1])
    assert (qkv, out, head) == ("blocks.0.qkv", "blocks.0.out", "head")
    assert attention.startswith("blocks.0.")


def test_the_composites_are_recognised_and_no_bit_changes(decoder):
    recognise(module := decoder[1].lower(), tiny.COMPOSITES)
    counts = Counter(map(type, module.ops))
    assert [counts[kind] for kind in (tiny.Attention, tiny.LayerNorm, tiny.Gelu)] == [1, 2, 2]
    assert not counts.keys() & {tiny.Softmax, tiny.Exp, tiny.Sqrt, tiny.Tanh, tiny.Erf}
    inputs = decoder_inputs()
    np.testing.assert_equal(accy.Program(decoder[1].source, module).run(inputs, "ref"), decoder[1].run(inputs, "ref"))


def test_the_quantiser_takes_the_names_of_modules(decoder):
    program, inputs = decoder[1], decoder_inputs()
    small = program.quantize(keep_float="blocks.0.out")
    in_floats = [op for op in small.module.ops if isinstance(op, tiny.Product) and op.spec.dtype.is_float]
    assert "blocks.0.out" in map(statement_of, in_floats)
    ours, exact = (each.run(inputs, "ref")["logits"] for each in (small, program))
    assert 0 < abs(ours - exact).max() < 0.03 * abs(exact).max()


class Convolutional(nn.Sequential):
    def forward(self, x):
        return super().forward(x)


def test_the_readmes_three_lines_run_a_model_on_the_rtl():
    (text,) = (block.text for block in blocks_of((ROOT / "README.md").read_text()) if block.language == "py")
    model = Convolutional(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)).eval()
    samples, (*statements, last) = torch.rand(8, 1, 2, 4, 4), text.splitlines()
    exec("\n".join(statements), names := {"accy": accy, "model": model, "example": samples[0], "samples": samples})
    exact = model(samples[0]).detach().numpy()
    assert abs(eval(last, names)["output"] - exact).max() < 0.03 * abs(exact).max()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.seen, self.scale = nn.BatchNorm1d(3), nn.Dropout(), [], torch.ones(3)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x, y):
        self.steps += 1
        self.seen.append(x)
        self.last = self.drop(self.norm(x.relu_())) * self.scale + self.steps
        return self.last - y, y, None, y


def test_the_model_is_left_as_it_was_and_the_program_is_independent_of_it(capsys):
    module, x = Stateful(), torch.randn(2, 3)
    module.drop.eval()
    before, original, seen = copy.deepcopy(module), x.clone(), module.seen
    program = accy.from_torch(module, (x, x))
    assert capsys.readouterr() == (
        "",
        "note: Stateful is in training mode, and is imported in evaluation mode\n"
        "note: Stateful writes to 'steps', but each run of the program starts from its present value\n",
    )
    assert [each.training for each in module.modules()] == [True, True, False]
    assert vars(module).keys() == vars(before).keys() and module.seen is seen and not seen
    torch.testing.assert_close((module.state_dict(), x), (before.state_dict(), original), rtol=0, atol=0)

    for tensor in (*module.state_dict().values(), module.scale):
        tensor.zero_()
    outputs = program(x, y := torch.randn(2, 3))
    assert list(outputs) == ["output.0", "output.1", "output.3"]
    assert_agrees(outputs, before.eval(), x, y)


def test_a_module_that_fails_to_export_is_left_as_it_was():
    class Counting(nn.Module):
        def forward(self, x):
            return x * self.count.add_(1)

    module = Counting()
    module.count = torch.zeros(())
    with pytest.raises(accy.Error, match=r"(?s)PyTorch cannot export Counting.* Constant count is mutated"):
        accy.from_torch(module, torch.ones(2))
    assert module.training and module.count == 0


def test_an_lstm_with_its_state():
    module, x, state = nn.LSTM(3, 4).eval(), torch.randn(5, 2, 3), (torch.randn(1, 2, 4), torch.randn(1, 2, 4))
    program = accy.from_torch(module, (x, state))
    assert list(program.parameters) == ["input", "hx.0", "hx.1"]
    assert_agrees(program(x, state), module, x, state)


class Scaled(nn.Linear):
    def forward(self, batch, scale):
        return {"y": super().forward(batch["x"]) * scale}


def test_an_exported_program_runs_on_the_sizes_that_it_was_exported_for():
    module, sizes = Scaled(3, 2), ({"x": {0: torch.export.Dim("rows", max=8)}}, None)
    program = accy.from_torch(torch.export.export(module, ({"x": torch.ones(4, 3)}, 3), dynamic_shapes=sizes))
    assert repr(program) == "<Program (batch.x: f32[4, 3]) -> (y: f32[4, 2])>"
    before = copy.deepcopy(module)
    nn.init.zeros_(module.weight)
    for rows in (1, 8):
        batch = {"x": torch.randn(rows, 3)}
        assert_agrees(program.run({"batch": batch, "scale": 3}, "ref"), before, batch, 3)
    with pytest.raises(accy.Error, match="has the size 9 on axis 0, but the export holds only for sizes from 1 to 8"):
        program.run({"batch.x": torch.ones(9, 3)}, "ref")
    with pytest.raises(accy.Error, match="'scale' cannot change"):
        program.run({"batch": batch, "scale": 4}, "ref")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64])
def test_any_program_takes_tensors(dtype):
    doubled = accy.program(x=accy.f32(2, 3))(lambda x: x * 2)
    x = torch.arange(6).reshape(3, 2).to(dtype).requires_grad_(dtype.is_floating_point).T
    for given in (x, list(x)):
        assert doubled(given).tolist() == [[0, 4, 8], [2, 6, 10]]


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Selecting(nn.Module):
    def forward(self, x):
        return x.nonzero()


class Decomposing(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x)


@pytest.mark.parametrize(
    ("inner", "message", "line", "remark"),
    [
        (Branching(), "PyTorch cannot export the Branching '1' of Sequential", "return x if", "torch.where"),
        (Decomposing(), "PyTorch cannot export the Decomposing '1' of Sequential", "svdvals", "_linalg_svd"),
        (nn.Linear(4, 2), "PyTorch cannot export the Linear '1' of Sequential", "from_torch", "[2, 3] X [4, 2]"),
        (Selecting(), "NonZero in the Selecting '1' is not a supported operator", "nonzero", ""),
    ],
    ids=["branch", "no translation", "wrong shape", "unsupported operator"],
)
def test_one_error_names_the_module_and_quotes_the_users_line(inner, message, line, remark, capfd):
    with pytest.raises(accy.Error) as caught:
        accy.from_torch(nn.Sequential(nn.Identity(), inner).eval(), torch.ones(2, 3))
    first, quoted, _, *notes = str(caught.value).splitlines()
    assert first.startswith(__file__) and first.endswith(f"error: {message}") and line in quoted
    assert [remark in each for each in notes] == [True] * bool(remark)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.relu, torch.ones(2)), "takes an eager nn.Module or an ExportedProgram, not this builtin_function"),
        ((nn.ReLU(),), r"the example does not fit ReLU.forward\(input\): missing a required argument"),
        ((nn.ReLU(), (), [torch.ones(2)]), "kwargs is a mapping"),
        ((nn.Identity(), "text"), "Identity.forward returns no tensor"),
        ((nn.Identity(), ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}},)), "both be named 'input.a.b'"),
        ((nn.PReLU(device="meta"), torch.ones(2, device="meta")), "'weight' of PReLU is on the meta device"),
    ],
)
def test_a_bad_call(arguments, message):
    with pytest.raises(accy.Error, match=message):
        accy.from_torch(*arguments)


def test_without_pytorch_the_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import accy; accy.from_torch(None)"
    done = subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, capture_output=True, text=True)
    assert "from_torch needs the package torch" in done.stderr and "accy[torch]" in done.stderr


def test_a_query_that_sees_no_key_gives_zeros():
    class Attends(nn.Module):
        def forward(self, x, mask):
            additive = torch.where(mask, 0, -torch.inf)
            return [functional.scaled_dot_product_attention(x, x, x, each) for each in (mask, additive)]

    x, mask = torch.randn(1, 2, 3, 4), torch.ones(3, 3, dtype=torch.bool).tril(-1)
    assert_agrees(accy.from_torch(Attends().eval(), (x, mask))(x, mask), Attends(), x, mask)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout()], ids=lambda each: type(each).__name__)
def test_a_program_that_was_exported_for_training_is_refused(layer):
    with pytest.raises(accy.Error, match=f"the {type(layer).__name__} '0' was exported in training mode"):
        accy.from_torch(torch.export.export(nn.Sequential(layer), (torch.randn(8, 4),)))
