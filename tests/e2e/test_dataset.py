"""Fashion-MNIST as a file an image, beside large files. WARMFS_TEST_BIG=true takes it all."""

import json
import os
import subprocess
import sys

import pytest

from data import assert_same_tree, empty_page_cache, file_sizes, write_pattern
from fashion import PACKAGE, SCRIPT, write_images
from harness import GIB, MIB, skip_unavailable
from killing import need_resend
from servers import wait_until

BIG = os.environ.get("WARMFS_TEST_BIG") == "true"
IMAGES_PER_PART = 60000 if BIG else 500
LARGE_SIZES = [2 * GIB + 1, 4 * GIB + 12345] if BIG else [40 * MIB + 1, 80 * MIB + 12345]
KILLS = 50

pytestmark = pytest.mark.time_limit(1800 if BIG else 300)


@pytest.fixture(scope="module")
def dataset(scratch):
    if not PACKAGE.exists():
        skip_unavailable("install Debian's dataset-fashion-mnist")
    root = scratch / "dataset"
    for part in ["train", "t10k"]:
        write_images(root, part, IMAGES_PER_PART)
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

    empty_page_cache(mount.path)
    assert_same_tree(mount.path, dataset)
    assert mount.fuse()["read_bytes"] - read_bytes >= size
    assert (served.downloads(), mount.worker()["origin_bytes"]) == (downloads, size)


def test_a_cache_of_a_tenth_of_the_data(mount_through, transport, served, dataset):
    size = size_of(dataset)
    mount = mount_through(transport, served, cache_size=str(size // 10))
    assert_same_tree(mount.path, dataset)
    empty_page_cache(mount.path)
    assert_same_tree(mount.path, dataset)
    worker = mount.worker()
    assert worker["used_bytes"] <= size // 10 and worker["evictions"] > 0
    assert mount.fuse()["read_errors"] == 0


def test_a_data_loader_gets_every_sample_right_through_fifty_kills(mount_through, new_origin,
                                                                   dataset):
    need_resend()
    origin = new_origin("s3")
    origin.upload(dataset / "train")
    mount = mount_through("embedded", origin)
    with subprocess.Popen([sys.executable, "-B", SCRIPT, mount.path], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as job:
        for _ in range(KILLS):
            wait_until(lambda: job.poll() is not None or mount.fuse()["reads"] > 0, "a read", 120)
            assert job.poll() is None
            mount.crash()
        epochs = [json.loads(line) for line in job.communicate()[0].splitlines()]
    assert job.returncode == 0 and len(epochs) >= 2
    assert all(epoch == {"right": IMAGES_PER_PART, "wrong": 0} for epoch in epochs)
    assert mount.log().count("was killed by SIGKILL") == KILLS
