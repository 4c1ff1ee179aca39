"""Fits a line with DDP on CPUs. On SIGTERM all ranks end their step, and rank 0 saves a checkpoint."""

import argparse
import os
import signal
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

FEATURES = 16
BATCH = 32
LOG_EVERY = 100
SAVE_EVERY = 5000


class Batches(Dataset):
    """Each follows from its number, so a run that resumes sees the same data as any other."""

    def __getitem__(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(number))
        return inputs, inputs.sum(dim=1, keepdim=True)


def leave_process_group(_worker: int) -> None:
    """torchrun sends SIGTERM to a rank's whole process group, and a loader's worker would die of it."""
    os.setpgrp()


def is_true_anywhere(flag: bool) -> bool:
    """Ranks get their signals at different moments, and must all stop after the same step."""
    votes = torch.tensor(int(flag))
    dist.all_reduce(votes, dist.ReduceOp.MAX)
    return bool(votes)


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def save(path: Path, step: int, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if dist.get_rank() == 0:
        draft = path.with_suffix(".new")
        torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, draft)
        draft.replace(path)
    say(f"saved step {step}")


def train(steps: int, checkpoint: Path) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
        say(f"resumed from step {step}")

    rank, size = dist.get_rank(), dist.get_world_size()
    numbers = range(step * size + rank, steps * size, size)
    loader = DataLoader(
        Batches(), batch_size=None, sampler=numbers, num_workers=1, worker_init_fn=leave_process_group
    )
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    for inputs, targets in loader:
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % LOG_EVERY == 0:
            say(f"step {step} loss {loss.item():.4f}")
        if is_true_anywhere(told_to_stop.is_set()):
            save(checkpoint, step, model, optimizer)
            return
        if step % SAVE_EVERY == 0 or step == steps:
            save(checkpoint, step, model, optimizer)
    say(f"finished at step {step}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--directory", type=Path, required=True)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments.steps, arguments.directory / "checkpoint.pt")
    dist.destroy_process_group()
