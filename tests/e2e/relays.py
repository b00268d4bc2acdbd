"""Relays that stand before a real server, a worker or an agent, and count or do harm."""

import http.client
import itertools
import random
import socket
import struct
import threading
from contextlib import closing, suppress
from select import select
from urllib.parse import urlsplit

from harness import KIB
from mocks import Listener, Mock
from origins import Origin


def forward(request, url):
    """Returns the answer of the server at `url`, and its body."""
    headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(request.command, request.path, request.body or None, headers)
        answer = connection.getresponse()
        return answer, answer.read()


class Relay(Mock):
    """Stands before a real server. It can refuse a share of the requests, and cut some bodies."""

    def __init__(self, url, host="127.0.0.1"):
        super().__init__(host)
        self.sent_bytes = []  # of each reply with a file's content
        self._onward = url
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
        answer, body = forward(request, self._onward)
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


class Meddler(Mock):
    """Stands before an S3 server. `intercept` may answer a request, or change its `body`.

    `observe` is called once the server has answered a request, and before the client has.
    """

    def __init__(self, url):
        super().__init__()
        self._onward = url
        self.intercept = lambda request: False
        self.observe = lambda request: None

    def serve(self, request):
        request.read_body()
        if self.intercept(request) is not False:
            return
        answer, body = forward(request, self._onward)
        self.observe(request)
        request.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name not in ["Transfer-Encoding", "Connection"]:
                request.send_header(name, value)
        if "Content-Length" not in answer.headers:
            request.send_header("Content-Length", len(body))
        request.end_headers()
        request.wfile.write(body)


class Usher(Meddler):
    """Sees each request through to its end, in order of arrival, even if its client dies.

    MinIO gives up a PUT whose client has gone, and may leave a folder on its own disk. Once that
    key is removed, it lists the folder as a prefix, under which there is nothing.
    """

    def __init__(self, url):
        super().__init__(url)
        self._turn = threading.Lock()

    def serve(self, request):
        with self._turn:
            super().serve(request)


def connect(address):
    return socket.create_connection(address.split(":"))


def arrivals(ends):
    """Each piece that comes from a socket of this list, with that socket, until one is closed."""
    while data := (end := select(ends, [], [])[0][0]).recv(64 * KIB):
        yield end, data


class Proxy(Mock):
    """Tunnels to one server on loopback, whatever host is asked for. Without one it refuses all."""

    def __init__(self, address=None):
        super().__init__()
        self.url, self._onward = f"http://{self.address}", address

    def serve(self, request):
        if request.command != "CONNECT" or not self._onward:
            request.reply(403)
            return
        request.close_connection, near = True, request.connection
        with connect(self._onward) as far, suppress(OSError):
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for end, data in arrivals([near, far]):
                (far if end is near else near).sendall(data)


class TcpRelay(Listener):
    """A subclass has carry(near, far), which is given a caller and a connection to `address`."""

    def __init__(self, address):
        super().__init__()
        self._onward = address

    def finish_request(self, near, address):
        with suppress(OSError), connect(self._onward) as far:
            for end in [near, far]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.carry(near, far)


class NarrowPath(TcpRelay):
    """Like a wrong MTU, it passes a worker's replies until one is large."""

    def carry(self, near, far):
        open_ends = [near, far]
        for end, data in arrivals(open_ends):
            if len(data) > 4000:
                open_ends[:] = [near]
            else:
                (far if end is near else near).sendall(data)


class Breaker(TcpRelay):
    """Breaks each connection behind its sixth request, of which the answer is lost."""

    def __init__(self, address):
        super().__init__(address)
        self.connections = []

    def carry(self, near, far):
        self.connections.append(near)
        requests = 0
        for end, data in arrivals([near, far]):
            (far if end is near else near).sendall(data)
            requests += end is near
            if requests == 6:
                return


class Corrupter(TcpRelay):
    """Flips a bit in every `period`th large reply of a worker."""

    def __init__(self, worker, period):
        super().__init__(worker.address)
        self.period, self._replies, self.flipped = period, itertools.count(1), []
        self.large = 32 * KIB

    def carry(self, mount, worker):
        threading.Thread(target=self._pass_calls, args=[mount, worker], daemon=True).start()
        with worker.makefile("rb") as answers:
            while len(prefix := answers.read(8)) == 8:
                frame_size, payload_size = struct.unpack("<II", prefix)
                frame, payload = answers.read(frame_size), answers.read(payload_size)
                mount.sendall(prefix + frame + self._spoil(bytearray(payload)))

    @staticmethod
    def _pass_calls(mount, worker):
        with suppress(OSError):
            while data := mount.recv(64 * KIB):
                worker.sendall(data)
            worker.shutdown(socket.SHUT_WR)

    def _spoil(self, payload):
        number = next(self._replies) if len(payload) >= self.large else None
        if number and self.period and number % self.period == 0:
            self.flipped.append(number)
            payload[number * 7919 % len(payload)] ^= 1 << number % 8
        return payload
