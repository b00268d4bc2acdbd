"""Real programs give the same results under `warmfs run`, whatever the worker goes through."""

import json
import subprocess
import sys
import time

import pytest

from arenas import Service
from data import drop_page_cache, fill, pattern
from fashion import SCRIPT, write_images
from harness import BLOCK, KIB
from readers import need_resend

IMAGES = 600
FIO = ["--name=fio", "--filename=fio.data", "--size=12m", "--bssplit=4k/40:64k/40:1m/20",
       "--verify=crc32c", "--verify_state_save=0", "--verify_fatal=1"]

# In the folder $1, with $2 to write in. sha256sum and cp would each go round read() if they could.
PROGRAMS = f"""
set -eo pipefail
cd "$1"
sha256sum large/* small/*
cp -r --reflink=never large small "$2"
(cd "$2" && sha256sum large/* small/* && rm -r large small)
tar --create --sort=name --mtime=@0 --mode=a=r large small | sha256sum
for engine in sync psync vsync pvsync pvsync2; do
    fio {" ".join(FIO)} --rw=read --readonly --ioengine=$engine >&2
done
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

    def __init__(self, warmfs, running, origin, hardship, small_cache):
        self._hardship, self._hits, self.blows = hardship, 0, 0
        cache = ["--cache-size", small_cache if hardship == "evicting" else "128M"]
        if hardship == "worker killed":
            self._service = running(Service(warmfs, origin, *cache))
            self.mount = warmfs.mount(origin.url, "--workers", self._service.address)
        else:
            self.mount = warmfs.mount(origin.url, *cache)
        if hardship == "daemon killed":
            need_resend()
        warmfs.run("load", self.mount.path, check=hardship != "evicting")

    def meddle(self):
        """A kill comes only once the shim has had a hit since the last."""
        time.sleep(0.1)
        self._hits = self.mount.worker().get("shim_hits", 0)
        if self._hardship == "evicting":
            self._evict()
        elif self._hits > 0 and self._hardship == "daemon killed":
            self.mount.crash()
            self.blows += 1
        elif self._hits > 0 and self._hardship == "worker killed":
            self._service.end()
            self._service.start()
            self.blows += 1

    def _evict(self):
        drop_page_cache(self.mount / "large")
        for path in (self.mount / "large").iterdir():
            path.read_bytes()

    def check(self):
        worker = self.mount.worker()
        assert self.blows > 0 if "killed" in self._hardship else worker["shim_hits"] > 0
        assert self._hardship != "evicting" or worker["evictions"] > 0


HARDSHIPS = pytest.mark.parametrize("hardship",
                                    ["none", "evicting", "daemon killed", "worker killed"])


@pytest.fixture(scope="module")
def dataset(new_origin):
    origin = new_origin("directory")
    fill(origin, {f"large/{number}": pattern(number, 2 * BLOCK + number) for number in range(3)})
    fill(origin, {f"small/{number}": pattern(number, number * KIB + 1) for number in range(60)})
    subprocess.run(["fio", *FIO, "--rw=write", "--do_verify=0"], cwd=origin.root, check=True)
    write_images(origin.root, "train", IMAGES)
    return origin


@HARDSHIPS
def test_sha256sum_cp_tar_and_fio(warmfs, running, dataset, hardship):
    def command(folder):
        return ["bash", "-c", PROGRAMS, "bash", folder, warmfs.new_folder()]

    expected = warmfs.execute(*command(dataset.root)).stdout
    trial = Trial(warmfs, running, dataset, hardship, "16M")
    assert run_job(warmfs, command(trial.mount.path), trial.meddle) == expected
    trial.check()
    if hardship == "none":
        assert warmfs.execute(*command(trial.mount.path)).stdout == expected


@HARDSHIPS
def test_a_forking_data_loader(warmfs, running, dataset, hardship):
    """The job compares each sample with the dataset's own files."""
    trial = Trial(warmfs, running, dataset, hardship, "16M")
    output = run_job(warmfs, [sys.executable, "-B", SCRIPT, trial.mount / "train"], trial.meddle)
    assert list(map(json.loads, output.splitlines())) == 2 * [{"right": IMAGES, "wrong": 0}]
    trial.check()
    assert hardship != "none" or trial.mount.fuse()["reads"] == 0
