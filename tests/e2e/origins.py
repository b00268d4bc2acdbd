"""Each kind of under-store, empty at first, behind one interface."""

import itertools
import os
import shutil
import time

_versions = itertools.count()


class Origin:
    """`url` ends with a slash. `flags` and `env` are what a program needs to reach it."""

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


class WebFolder(Directory):
    def __init__(self, server, base_url):
        super().__init__(server.root / f"folder-{next(_versions)}")
        self.root.mkdir()
        self.url = f"{base_url}{self.root.name}/"
        self.downloads = server.downloads
