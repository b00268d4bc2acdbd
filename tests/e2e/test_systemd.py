"""What a service manager is told, and the units."""

import os
import signal
import socket

import pytest

from harness import COMMAND_LIMIT_S, Mount
from system import DEPLOY, verify_units


class Manager:
    """Listens as systemd does."""

    def __init__(self, address):
        self.env = {"NOTIFY_SOCKET": address}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.socket.settimeout(COMMAND_LIMIT_S)
        self.socket.bind(address.replace("@", "\0", 1))

    def hear(self, main_process):
        """The next message, which counts only if it is the main process's."""
        text, ((_, _, sender),), _, _ = self.socket.recvmsg(4096, 64)
        assert int.from_bytes(sender[:4], "little") == main_process.pid
        fields = dict(line.split("=", 1) for line in text.decode().splitlines())
        assert int(fields.pop("MONOTONIC_USEC")) > 0
        return fields

    def assert_silence(self):
        self.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            self.socket.recv(4096)


@pytest.fixture
def manager(warmfs, request):
    made = Manager(getattr(request, "param", "") + str(warmfs.folder / "notify"))
    with made.socket:
        yield made


READY = {"READY": "1", "STATUS": "serving"}
RESTARTING = {"RELOADING": "1", "STATUS": "restarting"}
STOPPING = {"STOPPING": "1", "STATUS": "stopping"}


@pytest.mark.parametrize("manager, is_signalled", [("", True), ("@", False)], indirect=["manager"])
def test_a_supervisor_speaks_for_every_serving_process(warmfs, manager, directory, is_signalled):
    directory.put("a", b"a")
    point = warmfs.new_folder()
    process, _ = warmfs.start("mount", "-f", directory.url, point, env=manager.env)
    assert manager.hear(process) == READY
    assert (point / "a").read_bytes() == b"a"

    mount = Mount(warmfs, point)
    os.kill(mount.pid, signal.SIGKILL)
    assert manager.hear(process) == {
        "STATUS": f"recovering: process {mount.pid} was killed by SIGKILL"}
    assert manager.hear(process) == READY
    warmfs.run("restart", point)
    assert [manager.hear(process), manager.hear(process)] == [RESTARTING, READY]

    if is_signalled:
        process.terminate()
    else:
        warmfs.run("unmount", point)
    assert manager.hear(process) == STOPPING
    assert process.wait(COMMAND_LIMIT_S) == 0 and not warmfs.mount_points()
    manager.assert_silence()


def test_a_worker_is_ready_again_after_a_restart(warmfs, manager, directory):
    worker = warmfs.worker("--source", directory.url, "--cache-size=8M", env=manager.env)
    assert manager.hear(worker.process) == READY
    warmfs.run("restart", worker.address)
    worker.stop()
    assert [manager.hear(worker.process) for _ in range(3)] == [RESTARTING, READY, STOPPING]
    manager.assert_silence()


def test_nothing_is_said_by_a_failed_start_or_a_mount_in_the_background(warmfs, manager, directory):
    warmfs.refused("worker", "--source", directory.url + "absent", env=manager.env)
    warmfs.refused("mount", "-f", directory.url + "absent", warmfs.new_folder(), env=manager.env)
    warmfs.mount(directory.url, env=manager.env).unmount()
    manager.assert_silence()


@pytest.mark.parametrize("role", ["mount", "worker"])
def test_children_are_not_given_the_socket(warmfs, manager, bucket, role):
    folder = warmfs.new_folder()
    (folder / "credentials").write_text(f"""echo "[$NOTIFY_SOCKET]" >> {folder}/seen
        echo '{{"Version": 1, "AccessKeyId": "{bucket.env["AWS_ACCESS_KEY_ID"]}",
                "SecretAccessKey": "{bucket.env["AWS_SECRET_ACCESS_KEY"]}"}}'""")
    (folder / "config").write_text(f"[default]\ncredential_process = sh {folder}/credentials\n")
    words = {"mount": ["-f", *bucket.source, warmfs.new_folder()],
             "worker": ["--listen=127.0.0.1:0", "--source", *bucket.source]}[role]
    process, _ = warmfs.start(role, *words,
                              env=manager.env | {"AWS_CONFIG_FILE": str(folder / "config")})
    assert manager.hear(process) == READY
    process.terminate()
    assert process.wait(COMMAND_LIMIT_S) == 0
    assert set((folder / "seen").read_text().split()) == {"[]"}


def test_systemd_finds_no_fault_in_the_units(warmfs):
    units = sorted((DEPLOY / "systemd").glob("*.service"))
    assert len(units) == 2
    assert "warmfs-" not in verify_units(warmfs, *units)  # it only mentions an unknown key
