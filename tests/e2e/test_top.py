"""warmfs top as a program: its figures, its terminal, and targets that freeze or restart."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

import pytest

from data import fill, pattern
from harness import KIB
from processes import frozen
from readers import job
from servers import Port, wait_until
from watching import METRICS, Top, meter

SIZE = 64 * KIB
LEAVE = "\033[?25h\033[?1049l"


@pytest.fixture
def origin(directory):
    fill(directory, {"file": pattern(1, SIZE)})
    return directory


def total(reports, *keys):
    """Of a rate, over all their intervals."""
    def rate(value):
        for key in keys:
            value = value.get(key, {})
        return value or 0

    return round(sum(rate(report) * report["seconds"] for report in reports))


def test_its_rates_add_up_to_what_was_read(warmfs, mount_through, origin):
    mount = mount_through("tcp", origin, "--direct-io", "--prefetch", "off")
    address = mount.worker()["address"]
    with Top(warmfs, mount.path, interval="100ms") as top:
        top.await_state("live")
        with open(mount / "file", "rb", buffering=0) as file:
            for _ in range(200):
                os.pread(file.fileno(), SIZE, 0)
        top.await_verdict("application", "idle")
        reports = [report for report in top.reports() if report["state"] == "live"]
    assert total(reports, "operations", "read", "requests_per_s") == 200
    for keys in [("operations", "read"), ("workers", address)]:
        assert total(reports, *keys, "bytes_per_s") == 200 * SIZE
    assert total(reports, "tiers", "ram", "hits_per_s") == 199
    assert total(reports, "tiers", "origin", "hits_per_s") == 1
    read = max((report["operations"].get("read", {"requests_per_s": 0}) for report in reports),
               key=lambda read: read["requests_per_s"])
    assert 0 < read["p50_s"] <= read["p95_s"] <= read["p99_s"]
    assert (reports[0]["schema"], reports[0]["role"]) == (1, "mount")


def test_without_a_terminal_it_prints_plain_lines(warmfs, origin):
    mount = warmfs.mount(*origin.source, "--direct-io", at=warmfs.new_folder())
    link = warmfs.folder / "odd\033[2J\nname"
    link.symlink_to(mount.path)
    with job(lambda number: (mount / "file").read_bytes(), threads=1):
        text = warmfs.run("top", link, "--count", 3, "--interval", "300ms").stdout
    assert "\033" not in text and text.count(r"odd\x1b[2J\x0aname") == 3
    for start in ["Bottleneck ", "Evidence ", "Next ", "OPERATION ", "read ", "embedded ",
                  "Served from ram", "Origin ", "Waits ", "Memory "]:
        assert f"\n{start}" in text, text


def test_it_refuses_what_it_cannot_watch(warmfs):
    assert "not in a warmfs mount" in warmfs.refused("top", warmfs.folder)
    port = Port()
    assert "refused" in warmfs.refused("top", port.address, "--no-auth")
    port.close()
    assert "give one" in warmfs.refused("top", status=2)
    assert "--interval" in warmfs.refused("top", ".", "--interval", "0", status=2)
    assert "--count" in warmfs.refused("top", ".", "--count", "0", status=2)


def test_it_asks_a_worker_by_tcp_if_that_is_served(warmfs, origin):
    for served, used in [("auto", "tcp"), ("shm", "shm")]:
        worker = warmfs.worker("--source", *origin.source, "--transport", served, *METRICS)
        with Top(warmfs, worker.address) as top:
            top.await_state("live")
            assert meter(worker.log.read_text())()("worker_connections", transport=used) == 1


def test_it_outlasts_a_mount_that_freezes_and_is_replaced(warmfs, origin):
    mount = warmfs.mount(*origin.source)
    with Top(warmfs, mount.path) as top:
        top.await_state("live")
        with frozen(mount.pid):
            top.await_verdict("mount", "frozen")
            since = len(top.reports())
        top.await_state("resumed", since)
        # It is busy for the moment of each reading.
        wait_until(lambda: warmfs.run("unmount", mount.path, check=False).returncode == 0,
                   "unmount")
        mount.wait_until_gone()
        top.await_verdict("mount", "down")
        since = len(top.reports())
        warmfs.mount(*origin.source, at=mount.path)
        top.await_state("restarted", since)
        top.await_verdict("application", "idle")


def test_it_outlasts_a_worker_that_freezes_and_is_replaced(warmfs, origin):
    port = Port()
    worker = warmfs.worker("--source", *origin.source, listen=port.address)
    with Top(warmfs, worker.address) as top:
        assert top.await_state("live")["role"] == "worker"
        with frozen(worker.process.pid):
            top.await_verdict("worker", "frozen")
        top.await_state("live")
        since = len(top.reports())
        worker.stop()
        warmfs.worker("--source", *origin.source, listen=port.address)
        top.await_state("restarted", since)
        top.await_state("live")
    port.close()


class Terminal:
    """A pseudo-terminal that is the controlling one of a `warmfs top`."""

    def __init__(self, warmfs, target):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes, self.output = termios.tcgetattr(self.slave), ""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", warmfs.bin / "warmfs", "top", target, "--interval", "200ms"],
            stdin=self.slave, stdout=self.slave, stderr=self.slave,
            env=warmfs.env | {"TERM": "xterm"})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16).decode()
        return self.output

    def await_frame(self, holds, what):
        """`holds` is given the lines of the last whole frame."""
        def lines():
            frames = self.read().split("\033[1H")
            return len(frames) > 2 and [re.sub(r"\033\[\d*[Km]", "", line)
                                        for line in re.split(r"\033\[\d+H", frames[-2])]

        return wait_until(lambda: (frame := lines()) and holds(frame) and frame, what)

    def await_text(self, text):
        return self.await_frame(lambda frame: text in "\n".join(frame), text)


def test_it_fits_the_terminal_as_that_is_resized(warmfs, origin):
    mount = warmfs.mount(*origin.source)
    with Terminal(warmfs, mount.path) as terminal:
        assert len(terminal.await_text("Memory")) == 30
        terminal.resize(8, 40)
        frame = terminal.await_frame(lambda frame: len(frame) == 8 and max(map(len, frame)) <= 40,
                                     "a smaller frame")
        assert any(line.startswith("Bottleneck") for line in frame)
        assert "\n" not in terminal.output  # which could scroll


@pytest.mark.parametrize("key", ["q", "\x03"], ids=["q", "Ctrl-C"])
def test_it_restores_the_terminal_even_if_the_mount_is_frozen(warmfs, origin, key):
    mount = warmfs.mount(*origin.source)
    with Terminal(warmfs, mount.path) as terminal:
        terminal.await_text("is idle")
        assert termios.tcgetattr(terminal.slave) != terminal.modes
        with frozen(mount.pid):
            if key == "q":
                terminal.await_text("the mount does not answer")
            os.write(terminal.master, key.encode())
            wait_until(lambda: terminal.read().endswith(LEAVE), "the screen to be given back")
            assert terminal.process.wait(60) == 0
        assert termios.tcgetattr(terminal.slave) == terminal.modes
