"""What speed rests on, as far as it can be counted: messages, requests, memory and wake-ups."""

import os
import random
import re
import time
from contextlib import ExitStack
from itertools import cycle

import pytest

from clusters import await_fills
from data import drop_page_cache, file_sizes, in_parallel
from harness import BLOCK, KIB, MIB, sanitizer
from origins import SimulatedBucket, small
from processes import memory_kib, of_threads
from servers import wait_until

unsanitized = pytest.mark.skipif(bool(sanitizer()),
                                 reason="a sanitizer has memory and a thread of its own")


@pytest.fixture
def simulate():
    with ExitStack() as stack:
        def start(*args):
            bucket = SimulatedBucket("--origin-delay=0", "--origin-rate=0", *args)
            stack.callback(bucket.close)
            return bucket

        yield start


def read_past_the_page_cache(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.read()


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
    passes, exact = [], {"reads": 2500, "lookups": 0}
    while exact not in passes and len(passes) < 3:
        passes.append(messages_of_a_pass())
    assert exact in passes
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

    # After a pause only new misses begin the prefetch again, and these are the last in its order.
    numbers = cycle(reversed(range(500)))

    def is_fetched_as_the_job_reads_on():
        read_past_the_page_cache(small(mount, next(numbers)))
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

    def is_full_as_the_job_reads_on():
        read_past_the_page_cache(small(mount, 9))
        return mount.worker()["used_bytes"] == 8 * MIB

    wait_until(is_full_as_the_job_reads_on, "the cache to fill")
    await_fills(mount)
    assert mount.worker()["evictions"] <= 2  # by the last two reads themselves


def test_a_crowded_cache_fetches_nothing_twice(mount_through, transport, simulate):
    bucket = simulate("files=128x512K", "--origin-delay=5ms")
    mount = mount_through(transport, bucket, "--prefetch", "off", "--direct-io", cache_size="8M")

    def is_late(number):
        """A worker keeps a block for a second, for the mount that has waited for it."""
        with open(small(mount, number), "rb", buffering=0) as file:
            began = time.monotonic()
            assert len(file.read(512 * KIB)) == 512 * KIB
            return time.monotonic() - began >= 1

    late = sum(in_parallel(is_late, range(128), threads=32))
    assert 128 <= mount.worker()["origin_bytes"] / (512 * KIB) <= 128 + late


def test_a_walk_lists_the_next_directories_ahead(mount_through, transport, simulate):
    bucket = simulate("files=20000x1")
    mount = mount_through(transport, bucket)
    folders = sorted((mount / "files").iterdir())
    lists = bucket["lists"]
    began = []
    for folder in folders:
        began.append(time.monotonic())
        os.listdir(folder)
        if len(began) >= 3 and time.monotonic() - began[-3] < 2:  # a longer pause ends a walk
            break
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


@unsanitized
def test_many_half_read_files_stay_within_the_buffers(mount_through, simulate):
    mount = mount_through("tcp", simulate("files=500x2M"), "--buffer-size", "8M", "--direct-io",
                          cache_size="64M")
    before = memory_kib(mount.pid, "RssAnon") * KIB
    with ExitStack() as stack:
        files = [stack.enter_context(open(small(mount, number), "rb", buffering=0))
                 for number in range(500)]
        assert set(in_parallel(lambda file: len(file.read(MIB)), files, threads=64)) == {MIB}
        assert memory_kib(mount.pid, "RssAnon") * KIB - before <= 8 * MIB + 4 * MIB


@unsanitized
def test_an_idle_mount_does_not_wake(mount_through, transport, simulate):
    mount = mount_through(transport, simulate("files=1x1M"), "--worker-timeout", "2s")
    small(mount, 0).read_bytes()

    def switches():
        text = "".join(of_threads(mount.pid, "status").values())
        return re.findall(r"ctxt_switches:\s*(\d+)", text)

    def is_still_for_three_seconds():
        before = switches()
        time.sleep(3)
        return switches() == before

    wait_until(is_still_for_three_seconds, "the daemon to rest")
