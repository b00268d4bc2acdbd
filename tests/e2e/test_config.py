"""Settings from WARMFS_* variables and the config file."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import MIB, skip_unavailable
from servers import wait_until

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "warmfs.conf"
SECRET = "s3cr3t"
HEEDING_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def write(warmfs, text):
    """In a folder of its own, which is not where commands run."""
    path = warmfs.new_folder() / "warmfs.conf"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def capacity(mount):
    return mount.worker()["capacity_bytes"] // MIB


def placed(warmfs, *args, env=None):
    """Runs the cheapest benchmark. Returns its parameters and its messages."""
    result = warmfs.fsbench("placement", "--json", *args, env=env)
    return json.loads(result.stdout)["parameters"], result.stderr


@pytest.mark.parametrize("section, variable, flags, expected", [
    ("", None, [], 16),
    ("[mount]\ncache-size = 20M\n[worker]\ncache-size = 64M", None, [], 20),
    ("[mount]\ncache-size = 20M", "'24M'\r\n", [], 24),
    ("[mount]\ncache-size = 20M", "24M", ["--cache-size", "28M"], 28),
])
def test_the_nearest_setting_wins(warmfs, directory, section, variable, flags, expected):
    env = {"WARMFS_CONFIG": str(write(warmfs, f"cache-size = 16M\ninterval = 1s\n{section}"))}
    env |= {"WARMFS_CACHE_SIZE": variable} if variable else {}
    assert capacity(warmfs.mount(directory.url, *flags, env=env)) == expected


def test_one_file_serves_a_worker_its_mounts_and_the_commands(warmfs, bucket):
    bucket.put("a", b"bytes")
    config = write(warmfs, f"endpoint = {bucket.flags[1]}\nkey-file = key\ncache-size = 16M\n"
                           "disk-cache = one, two\ndisk-cache-size = 1G\ntransport = tcp\n"
                           f"[worker]\nsource = {bucket.url}\n")
    folders = [config.parent / "one", config.parent / "two"]
    for folder in folders:
        folder.mkdir()
    warmfs.run("keygen", config.parent / "key")
    warmfs.env["WARMFS_CONFIG"] = str(config)
    worker = warmfs.worker(env=bucket.env)
    mount = warmfs.mount(bucket.url, env={"WARMFS_WORKERS": worker.address,
                                          "WARMFS_WORKER_TIMEOUT": "1m"})
    assert (mount / "a").read_bytes() == b"bytes"
    assert (mount.worker()["transport"], capacity(mount)) == ("tcp", 16)
    assert all(any(folder.iterdir()) for folder in folders)
    assert "no effect" not in mount.log()
    warmfs.run("errors", worker.address)
    assert "key" in warmfs.refused("errors", worker.address, "--config", os.devnull)


def test_flags_replace_lists_and_what_contradicts_them(warmfs, directory):
    config = write(warmfs, "key-file = absent\nsources = absent\ndisk-cache = absent\n"
                           "disk-cache-size = 1G\ncache-size = 16M\nrw\nadvertise = 127.0.0.1\n"
                           "workers = etcd://127.0.0.1:9/a\netcd-ca-file = absent\n"
                           "wait-workers = 9\ntransport = rdma\nendpoint = http://127.0.0.1:9\n")
    directory.put("a", b"bytes")
    manifest, wanted = write(warmfs, "a\t5\n"), warmfs.new_folder()
    mount = warmfs.mount(directory.url, "-c", config, "--no-auth", "--disk-cache", wanted,
                         "--manifest", manifest, env={"WARMFS_WORKERS": ""})
    assert (mount / "a").read_bytes() == b"bytes" and mount.worker()["transport"] == "embedded"
    assert any(wanted.iterdir())
    assert "no effect" not in mount.log()
    worker = warmfs.worker("--source", directory.url, "-c", config,
                           env={"WARMFS_WORKERS": "", "WARMFS_NO_AUTH": "1",
                                "WARMFS_TRANSPORT": "tcp", "WARMFS_DISK_CACHE": ""})
    warmfs.run("errors", worker.address, "--no-auth")


def test_rw_beats_a_configured_read_only(warmfs, directory):
    mount = warmfs.mount(directory.url, "--rw", env={"WARMFS_READ_ONLY": "on"})
    (mount / "new").mkdir()


def test_a_key_that_is_not_for_this_user_is_missed_only_for_a_worker(warmfs, directory):
    config = write(warmfs, "key-file = key")
    (config.parent / "key").touch(0)
    user = {"env": {"WARMFS_CONFIG": str(config)}, "under": HEEDING_MODES}
    mount = warmfs.mount(directory.url, **user)
    warmfs.run("refresh", mount.path, **user)
    for needy in [["errors", "127.0.0.1:9"], ["worker", "--source", directory.url]]:
        assert "key: Permission denied" in warmfs.refused(*needy, **user)


def test_heirs_keep_the_settings_whatever_becomes_of_the_file(warmfs, directory):
    config = write(warmfs, f"cache-size = 16M\n[worker]\nsource = {directory.url}\n")
    mount = warmfs.mount(directory.url, "--config", config)
    worker = warmfs.worker("--config", config)
    config.write_text("half edited")
    for change in [lambda: warmfs.run("reload", mount.path), mount.restart, mount.crash]:
        change()
        assert capacity(mount) == 16
    warmfs.run("restart", worker.address)
    wait_until(lambda: worker.log.read_text().count("listening on") == 2, "the worker's heir")
    assert capacity(warmfs.mount(directory.url, "--workers", worker.address)) == 16


def test_the_mounts_of_run_read_the_settings_and_show_none(warmfs, web_folder):
    web_folder.put("a", b"bytes")
    config = write(warmfs, f"header = X-Token: {SECRET}\n[mount]\nfile-mode = 640\n"
                           "sources = sources.ini\ncache-size = 16M\n")
    (config.parent / "sources.ini").write_text(f"[web]\nurl = {web_folder.url}\n")
    one, other = warmfs.new_folder(), warmfs.new_folder()
    job = ('stat -c %a "$0/web/a" "$1/a" && for each in $(cat /proc/$PPID/task/$PPID/children); '
           'do [ $each = $$ ] || cat /proc/$each/cmdline; done')
    output = warmfs.run("run", "--config", config, "--mount", one, "--mount",
                        f"{web_folder.url}={other}", "--", "sh", "-c", job, one, other).stdout
    assert output.startswith("640\n640\n") and output.count(f"--config={config}") == 2
    assert SECRET not in output
    assert "pipe" in warmfs.refused("run", "--config", "/dev/stdin", "--mount", f"a={one}", "--",
                                    "true", status=2, under=["sh", "-c", ': | "$@"', "sh"])


@pytest.mark.parametrize("text, words", [
    ("\n\ncache-sise = 1G", "line 3: unknown key cache-sise; did you mean cache-size?"),
    ("colour = red", "line 1: unknown key colour; the nearest is "),
    ("[worker]\nallow-other", "line 2: unknown key allow-other in [worker]"),
    ("[mout]", "line 1: unknown section [mout]; the nearest is [mount]"),
    ("[run]", "line 1: run has no section of its own; it reads [mount]"),
    ("foreground", "line 1: foreground is only for the command line"),
    ("WARMFS_CACHE_SIZE=1G", "line 1: WARMFS_CACHE_SIZE is a variable"),
    ("uid = 1\nUID = 2", "line 2: uid is set twice"),
    ("workers", "line 1: workers needs a value"),
    ("cache-size = lots", "line 1: cache-size: 'lots' is not a size"),
    ("\nworker-timeout = 1h", "line 2)"),
    ("no-auth\nkey-file = k", "line 1; --key-file is from "),
    (f"header = Authorization: Bearer\n  {SECRET}==", "line 2: its key is unknown"),
    (f"proxy 'http://me:{SECRET}@127.0.0.1:9'", "line 1: "),
])
def test_a_mistake_is_named_with_its_place(warmfs, text, words):
    config = write(warmfs, text)
    message = warmfs.refused("mount", "a", "b", "--config", config, status=2)
    assert f"{config}, {words}" in message and SECRET not in message


def test_a_failure_says_which_variable_is_behind_it(warmfs, directory):
    mount = ["mount", directory.url, warmfs.new_folder()]
    assert "WARMFS_UID: uid: 'me'" in warmfs.refused(*mount, env={"WARMFS_UID": "me"}, status=2)
    assert "(--state-dir is from WARMFS_STATE_DIR)" in warmfs.refused(
        *mount, env={"WARMFS_STATE_DIR": "/dev/null/state"})
    assert "WARMFS_CONFIG: cannot open absent" in warmfs.refused(
        *mount, env={"WARMFS_CONFIG": "absent"}, status=2)


def test_only_a_near_miss_among_variables_is_remarked_on(warmfs):
    env = {"WARMFS_SERVICE_HOST": "10.0.0.1", "WARMFS_PORT": "tcp://10.0.0.1:7460",
           "WARMFS_WORKERS_PORT": "tcp://10.0.0.1:7460", "WARMFS_PORT_7460_TCP_PORT": "7460",
           "WARMFS_SYSROOT": "/", "WARMFS_VERSION": "1", "WARMFS_": "", "WARMFS_CACHE_SIZE": "1G",
           "WARMFS_CACHESIZE": SECRET}
    result = warmfs.run("status", "/", env=env, check=False)
    assert result.returncode == 1 and result.stderr.splitlines()[:-1] == [
        "warmfs: WARMFS_CACHESIZE is not a setting; did you mean WARMFS_CACHE_SIZE?"]


def test_a_broken_file_keeps_nobody_from_a_job_or_from_unmounting(warmfs, directory):
    mount = warmfs.mount(directory.url)
    env = {"WARMFS_CONFIG": str(write(warmfs, "?"))}
    warmfs.run("run", "--", "true", env=env)
    warmfs.run("unmount", mount.path, env=env)
    mount.wait_until_gone()


def test_the_first_file_that_is_found_is_read(warmfs):
    etc, home, moved = warmfs.new_folder(), warmfs.new_folder(), warmfs.new_folder()
    for folder, key in [(etc, "system"), (home / ".config", "users"), (moved, "moved")]:
        (folder / "warmfs").mkdir(parents=True)
        (folder / "warmfs" / "warmfs.conf").write_text(key)
    private = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    if warmfs.execute("true", under=private, check=False).returncode != 0:
        skip_unavailable("cannot make a private mount namespace")

    def complaint(*variables, flags=(), user=()):
        env = ["env", "-u", "WARMFS_CONFIG", "-u", "XDG_CONFIG_HOME", "HOME=/nowhere", *variables]
        return warmfs.run("status", "/", *flags, under=[*private, *env, *user], check=False).stderr

    named = f"WARMFS_CONFIG={write(warmfs, 'named')}"
    assert "key system" in complaint()
    assert "key users" in complaint(f"HOME={home}")
    assert "key moved" in complaint(f"HOME={home}", f"XDG_CONFIG_HOME={moved}")
    assert "key named" in complaint(f"HOME={home}", named)
    assert "key given" in complaint(named, flags=["--config", write(warmfs, "given")])
    assert "unknown key" not in complaint(f"HOME={home}", "WARMFS_CONFIG=")
    (etc / "warmfs" / "warmfs.conf").chmod(0)
    assert "cannot read /etc/warmfs/warmfs.conf, so it is passed over" in complaint(
        user=HEEDING_MODES)


@pytest.mark.parametrize("text", [
    "\ufeff[fsbench]\r\nblocks = 7\r\n".encode(),
    "[fsbench]\r\nblocks = 7\r\n".encode("utf-16"),
    "; note\r[ FSBENCH  Placement ] # too\r\t--Blocks :\u00a0\u201c7\u201d ; seven",
])
def test_a_file_is_read_as_people_save_it(warmfs, text):
    assert placed(warmfs, "--config", write(warmfs, text))[0]["blocks"] == 7


def test_fsbench_says_what_it_takes_and_what_it_does_not(warmfs):
    config = write(warmfs, "workers = gpu01\n[fsbench]\nblocks = 2\nthreads = 3\n"
                           "[fsbench placement]\nblocks = 4\n")
    parameters, messages = placed(warmfs, "-c", config, env={"WARMFS_FSBENCH_WORKERS": "5",
                                                             "WARMFS_WORKERS": "gpu02"})
    assert (parameters["workers"], parameters["blocks"]) == (5, 4)
    assert sorted(messages.splitlines()) == [
        "fsbench: WARMFS_WORKERS is passed over; fsbench reads WARMFS_FSBENCH_WORKERS",
        f"fsbench: takes blocks from {config}, line 6",
        "fsbench: takes workers from WARMFS_FSBENCH_WORKERS"]
    assert "in [fsbench]; did you mean threads?" in warmfs.refused(
        "placement", "-c", write(warmfs, "[fsbench]\nthread = 1"), program="fsbench", status=2)


def test_a_benchmark_and_its_mount_take_only_the_way_to_the_store(warmfs, bucket):
    """Each of the other settings would make its mount fail."""
    bucket.put("a", bytes(1000))
    config = write(warmfs, f"endpoint = {bucket.flags[1]}\nkey-file = absent\nmanifest = absent\n"
                           "[mount]\nlisten = nowhere\n")
    env = {"WARMFS_CONFIG": str(config), "WARMFS_METRICS": "nowhere", "WARMFS_WORKERS": "@absent",
           "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    report = warmfs.measure(bucket.url, env=bucket.env | env)
    assert [phase["bytes"] for phase in report["phases"]] == [1000] * 4
    assert report["parameters"]["mount_flags"] == [f"--endpoint={bucket.flags[1]}"]


def test_every_line_of_the_example_is_taken(warmfs):
    """Each command gets past its settings, to the fault of its command line."""
    text, count = re.subn(r"^#(?=\w)", "", EXAMPLE.read_text(), flags=re.M)
    assert count > 10
    for config in [EXAMPLE, write(warmfs, text)]:
        for program, command, words in [("warmfs", ["mount"], "give a SOURCE"),
                                        ("warmfs", ["worker", "extra"], "say what to serve"),
                                        ("fsbench", ["read"], "give one DIR")]:
            result = warmfs.execute(warmfs.bin / program, *command, "-c", config, check=False)
            assert words in result.stderr
