"""S3 as it is deployed: against MinIO where it will play the part, and else against a mock."""

import errno
import gzip
import os
from contextlib import closing

import pytest

from aws import CloudMinIO, Keys, MockS3, logs
from data import contents
from harness import MIB, available
from relays import Proxy
from servers import Port
from writing import brief

ENV = Keys.named("first").env
AWKWARD = ["a b", "a+b", "a%20b", "k=1&x/f", "t~", "a\x03b", "c\r", "d&e", "é'<;*", "a-x/f",
           "a.txt", "a/f"]


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with available(CloudMinIO, tmp_path_factory.mktemp("cloud")) as server:
        yield server


@pytest.fixture
def name(cloud):
    """Of a bucket there that holds "p/file"."""
    bucket = cloud.make_bucket()
    cloud.call("PUT", f"{bucket}/p/file", b"content")
    return bucket


@pytest.fixture
def s3():
    with MockS3() as server:
        yield server


def reach(cloud):
    return ["--endpoint", cloud.endpoint, "--ca-bundle", cloud.ca]


def refusal(warmfs, *args, env=ENV):
    return warmfs.refused("mount", *args, warmfs.new_folder(), env=env)


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_minio_in_another_region_through_a_proxy(warmfs, cloud, name, style):
    for key in AWKWARD:
        cloud.call("PUT", f"{name}/p/{key}", key.encode())
    with Proxy(cloud.address) as proxy:
        mount = warmfs.mount(f"s3://{name}/p", *reach(cloud), "--addressing-style", style,
                             "--proxy", proxy.url, env=cloud.credentials)
        assert contents(mount) == {key: key.encode() for key in AWKWARD} | {"file": b"content"}
    host = cloud.endpoint.removeprefix("https://")
    assert set(proxy.requests) == {"CONNECT " + (f"{name}.{host}" if style == "virtual" else host)}
    assert logs(warmfs).count(f"region {cloud.region}") == 1


def test_awkward_names_are_written_and_moved_over_https(warmfs, cloud, name):
    files = {key: key.encode() for key in [*AWKWARD, "q?versionId=1#f", " s  p "]}
    files["large +%"] = os.urandom(17 * MIB)
    mount = warmfs.mount(f"s3://{name}/p", *reach(cloud), "--addressing-style", "virtual", "--rw",
                         env=cloud.credentials)
    for key, data in files.items():
        path = mount / "o+ld" / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (mount / "o+ld").rename(mount / "n%ew")
    for key, data in files.items():
        assert brief(cloud.call("GET", f"{name}/p/n%ew/{key}")) == brief(data)
    assert b"<Key>" not in cloud.call("GET", name, query={"prefix": "p/o"})


def test_a_private_ca_is_trusted_only_when_named(warmfs, cloud, name):
    source = [f"s3://{name}/p", "--endpoint", cloud.endpoint]
    assert "--ca-bundle" in refusal(warmfs, *source, env=cloud.credentials)
    relative = {"AWS_CA_BUNDLE": os.path.relpath(cloud.ca, warmfs.folder)}
    assert contents(warmfs.mount(*source, env=cloud.credentials | relative))
    assert contents(warmfs.mount(*source, "--ca-bundle", cloud.ca,
                                 env=cloud.credentials | {"AWS_CA_BUNDLE": "/no/such.pem"}))


def test_a_profile_says_it_all_and_assumes_a_role_at_minio(warmfs, cloud, name):
    (warmfs.folder / "config").write_text(f"""
[profile user]
{Keys(cloud.access_key, cloud.secret_key).ini}
[profile data]
role_arn = arn:minio:iam:::role/reader
source_profile = user
endpoint_url = {cloud.endpoint}
ca_bundle = {cloud.ca}
s3 =
    addressing_style = virtual
region = {cloud.region}
""")
    with Proxy(cloud.address) as proxy:
        mount = warmfs.mount(f"s3://{name}/p", "--profile", "data",
                             env={"AWS_CONFIG_FILE": "config", "https_proxy": proxy.url})
        assert contents(mount) == {"file": b"content"}
    assert {request.split()[1].split(".")[0] for request in proxy.requests} == {"s3", name}
    assert "asking in the region" not in logs(warmfs)


def test_a_dotted_name_over_https_goes_in_the_path(warmfs, cloud):
    cloud.call("PUT", "a.b.c")
    cloud.call("PUT", "a.b.c/file", b"content")
    assert contents(warmfs.mount("s3://a.b.c", *reach(cloud), env=cloud.credentials))
    assert "certificate" in refusal(warmfs, "s3://a.b.c", *reach(cloud), "--addressing-style",
                                    "virtual", env=cloud.credentials)


def test_a_public_bucket(warmfs, cloud, name):
    source = [f"s3://{name}/p", *reach(cloud)]
    cloud.make_public(name, "s3:ListBucket")
    mount = warmfs.mount(*source, "--no-sign-request")
    assert (mount / "file").stat().st_size == 7 and not (mount / "none").exists()
    with pytest.raises(PermissionError):
        (mount / "file").read_bytes()
    assert contents(warmfs.mount(*source, env=cloud.credentials)) == {"file": b"content"}
    cloud.make_public(name, "s3:ListBucket", "s3:GetObject")
    assert (mount / "file").read_bytes() == b"content"


def test_a_session_with_rights_to_one_prefix(warmfs, cloud, name):
    keys = cloud.session(
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{name}/p/*"},
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": f"arn:aws:s3:::{name}",
         "Condition": {"StringLike": {"s3:prefix": "p/*"}}})
    mount = warmfs.mount(f"s3://{name}/p", *reach(cloud), env=keys.env)
    assert not (mount / "none").exists() and contents(mount) == {"file": b"content"}
    line = refusal(warmfs, f"s3://{name}", *reach(cloud), env=keys.env)
    assert "s3:ListBucket" in line and keys.token not in line


def test_a_manifest_needs_no_right_to_list_and_no_region(warmfs, cloud, name):
    keys = cloud.session(
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{name}/p/*"})
    (warmfs.folder / "list").write_text("path\nfile\n")
    mount = warmfs.mount(f"s3://{name}/p", *reach(cloud), "--manifest", warmfs.folder / "list",
                         env=keys.env)
    assert contents(mount) == {"file": b"content"}


@pytest.mark.parametrize("version", ["2", "ignores 2", "refuses 2", "no marker"])
def test_awkward_keys_are_signed_and_paged(warmfs, s3, version):
    s3.objects = {key: key.encode() for key in AWKWARD}
    s3.version, s3.page_keys = version, 2
    assert contents(warmfs.mount(*s3.source, env=ENV)) == s3.objects
    assert s3.refusals.count("NotImplemented") == (version == "refuses 2")
    assert "SignatureDoesNotMatch" not in s3.refusals


@pytest.mark.parametrize("encodes, declares, flag",
                         [(False, False, "auto"), (True, False, "url"), (False, True, "none")])
def test_the_spelling_of_listed_keys(warmfs, s3, encodes, declares, flag):
    s3.objects = {key: key.encode() for key in AWKWARD}
    s3.encodes, s3.declares, s3.version, s3.page_keys = encodes, declares, "ignores 2", 1
    assert contents(warmfs.mount(*s3.source, "--list-encoding", flag, env=ENV)) == s3.objects


def test_impossible_keys_are_hidden_and_logged(warmfs, s3):
    longest = "/".join(["p" * 204] * 5)
    kept = {"a/ok": b"1", "both/f": b"2", "d/f": b"3", "n" * 255: b"4", longest: b"5"}
    s3.objects = kept | dict.fromkeys(["/", "/x", "a//b", "a/./c", "a/../d", "both", "d/", "e/",
                                       "n" * 256, "nul\0"], b"")
    s3.page_keys = 1
    assert len(longest) == 1024 and (warmfs.mount(*s3.source, env=ENV) / longest).read_bytes()
    mount = warmfs.mount(*s3.source, env=ENV)
    assert (mount / "both").is_dir() and contents(mount) == kept and os.listdir(mount / "e") == []
    for hidden in ['""', '"."', '".."', '"both"', f'"{"n" * 256}"', '"nul%00"']:
        assert f"hiding {hidden}" in logs(warmfs)


def test_a_lookup_in_a_large_folder_does_not_list_it(warmfs, s3):
    s3.objects = {f"{number}": b"x" for number in range(20000)}
    mount = warmfs.mount(*s3.source, "--prefetch", "off", env=ENV)
    s3.requests.clear()
    assert (mount / "9999").stat().st_size == 1
    assert len(s3.requests) <= 4, s3.requests


@pytest.mark.parametrize("status", [403, 405])
def test_a_store_that_refuses_head(warmfs, s3, status):
    mount = warmfs.mount(*s3.source, "--prefetch", "off", env=ENV)
    s3.head_status, s3.page_keys = status, 1
    s3.objects = {f"{number:03}": b"" for number in range(200)} | {"z": b"content", "y": b""}
    assert [(mount / name).read_bytes() for name in "zy"] == [b"content", b""]
    assert sum(request.startswith("HEAD ") for request in s3.requests) == 1


def test_a_store_that_decodes_gzip_unless_it_is_accepted(warmfs, s3):
    plain, answer = b"content" * 100, s3.answer
    stored = gzip.compress(plain)

    def answer_as_gcs(request):
        status, body, headers = answer(request)
        if request.path != "/bucket/packed":
            return status, body, headers
        headers["x-goog-stored-content-encoding"] = "gzip"
        if "gzip" in request.headers["accept-encoding"]:
            return status, body, headers | {"Content-Encoding": "gzip"}
        return 200, plain, headers | {"ETag": "W/" + headers["ETag"]}

    s3.answer, s3.objects = answer_as_gcs, {"packed": stored}
    (warmfs.folder / "list").write_text("packed\n")
    mount = warmfs.mount(*s3.source, "--manifest", "list", env=ENV)
    assert (mount / "packed").stat().st_size == len(stored)
    assert (mount / "packed").read_bytes() == stored
    assert "HEAD /bucket/packed" in s3.requests


def test_an_object_that_cannot_be_asked_about_is_not_denied_with_its_folder(warmfs, s3):
    mount = warmfs.mount(*s3.source, "--prefetch", "off", env=ENV)
    s3.vet = lambda request: s3.refuse(request, *((403, "AccessDenied") if "prefix=file" in
                                                  request.path else (501, "NotImplemented")))
    with pytest.raises(OSError) as caught:
        (mount / "file").stat()
    assert caught.value.errno == errno.EIO


def test_a_listing_of_another_prefix_does_not_make_a_folder(warmfs, s3):
    listing = s3.list
    s3.list = lambda request, query: listing(request, {"max-keys": 1000})
    assert "--endpoint" in refusal(warmfs, "s3://bucket/none", "--endpoint", s3.url)


@pytest.mark.parametrize("at_first", [True, False])
@pytest.mark.parametrize("quirk, value, words", [("region", "ap-south-1", "region ap-south-1"),
                                                 ("ahead_s", -1200, "clock skew"),
                                                 ("virtual_only", True, "virtual style")])
def test_a_refusal_teaches_how_to_ask(warmfs, s3, quirk, value, words, at_first):
    if at_first:
        setattr(s3, quirk, value)
    mount = warmfs.mount("s3://bucket", "--endpoint", s3.url.replace("127.0.0.1", "localhost"),
                         env=ENV)
    setattr(s3, quirk, value)
    assert (mount / "file").read_bytes() == b"content"
    assert 1 <= len(s3.refusals) <= (1 if at_first else 3)
    assert logs(warmfs).count(words) == 1


def test_what_cannot_be_learnt_is_named(warmfs, s3):
    s3.vet = lambda request: s3.refuse(request, 403, "RequestTimeTooSkewed")
    assert "clock skew" in refusal(warmfs, *s3.source)
    s3.vet = lambda request: s3.refuse(request, 301, "PermanentRedirect", headers={
        "x-amz-bucket-region": f"eu-north-{len(s3.requests)}"})
    s3.requests.clear()
    assert "--region eu-north-2 and that region's --endpoint" in refusal(warmfs, *s3.source)
    assert len(s3.requests) == 2
    s3.vet = lambda request: s3.refuse(request, 403, "SecondLevelDomainForbidden")
    assert "--addressing-style virtual" in refusal(warmfs, *s3.source)
    assert "--addressing-style path" in refusal(warmfs, *s3.source, "--addressing-style", "virtual")
    with closing(Port()) as port:
        assert "does not answer" in refusal(warmfs, *s3.source, "--proxy", f"http://{port.address}")


def test_requester_pays(warmfs, s3):
    s3.requester_pays = True
    assert "--requester-pays" in refusal(warmfs, *s3.source)
    assert contents(warmfs.mount(*s3.source, "--requester-pays", env=ENV)) == s3.objects
