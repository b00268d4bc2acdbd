"""Directory sources, with their links and hangs, and what becomes of a source's flags."""

import fcntl
import json
import os
import subprocess
import time

import pytest

from data import drop_page_cache, pattern
from harness import BLOCK, NOBODY, skip_unavailable
from processes import frozen, thread_names
from servers import wait_until

PROMPT_S = 10  # well short of the 30 s for which a request waits
DESCRIBE = 2 << 30 | 16383 << 16 | 0xB7 << 8 | 0xC1


def test_a_snapshot_shows_its_blobs_once_the_flag_in_the_log_is_given(warmfs):
    model = warmfs.folder / "model"
    (model / "blobs").mkdir(parents=True)
    (model / "blobs/1").write_bytes(pattern(1, BLOCK + 1))
    snapshot = model / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "weights").symlink_to("../../blobs/1")

    state = warmfs.new_folder()
    assert os.listdir(warmfs.mount(snapshot, "--state-dir", state).path) == []
    assert f"give --allow-links-into {model}/blobs\n" in (state / "log").read_text()
    mount = warmfs.mount(snapshot, "--allow-links-into", "model/blobs")
    assert (mount / "weights").read_bytes() == pattern(1, BLOCK + 1)


def skip_leak_check(warmfs):
    """LeakSanitizer halts every thread at the exit, and would wait for those that hang."""
    warmfs.env["LSAN_OPTIONS"] = "detect_leaks=0"


@pytest.fixture
def remote(warmfs, directory):
    """A mount that stands in for NFS. Every open and read of it goes to its daemon."""
    for name in ["cached", *(f"cold/{i}" for i in range(80))]:
        directory.put(name, pattern(name, 1000))
    return warmfs.mount(directory.url, "--direct-io", "--metadata-ttl", "forever")


@pytest.fixture
def start_reading(warmfs):
    readers = []

    def start(path):
        readers.append(subprocess.Popen(["cat", path], stdout=subprocess.PIPE))
        return readers[-1]

    yield start
    for reader in readers:
        with reader:
            reader.kill()


def test_a_hung_source_holds_up_only_its_own_cold_reads(warmfs, remote, new_origin, transport,
                                                        start_reading):
    healthy = new_origin("directory")
    healthy.put("file", b"healthy")
    file = warmfs.folder / "sources.ini"
    file.write_text(f"[nfs]\nurl = {remote.path}\n[disk]\nurl = {healthy.url}\n")
    worker = None if transport == "embedded" else warmfs.worker("--sources", file)
    through = ["--workers", worker.address, "--transport", transport] if worker else []
    mount = warmfs.mount("--sources", file, *through)
    assert (mount / "nfs/cached").read_bytes() == pattern("cached", 1000)
    cold = list((mount / "nfs/cold").iterdir())
    drop_page_cache(mount / "nfs")

    with frozen(remote.pid):
        readers = [start_reading(path) for path in cold]
        serving = worker.process.pid if worker else mount.pid
        wait_until(lambda: thread_names(serving).count("warmfs-dir") >= 64, "all to be taken")
        start = time.monotonic()
        assert (mount / "nfs/cached").read_bytes() == pattern("cached", 1000)
        assert (mount / "disk/file").read_bytes() == b"healthy"
        assert mount.worker()["up"]
        assert time.monotonic() - start < PROMPT_S
        assert all(reader.poll() is None for reader in readers)
    for path, reader in zip(cold, readers):
        assert reader.communicate(timeout=PROMPT_S)[0] == pattern(f"cold/{path.name}", 1000)
    mount.unmount()
    if worker:
        worker.stop()


@pytest.mark.parametrize("stopped", ["mount", "worker"])
def test_stopping_does_not_wait_for_a_hung_source(warmfs, remote, start_reading, stopped):
    skip_leak_check(warmfs)
    worker = warmfs.worker("--source", remote.path) if stopped == "worker" else None
    mount = warmfs.mount(remote.path, *(["--workers", worker.address] if worker else []))
    assert len(os.listdir(mount / "cold")) == 80
    requests = mount.worker()["origin_requests"]
    with frozen(remote.pid):
        reader = start_reading(mount / "cold/0")
        wait_until(lambda: mount.worker()["origin_requests"] > requests, "the read to hang")
        start = time.monotonic()
        if worker:
            worker.stop()
        else:
            reader.kill()
            reader.wait(PROMPT_S)
            mount.unmount()
        assert time.monotonic() - start < PROMPT_S


def test_a_source_that_is_hung_at_the_start_is_refused(warmfs, remote):
    skip_leak_check(warmfs)
    point = warmfs.new_folder()
    os.listdir(remote.path)
    with frozen(remote.pid):
        # The first path resolves from the kernel's cache, and the second does not.
        starts = [warmfs.start("mount", "-f", remote.path, point),
                  warmfs.start("worker", "--listen", "127.0.0.1:0", "--source", remote / "a/b")]
        for process, log in starts:
            assert process.wait(2 * PROMPT_S) == 1
            assert "no answer for 8 s" in log.read_text()


def test_a_flag_that_no_source_takes_is_noted(warmfs, directory, web_folder):
    point = warmfs.new_folder()
    said = warmfs.run("mount", directory.url, "--header", "A: secret", point).stderr
    warmfs.run("unmount", point)
    assert "--header has no effect" in said and "secret" not in said

    file = warmfs.folder / "sources.ini"
    file.write_text(f"profile = p\nheader = A: b\n[disk]\nurl = {directory.url}\nregion = r\n"
                    f"[web]\nurl = {web_folder.url}\n")
    worker = warmfs.worker("--sources", file, "--allow-links-into", directory.url)
    notes = [line for line in worker.log.read_text().splitlines() if "has no effect" in line]
    assert len(notes) == 2
    assert "line 3: [disk]: --region" in notes[0] and "--profile" in notes[1]


def describe_as(uid, path):
    folder = os.open(path, os.O_RDONLY)
    answer = bytearray(16383)
    os.seteuid(uid)
    try:
        fcntl.ioctl(folder, DESCRIBE, answer)
    finally:
        os.seteuid(0)
        os.close(folder)
    return answer.partition(b"\0")[0].decode()


def test_other_users_are_not_told_a_mount_s_secrets(warmfs, web_folder):
    if os.geteuid() != 0:
        skip_unavailable("asking as another user needs root")
    mount = warmfs.mount(web_folder.url, "--header", "X-Key: secret", "--allow-other")
    assert "--header=X-Key: secret" in json.loads(describe_as(0, mount.path))["source_flags"]
    answer = describe_as(NOBODY, mount.path)
    assert "secret" not in answer
    assert json.loads(answer)["withheld_flags"] == ["--header=X-Key: ***"]


def test_fsbench_takes_a_mount_s_secrets_and_does_not_report_them(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    mount = warmfs.mount(web_folder.url, "--header", "X-Key: secret")
    result = warmfs.fsbench(mount.path, "--json")
    assert "--header=X-Key: ***" in json.loads(result.stdout)["mount_args"]
    assert "secret" not in result.stdout + result.stderr
