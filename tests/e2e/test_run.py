"""warmfs run: how it starts a program, and the mounts that last as long as that does."""

import fcntl
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from data import pattern
from harness import (AS_NOBODY, BIN, COMMAND_LIMIT_S, MIB, NOBODY, Mount, copy_program,
                     skip_unavailable)
from processes import parent_of, states
from servers import Port, wait_until

SHIM = (BIN.parent / "lib/warmfs/shim.so").resolve()
CACHE = "--cache-size=32M"

# Prints each signal that it gets and then the file, which is read anew. It ends at SIGUSR2.
LISTENER = """
import os, signal, sys
wanted = signal.valid_signals()
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while (number := signal.sigwaitinfo(wanted).si_signo) != signal.SIGUSR2:
    with open(sys.argv[1]) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        print(signal.Signals(number).name, file.read(), flush=True)
"""


@pytest.fixture
def point(warmfs):
    return warmfs.new_folder()


@pytest.fixture
def mounting(directory, point):
    """The flags for a job's own mount, which has the file "a"."""
    directory.put("a", b"alpha")
    return ["--mount", f"{directory.url}={point}", CACHE]


@pytest.fixture(params=["exec", "mount"])
def either(request):
    return request.getfixturevalue("mounting") if request.param == "mount" else []


@contextmanager
def started(warmfs, *args, under=(), **options):
    options = {"stdin": subprocess.PIPE, "start_new_session": True} | options
    with subprocess.Popen(list(map(str, [*under, warmfs.bin / "warmfs", "run", *args])), text=True,
                          env=warmfs.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          **options) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_nothing_is_left(warmfs):
    assert not warmfs.mount_points() and not warmfs.processes()


def await_nothing_left(warmfs):
    wait_until(lambda: not warmfs.mount_points() and not warmfs.processes(), "the mount to end")


def install(prefix, with_shim=True):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib/warmfs").mkdir(parents=True)
    if with_shim:
        copy_program(SHIM, prefix / "lib/warmfs")
    copy_program(BIN / "warmfs", prefix / "bin")
    return prefix / "bin"


def test_without_a_mount_the_program_takes_its_place(warmfs):
    with started(warmfs, "--", "sh", "-c", 'echo $$ "$@"; cat - /proc/$$/maps', "sh", "--help",
                 "--", "--mount") as job:
        output, errors = job.communicate("input\n")
    assert output.startswith(f"{job.pid} --help -- --mount\ninput\n") and str(SHIM) in output
    assert (job.returncode, errors) == (0, "")
    assert warmfs.run("run", "echo", "--mount", "-h").stdout == "--mount -h\n"


@pytest.mark.parametrize("before, kept", [
    ("", ""), ("libm.so.6 libdl.so.2:", "libm.so.6:libdl.so.2:"),
    (f"{SHIM}:libm.so.6 {SHIM}", "libm.so.6:"), ("/old/lib/warmfs/shim.so", "")])
def test_the_shim_follows_what_is_preloaded_and_is_there_once(warmfs, before, kept):
    options = warmfs.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    result = warmfs.run("run", "printenv", "LD_PRELOAD",
                        env={"LD_PRELOAD": before, "ASAN_OPTIONS": options})
    assert result.stdout == f"{kept}{SHIM}\n"


def test_an_installation_uses_its_own_shim_also_through_a_link(warmfs):
    prefix = warmfs.new_folder()
    link = warmfs.folder / "link"
    link.symlink_to(install(prefix) / "warmfs")
    assert warmfs.execute(link, "run", "printenv", "LD_PRELOAD").stdout == \
        f"{prefix}/lib/warmfs/shim.so\n"


@pytest.mark.parametrize("name, with_shim, words", [
    ("a b", True, "no space"), ("a:b", True, "no colon"), ("plain", False, "cannot use the shim")])
def test_a_shim_that_cannot_be_preloaded_is_refused(warmfs, name, with_shim, words):
    warmfs.bin = install(warmfs.folder / name, with_shim)
    assert words in warmfs.refused("run", "echo", "ran")


@pytest.mark.parametrize("args, words", [
    ([], "PROGRAM"), (["--"], "PROGRAM"), (["--mount=a=b", "true"], "then --"),
    (["--mount=a", "--", "true"], "SOURCE=DIR"), (["--mount=a=", "--", "true"], "SOURCE=DIR"),
    (["--mount==b", "--", "true"], "SOURCE=DIR"), ([CACHE, "--", "true"], "give --mount too"),
    (["--mount=a=b", "-f", "--", "true"], "--foreground"), (["--mont=a=b", "--", "true"], "mean"),
    (["--mount=a=b", "--hang-timeout=1ms", "--", "true"], "at least 1s"),
    (["--mount=a=b", "--mount=a=c", "--source-flags=/dev/stdin", "--", "true"], "must be a file"),
    (["--mount=a=b"] * 65 + ["--", "true"], "at most 64")])
def test_wrong_usage(warmfs, args, words):
    assert words in warmfs.refused("run", *args, status=2)


def test_the_status_is_the_programs(warmfs, either):
    for script, status in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", -signal.SIGKILL),
                           ("kill -USR1 $$", -signal.SIGUSR1)]:
        result = warmfs.run("run", *either, "--", "sh", "-c", script, check=False)
        assert result.returncode == status
        assert_nothing_is_left(warmfs)


def test_a_program_that_cannot_run_is_as_in_a_shell(warmfs, either):
    (warmfs.folder / "text").write_text("true\n")
    for program, status in [("no-such-program", 127), ("./text", 126)]:
        result = warmfs.run("run", *either, "--", program, check=False)
        assert result.returncode == status and f"cannot run {program}" in result.stderr
        assert_nothing_is_left(warmfs)


def test_the_program_inherits_what_it_would_have_without(warmfs, either):
    under = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1"]
    for command in [["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]]:
        assert warmfs.run("run", *either, "--", *command, under=under).stdout == \
            warmfs.execute(*command, under=under).stdout


def test_each_mount_gets_the_flags_and_a_source_may_hold_equals_signs(warmfs, bucket):
    bucket.put("day=1/a", b"first ")
    bucket.put("day=2/a", b"second")
    one, two = warmfs.new_folder(), warmfs.new_folder()
    result = warmfs.run("run", "--mount", f"{bucket.url}day=1={one}", *bucket.flags, CACHE,
                        f"--mount={bucket.url}day=2={two.name}", "--file-mode=400", "--",
                        "sh", "-c", 'cat "$@"; stat -c " %a" "$@"', "sh", one / "a", two / "a",
                        env=bucket.env)
    assert result.stdout == "first second 400\n 400\n"
    assert_nothing_is_left(warmfs)


def test_a_sources_file_takes_only_the_folder(warmfs, directory, point):
    directory.put("a", b"alpha")
    (warmfs.folder / "sources").write_text(f"[one]\nurl = {directory.url}\n")
    assert warmfs.run("run", "--sources=sources", "--mount", point, CACHE, "--", "cat",
                      point / "one/a").stdout == "alpha"


def test_if_a_mount_fails_the_others_end_and_nothing_runs(warmfs, directory, mounting):
    theirs = warmfs.mount(*directory.source, CACHE)
    result = warmfs.run("run", *mounting, f"--mount={directory.url}={theirs.path}", "--", "echo",
                        "ran", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "is already a warmfs mount" in result.stderr
    assert warmfs.mount_points() == {theirs.path}


def test_a_mount_that_has_taken_its_place_stays(warmfs, directory, mounting, point):
    with started(warmfs, *mounting, "--", "sh", "-c", "echo; cat") as job:
        job.stdout.readline()
        warmfs.run("unmount", point)
        theirs = warmfs.mount(*directory.source, CACHE, at=point)
        job.communicate()
    assert job.returncode == 0 and (theirs / "a").read_bytes() == b"alpha"


def test_another_users_mount_that_has_taken_its_place_and_number_stays(warmfs, directory):
    if os.geteuid() != 0:
        skip_unavailable("only root can be two users")
    directory.put("a", b"alpha")
    warmfs.become_ordinary_user()
    warmfs.bin, point = install(warmfs.new_folder()), warmfs.new_folder()
    with started(warmfs, f"--mount={directory.url}={point}", CACHE,
                 f"--state-dir={warmfs.folder}/roots", "--", "sh", "-c",
                 '(unset LD_PRELOAD; "$0" unmount "$1"); echo; cat', warmfs.bin / "warmfs", point,
                 under=warmfs.in_namespace()) as job:
        job.stdout.readline()
        warmfs.run("mount", *directory.source, CACHE, point)
        job.communicate()
    assert warmfs.execute("cat", point / "a").stdout == "alpha"
    warmfs.run("unmount", point)


def test_a_mount_that_has_been_moved_is_reported(warmfs, directory):
    before, after = warmfs.new_folder(), warmfs.folder / "after"
    (before / "point").mkdir()
    result = warmfs.run("run", f"--mount={directory.url}={before}/point", CACHE, "--", "mv", before,
                        after)
    warmfs.run("unmount", after / "point")
    assert f"the mount is no longer on {before}/point" in result.stderr


def test_a_mount_that_has_died_is_cleared(warmfs, mounting, point):
    with started(warmfs, *mounting, "--", "sh", "-c", "echo; cat; exit 3") as job:
        job.stdout.readline()
        Mount(warmfs, point).kill()
        job.communicate()
    assert job.returncode == 3
    await_nothing_left(warmfs)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_wait_for_workers(warmfs, directory, point, running, how):
    port = running(closing(Port()))
    with started(warmfs, f"--mount={directory.url}={point}", "--wait-workers=1",
                 f"--workers={port.address}", "--", "echo", "ran") as job:
        wait_until(lambda: list(warmfs.folder.glob("state/*/log")), "the daemon to start")
        job.send_signal(how)
        assert job.communicate()[0] == ""
    assert job.returncode == -how
    await_nothing_left(warmfs)


def test_a_mount_that_has_been_restarted_ends_too(warmfs, mounting, point):
    warmfs.run("run", *mounting, "--", "env", "-u", "LD_PRELOAD", warmfs.bin / "warmfs", "restart",
               point)
    assert_nothing_is_left(warmfs)


def test_signals_are_passed_on(warmfs, mounting, point):
    with started(warmfs, *mounting, "--", sys.executable, "-c", LISTENER, point / "a") as job:
        job.stdout.readline()
        for how in [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1]:
            job.send_signal(how)
            assert job.stdout.readline() == f"{how.name} alpha\n"
        job.send_signal(signal.SIGUSR2)
        assert (job.communicate()[0], job.returncode) == ("", 0)
    assert_nothing_is_left(warmfs)


def await_stop(pid):
    wait_until(lambda: states(pid) == {"T"}, "it to stop")


def test_the_terminals_signals_come_once_and_spare_the_mount(warmfs, mounting, point):
    keyboard, terminal = pty.openpty()
    with started(warmfs, *mounting, "--", sys.executable, "-c", LISTENER, point / "a",
                 stdin=terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) as job:
        os.close(terminal)
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)  # or a second signal could merge with the first
        await_stop(job.pid)
        os.write(keyboard, b"\x03")
        assert job.stdout.readline() == "SIGINT alpha\n"
        job.send_signal(signal.SIGCONT)
        assert job.stdout.readline() == "SIGCONT alpha\n"  # lower numbers are taken first

        os.close(keyboard)  # only the session's leader is told
        assert {job.stdout.readline() for _ in range(2)} == {"SIGHUP alpha\n", "SIGCONT alpha\n"}
        job.send_signal(signal.SIGUSR2)
        assert (job.communicate()[0], job.returncode) == ("", 0)
    assert_nothing_is_left(warmfs)


WRITER = """
import os, sys
file = open(sys.argv[1], "wb", buffering=0)
file.write(open(sys.argv[2], "rb").read())
print(flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.fixture
def data(warmfs):
    path = warmfs.folder / "data"
    path.write_bytes(pattern(1, 3 * MIB))
    return path


def writing(warmfs, bucket, point):
    warmfs.env |= bucket.env
    return [f"--mount={bucket.url}={point}", *bucket.flags, "--rw", CACHE, "--"]


def test_all_is_in_the_store_when_it_returns(warmfs, bucket, point, data):
    warmfs.run("run", *writing(warmfs, bucket, point), "sh", "-c", ': > "$0/empty"; exec "$@"',
               point, sys.executable, "-c", WRITER, point / "unclosed", data)
    assert bucket.tree() == {"empty": b"", "unclosed": data.read_bytes()}
    assert_nothing_is_left(warmfs)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_sigkill_ends_the_job_and_the_mount_and_loses_nothing(warmfs, bucket, point, data, kill):
    with started(warmfs, *writing(warmfs, bucket, point), sys.executable, "-c", WRITER,
                 point / "open", data) as job:
        job.stdout.readline()
        for pid in [(mount := Mount(warmfs, point)).pid, mount.supervisor,
                    parent_of(mount.supervisor)]:  # so that killing by name spares the mount
            assert bytes(data) not in Path(f"/proc/{pid}/cmdline").read_bytes()
        kill(job.pid, signal.SIGKILL)
        await_nothing_left(warmfs)
    assert bucket.tree() == {"open": data.read_bytes()}


def test_a_child_that_outlives_the_job_keeps_its_files(warmfs, bucket, point, data):
    script = 'exec 3<&0; "$@" <&3 2>/dev/null & read -r go < "$0"'
    os.mkfifo(gate := warmfs.folder / "gate")
    with started(warmfs, *writing(warmfs, bucket, point), "sh", "-c", script, gate, sys.executable,
                 "-c", WRITER, point / "late", data) as job:
        job.stdout.readline()
        gate.write_text("\n")
        assert job.wait(COMMAND_LIMIT_S) == 0 and "is detached" in job.stderr.read()
        assert not warmfs.mount_points() and bucket.tree() == {}
        job.stdin.close()
        await_nothing_left(warmfs)
    assert bucket.tree() == {"late": data.read_bytes()}


def test_a_file_that_the_store_refuses_is_named(warmfs, bucket, point, data):
    args = writing(warmfs, bucket, point)
    warmfs.env |= bucket.credentials_that_cannot_change("refused")
    result = warmfs.run("run", *args, sys.executable, "-c", WRITER, point / "refused", data)
    kept = result.stderr.partition(f"NOT PUBLISHED: {bucket.url}refused is kept as ")[2]
    assert Path(kept.splitlines()[0]).read_bytes() == data.read_bytes()


def test_a_copy_of_the_mount_in_another_namespace_does_not_hold_it_up(warmfs, mounting):
    if os.geteuid() != 0:
        skip_unavailable("only root can copy a mount")
    with started(warmfs, *mounting, "--", "sh", "-c", "echo; cat") as job:
        job.stdout.readline()
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", "echo; cat"],
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            job.communicate()
            assert job.returncode == 0
            assert_nothing_is_left(warmfs)


def test_a_file_that_is_being_written_through_such_a_copy_is_not_cut_off(warmfs, bucket, point,
                                                                         data):
    if os.geteuid() != 0:
        skip_unavailable("only root can copy a mount")
    with started(warmfs, *writing(warmfs, bucket, point), "sh", "-c", "echo; cat") as job:
        job.stdout.readline()
        with subprocess.Popen(["unshare", "--mount", sys.executable, "-c", WRITER, point / "late",
                               data], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            errors = job.communicate()[1]
    await_nothing_left(warmfs)
    assert bucket.tree() == {"late": data.read_bytes()} and "is detached" in errors


def test_an_ordinary_user_mounts_for_a_job(warmfs, directory):
    directory.put("a", b"alpha")
    warmfs.become_ordinary_user()
    warmfs.bin, point = install(warmfs.new_folder()), warmfs.new_folder()
    result = warmfs.run("run", f"--mount={directory.url}={point}", CACHE, "--", "cat", point / "a")
    assert result.stdout == "alpha" and f"{point} is read through" not in result.stderr
    assert_nothing_is_left(warmfs)


def test_another_user_is_told_and_no_dead_or_frozen_mount_hangs_that(warmfs, directory):
    if os.geteuid() != 0:
        skip_unavailable("only root can be two users")
    directory.put("a", b"alpha")
    mount, dead, frozen = (warmfs.mount(*directory.source, CACHE, "--allow-other")
                           for _ in range(3))
    program = install(warmfs.new_folder()) / "warmfs"
    warmfs.reports.chmod(0o777)
    dead.kill()
    for pid in [frozen.supervisor, frozen.pid]:
        os.kill(pid, signal.SIGSTOP)
        await_stop(pid)

    def read_as_nobody():
        return warmfs.execute(*AS_NOBODY, program, "run", "cat", mount / "a")

    try:
        told = wait_until(lambda: str(mount.path) in (result := read_as_nobody()).stderr and result,
                          "the mount to answer in time")
    finally:
        for pid in [frozen.pid, frozen.supervisor]:
            os.kill(pid, signal.SIGCONT)
        warmfs.run("unmount", "--lazy", dead.path)
    assert told.stdout == "alpha" and len(told.stderr.splitlines()) == 1
    assert f"{mount.path} is read through plain FUSE: " in told.stderr
    assert str(dead.path) not in told.stderr and str(frozen.path) not in told.stderr
    assert warmfs.run("run", "cat", mount / "a").stderr == ""


def test_a_program_that_the_shim_cannot_enter_is_named(warmfs):
    assert "ldconfig reads through plain FUSE: it is statically linked" in warmfs.run(
        "run", "ldconfig", "--version", env={"PATH": "/nowhere::/usr/sbin:/sbin"}).stderr
    if os.geteuid() == 0:
        program = shutil.copy("/bin/true", warmfs.folder)
        os.chown(program, NOBODY, NOBODY)
        os.chmod(program, 0o4700)
        assert "set-id" in warmfs.run("run", program).stderr
