"""`make demo`: classifies 450 handwritten digits that the network has not seen, on the RTL of both cores."""

import sys
from pathlib import Path

import numpy as np

import accy

HERE = Path(__file__).parent
SHADES = " .:*#"
SHOWN = 8
CORES = {"tpu": "16x16 systolic array", "gpu": "16 warps of 16 lanes"}


def main() -> None:
    with np.load(HERE / "digits_images.npz") as held_out:
        images, labels = held_out["X"], held_out["labels"]
    program = accy.load(HERE / "digits.tiny")
    expected = program.run({"X": images}, target="ref")["scores"]
    columns, agreed = [("", "accuracy", "outputs", "cycles", "predicted", "utilisation")], True
    for target, title in CORES.items():
        compiled = program.compile(target, opt=2)
        predicted = compiled.estimate()["predicted_cycles"][0]
        result = compiled.measure({"X": images})
        scores, report = result.outputs["scores"], result.report
        answers, identical = scores.argmax(axis=1), np.array_equal(scores, expected)
        agreed &= identical and predicted == report["cycles"]
        columns.append(
            (
                f"{target}: {title}",
                f"{np.mean(answers == labels):.1%} ({np.sum(answers == labels)} of {len(labels)} digits)",
                "bit-identical to ref" if identical else "DIFFERENT from ref",
                f"{report['cycles']:,}",
                f"{predicted:,}",
                f"{report['utilization']:.1%}",
            )
        )

    for row in images[:SHOWN].reshape(SHOWN, 8, 8).transpose(1, 0, 2):
        print("  ".join("".join(SHADES[pixel // 4] for pixel in line) for line in row))
    print("  ".join(f"{answer:^8}" for answer in answers[:SHOWN]), end="\n\n")
    for name, *facts in zip(*columns, strict=True):
        print(f"{name:13}{''.join(f'{fact:30}' for fact in facts)}".rstrip())
    if not agreed:
        sys.exit("error: the RTL does not agree with the compiler")


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted")
