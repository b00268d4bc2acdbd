"""Ordinary programs write through a mount, and the store is read directly."""

import io
import os
import shutil

import pytest

from data import fill, pattern
from harness import MIB, NOBODY, skip_unavailable
from origins import Directory, tree_of
from writing import assert_holds, assert_stored, need_module

FILES = {"empty": b"", "large": pattern(1, 9 * MIB + 1), "script": b"#!/bin/sh\n",
         "read-only": b"fixed", "a/b/c/deep": b"deep", "a/spaces & 100% +plus?#=": b"odd",
         "a/naïve/数据": b"unicode", **{f"many/{n}": pattern(n, 1000 * n) for n in range(1, 20)}}


def need_program(name):
    if not shutil.which(name):
        skip_unavailable(f"install the package {name}")


def make_tree(warmfs):
    tree = Directory(warmfs.new_folder())
    fill(tree, FILES)
    (tree.root / "a/hollow").mkdir()
    (tree.root / "script").chmod(0o755)
    (tree.root / "read-only").chmod(0o444)
    return tree.root


def below(folder, tree):
    return {f"{folder}/{name}": data for name, data in ({"": None} | tree).items()}


def modes_and_times(folder):
    return {name: (oct(status.st_mode), int(status.st_mtime))
            for name in FILES for status in [(folder / name).stat()]}


def test_a_checkpoint_is_saved_renamed_and_loaded_from_a_second_mount(warmfs, mount_rw, writable):
    torch = need_module("torch")
    mount = mount_rw(writable)
    other = warmfs.mount(*writable.source, env=writable.env)
    (mount / "run").mkdir()
    for step in range(2):
        weights = torch.rand(5 * MIB, generator=torch.Generator().manual_seed(step))
        torch.save({"step": step, "weights": weights}, str(mount / "run/last.tmp"))
        os.replace(mount / "run/last.tmp", mount / "run/last.pt")
        assert list(writable.tree()) == ["run/", "run/last.pt"]
        if step:
            warmfs.run("refresh", other / "run")
        for source in [io.BytesIO(writable.get("run/last.pt")), other / "run/last.pt",
                       mount / "run/last.pt"]:
            loaded = torch.load(source)
            assert loaded["step"] == step and torch.equal(loaded["weights"], weights)


def test_numpy_saves_an_archive(mount_rw, writable):
    numpy = need_module("numpy")
    mount = mount_rw(writable)
    arrays = {"x": numpy.random.default_rng(1).random((1500, 1500)), "y": numpy.arange(1000)}
    numpy.savez(mount / "arrays.npz", **arrays)
    for source in [io.BytesIO(writable.get("arrays.npz")), mount / "arrays.npz"]:
        with numpy.load(source) as loaded:
            assert sorted(loaded) == ["x", "y"]
            assert all(numpy.array_equal(loaded[name], arrays[name]) for name in arrays)


def test_h5py_makes_a_file_and_another_mount_changes_it_in_place(mount_rw, writable):
    h5py, numpy = need_module("h5py"), need_module("numpy")
    rows = numpy.random.default_rng(2).random((1200, 1000))

    def assert_stored_rows(epoch):
        with h5py.File(io.BytesIO(writable.get("data.h5"))) as stored:
            assert stored.attrs["epoch"] == epoch and numpy.array_equal(stored["g/rows"], rows)

    with h5py.File(mount_rw(writable) / "data.h5", "w") as file:
        file.create_dataset("g/rows", data=rows, chunks=(50, 1000), maxshape=(None, 1000))
        file.attrs["epoch"] = 1
    assert_stored_rows(1)

    rows = numpy.concatenate([rows, rows[:100]])
    rows[600] = 7
    with h5py.File(mount_rw(writable) / "data.h5", "r+") as file:
        file["g/rows"].resize(1300, axis=0)
        file["g/rows"][1200:] = file["g/rows"][:100]
        file["g/rows"][600] = 7
        file.attrs["epoch"] = 2
    assert_stored_rows(2)


def test_a_tree_is_copied_moved_and_removed(warmfs, mount_rw, writable):
    tree, mount = make_tree(warmfs), mount_rw(writable)
    warmfs.execute("cp", "-r", tree, mount / "copy")
    assert_holds(mount, writable, below("copy", tree_of(tree)))
    warmfs.execute("mv", mount / "copy", mount / "moved")
    assert_holds(mount, writable, below("moved", tree_of(tree)))
    warmfs.execute("rm", "-rf", mount / "moved")
    assert (os.listdir(mount.path), writable.tree()) == ([], {})


@pytest.mark.parametrize("script", ['cp -a "$0" "$1"', 'rsync -a "$0/" "$1"',
                                    'mkdir "$1" && tar c -C "$0" . | tar xp -C "$1"'],
                         ids=["cp", "rsync", "tar"])
def test_archivers_keep_modes_and_times(warmfs, mount_rw, writable, script):
    need_program(script.split()[0])
    tree, mount = make_tree(warmfs), mount_rw(writable)
    assert warmfs.execute("sh", "-c", script, tree, mount / "copy").stderr == ""
    assert_holds(mount, writable, below("copy", tree_of(tree)))
    assert modes_and_times(mount / "copy") == modes_and_times(tree)
    if isinstance(writable, Directory):
        assert modes_and_times(writable.root / "copy") == modes_and_times(tree)


def test_rsync_sends_only_what_has_changed(warmfs, mount_rw, writable):
    need_program("rsync")
    tree, mount = make_tree(warmfs), mount_rw(writable)
    command = ["rsync", "-a", "--delete", "--out-format=%n", f"{tree}/", mount / "copy"]
    warmfs.execute(*command)
    (tree / "many/7").write_bytes(b"changed")
    shutil.rmtree(tree / "a/b")
    sent = warmfs.execute(*command).stdout.splitlines()
    assert [name for name in sent if name in FILES] == ["many/7"]
    assert_holds(mount, writable, below("copy", tree_of(tree)))


def test_the_shell_redirects_appends_and_edits(warmfs, mount_rw, writable):
    writable.put("log", b"zero\n")
    mount = mount_rw(writable)
    for script, text in [("echo one >> log", b"zero\none\n"),
                         ("echo two > log", b"two\n"),
                         ("{ echo 3; /bin/echo 4; echo 5; } >> log", b"two\n3\n4\n5\n"),
                         ("sed -i s/two/2/ log", b"2\n3\n4\n5\n"),
                         ("truncate -s 4 log", b"2\n3\n"),
                         ("tac log > new && mv new log", b"3\n2\n"),
                         (": > log", b"")]:
        assert warmfs.execute("sh", "-c", f'cd "$0" && {script}', mount.path).stderr == ""
        assert_holds(mount, writable, {"log": text})


@pytest.mark.parametrize("job", [["--rw=write", "--bs=1M", "--size=40M"],
                                 ["--rw=randwrite", "--bsrange=4k-128k", "--size=24M"]],
                         ids=["sequential", "random"])
def test_fio_verifies_in_the_mount_and_in_the_store(warmfs, mount_rw, writable, job):
    need_program("fio")
    mount, fetched = mount_rw(writable), warmfs.new_folder()
    fio = ["fio", "--name=job", "--numjobs=2", "--verify=crc32c", "--verify_fatal=1", *job]
    warmfs.execute(*fio, f"--directory={mount.path}")
    stored = writable.tree()
    assert sorted(stored) == ["job.0.0", "job.1.0"]
    for name, data in stored.items():
        (fetched / name).write_bytes(data)
        assert_stored(writable, name, (mount / name).read_bytes())
    warmfs.execute(*fio, f"--directory={fetched}", "--verify_only")


def test_an_ordinary_user_writes(warmfs, mount_rw, writable):
    tree = make_tree(warmfs)
    warmfs.become_ordinary_user()
    user = os.geteuid() or NOBODY
    if isinstance(writable, Directory):
        os.chown(writable.root, user, -1)
    mount = mount_rw(writable)
    script = ('cd "$1" && cp -r "$0" new && mv new copy && diff -r "$0" copy && '
              '(umask 222 && echo 1 > fixed) && ! (echo 2 > fixed) && '
              'chmod u+w fixed && echo 3 >> fixed && stat -c "%u %a" fixed')
    assert warmfs.execute("sh", "-c", script, tree, mount.path).stdout == f"{user} 644\n"
    mount.unmount()
    assert writable.tree() == below("copy", tree_of(tree)) | {"fixed": b"1\n3\n"}
