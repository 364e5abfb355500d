"""Grows a set of images over two sittings, and draws it. Reads MNIST's idx format, gzipped or not.

python examples/digits.py train-images-idx3-ubyte.gz digits.h5 digits.png
"""

import gzip
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
from matplotlib.figure import Figure

import h5fast

source, path, picture = map(Path, sys.argv[1:])
with (gzip.open if source.suffix == ".gz" else open)(source, "rb") as idx:
    magic, count, height, width = struct.unpack(">4I", idx.read(16))
    if magic != 0x803 or count < 19:
        sys.exit(f"{source} is not an idx file of 19 or more images")

    with h5py.File(path, "w") as file:
        file["size"] = np.array([height, width])
        images = h5fast.create_dataset(file, "images", (height, width), "u1", max_rows=100)
        for _ in range(15):
            images.append(idx.read(height * width))  # raw bytes are a row

    with h5py.File(path, "a") as file:
        h5fast.Dataset(file["images"]).extend(idx.read(4 * height * width))

with h5py.File(path) as file:
    stored = file["images"][()]
figure = Figure(figsize=(10, 2.6), layout="constrained")
for i, image in enumerate(stored, 1):
    axes = figure.add_subplot(2, 10, i, title=str(i), xticks=[], yticks=[])
    axes.imshow(image, cmap="gray_r")
figure.savefig(picture)
print(f"{len(stored)} images in {path}, drawn in {picture}")
