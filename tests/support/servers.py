"""Real S3, web and etcd servers on loopback, each with its own folder and ports, for any user."""

import base64
import hashlib
import hmac
import http.client
import io
import json
import os
import re
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tarfile
import time
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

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
    """A context manager: the server answers inside it, and is gone afterwards."""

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
        try:
            return self._request("GET", self.ready_path)[0] == 200
        except ConnectionError:
            return False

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


class MinIO(Server):
    program = "minio"
    cure = "put it on PATH, or install micromamba or conda and run ./check to fetch minio-server"
    ready_path = "/minio/health/cluster"
    region = "us-east-1"

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"http://{self.address}"
        self.access_key, self.secret_key = "warmfs-test", secrets.token_hex(20)
        self.credentials = {"AWS_ACCESS_KEY_ID": self.access_key,
                            "AWS_SECRET_ACCESS_KEY": self.secret_key}

    def _start(self, log):
        settings = {"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key,
                    "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on",
                    "MINIO_SCANNER_SPEED": "slowest", "MINIO_PROMETHEUS_AUTH_TYPE": "public",
                    "HOME": str(self.folder)}
        return spawn([self.path, "server", "--quiet", "--address", self.address,
                      self.folder / "data"], log, env=isolated_environment() | settings)

    def call(self, method, name, body=None, headers=None, query=None, service="s3"):
        """One S3 request about "BUCKET" or "BUCKET/KEY", signed without any of warmfs's code.

        Returns the body of the reply. A 404 raises FileNotFoundError.
        """
        path = quote(f"/{name}")
        query = urlencode(sorted((query or {}).items()), quote_via=quote)
        payload = "UNSIGNED-PAYLOAD" if service == "s3" else hashlib.sha256(body).hexdigest()
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = [now[:8], self.region, service, "aws4_request"]
        headers = dict(sorted({"host": self.address, "x-amz-content-sha256": payload,
                               "x-amz-date": now, **(headers or {})}.items()))
        names = ";".join(headers)
        request = "\n".join([method, path, query, *(f"{k}:{v}" for k, v in headers.items()), "",
                             names, payload])
        summary = "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope),
                             hashlib.sha256(request.encode()).hexdigest()])
        digest = f"AWS4{self.secret_key}".encode()
        for part in [*scope, summary]:
            digest = hmac.digest(digest, part.encode(), "sha256")
        headers["authorization"] = (f"AWS4-HMAC-SHA256 Credential={self.access_key}/"
                                    f"{'/'.join(scope)}, SignedHeaders={names}, "
                                    f"Signature={digest.hex()}")
        status, reply = self._request(method, f"{path}?{query}" if query else path, body, headers)
        if status >= 300:
            failure = FileNotFoundError if status == 404 else RuntimeError
            raise failure(f"{method} {path}: {status} {reply.decode()}")
        return reply

    def temporary_credentials(self, *statements):
        """As `credentials`, with no more rights than the policy statements give, if any."""
        fields = {"Action": "AssumeRole", "Version": "2011-06-15"}
        if statements:
            fields["Policy"] = json.dumps({"Version": "2012-10-17", "Statement": statements})
        form = urlencode(fields)
        reply = ElementTree.fromstring(self.call(
            "POST", "", form.encode(), {"content-type": "application/x-www-form-urlencoded"},
            service="sts"))
        return {variable: reply.findtext(f".//{{*}}{field}") for variable, field in [
            ("AWS_ACCESS_KEY_ID", "AccessKeyId"), ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
            ("AWS_SESSION_TOKEN", "SessionToken")]}

    def make_bucket(self):
        bucket = f"test-{secrets.token_hex(4)}"
        self.call("PUT", bucket)
        return bucket

    def upload(self, bucket, folder, prefix=""):
        """Copies a tree. Small files go in one archive that MinIO unpacks, which is far quicker."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                member = tarfile.TarInfo(f"{prefix}{path.relative_to(folder)}")
                member.size, member.mtime = path.stat().st_size, int(time.time())
                with open(path, "rb") as file:
                    if member.size < 1 << 17:
                        archive.addfile(member, file)
                    else:
                        self.call("PUT", f"{bucket}/{member.name}", file,
                                  {"content-length": str(member.size)})
        self.call("PUT", f"{bucket}/small-files.tar", packed.getvalue(),
                  {"x-amz-meta-snowball-auto-extract": "true"})

    def downloads(self):
        """How many GETs of objects have been answered, by MinIO's own metrics."""
        def finished():
            text = self._request("GET", "/minio/metrics/v3/api/requests")[1].decode()
            counts = dict(re.findall(r'^minio_api_requests_(\w+)\{name="GetObject".*\} (\S+)$',
                                     text, re.MULTILINE))
            return float(counts.get("inflight_total", 0)) == 0 and [float(counts.get("total", 0))]

        return int(wait_until(finished, "MinIO's downloads to end")[0])


class Nginx(Server):
    """Serves `root` at `html_url` and at `json_url`, which differ in their index pages."""

    program = "nginx"
    cure = "./check fetches it on Debian; elsewhere put it on PATH"
    ready_path = "/.ready"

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
                log_format brief '$request_method $request_uri';
                access_log access.log brief;
                root root; autoindex on; sendfile on;
                server {{
                    listen {self.ports[0].address};
                    location = {self.ready_path} {{ access_log off; return 200; }}
                }}
                server {{ listen {self.ports[1].address}; autoindex_format json; }}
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


def make_certificate(folder, name, subject, *options):
    """Writes NAME.pem and NAME.key, and returns their paths. `options` are for `openssl req`."""
    certificate, key = Path(folder) / f"{name}.pem", Path(folder) / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", subject,
                    "-out", certificate, "-keyout", key, *options], check=True, capture_output=True)
    return certificate, key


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

    def start(self):
        self.process = self._start(self.folder / "log")
        try:
            wait_until(self._is_ready, "etcd to answer")
            if self.password and not self._users_on:
                self._add_users()
        except BaseException:
            self.__exit__()
            raise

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

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"etcd ended: {(self.folder / 'log').read_text()}")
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

    def _add_users(self):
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
