"""What speed rests on, as far as it can be counted: messages, requests, memory and wake-ups."""

import json
import os
import random
import re
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from data import drop_page_cache, file_sizes, in_parallel
from harness import BIN, BLOCK, KIB, MIB
from origins import Origin
from servers import wait_until


class SimulatedBucket(Origin):
    """fsbench origin, which counts requests by kind."""

    def __init__(self, *args):
        self._process = Popen([BIN / "fsbench", "origin", *args], text=True,
                              stdin=PIPE, stdout=PIPE)
        state = json.loads(self._process.stdout.readline())
        self.url = f"s3://{state['bucket']}/"
        self.flags = ("--endpoint", state["url"], "--no-sign-request")

    def __getitem__(self, counter):
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())[counter]

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0


@pytest.fixture
def simulate():
    with ExitStack() as stack:
        def start(*args):
            bucket = SimulatedBucket("--origin-delay=0", "--origin-rate=0", *args)
            stack.callback(bucket.close)
            return bucket

        yield start


def small(mount, number):
    return mount / f"files/{number // 1000:04}/{number:07}.bin"


def test_a_small_file_costs_one_get_and_one_fuse_message(mount_through, transport, simulate):
    bucket = simulate("files=2500x16K")
    mount = mount_through(transport, bucket)
    os.listdir(mount.path)
    heads, lists = bucket["heads"], bucket["lists"]
    names = list(file_sizes(mount.path))
    assert (len(names), bucket["lists"] - lists, bucket["gets"]) == (2500, 4, 0)

    random.Random(1).shuffle(names)
    in_parallel(lambda name: (mount / name).read_bytes(), names, threads=32)
    assert bucket["heads"] == heads
    assert 2500 <= bucket["gets"] <= 2500 * 1.02  # a few stragglers may be raced

    def messages_of_a_pass():
        drop_page_cache(mount.path)
        before = mount.fuse()
        for name in names:
            with open(mount / name, "rb", buffering=0) as file:
                file.read(16 * KIB)
        return {kind: mount.fuse()[kind] - before[kind] for kind in ("reads", "lookups")}

    # Dropping pages is advice. A page that stays splits its file's read in two, now and then.
    passes = [messages_of_a_pass() for _ in range(3)]
    assert {"reads": 2500, "lookups": 0} in passes
    assert all(seen["reads"] <= 2505 and seen["lookups"] == 0 for seen in passes), passes


def test_reading_some_files_whole_fetches_the_rest_of_their_directory(
        mount_through, transport, simulate):
    bucket = simulate("files=2000x4K")
    mount = mount_through(transport, bucket)
    for number in range(500, 505):
        small(mount, number).read_bytes()
    assert bucket["gets"] == 5
    for number in range(505, 520):
        small(mount, number).read_bytes()

    def is_fetched_as_the_job_reads_on():
        with open(small(mount, 500), "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.read()
        return mount.worker()["blocks"] == 1000

    wait_until(is_fetched_as_the_job_reads_on, "the directory")


def test_no_neighbours_for_a_look_at_the_ends_or_with_prefetch_off(mount_through, simulate):
    bucket = simulate("files=1000x2M")
    mount = mount_through("embedded", bucket, "--direct-io")
    for number in range(30):
        with open(small(mount, number), "rb", buffering=0) as file:
            file.read(100)
            os.pread(file.fileno(), 100, 2 * MIB - 100)
    plain = mount_through("embedded", bucket, "--prefetch", "off")
    for number in range(30):
        small(plain, number).read_bytes()
    assert (mount.worker()["blocks"], plain.worker()["blocks"]) == (30, 30)


def test_neighbours_evict_nothing(mount_through, transport, simulate):
    mount = mount_through(transport, simulate("files=1000x64K"), cache_size="8M")
    for number in range(10):
        small(mount, number).read_bytes()
    wait_until(lambda: mount.worker()["used_bytes"] == 8 * MIB, "the cache to fill")
    wait_until(lambda: mount.worker()["filling_blocks"] == 0, "the fills to end")
    assert mount.worker()["evictions"] <= 2  # by the last two reads themselves


def test_a_crowded_cache_fetches_nothing_twice(mount_through, transport, simulate):
    bucket = simulate("files=128x512K", "--origin-delay=5ms")
    mount = mount_through(transport, bucket, "--prefetch", "off", "--direct-io", cache_size="8M")

    def read(number):
        with open(small(mount, number), "rb", buffering=0) as file:
            return len(file.read(512 * KIB))

    assert set(in_parallel(read, range(128), threads=32)) == {512 * KIB}
    assert mount.worker()["origin_bytes"] == 64 * MIB


def test_a_walk_lists_the_next_directories_ahead(mount_through, transport, simulate):
    bucket = simulate("files=20000x1")
    mount = mount_through(transport, bucket)
    folders = sorted((mount / "files").iterdir())
    lists = bucket["lists"]
    for folder in folders[:3]:
        os.listdir(folder)
    wait_until(lambda: bucket["lists"] - lists == 20, "the siblings")
    assert len(file_sizes(mount / "files")) == 20000 and bucket["lists"] - lists == 20


def test_a_large_file_is_fetched_once_and_random_reads_fetch_no_more(mount_through, simulate):
    bucket = simulate("files=1x128M", "huge=1x100G")
    mount = mount_through("embedded", bucket, cache_size="1G")
    small(mount, 0).read_bytes()
    assert mount.worker()["origin_bytes"] == 128 * MIB
    with open(mount / "huge/0000/0000000.bin", "rb", buffering=0) as file:
        for block in random.Random(2).sample(range(25000), 20):
            os.pread(file.fileno(), 4 * KIB, block * BLOCK + MIB)
    assert mount.worker()["blocks"] == 32 + 20


def test_a_file_larger_than_the_cache_is_fetched_once(mount_through, transport, simulate):
    mount = mount_through(transport, simulate("files=1x512M"), "--direct-io", cache_size="128M")
    with open(small(mount, 0), "rb", buffering=0) as file:
        while file.read(MIB):
            wait_until(lambda: file.tell() % (16 * MIB) or not mount.worker()["filling_blocks"],
                       "read-ahead to get ahead")
    assert mount.worker()["origin_bytes"] <= 1.02 * 512 * MIB


def status_of(pid, field):
    text = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return [int(value) for value in re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)]


def skip_if_sanitized(mount):
    if re.search(r"lib[at]san", Path(f"/proc/{mount.pid}/maps").read_text()):
        pytest.skip("a sanitizer has memory and a thread of its own")


def test_many_half_read_files_stay_within_the_buffers(mount_through, simulate):
    mount = mount_through("tcp", simulate("files=500x2M"), "--buffer-size", "8M", "--direct-io",
                          cache_size="64M")
    skip_if_sanitized(mount)
    before = status_of(mount.pid, "RssAnon")[0] * KIB
    with ExitStack() as stack:
        files = [stack.enter_context(open(small(mount, number), "rb", buffering=0))
                 for number in range(500)]
        assert set(in_parallel(lambda file: len(file.read(MIB)), files, threads=64)) == {MIB}
        assert status_of(mount.pid, "RssAnon")[0] * KIB - before <= 8 * MIB + 4 * MIB


def test_an_idle_mount_does_not_wake(mount_through, transport, simulate):
    mount = mount_through(transport, simulate("files=1x1M"))
    skip_if_sanitized(mount)
    small(mount, 0).read_bytes()

    def switches():
        return status_of(mount.pid, "(?:non)?voluntary_ctxt_switches")

    def is_still_for_three_seconds():
        before = switches()
        time.sleep(3)
        return switches() == before

    wait_until(is_still_for_three_seconds, "the daemon to rest")
