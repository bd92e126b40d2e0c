"""Trains and quantises the network of digits.tiny, and writes its weights and both sets of images (`make digits`).

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine
Learning Repository (CC BY 4.0), in the copy that scikit-learn ships.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
BRIGHTEST = 16


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        images, labels, test_size=450, random_state=0, stratify=labels
    )
    network = MLPClassifier((32,), alpha=0.01, max_iter=2000, random_state=0).fit(train / BRIGHTEST, train_labels)
    print(f"float accuracy on the held-out images: {network.score(test / BRIGHTEST, test_labels):.1%}")
    (w1, w2), (b1, b2) = network.coefs_, network.intercepts_

    # Each scale is the real value of one integer unit. The first layer has one for each channel.
    w1_scale = np.maximum(abs(w1).max(axis=0), 1e-3) / 127
    accumulator_scale = w1_scale / BRIGHTEST
    hidden_scale = np.maximum(train / BRIGHTEST @ w1 + b1, 0).max() / 127
    w2_scale = abs(w2).max() / 127
    np.savez_compressed(
        HERE / "digits_weights.npz",
        W1=np.rint(w1 / w1_scale).astype(np.int8),
        b1=np.rint(b1 / accumulator_scale).astype(np.int32),
        s1=(accumulator_scale / hidden_scale).astype(np.float32),
        W2=np.rint(w2 / w2_scale).astype(np.int8),
        b2=np.rint(b2 / (hidden_scale * w2_scale)).astype(np.int32),
    )
    np.savez_compressed(HERE / "digits_images.npz", X=test.astype(np.uint8), labels=test_labels.astype(np.uint8))
    np.savez_compressed(HERE / "digits_training.npz", X=train.astype(np.uint8), labels=train_labels.astype(np.uint8))


if __name__ == "__main__":
    main()
