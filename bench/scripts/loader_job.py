"""loader_job.py files|library FOLDER WORKERS: a job for bench/run-ratio.

For each line of its input it runs one shuffled epoch of a DataLoader, which forks its workers
anew, and prints how that went. A sample is a file's size and its last bytes, so that reading counts
and not decoding.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

BATCH = 256
EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def decode(path: str, data: bytes | memoryview) -> int:
    return len(data) + int.from_bytes(data[-4:], "little")


class OpenedFiles:
    """What a program that knows nothing of warmfs does."""

    def __init__(self, folder: str) -> None:
        self._paths = sorted(map(str, Path(folder).glob("*/*")))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> int:
        with open(self._paths[index], "rb") as file:
            return decode(self._paths[index], file.read())


def main(kind: str, folder: str, workers: str) -> None:
    sys.path.append(str(EXAMPLES))
    flags = ["--origin-fallback=off"]  # or the origin could serve it, and no counter would tell
    dataset = (import_module("dataset").Files(folder, decode, flags) if kind == "library"
               else OpenedFiles(folder))
    loader = import_module("torch.utils.data").DataLoader(  # so that mypy needs no PyTorch
        dataset, BATCH, shuffle=True, num_workers=int(workers), multiprocessing_context="fork")
    for _ in sys.stdin:
        start = time.monotonic()
        checksum = sum(int(batch.sum()) for batch in loader)
        print(json.dumps({"samples_per_s": len(dataset) / (time.monotonic() - start),
                          "checksum": checksum}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
