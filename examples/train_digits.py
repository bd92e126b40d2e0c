"""`make train`: trains a digits classifier from random weights, with every step on a core's RTL."""

import argparse
import time
from pathlib import Path

import numpy as np

import accy
from accy import Tensor

HERE = Path(__file__).parent
PIXELS, HIDDEN, CLASSES, BRIGHTEST = 64, 32, 10, 16
BATCH, LEARNING_RATE = 32, 0.25
WEIGHTS = {
    "w1": accy.f32(PIXELS, HIDDEN),
    "b1": accy.f32(HIDDEN),
    "w2": accy.f32(HIDDEN, CLASSES),
    "b2": accy.f32(CLASSES),
}


@accy.program(image=accy.u8(PIXELS), **WEIGHTS)
def scores(image: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return accy.relu(image / BRIGHTEST @ w1 + b1) @ w2 + b2


@accy.program(images=accy.u8(BATCH, PIXELS), labels=accy.u8(BATCH), **WEIGHTS)
def loss(images: Tensor, labels: Tensor, **weights: Tensor) -> Tensor:
    probabilities = accy.softmax(scores.vmap(BATCH, {"image": 0})(images, **weights))
    return -accy.log((probabilities * (labels[:, None] == np.arange(CLASSES))).sum(-1)).mean()


@accy.program(**loss.parameters)
def step(images: Tensor, labels: Tensor, **weights: Tensor) -> dict[str, Tensor]:
    found = loss.value_and_grad(list(WEIGHTS))(images, labels, **weights)
    return {"loss": found["out"]} | {name: weights[name] - LEARNING_RATE * found[name] for name in WEIGHTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--target", choices=("gpu", "tpu"), default="gpu")
    options, started = parser.parse_args(), time.monotonic()
    training, held_out = (dict(np.load(HERE / f"digits_{name}.npz")) for name in ("training", "images"))
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(spec.shape) / spec.shape[0] ** 0.5 for name, spec in WEIGHTS.items()}

    compiled, cycles = step.compile(options.target), 0
    for epoch in range(1, options.epochs + 1):
        order, losses = random.permutation(len(training["X"])), []
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            result = compiled.measure({"images": training["X"][batch], "labels": training["labels"][batch], **weights})
            losses.append(result.outputs.pop("loss"))
            weights, cycles = result.outputs, cycles + result.report["cycles"]
        print(f"epoch {epoch}: mean loss {np.mean(losses):.3f}", flush=True)

    classifier = scores.vmap(len(held_out["X"]), {"image": 0})
    answers = classifier.run({"image": held_out["X"], **weights}, options.target)["out"].argmax(-1)
    print(f"held-out accuracy {np.mean(answers == held_out['labels']):.1%}")
    print(f"{cycles:,} cycles of training, in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
