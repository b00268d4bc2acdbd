"""`warmfs errors` and `warmfs trace`, as the tests run them."""

import json
import signal

from harness import COMMAND_LIMIT_S
from servers import wait_until


def errors(warmfs, target, *flags, **options):
    """The failures, by their operation and path."""
    report = warmfs.report("errors", target, *flags, **options)
    assert report["schema"] == 1
    return {(failure["op"], failure["path"]): failure for failure in report["errors"]}


class Trace:
    """A trace that is listening. Its standard output and error are one log."""

    def __init__(self, warmfs, target, *flags, **options):
        self.process, self.log = warmfs.start(
            "trace", target, *flags, under=[*options.pop("under", ()), "env", "--default-signal"],
            **options)
        wait_until(self._listens, "the trace to begin")

    def _listens(self):
        has_ended = self.process.poll() is not None
        listens = "Ctrl-C ends it" in self.log.read_text()
        assert listens or not has_ended, self.log.read_text()
        return listens

    def wait(self):
        """Returns its lines, less its messages."""
        assert self.process.wait(COMMAND_LIMIT_S) == 0, self.log.read_text()
        return [line for line in self.log.read_text().splitlines()
                if not line.startswith("warmfs: ")]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()

    def events(self):
        return [json.loads(line) for line in self.stop()]

    def summary(self):
        return json.loads("\n".join(self.stop()))
