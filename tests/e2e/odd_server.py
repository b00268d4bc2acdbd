"""A web server on loopback with the faults that real ones will not produce on demand."""

import http.client
import itertools
import random
import re
import socket
import struct
import threading
import zlib
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select
from socketserver import TCPServer, ThreadingTCPServer
from urllib.parse import quote, unquote, urlsplit

from harness import KIB
from origins import Origin


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.owner.requests.append(self.command + " " + self.path)
        self.server.owner.serve(self)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, chunked=False):
        self.send_response(status)
        length = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
        for name, value in (length | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if chunked else body)

    def reply_unframed(self, body):
        """Only the end of the connection ends the body."""
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        self.close_connection = True


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self):
        """Without looking up its own name."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]


class Mock(Origin):
    """A context manager. A subclass has serve(request)."""

    def __init__(self, host="127.0.0.1"):
        self.requests = []
        self._listener = Listener((host, 0), Handler)
        self._listener.owner = self
        self.url = f"http://{host}:{self._listener.server_port}/"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown()
        self._listener.server_close()


class OddServer(Mock):
    """One folder of `files`. A request is first offered to `intercept`, which may answer it."""

    def __init__(self, files, ranges=True, validators=True, lengths=True):
        super().__init__()
        self.files, self.ranges, self.validators, self.lengths = files, ranges, validators, lengths
        self.intercept = lambda request: False

    def serve(self, request):
        name = unquote(urlsplit(request.path).path[1:])
        if self.intercept(request) is not False:
            return
        if not name:
            page = "".join(f'<a href="{quote(name)}">x</a>' for name in self.files)
            request.reply(200, f"<html>{page}".encode(), {"Content-Type": "text/html"})
        elif name in self.files:
            self.send_file(request, self.files[name])
        else:
            request.reply(404)

    def send_file(self, request, data, headers=None, chunked=False):
        headers = dict(headers or {})
        if self.validators:
            headers = {"ETag": f'"{zlib.crc32(data)}"',
                       "Last-Modified": formatdate(1e9, usegmt=True), **headers}
        asked = self.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not asked or chunked:
            request.reply(200, data, headers, chunked=chunked or not self.lengths and bool(data))
        elif int(asked[1]) >= len(data):
            request.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        else:
            first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
            request.reply(206, data[first:last + 1],
                          headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"})


class Relay(Mock):
    """Stands before a real server. It can refuse a share of the requests, and cut some bodies."""

    def __init__(self, url, host="127.0.0.1"):
        super().__init__(host)
        self.sent_bytes = []  # of each reply with a file's content
        self._address = urlsplit(url).netloc
        self._random = random.Random(1)
        self.refused_share = self.cut_share = 0
        self.refusal = 503
        self.refusals = self.cuts = 0
        self.open = threading.Event()  # requests hang while this is clear
        self.open.set()

    def __exit__(self, *exception):
        self.open.set()
        super().__exit__()

    def serve(self, request):
        self.open.wait()
        if self._random.random() < self.refused_share:
            self.refusals += 1
            request.reply(self.refusal, b"<Error><Code>Refused</Code></Error>")
            return
        connection = http.client.HTTPConnection(self._address)
        connection.request(request.command, request.path, headers=dict(request.headers))
        answer = connection.getresponse()
        body = answer.read()
        connection.close()
        headers = {name: value for name, value in answer.getheaders()
                   if name not in ["Transfer-Encoding", "Connection", "Date", "Server"]}
        if "Location" in headers:  # it may name a port that only the relay can reach
            headers["Location"] = urlsplit(headers["Location"]).path
        headers.setdefault("Content-Length", len(body))
        if body and self._random.random() < self.cut_share:
            self.cuts += 1
            body = body[:self._random.randrange(len(body))]
            request.close_connection = True
        if not request.path.endswith("/") and answer.status < 300:
            self.sent_bytes.append(len(body))
        request.reply(answer.status, body, headers)


def relayed(origin, relay):
    """`origin` as it is reached through `relay`."""
    through = Origin()
    through.env = origin.env
    if origin.flags:
        through.url, through.flags = origin.url, ("--endpoint", relay.url)
    else:
        through.url = relay.url + urlsplit(origin.url).path[1:]
    return through


class NarrowPath(ThreadingTCPServer):
    """A context manager. Like a wrong MTU, it passes a worker's replies until one is large."""

    daemon_threads = True

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), None)
        self._onward = address.split(":")
        self.address = "%s:%d" % self.server_address

    def finish_request(self, near, address):
        with suppress(OSError), socket.create_connection(self._onward) as far:
            open_ends = [near, far]
            while data := (end := select(open_ends, [], [])[0][0]).recv(65536):
                if len(data) > 4000:
                    open_ends = [near]
                else:
                    (far if end is near else near).sendall(data)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Corrupter(ThreadingTCPServer):
    """A context manager: a relay that flips a bit in every `period`th large reply of a worker."""

    daemon_threads = True

    def __init__(self, worker, period):
        super().__init__(("127.0.0.1", 0), None)
        self.address = "%s:%d" % self.server_address
        self._target = ("127.0.0.1", int(worker.address.rpartition(":")[2]))
        self.period, self._replies, self.flipped = period, itertools.count(1), []
        self.large = 32 * KIB
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, mount, address):
        with suppress(OSError), socket.create_connection(self._target) as worker:
            for end in [mount, worker]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_calls, args=[mount, worker], daemon=True).start()
            with worker.makefile("rb") as answers:
                while len(prefix := answers.read(8)) == 8:
                    frame_size, payload_size = struct.unpack("<II", prefix)
                    frame, payload = answers.read(frame_size), answers.read(payload_size)
                    mount.sendall(prefix + frame + self._spoil(bytearray(payload)))

    @staticmethod
    def _pass_calls(mount, worker):
        with suppress(OSError):
            while data := mount.recv(65536):
                worker.sendall(data)
            worker.shutdown(socket.SHUT_WR)

    def _spoil(self, payload):
        number = next(self._replies) if len(payload) >= self.large else None
        if number and self.period and number % self.period == 0:
            self.flipped.append(number)
            payload[number * 7919 % len(payload)] ^= 1 << number % 8
        return payload
