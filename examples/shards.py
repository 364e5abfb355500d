"""Caffe shards from a pair of gzipped idx files, such as those of Fashion-MNIST.

python examples/shards.py t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz mydata/test.txt
"""

import gzip
import sys

import numpy as np

import h5fast

with gzip.open(sys.argv[1]) as image_file, gzip.open(sys.argv[2]) as label_file:
    images = np.frombuffer(image_file.read(), "u1", offset=16).reshape(-1, 28, 28)
    labels = np.frombuffer(label_file.read(), "u1", offset=8)

columns = {"data": h5fast.Column((1, 28, 28), "f4", compression="gzip"), "label": h5fast.Column((), "f4")}
with h5fast.caffe.ShardWriter(sys.argv[3], columns, rows_per_file=3000) as shards:
    for image, label in zip(images, labels, strict=True):
        shards.append(data=image / 255, label=label)
