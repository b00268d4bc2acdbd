"""fsbench net over TCP and shm. test_bench_net_rdma_pair.py has RDMA."""

import json
import os
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from itertools import permutations

import pytest

from agents import Agents
from benching import PATIENT, await_measuring, finish, start
from clusters import await_fills
from data import write_pattern
from harness import BLOCK, COMMAND_LIMIT_S, KIB, MIB, skip_unavailable
from processes import descriptors, frozen
from servers import Port, wait_until

BRIEF = ["--duration", "20ms", "--warmup", "0", "--size", "16K", "--depth", "2", PATIENT]
LONG = ["--duration", "10m", "--warmup", "0", "--transport", "tcp", "--sweeps", "transport"]


@pytest.fixture
def worker(warmfs):
    return warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "32M")


def net(warmfs, *flags):
    return warmfs.measure("net", *BRIEF, *flags)


def open_testbeds(worker):
    return descriptors(worker.process.pid, "warmfs-testbed")


def await_closing(*workers):
    """Sooner than a testbed that nobody uses closes by itself."""
    wait_until(lambda: not any(map(open_testbeds, workers)), "the testbed to close", 20)


@contextmanager
def measuring(warmfs, worker, *flags):
    with start(warmfs, "net", "--workers", worker.address, *LONG, *flags) as run:
        try:
            yield await_measuring(run)
        finally:
            run.kill()


def test_every_sweep_that_needs_no_rdma_gives_its_points(warmfs, worker):
    result = net(warmfs, "--workers", worker.address, "--sizes", "8M,64,1048577", "--depths", "1,3",
                 "--transport", "shm,tcp", "--verify")
    points = {"pairs": [f"{worker.address} to here"], "size": [64, MIB + 1, 8 * MIB],
              "latency": [64, MIB + 1, 8 * MIB], "depth": [1, 3], "load": ["idle", "loaded"]}
    for series in ["shm", "tcp"]:
        found = {}
        for phase in result["phases"]:
            if phase["series"] == series:
                found.setdefault(phase["sweep"], []).append(phase["x"])
        assert found == points | {"transport": [series]}
    for phase in result["phases"]:
        assert phase["complete"] and phase["operations"] >= phase["depth"]
        assert phase["bytes"] == phase["operations"] * phase["message_bytes"]
        assert phase["gbit_per_s"] == pytest.approx(phase["bytes"] * 8e-9 / phase["seconds"])
        assert 0 < phase["p50_ms"] <= phase["p99_ms"] <= phase["p999_ms"] and "flagged" in phase
        if phase["x"] == "loaded":
            assert phase["background_mb_per_s"] > 0 and phase["cpu_s_per_gb"] is None
        else:
            assert phase["cpu_s_per_gb"] > phase["reader_cpu_s_per_gb"] > 0
    assert result["recommended"] == [] and not open_testbeds(worker)


def test_the_text_ends_with_advice_and_the_page_is_written(warmfs, worker):
    (warmfs.folder / "list").write_text(worker.address)
    text = warmfs.fsbench("net", "--workers", "@list", *BRIEF, "--sweeps", "size,load", "--sizes",
                          "4K,64K", "--repeat", "2", "--report", "net.html").stdout
    assert text.count("background MB/s") == 1
    assert all(words in text for words in ["size tcp 4.0 KiB", "Gb/s", "p99.9", "spread"])
    assert text.splitlines()[-1].startswith("Recommended flags")
    assert "<svg" in (warmfs.folder / "net.html").read_text()


def test_a_full_cache_keeps_its_data_its_counters_and_its_order(warmfs):
    folder = warmfs.new_folder()
    for number in range(9):
        write_pattern(folder / str(number), number, BLOCK)
    worker = warmfs.worker("--source", folder, "--cache-size", "32M", "--eviction", "lru")
    mount = warmfs.mount(folder, "--workers", worker.address, "--transport", "tcp", "--direct-io",
                         "--prefetch", "off")

    def read(*numbers):
        for number in numbers:
            assert (mount / str(number)).read_bytes() == (folder / str(number)).read_bytes()
            await_fills(mount)  # a block takes its place in the order when its fill ends

    def counters():
        wait_until(lambda: mount.worker()["busy_blocks"] == 0, "pins to end")
        now = mount.worker()
        return {key: now[key] for key in ["used_bytes", "blocks", "hits", "misses", "evictions",
                                          "filled_bytes", "origin_bytes"]}

    read(3, 0, 1, 2, 4, 5, 6, 7)
    before = counters()
    assert (before["used_bytes"], before["evictions"]) == (32 * MIB, 0)
    net(warmfs, "--workers", worker.address, "--sweeps", "size,load", "--sizes", "8M")
    assert counters() == before
    read(8, 0, 1, 2, 4, 5, 6, 7)  # only the oldest has made room
    assert counters()["origin_bytes"] == before["origin_bytes"] + BLOCK


@pytest.mark.parametrize("flags, spoilt", [(["--verify"], 1), ([], 256 * KIB)])
def test_a_wrong_byte_fails_the_run(warmfs, worker, flags, spoilt):
    with measuring(warmfs, worker, *flags) as run:
        (arena,) = open_testbeds(worker)
        with open(arena, "r+b", buffering=0) as file:
            right = os.pread(file.fileno(), spoilt, MIB + 1001)
            os.pwrite(file.fileno(), bytes(byte ^ 1 for byte in right), MIB + 1001)
        result = finish(run, 1)
    assert result["phases"][0]["mismatches"] == 1 and "is wrong" in result["error"]


def test_ctrl_c_prints_what_was_measured_and_closes_the_testbed(warmfs, worker):
    with closing(Port()) as port, measuring(warmfs, worker, "--background", "--port",
                                            port.address.split(":")[1]) as run:
        socket.create_connection(tuple(port.address.split(":")), COMMAND_LIMIT_S).close()
        run.send_signal(signal.SIGINT)
        result = finish(run, -signal.SIGINT)
    (phase,) = result["phases"]
    assert result["interrupted"] and not phase["complete"] and phase["errors"] == 0
    await_closing(worker)


def test_a_worker_that_stops_meanwhile_ends_cleanly_and_is_named(warmfs, worker):
    with measuring(warmfs, worker) as run:
        worker.stop()
        assert worker.address in finish(run, 1)["error"]


def test_a_frozen_worker_is_given_the_time_that_is_asked_for(warmfs, worker):
    with measuring(warmfs, worker, "--worker-timeout=7s") as run, frozen(worker.process.pid):
        assert "no answer for 7.0 s" in finish(run, 1)["error"]


def test_a_testbed_listens_where_its_worker_does_though_the_name_has_moved(warmfs):
    hosts = warmfs.folder / "hosts"
    hosts.write_text("127.0.0.2 moving\n")
    with_hosts = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c",
                  'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
    if subprocess.run([*with_hosts, "true"]).returncode != 0:
        skip_unavailable("cannot make a private mount namespace")
    worker = warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "32M",
                           listen="moving:0", under=with_hosts)
    hosts.write_text("127.0.0.3 moving\n")
    (phase,) = net(warmfs, "--workers", worker.address, "--transport", "tcp", "--sweeps",
                   "transport")["phases"]
    assert phase["complete"]


def test_a_link_that_is_down_is_named_and_the_others_are_measured(warmfs, worker):
    with closing(Port()) as dead:
        run = warmfs.fsbench("net", *BRIEF, "--json", "--workers",
                             f"{worker.address},{dead.address}", "--sweeps", "pairs", check=False)
    errors = {phase["from"]: phase["errors"] for phase in json.loads(run.stdout)["phases"]}
    assert run.returncode == 1 and errors == {worker.address: 0, dead.address: 1}


def test_nodes_measure_all_pairs_and_many_to_one(warmfs):
    with Agents(warmfs) as agents:
        names = [agents.add(warmfs.new_folder()).address for _ in range(3)]
        result = agents.run("net", *BRIEF, "--transport", "tcp", "--sweeps", "pairs,many,transport",
                            "--repeat", "2")
    assert all(phase["complete"] and phase["bytes"] > 0 for phase in result["phases"])
    *pairs, to_one, from_one, ring = result["phases"]
    assert sorted((pair["from"], pair["to"]) for pair in pairs) == sorted(permutations(names, 2))
    assert [node["node"] for node in to_one["nodes"]] == [to_one["to"]] == [from_one["from"]]
    assert to_one["operations"] >= 2 * to_one["depth"]
    assert {node["node"] for node in from_one["nodes"]} == set(names) - {from_one["from"]}
    assert ring["bytes"] == sum(node["bytes"] for node in ring["nodes"]) and len(ring["nodes"]) == 3


def test_every_node_measures_every_worker(warmfs):
    with Agents(warmfs) as agents:
        names = [agents.add(warmfs.new_folder()).address for _ in range(3)]
        workers = [warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "32M",
                                 "--key-file", agents.key) for _ in range(2)]
        result = agents.run("net", *BRIEF, "--transport", "tcp", "--sweeps", "pairs,transport",
                            "--workers", ",".join(worker.address for worker in workers))
    *pairs, together = result["phases"]
    assert sorted((pair["from"], pair["to"]) for pair in pairs) == sorted(
        (worker.address, name) for worker in workers for name in names)
    assert together["complete"] and len(together["nodes"]) == 3 and together["cpu_s_per_gb"] > 0
    assert not any(map(open_testbeds, workers))


def test_a_lost_node_leaves_the_testbed_to_the_others_and_ctrl_c_closes_it(warmfs):
    with Agents(warmfs) as agents:
        kept, lost = [agents.add(warmfs.new_folder()) for _ in range(2)]
        worker = warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "32M",
                               "--key-file", agents.key)
        run = agents.start("net", *LONG, "--depth", "1", "--workers", worker.address)
        try:
            agents.await_measuring()
            lost.stop()  # which waits for its part of the run to end
            assert open_testbeds(worker)
        finally:
            run.send_signal(signal.SIGINT)
            output, _ = run.communicate(timeout=COMMAND_LIMIT_S)
    (phase,) = json.loads(output)["phases"]
    assert phase["errors"] == 0 and kept.address in [node["node"] for node in phase["nodes"]]
    await_closing(worker)


@pytest.mark.parametrize("flags, words", [
    (["--sizes", "64,9M"], '"9M"'), (["--sizes", "64,"], '""'), (["--queue-pairs", "33"], "to 32"),
    (["--sweeps", "sise"], "there are pairs"), (["--transport", "udp"], '"udp"'),
    (["--duration", "0"], "--duration"), (["--port", "80"], "--port"), (["folder"], "no operand"),
    (["--worker-timeout", "2m"], "from 100ms to 1m")])
def test_wrong_usage(warmfs, flags, words):
    with closing(Port()) as port:
        assert words in warmfs.refused("net", "--workers", port.address, *flags, status=2,
                                       program="fsbench")


def test_what_cannot_be_measured_is_refused(warmfs, worker):
    def refusal(*flags):
        return warmfs.refused("net", "--workers", worker.address, *flags, program="fsbench")

    warmfs.run("keygen", "other")
    assert "key" in refusal("--key-file", "other")
    assert "give --port another" in refusal("--port", worker.address.split(":")[1])
    assert "cannot measure rdma" in refusal("--transport", "rdma")
    assert "need RDMA" in refusal("--sweeps", "inline")
    assert "--workers" in warmfs.refused("net", status=2, program="fsbench")
