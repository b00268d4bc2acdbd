"""warmfs restart."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from clusters import await_fills
from data import fill, pattern
from harness import AS_NOBODY, BIN, BLOCK, copy_program
from readers import MixedReaders

FILES = {"large": pattern(1, 2 * BLOCK + 1), "small": b"small"}


class Installation:
    """The test's programs start from a link, which `install` points elsewhere."""

    def __init__(self, warmfs):
        self._warmfs = warmfs
        self.link = warmfs.new_folder() / "warmfs"
        self.install()

    def install(self, script=None):
        self.program = self._warmfs.new_folder() / "warmfs"
        if script:
            self.program.write_text(script)
            self.program.chmod(0o755)
        else:
            copy_program(BIN / "warmfs", self.program)
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(self.program)

    def start(self, start, *args):
        self._warmfs.bin = self.link.parent
        try:
            return start(*args)
        finally:
            self._warmfs.bin = BIN


def program_of(pid):
    return os.readlink(f"/proc/{pid}/exe")


@pytest.fixture
def installed(warmfs):
    return Installation(warmfs)


@pytest.fixture(params=["mount", "worker"])
def target(request, warmfs, installed, directory):
    """Gives the mount, the name of what to restart, and a function that finds its process."""
    fill(directory, FILES)
    if request.param == "mount":
        mount = installed.start(warmfs.mount, directory.url, "--cache-size=64M")
        return mount, mount.path, mount.serving_pid
    worker = installed.start(warmfs.worker, "--source", directory.url, "--cache-size=64M")
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--origin-fallback=off")
    return mount, worker.address, lambda: worker.process.pid


def test_it_moves_to_the_new_program_under_its_readers(warmfs, installed, target):
    mount, name, pid = target
    with MixedReaders(mount.path, FILES, maps=True) as readers:
        for _ in range(3):
            installed.install()
            assert f"restarted {name}" in warmfs.run("restart", name).stderr
            assert program_of(pid()) == str(installed.program)
            readers.go_on()


def test_the_cache_stays(warmfs, target):
    mount, name, _ = target
    warmfs.run("load", mount.path)
    await_fills(mount)
    warmfs.run("restart", name)
    assert {name: (mount / name).read_bytes() for name in FILES} == FILES
    assert mount.worker()["origin_bytes"] == 0


@pytest.mark.parametrize("script, cause", [
    ("#!/bin/sh\necho 'libfuse3.so.4: cannot open' >&2", "libfuse3.so.4: cannot open"),
    ("no program", "Exec format error")])
def test_a_program_that_does_not_run_is_refused(warmfs, installed, target, script, cause):
    _, name, pid = target
    before = pid(), program_of(pid())
    installed.install(script)
    assert cause in warmfs.refused("restart", name)
    assert (pid(), program_of(pid())) == before
    installed.install()
    warmfs.run("restart", name)


def test_the_old_program_returns_if_the_new_one_fails_to_start(warmfs, installed, target):
    mount, name, pid = target
    old = program_of(pid())
    installed.install()
    installed.program.write_bytes(  # a release that has dropped a flag
        installed.program.read_bytes().replace(b"cache-size\0", b"cache-room\0"))
    with MixedReaders(mount.path, FILES) as readers:
        result = warmfs.run("restart", name, check=False)
        readers.go_on()
    assert result.returncode == 1 and "as the new program failed" in result.stderr
    assert "it does not take the same flags" in result.stderr
    assert program_of(pid()) == old
    installed.install()
    warmfs.run("restart", name)


def test_the_new_program_may_be_a_script_and_may_warn(warmfs, installed, target):
    _, name, pid = target
    installed.install(f'#!/bin/sh\necho "libcurl.so.4: no version information available" >&2\n'
                      f'exec {BIN}/warmfs "$@"')
    warmfs.run("restart", name)
    assert Path(program_of(pid())) == (BIN / "warmfs").resolve()


def test_a_crash_brings_back_the_program_that_was_running(warmfs, installed, directory):
    mount = installed.start(warmfs.mount, directory.url)
    installed.install()
    mount.restart()
    running = installed.program
    running.unlink()
    installed.install()
    mount.crash()
    assert program_of(mount.pid) == f"{running} (deleted)"


def test_restarts_leave_no_descriptors_behind(warmfs, directory):
    worker = warmfs.worker("--source", directory.url, "--cache-size=64M")

    def inheritable():
        count = 0
        for path in Path(f"/proc/{worker.process.pid}/fdinfo").iterdir():
            with suppress(FileNotFoundError):  # the command's link has just closed
                count += not int(path.read_text().split()[3], 8) & os.O_CLOEXEC
        return count

    before = inheritable()
    for _ in range(3):
        warmfs.run("restart", worker.address)
    assert inheritable() == before


def test_only_the_trusted_may_restart(warmfs, directory):
    if os.geteuid() != 0:
        pytest.skip("only root can be two users")
    mount = warmfs.mount(directory.url, "--allow-other")
    warmfs.bin = warmfs.new_folder()
    copy_program(BIN / "warmfs", warmfs.bin)
    assert "only for the mount's own user" in warmfs.refused("restart", mount.path, under=AS_NOBODY)
    assert mount.serving_pid() == mount.pid
