"""Runs fsbench soak, and checks a clean run's report."""

import json
import re
from contextlib import suppress
from pathlib import Path

from harness import sanitizer
from servers import spawn, wait_until

IS_SANITIZED = bool(sanitizer())
MINUTE = "15s" if IS_SANITIZED else "60s"
START_LIMIT_S = 300


class Soak:
    """One that is under way: its constructor returns when the readers begin."""

    def __init__(self, warmfs, *args):
        self._warmfs, folder = warmfs, warmfs.new_folder()
        self._log, self._report = folder / "log", folder / "report"
        self.process = spawn(["sh", "-c", 'exec "$@" >"$0"', self._report, warmfs.bin / "fsbench",
                              "soak", "--json", *args], self._log, env=warmfs.env)
        self.await_line("soaking", START_LIMIT_S)
        self._folders = {Path(found).parent for words in self.commands().values()
                         for found in re.findall(r"--arena-file=(\S+)", words)}

    def has_said(self, pattern):
        return re.search(pattern, self._log.read_text())

    def await_line(self, pattern, limit_s=60):
        def found():
            has_ended = self.process.poll() is not None
            match = self.has_said(pattern)
            assert match or not has_ended, self._log.read_text()
            return match

        return wait_until(found, f'"{pattern}"', limit_s)

    def commands(self):
        """The command line of each process of the test, by id."""
        def words(pid):
            try:
                return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
            except OSError:
                return ""

        return {pid: words(pid) for pid in self._warmfs.processes()}

    def find(self, pattern):
        """The id of a process of the test whose status in /proc has that, or None."""
        for pid in self._warmfs.processes():
            with suppress(OSError):
                if re.search(pattern, Path(f"/proc/{pid}/status").read_text()):
                    return pid
        return None

    def hung(self):
        """The id of a warmfs process that is stopped, or None."""
        return self.find(r"(?s)Name:\twarmfs.*State:\tT")

    def place(self, role):
        return self.await_line(rf"{role} is at (\S+)")[1]

    def finish(self, *statuses):
        """Its report, once it has ended with one of those, and with nothing left behind."""
        assert self.process.wait() in statuses, self._log.read_text()
        assert self.has_cleared_up()
        return json.loads(self._report.read_text())

    def has_cleared_up(self):
        temporary = self._warmfs.env["TMPDIR"]
        return not (any(temporary in words or "fsbench soak" in words
                        for words in self.commands().values())
                    or any(Path(temporary).iterdir()) or any(map(Path.exists, self._folders))
                    or any(path.is_relative_to(temporary) for path in self._warmfs.mount_points()))


def assert_clean(report, transports):
    (phase,) = report["phases"]
    assert (report["error"], phase["errors"], phase["complete"]) == (None, 0, True)
    assert report["excused_reads"] == report["excused_writes"] == 0 or not report["kernel_resends"]
    assert {mount["transport"] for mount in report["mounts"]} == {"embedded", *transports}
    for mount in report["mounts"]:
        if mount["name"].endswith("steady"):
            assert mount["excused_reads"] == mount["excused_writes"] == 0
            assert mount["fuse_bytes"] > mount["read_bytes"] / 2 > 0
    assert report["fault_counts"]["workers"]["kill"] and report["fault_counts"]["mounts"]["kill"]
    for process in report["processes"]:
        assert min(process["series"]["memory_bytes"]) > 0 < min(process["series"]["descriptors"])
