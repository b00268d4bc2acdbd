"""Real programs give the same results under `warmfs run`, whatever the worker goes through."""

import json
import os
import subprocess
import sys
import time
from itertools import takewhile

import pytest

from arenas import Service
from clusters import await_fills
from data import drop_page_cache, fill, pattern
from fashion import SCRIPT, write_images
from harness import BLOCK, KIB
from killing import kernel_resends, need_resend
from servers import wait_until

IMAGES = 600
HARDSHIPS = ["none", "evicting", "daemon killed", "worker killed"]
ENGINES = ["sync", "psync", "vsync", "pvsync", "pvsync2"]
FIO = ["--filename=fio.data", "--size=12m", "--bssplit=4k/40:64k/40:1m/20",
       "--verify=crc32c", "--verify_state_save=0", "--verify_fatal=1"]

# In the folder $1, with $2 to write in. sha256sum and cp would each go round read() if they could.
PROGRAMS = f"""
set -eo pipefail
cd "$1"
sha256sum large/* small/*
cp -r --reflink=never large small "$2"
(cd "$2" && sha256sum large/* small/* && rm -r large small)
tar --create --sort=name --mtime=@0 --mode=a=r large small | sha256sum
fio {" ".join(FIO)} --rw=read --readonly \\
    {" ".join(f"--name={engine} --ioengine={engine}" for engine in ENGINES)} >&2
"""

# One job goes through every mount, since most of its time goes to importing torch.
LOADER = f"""
import pathlib, sys
sys.path.insert(0, {os.path.dirname(SCRIPT)!r})
from fashion import run_epochs
for folder in sys.argv[1:]:
    run_epochs(pathlib.Path(folder))
    print(input(), flush=True)
"""


def run_job(warmfs, command, meddle):
    """Under the shim, while `meddle` is called again and again. Returns what it printed."""
    with open(warmfs.new_folder() / "output", "w+") as output, subprocess.Popen(
            [warmfs.bin / "warmfs", "run", "--", *command], env=warmfs.env, stdout=output,
            stdin=subprocess.DEVNULL) as job:
        while job.poll() is None:
            meddle()
        output.seek(0)
        assert job.returncode == 0
        return output.read()


class Trial:
    """A mount of `origin`, and what is done to it during a job."""

    def __init__(self, warmfs, running, origin, hardship):
        self._hardship, self.blows = hardship, 0
        cache = ["--cache-size", "16M" if hardship == "evicting" else "128M"]
        if hardship == "worker killed":
            self._service = running(Service(warmfs, origin, *cache))
            self.mount = warmfs.mount(origin.url, "--workers", self._service.address)
        else:
            self.mount = warmfs.mount(origin.url, *cache)
        if hardship == "daemon killed":
            need_resend()
        warmfs.run("load", self.mount.path, check=hardship != "evicting")
        await_fills(self.mount)

    def meddle(self):
        """A kill comes only once the shim has had a hit since the last."""
        time.sleep(0.1)
        if self._hardship == "evicting":
            self._evict()
        elif self._hardship != "none" and self.mount.worker().get("shim_hits", 0) > 0:
            self._kill()

    def _kill(self):
        if self._hardship == "daemon killed":
            self.mount.crash()
        else:
            self._service.end()
            self._service.start()
        self.blows += 1

    def _evict(self):
        drop_page_cache(self.mount / "large")
        for path in (self.mount / "large").iterdir():
            path.read_bytes()

    def has_had_effect(self):
        """Whether the shim and the hardship have met. A job may be too quick for a kill, and a
        block that only passes through an evicting cache is read by FUSE."""
        if "killed" in self._hardship:
            return self.blows > 0
        worker = self.mount.worker()
        return worker["shim_hits"] > 0 and (self._hardship == "none" or worker["evictions"] > 0)


@pytest.fixture(scope="module")
def dataset(new_origin):
    origin = new_origin("directory")
    fill(origin, {f"large/{number}": pattern(number, 2 * BLOCK + number) for number in range(3)})
    fill(origin, {f"small/{number}": pattern(number, number * KIB + 1) for number in range(60)})
    subprocess.run(["fio", *FIO, "--name=write", "--rw=write", "--do_verify=0"], cwd=origin.root,
                   check=True)
    write_images(origin.root, "train", IMAGES)
    return origin


def programs(folder, scratch):
    return ["bash", "-c", PROGRAMS, "bash", folder, scratch]


@pytest.fixture(scope="module")
def expected(dataset, tmp_path_factory):
    return subprocess.check_output(programs(dataset.root, tmp_path_factory.mktemp("copy")),
                                   text=True)


@pytest.mark.parametrize("hardship", HARDSHIPS)
def test_sha256sum_cp_tar_and_fio(warmfs, running, dataset, expected, hardship):
    trial = Trial(warmfs, running, dataset, hardship)
    command = programs(trial.mount.path, warmfs.new_folder())

    def is_right_and_hit():
        assert run_job(warmfs, command, trial.meddle) == expected
        has_had_effect = trial.has_had_effect()
        assert has_had_effect or hardship != "none"
        return has_had_effect

    wait_until(is_right_and_hit, "a job that the shim serves through its hardship")
    if hardship == "none":
        assert warmfs.execute(*command).stdout == expected


def test_a_forking_data_loader(warmfs, running, dataset):
    """The job compares each sample with the dataset's own files, until it is sent a line."""
    trials = {hardship: Trial(warmfs, running, dataset, hardship) for hardship in HARDSHIPS
              if hardship != "daemon killed" or kernel_resends()}
    with subprocess.Popen([warmfs.bin / "warmfs", "run", "--", sys.executable, "-B", "-c", LOADER,
                           *(trial.mount / "train" for trial in trials.values())], env=warmfs.env,
                          text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        for hardship, trial in trials.items():
            epochs = [job.stdout.readline()]
            for _ in range(3):
                trial.meddle()
            wait_until(lambda: trial.has_had_effect() or trial.meddle(), hardship)
            print(file=job.stdin, flush=True)
            epochs += takewhile(str.strip, job.stdout)
            assert len(epochs) >= 2, hardship
            for epoch in epochs:
                assert json.loads(epoch) == {"right": IMAGES, "wrong": 0}, hardship
    assert job.returncode == 0
    assert trials["none"].mount.fuse()["reads"] == 0
