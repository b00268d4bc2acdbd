"""nginx, Apache and Python's http.server, each over a folder."""

import re

from servers import Port, Server, spawn


class Nginx(Server):
    """Serves `root` at `html_url` and at `json_url`, which differ in their index pages."""

    program = "nginx"
    cure = "./check fetches it on Debian; elsewhere put it on PATH"
    ready_path = "/.ready"
    first_rules, second_rules = "autoindex on;", "autoindex on; autoindex_format json;"

    def __init__(self, folder):
        super().__init__(folder)
        self.ports.append(Port())
        self.html_url, self.json_url = (f"http://{port.address}/" for port in self.ports)
        self.root = self.folder / "root"
        self.root.mkdir()

    def _start(self, log):
        temporary = "".join(f"{kind}_temp_path temporary;"
                            for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        # One process keeps its user, and logs each request before it looks at a later one.
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; error_log stderr;
            events {{ worker_connections 1000; }}
            http {{
                {temporary}
                log_format brief '$request_method $status $request_uri';
                access_log access.log brief;
                root root; sendfile on;
                server {{
                    listen {self.ports[0].address};
                    location = {self.ready_path} {{ access_log off; return 200; }}
                    {self.first_rules}
                }}
                server {{ listen {self.ports[1].address}; {self.second_rules} }}
            }}""")
        return spawn([self.path, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"], log)

    def downloads(self):
        """How many GETs of files have been answered, by nginx's own log."""
        self._request("GET", self.ready_path)
        with open(self.folder / "access.log", "rb") as log:
            return sum(line.startswith(b"GET ") and not line.endswith(b"/\n") for line in log)


class FileServer(Server):
    """Serves `root` at `url`, with index pages, and logs each request as it begins or ends."""

    ready_path = "/"

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{self.address}/"
        self.root = self.folder / "root"
        self.root.mkdir()

    def downloads(self):
        """How many GETs of files there have been, by its own log."""
        return len(re.findall(rb'"GET \S*[^/ ] HTTP', (self.folder / "log").read_bytes()))


class Apache(FileServer):
    program = "apache2"
    cure = "install the package apache2-bin"

    def _start(self, log):
        modules = "".join(f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
                          for name in ["mpm_event", "authz_core", "dir", "autoindex"])
        (self.folder / "httpd.conf").write_text(f"""
            {modules}
            ServerName localhost
            Listen {self.address}
            User #65534
            Group #65534
            PidFile pid
            ErrorLog log
            CustomLog log "\\"%r\\""
            DocumentRoot root
            Options Indexes
            IndexOptions FancyIndexing HTMLTable IconsAreLinks
            DefaultIcon /icon
            ThreadLimit 200
            ThreadsPerChild 200
            MaxRequestWorkers 200""")
        return spawn([self.path, "-X", "-d", self.folder, "-f", "httpd.conf"], log)


class Python(FileServer):
    """It has no ranges and no ETags, and its index pages give no sizes or times."""

    program = "python3"
    cure = "put it on PATH"

    def _start(self, log):
        host, port = self.address.split(":")
        return spawn([self.path, "-m", "http.server", "--bind", host, "--directory", self.root,
                      port], log)
