"""Fashion-MNIST as a file an image, beside large files. WARMFS_TEST_BIG=true takes it all."""

import gzip
import os
from pathlib import Path

import pytest

from data import assert_same_tree, drop_page_cache, file_sizes, write_pattern
from harness import GIB, MIB, skip_unavailable

PACKAGE = Path("/usr/share/datasets/fashion-mnist")
IMAGE_BYTES = 28 * 28
BIG = os.environ.get("WARMFS_TEST_BIG") == "true"
IMAGES_PER_PART = 60000 if BIG else 1500
LARGE_SIZES = [2 * GIB + 1, 4 * GIB + 12345] if BIG else [40 * MIB + 1, 80 * MIB + 12345]

pytestmark = pytest.mark.time_limit(1800 if BIG else 300)


@pytest.fixture(scope="module")
def dataset(scratch):
    if not PACKAGE.exists():
        skip_unavailable("install Debian's dataset-fashion-mnist")
    root = scratch / "dataset"
    for part in ["train", "t10k"]:
        images = gzip.decompress((PACKAGE / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((PACKAGE / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for number, label in enumerate(labels[:IMAGES_PER_PART]):
            path = root / part / str(label) / f"{number}.pgm"
            path.parent.mkdir(parents=True, exist_ok=True)
            start = number * IMAGE_BYTES
            path.write_bytes(b"P5 28 28 255\n" + images[start:start + IMAGE_BYTES])
    for size in LARGE_SIZES:
        write_pattern(root / "shards" / f"{size}.bin", size, size)
    return root


@pytest.fixture(scope="module", params=["s3", "html"])
def served(request, new_origin, dataset):
    origin = new_origin(request.param)
    origin.upload(dataset)
    return origin


def size_of(folder):
    return sum(file_sizes(folder).values())


def test_the_second_pass_takes_nothing_from_the_origin(mount_through, transport, served, dataset):
    size = size_of(dataset)
    mount = mount_through(transport, served, cache_size=str(size * 5 // 4))
    before = served.downloads()
    assert_same_tree(mount.path, dataset)
    downloads, read_bytes = served.downloads(), mount.fuse()["read_bytes"]
    assert downloads > before

    drop_page_cache(mount.path)
    assert_same_tree(mount.path, dataset)
    assert mount.fuse()["read_bytes"] - read_bytes >= size
    assert (served.downloads(), mount.worker()["origin_bytes"]) == (downloads, size)


def test_a_cache_of_a_tenth_of_the_data(mount_through, transport, served, dataset):
    size = size_of(dataset)
    mount = mount_through(transport, served, cache_size=str(size // 10))
    assert_same_tree(mount.path, dataset)
    drop_page_cache(mount.path)
    assert_same_tree(mount.path, dataset)
    worker = mount.worker()
    assert worker["used_bytes"] <= size // 10 and worker["evictions"] > 0
    assert mount.fuse()["read_errors"] == 0
