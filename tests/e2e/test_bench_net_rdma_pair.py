"""fsbench net between two guests: the first is the worker, and the second measures it.

No rate is asserted. What the verbs did is, by each end's counts and by the device's own.
"""

import json
from pathlib import Path

import pytest

from benching import PATIENT
from guests import (PACKET_BYTES, PAIR_LIMIT_S, memlock, play_in_pair, rdma_packets_received,
                    wait_for)
from harness import KIB, MIB

WORKER = "198.51.100.1:7460"  # on the link without RDMA
CRAMPED_WORKER = "198.51.100.1:7461"  # may pin a testbed, but not its cache
SIZE = 160 * KIB  # three Sends

pytestmark = pytest.mark.time_limit(PAIR_LIMIT_S)


def be_the_worker(warmfs, share):
    warmfs.run("keygen", share / "key")
    worker = warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "16M", "--key-file",
                           share / "key", "--rdma-nics", "rxe0", listen=WORKER)
    warmfs.worker("--source", warmfs.new_folder(), "--cache-size", "16M", "--no-auth",
                  "--rdma-nics", "rxe0", "--rdma-on-demand", "off", listen=CRAMPED_WORKER,
                  under=memlock(8 * MIB))
    (share / "serving").touch()
    wait_for(share / "finished")
    assert "testbed" not in Path(f"/proc/{worker.process.pid}/maps").read_text()


def check_the_verbs(phases):
    def verbs(name, end):
        return phases[name]["verbs"][end]

    def messages(name):
        return phases[name]["operations"]

    # A question about usage is answered as a message is, so counts may be higher by one.
    write, send = verbs("delivery rdma write", "worker"), verbs("delivery rdma send", "worker")
    assert write["sends"] == 0 and write["writes"] - messages("delivery rdma write") in (0, 1)
    assert send["writes"] == 0 and send["sends"] - 3 * messages("delivery rdma send") in (0, 1)
    assert verbs("registration rdma once", "worker")["registrations"] == 0
    assert (verbs("registration rdma per request", "worker")["registrations"]
            >= messages("registration rdma per request"))
    for end in ["reader", "worker"]:
        assert verbs("polling rdma busy", end)["sleeps"] == 0
        assert verbs("polling rdma events", end)["sleeps"] > 0
        assert verbs("inline rdma 0", end)["inlined"] == 0
        assert verbs("inline rdma 256", end)["inlined"] >= messages("inline rdma 256")
        assert verbs("tos rdma 0", end)["traffic_class"] == 0
        assert verbs("tos rdma 104", end)["traffic_class"] == 104
        assert not verbs("paging rdma off", end)["on_demand"]
    for count in [1, 32]:
        assert phases[f"queue-pairs rdma {count}"]["verbs"]["queue_pairs"] == count


def be_the_reader(warmfs, share):
    packets = rdma_packets_received()
    result = json.loads(warmfs.fsbench(
        "net", "--workers", WORKER, "--key-file", share / "key", "--json", "--verify", PATIENT,
        "--duration", "100ms", "--warmup", "0", "--size", SIZE, "--depth", "2", "--sizes", "64,8M",
        "--depths", "129", "--queue-pairs", "1,32", "--inline-sizes", "0,256", "--rdma-inline", "0",
        "--buffer-size", "8M", "--sweeps", "transport,latency,depth,queue-pairs,delivery,polling,"
        "registration,inline,paging,tos,load", limit_s=PAIR_LIMIT_S).stdout)
    phases = {phase["name"]: phase for phase in result["phases"]}

    assert all(phase["complete"] and phase["bytes"] > 0 for phase in phases.values())
    assert {phase["series"] for phase in phases.values()} == {"rdma", "tcp"}
    over_rdma = sum(phase["bytes"] for phase in phases.values() if phase["series"] == "rdma")
    assert rdma_packets_received() - packets >= over_rdma // PACKET_BYTES
    check_the_verbs(phases)
    if "paging rdma on" in phases:  # Soft-RoCE has it in later kernels
        assert all(phases["paging rdma on"]["verbs"][end]["on_demand"]
                   for end in ["reader", "worker"])
    else:
        assert [point["name"] for point in result["unsupported"]] == ["paging rdma on"]
    assert any("Soft-RoCE" in note for note in result["notes"])
    assert not any("get no RDMA" in note for note in result["notes"])
    for advice in result["recommended"]:
        warmfs.run("mount", *advice["flag"].split(), "--help")

    result = json.loads(warmfs.fsbench(
        "net", "--workers", CRAMPED_WORKER, "--no-auth", "--json", "--duration", "20ms", "--warmup",
        "0", "--size", "4K", "--transport", "rdma", "--sweeps", "transport", PATIENT).stdout)
    assert any("get no RDMA" in note and "memlock" in note for note in result["notes"])


def test_each_setting_changes_what_the_verbs_do_between_two_hosts(warmfs):
    play_in_pair(warmfs, "net", be_the_worker, be_the_reader)
