"""An origin that keeps a program waiting, so that however slow a test is, it can act just then."""

import threading

from odd_server import OddServer
from servers import wait_until


class HeldServer(OddServer):
    """A context manager. It answers a GET of a file that it `holds` only once `release` is set."""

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
