"""Where credentials come from, and how they are renewed. Every secret here begins with "hush"."""

import errno
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from aws import Issuer, Keys, MockS3, logs
from data import errno_of
from processes import status_of
from relays import Proxy
from servers import wait_until

FIRST, SECOND = Keys.named("first"), Keys.named("second")
FILES = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
ROLE = "arn:aws:iam::123456789012:role/reader"


@pytest.fixture
def s3(warmfs):
    with MockS3() as server:
        server.objects |= {f"{number}": b"content" for number in range(16)}
        yield server
    assert "hush" not in logs(warmfs)


@pytest.fixture
def issuer(s3):
    with Issuer(s3) as server:
        yield server


@pytest.fixture
def services(warmfs, issuer):
    """The variables that lead to each kind of service."""
    write(warmfs, token=f"{issuer.password}\n")
    return {
        "web identity": {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": ROLE,
                         "AWS_ENDPOINT_URL_STS": issuer.url},
        "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.url}/container",
                      "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token"},
        "instance": {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{issuer.url}/",
                     "AWS_EC2_METADATA_DISABLED": "false"},
    }


def write(warmfs, **files):
    for name, text in files.items():
        (warmfs.folder / name).write_bytes(text.encode())


def printed(keys):
    return json.dumps({"Version": 1, "AccessKeyId": keys.key_id, "SecretAccessKey": keys.secret,
                       "SessionToken": keys.token})


def mount(warmfs, s3, *flags, env=None):
    return warmfs.mount(*s3.source, "--prefetch", "off", "--log-level", "debug", *flags,
                        env=FILES | (env or {}))


def signer(warmfs, s3, *flags, env=None):
    mounted = mount(warmfs, s3, *flags, env=env)
    assert (mounted / "file").read_bytes() == b"content"
    mounted.unmount()
    return s3.signers[-1]


def refusal(warmfs, s3, *flags, env=None):
    line = warmfs.refused("mount", *s3.source, *flags, warmfs.new_folder(), env=FILES | (env or {}))
    assert "hush" not in line
    return line


def read_at_once(mounted):
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda n: (mounted / f"{n}").read_bytes(), range(16))) == {b"content"}


def test_the_order_is_that_of_the_aws_cli(warmfs, s3, issuer, services):
    keys = {name: Keys.named(name) for name in ["variables", "credentials", "process", "config"]}
    s3.accepted = list(keys.values())
    process = "credential_process = cat printed\n"
    write(warmfs, credentials=f"[default]\n{keys['credentials'].ini}",
          config=f"[default]\n{process}{keys['config'].ini}", printed=printed(keys["process"]))
    env = services["instance"] | services["container"]
    everything = env | services["web identity"] | keys["variables"].env

    assert signer(warmfs, s3, env=everything | {"AWS_PROFILE": "default"}) == keys["variables"]
    assert signer(warmfs, s3, "--profile", "default", env=everything) == keys["credentials"]
    assert not issuer.requests
    assert signer(warmfs, s3, env=env | services["web identity"]) == issuer.granted[0]
    assert signer(warmfs, s3, env=env) == keys["credentials"]
    write(warmfs, credentials="")
    assert signer(warmfs, s3, env=env) == keys["process"]
    write(warmfs, config=f"[default]\n{keys['config'].ini}")
    assert signer(warmfs, s3, env=env) == keys["config"]
    write(warmfs, config="")
    assert signer(warmfs, s3, env=env) == issuer.granted[1]
    assert issuer.requests[1:] == ["GET /container"]
    assert signer(warmfs, s3, env=services["instance"]) == issuer.granted[2]


def test_the_files_in_the_home_folder(warmfs, s3):
    (warmfs.folder / ".aws").mkdir()
    s3.region = "sa-east-1"
    write(warmfs, **{".aws/credentials": f"[default]\n{SECOND.ini}[work]\n{FIRST.ini}",
                     ".aws/config": f"[profile work]\nregion = {s3.region}\n"})
    env = dict.fromkeys(FILES, "") | {"HOME": str(warmfs.folder), "AWS_PROFILE": "work"}
    assert signer(warmfs, s3, env=env) == FIRST and not s3.refusals


def test_a_chain_of_roles_from_a_web_identity(warmfs, s3, issuer, services):
    write(warmfs, config=f"""
[default]
role_arn = {ROLE}
source_profile = middle
external_id = x&y
role_session_name = me
[profile middle]
role_arn = {ROLE}-2
source_profile = web
[profile web]
role_arn = {ROLE}-3
web_identity_token_file = token
[profile contained]
role_arn = {ROLE}
credential_source = EcsContainer
""")
    env = services["container"] | {"AWS_ENDPOINT_URL_STS": issuer.url}
    assert signer(warmfs, s3, env=env) == issuer.granted[2]
    assert [(form["RoleArn"], form.get("signer")) for form in issuer.forms] == [
        (f"{ROLE}-3", None), (f"{ROLE}-2", issuer.granted[0]), (ROLE, issuer.granted[1])]
    assert (issuer.forms[2]["ExternalId"], issuer.forms[2]["RoleSessionName"]) == ("x&y", "me")
    assert signer(warmfs, s3, "--profile", "contained", env=env) == issuer.granted[4]
    assert issuer.forms[3]["signer"] == issuer.granted[3]


def test_a_role_is_assumed_with_the_keys_that_credential_source_names(warmfs, s3, issuer, services):
    env = FIRST.env | services["instance"] | {"AWS_ENDPOINT_URL_STS": issuer.url}
    write(warmfs, config="".join(
        f"[profile {name}]\nrole_arn = {ROLE}\ncredential_source = {name}\n"
        for name in ["Environment", "Ec2InstanceMetadata"]))
    assert signer(warmfs, s3, "--profile", "Environment", env=env) == issuer.granted[0]
    assert signer(warmfs, s3, "--profile", "Ec2InstanceMetadata", env=env) == issuer.granted[2]
    assert [form["signer"] for form in issuer.forms] == [FIRST, issuer.granted[1]]

    issuer.requests.clear()
    assert "no credentials" in refusal(warmfs, s3, "--profile", "Ec2InstanceMetadata",
                                       env=env | {"AWS_EC2_METADATA_DISABLED": "true"})
    assert "set both" in refusal(warmfs, s3, "--profile", "Environment",
                                 env=env | {"AWS_ACCESS_KEY_ID": ""})
    assert not issuer.requests


@pytest.mark.parametrize("config, words", [
    ("aws_access_key_id = ID", "no secret access key"),
    ("hush", "config, line 2"),
    ("sso_session = work", "aws configure export-credentials"),
    (f"role_arn = {ROLE}", "source_profile or credential_source"),
    (f"role_arn = {ROLE}\nsource_profile = default", "circle"),
    (f"role_arn = {ROLE}\nsource_profile = gone", '"gone" is in neither'),
    (f"role_arn = {ROLE}\nsource_profile = default\nmfa_serial = 1", "MFA"),
    (f"role_arn = {ROLE}\nweb_identity_token_file = gone", "No such file"),
    ("credential_process = KEY=hush program", "cannot run it"),
    ("credential_process = sh -c 'echo hush; echo hush >&2; exit 3'", "status 3"),
    ("credential_process = echo hush > printed", "not a JSON object"),
    ("credential_process = echo {}", "Version"),
    ("credential_process = yes hush", "over 64 KiB"),
])
def test_a_broken_profile_does_not_lead_to_the_next_identity(warmfs, s3, issuer, services, config,
                                                             words):
    write(warmfs, config=f"[default]\n{config}\n")
    assert words in refusal(warmfs, s3, env=services["container"])
    assert not issuer.requests and not s3.requests and not (warmfs.folder / "printed").exists()


def test_a_file_that_cannot_be_reached_is_not_taken_for_none(warmfs, s3, issuer, services):
    (warmfs.folder / "credentials").symlink_to("credentials")
    assert "symbolic links" in refusal(warmfs, s3, env=services["container"])
    assert not issuer.requests


def test_a_service_that_refuses(warmfs, s3, issuer, services):
    disabled = services["instance"] | {"AWS_EC2_METADATA_DISABLED": "True"}
    assert "no credentials; set" in refusal(warmfs, s3, env=disabled) and not issuer.requests
    write(warmfs, token="hush-wrong")
    assert "InvalidIdentityToken" in refusal(warmfs, s3,
                                             env=services["web identity"] | services["container"])
    assert "HTTP 401" in refusal(warmfs, s3, env=services["container"] | services["instance"])
    write(warmfs, token="hush\nX-Other: 1")
    assert "line break" in refusal(warmfs, s3, env=services["container"])
    issuer.role = None
    assert "it has none" in refusal(warmfs, s3, env=services["instance"])
    assert not s3.requests


def test_nearby_services_are_not_asked_through_a_proxy(warmfs, s3, issuer, services):
    container = services["container"] | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "",
                                         "AWS_CONTAINER_AUTHORIZATION_TOKEN": issuer.password}
    with Proxy() as proxy:
        for env in [container, services["instance"]]:
            issuer.failures = 1
            assert signer(warmfs, s3, "--proxy", "none",
                          env=env | {"http_proxy": proxy.url}) == issuer.granted[-1]
            assert "access denied" in refusal(warmfs, s3, "--proxy", proxy.url, env=env)
    assert all(request.split()[1].startswith(s3.url) for request in proxy.requests)


@pytest.mark.parametrize("service", ["web identity", "container", "instance"])
def test_renewal_comes_before_expiry(warmfs, s3, issuer, services, service):
    issuer.lifetime_s = 10
    mounted = mount(warmfs, s3, env=services[service])
    issuer.password, issuer.lifetime_s = "hush-rotated", 3600
    write(warmfs, token=issuer.password)
    wait_until(lambda: len(issuer.granted) == 2, "a renewal")
    (_, expiry), (renewal, _) = issuer.times
    assert renewal < expiry
    wait_until(lambda: (mounted / f"{time.time()}").exists() or s3.signers[-1] == issuer.granted[1],
               "the new keys to be used")
    assert set(s3.refusals) <= {"NoSuchKey"}


def test_one_renewal_serves_every_rejected_request(warmfs, s3, issuer, services):
    mounted = mount(warmfs, s3, env=services["container"])
    s3.expired = issuer.granted[:]
    read_at_once(mounted)
    assert len(issuer.granted) == 2 and "ExpiredToken" in s3.refusals
    assert not {"SignatureDoesNotMatch", "InvalidToken"} & set(s3.refusals)


def test_keys_outlast_a_failed_renewal(warmfs, s3, issuer, services):
    issuer.lifetime_s = 2
    mounted = mount(warmfs, s3, env=services["container"])
    issuer.failures = 3
    wait_until(lambda: "keeping the old credentials" in logs(warmfs), "the renewal to fail")
    read_at_once(mounted)
    wait_until(lambda: len(issuer.granted) > 1, "another try")


def test_a_file_that_is_rewritten_after_its_keys_are_revoked(warmfs, s3):
    write(warmfs, credentials=f"[default]\n{FIRST.ini}", config=f"[default]\n{SECOND.ini}")
    mounted = mount(warmfs, s3)
    s3.accepted, s3.expired = [SECOND, Keys.named("third")], [FIRST]
    write(warmfs, credentials="")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_at_once, mounted)
        wait_until(lambda: "keeping the old credentials" in logs(warmfs), "the file to be read")
        write(warmfs, credentials=f"[default]\n{s3.accepted[1].ini}")
        reading.result()
    assert SECOND not in s3.signers


def test_a_file_that_is_rewritten_while_its_keys_work(warmfs, s3):
    write(warmfs, credentials=f"[default]\n{FIRST.ini}")
    mounted = mount(warmfs, s3, "--metadata-ttl", "1s")
    s3.accepted.append(SECOND)
    write(warmfs, credentials=f"[default]\n{SECOND.ini}")
    wait_until(lambda: os.listdir(mounted.path) and SECOND in s3.signers, "the new keys")


@pytest.mark.parametrize("code", ["AccessDenied", "InvalidAccessKeyId"])
def test_a_lasting_refusal_is_an_answer(warmfs, s3, issuer, services, code):
    mounted = mount(warmfs, s3, env=services["container"])
    os.listdir(mounted.path)
    s3.vet = lambda request: s3.refuse(request, 403, code)
    began = time.monotonic()
    for number in range(8):
        with pytest.raises(PermissionError):
            (mounted / f"{number}").read_bytes()
    took_s = time.monotonic() - began
    assert took_s < 15 and len(issuer.granted) <= 2 + took_s


@pytest.mark.parametrize("service, reply, code", [
    ("web identity", (503, "", {}), "ExpiredToken"),
    ("container", (200, "<html>", {}), "InvalidAccessKeyId"),
    ("instance", (302, "", {}), "AccessDenied"),
], ids=["busy", "garbled", "redirected"])
def test_keys_that_expire_while_their_issuer_is_down_are_an_outage(warmfs, s3, issuer, services,
                                                                   service, reply, code):
    issuer.lifetime_s = 2
    mounted = mount(warmfs, s3, "--metadata-ttl", "1s", env=services[service])
    issuer.answer = lambda request: reply
    expiry = time.time() + issuer.lifetime_s
    assert (mounted / "file").read_bytes() == b"content"
    wait_until(lambda: time.time() > expiry + 1, "the keys to expire")
    s3.vet = lambda request: s3.refuse(request, 400 if code == "ExpiredToken" else 403, code)

    assert errno_of((mounted / "unknown").stat) == errno.EIO
    assert (mounted / "file").read_bytes() == b"content"
    del issuer.answer, s3.vet
    wait_until(lambda: os.access(mounted / "1", os.F_OK), "the outage to end")
    assert all("list-type=2" in request for request in s3.requests if "?" in request)


def test_an_issuer_that_has_only_expired_keys_is_down(warmfs, s3, issuer, services):
    mounted = mount(warmfs, s3, env=services["instance"])
    issuer.lifetime_s, s3.expired = -60, issuer.granted
    assert errno_of((mounted / "file").stat) == errno.EIO


def test_a_token_that_cannot_be_read_is_an_outage(warmfs, s3, issuer, services):
    warmfs.become_ordinary_user()
    token = warmfs.folder / "token"
    mounted = mount(warmfs, s3,
                    env=services["web identity"] | {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token)})
    token.chmod(0)
    s3.expired = issuer.granted
    said = warmfs.execute("cat", mounted / "file", env={"LC_ALL": "C"}, check=False).stderr
    assert "Input/output error" in said


@pytest.mark.parametrize("renewal", ["exit 255", "exec sleep 100"])
def test_a_process_that_cannot_renew_is_an_outage(warmfs, s3, renewal):
    write(warmfs, printed=printed(FIRST), config="[default]\ncredential_process = sh script\n",
          script=f"if [ -e ran ]; then {renewal}; fi; touch ran; cat printed")
    mounted = mount(warmfs, s3)
    s3.expired = [FIRST]
    assert errno_of((mounted / "file").stat) == errno.EIO


@pytest.mark.parametrize("service", ["web identity", "container"])
def test_an_issuer_that_refuses_to_renew_has_answered(warmfs, s3, issuer, services, service):
    mounted = mount(warmfs, s3, env=services[service])
    issuer.password, s3.expired = "hush-other", issuer.granted
    assert errno_of((mounted / "file").stat) == errno.EACCES


def test_keys_that_are_good_are_denied_whether_or_not_their_issuer_is_down(warmfs, s3, issuer,
                                                                           services):
    mounted = mount(warmfs, s3, env=services["container"])
    issuer.answer = lambda request: (503, "", {})
    s3.vet = lambda request: s3.refuse(request, 403, "AccessDenied")

    def is_denied_with_the_issuer_down():
        assert errno_of((mounted / "file").stat) == errno.EACCES
        return "keeping the old credentials" in logs(warmfs)

    wait_until(is_denied_with_the_issuer_down, "a renewal to fail")
    assert is_denied_with_the_issuer_down()


def status_of_program(warmfs, program):
    for pid in warmfs.processes():
        with suppress(OSError):
            if (status := status_of(pid))["Name"] == program:
                return status


def test_a_process_starts_clean_and_is_ended_with_the_mount(warmfs, s3):
    write(warmfs, printed=printed(FIRST), config='[default]\ncredential_process = sh "a script"\n',
          **{"a script": "if [ -e ran ]; then exec sleep 100; fi; touch ran; cat printed"})
    mounted = mount(warmfs, s3)
    s3.expired = [FIRST]
    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(os.path.exists, mounted / "file")
        status = wait_until(lambda: status_of_program(warmfs, "sleep"), "a renewal")
        s3.expired = []
        assert looking.result()
    # The C library keeps signals 32 and 33 to itself.
    assert int(status["SigBlk"], 16) == int(status["SigIgn"], 16) & 0x7fffffff == 0
    began = time.monotonic()
    mounted.unmount()
    warmfs.await_no_processes()
    assert time.monotonic() - began < 10  # it would be ended after 15 s in any case


def test_a_process_that_hangs(warmfs, s3):
    write(warmfs, config="[default]\ncredential_process = sleep 100\n")
    assert "did not end within" in refusal(warmfs, s3)


def test_keys_that_do_not_expire_wake_nothing(warmfs, s3):
    write(warmfs, credentials=f"[default]\n{FIRST.ini}")
    (thread,) = (task for task in Path(f"/proc/{mount(warmfs, s3).pid}/task").iterdir()
                 if (task / "comm").read_text() == "warmfs-keys\n")

    def sleeps():
        return (thread / "status").read_text().partition("\nvoluntary_ctxt_switches")[2]

    wait_until(lambda: "S (sleeping)" in (thread / "status").read_text(), "the thread to wait")
    before = sleeps()
    time.sleep(1.5)
    assert sleeps() == before
