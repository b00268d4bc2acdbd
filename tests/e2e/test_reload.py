"""warmfs reload and SIGHUP, while readers read."""

import os
import resource
import signal

import pytest

from clusters import total, workers_flags
from data import fill, pattern
from harness import AS_NOBODY
from odd_server import OddServer
from origins import write_sources
from readers import Readers
from servers import wait_until

FILES = {str(number): pattern(number, 50000) for number in range(20)}


def fetched(mount):
    return total(mount, "origin_bytes")


@pytest.mark.parametrize("separate", [True, False], ids=["workers", "embedded"])
def test_sources_come_and_go_under_load_and_no_block_is_lost(warmfs, new_origin, separate):
    old, new, other = new_origin("s3"), new_origin("s3"), new_origin("s3")
    fill(old, FILES)
    new.put("file", b"new")
    other.put("file", b"other")
    file = warmfs.folder / "sources.ini"
    write_sources(file, old=old)
    workers = [warmfs.worker("--sources", file.name, env=old.env) for _ in range(2 * separate)]
    flags = workers_flags(workers) * separate
    mount = warmfs.mount("--sources", file.name, "--direct-io", *flags, env=old.env)
    assert {name: (mount / "old" / name).read_bytes() for name in FILES} == FILES
    before, inode = fetched(mount), (mount / "old/0").stat().st_ino

    def reload(**origins):
        write_sources(file, **origins)
        warmfs.run("reload", *(worker.address for worker in workers), mount.path)
        readers.go_on()
        assert sorted(os.listdir(mount.path)) == sorted(origins)

    with Readers(mount / "old", FILES) as readers:
        assert not (mount / "added").exists()
        reload(old=old, added=new)
        assert (mount / "added/file").read_bytes() == b"new"
        reload(added=other, old=old)
        assert (mount / "added/file").read_bytes() == b"other"
        reload(old=old)
        assert not (mount / "added/file").exists()
        reload(old=old, again=new)
        assert (mount / "again/file").read_bytes() == b"new"
    assert (fetched(mount), (mount / "old/0").stat().st_ino) == (before + 8, inode)
    assert mount.fuse()["read_errors"] == 0 and not any(mount.counters()["fallback"].values())


def test_a_bad_file_is_refused_and_the_old_settings_stay(warmfs, new_origin):
    kept, added = new_origin("directory"), new_origin("directory")
    kept.put("file", b"data")
    file, key = warmfs.folder / "sources.ini", warmfs.folder / "key"
    write_sources(file, kept=kept)
    warmfs.run("keygen", key)
    good_key = key.read_text()
    (warmfs.folder / "copy").write_text(good_key)
    worker = warmfs.worker("--sources", file, "--key-file", key)
    mount = warmfs.mount("--sources", file, "--workers", worker.address, "--key-file", key)
    at_worker = ["--workers", worker.address, "--key-file", "copy"]

    for sources, keys, words in [
            (f"[added]\nurl = {added.url}\nrubbish\n", good_key, "line 3"),
            (f"[added]\nurl = {added.url}\n[none]\nurl = /no/such\n", "a-different-long-key", "["),
            (f"[added]\nurl = {added.url}\n", "short", "under 16")]:
        file.write_text(sources)
        key.write_text(keys)
        for target in [[worker.address, "--key-file", "copy"], [mount.path]]:
            message = warmfs.refused("reload", *target)
            assert "not reloaded" in message and words in message
        assert os.listdir(mount.path) == ["kept"]
        assert (warmfs.mount(kept.url, *at_worker) / "file").read_bytes() == b"data"
        assert "outside" in warmfs.refused("mount", added.url, *at_worker, warmfs.new_folder())
    assert "no key of its own" in warmfs.refused("reload", worker.address)
    warmfs.run("keygen", "other")
    assert "wrong key" in warmfs.refused("reload", worker.address, "--key-file", "other")


def test_the_key_is_rotated_under_load(warmfs, directory):
    fill(directory, FILES)
    key, old, new = warmfs.folder / "key", "the-old-key-of-the-test\n", "the-new-key-of-the-test\n"
    key.write_text(old)
    (warmfs.folder / "old").write_text(old)
    serving = ["--source", directory.url, "--key-file", "key"]
    worker = warmfs.worker(*serving)
    flags = [directory.url, "--workers", worker.address, "--origin-fallback", "off"]
    mount = warmfs.mount(*flags, "--key-file", "key", "--direct-io")
    assert {name: (mount / name).read_bytes() for name in FILES} == FILES
    before = fetched(mount)

    with Readers(mount.path, FILES) as readers:
        for step, keys in enumerate([old + new, new + old, new], 1):
            key.write_text(keys)
            worker.process.send_signal(signal.SIGHUP)
            os.kill(mount.pid, signal.SIGHUP)
            wait_until(lambda: worker.log.read_text().count("info: reloaded") == 2 * step - 1 and
                       mount.log().count("info: reloaded") == step, "both to reload")
            warmfs.run("reload", worker.address, "--key-file", "old" if step < 3 else "key")
            warmfs.mount(*flags, "--key-file", "key").unmount()
            readers.go_on()
        assert fetched(mount) == before
        assert "wrong key" in warmfs.refused("mount", *flags, "--key-file", "old",
                                             warmfs.new_folder())
        worker.stop()
        warmfs.worker(*serving, listen=worker.address)
        readers.go_on()


def test_a_changed_header_is_used_and_the_blocks_stay(warmfs, running):
    server, accepted = running(OddServer(FILES)), ["first"]
    server.intercept = lambda request: (
        request.headers["X-Key"] not in accepted and request.reply(403))
    file = warmfs.folder / "sources.ini"
    file.write_text(f"[web]\nurl = {server.url}\nheader = X-Key: first\n")
    mount = warmfs.mount("--sources", file, "--direct-io", "--prefetch", "off")
    assert (mount / "web/0").read_bytes() == FILES["0"]
    accepted[:] = ["second"]
    file.write_text(file.read_text().replace("first", "second"))
    warmfs.run("reload", mount.path)
    assert [(mount / "web" / name).read_bytes() for name in "01"] == [FILES["0"], FILES["1"]]
    assert fetched(mount) == 2 * len(FILES["0"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_another_user_may_not_reload_a_mount(warmfs, directory):
    mount = warmfs.mount(directory.url, "--allow-other")
    assert "own user and root" in warmfs.refused("reload", mount.path, under=AS_NOBODY)


def test_a_supervisor_that_has_no_descriptor_for_the_new_tree_says_so(warmfs, directory):
    file = warmfs.folder / "sources.ini"
    write_sources(file, first=directory)
    mount = warmfs.mount("--sources", file)
    write_sources(file, first=directory, second=directory)
    usual = resource.prlimit(mount.supervisor, resource.RLIMIT_NOFILE)
    resource.prlimit(mount.supervisor, resource.RLIMIT_NOFILE, (3, usual[1]))
    warmfs.run("reload", mount.path)
    wait_until(lambda: "could not keep 'tree'" in mount.log(), "the complaint")
    resource.prlimit(mount.supervisor, resource.RLIMIT_NOFILE, usual)
    assert sorted(os.listdir(mount.path)) == ["first", "second"]


def test_a_new_key_and_a_new_source_are_taken_together(warmfs, new_origin):
    first, second = new_origin("directory"), new_origin("directory")
    file, key = warmfs.folder / "sources.ini", warmfs.folder / "key"
    flags = ["--sources", file, "--key-file", key]
    write_sources(file, first=first)
    key.write_text("the-old-key-of-the-test")
    worker = warmfs.worker(*flags)
    mount = warmfs.mount(*flags, "--workers", worker.address)
    write_sources(file, first=first, second=second)
    key.write_text("the-new-key-of-the-test")
    worker.stop()
    warmfs.worker(*flags, listen=worker.address)
    wait_until(lambda: "wrong key" in mount.worker().get("error", ""), "the refusal")
    warmfs.run("reload", mount.path)
    assert os.listdir(mount / "second") == []
