"""--help, --version, the man pages and the completion, which all come from the same tables."""

import re
import shlex
import subprocess
from functools import cache

import pytest

from harness import BIN, COMMAND_LIMIT_S
from servers import isolated_environment

SHARE = BIN.parent / "share"
PROGRAMS = ["warmfs", "fsbench"]


def execute(*command, **options):
    return subprocess.run(command, env=isolated_environment() | {"TERM": "dumb", "LC_ALL": "C"},
                          capture_output=True, text=True, timeout=COMMAND_LIMIT_S, **options)


@cache
def output(program, *args):
    result = execute(BIN / program, *args)
    assert (result.returncode, result.stderr) == (0, ""), args
    return result.stdout


def helps(program):
    """By the words of the command, which are none for the program itself."""
    usage = output(program, "--help").partition("Examples:")[0]
    names = set(re.findall(rf"^  {program} ([a-z][a-z-]+)", usage, re.M))
    assert len(names) > 10
    return {words: output(program, *words, "--help") for words in [(), *zip(names)]}


def flags_of(text):
    return set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.M))


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_example_is_taken(program):
    """The parser reads all flags before it heeds --version."""
    version = output(program, "--version")
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", version)
    for words, text in helps(program).items():
        lines = [shlex.split(line, comments=True)
                 for line in text.partition("\nExamples:\n")[2].splitlines()]
        assert any(lines), words
        for example in filter(None, lines):
            assert example[:1 + len(words)] == [program, *words]
            end = example.index("--") if "--" in example else len(example)
            assert output(*example[:end], "--version", *example[end:]) == version


def test_a_mistyped_command_is_recognised():
    result = execute(BIN / "warmfs", "stats")
    assert result.returncode == 2 and "did you mean status?" in result.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_command_has_a_page_with_its_flags(program):
    for words, text in helps(program).items():
        page = SHARE / "man" / "man1" / f"{'-'.join([program, *words])}.1"
        assert flags_of(text) <= set(re.findall(r"--[a-z-]+", page.read_text().replace("\\-", "-")))


def test_the_helper_of_mount_has_a_page_with_its_letters(tmp_path):
    (tmp_path / "mount.warmfs").symlink_to(BIN / "warmfs")
    letters = "".join(re.findall(r"\[-(\w+)", execute(tmp_path / "mount.warmfs").stderr))
    page = (SHARE / "man/man8/mount.warmfs.8").read_text()
    assert letters and set(letters) == set(re.findall(r"^\.TP\n\\fB\\-(\w)", page, re.M))


def test_the_pages_draw_no_warning():
    pages = sorted(SHARE.glob("man/man?/*"))
    result = execute("groff", "-man", "-ww", "-Tascii", "-P-cbou", *pages)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("\nSEE ALSO\n") == len(pages) > 20
    assert "Variable: WARMFS_CACHE_SIZE" in result.stdout and "cache-size = SIZE" in result.stdout


def test_tab_completes_in_bash(tmp_path):
    """Bash edits the lines with readline, and the programs are functions that show their words."""
    (tmp_path / "folder").mkdir()
    (tmp_path / "form.ini").touch()
    expected = {
        "warmfs mou\t": "mount",
        "warmfs help doc\t": "help doctor",
        "warmfs --v\t": "--version",
        "warmfs mount --cache-si\t": "mount --cache-size",
        "warmfs top --cache-si\t": "top --cache-si",
        "warmfs mount --transport r\t": "mount --transport rdma",
        "warmfs mount --transport=s\t": "mount --transport=shm",
        "warmfs mount --eviction=\tl\t": "mount --eviction=lru",
        "warmfs mount --sources for\t": "mount --sources form.ini",
        "warmfs mount --sources=for\t": "mount --sources=form.ini",
        "warmfs mount -c for\t": "mount -c form.ini",
        "warmfs mount --state-dir fo\t": "mount --state-dir folder/",
        "warmfs mount --uid fol\t": "mount --uid fol",
        "warmfs mount s3://a --rw fol\t": "mount s3://a --rw folder/",
        "warmfs run -- sha256su\t": "run -- sha256sum",
        "warmfs run -- a --cache-si\t": "run -- a --cache-si",
        "fsbench epo\t": "epochs",
        "fsbench fol\t": "folder/",
        "fsbench --origin-d\t": "--origin-delay",
        "fsbench read --order sh\t": "read --order shuffled",
    }
    setup = [f'{name}() {{ echo "$*"; }}; . {shlex.quote(f"{SHARE}/bash-completion/completions")}/'
             f"{name}" for name in PROGRAMS]
    result = execute("env", "INPUTRC=/dev/null", "HISTFILE=", "bash", "--norc", "-i", cwd=tmp_path,
                     input="\n".join([*setup, *expected, ""]), start_new_session=True)
    assert result.stdout.splitlines() == list(expected.values()), result.stderr
