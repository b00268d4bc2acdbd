"""Trains a small model on several nodes, in place of your own job. It knows nothing of warmfs.

    torchrun ... train.py FOLDER

A sample is the first bytes of a file in FOLDER/CLASS/. It uses GPUs if there are any.
"""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from torch.utils.data.distributed import DistributedSampler

FEATURES = 784
EPOCHS = 3


class Files(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path) -> None:
        self.classes = sorted(folder.iterdir())
        self.files = [(path, label) for label, parent in enumerate(self.classes)
                      for path in sorted(parent.iterdir())]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.files[index]
        data = bytearray(path.read_bytes()[:FEATURES].ljust(FEATURES, b"\0"))
        return torch.frombuffer(data, dtype=torch.uint8) / 255, label


def main(folder: Path) -> None:
    has_gpu = torch.cuda.is_available()
    device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu"
    distributed.init_process_group("nccl" if has_gpu else "gloo")
    files = Files(folder)
    sampler: DistributedSampler[int] = DistributedSampler(files)
    loader = DataLoader(files, batch_size=32, sampler=sampler, num_workers=2)
    model = DistributedDataParallel(nn.Linear(FEATURES, len(files.classes)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        total = 0.0
        for samples, labels in loader:
            loss = nn.functional.cross_entropy(model(samples.to(device)), labels.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item()
        print(f"rank {os.environ['RANK']}, epoch {epoch}: loss {total / len(loader):.3f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
