"""fsbench's agents, and runs on them."""

from benching import finish, is_measuring, start
from harness import Worker
from processes import children
from servers import spawn, wait_until


class Agent(Worker):
    def deputy(self):
        """The id of the process that does its run, if there is one."""
        return next(iter(children(self.process.pid)), None)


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
        return start(self._warmfs, *args, *self.flags, under=under)

    def run(self, *args, status=0, **options):
        return finish(self.start(*args, **options), status)

    def await_measuring(self):
        for agent in self.all:
            wait_until(lambda: is_measuring(agent.deputy()), "the phase to begin")

    def __exit__(self, *exception):
        for agent in self.all:
            if agent.process.returncode is None:
                agent.stop()
