"""The doctor's checks of a machine, on stand-ins for sysfs."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from doctor import Machine, doctor
from harness import MIB

M = Machine
ONLY_A_DRIVER_TELLS = {"verbs", "queue-pairs", "pause", "pfc", "trust", "vlan", "tos"}
NO_ADDRESS = ":".join(["0000"] * 8)
SECOND_PORT = {"state": "4: ACTIVE", "link_layer": "Ethernet", "rate": "400 Gb/sec (4X NDR)"}

# What differs from a healthy machine, and what the one check that should notice then says.
FAULTS = [
    ("dev", {"fuse": None}, "fuse", "fail: .*modprobe fuse"),
    ("proc/self/attr", {"current": "docker-default (enforce)"}, "fuse", "unknown: .*AppArmor"),
    (M.HUGE, {"enabled": "always madvise [never]"}, "huge-pages", "warn: .*echo madvise"),
    (M.HUGE, {"shmem_enabled": "never [deny] force"}, "huge-pages", "warn: .*echo advise"),
    ("proc/sys/kernel", {"osrelease": "5.15.0-91"}, "huge-pages", "warn: shared memory"),
    (M.HUGE, {"enabled": None}, "huge-pages", "unknown: "),
    ("sys/class", {"infiniband": None}, "devices", "warn: this machine has no RDMA device"),
    ("sys", {"class": None}, "devices", "unknown: "),
    ("dev/infiniband", {"rdma_cm": None}, "devices", "warn: .*--device /dev/infiniband"),
    (M.PORT, {"state": "1: DOWN", "phys_state": "2: Polling"}, "port", "fail: DOWN .*cable"),
    (M.PORT, {"state": "1: DOWN", "phys_state": "3: Disabled"}, "port", "fail: .*set wfs0 up"),
    (M.PORT, {"state": "2: INIT", "link_layer": "InfiniBand"}, "port", "fail: .*subnet manager"),
    (M.PORT, {"state": None}, "port", "unknown: "),
    (M.DEVICE, {"fw_ver": ""}, "driver", "unknown: mlx5_core 6.8.0-45-generic; the firmware"),
    (M.PORT, {"rate": None}, "rate", "unknown: "),
    (M.PORT, {"link_layer": "InfiniBand", "rate": "50 Gb/sec (1X HDR)"}, "rate", "warn: .*lane"),
    (M.NET, {"mtu": 1500}, "mtu", "warn: a packet carries 1024 bytes.*set wfs0 mtu 9000"),
    (M.NET, {"mtu": None}, "mtu", "unknown: "),
    (M.PORT, {"gids/2": NO_ADDRESS, "gids/3": NO_ADDRESS}, "gids", "warn: .*give wfs0 an IP"),
    (M.PORT, {"gids/3": NO_ADDRESS}, "gids", "warn: 192.0.2.7 has only RoCE v1"),
    (M.PORT, {"gids": None}, "gids", "unknown: "),
    (M.PORT, {"link_layer": "InfiniBand"}, "gids", "unknown: the IP address of wfs0"),
    (M.PORT, {"link_layer": "Unknown"}, "gids", "warn: it is not InfiniBand, RoCE or iWARP"),
    (M.CARD, {"current_link_width": 8}, "pcie", "warn: x8 at 16 GT/s carries 126 Gb/s.*reseat"),
    (M.BRIDGE, {"current_link_speed": "2.5 GT/s PCIe"}, "pcie", "warn: x16 at 2.5 GT/s .* 32 Gb"),
    (M.PORT, {"rate": "400 Gb/sec (4X NDR)"}, "pcie", "warn: .*the card can do no more"),
    (M.CARD, {"current_link_speed": "Unknown"}, "pcie", "unknown: "),
    (M.CARD, {"numa_node": -1}, "numa", "unknown: "),
    (M.GPU, {"numa_node": 1}, "gpus", "warn: .*0000:2a:00.0 on node 1"),
    (M.GPU, {"vendor": "0x1a03"}, "gpus", "unknown: no GPU"),
    ("proc/irq", {f"{number}/effective_affinity_list": 0 for number in M.INTERRUPTS},
     "interrupts", "warn: 8 interrupts crowd on 1 of 16"),
    (M.CARD, {"local_cpulist": "16-31"}, "interrupts", "warn: .*another NUMA node"),
    ("proc", {"irq": None}, "interrupts", "unknown: "),
    (M.NET, {f"ecn/roce_rp/enable/{priority}": 0 for priority in range(8)}, "ecn", "warn: off"),
    (M.NET, {"ecn": None}, "ecn", "unknown: "),
    (M.PORT, {"counters": None, "hw_counters": None}, "counters", "unknown: no error counter"),
]


@pytest.fixture
def machine(warmfs):
    return Machine(warmfs.new_folder())


def test_a_healthy_machine_passes_all_that_can_be_seen(warmfs, machine):
    machine.keep_counting("counters/port_rcv_data")
    report = doctor(warmfs, env=machine.env)
    assert report.named("warn", "fail") <= {"memlock"}
    assert report.named("unknown") == ONLY_A_DRIVER_TELLS
    assert report.named("pass") >= {
        "fuse", "huge-pages", "devices", "port", "driver", "rate", "mtu", "gids", "pcie", "numa",
        "gpus", "interrupts", "ecn", "counters"}
    assert "mlx5_core 6.8.0-45-generic, firmware 22.39.1002" in report.says("driver", "mlx5_0/1")
    assert "RoCE v2 for 192.0.2.7 on wfs0" in report.says("gids")


def test_each_fault_is_named_by_its_check_and_no_other(warmfs):
    def examine(fault):
        folder, files, check, words = fault
        machine = Machine(warmfs.new_folder())
        machine.show(folder, files)
        report = doctor(warmfs, env=machine.env)
        assert re.match(words, report.says(check)), fault
        assert report.named("warn", "fail") <= {check, "memlock"}, fault

    with ThreadPoolExecutor(12) as pool:  # each waits a second between its samples
        list(pool.map(examine, FAULTS))


def test_counters_that_rise_are_named_and_old_errors_are_not(warmfs, machine):
    assert "unknown: none rose, but no traffic" in doctor(warmfs, env=machine.env).says("counters")
    machine.keep_counting("hw_counters/packet_seq_err", "hw_counters/out_of_buffer")
    said = doctor(warmfs, env=machine.env).says("counters")
    assert re.match(r"warn: rising: retransmits \+\d+, out_of_buffer \+\d+ ->", said)


def test_a_second_port_matters_as_far_as_it_is_needed(warmfs, machine):
    machine.show(f"{M.DEVICE}/ports/2", SECOND_PORT)
    assert "warn: 200 Gb/s, where another port here has 400" in doctor(
        warmfs, env=machine.env).says("rate", "mlx5_0/1")
    machine.show(f"{M.DEVICE}/ports/2", {"state": "1: DOWN"})
    assert doctor(warmfs, env=machine.env).says("port", "mlx5_0/2").startswith("warn")
    assert doctor(warmfs, "--rdma-nics", "mlx5_0", env=machine.env).says(
        "port", "mlx5_0/2").startswith("fail")
    assert "names none of mlx5_0/1" in doctor(
        warmfs, "--rdma-nics", "mlx5", env=machine.env).says("devices")
    assert not doctor(warmfs, "--transport", "tcp", env=machine.env).named("warn", "fail")


def test_a_far_node_a_vlan_and_a_forced_tos_are_seen(warmfs, machine):
    machine.show(M.CARD, {"numa_node": 1})
    machine.show(M.PORT, {"gid_attrs/ndevs/2": "wfs0.5", "gid_attrs/ndevs/3": "wfs0.5"})
    machine.show("sys/class/net/wfs0.5", {"uevent": "DEVTYPE=vlan\nINTERFACE=wfs0.5", "mtu": 2200})
    machine.show(M.DEVICE, {"tc/1/traffic_class": "Global tclass=106"})
    report = doctor(warmfs, "--rdma-tos", "32", env=machine.env)
    assert report.says("numa").startswith("warn: on node 1, where warmfs would have no processor")
    assert report.says("vlan").startswith("pass: RDMA's address is on a VLAN")
    assert re.match("warn: a packet carries 2048 .*set wfs0.5 mtu", report.says("mtu"))
    assert "TOS 106 (DSCP 26, forced by the driver)" in report.says("tos")


def test_a_machine_without_rdma_fails_only_if_that_is_asked_for(warmfs, machine):
    machine.show("sys/class", {"infiniband": None})
    assert doctor(warmfs, env=machine.env).named("fail") == set()
    assert doctor(warmfs, "--transport", "rdma", env=machine.env).named("fail") == {"devices"}


def test_an_ordinary_user_is_held_to_memlock_and_needs_fusermount(warmfs):
    warmfs.become_ordinary_user()
    machine = Machine(warmfs.new_folder())
    os.chmod(machine.root / "dev/fuse", 0o666)
    machine.show(M.PORT, {"state": "1: DOWN"})  # the limit will matter when it is up
    report = doctor(warmfs, "--cache-size", "1G", env=machine.env,
                    under=["prlimit", f"--memlock={MIB // 16}"])
    assert re.match("warn: the limit of 64.0 KiB is too low.*ulimit -l", report.says("memlock"))
    assert re.match("pass: .*by /.*/fusermount3", report.says("fuse"))

    def fuse(*flags, under=()):
        report = doctor(warmfs, "--transport", "tcp", *flags, env=machine.env, under=under)
        return report.says("fuse")

    assert re.match("fail: .*package fuse3", fuse(under=["env", "PATH=/nowhere"]))
    assert re.match("fail: .*cannot gain", fuse(under=["setpriv", "--no-new-privs"]))
    machine.show("etc", {"fuse.conf": "#user_allow_other"})
    assert re.match("fail: .*user_allow_other", fuse("--allow-other"))
    machine.show("etc", {"fuse.conf": "user_allow_other # for warmfs"})
    assert fuse("--allow-other").startswith("pass")
    os.chmod(machine.root / "dev/fuse", 0o400)
    assert re.match("fail: .*chmod 666", fuse())


def test_the_text_has_each_cure_and_no_control_bytes(warmfs, machine):
    machine.show(M.DEVICE, {"fw_ver": "22\x1b[2J"})
    machine.show(M.NET, {"mtu": 1500})
    text = warmfs.run("doctor", env=machine.env).stdout
    assert "firmware 22\\x1b[2J" in text and "\x1b" not in text
    assert re.search(r"\nwarn +mtu +mlx5_0/1: a packet .*\n +-> ip link set wfs0 mtu 9000", text)
    assert re.search(r"\n\n\d+ pass, [12] warn, 0 fail, \d+ unknown\n$", text)


@pytest.mark.parametrize("args, words", [(["a", "b"], "one SOURCE"),
                                         (["--timeout", "0"], "--timeout is from"),
                                         (["--no-auth", "--key-file", "k"], "not both"),
                                         (["--workers", "a:b:c:/"], "--workers")])
def test_wrong_usage(warmfs, args, words):
    assert words in warmfs.refused("doctor", *args, status=2)
