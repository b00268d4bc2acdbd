"""fsbench's agents, and runs on them."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

from harness import COMMAND_LIMIT_S, Worker
from servers import spawn, wait_until


class Agent(Worker):
    def deputy(self):
        """The id of the process that does its run, if there is one."""
        for task in Path(f"/proc/{self.process.pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                return int(child)

    def is_measuring(self):
        with suppress(OSError):
            return any((task / "comm").read_text() == "meter\n"
                       for task in Path(f"/proc/{self.deputy()}/task").iterdir())


class Agents:
    """A context manager. `flags` are what a command needs to run on all that have been added."""

    def __init__(self, warmfs):
        self._warmfs, self.all = warmfs, []
        self.key = warmfs.new_folder() / "key"
        warmfs.run("keygen", self.key)

    def __enter__(self):
        return self

    def add(self, folder, *flags, listen="127.0.0.1:0", under=(), env=None):
        log = self._warmfs.new_folder() / "log"
        process = spawn([*under, self._warmfs.bin / "fsbench", "agent", folder, "--listen", listen,
                         "--key-file", self.key, *flags], log, env=self._warmfs.env | (env or {}))
        self.all.append(Agent(process, log))
        return self.all[-1]

    @property
    def flags(self):
        return ["--nodes", ",".join(agent.address for agent in self.all), "--key-file", self.key]

    def start(self, *args, under=()):
        """Starts a run on them all, for finish()."""
        command = [*under, self._warmfs.bin / "fsbench", *args, *self.flags, "--json"]
        return subprocess.Popen(list(map(str, command)), env=self._warmfs.env, text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish(self, run, status=0):
        output, errors = run.communicate(timeout=COMMAND_LIMIT_S)
        assert run.returncode == status, errors
        return json.loads(output)

    def run(self, *args, status=0, **options):
        return self.finish(self.start(*args, **options), status)

    def await_measuring(self):
        for agent in self.all:
            wait_until(agent.is_measuring, "the phase to begin")

    def __exit__(self, *exception):
        for agent in self.all:
            if agent.process.returncode is None:
                agent.stop()
