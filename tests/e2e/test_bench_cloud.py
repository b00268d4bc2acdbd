"""fsbench SOURCE as a guest of real workers, and with secrets. No test here judges a speed."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from data import pattern
from harness import MIB
from servers import wait_until


@pytest.fixture(autouse=True)
def leaves_nothing_behind(warmfs):
    yield
    assert os.listdir(warmfs.env["TMPDIR"]) == []


def measure(warmfs, *args):
    return json.loads(warmfs.fsbench(*args, "--json").stdout)


def column(report, key):
    return [phase[key] for phase in report["phases"]]


class Cluster:
    """Workers that hold `others` MiB of somebody else's, and a folder that fsbench may read."""

    def __init__(self, warmfs, origin, others, workers=1, cache="32M"):
        for number in range(others):
            origin.put(f"other/{number}", bytes(MIB))
        for number in range(40):
            origin.put(f"run/{number}", pattern(number, 200000))
        started = [warmfs.worker("--source", origin.url, "--cache-size", cache)
                   for _ in range(workers)]
        self.flags = ["--workers", ",".join(worker.address for worker in started)]
        self.source = [f"{origin.url}run/", *self.flags]
        self.mount = warmfs.mount(origin.url, *self.flags, "--prefetch=off")
        for path in (self.mount / "other").iterdir():
            path.read_bytes()
        self.before = self.contents()

    def count(self, key):
        return sum(worker[key] for worker in self.mount.counters()["workers"])

    def contents(self):
        return [self.count(key) for key in ["blocks", "used_bytes", "evictions"]]


def test_each_repeat_is_cold_and_the_workers_are_left_as_they_were(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=4, workers=2)
    (cluster.mount / "run/0").read_bytes()
    before, fetched = cluster.contents(), cluster.count("origin_bytes")
    page = warmfs.folder / "page.html"
    report = measure(warmfs, *cluster.source, "--repeat=3", "--cache-salt=0", "--report", page)
    assert column(report, "origin_bytes") == [8000000, 8000000, 0, 0]
    assert cluster.count("origin_bytes") - fetched == 3 * 8000000
    assert all(column(report, "spread")) and "cold" in page.read_text()
    assert [sum(line["bytes"]) for line in column(report, "timeline")] == [8000000] * 4
    assert cluster.contents() == before


def test_it_takes_only_the_free_room(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=27)
    report = measure(warmfs, *cluster.source)
    assert 0 < report["bytes"] < 4 * MIB and any("free room" in note for note in report["notes"])
    assert column(report, "origin_bytes")[1:] == [report["bytes"], 0, 0]
    assert cluster.contents() == cluster.before


def test_what_is_read_ahead_beyond_the_limit_is_freed_too(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=1, cache="128M")
    web_folder.put("large/file", bytes(40 * MIB))
    for source in [cluster.source, [f"{web_folder.url}large/", *cluster.flags]]:
        report = measure(warmfs, *source, "--limit=5M", "--threads=1")
        assert report["limited"] and "--prefetch=off" not in report["mount_args"]
        assert cluster.contents() == cluster.before


def test_a_full_worker_is_used_only_if_it_may_evict(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=40)
    assert "--evict" in warmfs.refused(*cluster.source, program="fsbench")
    assert cluster.contents() == cluster.before
    assert column(measure(warmfs, *cluster.source, "--evict"), "origin_bytes")[2:] == [0, 0]
    assert cluster.count("used_bytes") == cluster.count("blocks") * MIB


def start(warmfs, *args):
    return subprocess.Popen([warmfs.bin / "fsbench", *args, "--json"], env=warmfs.env,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def own_mount(process):
    """The id and the command line of the mount that it has started."""
    for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        words = Path(f"/proc/{pid}/cmdline").read_text()
        if "--foreground" in words:
            return int(pid), words
    return None


@pytest.mark.parametrize("ending", ["interrupt", "death of its mount"])
def test_its_blocks_are_freed_however_it_ends(warmfs, running, ending):
    origin = running(subprocess.Popen(
        [warmfs.bin / "fsbench", "origin", "files=24x1M", "--origin-delay=60ms"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    url = json.loads(origin.stdout.readline())["url"]
    flags = [url, "--workers", warmfs.worker("--source", url, "--cache-size=128M").address]
    mount = warmfs.mount(*flags)
    process = start(warmfs, *flags, "--threads=1", "--prefetch=off", "--repeat=1000")
    wait_until(lambda: 0 < mount.worker()["blocks"] < 8, "the cold phase")
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(own_mount(process)[0], signal.SIGKILL)
    report = json.loads(process.communicate()[0])
    assert process.returncode == (-signal.SIGINT if ending == "interrupt" else 1)
    assert report["error"] and column(report, "name")[:2] == ["direct", "cold"]
    wait_until(lambda: mount.worker()["blocks"] == 0, "the last fill to end")


def test_a_secret_reaches_its_mount_and_no_command_line(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    flags = warmfs.folder / "flags"
    flags.write_text("--header=X-Key: secret\n")
    worker = warmfs.worker("--source", web_folder.url)
    process = start(warmfs, web_folder.url, "--source-flags", flags, "--workers", worker.address,
                    "--wait-workers=2")
    wait_until(lambda: own_mount(process), "its mount")
    pid, words = own_mount(process)
    handed = Path(f"/proc/{pid}/fd/0").read_text()
    process.send_signal(signal.SIGINT)
    assert "secret" not in words + "".join(process.communicate())
    assert handed == flags.read_text()
    mount = warmfs.mount(web_folder.url, "--source-flags", flags)
    assert "--header=X-Key: ***" in measure(warmfs, mount.path)["mount_args"]
    flags.write_text("\nX-Key: secret\n")
    assert warmfs.refused(web_folder.url, "--source-flags", flags, status=2,
                          program="fsbench").endswith("flags:2: a line is --name=value\n")
