"""A simulated robot's episodes: a stream for each, with nested observations, and a verdict after it.

python examples/episodes.py robot.h5
"""

import sys
from dataclasses import dataclass

import h5py
import numpy as np

import h5fast


@dataclass
class Step:
    obs: dict[str, np.ndarray]
    action: np.ndarray
    reward: float


def step(joints: np.ndarray) -> Step:
    """Move the joints halfway to zero."""
    image = np.full((48, 64, 3), 255 * np.abs(joints).max(), "u1")
    return Step({"image": image, "joints": joints}, action=-joints / 2, reward=-float(np.abs(joints).sum()))


dice = np.random.default_rng(0)
columns = h5fast.Column.like(step(np.zeros(7)), compression="gzip")  # obs/image, obs/joints, action and reward
with h5fast.Recorder(sys.argv[1]) as run:
    for n in range(5):
        joints = dice.uniform(-1, 1, 7)
        with run.add(f"episode_{n}", columns) as episode:
            for _ in range(4 + 2 * n):
                row = step(joints)
                episode.append(row)
                joints = joints + row.action
        with run.edit() as file:
            file[f"episode_{n}"].attrs["success"] = np.abs(joints).max() < 0.01

with h5py.File(sys.argv[1]) as file:
    for name, group in file.items():
        print(name, group["obs/image"].shape, "success" if group.attrs["success"] else "failure")
