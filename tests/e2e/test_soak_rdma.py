"""A minute of fsbench soak over RDMA. The guest's kernel is also one that cannot resend."""

import pytest

from guests import rdma_address
from soaking import MINUTE, Soak, assert_clean


@pytest.mark.time_limit(800)
def test_a_minute_of_faults_over_rdma(warmfs):
    address = rdma_address()
    # An emulated guest takes seconds to start a program, and far longer while it is kept busy.
    report = Soak(warmfs, "--transport=rdma", f"--address={address}", f"--duration={MINUTE}",
                  "--seed=39", "--fault-interval=4s", "--cache-size=16M", "--buffer-size=8M",
                  "--threads=1", "--rest=500ms", "--hang-timeout=3m", "--worker-patience=2m",
                  "--hang-limit=4m").finish(0)
    assert_clean(report, {"rdma"})
    assert report["kernel_resends"] or any("Before Linux 6.9" in note for note in report["notes"])
