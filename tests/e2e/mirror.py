"""Does the same random operations in a mount and in a local directory, and compares them."""

import errno
import os
import random
from collections import Counter
from dataclasses import dataclass

from harness import BLOCK
from origins import tree_of
from writing import assert_stored, await_tree, brief

NAMES = ["a", "b", "c", "a.b", "d e"]
DEPTH_MAX = 3
HANDLES_MAX = 6
OPEN_FLAGS = [os.O_RDONLY, os.O_RDWR, os.O_RDWR | os.O_CREAT, os.O_RDWR | os.O_CREAT | os.O_TRUNC,
              os.O_WRONLY | os.O_CREAT | os.O_APPEND, os.O_WRONLY | os.O_CREAT | os.O_EXCL]
WEIGHTS = {"open": 12, "close": 7, "write": 18, "read": 10, "resize": 4, "fsync": 3, "stat": 5,
           "put": 6, "get": 6, "truncate": 3, "unlink": 4, "mkdir": 4, "rmdir": 2, "list": 4,
           "rename": 8, "rename_directory": 4}


@dataclass
class Handle:
    local: int
    mounted: int
    flags: int
    inode: int


def outcome(action, *args):
    """Its result, or the name of its error."""
    try:
        return brief(action(*args))
    except OSError as error:
        return errno.errorcode[error.errno]


class Mirror:
    """A context manager. `done` counts the operations that succeeded, and `trace` tells of all."""

    def __init__(self, seed, local, mounted, origin):
        self._random = random.Random(seed)
        self._local, self._mounted, self._origin = local, mounted, origin
        self._handles = []
        self._last_writers = {}  # by local inode
        self.done, self.trace = Counter(), []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for handle in self._handles:
            os.close(handle.local)
            outcome(os.close, handle.mounted)

    def step(self):
        (kind,) = self._random.choices(list(WEIGHTS), WEIGHTS.values())
        if kind == "open" and len(self._handles) == HANDLES_MAX:
            kind = "close"
        operation = getattr(self, f"_{kind}")
        if kind not in ["close", "write", "read", "resize", "fsync", "stat"]:
            self.done[kind] += operation()
        elif self._handles:
            self.done[kind] += operation(self._random.choice(self._handles))

    def compare_mount(self):
        assert brief(tree_of(self._mounted)) == brief(tree_of(self._local))

    def compare_store(self):
        while self._handles:
            self._close(self._handles[0])
        await_tree(self._origin, tree_of(self._local))

    def _both(self, what, action, local, mounted):
        """Returns whether it succeeded."""
        expected = outcome(action, *local)
        self.trace.append(f"{what}: {expected}")
        assert outcome(action, *mounted) == expected, what
        return expected not in errno.errorcode.values()

    def _at(self, what, action, *names):
        return self._both(f"{what} {names}", action, [self._local / name for name in names],
                          [self._mounted / name for name in names])

    def _on(self, what, action, handle):
        return self._both(f"{what} {handle.mounted} ({self._name_of(handle)})", action,
                          [handle.local], [handle.mounted])

    def _existing(self, directories):
        return sorted(path.relative_to(self._local) for path in self._local.rglob("*")
                      if path.is_dir() == directories)

    def _any_name(self):
        folders = [name for name in self._existing(True) if len(name.parts) < DEPTH_MAX]
        return os.path.join(self._random.choice(["", *folders]), self._random.choice(NAMES))

    def _name(self, directory=False):
        """Mostly one that is there, and of that kind."""
        names = self._existing(directory)
        if names and self._random.random() < 0.85:
            return str(self._random.choice(names))
        return self._any_name()

    def _name_of(self, handle):
        if os.fstat(handle.local).st_nlink == 0:
            return None
        return os.path.relpath(os.readlink(f"/proc/self/fd/{handle.local}"), self._local)

    def _offset(self):
        if self._random.random() < 0.02:
            return BLOCK + self._random.randrange(-5000, 5000)
        return self._random.randrange(self._random.choice([10, 10000, 300000]))

    def _data(self):
        return self._random.randbytes(self._random.randint(1, self._random.choice([10, 150000])))

    def _assert_published(self, name):
        assert_stored(self._origin, name, (self._local / name).read_bytes())

    def _changed_by(self, handle, name=None):
        status = os.fstat(handle.local) if handle else (self._local / name).stat()
        self._last_writers[status.st_ino] = handle

    def _open(self):
        flags = self._random.choice(OPEN_FLAGS)
        name = self._any_name() if flags & os.O_CREAT else self._name()
        if (self._local / name).is_dir() and flags == os.O_RDONLY:
            return False
        fds = []
        if not self._at(f"open {flags:#o}", lambda path: fds.append(os.open(path, flags)), name):
            return False
        self._handles.append(Handle(*fds, flags, os.fstat(fds[1]).st_ino))
        self.trace[-1] += f" as {fds[1]}"
        if flags & os.O_TRUNC:
            self._changed_by(None, name)
        return True

    def _close(self, handle):
        name = self._name_of(handle)
        wrote_last = self._last_writers.get(os.fstat(handle.local).st_ino) is handle
        self._handles.remove(handle)
        self._on("close", os.close, handle)
        if name and wrote_last:
            self._assert_published(name)
        return True

    def _change(self, what, action, handle):
        if not self._on(what, action, handle):
            return False
        self._changed_by(handle)
        self.done["change without a name"] += not self._name_of(handle)
        return True

    def _write(self, handle):
        data, offset = self._data(), self._offset()
        return self._change(f"write at {offset}", lambda fd: os.pwrite(fd, data, offset), handle)

    def _resize(self, handle):
        size = self._offset()
        return self._change(f"resize to {size}", lambda fd: os.ftruncate(fd, size), handle)

    def _read(self, handle):
        size, offset = self._offset() + 1, self._offset()
        if self._random.random() < 0.7:
            os.posix_fadvise(handle.mounted, 0, 0, os.POSIX_FADV_DONTNEED)
        return self._on(f"read {size} at {offset}", lambda fd: os.pread(fd, size, offset), handle)

    def _fsync(self, handle):
        self._on("fsync", os.fsync, handle)
        if handle.flags != os.O_RDONLY and (name := self._name_of(handle)):
            self._assert_published(name)
        return True

    def _stat(self, handle):
        self._on("size of", lambda fd: os.fstat(fd).st_size, handle)
        if name := self._name_of(handle):
            assert (self._mounted / name).stat().st_ino == handle.inode
        return True

    def _replace(self, what, action, name, publishes=True):
        if not self._at(what, action, name):
            return False
        self._changed_by(None, name)
        if publishes:
            self._assert_published(name)
        return True

    def _put(self):
        data = self._data()
        return self._replace("put", lambda path: path.write_bytes(data), self._any_name())

    def _truncate(self):
        """It leaves publishing to whoever has the file open for writing."""
        size, name = self._offset(), self._name()
        has_writer = any(handle.flags != os.O_RDONLY and self._name_of(handle) == name
                         for handle in self._handles)
        return self._replace(f"truncate to {size}", lambda path: os.truncate(path, size), name,
                             publishes=not has_writer)

    def _get(self):
        return self._at("get", lambda path: path.read_bytes(), self._name())

    def _unlink(self):
        return self._at("unlink", os.unlink, self._name())

    def _mkdir(self):
        return self._at("mkdir", os.mkdir, self._any_name())

    def _rmdir(self):
        empty = [str(name) for name in self._existing(True) if not os.listdir(self._local / name)]
        return self._at("rmdir", os.rmdir, self._random.choice([self._name(True), *empty[:2]]))

    def _list(self):
        return self._at("list", lambda path: sorted(os.listdir(path)),
                        os.path.dirname(self._any_name()))

    def _rename(self):
        return self._at("rename", os.rename, self._name(), self._any_name())

    def _rename_directory(self):
        return self._at("rename", os.rename, self._name(directory=True), self._any_name())
