"""A training loop that does what the file FOLDER/act says. It knows nothing of ringdoctor.

Usage: actor.py FOLDER. Rank 1 is the odd one. The comments in brackets mark the lines that tests look for.
"""

import contextlib
import fcntl
import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

ODD = 1
STEP_SECONDS = 0.05


class Actor:
    def __init__(self, folder):
        self.folder, self.rank = Path(folder), int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.acts = sorted(name for name in vars(Actor) if name.startswith("act_"))
        self.begun = None

    def wanted(self):
        return (self.folder / "act").read_text()

    def begin(self, act):
        if act != self.begun:
            (self.folder / f"acting.{self.rank}").write_text(f"{act} {os.getpid()} {socket.gethostname()}")
            self.begun = act

    def join(self):
        self.begin("missing")
        while self.rank == ODD and self.wanted() == "missing":
            time.sleep(0.3)  # [missing]
        self.size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
        dist.init_process_group(
            "nccl" if self.device == "cuda" else "gloo", rank=self.rank, world_size=self.size
        )

    def train(self):
        self.values = torch.ones(1 << 14, device=self.device)
        with (self.folder / f"steps.{self.rank}").open("w", buffering=1) as steps:
            while True:
                act = self.agree()
                self.begin(act)
                getattr(self, f"act_{act}")()
                dist.all_reduce(self.values)  # [all-reduce]
                self.values.fill_(1)[0].item()
                print(time.monotonic(), file=steps)

    def agree(self):
        wanted = self.wanted().replace("missing", "even")
        choice = torch.tensor(self.acts.index(f"act_{wanted}"), device=self.device)
        dist.broadcast(choice, 0)
        return self.acts[choice.item()].removeprefix("act_")

    def act_even(self):
        time.sleep(STEP_SECONDS)

    def act_compute(self):
        square = torch.ones(256, 256, device=self.device)
        for _ in range(40):
            square @ square

    def act_slow(self):
        time.sleep(STEP_SECONDS * (4 if self.rank == ODD else 1))  # [slow]

    def act_asleep(self):
        while self.rank == ODD and self.wanted() == "asleep":
            time.sleep(0.3)  # [asleep]

    def act_read(self):
        if self.rank == ODD and self.wanted() == "read":
            with (self.folder / "shard").open("r+b", buffering=0) as shard:
                shard.read(1)  # [read]

    def act_lock(self):
        if self.rank == ODD:
            with (self.folder / "cache.lock").open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)  # [lock]

    def act_loader(self):
        if self.rank == ODD:
            list(torch.utils.data.DataLoader(Samples(self), num_workers=2))  # [loader]

    def act_mismatch(self):
        if self.rank == ODD:
            dist.broadcast(self.values, 0)  # [mismatch]
            self.values[0].item()

    def act_checkpoint(self):
        weights = torch.ones(1 << 22)
        while self.rank == 0 and self.wanted() == "checkpoint":
            torch.save(weights, self.folder / "checkpoint.pt")

    def act_compile(self):
        def slow_compiler(graph, inputs):
            while self.wanted() == "compile":
                sum(range(1_000_000))
            return graph.forward

        if self.rank == ODD and self.wanted() == "compile":
            torch.compile(lambda values: values + 1, backend=slow_compiler)(self.values)

    def act_pipeline(self):
        for _ in range(4):
            if self.rank > 0:
                dist.recv(self.values, self.rank - 1)
            time.sleep(STEP_SECONDS * (1 + self.rank))
            if self.rank < self.size - 1:
                dist.send(self.values, self.rank + 1)

    def act_serve(self):
        if self.rank == 0:
            with socket.create_server(("127.0.0.1", 0)) as server:
                server.settimeout(0.5)
                while self.wanted() == "serve":
                    with contextlib.suppress(TimeoutError):
                        server.accept()
        dist.broadcast(self.values, 0)


class Samples(torch.utils.data.Dataset):
    def __init__(self, actor):
        self.actor = actor

    def __len__(self):
        return 2

    def __getitem__(self, index):
        while index == 0 and self.actor.wanted() == "loader":
            time.sleep(0.3)  # [worker]
        return index


def main(folder):
    actor = Actor(folder)
    actor.join()
    actor.train()


if __name__ == "__main__":
    main(sys.argv[1])
