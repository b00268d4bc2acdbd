"""fsbench compare."""

import json

import pytest

STEADY = [0.99, 1.01, 1, 0.98, 1.02]


def phase(name="read", rate=1000, p99=2, runs=STEADY, **more):
    return {"name": name, "figure": "mb_per_s", "complete": True, "errors": 0, "mb_per_s": rate,
            "p99_ms": p99, "runs": {"mb_per_s": [rate * run for run in runs],
                                    "p99_ms": [p99 * run for run in runs]}} | more


def result(*phases, **more):
    return {"schema": 1, "mode": "read", "parameters": {"threads": 8}, "error": None,
            "machine": {"host": "café", "cpus": 4, "memory_bytes": 10 ** 9}, "nodes": [],
            "phases": list(phases) or [phase()]} | more


def save(warmfs, *results):
    paths = [warmfs.folder / f"{i}.json" for i in range(len(results))]
    for path, content in zip(paths, results):
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return paths


def compare(warmfs, *results, flags=()):
    done = warmfs.fsbench("compare", "--json", *flags, *save(warmfs, *results), check=False)
    return done.returncode, json.loads(done.stdout)


def verdicts(warmfs, *results, **options):
    status, comparison = compare(warmfs, *results, **options)
    assert comparison["warnings"] == [] and comparison["comparable"]
    return [status] + [figure["verdict"] for figure in comparison["figures"]]


@pytest.mark.parametrize("new, expected", [
    (phase(rate=970), [0, "same", "same"]),
    (phase(rate=800), [1, "regression", "same"]),
    (phase(rate=0), [1, "regression", "same"]),
    (phase(p99=3), [1, "same", "regression"]),
    (phase(rate=1500, p99=1), [0, "better", "better"]),
    (phase(rate=800, runs=[0.6, 1.5, 1]), [0, "unclear", "same"]),
    (phase(rate=800, runs=[1]), [1, "regression", "same"])])
def test_a_change_is_judged_against_the_noise(warmfs, new, expected):
    assert verdicts(warmfs, result(), result(new)) == expected


def test_a_small_shift_in_what_served_the_bytes_is_no_difference(warmfs):
    old, near, far = (result(phase(bytes=100, served={"ram": ram, "origin": 100 - ram},
                                   served_by=f"RAM {ram}%"), bytes=ram) for ram in [90, 87, 60])
    assert compare(warmfs, old, near)[1]["comparable"]
    assert "RAM 60%" in compare(warmfs, old, far)[1]["warnings"][0]


def test_the_tolerances_can_be_set(warmfs):
    flags = ["--tolerance", 25, "--latency-tolerance", 60]
    assert verdicts(warmfs, result(), result(phase(rate=800, p99=3)), flags=flags)[0] == 0


def test_single_runs_show_only_a_gross_loss_and_say_so(warmfs):
    old, slower, halved = (result(phase(rate=rate, runs=[1])) for rate in [1000, 800, 500])
    assert verdicts(warmfs, old, slower) == [0, "unclear", "same"]
    assert verdicts(warmfs, old, halved) == [1, "regression", "same"]
    text = warmfs.fsbench("compare", *save(warmfs, old, slower)).stdout
    assert "ASSUMED" in text and "-20.0%" in text and "more runs are needed" in text


def test_one_unlucky_tail_is_no_regression(warmfs):
    old, unlucky, stuck = (result(phase(p99=p99, runs=[1])) for p99 in [2, 10, 100])
    assert verdicts(warmfs, old, unlucky) == [0, "same", "unclear"]
    assert verdicts(warmfs, old, stuck) == [1, "same", "regression"]


def test_an_unclear_gain_asks_for_no_more_runs(warmfs):
    old, new = result(phase(runs=[1])), result(phase(rate=1200, p99=1, runs=[1]))
    assert verdicts(warmfs, old, new) == [0, "unclear", "unclear"]
    assert warmfs.fsbench("compare", *save(warmfs, old, new)).stdout.endswith("No regression.\n")


def test_one_difference_is_one_warning(warmfs):
    old, new = (result(simulated=pace, parameters={"simulated": pace})
                for pace in [{"delay_ms": 20}, {"delay_ms": 100}])
    assert len(compare(warmfs, old, new)[1]["warnings"]) == 1


def test_a_history_gives_the_noise_between_days(warmfs):
    days = [result(phase(rate=rate)) for rate in [1000, 850, 1150, 900, 1100, 1000]]
    assert verdicts(warmfs, days[0], result(phase(rate=850)))[0] == 1
    assert verdicts(warmfs, *days, result(phase(rate=850)))[0] == 0
    assert verdicts(warmfs, *days, result(phase(rate=600)))[0] == 1


@pytest.mark.parametrize("new, words", [
    (result(mode="write"), 'mode was "read", and is "write"'),
    (result(parameters={"threads": 4}), "threads was 8, and is 4"),
    (result(parameters={"threads": 8, "verify": True}), "verify was null"),
    (result(machine={"host": "café", "cpus": 2, "memory_bytes": 10 ** 9 + 1}), "cpus was 4"),
    (result(nodes=[{"node": "a"}]), "number of nodes"),
    (result(simulated={"delay_ms": 20}), "simulated"),
    (result(phase(served_by="page cache")), "served_by"),
    (result(interrupted=True, error="interrupted"), "was interrupted"),
    (result(error="lost\x1b[2J"), "lost\\x1b[2J"),
    (result(phase(), phase("more")), "'more' is missing from")])
def test_results_that_differ_in_kind_get_a_warning(warmfs, new, words):
    status, comparison = compare(warmfs, result(), new)
    assert (status, comparison["comparable"], len(comparison["warnings"])) == (0, False, 1)
    assert words in comparison["warnings"][0]
    assert words in warmfs.fsbench("compare", *save(warmfs, result(), new)).stdout
    assert compare(warmfs, result(), new, flags=["--strict"])[0] == 2


@pytest.mark.parametrize("new", [phase("other"), phase(errors=1), phase(complete=False)])
def test_comparing_nothing_is_not_a_pass(warmfs, new):
    status, comparison = compare(warmfs, result(), result(new))
    assert (status, comparison["figures"]) == (2, []) and comparison["warnings"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_windows_saves_them(warmfs, encoding):
    text = json.dumps(result(), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert verdicts(warmfs, text.encode(encoding), result(phase(rate=800)))[0] == 1


@pytest.mark.parametrize("content, words", [
    (b" \n", "empty"), (b"<!-- Written by", "a page"), (b"Run:     read\n", "begins with 'Run:"),
    (b'{"schema": 1,\n"phases": [', "cut short at line 2"), (b"{}\n{}", "line 2: more follows"),
    (b"\n{'schema': 1}", "line 2 is not JSON"), (b"\x1f\x8b\x08\0", "gunzip"),
    ([], "not a result"), (result(schema=2), "schema 2"), (result(phase(), phase()), "two phases"),
    (result(phase(mb_per_s="1,000")), "phase 'read': \"mb_per_s\" is not a number"),
    (result(phase(runs=[1, -1])), "of run 2")])
def test_a_bad_file_is_named_with_its_fault(warmfs, content, words):
    good, bad = save(warmfs, result(), content)
    line = warmfs.refused("compare", good, bad, program="fsbench", status=2)
    assert str(bad) in line and words in line


def test_it_needs_two_files(warmfs):
    assert "NEW.json" in warmfs.refused("compare", "a", program="fsbench", status=2)
    assert "cannot open a" in warmfs.refused("compare", "a", "b", program="fsbench", status=2)
