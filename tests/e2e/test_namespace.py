"""What an heir, or a worker that comes back, knows of names: with no origin, and after damage."""

import errno
import os

import pytest

from data import drop_page_cache, errno_of, fill, pattern
from origins import WebFolder
from servers import Nginx
from test_reload import write_sources

FILES = {f"d{number % 3}/{number}": pattern(number, 20000) for number in range(12)}
SMALL = ["--cache-size", "64M"]


@pytest.fixture
def own_nginx(tmp_path_factory, scratch, running):
    """One that the test may stop."""
    folder = scratch / tmp_path_factory.mktemp("own").name
    folder.mkdir()
    return running(Nginx(folder))


def read_all(folder, names=FILES):
    return {name: (folder / name).read_bytes() for name in names}


def inodes(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*")}


def test_an_heir_has_the_same_inodes_and_sources_after_reloads(warmfs, new_origin):
    gone, kept, added = (new_origin("directory") for _ in range(3))
    for origin, data in [(gone, b"gone"), (kept, b"kept"), (added, b"added")]:
        origin.put("file", data)
    file = warmfs.folder / "sources.ini"
    write_sources(file, a=gone, b=kept)
    mount = warmfs.mount("--sources", file, *SMALL)
    with open(mount / "a/file", "rb") as removed:
        write_sources(file, a=added, b=kept)
        warmfs.run("reload", mount.path)
        before = inodes(mount.path)

        for replace in [mount.crash, mount.restart]:
            replace()
            assert inodes(mount.path) == before
            drop_page_cache(mount.path)
            assert read_all(mount.path, ["a/file", "b/file"]) == {"a/file": b"added",
                                                                  "b/file": b"kept"}
        assert errno_of(removed.read) == errno.EACCES

    write_sources(file, b=kept, c=gone)
    warmfs.run("reload", mount.path)
    mount.crash()
    assert sorted(os.listdir(mount.path)) == ["b", "c"]
    assert (mount / "c/file").read_bytes() == b"gone"
