"""Seeded random operations, compared with a local directory. WARMFS_TEST_SEED picks others."""

import os

import pytest

from data import fill, pattern
from killing import killed_often, needs_resend
from mirror import WEIGHTS, Mirror
from origins import Directory, tree_of
from writing import await_releases, brief

ROUNDS, STEPS = 4, 150
KILLS = int(os.environ.get("WARMFS_TEST_KILLS", 10))


def start(warmfs, mount_rw, writable, through, ttl):
    """Returns a local directory that holds what `writable` does, and a way to mount that."""
    local = Directory(warmfs.new_folder())
    for origin in [local, writable]:
        fill(origin, {name: pattern(name, 200000) for name in ["a/a", "a/b/c", "b", "c/a.b"]})
    flags = ["--metadata-ttl", ttl]
    worker = through == "worker" and warmfs.worker("--source", *writable.source, *flags,
                                                   "--cache-size", "128M", env=writable.env)
    return local, lambda: mount_rw(writable, *flags, worker=worker)


def seed_of(writable, *words):
    return " ".join([os.environ.get("WARMFS_TEST_SEED", "1"), type(writable).__name__, *words])


def play_round(mirror, seed):
    try:
        for _ in range(STEPS):
            mirror.step()
        mirror.compare_mount()
        mirror.compare_store()
    except BaseException:
        print(f"seed {seed!r}, the last of {len(mirror.trace)} operations:", *mirror.trace[-60:],
              sep="\n")
        raise


@pytest.mark.parametrize("ttl", ["5ms", "forever"])
@pytest.mark.parametrize("through", ["embedded", "worker"])
def test_a_mount_behaves_as_a_local_directory(warmfs, mount_rw, writable, through, ttl):
    local, new_mount = start(warmfs, mount_rw, writable, through, ttl)
    seed = seed_of(writable, through, ttl)
    with Mirror(seed, local.root, new_mount().path, writable) as mirror:
        for _ in range(ROUNDS):
            play_round(mirror, seed)
    if "WARMFS_TEST_SEED" not in os.environ:
        assert set(+mirror.done) == {*WEIGHTS, "change without a name"}
    assert brief(tree_of(new_mount().path)) == brief(local.tree())


@needs_resend
@pytest.mark.parametrize("through, ttl", [("embedded", "5ms"), ("worker", "forever")])
def test_and_so_it_does_while_it_is_killed(warmfs, mount_rw, ushered, through, ttl):
    local, new_mount = start(warmfs, mount_rw, ushered, through, ttl)
    mount, seed = new_mount(), seed_of(ushered, through, ttl, "killed")
    with Mirror(seed, local.root, mount.path, ushered) as mirror:
        with killed_often(mount, seed, KILLS, 0.1) as rounds:
            for _ in rounds:
                play_round(mirror, seed)
    await_releases(mount)
    assert (mount.writes()["staged_bytes"], mount.writes()["kept"]) == (0, [])
    assert brief(tree_of(new_mount().path)) == brief(local.tree())
