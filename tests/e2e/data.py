"""Test data, and ways to compare a mount with it."""

import ctypes
import hashlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB
from servers import wait_until

_libc = ctypes.CDLL(None)
_crypto = ctypes.CDLL("libcrypto.so.3")
_crypto.EVP_CIPHER_CTX_new.restype = _crypto.EVP_aes_128_ctr.restype = ctypes.c_void_p


def pattern(seed, size, first_mib=0):
    """Repeatable pseudo-random bytes. They are AES's key stream, since Python's own are slow."""
    key = hashlib.sha256(repr(seed).encode()).digest()
    counter = (first_mib * MIB // 16).to_bytes(16, "big")
    cipher = ctypes.c_void_p(_crypto.EVP_aes_128_ctr())
    context = ctypes.c_void_p(_crypto.EVP_CIPHER_CTX_new())
    data, made = ctypes.create_string_buffer(size), ctypes.c_int()
    _crypto.EVP_EncryptInit_ex(context, cipher, None, key, counter)
    _crypto.EVP_EncryptUpdate(context, data, ctypes.byref(made), data, size)
    _crypto.EVP_CIPHER_CTX_free(context)
    assert made.value == size
    return data.raw


def write_pattern(path, seed, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        for offset in range(0, size, MIB):
            file.write(pattern(seed, min(MIB, size - offset), offset // MIB))


def scramble(path):
    with open(path, "r+b") as file:
        file.write(pattern("noise", path.stat().st_size))


def fill(origin, files):
    for name, data in files.items():
        origin.put(name, data)
    return files


def file_paths(folder):
    def fail(error):
        raise error

    return (os.path.join(parent, name)
            for parent, _, names in os.walk(folder, onerror=fail) for name in names)


def file_sizes(folder):
    """The size of every file below `folder`, by its name from there."""
    return {path[len(str(folder)) + 1:]: os.stat(path).st_size for path in file_paths(folder)}


def in_parallel(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def read_all(mount, files):
    return dict(zip(files, in_parallel(lambda name: (mount / name).read_bytes(), files)))


def contents(mount):
    return {str(path.relative_to(mount.path)): path.read_bytes()
            for path in mount.path.rglob("*") if path.is_file()}


def assert_same_file(actual, expected):
    with open(actual, "rb", buffering=0) as got, open(expected, "rb", buffering=0) as wanted:
        while piece := wanted.read(MIB):
            if got.read(len(piece)) != piece:
                raise AssertionError(f"{actual} differs in the MiB before {wanted.tell()}")
        assert got.read(1) == b""


def assert_same_tree(actual, expected):
    """Compares names, sizes and every byte. Returns how many bytes that was."""
    sizes = file_sizes(expected)
    assert file_sizes(actual) == sizes
    in_parallel(lambda name: assert_same_file(f"{actual}/{name}", f"{expected}/{name}"), sizes)
    return sum(sizes.values())


def drop_page_cache(folder):
    """That is advice. Now and then a page stays, which the kernel is holding for the moment."""
    for path in file_paths(folder):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def has_pages(path):
    size = os.path.getsize(path)
    if size == 0:
        return False
    pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        assert _libc.mincore(start, ctypes.c_size_t(size), pages) == 0
    return any(page & 1 for page in pages.raw)


def empty_page_cache(folder):
    """Of files that nobody is reading, so that a test can count every byte that is read again."""
    wait_until(lambda: drop_page_cache(folder) or not any(map(has_pages, file_paths(folder))),
               "the kernel to drop its pages")


def errno_of(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno
