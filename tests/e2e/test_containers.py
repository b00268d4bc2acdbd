"""Mounts that another program has made, as Apptainer does, and commands inside a container."""

import errno
import os
import signal
from pathlib import Path

import pytest

from data import errno_of, fill, pattern
from harness import AS_NOBODY, BLOCK, COMMAND_LIMIT_S, Holder, Mount
from servers import spawn, wait_until

FILES = {"a": pattern(1, 2 * BLOCK + 1), "d/b": b"b"}
HOLD = """
import ctypes, sys
if ctypes.CDLL(None).mount(b"fuse", sys.argv[1].encode(), b"fuse", 6, sys.argv[2].encode()) == 0:
    print("ready", flush=True)
    ctypes.CDLL(None).close(int(sys.argv[3]))
    sys.stdin.read()
"""


class Container(Holder):
    """Has /dev/fuse mounted as Apptainer does, in a namespace that the daemon does not share."""

    def __init__(self, warmfs, options=""):
        self._warmfs, self.point = warmfs, warmfs.new_folder()
        self.fd = os.open("/dev/fuse", os.O_RDWR)
        self.name = f"/dev/fd/{self.fd}"
        options = f"fd={self.fd},rootmode=40000,user_id=0,group_id=0{options}"
        super().__init__(
            ["unshare", "--mount", "/usr/bin/python3", "-Sc", HOLD, self.point, options,
             str(self.fd)], "only root can mount in a namespace of its own", pass_fds=[self.fd])
        self.under = ["nsenter", "--mount", f"--target={self.pid}"]
        self.path = Path(f"/proc/{self.pid}/root{self.point}")

    def serve(self, *args, under=(), foreground=True):
        """Returns the process that was started, and its log, once it serves or has ended."""
        log = self._warmfs.new_folder() / "log"
        process = spawn([*under, self._warmfs.bin / "warmfs", "mount", *args, "--cache-size=32M",
                         self.name, *["-f"] * foreground], log, env=self._warmfs.env,
                        pass_fds=[self.fd])
        os.close(self.fd)
        wait_until(lambda: process.poll() is not None or "mounted" in log.read_text(), "a report")
        return process, log


@pytest.fixture
def container(warmfs):
    made = []
    yield lambda *args: made.append(Container(warmfs, *args)) or made[-1]
    for each in made:
        each.close()


@pytest.mark.parametrize("foreground", [True, False])
def test_a_premount_outlives_crashes_and_ends_with_its_container(warmfs, container, directory,
                                                                 foreground):
    fill(directory, FILES)
    inside = container()
    process, log = inside.serve(directory.url, foreground=foreground)
    assert foreground or process.wait(COMMAND_LIMIT_S) == 0
    mount = Mount(warmfs, inside.path)
    with open(mount / "a", "rb", buffering=0) as file:
        assert file.read(10) == FILES["a"][:10]
        mount.restart()
        mount.crash()
        assert file.readall() == FILES["a"][10:]
    assert not warmfs.mount_points()
    inside.close()
    assert process.wait(COMMAND_LIMIT_S) == 0, log.read_text()
    warmfs.await_no_processes()


def test_premounts_of_one_name_have_their_own_state_and_sigterm_ends_one(warmfs, container,
                                                                         directory):
    started = []
    for _ in range(2):
        inside = container()
        started.append((inside, inside.serve(directory.url)[0]))
    (first, process), (second, _) = started
    assert first.name == second.name
    assert len({Mount(warmfs, inside.path).counters()["mounts"][0]["state_dir"]
                for inside in [first, second]}) == 2
    process.terminate()
    assert process.wait(COMMAND_LIMIT_S) == 0
    assert errno_of(lambda: os.listdir(first.path)) == errno.ENOTCONN
    assert os.listdir(second.path) == []


def test_a_premount_is_read_only_and_keeps_modes_whatever_the_kernel_was_told(warmfs, container,
                                                                              directory):
    fill(directory, FILES)
    (directory.root / "a").chmod(0o600)
    inside = container(",allow_other")
    inside.serve(directory.url)
    top, file = inside.path, inside.path / "d/b"
    for action in [lambda: open(file, "r+b"), lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
                   (top / "new").touch, (top / "new").mkdir, file.unlink, (top / "d").rmdir,
                   lambda: file.rename(top / "c"), lambda: file.chmod(0o777),
                   lambda: (top / "c").symlink_to("a"), lambda: (top / "c").hardlink_to(file)]:
        assert errno_of(action) == errno.EROFS
    result = warmfs.execute("cat", inside.point / "d/b", inside.point / "a", check=False,
                            under=[*inside.under, *AS_NOBODY])
    assert result.stdout == "b" and "Permission denied" in result.stderr


def test_a_premount_shows_a_changed_file_at_the_next_open(warmfs, container, directory):
    fill(directory, FILES)
    inside = container()
    inside.serve(directory.url, "--metadata-ttl=forever")
    assert (inside.path / "d/b").read_bytes() == b"b"
    directory.put("d/b", b"newer")
    warmfs.run("refresh", inside.point, under=inside.under)
    assert (inside.path / "d/b").read_bytes() == b"newer"


def test_a_premount_takes_writes_with_rw(warmfs, container, directory):
    inside = container()
    inside.serve(directory.url, "--rw")
    warmfs.execute("sh", "-c", 'umask 027 && echo hi > "$0/new"', inside.point, under=inside.under)
    assert directory.get("new") == b"hi\n"
    assert (directory.root / "new").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("hide, can_clone", [("mount -t tmpfs dev /dev && : > /dev/null", True),
                                             ("mount --bind /dev/null /dev/fuse", False)])
def test_a_premount_is_served_where_there_is_no_device(warmfs, container, directory, hide,
                                                       can_clone):
    fill(directory, FILES)
    inside = container()
    process, _ = inside.serve(directory.url, under=["unshare", "--mount", "sh", "-c",
                                                    f'{hide} && exec "$@"', "sh"])
    mount = Mount(warmfs, inside.path)
    assert (mount / "a").read_bytes() == FILES["a"]
    if can_clone:
        mount.crash()
        return
    assert "cannot be cloned" in warmfs.refused("restart", inside.path)
    os.kill(mount.pid, signal.SIGKILL)
    assert process.wait(COMMAND_LIMIT_S) == 1
    assert errno_of(lambda: os.listdir(inside.path)) == errno.ENOTCONN


def test_a_premount_that_cannot_start_keeps_no_reader_waiting(container, directory):
    inside = container()
    process, log = inside.serve(directory.url + "absent")
    assert errno_of(lambda: os.listdir(inside.path)) in [errno.ENOTCONN, errno.ECONNABORTED]
    assert process.wait(COMMAND_LIMIT_S) == 1 and "absent" in log.read_text()


def test_a_descriptor_that_is_no_premount_is_refused(warmfs, directory):
    for redirection, cause in [("", "not an open /dev/fuse"), ("9</dev/null", "not an open"),
                               ("9<>/dev/fuse", "nothing is mounted")]:
        assert cause in warmfs.refused("mount", directory.url, "/dev/fd/9",
                                       under=["sh", "-c", f'exec "$@" {redirection}', "sh"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a container's namespaces")
@pytest.mark.parametrize("is_premount", [False, True])
def test_commands_work_in_a_container_that_has_only_the_mount(warmfs, container, directory,
                                                              is_premount):
    """At another path, and with the state folder, the daemon and the network out of sight."""
    fill(directory, FILES)
    if is_premount:
        inside = container()
        inside.serve(directory.url)
        mount, point, enter = Mount(warmfs, inside.path), inside.point, inside.under
    else:
        mount = warmfs.mount(directory.url, "--cache-size=32M")
        point, enter = mount.path, []
    data = warmfs.new_folder()
    script = ('mount --bind "$0" "$1" && umount -l "$0" && '
              'mount -t tmpfs none "$WARMFS_STATE_ROOT" && cd "$1" && shift && "$@"')
    under = [*enter, "unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--mount-proc",
             "sh", "-c", script, point, data]

    def ask(*args):
        return warmfs.report(*args, under=under)

    size = sum(map(len, FILES.values()))
    assert ask("load", "d")["cached_bytes"] == 1
    assert ask("pin", data)["complete"]
    assert ask("status", ".")["pinned_bytes"] == size
    assert ask("unpin", "a", "d")["unpinned_bytes"] == size
    assert ask("free", data / "a")["freed_bytes"] == size - 1
    assert ask("log-level", data, "warn")["levels"]["fs"] == "warn"
    assert "schema" in ask("errors", data)
    directory.put("new", b"new")
    for command in ["refresh", "reload", "restart"]:
        warmfs.run(command, data, under=under)
    mount.await_heir()
    assert warmfs.execute("cat", "new", under=under).stdout == "new"
