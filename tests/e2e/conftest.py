"""Fixtures of the end-to-end tests. WARMFS_TEST_BIN names the folder of the programs to test."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("benching", "data", "doctor", "harness", "mirror", "soaking",
                               "writing")

from agents import Agents  # noqa: E402
from harness import Warmfs, available, keep_mounts_apart, skip_unavailable  # noqa: E402
from origins import Bucket, Directory, WebFolder  # noqa: E402
from relays import Meddler, Usher  # noqa: E402
from s3_server import MinIO  # noqa: E402
from web_servers import Apache, Nginx, Python  # noqa: E402

TIME_LIMIT_S = 180


@pytest.fixture(scope="session")
def scratch():
    """A folder for what several tests share."""
    with tempfile.TemporaryDirectory(prefix="warmfs-e2e-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder).resolve()


@pytest.fixture(scope="session")
def server_of(scratch):
    """server_of(Kind) is shared, and started when first asked for. Each test skips without it."""
    with ExitStack() as stack:
        yield cache(lambda server: stack.enter_context(available(server, scratch)))


@pytest.fixture(scope="session")
def minio(server_of):
    return server_of(MinIO)


@pytest.fixture
def own_minio(scratch):
    """One that the test may stop."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, available(MinIO, folder) as server:
        yield server


@pytest.fixture(scope="session")
def nginx(server_of):
    return server_of(Nginx)


@pytest.fixture(scope="session")
def new_origin(server_of, scratch):
    """Makes an empty origin: "s3", "html" or "json" (nginx), "apache", "python" or "directory"."""
    def make(kind):
        if kind == "s3":
            return Bucket(server_of(MinIO))
        if kind == "directory":
            root = Path(tempfile.mkdtemp(dir=scratch))
            root.chmod(0o755)
            return Directory(root)
        if kind in ["apache", "python"]:
            server = server_of(Apache if kind == "apache" else Python)
            return WebFolder(server, server.url)
        nginx = server_of(Nginx)
        return WebFolder(nginx, {"html": nginx.html_url, "json": nginx.json_url}[kind])

    return make


@pytest.fixture
def bucket(new_origin):
    return new_origin("s3")


@pytest.fixture
def web_folder(new_origin):
    return new_origin("html")


@pytest.fixture
def directory(new_origin):
    return new_origin("directory")


@pytest.fixture(params=["s3", "html", "directory"])
def origin(request, new_origin):
    return new_origin(request.param)


@pytest.fixture(params=["s3", "directory"])
def writable(request, new_origin):
    return new_origin(request.param)


@pytest.fixture(params=["embedded", "shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def warmfs(request):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not shutil.which("fusermount3"):
        skip_unavailable("FUSE needs the fuse3 package and access to /dev/fuse")
    marker = request.node.get_closest_marker("time_limit")
    limit_s = marker.args[0] if marker else TIME_LIMIT_S
    programs = Warmfs()
    with programs.time_limit(limit_s):
        try:
            yield programs
        finally:
            programs.close()


@pytest.fixture
def arena_file():
    """A path on tmpfs, where nothing is yet."""
    with tempfile.TemporaryDirectory(prefix="warmfs-e2e-", dir="/dev/shm") as folder:
        yield Path(folder, "arena")


@pytest.fixture
def filesystem(warmfs):
    """Makes a small filesystem: "tmpfs", "ramfs", or "ext4" on a loop device."""
    with ExitStack() as stack:
        def make(kind, size_mib):
            point = warmfs.new_folder()
            command = ["mount", "-t", kind, "-o", f"size={size_mib}m", "disk", point]
            if kind == "ext4":
                image = warmfs.new_folder() / "image"
                warmfs.execute("/sbin/mkfs.ext4", "-q", image, f"{size_mib}M")
                command = ["mount", "-o", "loop", image, point]
            result = warmfs.execute(*command, check=False)
            if result.returncode != 0:
                skip_unavailable(f"cannot mount {kind}: {result.stderr}")
            stack.callback(subprocess.run, ["umount", "--lazy", point], check=True)
            return point

        yield make


@pytest.fixture
def mount_through(warmfs):
    """Mounts an origin through a new worker that is "embedded", or reached by a transport."""
    def mount(transport, origin, *flags, cache_size="256M", listen="127.0.0.1:0"):
        cache = ["--cache-size", cache_size]
        if transport == "embedded":
            mounted = warmfs.mount(*origin.source, *cache, *flags, env=origin.env)
        else:
            worker = warmfs.worker("--source", *origin.source, *cache, listen=listen,
                                   env=origin.env)
            mounted = warmfs.mount(*origin.source, "--workers", worker.address,
                                   "--transport", transport, *flags)
        assert [each["transport"] for each in mounted.first_counters["workers"]] == [transport]
        return mounted

    return mount


@pytest.fixture
def mount_rw(warmfs):
    """Mounts an origin for writing, with its credentials, embedded or through `worker`."""
    def mount(origin, *flags, worker=None, env=None, **options):
        cache = ["--workers", worker.address] if worker else ["--cache-size", "128M"]
        return warmfs.mount(*origin.source, "--rw", *cache, *flags, env=origin.env | (env or {}),
                            **options)

    return mount


@pytest.fixture
def agents(warmfs):
    with Agents(warmfs) as started:
        yield started


@pytest.fixture
def meddled(bucket, running):
    """A Meddler, through which mounts reach `bucket`."""
    meddler = running(Meddler(bucket.flags[1]))
    bucket.flags = ("--endpoint", meddler.url)
    return meddler


@pytest.fixture
def ushered(writable, running):
    """`writable`, for a mount that is killed at any moment."""
    if isinstance(writable, Bucket):
        writable.flags = ("--endpoint", running(Usher(writable.flags[1])).url)
    return writable


def pytest_configure():
    keep_mounts_apart()
    # Being told to end is one more way out that must unmount.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture
def running():
    """running(context) enters it until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context
