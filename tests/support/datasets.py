"""Small real datasets, in each of the forms that the bundled programs read."""

import gzip
import io
import struct
from functools import cache

import numpy as np
from PIL import Image

FASHION_CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]


@cache
def read_fashion_mnist(folder, split):
    """Return the images and labels of "train" or "t10k", without the readers under test."""
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28),
        np.frombuffer(labels, np.uint8, offset=8),
    )


def write_fashion_subset(source, target, train=1024, test=256):
    """Write the first images of each split as gzipped IDX files, and return their folder."""
    target.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", train), ("t10k", test)):
        images, labels = read_fashion_mnist(source, split)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = gzip.compress(idx(array[:count]), compresslevel=1)
            (target / f"{split}-{name}-ubyte.gz").write_bytes(content)
    return target


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def csv(images):
    return "".join(",".join(map(str, image.ravel())) + "\n" for image in images).encode()


def picture(array, format="PNG", **options):
    stream = io.BytesIO()
    Image.fromarray(array).save(stream, format, **options)
    return stream.getvalue()
