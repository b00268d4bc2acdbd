"""fsbench agent, and --nodes."""

import os
import re
import signal
from pathlib import Path

import pytest

from agents import Agents
from benching import PATIENT, finish
from harness import KIB, MIB
from network import Network
from odd_server import HeldServer
from processes import frozen
from relays import Breaker
from servers import Port, wait_until

META = ["meta", ".", "--files", 20, "--dirs", 2, "--threads", 2]
LONG_META = ["meta", ".", "--files", 500000, "--threads", 1]
# Meetings follow a fault that comes while a node waits for `held`.
READ_TWICE = ["read", ".", "--threads", 1, "--repeat", 2]


@pytest.fixture
def held():
    with HeldServer({"file": os.urandom(KIB)}, lambda name: True) as server:
        yield server


@pytest.fixture
def folder(warmfs):
    return warmfs.new_folder()


def folder_with(warmfs, size):
    folder = warmfs.new_folder()
    (folder / "file").write_bytes(os.urandom(size))
    return folder


def by_node(rows):
    return {row["node"]: row for row in rows}


def states(result, agents):
    return [by_node(result["nodes"])[agent.address]["state"] for agent in agents.all]


def error_of(result, agent):
    return by_node(result["nodes"])[agent.address]["error"]


def test_three_hosts_write_and_then_read_their_own_the_others_and_all(warmfs, running, folder):
    network = running(Network())
    agents = running(Agents(warmfs))
    for host in [network.add_host() for _ in range(3)]:
        agents.add(folder, listen=host.address, under=host.under)
    here = {"under": network.switch.under}
    each = 2 * 3 * 256 * KIB

    result = agents.run("write", folder / "set", "--dirs", 2, "--files", 3, "--size", "256K",
                        **here)
    assert [node["node"] for node in result["nodes"]] == [f"192.0.2.{n}:7470" for n in [1, 2, 3]]
    assert result["phases"][0]["bytes"] == 3 * each

    for scope, shares in [("own", 1), ("others", 2), ("all", 3)]:
        result = agents.run("read", "set", "--scope", scope, "--verify", "--block-size", "64K",
                            **here)
        total = result["phases"][0]
        assert [node["bytes"] for node in total["nodes"]] == [shares * each] * 3
        assert (total["bytes"], total["errors"], total["complete"]) == (3 * shares * each, 0, True)
        assert total["seconds"] == max(node["seconds"] for node in total["nodes"])
        assert total["max_ms"] == max(node["max_ms"] for node in total["nodes"])
        assert sum(total["latency"]["counts"]) == total["operations"] == sum(
            node["operations"] for node in total["nodes"])
        assert sum(total["timeline"]["bytes"]) == total["bytes"]

    text = warmfs.fsbench("read", "set", "--nodes", "192.0.2.[1-3]", "--key-file", agents.key,
                          **here).stdout
    assert len(re.findall(r"^  192\.0\.2\.\d:7470 ", text, re.M)) == 3


def test_nodes_meet_before_each_phase_of_each_repeat(agents, folder):
    """Each finds its neighbour's files only between their creation and their renaming."""
    for _ in range(3):
        agents.add(folder)
    result = agents.run(*META, "--neighbour", "--repeat", 3)
    assert result["error"] is None and not list(folder.iterdir())
    assert {len(phase["runs"]["seconds"]) for phase in result["phases"]} == {3}
    assert result["phases"][0]["operations"] == 60


def test_a_straggler_is_named(warmfs, agents):
    for size in [4 * MIB, 4 * MIB, 1]:
        slow = agents.add(folder_with(warmfs, size))
    text = warmfs.fsbench("read", ".", *agents.flags).stdout
    assert re.search(f"Stragglers? in read: .*{slow.address},", text)


def test_every_nodes_errors_are_shown(warmfs, agents):
    folders = [warmfs.new_folder() for _ in range(4)]
    added = [agents.add(folder) for folder in folders]
    for folder in folders[:3]:
        warmfs.fsbench("write", folder / "set", "--files", 1, "--size", "64K")
    for folder in folders[:2]:
        with max((path for path in folder.rglob("*") if path.is_file()),
                 key=os.path.getsize).open("r+b") as file:
            file.seek(5000)
            file.write(b"not what was written")
    run = warmfs.fsbench("read", "set", "--verify", *agents.flags, check=False)
    assert run.returncode == 1
    assert set(re.findall(r"Failed in read: (\S+):", run.stdout)) == {
        agent.address for agent in added[:2]}
    assert re.search(f"Node {added[3].address} failed: .*No such file", run.stdout)


def test_nodes_that_die_freeze_or_are_cut_off_are_not_waited_for(warmfs, running, held):
    network = running(Network())
    agents = running(Agents(warmfs))
    hosts = [network.add_host() for _ in range(6)]
    folders = [warmfs.mount(held.url, "--cache-size=16M").path] + [folder_with(warmfs, KIB)] * 5
    _, killed, crashed, stopped, stuck, cut = [
        agents.add(folder, listen=host.address, under=host.under)
        for folder, host in zip(folders, hosts)]
    run = agents.start(*READ_TWICE, "--node-timeout", "8s", under=network.switch.under)
    held.await_asked()
    killed.process.kill()
    os.kill(crashed.deputy(), signal.SIGKILL)
    hosts[5].cut_off()
    with frozen(stopped.process.pid, stuck.deputy()):
        held.release.set()
        result = finish(run, status=1)
    killed.process.wait()

    assert states(result, agents) == ["done", "lost", "failed", "lost", "lost", "lost"]
    assert "has gone" in error_of(result, killed)
    assert "SIGKILL" in error_of(result, crashed)
    assert "silent" in error_of(result, stuck)
    for agent in [stopped, stuck, cut]:
        wait_until(lambda: "has ended" in agent.log.read_text(), "the abandoned run to end")


def test_a_node_whose_filesystem_hangs_is_given_up(warmfs, agents, held):
    agents.add(folder_with(warmfs, KIB))
    hung = agents.add(warmfs.mount(held.url, "--cache-size=16M").path)
    result = agents.run(*READ_TWICE, "--stall-timeout", "6s", status=1)
    held.release.set()
    assert states(result, agents) == ["done", "lost"]
    assert "filesystem may hang" in error_of(result, hung)
    wait_until(lambda: "has ended" in hung.log.read_text(), "its run to end")


def test_the_others_run_without_a_node_that_is_not_there(warmfs, agents, folder):
    absent = Port()
    agent = agents.add(folder)
    run = warmfs.fsbench(*META, "--nodes", f"{agent.address},{absent.address}",
                         "--key-file", agents.key, check=False)
    absent.close()
    assert run.returncode == 1 and re.search(r"^delete +20 ", run.stdout, re.M)
    assert f"{absent.address} was lost: cannot reach its agent: Connection refused" in run.stdout


def test_ctrl_c_prints_what_was_measured_and_leaves_nothing(agents, folder):
    """Whichever node has made the new folder must wait until the other has left it."""
    for _ in range(2):
        agents.add(folder)
    for late in agents.all:
        run = agents.start("write", "new", "--files", 500000, "--size", 1, "--threads", 1)
        agents.await_measuring()
        with frozen(late.deputy()):
            run.send_signal(signal.SIGINT)
            wait_until(lambda: len(os.listdir(folder / "new")) == 1, "the other to clean up")
        result = finish(run, status=-signal.SIGINT)
        assert result["interrupted"] and not result["phases"][0]["complete"]
        assert len(result["phases"][0]["nodes"]) == 2
        assert not list(folder.iterdir())


def test_an_agent_is_busy_until_it_has_cleaned_up_after_a_dead_coordinator(warmfs, agents, folder):
    agent = agents.add(folder)
    run = agents.start(*LONG_META, "--node-timeout", "8s")
    agents.await_measuring()
    with frozen(agent.deputy()):
        run.kill()
        run.communicate()
        assert re.search("busy with another run|still ending an earlier run",
                         warmfs.fsbench(*META, *agents.flags, check=False).stderr)
        wait_until(lambda: "fallen silent" in agent.log.read_text(), "the agent to notice")
    wait_until(lambda: "has ended" in agent.log.read_text(), "the run to end")
    assert not list(folder.iterdir())
    assert agents.run(*META)["error"] is None


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_cleans_up_when_its_agent_is_ended(warmfs, agents, folder, ending):
    agent = agents.add(folder)
    run = agents.start(*LONG_META)
    agents.await_measuring()
    agent.process.send_signal(ending)
    output, _ = run.communicate()
    agent.process.wait()
    assert run.returncode == 1 and ("create" in output) == (ending == signal.SIGTERM)
    warmfs.await_no_processes()
    assert not list(folder.iterdir())


def test_calls_that_are_sent_again_take_effect_once(warmfs, agents, folder):
    agent = agents.add(folder)
    with Breaker(agent.address) as relay:
        agent.address = relay.address
        result = agents.run(*META, "--repeat", 2)
    assert len(relay.connections) > 3 and agent.log.read_text().count("has begun") == 1
    assert [len(phase["runs"]["seconds"]) for phase in result["phases"]] == [2] * 6


@pytest.mark.parametrize("mode", ["write", "read", "meta", "epochs", "net"])
def test_an_agent_takes_every_flag_of_a_mode(warmfs, mode):
    """A flag that is added to a mode needs a place in the agent's list."""
    permit = (Path(__file__).parents[2] / "bench" / "nodes" / "permit.c").read_text()
    listed = set(" ".join(re.findall(r'^ +"([a-z -]+)",?$', permit, re.M)).split())
    flags = set(re.findall(r"^  --(?!etcd-)([a-z-]+)", warmfs.fsbench(mode, "--help").stdout, re.M))
    assert flags - listed == {"repeat", "nodes", "node-timeout", "stall-timeout", "json", "report",
                              "key-file", "no-auth"}


def test_a_run_needs_the_key(warmfs, agents, folder):
    agent = agents.add(folder)
    warmfs.run("keygen", warmfs.folder / "other")
    run = [*META, "--nodes", agent.address]
    assert "wrong key" in warmfs.refused(*run, "--key-file", "other", program="fsbench")
    assert "--key-file" in warmfs.refused(*run, program="fsbench")
    assert "need a key" in warmfs.refused(*run, "--no-auth", program="fsbench", status=2)
    assert "--key-file" in warmfs.refused("agent", folder, program="fsbench", status=2)
    assert "has begun" not in agent.log.read_text()


def test_agents_and_workers_are_not_taken_for_each_other(warmfs, agents, folder):
    agent = agents.add(folder)
    worker = warmfs.worker("--source", folder, "--key-file", agents.key, "--cache-size", "16M")
    assert "it is a warmfs worker" in warmfs.refused(*META, "--nodes", worker.address,
                                                     "--key-file", agents.key, program="fsbench")
    assert "it is an fsbench agent" in warmfs.refused(
        "mount", folder, warmfs.new_folder(), "--workers", agent.address, "--key-file", agents.key)


def test_an_agent_is_confined_to_its_folder(warmfs, agents, folder):
    outside = folder_with(warmfs, KIB)
    (folder / "out").symlink_to(outside)
    (folder / "dangling").symlink_to(outside / "new")
    odd = folder / os.fsdecode(b"-a \xff")
    odd.mkdir()
    (folder / "in").symlink_to(odd)
    agents.add(folder)
    for path in [outside, "..", "out", folder / "out" / "new", f"{folder}-too"]:
        for mode in ["write", "read", "meta", "epochs", "cloud"]:
            assert "outside the agent's folder" in warmfs.refused(mode, path, *agents.flags,
                                                                  program="fsbench")
    warmfs.refused("write", "dangling", "--size", "1K", *agents.flags, program="fsbench")
    assert os.listdir(outside) == ["file"] and not os.path.exists(f"{folder}-too")
    for path in [odd, "in", folder / "in" / ".."]:
        assert agents.run("meta", path, *META[2:])["error"] is None

    (odd / "file").write_bytes(b"abc")
    (odd / "link").symlink_to(outside / "file")
    run = warmfs.fsbench("read", "in", *agents.flags, "--json", check=False)
    assert set(re.findall(r'"bytes": (\d+)', run.stdout)) <= {"3"}


def test_a_source_is_measured_only_if_the_agent_allows_it(warmfs, agents, bucket, folder):
    bucket.put("file", os.urandom(MIB))
    url, _, endpoint = bucket.source
    for _ in range(2):
        agents.add(folder, "--allow", url, "--allow", endpoint, env=bucket.env)
    result = agents.run(*bucket.source, "--cache-size", "64M")
    assert result["phases"][0]["bytes"] == 2 * MIB and states(result, agents) == ["done"] * 2

    other = Port()
    for source in [[url.rstrip("/") + "x", "--endpoint", endpoint],
                   [url, "--endpoint", f"http://{other.address}"], [f"http://{other.address}/"]]:
        assert "--allow" in warmfs.refused(*source, *agents.flags, program="fsbench")
    other.close()
    for flag in ["--state-dir", "--log-file", "--manifest", "--profile", "--allow-links-into"]:
        assert flag in warmfs.refused(folder, flag, "x", *agents.flags, program="fsbench", status=2)


def test_nodes_come_from_a_list_or_a_file_and_each_once(warmfs, agents, folder):
    agent = agents.add(folder)
    (warmfs.folder / "hosts").write_text(f"# the cluster\n{agent.address} slots=8\n")
    key = ["--key-file", agents.key]
    assert agent.address in warmfs.fsbench(*META, "--nodes", "@hosts", *key).stdout
    for nodes, words in [(f"{agent.address},{agent.address}", "twice"), ("@absent", "absent"),
                         ("127.0.0.[3-1]", "bad range"), ("127.0.[0-4].[1-250]", "limit is 1024")]:
        assert words in warmfs.refused(*META, "--nodes", nodes, *key, program="fsbench", status=2)
    alias = agent.address.replace("127.0.0.1", "localhost")
    run = warmfs.fsbench(*META, "--nodes", f"{agent.address},{alias}", *key, check=False)
    assert run.returncode == 1 and "has its agent twice" in run.stdout


def test_nodes_measure_a_directory_through_workers_with_their_own_key(warmfs, agents, folder):
    for name in "ab":
        (folder / name).write_bytes(os.urandom(MIB))
    (folder / "link").symlink_to(folder_with(warmfs, KIB) / "file")
    worker = warmfs.worker("--source", folder, "--key-file", agents.key, "--cache-size", "64M")
    (warmfs.folder / "workers").write_text(worker.address)
    for _ in range(2):
        agents.add(folder)
    result = agents.run(folder, "--workers", f"@{warmfs.folder}/workers", PATIENT)
    assert [node["bytes"] for node in result["phases"][0]["nodes"]] == [MIB] * 2
    assert not os.listdir(warmfs.env["TMPDIR"])
