"""members_etcd_rig.py FOLDER [tls] [password]: a real etcd that members_etcd.c orders about.

Its first line is "ok", etcd's address and that of a relay to it; or else why there is no etcd.
Then each line of input names a method of Rig or of Etcd and its arguments, and is answered by "ok"
and the result.
"""

import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from etcd_server import Etcd  # noqa: E402
from servers import Port, Unavailable, make_certificate  # noqa: E402


class Rig:
    def __init__(self, etcd):
        self.etcd = etcd
        self.watches, self.muted = [], []
        self.before_watch = None
        self.closed = Port()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = "%s:%d" % self.listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client = self.listener.accept()[0]
            server = socket.create_connection(self.etcd.address.split(":"))
            for ends in [(client, server), (server, client)]:
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if data.startswith(b"POST /v3/watch"):
                    action, self.before_watch = self.before_watch, None
                    if action:
                        action()
                if b'"created":true' in data:
                    self.watches.append(sink)
                if sink not in self.muted:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def closed_port(self):
        return self.closed.address

    def count_watches(self):
        return len(self.watches)

    def mute_watches(self):
        self.muted = list(self.watches)

    def cut_watches(self):
        for watch in self.watches:
            with suppress(OSError):
                watch.shutdown(socket.SHUT_RDWR)

    def put_and_compact_before_watch(self, key, value):
        def action():
            self.put(key, value)
            self.etcd.call("kv/compaction", revision=self.put("/elsewhere", "1"))

        self.before_watch = action

    def put(self, key, value=""):
        reply = self.etcd.call("kv/put", key=key.encode(), value=value.encode())
        return reply["header"]["revision"]

    def put_briefly(self, key, value):
        lease = self.etcd.call("lease/grant", TTL=4)["ID"]
        self.etcd.call("kv/put", key=key.encode(), value=value.encode(), lease=lease)

    def delete(self, key):
        self.etcd.call("kv/deleterange", key=key.encode())

    def get(self, key):
        return self.etcd.rows().get(key, "none")

    def leases(self):
        return ",".join(lease["ID"] for lease in self.etcd.call("lease/leases").get("leases", []))

    def revoke(self, lease):
        self.etcd.call("lease/revoke", ID=lease)

    def change_password(self, password):
        """This also ends the user's tokens."""
        self.etcd.call("auth/user/changepw", name=self.etcd.user, password=password)

    def make_stranger(self):
        make_certificate(self.etcd.folder, "stranger", "/CN=test CA")


def main(folder, *features):
    with Etcd(folder, tls="tls" in features, password="password" in features) as etcd:
        rig = Rig(etcd)
        print("ok", etcd.address, rig.address, flush=True)
        for name, *arguments in map(str.split, sys.stdin):
            result = getattr(rig if hasattr(rig, name) else etcd, name)(*arguments)
            print("ok", "" if result is None else result, flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Unavailable as reason:
        print(reason)
