"""The rows that the benchmarks write: real ones where given, and simulated ones otherwise."""

import gzip
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 - the real frame is compressed with bitshuffle
import numpy as np

FRAME_SHAPE = (512, 1024)


def frames(path: Path | None) -> np.ndarray:
    """Eight different frames of 2 MiB."""
    if path is None:
        return np.random.default_rng(0).poisson(30, (8, *FRAME_SHAPE)).astype("u4")
    with h5py.File(path) as file:
        whole = file["entry/data/data"][0]
    height, width = FRAME_SHAPE
    return np.stack([whole[y * height :, x * width :][:height, :width] for y in range(4) for x in range(2)])


def images(path: Path | None) -> np.ndarray:
    """10,000 images of 28 x 28 bytes."""
    if path is None:
        return np.random.default_rng(0).integers(0, 256, (10_000, 28, 28), "u1")
    return np.frombuffer(gzip.decompress(path.read_bytes()), "u1", offset=16).reshape(-1, 28, 28)[:10_000].copy()
