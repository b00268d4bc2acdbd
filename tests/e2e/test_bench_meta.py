"""What fsbench meta does and says. No test here judges a speed."""

import os
import signal

from benching import finish, start
from doctor import Machine
from processes import memory_kib
from servers import wait_until

STEPS = ["create", "stat", "open", "list", "rename", "delete"]


def measure(warmfs, *args):
    report = warmfs.measure("meta", *args)
    return report, {phase["name"]: phase for phase in report["phases"]}


def start_creating(warmfs, folder, files):
    """Returns the process, and a folder of its own that has a file."""
    process = start(warmfs, "meta", folder, f"--files={files}", "--dirs=1")

    def has_begun():
        return any((own / "000/0000000.new").exists() for own in folder.iterdir())

    wait_until(has_begun, "the first file")
    return process, next(folder.glob("*/000"))


def test_six_operations_leave_the_directory_as_it_was(warmfs):
    folder = warmfs.new_folder()
    (folder / "mine").write_text("mine")
    report, phases = measure(warmfs, folder, "--files", 53, "--dirs", 5, "--repeat", 2)
    assert list(phases) == STEPS and not report["read_only"] and report["error"] is None
    assert [phase["operations"] for phase in phases.values()] == [53, 53, 53, 5, 53, 53]
    assert all(phase["files"] == 53 and phase["spread"] for phase in phases.values())
    assert os.listdir(folder) == ["mine"]
    assert "rename" in warmfs.fsbench("meta", folder, "--files", 1).stdout


def test_a_read_only_mount_is_measured_on_what_it_has(warmfs, directory):
    for number in range(30):
        directory.put(f"{number % 3}/deep/{number}", b"x")
    mount = warmfs.mount(directory.url)
    report, phases = measure(warmfs, mount.path)
    assert list(phases) == ["list", "stat", "open"] and report["read_only"]
    assert any("read-only" in note for note in report["notes"])
    assert [(phase["operations"], phase["files"]) for phase in phases.values()] == [
        (7, 36), (30, 30), (30, 30)]
    assert phases["stat"]["fuse_requests"] >= 30
    assert measure(warmfs, mount.path, "--cached")[1]["stat"]["fuse_requests"] < 30
    assert measure(warmfs, mount.path, "--files", 4)[1]["stat"]["operations"] == 4


def test_a_writable_mount_is_left_empty(warmfs, mount_rw, writable):
    mount = mount_rw(writable)
    assert list(measure(warmfs, mount.path, "--files", 6, "--dirs", 2)[1]) == STEPS
    warmfs.run("refresh", mount.path)
    assert os.listdir(mount.path) == []


def test_links_and_pipes_are_passed_over(warmfs):
    folder = warmfs.new_folder()
    (folder / "file").touch()
    (folder / "loop").symlink_to(".")
    os.mkfifo(folder / "pipe")
    phases = measure(warmfs, folder, "--read-only")[1]
    assert (phases["list"]["files"], phases["open"]["operations"]) == (3, 1)


def test_an_interrupt_reports_and_removes_its_folder(warmfs):
    folder = warmfs.new_folder()
    process, _ = start_creating(warmfs, folder, 500000)
    process.send_signal(signal.SIGINT)
    report = finish(process, -signal.SIGINT)
    assert report["interrupted"] and not report["phases"][-1]["complete"]
    assert os.listdir(folder) == []


def test_millions_of_files_need_no_memory_for_their_paths(warmfs):
    def peak_kib(files):
        process, _ = start_creating(warmfs, warmfs.new_folder(), files)
        peak = memory_kib(process.pid, "VmHWM")
        process.send_signal(signal.SIGINT)
        process.communicate()
        return peak

    assert peak_kib(2500000) - peak_kib(500000) < 100000


def test_another_programs_file_in_its_folder_stays(warmfs):
    folder = warmfs.new_folder()
    process, own = start_creating(warmfs, folder, 500000)
    (own / "theirs").touch()
    process.send_signal(signal.SIGINT)
    assert any("Left behind" in note for note in finish(process, -signal.SIGINT)["notes"])
    assert os.listdir(own) == ["theirs"]


def test_nodes_look_at_their_neighbours_files_only_where_they_share_them(warmfs, agents):
    shared = warmfs.new_folder()
    for _ in range(3):
        agents.add(shared)
    report = agents.run("meta", shared, "--files=20", "--dirs=2", "--neighbour")
    assert [phase["operations"] for phase in report["phases"]] == [60, 60, 60, 6, 60, 60]
    agents.add(warmfs.new_folder())
    assert agents.run("meta", ".", "--files=20")["phases"][1]["operations"] == 80
    report = agents.run("meta", ".", "--files=20", "--neighbour", status=1)
    assert report["phases"][1]["errors"] == 40 and "cannot stat" in report["error"]
    assert os.listdir(shared) == []


def test_bad_input(warmfs):
    for args, status, words in [([], 2, "one DIR"), ([".", "--dirs", 1001], 2, "--dirs"),
                                (["missing"], 1, "missing: No such file")]:
        assert words in warmfs.refused("meta", *args, status=status, program="fsbench")


def test_rdma_in_software_is_labelled_and_a_card_is_not(warmfs):
    machine, folder = Machine(warmfs.new_folder()), warmfs.new_folder()

    def text():
        return warmfs.fsbench("meta", folder, "--files", 1, env=machine.env).stdout

    assert "Soft-RoCE" not in text()
    machine.show(Machine.DEVICE, {"parent": "wfs0"})
    assert "mlx5_0 is Soft-RoCE" in text()
