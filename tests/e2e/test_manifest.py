"""--manifest through real mounts, on MinIO, on an nginx with no index, and on a directory."""

import errno
import gzip
import hashlib
import os
import time
from collections import Counter
from contextlib import suppress

import pytest

from data import errno_of, file_sizes, fill, pattern
from harness import BLOCK, available
from odd_server import OddServer
from origins import WebFolder
from servers import Port, wait_until
from web_servers import Nginx

FILES = {"a.jpg": b"first", "d/b c+%.txt": b"second", "d/e/empty": b"",
         "large.bin": pattern(1, BLOCK + 1)}
TTL_S = 0.2
TTL = ("--metadata-ttl", "200ms")


class BlindNginx(Nginx):
    """Shows no index. Some names need a signature or a header, and `json_url` is another origin."""

    first_rules = """location ~ signed { if ($args != "sig=SECRET%2F") { return 403; } }
                     location ~ private { if ($http_x_key != "open") { return 403; } }"""
    second_rules = "if ($http_x_key) { return 400; }"

    def requests(self):
        """How often each "METHOD STATUS NAME" has been answered since the last call."""
        self._request("GET", self.ready_path)
        with open(self.folder / "access.log", "r+") as log:
            lines = [line.split() for line in log]
            log.truncate(0)
        return Counter(f"{method} {status} {uri.split('/', 2)[2]}" for method, status, uri in lines)


@pytest.fixture(scope="module")
def server(scratch):
    (scratch / "blind").mkdir()
    with available(BlindNginx, scratch / "blind") as running:
        yield running


@pytest.fixture
def web(server):
    return WebFolder(server, server.html_url)


@pytest.fixture(params=["bucket", "web"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["embedded", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def mount_with(mount_through):
    def mount(transport, origin, manifest, *flags):
        origin.flags = (*origin.flags, "--manifest", manifest, *flags)
        return mount_through(transport, origin)

    return mount


def publish(origin, files, name="list.csv"):
    lines = "".join(f"{path},{len(data)}\r\n" for path, data in files.items())
    origin.put(name, f"\ufeffPath,Size\r\n{lines}".encode())
    return origin.url + name


def contents(mount):
    return {name: (mount / name).read_bytes() for name in file_sizes(mount.path)}


def read_anew(path):
    """The first read of a file that has changed behind its row may fail."""
    with suppress(OSError):
        return path.read_bytes()
    return path.read_bytes()


def test_a_mount_shows_what_is_listed_and_nothing_else(mount_with, transport, store):
    fill(store, FILES | {"unlisted": b"x"})
    mount = mount_with(transport, store, publish(store, FILES))
    assert not (mount / "unlisted").exists()
    assert (mount / "d/b c+%.txt").read_bytes() == b"second"
    assert contents(mount) == FILES


def test_a_directory_takes_the_output_of_find(mount_with, transport, directory, warmfs):
    fill(directory, FILES)
    (directory.root / "hollow").mkdir()
    manifest = warmfs.folder / "list"
    manifest.write_text(warmfs.execute("find", directory.root).stdout + "vanished\n")
    directory.put("unlisted", b"x")
    mount = mount_with(transport, directory, manifest)
    assert sorted(os.listdir(mount.path)) == ["a.jpg", "d", "hollow", "large.bin"]
    assert contents(mount) == FILES


def test_only_rows_that_cannot_name_a_version_cost_a_request(mount_with, transport, web, server):
    fill(web, {"small": b"12", "sizeless": b"123", "large": FILES["large.bin"],
               "tagged": FILES["large.bin"]})
    etag = f"{int((web.root / 'tagged').stat().st_mtime):x}-{BLOCK + 1:x}"
    web.put("list", f'path\tsize\tetag\nsmall\t2\nsizeless\nlarge\t{BLOCK + 1}\n'
                    f'tagged\t{BLOCK + 1}\t"{etag}"\nd/deep\t1\n'.encode())
    mount = mount_with(transport, web, web.url + "list")
    server.requests()
    assert not (mount / "absent").exists()
    assert file_sizes(mount.path) == {"small": 2, "sizeless": 3, "large": BLOCK + 1,
                                      "tagged": BLOCK + 1, "d/deep": 1}
    requests = server.requests()
    assert requests.pop("HEAD 200 list", 0) <= 1  # for the absent name, if a second has passed
    assert requests == {"HEAD 200 sizeless": 1, "HEAD 200 large": 1}
    assert (mount / "small").read_bytes() == b"12"
    assert (mount / "tagged").read_bytes() == FILES["large.bin"]
    assert not [line for line in server.requests() if line.startswith("HEAD")]


def test_an_inventory_with_etags_is_listed_without_a_request(mount_with, bucket):
    files = {f"d/{number}": pattern(number, 100) for number in range(20)}
    fill(bucket, files)
    rows = [f'{bucket.url}{name},100,"""{hashlib.md5(data).hexdigest()}""",2023-11-14T22:13:20Z'
            for name, data in files.items()]
    bucket.put("inventory", "\n".join(["Key,Size,ETag,LastModified", *rows]).encode())
    mount = mount_with("embedded", bucket, bucket.url + "inventory")
    before = mount.worker()["origin_requests"]
    assert (mount / "d/7").stat().st_mtime == 1700000000
    assert file_sizes(mount.path) == dict.fromkeys(files, 100)
    assert mount.worker()["origin_requests"] == before
    assert contents(mount) == files


def test_a_new_manifest_shows_and_unchanged_files_keep_their_blocks(mount_with, transport, store):
    old = {"kept": b"same", "grown": b"old", "gone": b"old"}
    new = {"kept": b"same", "grown": b"newer", "d/added": b"new"}
    fill(store, old)
    mount = mount_with(transport, store, publish(store, old), *TTL)
    assert contents(mount) == old
    fill(store, new)
    store.delete("kept")  # so its bytes can come only from the cache
    publish(store, new)
    time.sleep(2 * TTL_S)
    assert contents(mount) == new


@pytest.mark.parametrize("place, check", [("html_url", "HEAD 200"), ("json_url", "GET 304")])
def test_an_unchanged_manifest_is_not_fetched_again(mount_with, web, server, place, check):
    web.put("a", b"1")
    url = publish(web, {"a": b"1"}).replace(server.html_url, getattr(server, place))
    mount = mount_with("embedded", web, url, *TTL)
    server.requests()
    time.sleep(2 * TTL_S)
    assert os.listdir(mount.path) == ["a"]
    assert set(server.requests()) == {f"{check} list.csv"}


def test_a_new_row_is_found_by_name_and_an_empty_one_is_checked(mount_with, transport, store):
    fill(store, {"old": b"grown", "new": b"new"})
    mount = mount_with(transport, store, publish(store, {"old": b""}), "--metadata-ttl", "forever")
    assert (mount / "old").read_bytes() == b"grown" and not (mount / "new").exists()
    publish(store, {"old": b"", "new": b"new"})
    wait_until((mount / "new").exists, "the new row")


def test_a_row_that_proved_wrong_is_not_believed_again(mount_with, transport, store):
    fill(store, {"a": b"1", "b": b"longer than listed"})
    mount = mount_with(transport, store, publish(store, {"a": b"1", "b": b"short"}), *TTL)
    assert read_anew(mount / "b") == b"longer than listed"
    store.put("c", b"3")
    publish(store, {"a": b"1", "b": b"short", "c": b"3"})
    time.sleep(2 * TTL_S)
    assert file_sizes(mount.path) == {"a": 1, "b": 18, "c": 1}


def test_a_refused_manifest_fails_queries_until_it_is_mended(mount_with, web):
    files = {"a": b"1", "d/b": b"2"}
    fill(web, files)
    mount = mount_with("embedded", web, publish(web, files), *TTL)
    assert (mount / "a").read_bytes() == b"1"
    web.put("list.csv", b"path,size\na,1E+00\n")
    time.sleep(2 * TTL_S)
    with pytest.raises(OSError) as raised:
        os.listdir(mount / "d")
    assert raised.value.errno == errno.EIO
    web.delete("a")
    publish(web, files)
    wait_until(lambda: os.path.exists(mount / "d/b"), "the mended manifest")
    assert contents(mount) == files


def test_signed_queries_are_sent_and_never_logged(warmfs, web):
    web.put("a signed", b"1")
    web.put("signed list", f"{web.url}a%20signed?sig=SECRET%2F\n"
                           f"{web.url}signed-wrongly?sig=SECRET\n".encode())
    worker = warmfs.worker("--source", web.url, "--cache-size", "64M", "--log-level", "debug",
                           "--manifest", f"{web.url}signed%20list?sig=SECRET%2F")
    mount = warmfs.mount(web.url, "--workers", worker.address)
    assert (mount / "a signed").read_bytes() == b"1"
    assert sorted(os.listdir(mount.path)) == ["a signed", "signed-wrongly"]
    assert "signed-wrongly" in worker.log.read_text()
    assert "SECRET" not in worker.log.read_text() + str(mount.counters())


@pytest.mark.parametrize("place, name", [("html_url", "private-list"), ("json_url", "list")])
def test_credentials_go_only_to_the_sources_own_server(mount_with, web, server, place, name):
    web.put("private", b"1")
    url = publish(web, {"private": b"1"}, name).replace(server.html_url, getattr(server, place))
    mount = mount_with("embedded", web, url, "--header", "X-Key: open")
    assert contents(mount) == {"private": b"1"}


def test_a_start_that_cannot_work_names_the_cause(warmfs, web, server):
    fill(web, {"z": b"1", "private": b"1", "some-missing": b"a\nb\nz\n", "missing": b"a\nb\n",
               "refused": b"private\n", "unclear": b"photo 12\n", "packed": gzip.compress(b"z\n")})
    elsewhere = web.url.replace(server.html_url, server.json_url)
    closed = Port()
    for source, manifest, words in [
            (web.url, web.url + "missing", "are not found"),
            (web.url, web.url + "refused", "check the credentials"),
            (web.url, web.url + "unclear", "line 1"),
            (web.url, web.url + "packed", "gunzip"),
            (web.url, web.url + "absent?sig=SECRET", "404"),
            (web.url, elsewhere + "absent?sig=SECRET", "404"),
            (web.url, f"http://{closed.address}/list?sig=SECRET", closed.address),
            (f"http://{closed.address}/", elsewhere + "missing", "cannot reach a file"),
            (web.url, "s3://bucket/list", "in the source's bucket"),
            (web.url, warmfs.folder / "absent", "No such file"),
            (web.url, warmfs.folder, "regular file")]:
        message = warmfs.refused("mount", source, "--manifest", manifest, warmfs.new_folder())
        assert words in message and "SECRET" not in message
    closed.close()
    mount = warmfs.mount(web.url, "--manifest", web.url + "some-missing", "--cache-size", "64M")
    assert os.listdir(mount.path) == ["z"]


def test_a_manifest_that_is_refused_refuses_its_files(mount_through, running):
    server = running(OddServer({"list.txt": b"a.bin\n", "a.bin": b"data"}))
    mount = mount_through("embedded", server, "--manifest", server.url + "list.txt",
                          "--metadata-ttl", "100ms")
    assert (mount / "a.bin").read_bytes() == b"data"
    server.intercept = lambda request: request.reply(403)
    time.sleep(0.15)
    assert errno_of((mount / "a.bin").read_bytes) == errno.EACCES


def test_a_manifest_that_could_be_cut_unseen_is_refused(warmfs, running):
    server, other = running(OddServer({"a.bin": b"data"})), running(OddServer({}))
    other.intercept = lambda request: request.reply_unframed(b"a.bin\n")
    assert "gives no length" in warmfs.refused(
        "mount", server.url, "--manifest", other.url + "list.txt", warmfs.new_folder())


def test_a_listing_outlasts_an_outage_of_the_files(warmfs, mount_through, running):
    server = running(OddServer({f"{number}.bin": b"data" for number in range(8)}))
    manifest = warmfs.folder / "list.txt"
    manifest.write_text("\n".join(server.files))
    mount = mount_through("embedded", server, "--manifest", manifest, "--metadata-ttl", "100ms")
    assert {path.read_bytes() for path in mount.path.iterdir()} == {b"data"}
    server.intercept = lambda request: request.reply(503)
    time.sleep(0.15)
    assert [path.read_bytes() for path in mount.path.iterdir()] == [b"data"] * 8
    assert "attempts" not in mount.log()  # nothing waited until a request had given up


def test_a_password_in_a_manifests_url_is_refused_unquoted(warmfs, web_folder):
    message = warmfs.refused("mount", web_folder.url, "--manifest",
                             "http://user:hid/den@127.0.0.1:9/list", warmfs.new_folder())
    assert "password" in message and "hid" not in message
