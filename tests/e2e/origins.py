"""Each kind of under-store, empty at first, behind one interface."""

import itertools
import json
import os
import shutil
import time
from pathlib import PurePosixPath
from subprocess import PIPE, Popen
from xml.etree import ElementTree

from harness import BIN

_versions = itertools.count()


def tree_of(folder):
    """All below `folder`: each file's bytes by its name, and None for each "directory/"."""
    tree = {}
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            below = {"": None} | tree_of(entry.path)
            tree |= {f"{entry.name}/{name}": data for name, data in below.items()}
        else:
            with open(entry.path, "rb") as file:
                tree[entry.name] = file.read()
    return tree


class Origin:
    """`url` ends with a slash. `flags` and `env` are what a program needs to reach it.

    get() and tree() read the store itself. They give None for a file that is not there, and
    what tree_of() would.
    """

    flags = ()
    env = {}

    @property
    def source(self):
        return [self.url, *self.flags]


class Bucket(Origin):
    def __init__(self, minio):
        self._minio, self.name = minio, minio.make_bucket()
        self.url = f"s3://{self.name}/"
        self.flags, self.env = ("--endpoint", minio.endpoint), minio.credentials
        self.downloads = minio.downloads

    def put(self, name, data, age_s=None):
        self._minio.call("PUT", f"{self.name}/{name}", data)

    def delete(self, name):
        self._minio.call("DELETE", f"{self.name}/{name}")

    def upload(self, folder):
        self._minio.upload(self.name, folder)

    def get(self, name):
        try:
            return self._minio.call("GET", f"{self.name}/{name}")
        except FileNotFoundError:
            return None

    def keys(self):
        keys, query = [], {"list-type": 2}
        while True:
            page = self._ask("", query)
            keys += [key.text for key in page.iterfind("{*}Contents/{*}Key")]
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")
            if not query["continuation-token"]:
                return keys

    def tree(self):
        keys = self.keys()
        folders = {f"{parent}/": None
                   for key in keys for parent in PurePosixPath(key).parents[:-1]}
        return folders | {key: None if key.endswith("/") else self.get(key) for key in keys}

    def uploads(self, name):
        """The ids of the multipart uploads to `name` that are neither complete nor aborted."""
        page = self._ask("", {"uploads": "", "prefix": name})
        return [upload.text for upload in page.iterfind("{*}Upload/{*}UploadId")]

    def uploaded_bytes(self, name):
        """In the parts of those."""
        return sum(int(size.text) for upload in self.uploads(name)
                   for size in self._ask(name, {"uploadId": upload}).iterfind("{*}Part/{*}Size"))

    def credentials_that_cannot_change(self, prefix=""):
        return self._minio.temporary_credentials(
            {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"},
            {"Effect": "Deny", "Action": ["s3:PutObject", "s3:DeleteObject"],
             "Resource": f"arn:aws:s3:::{self.name}/{prefix}*"})

    def _ask(self, name, query):
        return ElementTree.fromstring(self._minio.call("GET", f"{self.name}/{name}", query=query))


class Directory(Origin):
    def __init__(self, root):
        self.root, self.url = root, f"{root}/"

    def put(self, name, data, age_s=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_bytes(data)
        # nginx tells versions apart by their size and their time in whole seconds.
        age_s = 86400 - next(_versions) if age_s is None else age_s
        os.utime(draft, (time.time() - age_s,) * 2)
        draft.rename(path)

    def delete(self, name):
        (self.root / name).unlink()

    def upload(self, folder):
        shutil.copytree(folder, self.root, copy_function=os.link, dirs_exist_ok=True)

    def get(self, name):
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def tree(self):
        return tree_of(self.root)


class WebFolder(Directory):
    def __init__(self, server, base_url):
        super().__init__(server.root / f"folder-{next(_versions)}")
        self.root.mkdir()
        self.url = f"{base_url}{self.root.name}/"
        self.downloads = server.downloads


class SimulatedBucket(Origin):
    """fsbench origin, which counts requests by kind."""

    def __init__(self, *args):
        self._process = Popen([BIN / "fsbench", "origin", *args], text=True,
                              stdin=PIPE, stdout=PIPE)
        state = json.loads(self._process.stdout.readline())
        self.url = f"s3://{state['bucket']}/"
        self.flags = ("--endpoint", state["url"], "--no-sign-request")

    def __getitem__(self, counter):
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())[counter]

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0


def small(mount, number):
    """The path of a SimulatedBucket's file."""
    return mount / f"files/{number // 1000:04}/{number:07}.bin"


def write_sources(file, **origins):
    file.write_text("".join(
        f"[{name}]\nurl = {origin.url}\n" + "".join(
            f"{key[2:]} = {value}\n" for key, value in zip(origin.flags[::2], origin.flags[1::2]))
        for name, origin in origins.items()))
