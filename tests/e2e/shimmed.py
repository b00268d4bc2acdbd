"""Programs under `warmfs run`.

As a program, it answers each line of its input, a Python expression, with the result's repr().
"""

import ast
import os
import subprocess
import sys


def load(name):
    with open(name, "rb", buffering=0) as file:
        return file.read()


class Shimmed:
    """A context manager: a Python under the shim. Calling it evaluates an expression there."""

    def __init__(self, warmfs, folder):
        self.process = subprocess.Popen([warmfs.bin / "warmfs", "run", "--", sys.executable, "-B",
                                         __file__, folder], env=warmfs.env, text=True,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def load(self, name):
        return bytes.fromhex(self(f"load(top + {name!r}).hex()"))

    def mapped(self):
        """The inodes of the arenas that it maps."""
        with open(f"/proc/{self.process.pid}/maps") as maps:
            return {line.split()[4] for line in maps if "arena" in line.split(maxsplit=5)[-1]}


if __name__ == "__main__":
    names = {"os": os, "load": load, "top": sys.argv[1] + "/"}
    for line in sys.stdin:
        print(repr(eval(line, names)), flush=True)
