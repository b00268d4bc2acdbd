"""Hosts in network namespaces of their own, on one switch that reaches nothing else."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import Holder

CLONE_NEWNET = 0x40000000


class Namespace(Holder):
    """`under` runs a command in it."""

    def __init__(self):
        super().__init__(["unshare", "--net", "sh", "-c", "echo ready && exec cat"],
                         "only root can make network namespaces")
        self.under = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.under, "ip", "-batch", "-"], input="\n".join(commands), text=True,
                       check=True)

    def call(self, function):
        """Sockets that `function` makes stay in the namespace."""
        def enter_and_call():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()


class Host(Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self._switch, self._port = switch, f"port{number}"
        self.address, self.address6 = f"192.0.2.{number}", f"2001:db8::{number}"
        switch.ip(f"link add {self._port} type veth peer name eth0 netns {self.pid}",
                  f"link set {self._port} master switch up")
        self.ip(f"address add {self.address}/24 dev eth0",
                f"address add {self.address6}/64 dev eth0 nodad", "link set eth0 up")

    def cut_off(self):
        """Its link stays up, and its packets vanish."""
        self._switch.ip(f"link set {self._port} nomaster")

    def reconnect(self):
        self._switch.ip(f"link set {self._port} master switch")


class Network:
    """A context manager. The switch has an `address` too, for an origin."""

    address = "192.0.2.254"

    def __enter__(self):
        self.switch, self._hosts = Namespace(), []
        self.switch.ip("link add switch address 02:00:00:00:00:01 type bridge mcast_snooping 0",
                       f"address add {self.address}/24 dev switch", "link set switch up")
        return self

    def add_host(self):
        self._hosts.append(Host(self.switch, len(self._hosts) + 1))
        return self._hosts[-1]

    def __exit__(self, *exception):
        for namespace in [*self._hosts, self.switch]:
            namespace.close()
