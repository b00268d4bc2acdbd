"""Test data, and ways to compare a mount with it."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB


def pattern(seed, size):
    """Repeatable pseudo-random bytes."""
    return random.Random(seed).randbytes(size)


def write_pattern(path, seed, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = random.Random(seed)
    with open(path, "wb") as file:
        for offset in range(0, size, MIB):
            file.write(generator.randbytes(min(MIB, size - offset)))


def fill(origin, files):
    for name, data in files.items():
        origin.put(name, data)
    return files


def file_sizes(folder):
    """The size of every file below `folder`, by its name from there."""
    def fail(error):
        raise error

    paths = (os.path.join(parent, name)
             for parent, _, names in os.walk(folder, onerror=fail) for name in names)
    return {path[len(str(folder)) + 1:]: os.stat(path).st_size for path in paths}


def in_parallel(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def assert_same_file(actual, expected):
    with open(actual, "rb") as got, open(expected, "rb") as wanted:
        while piece := wanted.read(MIB):
            if got.read(MIB) != piece:
                raise AssertionError(f"{actual} differs in the MiB before {wanted.tell()}")
        assert got.read(1) == b""


def assert_same_tree(actual, expected):
    """Compares names, sizes and every byte. Returns how many bytes that was."""
    sizes = file_sizes(expected)
    assert file_sizes(actual) == sizes
    in_parallel(lambda name: assert_same_file(actual / name, expected / name), sizes)
    return sum(sizes.values())


def drop_page_cache(folder):
    for name in file_sizes(folder):
        with open(folder / name, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def errno_of(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno
