"""The log of a running mount or worker, and the port that --metrics opens."""

import json
import re
import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pytest

from clusters import await_fills
from processes import frozen
from servers import wait_until
from watching import METRICS

ODD_NAME = 'a"b\\c\nforged \x1b[31m'


def levels(warmfs, target, *wanted):
    return warmfs.report("log-level", target, *wanted)["levels"]


def port_in(log):
    return int(re.search(r"serving metrics at http://127.0.0.1:(\d+)", log)[1])


def get(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def health(port):
    status, text = get(port, "/health")
    return status, json.loads(text)["status"]


def gauge(port, name):
    return float(re.search(rf"^warmfs_{name} (\S+)$", get(port, "/metrics")[1], re.MULTILINE)[1])


def test_one_module_of_a_running_mount_becomes_talkative_and_quiet_again(warmfs, web_folder):
    for name in ["before", "during", "after"]:
        web_folder.put(name, b"x")
    mount = warmfs.mount(*web_folder.source, "--prefetch", "off")
    (mount / "before").read_bytes()
    assert " debug: " not in mount.log()

    chosen = levels(warmfs, mount.path, "ufs=debug")
    assert chosen.pop("ufs") == "debug" and set(chosen.values()) == {"info"}
    (mount / "during").read_bytes()
    wait_until(lambda: re.search(" ufs debug: .*during", mount.log()), "the request's line")

    assert set(levels(warmfs, mount.path, "info").values()) == {"info"}
    (mount / "after").read_bytes()
    assert set(re.findall(r" (\w+) debug: ", mount.log())) == {"ufs"}
    assert "/after" not in mount.log()


def test_a_workers_levels_need_its_key(warmfs, directory):
    key, other = warmfs.new_folder() / "key", warmfs.new_folder() / "key"
    for path in [key, other]:
        warmfs.run("keygen", path)
    worker = warmfs.worker("--source", directory.url, "--key-file", key,
                           "--log-level", "info,ufs=error")
    assert "key" in warmfs.refused("log-level", worker.address, "debug", "--key-file", other)
    assert "--key-file" in warmfs.refused("log-level", worker.address, "debug")
    assert not (warmfs.folder / "state/key").exists()

    shown = warmfs.run("log-level", worker.address, "fs=warn", "--key-file", key).stdout.split()
    assert {"ufs=error", "fs=warn", "worker=info"} < set(shown)


def test_bad_levels_and_targets_are_named(warmfs, directory):
    point = warmfs.new_folder()
    assert '"usf"' in warmfs.refused("log-level", point, "usf=debug", status=2)
    assert '"loud"' in warmfs.refused("mount", directory.url, point, "--log-level=loud", status=2)
    assert "not in a warmfs mount" in warmfs.refused("log-level", point, "debug")
    assert "/nowhere/log" in warmfs.refused("mount", directory.url, point,
                                            "--log-file=/nowhere/log")


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_name_stays_text_in_the_log(warmfs, directory, form):
    directory.put(ODD_NAME, b"old")
    mount = warmfs.mount(directory.url, "--log-format", form, "--log-file", "my log")
    with open(mount / ODD_NAME, "rb") as file, pytest.raises(OSError):
        directory.delete(ODD_NAME)
        file.read()

    log = warmfs.folder / "my log"
    wait_until(lambda: "forged" in log.read_text(), "the failure's line")
    lines = log.read_text().splitlines()
    if form == "json":
        lines = ["{time} {module} {level}: {message}".format(**json.loads(line)) for line in lines]
    assert all(re.match(r"\d{4}-\S+Z \w+ \w+: ", line) for line in lines)
    assert any('a"b\\c\\x0aforged \\x1b[31m' in line for line in lines)


def test_a_mounts_log_is_turned_over_while_it_runs(warmfs, web_folder):
    names = [f"{number:0200}" for number in range(700)]
    for name in names:
        web_folder.put(name, b"x")
    mount = warmfs.mount(*web_folder.source, "--log-level", "debug", "--log-size", "64K")
    for name in names:
        (mount / name).read_bytes()
    await_fills(mount)  # whose last lines might turn it over just now
    logs = list(Path(mount.counters()["mounts"][0]["state_dir"]).glob("log*"))
    assert sorted(log.name for log in logs) == ["log", "log.old"]
    assert all(log.stat().st_size < 100_000 for log in logs)


@pytest.mark.parametrize("fallback, without_worker", [("on", (200, "degraded")),
                                                      ("off", (503, "down"))])
def test_health_follows_the_workers(warmfs, directory, fallback, without_worker):
    worker = warmfs.worker("--source", directory.url, *METRICS)
    mount = warmfs.mount(directory.url, "--workers", worker.address, *METRICS,
                         "--origin-fallback", fallback)
    port = port_in(mount.log())
    assert health(port) == health(port_in(worker.log.read_text())) == (200, "ok")

    worker.stop()
    wait_until(lambda: health(port) == without_worker, "the loss to show")
    warmfs.worker("--source", directory.url, listen=worker.address)
    wait_until(lambda: health(port) == (200, "ok"), "the return to show")


def test_the_hash_of_the_configuration_follows_a_reload_and_no_secret(warmfs, web_folder):
    sources = warmfs.new_folder() / "sources.ini"
    sources.write_text(f"[a]\nurl = {web_folder.url}\nheader = Authorization: one\n")
    mount = warmfs.mount("--sources", sources, *METRICS)
    port = port_in(mount.log())
    first = gauge(port, "config_hash")

    sources.write_text(sources.read_text().replace(": one", ": two"))
    warmfs.run("reload", mount.path)
    assert gauge(port, "config_hash") == first
    sources.write_text(sources.read_text() + "metadata-ttl = 1s\n")
    warmfs.run("reload", mount.path)
    assert gauge(port, "config_hash") != first


def test_idle_and_odd_callers_neither_pile_up_nor_shut_out_a_scrape(warmfs, directory):
    port = port_in(warmfs.worker("--source", directory.url, *METRICS).log.read_text())
    before = gauge(port, "open_descriptors")
    with ExitStack() as stack:
        for said in [b"", b"GET /metr", b"\xff\n\n", b"\n\n", b"x" * 20000] * 40:
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)).sendall(said)
        assert gauge(port, "open_descriptors") < before + 40
    assert get(port, "/metrics?a=b", "HEAD") == (200, "")
    assert get(port, "/")[0] == 404
    assert get(port, "/metrics", "DELETE")[0] == 405


def test_a_port_that_cannot_be_had_fails_the_start(warmfs, directory):
    point = warmfs.new_folder()
    assert "HOST:PORT" in warmfs.refused("mount", directory.url, point, "--metrics=127.0.0.1",
                                         status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "in use" in warmfs.refused("mount", directory.url, point, "--metrics", address)


def test_a_frozen_worker_is_named_and_not_waited_for(warmfs, directory):
    worker = warmfs.worker("--source", directory.url)
    with frozen(worker.process.pid):
        assert worker.address in warmfs.refused("log-level", worker.address)
