"""Web folders on real servers, and on one with the faults that they will not produce."""

import errno
import gzip
import os
import threading
import time

import pytest

from data import assert_same_tree, errno_of, in_parallel, pattern, write_pattern
from harness import BLOCK, MIB
from odd_server import OddServer
from relays import Relay, relayed
from servers import wait_until

AWKWARD_NAMES = [
    "a b", "a+b", "a%20b", "100% x", "%41", "k=1&x", "t~", "a:b", "q?x", "h#x", "a&amp;b", "<i>\"'",
    " lead", "trail ", "dot.", "-rf", "semi;colon", "a,b", "[x]", "{y}", "a\\b", "*", "$HOME", "@",
    "tab\there", "c\x03d", "été", "e\u0301te\u0301", "日本語", "😀", "Case", "case", "x" * 255]
FILES = {"empty": b"", "one": b"1", "small": pattern(1, 1000), "large": pattern(2, 2 * BLOCK + 1)}


def contents(mount):
    return {path.name: path.read_bytes() for path in mount.path.iterdir()}


@pytest.mark.parametrize("kind", ["s3", "html", "json", "apache", "python", "directory"])
def test_a_tree_of_awkward_names_reads_back_whole(warmfs, mount_through, new_origin, kind):
    tree, origin = warmfs.new_folder(), new_origin(kind)
    names = AWKWARD_NAMES + ["new\nline"] * (kind != "apache")  # which it will not serve
    names += [os.fsdecode(b"latin-\xe9")] * (kind not in ["s3", "python"])  # nor they these
    for name in names:
        for path in [f"files/{name}", f"{name}/inner", f"deep/{name}/{name}"]:
            write_pattern(tree / path, os.fsencode(path), 100)
            origin.put(path, (tree / path).read_bytes())
    assert_same_tree(mount_through("embedded", origin).path, tree)
    by_name = mount_through("embedded", origin)
    for name in names:
        assert (by_name / name / "inner").read_bytes() == (tree / name / "inner").read_bytes()


@pytest.fixture(scope="module")
def gigabyte(scratch):
    tree = scratch / "gigabyte"
    write_pattern(tree / "large", 1, 1000 * MIB + 1)
    for number in range(200):
        write_pattern(tree / f"small/{number}", number, 1000)
    return tree


@pytest.mark.parametrize("kind", ["s3", "html"])
def test_a_gigabyte_is_exact_through_refusals_and_cut_bodies(
        mount_through, new_origin, running, gigabyte, kind):
    origin = new_origin(kind)
    origin.upload(gigabyte)
    relay = running(Relay(origin.flags[1] if origin.flags else origin.url))
    mount = mount_through("embedded", relayed(origin, relay))
    relay.refused_share, relay.cut_share = 0.2, 0.1
    assert_same_tree(mount.path, gigabyte)
    assert relay.refusals > 50 and relay.cuts > 20 and mount.fuse()["read_errors"] == 0
    origin.delete("large")


def test_without_range_a_file_is_sent_about_once(mount_through, new_origin, transport):
    origin, data = new_origin("python"), pattern(3, 40 * BLOCK + 5)
    origin.put("file", data)
    before = origin.downloads()
    assert (mount_through(transport, origin, cache_size="32M") / "file").read_bytes() == data
    assert origin.downloads() - before <= 10  # the first few ranges are asked for at once

    mount = mount_through(transport, origin, "--direct-io", "--prefetch", "off")
    before = origin.downloads()
    with open(mount / "file", "rb", buffering=0) as file:
        for block in reversed(range(41)):
            assert os.pread(file.fileno(), 5, block * BLOCK) == data[block * BLOCK:][:5]
    assert origin.downloads() - before == 2


@pytest.mark.parametrize("head", [None, 200, 403, 404, 405])
@pytest.mark.parametrize("lacks", ["", "ranges", "validators", "lengths", "ranges lengths",
                                   "ranges lengths validators"])
def test_a_server_that_lacks_things_gives_the_right_bytes(mount_through, running, head, lacks):
    server = running(OddServer(FILES, **dict.fromkeys(lacks.split(), False)))
    server.intercept = lambda request: (
        bool(head) and request.command == "HEAD" and request.reply(head))
    assert contents(mount_through("embedded", server)) == FILES


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"same"'}], ids=["none", "weak"])
def test_without_validators_a_change_still_shows_after_the_ttl(mount_through, running, headers):
    server = running(OddServer({"file": b"old"}, validators=False))
    server.intercept = lambda request: (
        request.path == "/file" and server.send_file(request, server.files["file"], headers))
    mount = mount_through("embedded", server, "--metadata-ttl", "200ms")
    assert contents(mount) == {"file": b"old"}
    server.files["file"] = b"new"
    time.sleep(0.25)
    assert (mount / "file").read_bytes() == b"new"


def test_stored_gzip_is_served_as_stored_and_a_transformed_body_never(mount_through, running):
    plain = pattern(4, 1000) * 10
    packed = gzip.compress(plain)
    server = running(OddServer({"stored": packed, "gcs": packed, "inflated": packed,
                                "deflated": plain}))

    def intercept(request):
        tag = {"ETag": '"same"'}
        if request.path == "/stored" or request.headers["Accept-Encoding"] == "gzip":
            return server.send_file(request, packed, tag | {"Content-Encoding": "gzip"})
        if request.path == "/":
            return False
        if request.command == "HEAD":
            return server.send_file(request, server.files[request.path[1:]], tag)
        body, headers = {"/gcs": (plain, {"x-goog-stored-content-encoding": "gzip"}),
                         "/inflated": (plain, {}),
                         "/deflated": (packed, {"Content-Encoding": "gzip"})}[request.path]
        return server.send_file(request, body, tag | headers, chunked=True)

    server.intercept = intercept
    mount = mount_through("embedded", server, "--direct-io")
    assert (mount / "stored").read_bytes() == (mount / "gcs").read_bytes() == packed
    for name in ["inflated", "deflated"]:
        with open(mount / name, "rb", buffering=0) as file:
            assert errno_of(lambda: file.read(10)) in [errno.EIO, errno.ESTALE]


def test_redirects_keep_the_range_and_drop_the_credentials(warmfs, mount_through, running):
    front, store = running(OddServer(FILES)), running(OddServer(FILES))
    token = warmfs.folder / "token"
    token.write_text("secret-token\r\n")
    expired, leaks = set(), []

    def redirect(request):
        if (request.headers["Authorization"], request.headers["X-Key"]) != (
                "Bearer secret-token", "secret-key"):
            return request.reply(401)
        if not request.path.startswith("/moved/"):
            onward = {"Location": f"/moved{request.path}"}
            return request.path != "/" and request.reply(307, headers=onward)
        return request.reply(302, headers={"Location": f"{store.url}{request.path[7:]}?sig=secret"})

    def check_signature(request):
        leaks.extend(filter(request.headers.get, ["Authorization", "X-Key"]))
        asked = request.path, request.headers["Range"]
        if request.command == "HEAD" or asked not in expired:  # it is signed for GET, and just once
            expired.update([asked] * (request.command == "GET"))
            return request.reply(403)
        return False

    front.intercept, store.intercept = redirect, check_signature
    mount = mount_through("embedded", front, "--bearer-token-file", token,
                          "--header", "X-Key: secret-key", "--log-level", "debug")
    assert contents(mount) == FILES
    assert ("/large?sig=secret", f"bytes={BLOCK}-{2 * BLOCK - 1}") in expired
    assert not leaks and "secret" not in mount.log()


def test_a_token_that_is_rewritten_is_used_and_a_wrong_one_is_named(warmfs, mount_through, running):
    server, token = running(OddServer(FILES)), warmfs.folder / "token"
    accepted = ["Bearer first"]
    server.intercept = lambda request: (
        request.headers["Authorization"] not in accepted and request.reply(401))
    assert "--bearer-token-file" in warmfs.refused("mount", server.url, warmfs.new_folder())
    token.write_text("first")
    mount = mount_through("embedded", server, "--bearer-token-file", token)
    os.listdir(mount.path)
    token.write_text("\ufeffBearer second\n")
    accepted[:] = ["Bearer second"]
    assert (mount / "large").read_bytes() == FILES["large"]
    accepted.clear()
    assert errno_of((mount / "other").stat) == errno.EACCES


@pytest.mark.parametrize("header, words", [
    ("hidden", "NAME: VALUE"), ("A: hidden\r\nB: c", "line break"), ("range: hidden", "bytes")])
def test_a_bad_header_is_refused_without_its_value(warmfs, web_folder, header, words):
    message = warmfs.refused("mount", web_folder.url, "--header", header, warmfs.new_folder(),
                             status=2)
    assert words in message and "hidden" not in message


def test_a_malformed_proxy_is_refused_without_its_password(warmfs, web_folder):
    message = warmfs.refused("mount", web_folder.url, warmfs.new_folder(),
                             env={"http_proxy": "odd://user:hidden@127.0.0.1:9"})
    assert "http_proxy" in message and "hidden" not in message


def test_one_bad_file_never_hides_its_siblings(mount_through, transport, running):
    server = running(OddServer({"good": b"data", "private": b"x", "circle": b"x", "local": b"x"}))
    faults = {"/private": (403,), "/circle": (302, b"", {"Location": "/circle"}),
              "/local": (302, b"", {"Location": "file:///dev/null"})}
    server.intercept = lambda request: (
        request.path in faults and request.reply(*faults[request.path]))
    mount = mount_through(transport, server)
    assert sorted(os.listdir(mount.path)) == sorted(server.files)
    assert (mount / "good").read_bytes() == b"data"
    assert errno_of((mount / "private").read_bytes) == errno.EACCES
    assert errno_of((mount / "circle").stat) == errno_of((mount / "local").stat) == errno.EIO
    assert "redirects more than 10 times" in mount.log()
    faults.clear()
    assert (mount / "private").read_bytes() == b"x"


@pytest.mark.parametrize("reply, words", [
    ((b"", {"Content-Length": 600 * MIB}), "over 512 MiB"),
    ((b"<div>" * 70000, {}), "nests more than"),
    ((b"[" * 70000, {"Content-Type": "application/json"}), "depth")], ids=["size", "html", "json"])
def test_an_index_beyond_the_limits_is_refused(warmfs, running, reply, words):
    server = running(OddServer({}))
    server.intercept = lambda request: request.reply(200, reply[0] or b"x", reply[1])
    assert words in warmfs.refused("mount", server.url, warmfs.new_folder())


def test_sizes_are_asked_for_in_parallel(mount_through, running):
    server = running(OddServer({str(number): b"x" for number in range(64)}))
    together = threading.Barrier(64)
    mount = mount_through("embedded", server)
    server.intercept = lambda request: request.command == "HEAD" and together.wait(20) < 0
    assert len(os.listdir(mount.path)) == 64 and not together.broken
    assert sum(request.startswith("HEAD /") for request in server.requests) <= 65


def test_a_server_that_asks_for_less_gets_fewer_at_once(mount_through, running):
    server = running(OddServer({str(number): b"x" for number in range(100)}))
    mount = mount_through("embedded", server, "--prefetch", "off")
    os.listdir(mount.path)
    lock, state = threading.Lock(), {"running": 0, "refused": 0, "most": 0}

    def refuse_then_count(request):
        with lock:
            refuses = state["refused"] < 500
            state["refused"] += refuses
            state["running"] += 1
            if 450 < state["refused"] < 500:
                state["most"] = max(state["most"], state["running"])
        time.sleep(0.1)
        with lock:
            state["running"] -= 1
        return refuses and request.reply(429)

    server.intercept = refuse_then_count
    assert set(in_parallel(lambda name: (mount / name).read_bytes(), server.files, 100)) == {b"x"}
    wait_until(lambda: state["running"] == 0, "the last request")
    assert 0 < state["most"] <= 30


def test_retry_after_holds_back_every_request(mount_through, running):
    server = running(OddServer({str(number): b"x" for number in range(20)}))
    mount = mount_through("embedded", server, "--prefetch", "off")
    os.listdir(mount.path)
    server.intercept = lambda request: request.reply(429, headers={"Retry-After": "60"})
    server.requests.clear()
    assert {errno_of((mount / name).read_bytes) for name in server.files} == {errno.EIO}
    assert len(server.requests) == 1


def test_a_time_in_a_name_hides_no_change(mount_through, new_origin):
    origin, names = new_origin("python"), ["a", "b 12:30.log", "c"]
    mount = mount_through("embedded", origin, "--metadata-ttl", "300ms")
    for data in [b"old", b"newer"]:
        for name in names:
            origin.put(name, data)
        time.sleep(0.35)
        assert contents(mount) == dict.fromkeys(names, data)


@pytest.mark.parametrize("kind", ["html", "json", "apache"])
def test_a_rewrite_within_the_second_of_the_last_is_no_mix(mount_through, new_origin, kind):
    origin = new_origin(kind)
    mount = mount_through("embedded", origin, "--direct-io", "--prefetch", "off")
    time.sleep(1.02 - time.time() % 1)
    origin.put("file", b"a" * 2 * BLOCK, age_s=0)
    os.listdir(mount.path)
    with open(mount / "file", "rb", buffering=0) as file:
        assert file.read(1) == b"a"
        origin.put("file", b"b" * 2 * BLOCK, age_s=0)
        assert errno_of(lambda: os.pread(file.fileno(), 1, BLOCK)) == errno.ESTALE
    assert (mount / "file").read_bytes() == b"b" * 2 * BLOCK


def test_a_page_for_signing_in_is_neither_a_file_nor_a_folder(mount_through, running):
    server, portal = running(OddServer({"file.bin": b"data"})), running(OddServer({}))
    portal.intercept = lambda request: request.reply(
        200, b"<html>Please sign in</html>", {"Content-Type": "text/html"})
    mount = mount_through("embedded", server, "--metadata-ttl", "100ms")
    assert contents(mount) == server.files
    for page in ["login", "login/?next=here"]:
        server.intercept = lambda request: request.reply(
            302, headers={"Location": portal.url + page})
        time.sleep(0.15)
        assert errno_of(lambda: os.listdir(mount.path)) == errno.EACCES
        assert errno_of((mount / "file.bin").read_bytes) == errno.EACCES


def test_a_redirect_may_have_a_large_body(mount_through, running):
    server = running(OddServer({"moved": b"", "here": b"data"}))
    server.intercept = lambda request: (
        request.path == "/moved" and request.reply(302, b"x" * 400000, {"Location": "/here"}))
    assert (mount_through("embedded", server) / "moved").read_bytes() == b"data"


def test_an_index_that_ends_with_its_connection_is_not_taken_in_part(mount_through, running):
    server = running(OddServer({str(number): b"x" for number in range(10)}))
    page = "".join(f'<a href="{name}">x</a>' for name in server.files).encode() + b"</html>"
    bodies = [page, page[:80], page]
    server.intercept = lambda request: request.path == "/" and request.reply_unframed(bodies.pop(0))
    assert contents(mount_through("embedded", server)) == server.files


def test_many_bad_files_never_fail_a_listing(mount_through, running):
    server = running(OddServer({str(number): b"x" for number in range(1000)}))
    mount = mount_through("embedded", server)
    server.intercept = lambda request: request.path != "/" and request.reply(505)
    assert sorted(os.listdir(mount.path)) == sorted(server.files)
    assert len(server.requests) < 500 and len(mount.log().splitlines()) < 20


def test_a_file_without_an_end_does_not_hang_its_listing(mount_through, running):
    server, listed = running(OddServer({"good": b"x", "stream": b""})), threading.Event()

    def stream(request):
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        while request.command == "GET" and not listed.wait(0.1):
            request.wfile.write(b"1\r\nx\r\n")

    server.intercept = lambda request: request.path == "/stream" and stream(request)
    try:
        assert sorted(os.listdir(mount_through("embedded", server).path)) == ["good", "stream"]
    finally:
        listed.set()
