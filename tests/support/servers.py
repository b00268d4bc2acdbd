"""How tests start a process and wait for it, and what their real servers have in common."""

import http.client
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

# ./check links here what it unpacks instead of installing.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warmfs"
WAIT_LIMIT_S = 60


class Unavailable(Exception):
    """A part is not on this machine. The text says how to get it."""


def isolated_environment():
    """This process's environment, less the user's cloud account, proxies and settings."""
    dropped = r"(AWS|MINIO|WARMFS_TEST_S3)_.*|.*_PROXY|WARMFS_(?!TEST_|STATE_ROOT).*"
    kept = {name: value for name, value in os.environ.items()
            if not re.fullmatch(dropped, name.upper())}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull,
                   "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "WARMFS_CONFIG": ""}


def wait_until(condition, what, limit_s=WAIT_LIMIT_S):
    """Returns the first true value of `condition()`."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        if asked - began > limit_s:
            raise TimeoutError(f"gave up waiting for {what}")
        # In a long wait, a costly question must not take the processor from what it waits for.
        time.sleep(max(0.01, min(3 * (now - asked), (now - began) / 10, 0.2)))


def spawn(command, log, **options):
    """Starts a process that cannot outlive this one. Call it from the main thread.

    It has a session of its own, as each daemon has, since Linux may share processors out by those.
    """
    with open(log, "ab") as output:
        return subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *map(str, command)],
                                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                start_new_session=True, **options)


def make_certificate(folder, name, subject, *options):
    """Writes NAME.pem and NAME.key, and returns their paths. `options` are for `openssl req`."""
    certificate, key = Path(folder) / f"{name}.pem", Path(folder) / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", subject,
                    "-out", certificate, "-keyout", key, *options], check=True, capture_output=True)
    return certificate, key


class Port:
    """A loopback port that refuses connections, and that only a server told of it can take."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.address = "%s:%d" % self._socket.getsockname()

    def close(self):
        self._socket.close()


class Server:
    """A context manager: the server answers inside it, and is gone afterwards.

    It is on loopback, with its own folder and ports, for any user. A subclass has _start(log).
    """

    program = cure = ready_path = ""

    def __init__(self, folder):
        self.path = shutil.which(self.program, path=f"{os.environ['PATH']}:/usr/sbin:{CACHE}/bin")
        if not self.path:
            raise Unavailable(f"{self.program} is not installed; {self.cure}")
        self.folder = Path(folder) / self.program
        self.folder.mkdir()
        self.ports = [Port()]
        self.address = self.ports[0].address

    def __enter__(self):
        self.start()
        return self

    def start(self):
        self.process = self._start(self.folder / "log")
        try:
            wait_until(self._is_ready, f"{self.program} to answer")
            self._set_up()
        except BaseException:
            self.__exit__()
            raise

    def stop(self):
        """Kills it. start() brings it back with its ports and its data."""
        self.process.kill()
        self.process.wait()

    def __exit__(self, *exception):
        self.stop()
        for port in self.ports:
            port.close()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.program} ended: {(self.folder / 'log').read_text()}")
        return self._answers()

    def _answers(self):
        try:
            return self._request("GET", self.ready_path)[0] == 200
        except ConnectionError:
            return False

    def _set_up(self):
        """Follows each start, once it answers."""

    def _connect(self):
        return http.client.HTTPConnection(self.address, timeout=600, blocksize=1 << 20)

    def _request(self, method, path, body=None, headers=None):
        connection = self._connect()
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()
