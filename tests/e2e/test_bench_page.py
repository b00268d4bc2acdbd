"""--report, on real runs. The page is well-formed XML, so it is parsed and needs no browser."""

import json
import os
from xml.etree import ElementTree

import pytest

from agents import Agents

SMALL = ["--files", 20, "--dirs", 2, "--threads", 2]
ODD = "<script>alert(\"1\")&amp; %s 'é' <img src=x>"


def parse(path):
    root = ElementTree.parse(path).getroot()
    for element in root.iter():
        assert element.tag.split("}")[-1] not in {"script", "link", "img", "a", "iframe", "use"}
        assert not [name for name in element.attrib if name.startswith(("on", "href", "src"))]
    assert "url(" not in path.read_text() and "@import" not in path.read_text()
    return root


def words(element):
    return " ".join(element.itertext())


def charts(page):
    return {figure.findtext(".//h3"): figure for figure in page.iter("figure")}


@pytest.fixture
def report(warmfs):
    return warmfs.new_folder() / "report.html"


def test_the_page_has_the_figures_of_the_document_and_names_as_text(warmfs, report):
    folder = warmfs.folder / ODD
    folder.mkdir()
    result = json.loads(warmfs.fsbench("meta", folder, *SMALL, "--repeat", 3, "--json",
                                       "--report", report).stdout)
    page = parse(report)
    assert str(folder) in [value.text for value in page.iter("dd")]
    assert all(text in words(page) for text in [result["machine"]["kernel"], *result["notes"]])
    assert {"Throughput of each phase", "Latency distribution"} <= set(charts(page))
    titles = [title.text for title in page.find(".//thead/tr")]
    assert "spread" in titles
    for phase, row in zip(result["phases"], page.find(".//tbody"), strict=True):
        shown = float(row[titles.index("ops/s")].text.replace(",", ""))
        assert (row[0].text, shown) == (phase["name"],
                                        pytest.approx(phase["operations_per_s"], rel=0.01))


def test_a_report_replaces_its_own_kind_and_keeps_its_mode(warmfs, report):
    warmfs.fsbench("meta", warmfs.new_folder(), *SMALL, "--report", report)
    report.chmod(0o600)
    first = report.stat()
    warmfs.fsbench("meta", warmfs.new_folder(), *SMALL, "--report", report)
    assert report.stat().st_ino != first.st_ino and report.stat().st_mode == first.st_mode
    assert os.listdir(report.parent) == [report.name]


@pytest.mark.parametrize("name, cause", [
    ("mine.html", "not a report"), ("link.html", "not a report"), ("pipe.svg", "not a report"),
    ("folder.html", "not a report"), ("absent/a.html", "No such file"), ("a.pdf", "must end in"),
    ("", "must end in")])
def test_a_bad_place_is_refused_before_the_run(warmfs, name, cause):
    place, work = warmfs.new_folder(), warmfs.new_folder()
    (place / "mine.html").write_text("<p>mine</p>")
    (place / "link.html").symlink_to("nowhere")
    (place / "folder.html").mkdir()
    os.mkfifo(place / "pipe.svg")
    before = work.stat().st_mtime_ns
    assert cause in warmfs.refused("meta", work, "--report", place / name, program="fsbench",
                                   status=2)
    assert work.stat().st_mtime_ns == before and len(os.listdir(place)) == 4
    assert (place / "mine.html").read_text() == "<p>mine</p>"


def test_a_page_that_cannot_be_written_leaves_the_old_one_and_the_table(warmfs, report):
    command = ["meta", warmfs.new_folder(), *SMALL, "--report", report]
    warmfs.fsbench(*command)
    old = report.read_bytes()
    done = warmfs.fsbench(*command, check=False,
                          under=["sh", "-c", 'trap "" XFSZ; ulimit -f 4; exec "$@"', "sh"])
    assert done.returncode == 1 and "too large" in done.stderr and "rename" in done.stdout
    assert report.read_bytes() == old and os.listdir(report.parent) == [report.name]


def test_an_svg_is_the_first_chart_alone(warmfs, report):
    warmfs.fsbench("meta", warmfs.new_folder(), *SMALL, "--report", report.with_suffix(".SVG"))
    chart = parse(report.with_suffix(".SVG"))
    assert chart.tag == "{http://www.w3.org/2000/svg}svg"
    assert "Throughput of each phase" in words(chart) and "Latency" not in words(chart)


def test_a_failed_run_has_a_page_that_says_so(warmfs, report):
    folder = warmfs.folder / "data"
    warmfs.fsbench("write", folder, "--dirs", 1, "--files", 3, "--size", "64K")
    victim = next(path for path in folder.rglob("*") if path.stat().st_size == 65536)
    victim.write_bytes(bytes(65536))
    assert warmfs.fsbench("read", folder, "--verify", "--report", report, check=False).returncode
    notice = parse(report).find(".//section[@class='card notice bad']")
    assert "This run failed" in words(notice) and victim.name in words(notice.find("ul"))


def test_epochs_are_charted_and_labelled(warmfs, report):
    preset = [warmfs.folder / "data", "--preset", "cosmoflow", "--shrink", 100]
    warmfs.fsbench("write", *preset, "--files", 10)
    warmfs.fsbench("epochs", *preset, "--report", report)
    found = charts(parse(report))
    assert {"Time of each epoch", "Utilisation of each epoch"} <= set(found)
    assert all("SIMULATED" in words(chart.find(".//svg")) for chart in found.values())


def test_the_page_of_a_cluster_is_written_where_the_command_was_typed(warmfs, report):
    with Agents(warmfs) as agents:
        folder = warmfs.new_folder()
        nodes = [agents.add(folder).address for _ in range(2)]
        agents.run("meta", folder, *SMALL, "--report", report)
    assert all(node in words(charts(parse(report))["Nodes in stat"]) for node in nodes)


def test_the_chart_of_the_simulated_cloud_says_what_it_is(warmfs, report):
    warmfs.fsbench("--limit", "16M", "--report", report.with_suffix(".svg"))
    text = words(parse(report.with_suffix(".svg")))
    assert all(part in text for part in ["Cloud against cache", "SIMULATED origin: 20 ms", "hot"])


def test_the_sweeps_of_the_network_are_charted(warmfs, report):
    with Agents(warmfs) as agents:
        nodes = [agents.add(warmfs.new_folder()).address for _ in range(2)]
        agents.run("net", "--sweeps", "pairs,size", "--sizes", "1K,4K,64K", "--transport", "tcp",
                   "--duration", "20ms", "--warmup", "10ms", "--report", report)
    found = charts(parse(report))
    assert list(found)[0] == "Size: bandwidth" and "64 KiB" in words(found["Size: bandwidth"])
    assert " to ".join(nodes) in words(found["Pairs: bandwidth over tcp"])
