"""The state folder when a later release has used it, and when its disk is full."""

import mmap
import os
import re
import shutil
import struct
from contextlib import closing, suppress

import pytest

from data import drop_page_cache, file_sizes, fill, pattern
from orders import order
from origins import tree_of
from servers import Port, wait_until
from watching import scrape

SMALL = ["--cache-size", "64M"]


def replace_in(name, old, new):
    def change(state, disk):
        text = (state / name).read_bytes()
        assert old in text
        (state / name).write_bytes(text.replace(old, new))
        return name

    return change


def add(name, data=b"later"):
    def change(state, disk):
        (state / name).parent.mkdir(exist_ok=True)
        (state / name).write_bytes(data)
        return name.split("/")[0]

    return change


def relabel(state, disk):
    (label,) = disk.glob("*/label")
    label.write_bytes(bytes.fromhex(LABEL_OF_FORMAT_2))
    return "label"


LABEL_OF_FORMAT_2 = "7761726d6673206469736b000000000002000000000000013ec6529831bb0a57"
LATER = {
    "namespace": add("namespace-2.mdb"),
    "worker's namespace": add("worker/namespace-2.mdb"),
    "versions": add("sources-2/file"),
    "identity": replace_in("identity", b"identity 1:", b"identity 2:"),
    "pins": replace_in("pins.mdb", b"summary\1", b"summary\2"),
    "staging": replace_in("staging/format", b"staging 1", b"staging 2"),
    "journal": add("staging/20270101T000000Z-1.1.upload", struct.pack("<4sH", b"WFUJ", 2)),
    "disk cache": relabel,
}


def test_whatever_is_of_a_later_format_is_refused_before_anything_is_changed(warmfs, directory):
    directory.put("file", b"bytes")
    used, point = warmfs.new_folder(), warmfs.new_folder()

    def flags(home):
        return [*SMALL, "--state-dir", home / "state", "--disk-cache", home / "disk",
                "--disk-cache-size", "32M", "--listen", "127.0.0.1:0"]

    def everything(home):
        return tree_of(home), {path: path.stat().st_mtime_ns for path in home.rglob("*")}

    (used / "disk").mkdir()
    mount = warmfs.mount(directory.url, "--rw", *flags(used), at=point)
    order(warmfs, "pin", mount.path)
    mount.unmount()
    for file in (used / "disk").glob("*/data-*"):
        os.truncate(file, 4096)
    (used / "state/namespace-1.mdb").write_bytes(b"a start would replace this")

    for what, change in LATER.items():
        home = warmfs.new_folder() / "copy"
        shutil.copytree(used, home)
        name = change(home / "state", home / "disk")
        before = everything(home)
        for command in [["mount", directory.url, point, "--rw"],
                        ["worker", "--source", directory.url]]:
            refusal = warmfs.refused(*command, *flags(home))
            assert name in refusal and "format 2" in refusal, what
            assert everything(home) == before, what


def fill_up(folder):
    """Again and again, since what moves into memory leaves room."""
    with suppress(OSError), open(folder / "ballast", "ab", buffering=0) as ballast:
        ballast.write(bytes(shutil.disk_usage(folder).total))


def failed_writes(address):
    rows = re.findall(r'^warmfs_state_write_failures_total\{of="(\w+)"\} (\S+)', scrape(address),
                      re.MULTILINE)
    return {what for what, count in rows if float(count) > 0}


@pytest.mark.parametrize("when", ["at the start", "without inodes", "later"])
def test_a_full_state_disk_fails_no_look_up_and_no_read(warmfs, directory, running, when,
                                                        filesystem):
    files = fill(directory, {f"{number % 4}/{number}": pattern(number, 100)
                             for number in range(400)})
    state, port = filesystem("tmpfs", 1), running(closing(Port()))
    if when == "at the start":
        fill_up(state)
    elif when == "without inodes":
        warmfs.execute("mount", "-o", "remount,nr_inodes=1", state)
    mount = warmfs.mount(directory.url, *SMALL, "--state-dir", state, "--listen", "127.0.0.1:0",
                         "--disk-cache", warmfs.new_folder(), "--disk-cache-size", "32M",
                         "--metrics", port.address)
    inode, identity = (mount / "0/0").stat().st_ino, mount.worker()["id"]
    if when == "later":
        with open(state / "log", "ab") as log:
            log.write(b"\n" * (-log.tell() % mmap.PAGESIZE))
        fill_up(state)

    def read_all():
        names = file_sizes(mount.path)
        fill_up(state)
        return {name: (mount / name).read_bytes() for name in names}

    assert read_all() == files
    wait_until(lambda: "disk_index" in failed_writes(port.address), "the index to move")
    assert order(warmfs, "load", mount.path)["cached_bytes"] == 40000
    fill_up(state)
    assert order(warmfs, "load", mount.path)["cached_bytes"] == 40000
    assert "pins" in order(warmfs, "pin", mount.path, status=1)["error"]
    due = {"namespace", "disk_index", "list", "log", "pins"}
    due |= set() if when == "later" else {"identity"}
    assert failed_writes(port.address) == due
    assert "warmfs_namespace_in_memory 2\n" in scrape(port.address)
    told = warmfs.report("errors", mount.path)["errors"]
    assert any("names are kept in memory" in failure["cause"] for failure in told)

    last = (mount / "3/399").stat().st_ino
    mount.crash()
    drop_page_cache(mount.path)
    assert read_all() == files
    assert [(mount / name).stat().st_ino for name in ["0/0", "3/399"]] == [inode, last]
    assert mount.worker()["id"] == identity

    warmfs.execute("mount", "-o", "remount,size=4m,nr_inodes=100", state)
    warmfs.run("reload", mount.path)
    assert "reloaded" in mount.log()


def test_an_heir_outlasts_a_full_tmpfs_from_which_the_namespace_was_removed(
        warmfs, directory, filesystem):
    files = fill(directory, {f"{number}": b"bytes" for number in range(100)})
    state = filesystem("tmpfs", 1)
    mount = warmfs.mount(directory.url, *SMALL, "--state-dir", state)
    (state / "namespace-1.mdb").unlink()
    mount.crash()
    fill_up(state)
    assert file_sizes(mount.path).keys() == files.keys()
