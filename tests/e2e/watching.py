"""Ways to watch a running mount or worker."""

import json
import math
import re
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from harness import skip_unavailable
from servers import WAIT_LIMIT_S, Server, Unavailable, spawn, wait_until

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
METRICS = ["--metrics", "127.0.0.1:0"]
EXACT = ("--direct-io", "--prefetch", "off")  # each read() is one request, and there are no others
STEADY_REPORTS = 3


def metrics_address(log):
    return re.search(r"serving metrics at http://(\S+)/metrics", log)[1]


def scrape(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics", timeout=30) as reply:
        return reply.read().decode()


class Reading:
    """reading("name", label="value") adds up the series that match, of which there must be one."""

    def __init__(self, values):
        self._values = values

    def __call__(self, name, **labels):
        found = [value for (other, have), value in self._values.items()
                 if other == name and labels.items() <= have]
        assert found, f"no {name} with {labels}"
        return sum(found)

    def __sub__(self, earlier):
        return Reading({series: value - earlier._values.get(series, 0)
                        for series, value in self._values.items()})

    def labels(self, name, label):
        return {dict(have)[label] for other, have in self._values if other == name}


def meter(log):
    """Returns a function that scrapes the process with this log."""
    address = metrics_address(log)

    def read():
        rows = re.findall(r"^warmfs_(\w+)(\S*) (\S+)$", scrape(address), re.MULTILINE)
        return Reading({(name, frozenset(re.findall(r'(\w+)="([^"]*)"', labels))): float(value)
                        for name, labels, value in rows})

    return read


def await_peers(worker, count):
    """Until a worker that has METRICS reaches so many, itself among them."""
    read = meter(worker.log.read_text())
    wait_until(lambda: len(read().labels("peer_up", "peer")) == count == read()("peer_up"),
               "the workers to find each other")


def naming(finding):
    return finding and (finding["blame"], finding["cause"])


class Top:
    """A context manager over `warmfs top --json`."""

    def __init__(self, warmfs, target, *flags, interval="300ms", limit_s=WAIT_LIMIT_S):
        self.process, self._log = warmfs.start("top", target, "--json", "--interval", interval,
                                               *flags)
        self._limit_s, self._reports = limit_s, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()

    def reports(self):
        text = self._log.read_text()
        assert self.process.poll() is None, text
        self._reports += map(json.loads, text.split("\n")[len(self._reports):-1])
        return list(self._reports)

    def await_report(self, holds, what, in_a_row=1, since=None):
        """Looks at the reports from number `since` on, or else at those that are still to come."""
        first = len(self.reports()) if since is None else since

        def found():
            run = 0
            for report in self.reports()[first:]:
                run = run + 1 if holds(report) else 0
                if run == in_a_row:
                    return report
            return None

        return wait_until(found, what, self._limit_s)

    def await_state(self, state, since=None):
        return self.await_report(lambda report: report["state"] == state, state, since=since)

    def await_verdict(self, blame, cause, alone=False):
        """Returns the last of several reports in a row that give it; `alone`, and nothing else."""
        def gives_it(report):
            return naming(report["verdict"]) == (blame, cause) and not (alone and report["also"])

        return self.await_report(gives_it, f"the verdict {blame} {cause}", STEADY_REPORTS)


def dashboard_queries():
    """(row's title, panel's title, query), with the variables as Grafana fills them in for All."""
    row = None
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        row = panel["title"] if panel["type"] == "row" else row
        for target in panel.get("targets", []):
            yield row, panel["title"], (target["expr"].replace("$instance", ".*")
                                        .replace("$__rate_interval", "10m"))


class Prometheus(Server):
    """Scrapes `targets` with the example configuration, only faster."""

    program = "prometheus"
    cure = "./check fetches it on Debian; elsewhere put it on PATH"
    ready_path = "/-/ready"

    def __init__(self, folder, targets, interval="250ms"):
        try:
            super().__init__(folder)
        except Unavailable as reason:
            skip_unavailable(reason)
        example = (MONITORING / "prometheus.yml").read_text()
        head = example[:example.index("- targets:")]
        head = re.sub(r"(_interval:) \w+", rf"\1 {interval}", head)
        head = head.replace("alerts.yml", str(MONITORING / "alerts.yml"))
        (self.folder / "prometheus.yml").write_text(f"{head}- targets: {json.dumps(targets)}\n")

    def _start(self, log):
        return spawn([self.path, "--config.file", "prometheus.yml", "--storage.tsdb.path", "data",
                      "--web.listen-address", self.address], log, cwd=self.folder)

    def ask(self, path, **fields):
        status, text = self._request("GET", f"/api/v1/{path}?{urlencode(fields)}")
        assert status == 200, (fields, text)
        return json.loads(text)["data"]

    def values(self, query):
        """Less those that are not numbers, which Grafana would not draw."""
        values = (float(row["value"][1]) for row in self.ask("query", query=query)["result"])
        return list(filter(math.isfinite, values))

    def await_data(self, queries, limit_s=WAIT_LIMIT_S):
        empty = list(queries)
        assert empty

        def have_come():
            empty[:] = [query for query in empty if not self.values(query)]
            return not empty

        try:
            wait_until(have_come, "data", limit_s)
        except TimeoutError:
            raise AssertionError(f"these return no data: {empty}") from None
