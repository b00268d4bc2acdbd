"""Contenders that take turns in rounds, the reads that they are timed by, and the table."""
import json
import os
import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from products import Cloud, Failure, Mounted, run_together

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SMALL_FILES = 10000

# A contender's one run gives its rate, and a remark.
Contender = Callable[[], tuple[float, str]]


@dataclass
class Bench:
    programs: Path
    rounds: int
    limit_s: float = 120  # of each command

    def cloud(self, files: int, size: int, *flags: str) -> "closing[Cloud]":
        return closing(Cloud(self.programs, f"files={files}x{size}", *flags))

    def reader(self, mount: Mounted, *flags: str) -> list[object]:
        return [self.programs / "fsbench", "read", mount.point / "files", "--json", *flags]

    def read(self, mount: Mounted, *flags: str) -> Any:
        return json.loads(run_together([self.reader(mount, *flags)], self.limit_s)[0])

    def status(self, mount: Mounted) -> Any:
        command = [self.programs / "warmfs", "status", "--no-walk", "--json", mount.point]
        return json.loads(run_together([command], self.limit_s)[0])

    def compare(self, title: str, contenders: dict[str, Contender], *yardsticks: str) -> None:
        """A yardstick is a contender, or the best of "a|b". One that fails sits out the rest."""
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        remarks: dict[str, list[str]] = {name: [] for name in contenders}
        names = list(contenders)
        for number in range(self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                try:
                    if len(rates[name]) == number:
                        rate, remark = contenders[name]()
                        remarks[name].append(remark)
                        rates[name].append(rate)
                except Failure as failure:
                    remarks[name].append(str(failure))
        report(title, rates, remarks, yardsticks)


def report(title: str, rates: dict[str, list[float]], remarks: dict[str, list[str]],
           yardsticks: tuple[str, ...]) -> None:
    bases = [max((name for name in group.split("|") if rates[name]), default="",
                 key=lambda name: statistics.median(rates[name])) for group in yardsticks]
    print(f"\n{title}\n{'':28}{'median':>9}{'low':>9}{'high':>9}"
          + "".join(f"{'x ' + base[:15]:>18}" for base in bases if base))
    for name, own in rates.items():
        figures = (f"{statistics.median(own):9,.0f}{min(own):9,.0f}{max(own):9,.0f}"
                   if own else f"{'no figure':>27}")
        for base in filter(None, bases):
            ratios = [ours / theirs for ours, theirs in zip(own, rates[base])]
            figures += f"{statistics.median(ratios):18.3f}" if ratios else " " * 18
        said = " | ".join(filter(None, dict.fromkeys(remarks[name])))
        print(f"{name:28}{figures}  {said}", flush=True)


def drop_page_cache(mount: Mounted) -> None:
    """So that the next contender finds the same memory free."""
    for path in mount.point.glob("files/*/*"):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
