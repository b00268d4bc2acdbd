"""libwarmfs as programs meet it. tests/library has its calls one by one, under the sanitizers."""

import errno
import hashlib
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from data import fill, pattern
from harness import BLOCK, KIB
from library import BUILD, LIBRARY, SIZE_UNKNOWN, Connection, job
from library_jobs import BYTES, FILES, fails
from processes import suspend
from relays import Corrupter
from servers import Port, wait_until

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
LARGE = {"large": pattern(1, 2 * BLOCK + 1)}
PATIENT = ["--worker-timeout=1m", "--origin-fallback=off"]


@pytest.fixture(autouse=True)
def environment(warmfs, minio, nginx, monkeypatch):
    """The library runs in this process, and so finds the test's key and no cloud account.

    The servers start first, or that environment would mark them as the test's own.
    """
    for name, value in warmfs.env.items():
        if name.startswith(("AWS_", "WARMFS_")):
            monkeypatch.setenv(name, value)


def serve(warmfs, origin, **options):
    return warmfs.worker("--source", *origin.source, "--cache-size=32M", env=origin.env, **options)


def test_it_exports_the_headers_functions_in_one_version_and_nothing_else(warmfs):
    header = (ROOT / "client/library/warmfs.h").read_text()
    declared = re.findall(r"^(?!typedef)\w.*\b(warmfs_\w+)\(", header, re.MULTILINE)
    exported = warmfs.execute("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY)
    assert set(exported.stdout.split()) == {"WARMFS_1", *(f"{name}@@WARMFS_1" for name in declared)}
    assert "[libwarmfs.so.1]" in warmfs.execute("readelf", "--dynamic", LIBRARY).stdout
    reference = (ROOT / "docs/library.md").read_text()
    assert [name for name in declared if name not in reference] == []


def test_the_c_example_builds_against_an_installation_and_reads_a_bucket(warmfs, bucket):
    files = fill(bucket, {"a": b"first\n", "empty": b"", "deep/b": b"second\n" * BLOCK})
    prefix = warmfs.new_folder()
    warmfs.execute("cmake", "--install", BUILD, "--component", "library", "--prefix", prefix)
    (description,) = prefix.rglob("pkgconfig/warmfs.pc")
    env = bucket.env | {"PKG_CONFIG_PATH": str(description.parent),
                        "LD_LIBRARY_PATH": str(description.parents[1])}
    flags = warmfs.execute("pkg-config", "--cflags", "--libs", "warmfs", env=env).stdout.split()
    warmfs.execute("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror",
                   EXAMPLES / "cat.c", *flags, "-o", prefix / "cat")

    cat = [prefix / "cat", bucket.url, "=".join(bucket.flags), "--cache-size=64M"]
    result = warmfs.execute(*cat, *files, env=env)
    assert (result.stdout.encode(), result.stderr) == (b"".join(files.values()), "")
    result = warmfs.execute(*cat, "a", "none", env=env, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "warmfs-cat: open none: no such file or directory\n"


def test_the_dataset_gives_every_file_to_a_forking_data_loader(warmfs, directory):
    files = fill(directory, LARGE | {f"class{number % 3}/{number}": pattern(number, 50 * number)
                                     for number in range(300)})
    mount = warmfs.mount(directory.url, "--listen=127.0.0.1:0", "--cache-size=32M")
    result = warmfs.execute(sys.executable, "-B", EXAMPLES / "dataset.py", mount.path,
                            "--worker-timeout=1m", env={"LD_LIBRARY_PATH": str(LIBRARY.parent)})
    assert sorted(result.stdout.splitlines()) == sorted(
        f"{hashlib.sha256(data).hexdigest()}  {name}" for name, data in files.items())
    assert mount.fuse()["reads"] == 0
    assert mount.worker()["origin_bytes"] == sum(map(len, files.values()))
    wait_until(lambda: mount.worker()["roster_seats"] == 0, "the loader's seats to be left")


def test_a_folder_in_a_mount_stands_for_its_source_and_workers(warmfs, bucket):
    fill(bucket, FILES)
    (warmfs.folder / "hosts").write_text(serve(warmfs, bucket).address)
    mount = warmfs.mount(*bucket.source, "--workers=@hosts", "--cpus=all", *PATIENT)
    with Connection(mount / "folder") as fs:
        assert fs.list("") == {name[7:]: len(data) for name, data in FILES.items()}
        assert fs.read("8") == FILES["folder/8"]
        assert mount.worker()["origin_bytes"] >= len(FILES["folder/8"])  # slow GETs are raced
        assert mount.fuse()["reads"] == 0
        mount.unmount()
        assert fs.read("7") == FILES["folder/7"]


def test_a_mounts_private_cache_is_not_doubled_unasked(warmfs, directory):
    fill(directory, FILES)
    sources = warmfs.new_folder() / "sources"
    sources.write_text(f"[one]\nurl = {directory.url}\n")
    mount = warmfs.mount("--sources", sources, "--cache-size=16M")
    with fails(errno.EINVAL, "holds several sources"):
        Connection(mount.path)
    with fails(errno.ENOTSUP, "mount it with --listen, or give --cache-size"):
        Connection(mount / "one")
    with Connection(mount / "one", "--cache-size=8M") as fs:
        assert fs.submit(FILES).wait() == FILES
    with Connection(None, "--sources", sources, "--cache-size=8M") as fs:
        assert fs.read("one/folder/2") == FILES["folder/2"]
    assert mount.fuse()["reads"] == 0


def test_a_file_that_the_origin_will_not_describe_is_listed_without_a_size(warmfs, web_folder):
    web_folder.put("plain", b"12345")
    (web_folder.root / "forbidden").symlink_to("forbidden")  # which even root cannot read
    manifest = warmfs.new_folder() / "names"
    manifest.write_text("plain\nforbidden\n")
    with Connection(web_folder.url, "--manifest", manifest, "--cache-size=8M") as fs:
        assert fs.list("") == {"plain": 5, "forbidden": SIZE_UNKNOWN}
        with fails(errno.EACCES, "403"):
            fs.size("forbidden")


def test_reads_outlast_their_workers_and_then_name_the_cause(warmfs, directory, running):
    files = fill(directory, FILES | LARGE)
    workers = [serve(warmfs, directory, listen=running(closing(Port())).address) for _ in range(2)]
    state = warmfs.new_folder()
    flags = ["--workers", ",".join(worker.address for worker in workers), "--wait-workers=2",
             "--transport=tcp", "--worker-timeout=1m", "--state-dir", state]
    with (Connection(directory.url, *flags) as fs,
          Connection(directory.url, *flags, "--origin-fallback=off",
                     "--worker-patience=1ms") as strict):
        for worker in workers:
            suspend(worker.process.pid)
            batch = fs.submit(files)
            worker.process.kill()
            worker.process.wait()
            assert batch.wait() == files
        with fails(errno.EIO, "worker"):
            strict.read("large")
        assert list(state.iterdir()) == []
    with fails(errno.ENOTCONN, workers[0].address):
        Connection(directory.url, "--workers", workers[0].address)


def test_verify_keeps_changed_bytes_from_the_caller(warmfs, directory, running):
    files = fill(directory, LARGE)
    relay = running(Corrupter(serve(warmfs, directory), period=3))
    flags = ["--workers", relay.address, "--transport=tcp", "--prefetch=off", *PATIENT]
    with Connection(directory.url, *flags) as fs:
        assert fs.read("large", piece_bytes=512 * KIB) != files["large"]
    with Connection(directory.url, *flags, "--verify") as fs:
        assert fs.read("large", piece_bytes=512 * KIB) == files["large"]
        relay.period = 1
        with fails(errno.EIO, "did not match their checksum"):
            fs.read("large")


@pytest.fixture
def source(warmfs, bucket, transport):
    """What a job connects to."""
    fill(bucket, FILES)
    if transport == "embedded":
        return [*bucket.source, "--cache-size=8M"]
    return [*bucket.source, "--workers", serve(warmfs, bucket).address, "--transport", transport,
            *PATIENT]


def test_it_changes_nothing_about_its_process_and_leaves_nothing(warmfs, bucket, source):
    state = warmfs.new_folder()
    before = set(warmfs.folder.rglob("*"))
    result = warmfs.execute(*job("be_a_guest", *source, "--state-dir", state), env=bucket.env)
    assert (result.stdout, result.stderr) == ("", "")
    assert set(warmfs.folder.rglob("*")) == before


def test_it_logs_only_when_asked(warmfs, directory):
    fill(directory, FILES)
    result = warmfs.execute(*job("be_a_guest", directory.url, "--log-level=debug", "--workers",
                                 serve(warmfs, directory).address, *PATIENT))
    assert "client debug: worker 127.0.0.1" in result.stderr


def test_a_child_is_refused_what_it_inherits_and_connects_for_itself(warmfs, bucket, source):
    warmfs.execute(*job("fork_while_busy", *source), env=bucket.env)


def test_a_process_may_exit_with_reads_in_flight(warmfs, bucket):
    result = warmfs.execute(*job("exit_while_busy", *bucket.source, "--cache-size=8M"),
                            env=bucket.env)
    assert result.stderr == ""


def test_a_child_that_lingers_does_not_keep_its_parents_seat(warmfs, directory):
    fill(directory, FILES)
    mount = warmfs.mount(directory.url, "--listen=127.0.0.1:0", "--cache-size=16M")
    with subprocess.Popen(job("leave_a_child", mount.path, *PATIENT), env=warmfs.env, bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"%d\n" % BYTES
        wait_until(lambda: mount.worker()["roster_seats"] == 1, "the parent's seat")
        parent.stdin.write(b"x")
        assert parent.wait() == 0
        wait_until(lambda: mount.worker()["roster_seats"] == 0, "its seat to be left")
