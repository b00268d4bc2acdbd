"""Seeded random operations, compared with a local directory. WARMFS_TEST_SEED picks others."""

import os

import pytest

from data import fill, pattern
from mirror import WEIGHTS, Mirror
from origins import Directory, tree_of
from writing import brief

ROUNDS, STEPS = 4, 150


@pytest.mark.parametrize("ttl", ["5ms", "forever"])
@pytest.mark.parametrize("through", ["embedded", "worker"])
def test_a_mount_behaves_as_a_local_directory(warmfs, mount_rw, writable, through, ttl):
    local = Directory(warmfs.new_folder())
    for origin in [local, writable]:
        fill(origin, {name: pattern(name, 200000) for name in ["a/a", "a/b/c", "b", "c/a.b"]})
    flags = ["--metadata-ttl", ttl]
    worker = through == "worker" and warmfs.worker("--source", *writable.source, *flags,
                                                   "--cache-size", "128M", env=writable.env)
    mount = mount_rw(writable, *flags, worker=worker)
    seed = f"{os.environ.get('WARMFS_TEST_SEED', 1)} {type(writable).__name__} {through} {ttl}"
    with Mirror(seed, local.root, mount.path, writable) as mirror:
        try:
            for _ in range(ROUNDS):
                for _ in range(STEPS):
                    mirror.step()
                mirror.compare_mount()
                mirror.compare_store()
        except BaseException:
            print(f"seed {seed!r}, the last of {len(mirror.trace)} operations:",
                  *mirror.trace[-60:], sep="\n")
            raise
    if "WARMFS_TEST_SEED" not in os.environ:
        assert set(+mirror.done) == {*WEIGHTS, "change without a name"}
    fresh = mount_rw(writable, *flags, worker=worker)
    assert brief(tree_of(fresh.path)) == brief(local.tree())
