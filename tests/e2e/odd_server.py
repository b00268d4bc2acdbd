"""A web server on loopback with the faults that real ones will not produce on demand."""

import re
import threading
import zlib
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from mocks import Mock
from origins import Origin
from servers import wait_until


@lru_cache(maxsize=16)  # a large file is asked for in many ranges
def etag_of(data):
    return f'"{zlib.crc32(data)}"'


class OddServer(Mock, Origin):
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
            headers = {"ETag": etag_of(bytes(data)),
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


class HeldServer(OddServer):
    """Keeps a program waiting, so that however slow a test is, it can act just then.

    It answers a GET of a file that it `holds` only once `release` is set.
    """

    def __init__(self, files, holds):
        super().__init__(files)
        self._holds = holds
        self.asked, self.release = threading.Event(), threading.Event()

    def __exit__(self, *exception):
        self.release.set()
        super().__exit__()

    def serve(self, request):
        name = request.path[1:]
        if request.command == "GET" and name in self.files and self._holds(name):
            self.asked.set()
            self.release.wait()
        super().serve(request)

    def await_asked(self):
        wait_until(self.asked.is_set, "a GET to hold")
