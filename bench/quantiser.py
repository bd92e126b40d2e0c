"""Prints the tables of docs/QUANTISATION.md: how close published models stay to float once accy has quantised them."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import torch

import accy
from accy.support.dtypes import Array
from bench import models
from bench.resnet import METER
from bench.tables import table, verdict
from examples import resnet_model
from examples.resnet_model import DEVIATION, MEAN, PHOTOGRAPHS, photograph

SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
SENTENCE_TOKENS, PASSAGE_TOKENS, IMAGE_SIZE = 32, 250, 224
# Four topics of Python's language reference that are mostly prose, as its standard library ships them.
PASSAGES = "objects", "execmodel", "exceptions", "customization"
Row = list[str]


def cosines(found: Iterable[Array], exact: Iterable[Array]) -> Array:
    a, b = (np.array([each.ravel() for each in side], np.float64) for side in (found, exact))
    return np.asarray((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def at_least(model: str, figure: str, measured: float, goal: float, digits: int = 5) -> Row:
    return [model, figure, f"{measured:.{digits}f}", f"at least {goal:.{digits}f}, {verdict(measured >= goal)}"]


def first_outputs(call: models.Call, inputs: Iterable[Mapping[str, torch.Tensor]]) -> Iterator[tuple[Array, Array]]:
    """For each input, the first output of the program that is quantised with no calibration, and PyTorch's."""
    compiled = call.program().quantize().compile("ref")
    for arguments in inputs:
        with torch.no_grad():
            exact = call.module(**{**call.arguments, **arguments})[0].numpy()
        yield next(iter(compiled.run({name: each.numpy() for name, each in arguments.items()}).values())), exact


def minilm() -> Iterator[Row]:
    call, tokenizer = models.encoder(models.MINILM, 1, SENTENCE_TOKENS), models.tokenizer(models.MINILM)
    inputs = [
        tokenizer(each, padding="max_length", max_length=SENTENCE_TOKENS, return_tensors="pt") for each in SENTENCES
    ]
    masks = [each["attention_mask"][0].numpy() == 1 for each in inputs]
    pairs = zip(first_outputs(call, inputs), masks, strict=True)
    found = cosines(*zip(*([side[0, mask].mean(0) for side in pair] for pair, mask in pairs), strict=True))
    yield at_least("MiniLM-L6", f"Mean cosine of {len(found)} sentences' embeddings", found.mean(), 0.999)
    yield at_least("MiniLM-L6", "Least cosine", found.min(), 0.995)


def smollm2() -> Iterator[Row]:
    call, tokenizer = models.decoder(models.SMOLLM2, PASSAGE_TOKENS, cached=0), models.tokenizer(models.SMOLLM2)
    passages = [tokenizer(" ".join(topics[name].split()), return_tensors="pt").input_ids for name in PASSAGES]
    inputs = ({"input_ids": ids[:, :PASSAGE_TOKENS]} for ids in passages)
    agreements, losses = [], []
    for (found, exact), ids in zip(first_outputs(call, inputs), passages, strict=True):
        agreements.append(found.argmax(-1) == exact.argmax(-1))
        following = ids[0, 1 : PASSAGE_TOKENS + 1]
        ours, theirs = (torch.nn.functional.cross_entropy(torch.tensor(each[0]), following) for each in (found, exact))
        losses.append(float(ours - theirs))
    name, ratio = "SmolLM2-135M-Instruct", float(np.exp(np.mean(losses)))
    yield at_least(name, f"Same next token, of {np.size(agreements):,}", float(np.mean(agreements)), 0.93, 3)
    yield [name, "Perplexity over the float model's", f"{ratio:.4f}", f"at most 1.02, {verdict(ratio <= 1.02)}"]


def vit() -> Iterator[Row]:
    mean, deviation = (np.array(each, np.float32)[:, None, None] for each in (MEAN, DEVIATION))
    # ViT takes pixels from -1 to 1.
    images = ((photograph(name, IMAGE_SIZE) * deviation + mean) * 2 - 1 for name in PHOTOGRAPHS)
    inputs = ({"pixel_values": torch.from_numpy(image)} for image in images)
    found = cosines(*zip(*first_outputs(models.vit(), inputs), strict=True))
    yield at_least("ViT-B/16", f"Least cosine of the logits, on {len(found)} photographs", found.min(), 0.999)


def resnet() -> Iterator[Row]:
    """Both quantisers calibrate on the photographs. Their mirror images are data that neither has seen."""
    images = np.array([photograph(name, IMAGE_SIZE) for name in PHOTOGRAPHS])
    with tempfile.TemporaryDirectory() as folder:
        path, peer = Path(folder, "float.onnx"), resnet_model.resnet(18, IMAGE_SIZE)
        onnx.save(resnet_model.Network(resnet_model.trained_weights(18)).model(IMAGE_SIZE), path)
        small = accy.load(path).quantize({"input": images}, verbose=False)
        sessions = [onnxruntime.InferenceSession(each, providers=["CPUExecutionProvider"]) for each in (path, peer)]
    for title, data in (("calibration photographs", images), ("their mirror images", images[..., ::-1].copy())):
        exact, theirs = ([session.run(None, {"input": image})[0] for image in data] for session in sessions)
        ours, goal = (cosines(each, exact).mean() for each in ([small(image) for image in data], theirs))
        row = at_least("ResNet-18", f"Mean cosine of the logits, on {title}", ours, goal)
        yield [*row[:-1], f"onnxruntime's: {row[-1]}"]
    cycles, limit = (each.compile("tpu").estimate()["predicted_cycles"][0] for each in (small, accy.load(peer)))
    goal = f"at most 1% over the {limit:,} of onnxruntime's, {verdict(cycles <= 1.01 * limit)}"
    yield ["ResNet-18", "Cycles on `tpu`", f"{cycles:,}", goal]


def memory() -> Iterator[Row]:
    """Each model is imported and quantised in a process of its own, whose peak includes PyTorch and its copy."""
    for name in ("minilm", "vit", "smollm2"):
        command = [sys.executable, "-c", METER, sys.executable, "-m", "bench.quantiser", "--only-quantise", name]
        weights, _, peak = map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split())
        limit = 4 * weights + 500e6
        figure = f"Peak memory to import and quantise {weights / 1e6:,.0f} MB of weights"
        yield [name, figure, f"{peak / 1e6:,.0f} MB", f"at most {limit / 1e6:,.0f} MB, {verdict(peak <= limit)}"]


FIGURES: dict[str, Callable[[], Iterator[Row]]] = {
    each.__name__: each for each in (minilm, smollm2, vit, resnet, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="|".join(FIGURES), help="by default, all")
    parser.add_argument("--only-quantise", choices=models.MODELS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_quantise:
        call = models.MODELS[options.only_quantise]()
        call.program().quantize()
        print(sum(each.nbytes for each in call.module.parameters()))
        return
    if unknown := set(options.figures) - FIGURES.keys():
        parser.error(f"there are no figures named {', '.join(unknown)}")
    rows: list[Row] = []

    def measured() -> Iterator[Row]:
        for name in options.figures or FIGURES:
            for row in FIGURES[name]():
                rows.append(row)
                yield row

    table("Quantised to int8, on ref", ["Model", "Figure", "Measured", "Goal"], measured())
    if any(row[-1].endswith(verdict(False)) for row in rows):
        sys.exit("error: a figure is missed")


if __name__ == "__main__":
    main()
