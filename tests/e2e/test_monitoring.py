"""deploy/monitoring and docs/metrics.md, against promtool, Prometheus and real processes.

RDMA's panels and two of its metrics need verbs, and test_rdma_pair.py covers them.
"""

import json
import re
import shutil
import subprocess

import pytest

from data import fill, pattern
from harness import KIB, skip_unavailable
from readers import job
from servers import CACHE, wait_until
from watching import (METRICS, MONITORING, Prometheus, Top, dashboard_queries, metrics_address,
                      scrape)

FILES = {f"{number}": pattern(number, 256 * KIB) for number in range(64)}
NEED_VERBS = {"warmfs_rdma_registered_bytes", "warmfs_rdma_connections"}

# A stand-in for a card in sysfs. Soft-RoCE has no thermometer, so only this feeds that panel.
CARD = {
    "fw_ver": "22.39.1002", "node_type": "1: CA", "device/numa_node": "0",
    "device/hwmon/hwmon0/temp1_input": "58000",
    "ports/1/state": "4: ACTIVE", "ports/1/rate": "100 Gb/sec (4X EDR)",
    "ports/1/counters/port_xmit_data": "1", "ports/1/counters/port_rcv_data": "1",
    "ports/1/counters/symbol_error": "0", "ports/1/hw_counters/packet_seq_err": "0",
}


def promtool(*args, text=None):
    program = shutil.which("promtool") or shutil.which(CACHE / "bin" / "promtool")
    if not program:
        skip_unavailable(f"promtool is not installed; {Prometheus.cure}")
    result = subprocess.run([program, *args], input=text, cwd=MONITORING, text=True, timeout=120,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout


def documented_metrics():
    manual = (MONITORING.parents[1] / "docs" / "metrics.md").read_text()
    tables = re.findall(r"^\| Name \|.*\n((?:\|.*\n)+)", manual, re.MULTILINE)
    rows = re.findall(r"^\| (`.*?) \|", "".join(tables), re.MULTILINE)
    return {f"warmfs_{name}" for row in rows for name in re.findall(r"`(\w+)`", row)}


def metrics_named_in(text):
    return {re.sub(r"_seconds_(bucket|sum|count)$", "_seconds", name)
            for name in re.findall(r"(?<!:)\bwarmfs_\w+", text)}


class Site:
    """A worker with a disk tier, and a mount on it that reads and writes."""

    def __init__(self, warmfs, bucket):
        root = warmfs.new_folder()
        files = {f"class/infiniband/mlx5_0/{name}": text for name, text in CARD.items()}
        for name, text in (files | {"devices/system/node/node0/cpulist": "0"}).items():
            (root / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            (root / "sys" / name).write_text(f"{text}\n")
        fill(bucket, FILES)
        self.worker = warmfs.worker(
            "--source", *bucket.source, "--cache-size", "8M", "--disk-cache", warmfs.new_folder(),
            "--disk-cache-size", "64M", *METRICS, env=bucket.env | {"WARMFS_SYSROOT": str(root)})
        self.mount = warmfs.mount(*bucket.source, "--workers", self.worker.address, "--transport",
                                  "tcp", "--rw", "--direct-io", "--prefetch", "off", *METRICS,
                                  env=bucket.env)
        self.targets = [metrics_address(self.mount.log()),
                        metrics_address(self.worker.log.read_text())]

    def work(self, number):
        name = str(number % len(FILES))
        assert (self.mount / name).read_bytes() == FILES[name]
        (self.mount / f"out{number}").write_bytes(b"x")
        assert (self.mount / f"out{number}").read_bytes() == b"x"


@pytest.fixture
def site(warmfs, bucket):
    return Site(warmfs, bucket)


def test_every_alert_fires_when_it_should_and_not_otherwise():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")
    alerts = set(re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text()))
    tests = (MONITORING / "alerts_test.yml").read_text()
    assert set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", tests)) == alerts
    assert set(re.findall(r"alertname: (\w+), exp_alerts: \[\]", tests)) == alerts


def test_what_is_exported_is_well_formed_and_is_what_the_manual_and_the_rules_name(warmfs, site):
    site.work(0)
    pages = list(map(scrape, site.targets))
    for page in pages:
        promtool("check", "metrics", text=page)
    exported = set(re.findall(r"^# TYPE (\w+)", "".join(pages), re.MULTILINE)) | NEED_VERBS
    assert exported == documented_metrics()
    for name in ["alerts.yml", "dashboard.json"]:
        named = metrics_named_in((MONITORING / name).read_text())
        assert len(named) > 10 and named <= exported

    with Top(warmfs, site.worker.address) as top:
        port = top.await_state("live")["ports"]["mlx5_0/1"]
    assert (port["up"], port["link_bytes_per_s"], port["celsius"]) == (True, 12.5e9, 58)


def test_prometheus_has_data_for_every_panel_and_sees_a_worker_go(warmfs, site):
    queries = [query for _, _, query in dashboard_queries()
               if not metrics_named_in(query) & NEED_VERBS]
    variable = json.loads((MONITORING / "dashboard.json").read_text())["templating"]["list"][1]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()

    with Prometheus(warmfs.new_folder(), site.targets) as prometheus:
        wait_until(lambda: prometheus.values("sum(count_over_time(up[1m]) > bool 1)") == [2],
                   "the first scrapes")
        with job(site.work, threads=1):
            prometheus.await_data(queries)
        instances = prometheus.ask(f"label/{label}/values", **{"match[]": series})
        assert instances == sorted(site.targets)
        # A scrape that has timed out makes an alert pending, until the next.
        wait_until(lambda: prometheus.ask("alerts")["alerts"] == [], "no alert")

        site.worker.stop()
        prometheus.await_data([f'ALERTS{{alertname="WarmfsWorkerDown", peer="{peer}"}}'
                               for peer in [site.worker.address, site.targets[1]]])
