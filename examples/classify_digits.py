"""`make demo`: classifies 450 handwritten digits on the systolic core's RTL."""

import sys
from pathlib import Path

import numpy as np

import accy

HERE = Path(__file__).parent
SHADES = " .:*#"
SHOWN = 8


def main() -> None:
    with np.load(HERE / "digits_images.npz") as held_out:
        images, labels = held_out["X"], held_out["labels"]
    program = accy.load(HERE / "digits.tiny")
    compiled = program.compile("tpu", opt=2)
    predicted = compiled.estimate()["predicted_cycles"][0]
    result = compiled.measure({"X": images})
    scores, report = result.outputs["scores"], result.report
    identical = np.array_equal(scores, program.run({"X": images}, target="ref")["scores"])
    answers = scores.argmax(axis=1)

    for row in images[:SHOWN].reshape(SHOWN, 8, 8).transpose(1, 0, 2):
        print("  ".join("".join(SHADES[pixel // 4] for pixel in line) for line in row))
    print("  ".join(f"{answer:^8}" for answer in answers[:SHOWN]), end="\n\n")
    print(f"device       {compiled.executable.device}, -O2")
    print(
        f"accuracy     {np.mean(answers == labels):.1%} ({np.sum(answers == labels)} of {len(labels)} held-out digits)"
    )
    print(f"outputs      {'bit-identical to ref' if identical else 'DIFFERENT from ref'}")
    print(f"cycles       {report['cycles']:,} measured, {predicted:,} predicted")
    print(f"utilisation  {report['utilization']:.1%} ({report['macs']:,} multiply-adds)")
    if not identical or predicted != report["cycles"]:
        sys.exit("error: the RTL does not agree with the compiler")


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted")
