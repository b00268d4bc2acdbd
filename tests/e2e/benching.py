"""What the tests of fsbench share. None of them judges a speed."""

import json
import os
import subprocess
from contextlib import suppress

import pytest

from harness import COMMAND_LIMIT_S
from processes import thread_names
from servers import wait_until

PATIENT = "--worker-timeout=1m"  # a worker that is passed over spoils the counts


@pytest.fixture(autouse=True)
def leaves_nothing_behind(warmfs):
    yield
    assert os.listdir(warmfs.env["TMPDIR"]) == []


def column(report, key):
    return [phase[key] for phase in report["phases"]]


def start(warmfs, *args, under=()):
    """Starts a run, for finish()."""
    command = [*under, warmfs.bin / "fsbench", *args, "--json"]
    return subprocess.Popen(list(map(str, command)), env=warmfs.env, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(run, status=0):
    output, errors = run.communicate(timeout=COMMAND_LIMIT_S)
    assert run.returncode == status, errors
    return json.loads(output)


def is_measuring(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "meter" in thread_names(pid)


def await_measuring(run):
    """Returns it once its clock has started."""
    def has_begun():
        assert run.poll() is None, run.stderr.read()
        return is_measuring(run.pid)

    wait_until(has_begun, "the phase to begin")
    return run
