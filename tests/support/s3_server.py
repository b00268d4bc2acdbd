"""MinIO, and a client of it that has none of warmfs's code."""

import hashlib
import hmac
import io
import json
import re
import secrets
import tarfile
import time
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode
from xml.etree import ElementTree

from servers import Server, isolated_environment, spawn, wait_until

AMZ_DATE = "%Y%m%dT%H%M%SZ"


def signature(secret, scope, method, target, headers, body_hash):
    """SigV4 as a server works it out: from the decoded request."""
    path, _, query = target.partition("?")
    pairs = sorted((quote(name, safe=""), quote(value, safe=""))
                   for name, value in parse_qsl(query, keep_blank_values=True))
    request = [method, quote(unquote(path)), "&".join(map("=".join, pairs)),
               *(f"{name}:{headers[name]}" for name in sorted(headers)), "",
               ";".join(sorted(headers)), body_hash]
    summary = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope,
               hashlib.sha256("\n".join(request).encode()).hexdigest()]
    digest = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), "\n".join(summary)]:
        digest = hmac.digest(digest, part.encode(), "sha256")
    return digest.hex()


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

    def _start(self, log, *flags, **more_settings):
        settings = {"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key,
                    "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on",
                    "MINIO_SCANNER_SPEED": "slowest", "MINIO_PROMETHEUS_AUTH_TYPE": "public",
                    "HOME": str(self.folder), **more_settings}
        return spawn([self.path, "server", "--quiet", "--address", self.address, *flags,
                      self.folder / "data"], log, env=isolated_environment() | settings)

    def call(self, method, name, body=None, headers=None, query=None, service="s3"):
        """One S3 request about "BUCKET" or "BUCKET/KEY".

        Returns the body of the reply. A 404 raises FileNotFoundError.
        """
        path = quote(f"/{name}")
        query = urlencode(sorted((query or {}).items()), quote_via=quote)
        target = f"{path}?{query}" if query else path
        payload = "UNSIGNED-PAYLOAD" if service == "s3" else hashlib.sha256(body).hexdigest()
        now = time.strftime(AMZ_DATE, time.gmtime())
        scope = f"{now[:8]}/{self.region}/{service}/aws4_request"
        headers = {"host": self.address, "x-amz-content-sha256": payload, "x-amz-date": now,
                   **(headers or {})}
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{scope}, "
            f"SignedHeaders={';'.join(sorted(headers))}, "
            f"Signature={signature(self.secret_key, scope, method, target, headers, payload)}")
        status, reply = self._request(method, target, body, headers)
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
