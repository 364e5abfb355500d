"""Follows examples/beamline.py from another terminal, and draws its rocking curve as it comes.

python examples/viewer.py scan.nxs
"""

import sys

import h5fast

for rows in h5fast.follow(sys.argv[1], "entry/instrument/detector", timeout=60):
    for angle, frame in zip(rows["polar_angle"], rows["data"], strict=True):
        print(f"{angle:7.3f} {frame.sum():9,} {'#' * int(frame.sum() // 8000)}")
