"""Records a simulated training set, and loads it in shuffled batches on worker processes.

python examples/training_set.py train.h5
"""

import multiprocessing
import sys

import numpy as np

import h5fast
from h5fast import Column


def start_worker(shared: h5fast.Rows) -> None:
    global rows
    rows = shared


def load(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    batch = rows[numbers]
    return batch["image"] / np.float32(255), batch["label"]


if __name__ == "__main__":
    dice = np.random.default_rng(0)
    with h5fast.Recorder(sys.argv[1], {"train": {"image": Column((28, 28), "u1"), "label": Column((), "u1")}}) as run:
        for label in dice.integers(0, 10, 5000):
            image = dice.integers(0, 100, (28, 28), "u1")
            image[label] += 150  # the label is the number of the bright line
            run["train"].append(image=image, label=label)

    with h5fast.read(sys.argv[1], "train") as rows, multiprocessing.Pool(2, start_worker, [rows]) as workers:
        for epoch in range(2):
            batches = np.split(dice.permutation(len(rows)), range(256, len(rows), 256))
            right = 0
            for images, labels in workers.imap(load, batches):
                right += np.count_nonzero(images.sum(axis=2).argmax(axis=1) == labels)
            print(f"epoch {epoch}: {right} of {len(rows)} right, in {len(batches)} batches")
