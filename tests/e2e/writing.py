"""What the tests of writes share.

A child that is forked while a test holds a file open sends a FLUSH of its own, and every command
is such a child. So a test that runs commands meanwhile leaves the open file to a Writer.
"""

import importlib
import os
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

from harness import COMMAND_LIMIT_S, MIB, skip_unavailable
from origins import tree_of
from servers import wait_until

# Enough for several parts of a multipart upload, and a last one that is short.
LARGE = 40 * MIB + 12345


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        skip_unavailable(f"install the package python3-{name}")


def brief(data):
    """Compares as `data` does, and fits in a message."""
    if isinstance(data, dict):
        return {name: brief(value) for name, value in data.items()}
    if not isinstance(data, (bytes, bytearray)) or len(data) <= 40:
        return data
    return f"{len(data)} bytes with CRC {zlib.crc32(data):08x}"


def assert_stored(origin, name, data):
    assert brief(origin.get(name)) == brief(data), name


def await_stored(origin, name, data):
    """For what is published at the last release, which close() does not wait for."""
    wait_until(lambda: origin.get(name) == data, f"{name} to be published")


def await_tree(origin, tree):
    with suppress(TimeoutError):
        wait_until(lambda: _tree_if_at_rest(origin) == tree, "the store to settle")
    assert brief(origin.tree()) == brief(tree)


def _tree_if_at_rest(origin):
    with suppress(FileNotFoundError):
        return origin.tree()


def assert_holds(mount, origin, tree):
    """The mount and the store hold just `tree`. Only empty files may come to the store late."""
    for name, data in tree.items():
        if data:
            assert_stored(origin, name, data)
    assert brief(tree_of(mount.path)) == brief(tree)
    await_tree(origin, tree)


def await_releases(mount):
    wait_until(lambda: not mount.writes()["open_files"], "the releases")


def await_kept(mount, destination, data):
    """Returns the one file that is kept."""
    (kept,) = wait_until(lambda: mount.writes()["kept"], "the file to be kept")
    assert (kept["destination"], kept["bytes"]) == (destination, len(data))
    assert os.readlink(f"{kept['file']}.to") == destination
    assert brief(Path(kept["file"]).read_bytes()) == brief(data)
    return Path(kept["file"])


def read_anew(file, size=MIB):
    """The start of an open file, past the kernel's pages, as brief() gives it."""
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return brief(os.pread(file.fileno(), size, 0))


def write_all(file, data):
    """To an unbuffered file, whose write() may take only some."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest):]


class Writer:
    """A context manager: another process, which has `path` open for writing from its start."""

    def __init__(self, path):
        self._path, self._size = path, 0
        self._process = subprocess.Popen(
            ["dd", f"of={path}", "bs=1M", "status=none"], bufsize=0, stdin=subprocess.PIPE,
            stderr=subprocess.PIPE, env=os.environ | {"LC_ALL": "C"})

    def __enter__(self):
        return self

    def write(self, data):
        """Returns once the mount has it."""
        write_all(self._process.stdin, data)
        self._size += len(data)
        wait_until(lambda: self._path.exists() and self._path.stat().st_size == self._size,
                   "the writer")

    def close(self):
        """Returns its complaint, which is empty if all went well."""
        complaint = self._process.communicate(timeout=COMMAND_LIMIT_S)[1].decode()
        assert bool(complaint) == bool(self._process.returncode)
        return complaint

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
