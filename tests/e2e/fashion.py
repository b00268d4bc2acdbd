"""Fashion-MNIST as a file an image.

As a program, it is a job that goes through the folder of training images that it is given, for two
epochs and then until its standard input ends. It prints a line for each epoch.
"""

import gzip
import json
import os
import select
import sys
from functools import cache
from pathlib import Path

SCRIPT = __file__
PACKAGE = Path("/usr/share/datasets/fashion-mnist")
HEADER = b"P5 28 28 255\n"
IMAGE_BYTES = 28 * 28


@cache
def read_part(part):
    """The images' bytes, and their labels."""
    return (gzip.decompress((PACKAGE / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:],
            gzip.decompress((PACKAGE / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:])


def write_images(root, part, count):
    images, labels = read_part(part)
    for number, label in enumerate(labels[:count]):
        path = root / part / str(label) / f"{number}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(HEADER + images[number * IMAGE_BYTES:(number + 1) * IMAGE_BYTES])


class Samples:
    """Each read goes to the mount, since it leaves nothing in the page cache."""

    def __init__(self, folder):
        self.paths = sorted(folder.glob("*/*.pgm"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        with open(path, "rb") as file:
            data = file.read()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return int(path.stem), int(path.parent.name), data


def run_epochs(folder):
    from torch.utils.data import DataLoader

    images, labels = read_part("train")
    epoch = 0
    while epoch < 2 or not select.select([sys.stdin], [], [], 0)[0]:
        right, wrong = set(), 0
        for batch in DataLoader(Samples(folder), batch_size=64, shuffle=True, num_workers=4,
                                multiprocessing_context="fork"):
            for number, label, data in zip(batch[0].tolist(), batch[1].tolist(), batch[2]):
                image = images[number * IMAGE_BYTES:(number + 1) * IMAGE_BYTES]
                if (label, data) == (labels[number], HEADER + image) and number not in right:
                    right.add(number)
                else:
                    wrong += 1
        print(json.dumps({"right": len(right), "wrong": wrong}), flush=True)
        epoch += 1


if __name__ == "__main__":
    run_epochs(Path(sys.argv[1]))
