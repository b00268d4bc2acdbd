"""AWS on loopback: MinIO set up as a cloud is, and mocks for what MinIO will not do."""

import hashlib
import http.client
import json
import re
import ssl
import time
from calendar import timegm
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote
from xml.sax.saxutils import escape

from mocks import Mock
from s3_server import AMZ_DATE, MinIO, signature
from servers import make_certificate


def logs(warmfs):
    """All that its daemons have logged."""
    return "".join(log.read_text() for log in (warmfs.folder / "state").rglob("log"))


class Keys(NamedTuple):
    key_id: str
    secret: str
    token: str = ""

    @classmethod
    def named(cls, name):
        return cls(f"ID-{name}", f"hush/secret+{name}", f"hush/token+{name}=")

    @property
    def env(self):
        return dict(zip(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], self))

    @property
    def ini(self):
        return "".join(f"{name.lower()} = {value}\n" for name, value in self.env.items())


class CloudMinIO(MinIO):
    """Over HTTPS with a private CA, in a region, and with a host's name for each bucket."""

    region, domain = "eu-west-1", "s3.localhost"

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"https://{self.domain}:{self.address.split(':')[1]}"
        self.ca, ca_key = make_certificate(self.folder, "ca", "/CN=ca")
        certificate, key = make_certificate(
            self.folder, "minio", "/CN=minio", "-CA", self.ca, "-CAkey", ca_key,
            "-addext", "basicConstraints=CA:FALSE",
            "-addext", f"subjectAltName=DNS:{self.domain},DNS:*.{self.domain},IP:127.0.0.1")
        (self.folder / "certs").mkdir()
        certificate.rename(self.folder / "certs/public.crt")
        key.rename(self.folder / "certs/private.key")

    def _start(self, log):
        return super()._start(log, "--certs-dir", self.folder / "certs", MINIO_DOMAIN=self.domain,
                              MINIO_SITE_REGION=self.region)

    def _connect(self):
        return http.client.HTTPSConnection(
            self.address, timeout=60, context=ssl.create_default_context(cafile=self.ca))

    def make_public(self, bucket, *actions):
        statement = {"Effect": "Allow", "Principal": "*", "Action": actions,
                     "Resource": [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]}
        policy = {"Version": "2012-10-17", "Statement": [statement]}
        self.call("PUT", bucket, json.dumps(policy).encode(), query={"policy": ""})

    def session(self, *statements):
        return Keys(*self.temporary_credentials(*statements).values())


class MockService(Mock):
    """A subclass has answer(request), which gives the status, the body and the headers."""

    def __init__(self):
        super().__init__()
        self.url = f"http://{self.address}"

    def serve(self, request):
        request.read_body()
        status, body, headers = self.answer(request)
        request.reply(status, body if isinstance(body, bytes) else body.encode(), headers)


def signer_of(request, accepted):
    """Returns the keys that signed a request and their scope, or else the code of the error."""
    found = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(.*?)/(.*),SignedHeaders=(.*),"
                         r"Signature=(.*)", request.headers.get("authorization", ""))
    if not found:
        return "AccessDenied"
    keys = next((keys for keys in accepted if keys.key_id == found[1]), None)
    if not keys:
        return "InvalidAccessKeyId"
    headers = {name: request.headers[name] for name in found[3].split(";")}
    if any(name.startswith("x-amz-") and name not in headers
           for name in map(str.lower, request.headers)):
        return "AccessDenied"
    if found[4] != signature(keys.secret, found[2], request.command, request.path, headers,
                             hashlib.sha256(request.body).hexdigest()):
        return "SignatureDoesNotMatch"
    if headers.get("x-amz-security-token", "") != keys.token:
        return "InvalidToken"
    return keys, found[2]


class MockS3(MockService):
    """The bucket "bucket". Its attributes are its quirks, and may change while it serves."""

    region = "us-east-1"
    page_keys = 1000
    version = "2"  # or "ignores 2", "refuses 2", "no marker"
    encodes = declares = True
    requester_pays = virtual_only = False
    head_status = None

    def __init__(self):
        super().__init__()
        self.objects = {"file": b"content"}
        self.accepted, self.expired = [Keys.named("first")], []
        self.signers, self.refusals = [], []
        self.source = ["s3://bucket", "--endpoint", self.url]

    def refuse(self, request, status, code, more="", headers=None):
        self.refusals.append(code)
        echo = request.headers.get("x-amz-security-token")
        return status, f"<Error><Code>{code}</Code>{more}<Token-0>{echo}</Token-0></Error>", \
            headers or {}

    def vet(self, request):
        if self.virtual_only and not request.headers["host"].startswith("bucket."):
            return self.refuse(request, 403, "SecondLevelDomainForbidden")
        signer = signer_of(request, self.accepted + self.expired)
        if isinstance(signer, str):
            return self.refuse(request, 403, signer)
        if signer[0] in self.expired:
            return self.refuse(request, 400, "ExpiredToken")
        if signer[1].split("/")[1] != self.region:
            return self.refuse(request, 400, "AuthorizationHeaderMalformed",
                               f"<Region>{self.region}</Region>")
        signed_s = timegm(time.strptime(request.headers["x-amz-date"], AMZ_DATE))
        if abs(time.time() + self.ahead_s - signed_s) > 900:
            return self.refuse(request, 403, "RequestTimeTooSkewed")
        if self.requester_pays and request.headers["x-amz-request-payer"] != "requester":
            return self.refuse(request, 403, "AccessDenied")
        self.signers.append(signer[0])

    def answer(self, request):
        if refusal := self.vet(request):
            return refusal
        path, _, query = request.path.partition("?")
        key = unquote(path).removeprefix("/" if self.virtual_only else "/bucket/")
        if not key:
            return self.list(request, dict(parse_qsl(query)))
        if request.command == "HEAD" and self.head_status:
            return self.head_status, "", {}
        if key not in self.objects:
            return self.refuse(request, 404, "NoSuchKey")
        data, headers = self.objects[key], {"ETag": self.etag(key)}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))):
            return 200, data, headers
        first, last = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
        if first > last:
            return self.refuse(request, 416, "InvalidRange")
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return 206, data[first:last + 1], headers

    def etag(self, key):
        return f'"{hashlib.sha1(self.objects[key]).hexdigest()}"'

    def list(self, request, query):
        if self.version == "refuses 2" and "list-type" in query:
            return self.refuse(request, 501, "NotImplemented")
        by_token = self.version == "2" and "list-type" in query
        after = (bytes.fromhex(query.get("continuation-token", "+%2F").removeprefix("+%2F"))
                 .decode() if by_token else query.get("marker", ""))
        prefix = query.get("prefix", "")
        names = sorted({prefix + "".join(key[len(prefix):].partition("/")[:2])
                        for key in self.objects if key.startswith(prefix)})
        names = [name for name in names if name > after]
        page = names[:min(self.page_keys, int(query["max-keys"]))]
        spell = quote_plus if self.encodes and "encoding-type" in query else escape
        xml = f"<IsTruncated>{str(page != names).lower()}</IsTruncated>"
        if page != names and by_token:
            xml += f"<NextContinuationToken>+%2F{page[-1].encode().hex()}</NextContinuationToken>"
        elif page != names and self.version != "no marker":
            xml += f"<NextMarker>{spell(page[-1])}</NextMarker>"
        for name in reversed(page):
            xml += (f"<CommonPrefixes><Prefix>{spell(name)}</Prefix></CommonPrefixes>"
                    if name.endswith("/") and name != prefix else
                    f"<Contents><Key>{spell(name)}</Key><Size>{len(self.objects[name])}</Size>"
                    f"<ETag>{self.etag(name)}</ETag></Contents>")
        xml += "<EncodingType>url</EncodingType>" if self.declares else ""
        return 200, f"<ListBucketResult>{xml}</ListBucketResult>", {}


class Issuer(MockService):
    """STS, a container's agent and the instance metadata service. Each grant is of new keys."""

    lifetime_s = 3600
    password = "hush/pass+word"  # the web identity, or the container's token
    role = "a-role"
    failures = 0

    def __init__(self, s3):
        super().__init__()
        self.s3, self.granted, self.forms = s3, [], []
        self.times = []  # of each grant, and of its expiry

    def grant(self):
        keys = Keys.named(f"issued-{len(self.granted)}")
        self.s3.accepted.append(keys)
        expiry_s = int(time.time()) + self.lifetime_s
        self.times.append((time.time(), expiry_s))
        self.granted.append(keys)
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry_s))
        return {"AccessKeyId": keys.key_id, "SecretAccessKey": keys.secret, "Expiration": expiry,
                "Token": keys.token}

    def answer(self, request):
        if self.failures > 0:
            self.failures -= 1
            return 500, "", {}
        if request.command == "POST":
            return self.answer_as_sts(request)
        if request.path == "/container" and request.headers["authorization"] == self.password:
            return 200, json.dumps(self.grant()), {}
        if (request.command, request.path) == ("PUT", "/latest/api/token") and \
                request.headers["x-aws-ec2-metadata-token-ttl-seconds"]:
            return 200, "hush-session", {}
        if request.headers["x-aws-ec2-metadata-token"] != "hush-session":
            return 401, "", {}
        roles = "/latest/meta-data/iam/security-credentials/"
        if self.role and request.path in (roles, roles + self.role):
            return 200, self.role if request.path == roles else json.dumps(self.grant()), {}
        return 404, "", {}

    def answer_as_sts(self, request):
        form = dict(parse_qsl(request.body.decode()))
        action, signer = form["Action"], signer_of(request, self.s3.accepted)
        if action == "AssumeRole" and not isinstance(signer, str) and "/sts/" in signer[1]:
            form["signer"] = signer[0]
        elif form.get("WebIdentityToken") != self.password:
            return 400, ("<ErrorResponse><Error><Code>InvalidIdentityToken</Code>"
                         f"<Message>{form}</Message></Error></ErrorResponse>"), {}
        self.forms.append(form)
        keys = self.grant()
        keys["SessionToken"] = keys.pop("Token")
        xml = "".join(f"\n  <{name}>{value}</{name}>" for name, value in keys.items())
        return 200, (f"<{action}Response><{action}Result><Credentials>{xml}</Credentials>"
                     f"</{action}Result></{action}Response>"), {}
