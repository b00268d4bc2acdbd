"""What every scripted server and relay is built on."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Listener(ThreadingTCPServer):
    """A context manager. It has its port from the start, and a thread for each connection."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, handler=None, host="127.0.0.1"):
        super().__init__((host, 0), handler)
        self.address = "%s:%d" % self.server_address

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.socket.shutdown(socket.SHUT_RDWR)  # which wakes that thread
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    body = b""  # until read_body()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass

    def date_time_string(self):
        return super().date_time_string(time.time() + self.server.ahead_s)

    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.server.serve(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = do_GET

    def read_body(self):
        length = int(self.headers["Content-Length"] or 0)
        self.body = bytearray(self.rfile.read(length))
        if len(self.body) < length:
            raise ConnectionAbortedError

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


class Mock(Listener):
    """An HTTP server. A subclass has serve(request). `requests` has each "METHOD TARGET"."""

    ahead_s = 0  # of its clock

    def __init__(self, host="127.0.0.1"):
        super().__init__(Handler, host)
        self.url = f"http://{self.address}/"
        self.requests = []
