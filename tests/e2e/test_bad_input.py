"""Each refusal is one line with the cause and the cure, comes soon, and leaves nothing behind."""

import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from servers import Port


@pytest.fixture
def point(warmfs):
    return warmfs.new_folder()


@pytest.fixture
def closed_port():
    with closing(Port()) as port:
        yield port.address


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("args, words", [
    (["mont"], "--help lists them"),
    (["mount", "only-one"], "SOURCE and a MOUNTPOINT"),
    (["mount", "a", "b", "--cache-sise", "1G"], "--cache-size"),
    (["mount", "a", "b", "--cache-size", "lots"], "--cache-size"),
    (["mount", "a", "b", "--transport", "rdma"], "needs --workers"),
    (["mount", "a", "b", "--no-auth", "--key-file", "k"], "not both"),
    (["worker"], "--source"),
    (["worker", "--source", "a", "--listen", "127.0.0.1:port"], "write HOST:PORT"),
    (["worker", "--source", "a", "--metrics", "127.0.0.1:99999"], "write HOST:PORT"),
    (["worker", "--source", "a", "--cpus", "3-1"], "--cpus: "),
    (["worker", "--source", "http://127.0.0.1:9/", "--header", "A"], "NAME: VALUE"),
    (["status"], "PATH"),
])
def test_wrong_usage(warmfs, args, words):
    assert words in warmfs.refused(*args, status=2)


def test_a_key_and_no_key_is_wrong_usage(warmfs, point):
    for command in ["top", "trace", "errors", "log-level", "reload", "restart"]:
        assert "not both" in warmfs.refused(command, point, "--no-auth", "--key-file=k", status=2)


def test_a_malformed_source_is_wrong_usage(warmfs, point):
    """So that systemd does not start it again. A file that is not there may yet come."""
    (warmfs.folder / "sources").write_text("[data]\nurl = /usr/share\nreplica = 2\n")
    for command in [["mount", point], ["mount", "-f", point], ["worker"]]:
        for url, words in [("ftp://host/folder", "use s3://"), ("s3://", "names no bucket")]:
            source = ["--source", url] if command == ["worker"] else [url]
            assert words in warmfs.refused(command[0], *source, *command[1:], status=2)
        assert "line 3" in warmfs.refused(*command, "--sources", "sources", status=2)
        assert "absent" in warmfs.refused(*command, "--sources", "absent", status=1)


@pytest.mark.parametrize("flags", [[], ["-f"]])
def test_a_source_that_is_not_there(warmfs, point, bucket, web_folder, closed_port, flags):
    for source, words in [
        (["/no/such\ndirectory"], "No such file"),
        (["s3://no-such-bucket", *bucket.flags], "no such bucket; check its name"),
        ([f"{bucket.url}typo", *bucket.flags], "name a folder that exists"),
        ([f"{bucket.url}new", *bucket.flags, "--rw"], "mount its parent and mkdir it"),
        ([bucket.url, "--endpoint", f"http://{closed_port}"], "check --endpoint"),
        ([bucket.url, "--endpoint", web_folder.url], "check --endpoint"),
        ([f"{web_folder.url}typo/"], "check the URL"),
        (["--sources", "/no/such.ini"], "/no/such.ini"),
    ]:
        assert words in warmfs.refused("mount", *flags, *source, point, env=bucket.env)


def test_a_server_that_never_answers(warmfs, point, silent_port, directory):
    assert "no answer" in warmfs.refused("mount", f"http://{silent_port}/", point)
    assert "no answer" in warmfs.refused("mount", directory.url, point, "--workers", silent_port)


def test_wrong_credentials(warmfs, point, bucket):
    for change, words in [({"AWS_SECRET_ACCESS_KEY": "hunter2"}, "check AWS_SECRET_ACCESS_KEY"),
                          ({"AWS_ACCESS_KEY_ID": "stranger"}, "check AWS_ACCESS_KEY_ID"),
                          ({"AWS_ACCESS_KEY_ID": ""}, "--no-sign-request")]:
        env = bucket.env | change
        for command in [["mount", *bucket.source, point], ["worker", "--source", *bucket.source]]:
            line = warmfs.refused(*command, env=env)
            assert words in line and env["AWS_SECRET_ACCESS_KEY"] not in line
    assert "not public" in warmfs.refused("mount", *bucket.source, "--no-sign-request", point)


def test_a_worker_that_cannot_serve(warmfs, point, directory, closed_port, web_folder):
    directory.put("file", b"")
    worker = warmfs.worker("--source", directory.url)
    other_key = warmfs.folder / "other"
    warmfs.run("keygen", other_key)
    at_worker = ["--workers", worker.address]
    for args, words in [
        ([directory.url, "--workers", closed_port], "that the worker runs"),
        ([directory.url, "--workers", web_folder.url.split("/")[2]], "may not be warmfs"),
        ([directory.url, *at_worker, "--key-file", other_key], "same --key-file"),
        ([directory.url, *at_worker, "--key-file", "/no/key"], "warmfs keygen"),
        ([directory.url, *at_worker, "--no-auth"], "needs a key"),
        (["/usr/share", *at_worker], "--source"),
        ([f"{directory.url}none", *at_worker], "is not there"),
        ([f"{directory.url}file", *at_worker], "is a file"),
    ]:
        assert words in warmfs.refused("mount", *args, point)
    assert "another port" in warmfs.refused(
        "worker", "--source", directory.url, "--listen", worker.address)


@pytest.mark.skipif(Path("/dev/infiniband").exists(), reason="this machine has an RDMA device")
def test_rdma_without_a_device(warmfs, point, directory):
    worker = warmfs.worker("--source", directory.url)
    for command in [["mount", directory.url, point, "--workers", worker.address],
                    ["worker", "--source", directory.url, "--listen", "127.0.0.1:0"]]:
        line = warmfs.refused(*command, "--transport", "rdma")
        assert "no RDMA device" in line and "--transport auto" in line


def test_a_mount_point_that_will_not_do(warmfs, point, directory):
    directory.put("sub/file", b"")
    for path, words in [(point / "none", "mkdir"), (directory.root / "sub/file", "is a file")]:
        assert words in warmfs.refused("mount", directory.url, path)
    for flags in [[], ["-f"]]:
        assert "lies in the source" in warmfs.refused("mount", *flags, directory.url,
                                                      directory.root / "sub", status=2)
    for command in ["unmount", "status"]:
        assert "warmfs mount" in warmfs.refused(command, point)
    assert "not the mount point of a warmfs mount" in warmfs.refused("unmount", "/proc")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hide a device")
def test_no_fuse_device(warmfs, point, directory):
    without_dev = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"]
    assert "modprobe fuse" in warmfs.refused("mount", directory.url, point, under=without_dev)


def test_limits_and_state(warmfs, point, directory):
    assert "lower --cache-size" in warmfs.refused(
        "mount", directory.url, point, "--cache-size", "1000T")
    state = warmfs.new_folder()
    warmfs.mount(directory.url, "--state-dir", state)
    assert "another --state-dir" in warmfs.refused(
        "mount", directory.url, point, "--state-dir", state)
