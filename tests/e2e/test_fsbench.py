"""What fsbench measures and says. No test here judges a speed."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from benching import PATIENT, await_measuring, column, leaves_nothing_behind, start  # noqa: F401
from clusters import workers_flags
from data import assert_same_tree, pattern
from harness import BIN, BLOCK, COMMAND_LIMIT_S, MIB, copy_program

SIZES = {"large": 3 * BLOCK + 1, "a/small": 1000, "a/b/empty": 0}
TOTAL = sum(SIZES.values())


def fill(origin, folder=""):
    for name, size in SIZES.items():
        origin.put(folder + name, pattern(name, size))


def measure(warmfs, *args, **options):
    report = warmfs.measure(*args, **options)
    assert [phase["name"] for phase in report["phases"]] == ["direct", "cold", "warm", "hot"]
    return report


def assert_true_to_its_labels(report, size):
    assert column(report, "bytes") == [size] * 4
    assert column(report, "origin_bytes") == [size, size, 0, 0]
    assert column(report, "errors") == [0] * 4 and all(column(report, "label_holds"))


def test_the_four_phases_on_a_real_source(warmfs, origin):
    fill(origin)
    report = measure(warmfs, *origin.source, "--threads", 2, env=origin.env)
    assert (report["schema"], report["simulated"], report["threads"]) == (1, None, 2)
    assert_true_to_its_labels(report, TOTAL)
    for phase in report["phases"]:
        assert phase["mb_per_s"] == pytest.approx(TOTAL / 1e6 / phase["seconds"])
        assert phase["files_per_s"] == pytest.approx(len(SIZES) / phase["seconds"])


def test_the_simulated_cloud_is_labelled_and_keeps_its_delay(warmfs):
    assert "SIMULATED" in warmfs.fsbench("--limit", "16M").stdout
    report = measure(warmfs, "--limit", "16M", "--origin-delay", "100ms", "--origin-rate", 50)
    assert report["simulated"] == {"delay_ms": 100, "mb_per_s": 50}
    assert report["phases"][0]["p50_ms"] >= 99
    assert_true_to_its_labels(report, report["bytes"])


def test_a_phase_that_is_not_what_it_is_called_says_so(warmfs, directory):
    fill(directory)
    flags = [directory.url, "--cache-size", "4M", "--limit", "1G"]
    warm = measure(warmfs, *flags)["phases"][2]
    assert not warm["label_holds"] and warm["origin_bytes"] > 0
    assert "Not truly warm: the worker took" in warmfs.fsbench(*flags).stdout
    assert "Not truly hot" in warmfs.fsbench(directory.url, "--direct-io").stdout


def test_the_limit_takes_whole_files_or_else_a_part_of_one(warmfs, directory):
    for name in "abc":
        directory.put(name, pattern(name, 2 * MIB))
    for limit, files, size in [("5M", 2, 4 * MIB), ("1M", 1, MIB)]:
        report = measure(warmfs, directory.url, "--limit", limit)
        assert (report["files"], column(report, "bytes")) == (files, [size] * 4)
        assert report["limited"]
    directory.put("mixed/config.json", b"{}")
    directory.put("mixed/weights/shard", pattern(1, 2 * MIB))
    assert measure(warmfs, f"{directory.url}mixed", "--limit", "1M")["bytes"] == MIB


def test_a_path_in_a_mount_stands_for_its_real_source(warmfs, mount_through, transport, bucket):
    fill(bucket, "train/")
    mount = mount_through(transport, bucket)
    (mount / "train/large").read_bytes()
    reads, downloads = mount.fuse()["reads"], bucket.downloads()
    report = measure(warmfs, mount / "train", env=bucket.env)
    assert (report["source"], report["transport"]) == (f"{bucket.url}train", transport)
    assert_true_to_its_labels(report, TOTAL)
    assert mount.fuse()["reads"] == reads and bucket.downloads() > downloads


def test_several_sources(warmfs, directory):
    fill(directory)
    sources = warmfs.folder / "sources.ini"
    sources.write_text(f"[all]\nurl = {directory.url}\n")
    assert_true_to_its_labels(measure(warmfs, "--sources", sources), TOTAL)
    mount = warmfs.mount("--sources", sources)
    assert "name one of its folders" in warmfs.refused(mount.path, program="fsbench")
    assert "holds the warmfs mount" in warmfs.refused(warmfs.folder, program="fsbench")


def test_bad_input(warmfs, directory):
    fill(directory)
    for args, status, words in [(["a", "b"], 2, "one SOURCE"), (["--threads", 0], 2, "--threads"),
                                (["ftp://host"], 2, "use s3://"),
                                (["soak", "ftp://host", "--workers=127.0.0.1:9"], 2, "use s3://"),
                                ([f"{directory.url}a/b"], 1, "no bytes"),
                                ([directory.url, "--cache-size", "1000T"], 1, "--cache-size")]:
        assert words in warmfs.refused(*args, status=status, program="fsbench")


@pytest.mark.parametrize("flags", [["--workload", "large", "--size", "9M", "--direct-io"],
                                   ["--workload", "small", "--files", 1100],
                                   ["--workload", "random", "--size", "1M"]])
def test_layers_runs_one_workload_through_each(warmfs, flags):
    report = warmfs.measure("layers", *flags, "--repeat", 1)
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert list(layers) == ["tmpfs", "floor", "floor-sleeping", "passthrough", "client",
                            "embedded", "shm", "tcp", "shim", "library"]
    for layer in layers.values():
        ratio = layer["mb_per_s"] / layers["floor"]["mb_per_s"]
        assert layer["floor_ratio"] == pytest.approx(ratio, rel=1e-3)
        ratio = layer["mb_per_s"] / layers["tmpfs"]["mb_per_s"]
        assert layer["tmpfs_ratio"] == pytest.approx(ratio, rel=1e-3)
    assert layers["shim"]["fuse_bytes"] < layers["embedded"]["fuse_bytes"] / 2
    if "--direct-io" not in flags:
        assert layers["shim"]["page_cache_bytes"] < layers["embedded"]["page_cache_bytes"] / 2
    assert ("shim", "page_cache_bytes") in [(t["layer"], t["key"]) for t in report["targets"]]
    for target in report["targets"]:
        value = layers[target["layer"]][target["key"]]
        assert target["met"] == (target.get("at_least", 0) <= value <= target.get("at_most", value))


def test_layers_fails_if_the_shim_is_not_at_work(warmfs):
    prefix = warmfs.new_folder()
    warmfs.bin, shim = prefix / "bin", prefix / "lib/warmfs/shim.so"
    for folder in [warmfs.bin, shim.parent]:
        folder.mkdir(parents=True)
    for program in ["warmfs", "fsbench"]:
        copy_program(BIN / program, warmfs.bin)
    shim.touch()  # the loader warns, and goes on without it
    result = warmfs.fsbench("layers", "--size=1M", "--layer=shim", "--repeat=1", check=False)
    assert result.returncode == 1 and "did not bypass FUSE" in result.stderr + result.stdout


@pytest.mark.parametrize("flags", [[], ["--from-memory"]])
def test_the_passthrough_stays_mounted_and_any_directory_can_be_read(warmfs, directory, flags):
    fill(directory)
    point = warmfs.new_folder()
    warmfs.fsbench("passthrough", directory.root, point, *flags)
    assert_same_tree(point, directory.root)
    for order in ["sequential", "shuffled", "mmap"]:
        result = warmfs.measure("read", point, "--order", order)
        assert (result["operations"], result["bytes"]) == (len(SIZES), TOTAL)
    warmfs.execute("fusermount3", "-u", point)


def test_an_interrupt_cleans_up(warmfs):
    process = await_measuring(start(warmfs, "--origin-rate=1", "--limit=256M"))
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == -signal.SIGINT
    assert not warmfs.mount_points() and not warmfs.processes()


def test_placement_shows_the_balance(warmfs):
    report = warmfs.measure("placement", "--workers=4", "--blocks=999")
    assert 0.9 < report["least_share"] < 1 < report["most_share"] < 1.1
    assert 0.18 < report["moved_share"] < 0.22
    assert report["parameters"] == {"workers": 4, "blocks": 999} and report["choice_ns"] > 0
    assert "spread" in warmfs.fsbench("placement", "--workers=4", "--repeat=2").stdout


def test_layers_is_repeated_reported_and_compared(warmfs):
    page, result = warmfs.folder / "layers.html", warmfs.folder / "layers.json"
    result.write_text(warmfs.fsbench("layers", "--size=1M", "--layer=client", "--repeat=3",
                                     "--json", "--report", page).stdout)
    phases = json.loads(result.read_text())["phases"]
    assert [len(phase["runs"]["seconds"]) for phase in phases] == [3, 3, 3]
    assert "floor-sleeping" in page.read_text()
    assert "client" in warmfs.fsbench("compare", result, result).stdout


def test_the_help_names_every_mode(warmfs):
    text = warmfs.fsbench("--help").stdout
    for mode in ["write", "read", "epochs", "meta", "agent", "compare", "layers", "passthrough",
                 "origin", "placement"]:
        assert f"fsbench {mode}" in text


def test_help_and_version_are_words_and_no_source(warmfs):
    for words, flags in [(["help"], ["--help"]), (["help", "read"], ["read", "--help"]),
                         (["version"], ["--version"])]:
        assert warmfs.fsbench(*words).stdout == warmfs.fsbench(*flags).stdout


def test_each_script_finds_its_modules():
    folder = Path(__file__).parents[2] / "bench"
    scripts = [path for path in folder.iterdir()
               if path.is_file() and "/scripts/" in path.read_text()]
    assert folder / "peers" in scripts
    for script in scripts:
        text = subprocess.check_output([script, "--help"], text=True, timeout=COMMAND_LIMIT_S)
        assert f"bench/{script.name}" in text


def test_a_cluster_is_measured_as_a_whole(warmfs, directory):
    for number in range(40):
        directory.put(str(number), bytes(10000))
    workers = [warmfs.worker("--source", directory.url) for _ in range(3)]
    report = measure(warmfs, directory.url, *workers_flags(workers), PATIENT)
    assert column(report, "origin_bytes") == [400000, 400000, 0, 0]
