"""Jobs that resume from their own checkpoint, and the history of their runs."""

import json

# A file `fault.NODE` holds what that node does at step 5: `kill` once, or `hang` always. While a file `hold`
# exists, the first attempt stays at step 5 and keeps sending.
RESUMING_DDP = """
import hashlib, os, pathlib, signal, socket, sys, time, torch, torch.distributed as dist
device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
rank, fault = dist.get_rank(), pathlib.Path(f"fault.{socket.gethostname()}")
torch.manual_seed(0)
model, first = torch.nn.Linear(8, 1).to(device), 0
if os.path.exists("checkpoint"):
    weights, first = torch.load("checkpoint")
    model.load_state_dict(weights)
ddp = torch.nn.parallel.DistributedDataParallel(model)
for step in range(first, 10):
    print("step", step, flush=True)
    if step == 5 and fault.exists():
        if fault.read_text() == "hang":
            time.sleep(3600)
        fault.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while step == 5 and os.path.exists("hold") and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        dist.all_reduce(torch.ones(4, device=device))
        time.sleep(0.1)
    batch = torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + rank)).to(device)
    ddp(batch).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad
            parameter.grad = None
    if rank == 0 and step % 2:
        torch.save((model.state_dict(), step + 1), "checkpoint.new")
        os.replace("checkpoint.new", "checkpoint")
values = [parameter.tolist() for parameter in model.parameters()]
print("weights", hashlib.sha256(repr(values).encode()).hexdigest(), "by", dist.get_backend(), flush=True)
dist.destroy_process_group()
"""


def history(folder):
    return json.loads((folder / "attempts.json").read_text())


def placements(folder):
    return [attempt["nodes"] for attempt in history(folder)["attempts"]]


def replacements(folder):
    return [(change["node"], change["by"]) for change in history(folder)["replacements"]]
