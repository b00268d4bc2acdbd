"""etcd, and a client of its JSON gateway."""

import base64
import http.client
import json
import os
import secrets
import shutil
import signal
import ssl

from servers import Port, Server, isolated_environment, make_certificate, spawn


class Etcd(Server):
    """A cluster of one. `flags(prefix)` are what warmfs needs to use it.

    With `tls` it demands a client certificate. With `password` it has a user who may touch only
    the keys under /warmfs/.
    """

    program = "etcd"
    cure = "./check fetches it on Debian; elsewhere put it on PATH"
    user = "warmfs"

    def __init__(self, folder, tls=False, password=False):
        super().__init__(folder)
        self.ports.append(Port())
        self.tls, self.password = tls, password and secrets.token_hex(12)
        self.password_file = self.folder / "password"
        self._users_on = False
        if password:
            self.password_file.write_text(f"{self.password}\n")
        if tls:
            self.ca_file, ca_key = make_certificate(self.folder, "ca", "/CN=test CA")
            signed = ["-CA", self.ca_file, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
            self._own = make_certificate(self.folder, "server", "/O=etcd", *signed,
                                         "-addext", "subjectAltName=IP:127.0.0.1")
            # With users on, the gateway refuses a certificate that has a common name.
            self.cert_file, self.key_file = make_certificate(self.folder, "client", "/O=warmfs",
                                                             *signed)

    def flags(self, prefix="warmfs"):
        flags = ["--workers", f"etcd://{self.address}/{prefix}"]
        if self.tls:
            flags += ["--etcd-ca-file", self.ca_file, "--etcd-cert-file", self.cert_file,
                      "--etcd-key-file", self.key_file]
        if self.password:
            flags += ["--etcd-user", self.user, "--etcd-password-file", self.password_file]
        return list(map(str, flags))

    def wipe(self):
        """Stops it, and deletes its data."""
        self.stop()
        shutil.rmtree(self.folder / "data")
        self._users_on = False

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _start(self, log):
        url = f"{'https' if self.tls else 'http'}://{self.address}"
        peer = f"http://{self.ports[1].address}"
        tls = ["--cert-file", self._own[0], "--key-file", self._own[1], "--client-cert-auth",
               "--trusted-ca-file", self.ca_file] if self.tls else []
        environment = {name: value for name, value in isolated_environment().items()
                       if not name.startswith("ETCD_")}
        return spawn([self.path, "--data-dir", self.folder / "data", "--listen-client-urls", url,
                      "--advertise-client-urls", url, "--listen-peer-urls", peer,
                      "--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}",
                      "--heartbeat-interval", 10, "--election-timeout", 100, "--bcrypt-cost", 4,
                      "--unsafe-no-fsync",  # a flush would wait for what other suites write
                      *tls], log, env=environment | self._architecture())

    @staticmethod
    def _architecture():
        """etcd 3.4 runs on Arm only when told to."""
        return {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}

    def _answers(self):
        try:
            return bool(self.call("kv/range", key=b"/"))
        except (OSError, RuntimeError):
            return False

    def _connect(self):
        if not self.tls:
            return super()._connect()
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.cert_file, self.key_file)
        return http.client.HTTPSConnection(self.address, timeout=60, context=context)

    def _post(self, path, fields, headers=None):
        body = json.dumps(fields, default=lambda raw: base64.b64encode(raw).decode())
        status, text = self._request("POST", f"/v3/{path}", body, headers)
        if status != 200:
            raise RuntimeError(f"{path}: {status} {text.decode()}")
        return json.loads(text)

    def call(self, path, **fields):
        """One request to the JSON gateway, as root. Bytes are sent in base64."""
        if not self._users_on:
            return self._post(path, fields)
        token = self._post("auth/authenticate", {"name": "root", "password": "root"})["token"]
        return self._post(path, fields, {"Authorization": token})

    def _set_up(self):
        if not self.password or self._users_on:
            return
        self.call("auth/role/add", name=self.user)
        self.call("auth/role/grant", name=self.user,
                  perm={"permType": "READWRITE", "key": b"/warmfs/", "range_end": b"/warmfs0"})
        for name, password in [("root", "root"), (self.user, self.password)]:
            self.call("auth/user/add", name=name, password=password)
            self.call("auth/user/grant", user=name, role=name)
        self.call("auth/enable")
        self._users_on = True

    def rows(self, prefix="warmfs"):
        """The keys under a prefix and their values, as text."""
        reply = self.call("kv/range", key=f"/{prefix}/".encode(), range_end=f"/{prefix}0".encode())
        return {base64.b64decode(row["key"]).decode():
                base64.b64decode(row.get("value", "")).decode() for row in reply.get("kvs", [])}
