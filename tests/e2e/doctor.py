"""Runs `warmfs doctor`, and lays out machines for it as the kernel's sysfs ABI documents them."""

import json
import shutil


class Report:
    def __init__(self, result):
        report = json.loads(result.stdout)
        self.checks, self.text = report["checks"], result.stdout
        assert (report["schema"], result.stderr) == (1, "")
        for status in ["pass", "warn", "fail", "unknown"]:
            assert report[status] == sum(check["status"] == status for check in self.checks)
        assert all((check["status"] == "pass") == (not check["cure"]) for check in self.checks)
        assert result.returncode == (report["fail"] > 0)

    def says(self, name, subject=None):
        """ "STATUS: FINDING -> CURE" of the one such check."""
        found = [check for check in self.checks
                 if check["check"] == name and subject in [None, check["subject"]]]
        assert len(found) == 1, self.text
        return "{status}: {finding} -> {cure}".format(**found[0])

    def named(self, *statuses):
        return {check["check"] for check in self.checks if check["status"] in statuses}


def doctor(warmfs, *args, **options):
    return Report(warmfs.run("doctor", "--json", *args, check=False, **options))


class Machine:
    """Two NUMA nodes, with all processors but one on the first, and there a GPU and a RoCE card."""

    BRIDGE = "sys/devices/pci0000:16/0000:16:02.0"
    CARD = f"{BRIDGE}/0000:17:00.0"
    GPU = "sys/bus/pci/devices/0000:2a:00.0"
    DEVICE = f"{CARD}/infiniband/mlx5_0"
    PORT = f"{DEVICE}/ports/1"
    NET = f"{CARD}/net/wfs0"
    HUGE = "sys/kernel/mm/transparent_hugepage"
    INTERRUPTS = range(100, 108)

    def __init__(self, root):
        self.root, self.env = root, {"WARMFS_SYSROOT": str(root)}
        self.show("dev", {"fuse": "", "infiniband/rdma_cm": "", "infiniband/uverbs0": ""})
        self.show("proc/sys/kernel", {"osrelease": "6.8.0-45-generic"})
        self.show(self.HUGE, {"enabled": "always [madvise] never",
                              "shmem_enabled": "always within_size advise [never] deny force"})
        self.show("sys/devices/system/node",
                  {"online": "0-1", "node0/cpulist": "0-1022", "node1/cpulist": "1023"})
        self.show(self.GPU, {"class": "0x030200", "vendor": "0x10de", "numa_node": 0})
        self._lay_out_the_card()
        self._lay_out_the_port()

    def _lay_out_the_card(self):
        for function in [self.BRIDGE, self.CARD]:
            self.show(function, {"vendor": "0x15b3", "numa_node": 0, "local_cpulist": "0-15"})
            for which in ["current", "max"]:
                self.show(function, {f"{which}_link_speed": "16.0 GT/s PCIe",
                                     f"{which}_link_width": 16})
        for processor, number in enumerate(self.INTERRUPTS):
            self.show(self.CARD, {f"msi_irqs/{number}": "msix"})
            self.show(f"proc/irq/{number}", {"effective_affinity_list": processor})
        self.show(self.NET, {"mtu": 9000, "uevent": "INTERFACE=wfs0\nIFINDEX=4", "dev_port": 0})
        self.show(self.NET, {f"ecn/roce_{role}/enable/{priority}": 1
                             for role in ["np", "rp"] for priority in range(8)})
        self.show(self.DEVICE, {"fw_ver": "22.39.1002", "node_type": "1: CA"})
        self.link(f"{self.CARD}/driver", "sys/bus/pci/drivers/mlx5_core")
        self.link(f"{self.DEVICE}/device", self.CARD)
        self.link("sys/class/infiniband/mlx5_0", self.DEVICE)
        self.link("sys/class/net/wfs0", self.NET)

    def _lay_out_the_port(self):
        self.show(self.PORT, {"state": "4: ACTIVE", "phys_state": "5: LinkUp",
                              "rate": "200 Gb/sec (4X HDR)", "link_layer": "Ethernet",
                              "counters/port_rcv_data": 0, "counters/symbol_error": 12,
                              "hw_counters/packet_seq_err": 0, "hw_counters/out_of_buffer": 0})
        for index in range(4):
            gid = "fe80:0000:0000:0000:0ac0:ebff:fe00:0001" if index < 2 else \
                "0000:0000:0000:0000:0000:ffff:c000:0207"
            self.show(self.PORT, {f"gids/{index}": gid, f"gid_attrs/ndevs/{index}": "wfs0",
                                  f"gid_attrs/types/{index}": ["IB/RoCE v1", "RoCE v2"][index % 2]})

    def show(self, folder, files):
        """Each file changes at one stroke. None removes it, or a folder."""
        for name, value in files.items():
            path = self.root / folder / name
            if value is None:
                path.unlink() if path.is_symlink() or path.is_file() else shutil.rmtree(path)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            (self.root / "draft").write_text(f"{value}\n")
            (self.root / "draft").rename(path)

    def keep_counting(self, *counters):
        """Those of the port then show how many nanoseconds their reader has run for."""
        for name in counters:
            self.show(self.PORT, {name: None})
            self.link(f"{self.PORT}/{name}", "/proc/self/schedstat")

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(self.root / target)
