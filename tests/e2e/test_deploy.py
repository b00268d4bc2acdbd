"""The command lines in deploy/, run as their schedulers would. No scheduler itself is run."""

import json
import os
import signal

import yaml

from data import fill, pattern
from harness import BLOCK, COMMAND_LIMIT_S
from network import Namespace, Network
from processes import parent_of
from servers import wait_until
from system import DEPLOY, System

FILES = {"a": pattern(1, BLOCK + 1), "d/b": b"b"}
SRUN_HERE = '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec "$@"\n'


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


def workers_up(warmfs, path):
    """Not through a Mount, which would look for the pod's process ids among this machine's."""
    status = warmfs.report("status", "--no-walk", path)
    return {worker["address"] for worker in status["workers"] if worker["up"]}


def test_the_daemon_set_finds_its_fellows_by_dns_and_a_job_sees_the_mount(warmfs, directory,
                                                                          running):
    fill(directory, FILES)
    service, daemon_set = manifests("warmfs.yaml")
    pod = daemon_set["spec"]["template"]["spec"]
    (prepare,), (container,) = pod["initContainers"], pod["containers"]
    job = manifests("job.yaml")[0]["spec"]["template"]["spec"]
    name = "{name}.{namespace}.svc".format(**service["metadata"])
    args = [arg.replace("s3://bucket/train", directory.url).replace("=64G", "=32M")
            for arg in container["args"]]
    point = args[2]
    shared, = [mount["mountPath"] for mount in container["volumeMounts"]
               if mount.get("mountPropagation") == "Bidirectional"]
    # A container has the node's folder at the same path, and is its own process 1 at worst.
    contain = ["unshare", "--mount", "--propagation=unchanged", "--pid", "--fork", "--kill-child",
               "--mount-proc"]
    key = warmfs.folder / "key"
    warmfs.run("keygen", key)

    network = running(Network())
    hosts = [network.add_host() for _ in range(2)]
    nodes, pods = [running(System(warmfs)) for _ in hosts], []
    for host, node in zip(hosts, nodes):
        (node / "/etc/hosts").write_text("".join(f"{each.address} {name}\n" for each in hosts))
        (node / "/etc/host.conf").write_text("multi on\n")
        node.run("install", "-D", "--mode=400", key, "/etc/warmfs/secret/key")
        node.run("sh", "-c", 'mount -t tmpfs mnt /mnt && mkdir "$0" && mount --make-shared /mnt',
                 shared)
        node.run(*prepare["command"])
        pods.append(warmfs.start(*args, "--worker-timeout=1m",
                                 under=[*host.under, *node.under, *contain])[0])

    port = {port["name"]: port["containerPort"] for port in container["ports"]}
    probe = container["readinessProbe"]["httpGet"]
    for host, node in zip(hosts, nodes):
        node.run(*job["initContainers"][0]["command"], under=contain)
        others = {f"{each.address}:{port['worker']}" for each in hosts if each is not host}
        wait_until(lambda: workers_up(warmfs, node / point) >= others, "the other node")
        assert (node / point / "a").read_bytes() == FILES["a"]
        health = warmfs.execute("/usr/bin/python3", "-Sc", "import sys, urllib.request as u; "
                                "print(u.urlopen(sys.argv[1]).read().decode())",
                                f"http://{host.address}:{port[probe['port']]}{probe['path']}",
                                under=host.under)
        assert json.loads(health.stdout)["status"] != "down"

    for node, process in zip(nodes, pods):
        (supervisor,) = [pid for pid in warmfs.processes() if parent_of(pid) == process.pid]
        os.kill(supervisor, signal.SIGTERM)
        assert process.wait(COMMAND_LIMIT_S) == 0
        assert os.listdir(node / point) == []


def test_the_batch_script_mounts_for_its_job_and_leaves_nothing(warmfs, directory):
    fill(directory, FILES)
    tools, host = warmfs.new_folder(), Namespace()
    (tools / "srun").write_text(SRUN_HERE)
    (tools / "srun").chmod(0o755)
    job = warmfs.folder.name
    try:
        result = warmfs.execute(
            DEPLOY / "slurm/train.sbatch", directory.url, "sh", "-c",
            'echo "$DATA"; cat "$DATA/d/b"; exit 7', check=False, under=host.under,
            env={"PATH": f"{tools}:{warmfs.bin}:{os.defpath}", "SLURM_JOB_ID": job,
                 "SLURM_JOB_NODELIST": "127.0.0.[1]", "SLURM_JOB_NUM_NODES": "1",
                 "WARMFS_CACHE_SIZE": "32M"})
    finally:
        host.close()
    folder, read = result.stdout.split()
    assert (result.returncode, read) == (7, "b"), result.stderr
    assert not os.path.exists(folder) and not list(warmfs.folder.glob(".warmfs-key*"))
