"""A trace, and the metrics of FUSE, against what programs are known to have done."""

import json
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from pathlib import Path

from clusters import await_fills
from data import fill, in_parallel, pattern
from harness import KIB, MIB, skip_unavailable
from odd_server import OddServer
from processes import suspend
from servers import wait_until
from tracing import Trace
from watching import EXACT, METRICS, meter

SMALL = {f"small/{number}": pattern(number, 5000) for number in range(40)}


def read_at(path, offsets, size):
    with open(path, "rb", buffering=0) as file:
        for offset in offsets:
            assert len(os.pread(file.fileno(), size, offset)) == size


def pick(events, *keys):
    return [tuple(event[key] for key in keys) for event in events]


def test_a_read_is_shown_with_its_process_and_who_served_it(
        warmfs, mount_through, transport, directory):
    fill(directory, {"a/file": pattern(1, 20000), "other": b"1"})
    mount = mount_through(transport, directory, *EXACT)
    began = time.time()
    trace = Trace(warmfs, mount / "a", "--json")
    for offset in [100, 7000]:
        in_parallel(lambda offsets: read_at(mount / "a/file", offsets, 300), [[offset]])
        await_fills(mount)
    assert not (mount / "a/absent").exists() and (mount / "other").read_bytes()

    events = trace.events()
    server = mount.worker()["address"] if transport != "embedded" else "embedded"
    assert pick([event for event in events if event["op"] == "read"],
                "path", "offset", "size", "result", "server", "tier") == [
        ("/a/file", 100, 300, "ok", server, "origin"), ("/a/file", 7000, 300, "ok", server, "ram")]
    assert ("lookup", "/a/absent", "ENOENT") in pick(events, "op", "path", "result")
    with open("/proc/self/comm") as name:
        assert set(pick(events, "pid", "process")) == {(os.getpid(), name.read().strip())}
    assert all(event["path"].startswith("/a") and event["seconds"] > 0
               and began < event["time"] < time.time() for event in events)


def test_every_change_is_traced_and_counted_alike(warmfs, mount_rw, directory):
    mount = mount_rw(directory, *METRICS)
    scrape = meter(mount.log())
    trace, before = Trace(warmfs, mount.path, "--json"), scrape()
    (mount / "d").mkdir()
    with open(mount / "d/f", "w+b", buffering=0) as file:
        file.write(b"12345")
        os.posix_fallocate(file.fileno(), 0, 9)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 5, 0) == b"12345"
        during = scrape()
        os.fsync(file.fileno())
    (mount / "d/f").chmod(0o600)
    (mount / "d/f").rename(mount / "d/g")
    os.close(os.open(mount / "d/g", os.O_RDONLY | os.O_SYNC))
    assert os.listdir(mount / "d") == ["g"] and os.statvfs(mount.path).f_blocks
    (mount / "d/g").unlink()
    (mount / "d").rmdir()

    def releases():
        """No program waits for these."""
        moved = scrape() - before
        return [moved("fuse_request_seconds_count", op=op) for op in ["release", "releasedir"]]

    wait_until(lambda: releases() == [2, 1] and not scrape()("fuse_requests_in_flight"), "releases")

    events, moved = trace.events(), scrape() - before
    assert set(pick(events, "op", "path")) >= {
        ("mkdir", "/d"), ("create", "/d/f"), ("write", "/d/f"), ("fallocate", "/d/f"),
        ("fsync", "/d/f"), ("flush", "/d/f"), ("setattr", "/d/f"), ("rename", "/d/f"),
        ("open", "/d/g"), ("opendir", "/d"), ("readdir", "/d"), ("statfs", "/"),
        ("unlink", "/d/g"), ("rmdir", "/d")}
    assert ("read", 9, "mount", "staging") in pick(events, "op", "size", "server", "tier")
    counts = Counter(event["op"] for event in events)
    for op in moved.labels("fuse_request_seconds_count", "op"):
        assert moved("fuse_request_seconds_count", op=op) == counts[op], op
    assert (moved("fuse_bytes_total", op="write"), moved("fuse_bytes_total", op="read")) == (5, 9)
    assert (during("files_being_written"), during("staging_used_bytes")) == (1, 9)
    assert moved("publishes_total", result="done") == 1
    assert scrape()("files_being_written") == scrape()("fuse_requests_in_flight") == 0


def test_commands_are_not_load(warmfs, mount_rw, directory):
    fill(directory, SMALL)
    mount = mount_rw(directory, *METRICS)
    scrape = meter(mount.log())
    trace, before = Trace(warmfs, mount.path, "--json"), scrape()
    for command in ["errors", "log-level", "status", "load"]:
        warmfs.run(command, mount.path)
    assert {event["op"] for event in trace.events()} <= {"getattr"}  # the kernel checks the mode
    moved = scrape() - before
    assert moved("fuse_request_seconds_count") == moved("fuse_request_seconds_count", op="getattr")


def test_files_being_read_rise_and_fall(warmfs, directory):
    fill(directory, SMALL)
    mount = warmfs.mount(directory.url, *EXACT, *METRICS)
    scrape = meter(mount.log())

    def read_and_count():
        for name in list(SMALL)[:3]:
            read_at(mount / name, [0, 100], 100)
        return scrape()("files_being_read")

    wait_until(lambda: read_and_count() == 3, "three files to be counted")
    wait_until(lambda: scrape()("files_being_read") == 0, "them to age")


def test_a_summary_names_the_access_pattern(warmfs, directory):
    fill(directory, SMALL | {"stream": bytes(4 * MIB), "shuffle": bytes(4 * MIB)})
    mount = warmfs.mount(directory.url, *EXACT)
    traces = {name: Trace(warmfs, mount / name, "--summary", "--json")
              for name in ["small", "stream", "shuffle"]}
    for_people = Trace(warmfs, mount / "small", "--summary")
    for name in SMALL:
        read_at(mount / name, [0], 5000)
    read_at(mount / "stream", [0], 64 * KIB)
    await_fills(mount)
    read_at(mount / "stream", range(64 * KIB, 4 * MIB, 64 * KIB), 64 * KIB)
    read_at(mount / "shuffle", random.Random(1).sample(range(0, 4 * MIB, 4096), 100), 4096)

    summaries = {name: trace.summary() for name, trace in traces.items()}
    assert pick([summary["reads"] for summary in summaries.values()], "pattern", "count") == [
        ("whole_files", 40), ("sequential", 64), ("random", 100)]
    stream = summaries["stream"]
    assert pick(stream["operations"], "op", "count", "bytes")[0] == ("read", 64, 4 * MIB)
    assert {"up_to_bytes": 64 * KIB, "count": 64} in stream["reads"]["sizes"]
    assert pick(stream["servers"], "server", "tier", "count") == [
        ("embedded", "ram", 63), ("embedded", "origin", 1)]
    assert pick(stream["files"], "path", "bytes") == [("/stream", 4 * MIB)]
    assert pick(stream["processes"], "pid", "bytes")[0] == (os.getpid(), 4 * MIB)
    text = "\n".join(for_people.stop())
    assert "whole small files (100% whole files" in text and "100% up to 16" in text


def test_concurrency_and_slow_operations_are_seen(warmfs, running):
    server = running(OddServer({f"{number}": b"1" for number in range(5)}))
    mount = warmfs.mount(server.url, *EXACT)
    assert all((mount / name).stat() for name in server.files)
    asked, together = set(), threading.Event()

    def hold_until_all_have_come(request):
        asked.add(request.path[1:])
        if asked >= server.files.keys():
            time.sleep(0.1)
            together.set()
        return not together.wait(30)

    server.intercept = hold_until_all_have_come
    summary = Trace(warmfs, mount.path, "--summary", "--json", "--op=read")
    slow = Trace(warmfs, mount.path, "--json", "--slower-than=100ms", "--op=read")
    failed = Trace(warmfs, mount.path, "--json", "--failed")
    others = Trace(warmfs, mount.path, "--json", f"--pid={mount.pid}")
    in_parallel(lambda name: read_at(mount / name, [0], 1), server.files)

    report = summary.summary()
    assert report["concurrency"]["peak"] == 5
    assert 0.5 <= report["concurrency"]["mean"] * report["seconds"] <= 5 * report["seconds"]
    assert sorted(event["path"][1:] for event in slow.events()) == list(server.files)
    assert failed.events() == others.events() == []


def test_a_worker_is_traced_like_a_mount(warmfs, directory):
    fill(directory, SMALL)
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--transport", "tcp", *EXACT)
    trace = Trace(warmfs, worker.address, "--json")
    summary = Trace(warmfs, worker.address, "--json", "--summary")
    for name in SMALL:
        read_at(mount / name, [0], 5000)
    reads = [event for event in trace.events() if event["op"] == "read"]
    assert pick(reads, "path", "size") == [(directory.url + name, 5000) for name in SMALL]
    assert summary.summary()["reads"]["pattern"] == "whole_files"


def test_text_is_a_line_for_each_and_ends_when_asked(warmfs, directory):
    fill(directory, {"new\nline\x1b": bytes(100)})
    mount = warmfs.mount(directory.url, *EXACT)
    counted = Trace(warmfs, mount.path, "--count=2", "--op=read")
    read_at(mount / "new\nline\x1b", [10, 20, 30], 5)
    heading, *lines = counted.wait()
    rows = [dict(zip(heading.split(), line.split())) for line in lines]
    assert pick(rows, "PID", "OFFSET", "SIZE", "PATH") == [
        (str(os.getpid()), offset, "5", r"/new\x0aline\x1b") for offset in ["10", "20"]]

    report = json.loads(
        warmfs.run("trace", mount.path, "--summary", "--json", "--duration=200ms").stdout)
    assert (report["seconds"], report["lost"], report["reads"]["pattern"]) == (0.2, 0, "none")
    assert "more than 0" in warmfs.refused("trace", mount.path, "--duration=0", status=2)
    headless = warmfs.execute("sh", "-c", '"$0" trace "$1" | true', warmfs.bin / "warmfs",
                              mount.path)
    assert "cannot write" not in headless.stderr

    unmounted = Trace(warmfs, mount.path, "--summary")
    mount.unmount()
    assert "operations in" in unmounted.wait()[0]


def test_an_unmount_under_a_question_is_no_failure(warmfs, directory):
    mount = warmfs.mount(directory.url)
    trace = Trace(warmfs, mount.path, "--summary")
    waits_in = Path(f"/proc/{trace.process.pid}/wchan")
    if not waits_in.exists():
        skip_unavailable("this kernel does not tell where a process waits")
    try:
        suspend(mount.pid)
        wait_until(lambda: re.search("request|fuse", waits_in.read_text()), "a question")
        warmfs.run("unmount", "--lazy", mount.path)
    finally:
        os.kill(mount.pid, signal.SIGKILL)
    assert "operations in" in trace.wait()[0] and "unmounted" in trace.log.read_text()


def test_listeners_that_fall_silent_lapse(warmfs, directory):
    fill(directory, {"file": b"1"})
    mount = warmfs.mount(directory.url, *EXACT, *METRICS)
    scrape = meter(mount.log())
    killed, stopped, polite = (Trace(warmfs, mount.path, "--json", "--op=read") for _ in range(3))
    assert scrape()("trace_listeners") == 3
    polite.stop()
    assert scrape()("trace_listeners") == 2
    killed.process.kill()
    killed.process.wait()
    stopped.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: scrape()("trace_listeners") == 0, "both to lapse")

    stopped.process.send_signal(signal.SIGCONT)
    wait_until(lambda: scrape()("trace_listeners") == 1, "one to come back")
    read_at(mount / "file", [0], 1)
    gap, read = stopped.events()
    assert gap == {"schema": 1, "lost": None} and read["path"] == "/file"
