"""What /proc tells of a process, and how to stop one for a while."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from servers import wait_until


def status_of(pid):
    return dict(re.findall(r"(\w+):[ \t]*(.*)", Path(f"/proc/{pid}/status").read_text()))


def parent_of(pid):
    return int(status_of(pid)["PPid"])


def memory_kib(pid, field):
    return int(status_of(pid)[field].split()[0])


def environment_of(pid):
    words = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return dict(os.fsdecode(word).split("=", 1) for word in words if word)


def marked_with(variable):
    """The ids of the processes that have this text in their environment."""
    mark, found = os.fsencode(variable), set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
                if mark in environment.read():
                    found.add(int(pid))
        except OSError:
            pass
    return found


def descriptors(pid, word):
    """The paths in /proc of those whose file has this in its name."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # it has just been closed
            if word in os.readlink(link):
                found.append(link)
    return found


def of_threads(pid, file):
    """The text of each thread's `file`, by the thread's id."""
    texts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            texts[int(thread.name)] = (thread / file).read_text()
    return texts


def states(pid):
    return {text.rpartition(") ")[2][0] for text in of_threads(pid, "stat").values()}


def thread_names(pid):
    return [text.strip() for text in of_threads(pid, "comm").values()]


def children(pid):
    return [int(child) for text in of_threads(pid, "children").values() for child in text.split()]


def suspend(pid):
    """Its other threads run on after SIGSTOP until the one that takes the signal has had a turn."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not states(pid) & {"R", "S"}, "a process to stop")


@contextmanager
def frozen(*pids):
    """Stops the processes in this order, and lets them go on in the reverse."""
    with ExitStack() as stack:
        for pid in pids:
            stack.callback(os.kill, pid, signal.SIGCONT)
            suspend(pid)
        yield
