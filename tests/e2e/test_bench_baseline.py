"""The script that keeps a daily baseline with fsbench compare."""

import fcntl
import json
import os
from pathlib import Path

from system import verify_units

DEPLOY = Path(__file__).parents[2] / "deploy" / "baseline"


class History:
    """Of real runs of `meta`. The earlier rates are rewritten, so that no speed is judged."""

    def __init__(self, warmfs):
        self.warmfs, self.folder = warmfs, warmfs.folder / "the history"
        self.work = ["meta", warmfs.new_folder(), "--files", 8, "--dirs", 1, "--threads", 1]

    def run(self, *args, **env):
        env = {"FSBENCH": str(self.warmfs.bin / "fsbench"), "BASELINE_COMPARE": "--strict"} | env
        return self.warmfs.execute(DEPLOY / "fsbench-baseline", *args, env=env, check=False)

    def record(self, **env):
        return self.run(self.folder, *self.work, **env)

    def kinds(self):
        return [path.name.split(".")[-2] for path in sorted(self.folder.glob("*Z.*.json"))]

    def pretend(self, rate):
        for path in self.folder.glob("*Z.good.json"):
            saved = json.loads(path.read_text())
            for each in saved["phases"]:
                each |= {"operations_per_s": rate, "p99_ms": 1e9}
            path.write_text(json.dumps(saved))


def test_the_history_is_bounded_and_spares_other_files(warmfs):
    history = History(warmfs)
    history.folder.mkdir()
    (history.folder / "fsbench-mine.good.json").write_text("mine")
    for _ in range(3):
        assert history.record(BASELINE_KEEP="2", BASELINE_WINDOW="1").returncode == 0
        history.pretend(1e-3)
    assert history.kinds() == ["good", "good"]
    assert len(os.listdir(history.folder)) == 4 and (history.folder / "latest.html").exists()


def test_files_with_names_like_the_historys_are_not_its_own(warmfs):
    history = History(warmfs)
    history.folder.mkdir()
    mine = [history.folder / name for name in [
        "fsbench-2020-01-01T030000.000Z-before-XYZ.good.json", ".fsbench-draft.json"]]
    for path in mine:
        path.write_text("mine")
    assert history.record(BASELINE_KEEP="1").returncode == 0
    assert history.run("--accept", history.folder, BASELINE_KEEP="1").returncode == 0
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_trouble_with_the_history_is_not_called_a_regression(warmfs):
    history = History(warmfs)
    for day in [1, 2]:
        (history.folder / f"fsbench-2020-01-0{day}T030000.000Z.failed.json").mkdir(parents=True)
    assert history.record(BASELINE_KEEP="1").returncode == 2


def test_a_regression_fails_every_day_until_it_is_accepted(warmfs):
    history = History(warmfs)
    assert "nothing to compare" in history.record().stderr
    history.pretend(1e15)
    for _ in range(2):
        done = history.record(BASELINE_KEEP="1")
        assert done.returncode == 1 and "REGRESSION" in done.stdout and "--accept" in done.stderr
    assert history.kinds() == ["good", "regressed"]
    assert history.run("--accept", history.folder).returncode == 0
    assert history.kinds() == ["retired", "good"]
    history.pretend(1e-3)
    assert history.record().returncode == 0


def test_a_run_that_fails_is_not_a_baseline(warmfs):
    history = History(warmfs)
    done = history.run(history.folder, "meta", warmfs.folder / "absent")
    assert done.returncode == 2 and "FAILED" in done.stderr and os.listdir(history.folder) == []
    assert "BASELINE_KEEP" in history.record(BASELINE_KEEP="0").stderr
    other = os.open(history.folder, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    assert "another run" in history.record().stderr
    os.close(other)


def test_systemd_accepts_the_units(warmfs):
    units = [warmfs.folder / f"fsbench-baseline.{kind}" for kind in ["service", "timer"]]
    for unit in units:
        unit.write_text((DEPLOY / unit.name).read_text().replace("/usr/local/bin", str(DEPLOY)))
    assert "fsbench-baseline" not in verify_units(warmfs, *units)
