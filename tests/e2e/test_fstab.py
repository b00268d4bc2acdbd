"""The real mount(8), with warmfs as its helper."""

import errno
import json
import os
import shutil

import pytest

from data import errno_of, fill, pattern
from harness import AS_NOBODY, BLOCK, NOBODY, Mount
from processes import environment_of
from system import System

FILES = {"a": pattern(1, BLOCK + 1), "d/b": b"b"}
GENERIC = "defaults,_netdev,nofail,nosuid,noatime,x-systemd.requires=a.service,comment=mine"


@pytest.fixture
def system(warmfs):
    with System(warmfs) as made:
        yield made


def write_fstab(system, *entries):
    (system / "/etc/fstab").write_text("".join(
        " ".join(str(field).replace(" ", r"\040") for field in entry) + " 0 0\n"
        for entry in entries))


def assert_read_only(folder):
    assert errno_of(lambda: (folder / "new").write_bytes(b"x")) == errno.EROFS


@pytest.mark.parametrize("kind", ["warmfs", "fuse.warmfs"])
def test_fstab_mounts_a_bucket_once_however_often_it_is_asked(warmfs, system, bucket, kind):
    fill(bucket, FILES)
    point = warmfs.new_folder() / "my data"
    point.mkdir()
    config = warmfs.folder / "warmfs.conf"
    config.write_text("file-mode = 440\ncache-size = 8M\n")
    options = (f"{GENERIC},config={config},endpoint={bucket.flags[1]},cache_size=32M,"
               "allow_other,noexec")
    write_fstab(system, (bucket.url, point, kind, options),
                (bucket.url, warmfs.new_folder(), kind, f"noauto,{options}"))
    for _ in range(2):
        result = system.run("mount", "-a", env=bucket.env)
        assert result.stdout + result.stderr == ""

    (row,) = system.mounts()
    assert (row["source"], row["target"], row["fstype"]) == (bucket.url, str(point), "fuse.warmfs")
    assert {"ro", "nosuid", "nodev", "noexec", "allow_other"} <= set(row["options"].split(","))
    assert (system / point / "a").read_bytes() == FILES["a"]
    assert Mount(warmfs, system / point).worker()["capacity_bytes"] == 32 << 20
    assert (system / point / "a").stat().st_mode & 0o777 == 0o440
    again = system.run("mount", point, env=bucket.env, check=False)
    assert again.returncode == 32 and "already a warmfs mount" in again.stderr
    system.run("umount", point)
    warmfs.await_no_processes()


def test_only_writable_lets_writes_in_and_ro_beats_a_sources_file(warmfs, system, directory):
    point, sources = warmfs.new_folder(), warmfs.new_folder() / "sources.ini"
    sources.write_text(f"[s]\nurl = {directory.root}\nrw = on\n")
    for source, options, folder, writes in [(directory.root, "rw", point, False),
                                            (directory.root, "writable,ro", point, False),
                                            (sources, "ro", point / "s", False),
                                            (directory.root, "writable", point, True),
                                            (sources, "defaults", point / "s", True)]:
        system.run("mount", "-t", "warmfs", source, point, "-o", f"{options},cache-size=8M")
        if writes:
            (system / folder / "new").write_text(options)
            assert directory.get("new") == options.encode()
        else:
            assert_read_only(system / folder)
        system.run("umount", point)
        warmfs.await_no_processes()


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_value_may_hold_commas(warmfs, system, directory, quote):
    addresses = [warmfs.worker("--source", directory.url, "--cache-size", "8M").address
                 for _ in range(2)]
    point = warmfs.new_folder()
    write_fstab(system, (directory.url, point, "warmfs",
                         f"workers={quote}{','.join(addresses)}{quote},nofail,transport=tcp,"
                         'wait-workers=2,worker-timeout=1m,log-level="warn,ufs=debug"'))
    system.run("mount", point)
    assert {(worker["address"], worker["transport"])
            for worker in Mount(warmfs, system / point).workers()} == \
        {(address, "tcp") for address in addresses}
    levels = json.loads(system.run("warmfs", "log-level", point, "--json").stdout)["levels"]
    assert (levels["fs"], levels["ufs"]) == ("warn", "debug")


def test_mistakes_have_the_statuses_of_mount(warmfs, system, directory):
    point = warmfs.new_folder()
    for source, words, status, message in [
            (directory.url, ["-o", "cache-sise=1G"], 1, "did you mean cache-size?"),
            (directory.url, ["-o", "cache-size=lots"], 1, "cache-size"),
            (directory.url, ["-o", "transport=tcp"], 1, "needs --workers"),
            (directory.url, ["-o", "remount"], 1, "unmount it and mount it again"),
            (directory.url, ["-f", "-o", "sync"], 1, "unknown option sync"),
            (directory.url + "absent", [], 32, "absent"),
            (directory.url, ["-f"], 0, "")]:
        result = system.run("mount", "-t", "warmfs", source, point, *words, check=False)
        assert result.returncode == status and message in result.stderr, (words, result.stderr)
        assert not system.mounts()
    for words in [[], [directory.url, point, "-x"], [directory.url, point, "-o", 'header="a']]:
        result = system.run("/sbin/mount.warmfs", *words, check=False)
        assert result.returncode == 1 and len(result.stderr.splitlines()) == 1


def test_a_mount_at_boot_is_an_ordinary_one(warmfs, system, directory):
    """There it has no HOME and no PATH, and systemd asks for -s."""
    fill(directory, FILES)
    point = warmfs.new_folder()
    result = system.run(shutil.which("mount"), "-snv", "-t", "warmfs", directory.url, point,
                        "-o", "unheard-of,cache-size=8M,foreground",
                        under=["env", "-u", "HOME", "-u", "PATH"])
    assert "mounted" in result.stderr
    mount = Mount(warmfs, system / point)
    assert {"HOME", "PATH"} <= environment_of(mount.pid).keys()
    mount.restart()
    mount.crash()
    assert (mount / "a").read_bytes() == FILES["a"]

    mount.kill()
    system.run("mount", "-t", "warmfs", directory.url, point)
    assert len(system.mounts()) == 1 and (mount / "d/b").read_bytes() == b"b"


def test_it_mounts_into_another_namespace(warmfs, system, directory):
    fill(directory, FILES)
    point = warmfs.new_folder()
    system.run("mount", "-N", system.pid, "-t", "warmfs", directory.url, point,
               under=["unshare", "--mount"])
    assert (system / point / "d/b").read_bytes() == b"b"


def test_a_user_mounts_and_unmounts_what_fstab_allows(warmfs, system, directory):
    fill(directory, FILES)
    point = warmfs.new_folder()
    for path in [warmfs.folder, *warmfs.folder.iterdir()]:
        os.chown(path, NOBODY, -1)
    write_fstab(system, (directory.root, point, "warmfs", "noauto,user,cache-size=8M"))
    # A set-id program drops some variables, but none that the tests go by.
    system.run("mount", point, under=AS_NOBODY)
    assert f"user_id={NOBODY}" in system.mounts()[0]["options"]
    assert system.run("cat", point / "d/b", under=AS_NOBODY).stdout == "b"
    system.run("umount", point, under=AS_NOBODY)
    warmfs.await_no_processes()


def test_mount_fuse3_can_mount_first_and_drop_its_privileges(warmfs, system, directory):
    fill(directory, FILES)
    point = warmfs.new_folder()
    system.run("mount", "-t", "fuse.warmfs", directory.url, point, "-o", "drop_privileges")
    assert (system / point / "a").read_bytes() == FILES["a"]
    system.run("umount", point)
    warmfs.await_no_processes()
