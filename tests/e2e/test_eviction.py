"""The policies through a real mount. tests/client/traces.c has the many cases."""

import os
import random

import pytest

from data import fill, in_parallel, pattern
from harness import BLOCK, MIB


def epoch(mount, files, seed, threads):
    """Returns the hit rate."""
    def read(name):
        with open(mount / name, "rb", buffering=0) as file:
            assert file.read() == files[name]
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    before = mount.worker()["origin_bytes"]
    in_parallel(read, random.Random(seed).sample(list(files), len(files)), threads)
    return 1 - (mount.worker()["origin_bytes"] - before) / sum(map(len, files.values()))


def images(origin, folder, count):
    return fill(origin, {f"{folder}/{number}": pattern(f"{folder}{number}", 110000)
                         for number in range(count)})


def test_half_a_dataset_stays_and_a_new_one_takes_over(mount_through, transport, web_folder):
    old, new = images(web_folder, "old", 2 * 32 * MIB // 110000), images(web_folder, "new", 270)
    mount = mount_through(transport, web_folder, cache_size="32M")
    hits = [epoch(mount, old, seed, 4) for seed in range(4)]
    assert min(hits[2:]) >= 0.93 * 0.5, hits
    hits = [epoch(mount, new, seed, 4) for seed in range(4)]
    assert hits[3] >= 0.95, hits


def test_lru_is_there_for_the_asking(mount_through, web_folder):
    files = images(web_folder, "old", 2 * 32 * MIB // 110000)
    mount = mount_through("embedded", web_folder, "--eviction", "lru", cache_size="32M")
    assert [epoch(mount, files, seed, 1) for seed in range(3)][2] < 0.25


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_streams_through_a_full_cache_fetch_little_twice(mount_through, transport, web_folder):
    files = fill(web_folder, {str(number): pattern(number, 6 * BLOCK) for number in range(8)})
    mount = mount_through(transport, web_folder, cache_size="96M")
    hits = [epoch(mount, files, seed, 2) for seed in range(3)]
    assert hits[0] >= -0.05 and hits[2] >= 0.3, hits
