"""A machine on which warmfs is installed, as far as mount(8) and systemd can tell."""

import json
import shutil
from pathlib import Path

from harness import BIN, Holder, skip_unavailable
from servers import CACHE

DEPLOY = Path(__file__).parents[2] / "deploy"


class System:
    """A context manager: a mount namespace with the helper, and an /etc and a /run of its own.

    `system / path` is how this process reaches a path of that namespace.
    """

    def __init__(self, warmfs):
        self._warmfs = warmfs

    def __enter__(self):
        layers = self._warmfs.new_folder()
        script = """
            cd "$0" && mount -t tmpfs layers . && cd "$0" && mkdir bin sbin etc work
            install "$1/warmfs" bin && ln -s ../local/bin/warmfs sbin/mount.warmfs
            cp -a /dev/fuse . && chmod 666 fuse && mount --bind fuse /dev/fuse
            mount --bind bin /usr/local/bin && mount -t tmpfs run /run
            mount -t overlay sbin -o lowerdir=sbin:/usr/sbin /usr/sbin
            mount -t overlay etc -o lowerdir=/etc,upperdir=etc,workdir=work /etc
            echo ready && exec cat"""
        self._holder = Holder(["unshare", "--mount", "sh", "-ec", script, layers, BIN],
                              "only root can make a mount namespace with overlays")
        self.pid = self._holder.pid
        self.under = [shutil.which("nsenter"), f"--mount=/proc/{self.pid}/ns/mnt"]
        return self

    def __truediv__(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def run(self, *command, under=(), **options):
        return self._warmfs.execute(*command, under=[*self.under, *under], **options)

    def mounts(self):
        """What findmnt says of the FUSE mounts below the test's folder."""
        table = self.run("findmnt", "--json", "--list", "--nofsroot").stdout
        return [row for row in json.loads(table)["filesystems"]
                if row["fstype"].startswith("fuse")
                and row["target"].startswith(str(self._warmfs.folder))]

    def __exit__(self, *exception):
        try:
            for row in self.mounts():  # their daemons would keep the namespace, and it them
                self.run("umount", "--lazy", row["target"])
        finally:
            self._holder.close()


def verify_units(warmfs, *units):
    """What systemd-analyze, which must succeed, says of them. It writes to /run."""
    unpacked = CACHE / "systemd"
    program = shutil.which("systemd-analyze") or shutil.which(unpacked / "usr/bin/systemd-analyze")
    if not program:
        skip_unavailable("there is no systemd-analyze; ./check fetches it")
    with System(warmfs) as system:
        result = system.run(program, "verify", "--man=no", "--recursive-errors=no", *units,
                            env={"SYSTEMD_UNIT_PATH": f"{unpacked}/lib/systemd/system:"})
    return result.stdout + result.stderr
