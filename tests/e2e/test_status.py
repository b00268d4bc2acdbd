"""What warmfs status shows of children, workers and blocks."""

import os

from clusters import await_fills, workers_flags
from data import fill, pattern
from harness import BLOCK


def status(warmfs, path, *flags):
    (report,) = warmfs.report("status", path, *flags)["paths"]
    return report


def test_each_child_adds_up_all_below_it(warmfs, mount_through, transport, bucket):
    fill(bucket, {"a/x/deep/1": bytes(100), "a/y/2": bytes(20), "b": bytes(3), "c/4": bytes(4000),
                  "d\x1b[2J": b""})
    mount = mount_through(transport, bucket)
    for name in ["a/x/deep/1", "b"]:
        (mount / name).read_bytes()
    report = status(warmfs, mount.path)
    assert [[child[key] for key in ["name", "directory", "files", "bytes", "ram_bytes"]]
            for child in report["children"]] == [
        ["a", True, 2, 120, 100], ["b", False, 1, 3, 3], ["c", True, 1, 4000, 0],
        ["d\x1b[2J", False, 1, 0, 0]]
    short = status(warmfs, mount.path, "--limit", "1")
    assert (short["children"], short["left_out"]) == (report["children"][:1], 3)
    assert (short["files"], short["cached_bytes"]) == (5, 103)

    text = warmfs.run("status", mount.path).stdout
    assert "83% 120 B 100 B 0 B 0 B a/" in " ".join(text.split()) and "\x1b" not in text


def test_an_answer_may_be_longer_than_an_ioctl(warmfs, directory):
    names = sorted(f"{'é' * 100}{number}" for number in range(1200))
    fill(directory, dict.fromkeys(names, b"x"))
    mount = warmfs.mount(directory.url)
    assert status(warmfs, mount.path)["left_out"] == 200
    report = status(warmfs, mount.path, "--limit", "5000")
    assert [child["name"] for child in report["children"]] == names
    assert "and 1160 more" in warmfs.run("status", mount.path).stdout


def test_a_files_blocks_are_shown_at_their_workers(warmfs, web_folder):
    web_folder.put("large", pattern(1, 12 * BLOCK + 5))
    workers = [warmfs.worker("--source", web_folder.url, "--cache-size", "128M") for _ in range(3)]
    mount = warmfs.mount(web_folder.url, "--prefetch", "off", "--direct-io",
                         *workers_flags(workers))
    wanted = [0, 3, 4, 7, 12]
    with open(mount / "large", "rb") as file:
        for index in wanted:
            os.pread(file.fileno(), 1, index * BLOCK)
    await_fills(mount)

    report = status(warmfs, mount / "large")
    blocks = report["blocks"]
    assert [block["index"] for block in blocks if block["ram"]] == wanted
    assert (len(blocks), blocks[12]["offset"], blocks[12]["bytes"]) == (13, 12 * BLOCK, 5)
    for worker in mount.workers():
        own = [block for block in blocks if block["worker"] == worker["address"]]
        assert sum(block["ram"] for block in own) == worker["blocks"]
        assert [(share["bytes"], share["cached_bytes"]) for share in report["workers"]
                if share["address"] == worker["address"]] == [
            (sum(block["bytes"] for block in own),
             sum(block["bytes"] for block in own if block["ram"]))][:len(own)]
    assert warmfs.run("status", mount / "large").stdout.count("not cached") == 8
