"""fsbench soak: that warmfs passes it, that it can fail, and that it leaves nothing behind."""

import json
import os
import signal
import socket
import stat
import time
from contextlib import suppress

import pytest

from data import fill, pattern
from harness import BLOCK, KIB
from processes import descriptors, frozen, of_threads, states, suspend
from servers import spawn, wait_until
from soaking import IS_SANITIZED, MINUTE, Soak, assert_clean

SMALL = ["--cache-size=16M", "--threads=1", "--rest=50ms"]
FILES = {"large": pattern(1, 2 * BLOCK + 1), "empty": b""} | {
    f"small/{number}": pattern(number, 100 * KIB + number) for number in range(10)}


@pytest.mark.time_limit(400)
def test_a_minute_of_faults(warmfs):
    page = warmfs.folder / "soak.html"
    report = Soak(warmfs, f"--duration={MINUTE}", "--seed=39", "--fault-interval=3s",
                  "--cache-size=16M", "--report", page).finish(0)
    assert_clean(report, {"shm", "tcp"})
    assert "Memory over time" in page.read_text()
    if IS_SANITIZED:
        return
    assert {track: set(kinds) for track, kinds in report["fault_counts"].items()} == {
        "workers": {"kill", "restart", "freeze"}, "mounts": {"kill", "restart", "freeze", "hang"},
        "origin": {"refuse", "503", "cut", "stall"}}
    assert report["origin"]["bytes"] > 8 * report["bytes"] and report["origin"]["broken_requests"]
    for mount in report["mounts"]:
        assert sum(map(bool, mount["turns"].values())) == (8 if mount["written_bytes"] else 5)


def test_ctrl_c_gives_the_report_and_kill_9_leaves_nothing(warmfs):
    def start():
        soak = Soak(warmfs, *SMALL, "--seed=5", "--faults=hang", "--fault-interval=100ms",
                    "--hang-timeout=10m")
        return soak, soak.await_line(r"hang of (\S+)")[1]

    soak, victim = start()
    soak.process.send_signal(signal.SIGINT)
    report = soak.finish(-signal.SIGINT)
    assert report["interrupted"] and report["phases"][0]["errors"] == 0
    assert [fault["target"] for fault in report["faults"]] == [victim]

    soak, same_victim = start()
    assert same_victim == victim
    soak.process.kill()
    wait_until(soak.has_cleared_up, "its stage to clear up")
    soak.process.wait()


def test_kill_9_leaves_nothing_though_the_load_dies_closing_a_file_on_a_hung_mount(warmfs):
    soak = Soak(warmfs, *SMALL, "--seed=5", "--faults=hang", "--fault-interval=4s",
                "--hang-timeout=10m")
    load, point = soak.process.pid, soak.place("lone-hit")

    def is_writing():
        return any(link.lstat().st_mode & stat.S_IWUSR for link in descriptors(load, point))

    def is_caught_or_too_late():
        os.kill(load, signal.SIGCONT)
        time.sleep(0.02)
        suspend(load)
        wait_until(lambda: states(load) == {"T"} or soak.hung(), "its calls to end")
        return is_writing() or soak.hung()

    wait_until(is_caught_or_too_late, "a file to be open")
    victim = wait_until(soak.hung, "the hang")
    assert point in soak.commands()[victim]
    was_writing = is_writing()
    # The last thread to die closes the files, and the main one's end is what a child is told of.
    for thread in of_threads(load, "comm"):
        os.sched_setaffinity(thread, [min(os.sched_getaffinity(0))])
    os.setpriority(os.PRIO_PROCESS, load, os.nice(0) + 7)  # of that thread alone
    soak.process.kill()
    wait_until(soak.has_cleared_up, "its stage to clear up")
    soak.process.wait()
    if not was_writing:
        pytest.skip("the hang came before a file was open for writing")


def test_growth_fails_the_run(warmfs, running):
    soak = Soak(warmfs, *SMALL, "--faults=none", "--duration=10s", "--settle=0")
    host, port = soak.place("worker-hit").split(":")

    def has_ended():
        with suppress(OSError):  # each costs the worker a descriptor while it waits for a greeting
            running(socket.create_connection((host, port)))
        time.sleep(0.03)  # or the growth would soon meet a limit
        return soak.process.poll() is not None

    wait_until(has_ended, "the run to end")
    report = soak.finish(1)
    growing = {process["name"]: process["growing"] for process in report["processes"]}
    assert "descriptors" in growing["worker-hit"] and not growing["pair-steady supervisor"]
    assert report["flat"] is False and "is not flat" in report["error"]


def test_a_process_that_ends_unbidden_fails_the_run_though_its_mount_lives_on(warmfs):
    soak = Soak(warmfs, *SMALL, "--faults=none")
    warmfs.run("restart", soak.place("pair-steady"), check=False)
    assert "the process of pair-steady has ended by itself" in soak.finish(1)["error"]


def test_an_heir_that_dies_fails_the_run_though_the_next_one_serves(warmfs):
    soak = Soak(warmfs, *SMALL, "--faults=hang", "--fault-interval=100ms", "--hang-timeout=10m")
    point = soak.place(soak.await_line(r"hang of (\S+)")[1])

    def serving_pid():
        result = warmfs.run("status", "--no-walk", point, "--json", check=False)
        return result.returncode == 0 and json.loads(result.stdout)["mounts"][0]["pid"]

    hung = wait_until(soak.hung, "the hang")
    with frozen(soak.find("soak-stage")):
        os.kill(hung, signal.SIGKILL)
        os.kill(wait_until(serving_pid, "an heir"), signal.SIGKILL)
    assert "an heir has ended by itself" in soak.finish(1)["error"]


@pytest.fixture
def worker(warmfs, directory):
    fill(directory, FILES)
    return warmfs.worker("--source", directory.url, "--cache-size=32M")


def visit(warmfs, directory, worker, *flags):
    return Soak(warmfs, directory.url, "--workers", worker.address, "--threads=2", *flags)


def tree(directory):
    return {path: path.stat().st_ctime_ns for path in directory.root.rglob("*")}


def test_a_guest_injects_nothing_and_writes_only_if_asked(warmfs, directory, worker):
    sources = warmfs.new_folder() / "sources.ini"
    sources.write_text(f"[data]\nurl = {directory.url}\nrw = true\n")
    fill(directory, {"fsbench-soak-of-another-node/0": b"changes"})
    before, top = tree(directory), directory.root.stat().st_ctime_ns
    report = Soak(warmfs, "--sources", sources, "--workers", worker.address,
                  "--duration=500ms").finish(0)
    assert report["faults"] == [] and report["files"] == len(FILES) and report["flat"] is None
    assert directory.root.stat().st_ctime_ns == top and worker.process.poll() is None

    state = warmfs.new_folder()
    kept = state / "staging" / "20270131T235959Z-17"
    kept.parent.mkdir(mode=0o700)
    kept.write_bytes(b"the only copy")
    kept.with_suffix(".to").symlink_to("s3://bucket/last.pt")
    soak = visit(warmfs, directory, worker, "--rw", "--state-dir", state)
    wait_until(lambda: len(list(directory.root.glob("fsbench-soak-*/*"))) > 1, "a file")
    soak.process.send_signal(signal.SIGINT)
    assert soak.finish(-signal.SIGINT)["mounts"][0]["written_bytes"] > 0
    assert tree(directory) == before and kept.exists() and not soak.has_said("may be left")


def test_a_guest_that_is_killed_as_it_makes_its_folder_leaves_none(warmfs, directory, worker):
    before, log = tree(directory), warmfs.new_folder() / "log"
    load = spawn([warmfs.bin / "fsbench", "soak", directory.url, "--workers", worker.address,
                  "--rw"], log, env=warmfs.env)
    while not any(name.startswith("fsbench-soak-") for name in os.listdir(directory.root)):
        assert load.poll() is None, log.read_text()  # a pause would let its mkdir() return
    load.kill()
    load.wait()
    wait_until(lambda: warmfs.processes() == {worker.process.pid}, "its stage to clear up")
    assert tree(directory) == before


def test_one_wrong_byte_in_the_cache_is_noticed(warmfs, directory, worker):
    soak = visit(warmfs, directory, worker)
    arena = next(path for path in descriptors(worker.process.pid, "arena") if path.is_file())
    with open(arena, "r+b", buffering=0) as file:
        needle = FILES["small/3"][70000:70032]
        at = wait_until(lambda: os.pread(file.fileno(), 8 * BLOCK, 0).find(needle) + 1, "its block")
        os.pwrite(file.fileno(), bytes([needle[1] ^ 1]), at)
    soak.await_line("WRONG")
    soak.process.send_signal(signal.SIGINT)
    report = soak.finish(-signal.SIGINT, 1)  # its errors may have ended it first
    assert report["phases"][0]["mismatches"] > 0
    assert "small/3: the 36867 bytes from 65536 are not the origin's" in report["error"]


def test_a_file_that_is_short_in_the_store_is_noticed(warmfs, directory, worker):
    soak = visit(warmfs, directory, worker, "--rw", "--threads=1")

    def has_ended():
        for path in directory.root.glob("fsbench-soak-*/*"):
            with suppress(FileNotFoundError):
                os.truncate(path, 0)
        return soak.has_said("WRONG .* of 0 bytes, is not the file")

    wait_until(has_ended, "it to notice")
    soak.process.send_signal(signal.SIGINT)
    assert soak.finish(-signal.SIGINT, 1)["phases"][0]["mismatches"] > 0


def test_failed_reads_end_the_run_with_their_cause(warmfs, directory, worker):
    soak = visit(warmfs, directory, worker, "--threads=8", "--worker-patience=100ms")
    worker.stop()
    (phase,) = soak.finish(1)["phases"]
    assert phase["errors"] >= 32 and phase["mismatches"] == 0 and not phase["complete"]
    assert any("under no fault" in text and f"the mount says: worker {worker.address}" in text
               for text in phase["failures"])


def test_a_hang_ends_the_run(warmfs, directory, worker):
    soak = visit(warmfs, directory, worker, "--transport=tcp", "--worker-timeout=1m",
                 "--hang-limit=1s")
    with frozen(worker.process.pid):
        assert "HUNG" in soak.finish(1)["error"]


@pytest.mark.parametrize("flags, words", [
    (["--faults=kill,fire"], 'there is no "fire"'), (["--transport=rdma"], "needs --address"),
    (["/"], "go with --workers"), (["--workers=127.0.0.1:1"], "needs one SOURCE"),
    (["/", "--workers=127.0.0.1:1", "--faults=kill"], "nothing is injected"),
    (["--keep-logs=/"], "exists")])
def test_wrong_usage(warmfs, flags, words):
    assert words in warmfs.refused("soak", *flags, program="fsbench", status=2)
