"""Logs written to order, in the words of NCCL 2.27 and torch 2.9."""

from ringdoctor.api.explain import explain

IB = "[0]mlx5_0:1/IB [1]mlx5_1:1/IB"
ROCE = "[0]mlx5_0:1/RoCE [1]mlx5_1:1/RoCE"


def info(node, text):
    return f"node0{node}:70{node}:80{node} [0] NCCL INFO {text}"


def warn(node, text, source="init.cc:101"):
    return f"node0{node}:70{node}:80{node} [0] {source} NCCL WARN {text}"


def choice(
    node, *, adapters=IB, first=None, spare=None, version="2.27.5", says=(), lacks="NET/IB : No device found."
):
    """A rank's lines up to its choice of network. Without adapters that is TCP."""
    first = first or f"eth0:10.0.0.{node}"
    lines = [f"Bootstrap: Using {first}<0>", "cudaDriverVersion 12080", f"NCCL version {version}+cuda12.8"]
    lines += ["NET/Plugin: Could not find: libnccl-net.so.", *says]
    if adapters:
        lines += [f"NET/IB : Using {adapters} [RO]; OOB {first}<0>", "Using network IB"]
    else:
        listed = f"[0]{first}<0>" + (f" [1]{spare}<0>" if spare else "")
        lines += [*filter(None, [lacks]), f"NET/Socket : Using {listed}", "Using network Socket"]
    return [info(node, line) for line in lines]


def init(node, step, rank=None, ranks=2):
    rank = node - 1 if rank is None else rank
    place = f"rank {rank} nranks {ranks} cudaDev 0 nvmlDev 0 busId 1b000 commId 0x5eed"
    return info(node, f"ncclCommInitRankConfig comm 0x55aa {place} - Init {step}")


def begun(node, **options):
    return [*choice(node, **options), init(node, "START")]


def started(node, *, gdr=True, device=0, nodes=2, **options):
    """A rank's lines up to the first collective."""
    via = f"NET/IB/{device}" + "/GDRDMA" * gdr if options.get("adapters", IB) else f"NET/Socket/{device}"
    channel = f"[send] via {via}" if nodes > 1 else "via P2P/CUMEM"
    return [
        *begun(node, **options),
        info(node, f"comm 0x55aa rank {node - 1} nRanks 2 nNodes {nodes} localRanks 1 localRank 0 MNNVL 0"),
        init(node, "COMPLETE"),
        info(node, f"Channel 00/0 : {node - 1}[0] -> {2 - node}[0] {channel}"),
    ]


def connected(node, **options):
    return [*started(node, **options), info(node, "Connected all rings, use ring PXN 0 GDR 0")]


def steps(count=3, rate=7000):
    return [f"step: {n}  loss: {9 / n:.4f}  memory: 40.1GiB  tps: {rate:,}" for n in range(1, count + 1)]


def trained(node, **options):
    return connected(node, **options) + steps()


def raised(rank, error, frame="/srv/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{frame}", line 12, in main', error]
    return [f"[rank{rank}]: {line}" for line in lines]


def timeout(rank, number=41, operation="ALLREDUCE", size=1024):
    work = f"SeqNum={number}, OpType={operation}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000"
    return (
        f"[rank{rank}]:[E301 10:20:30.123 ProcessGroupNCCL.cpp:685] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL({work}) ran for 600010 milliseconds before timing out."
    )


def status(rank, enqueued, completed, group=0):
    return (
        f"[rank{rank}]:[E301 10:20:31.000 ProcessGroupNCCL.cpp:2252] [PG ID {group} PG GUID {group} Rank "
        f"{rank}] "
        f"PG status: last enqueued work: {enqueued}, last completed work: {completed}"
    )


def closed(node):
    return warn(node, "socketProgress: Connection closed by remote peer 10.0.0.9<40100>", "misc/socket.cc:72")


def exited(code):
    return (
        f"E0301 10:20:40.000 700 api.py:882] failed (exitcode: {code}) local_rank: 0 (pid: 701) of binary: "
        "python"
    )


def c10d(text, level="W"):
    return f"[{level}301 10:20:30.000 socket.cpp:767] [c10d] {text}"


def both(write, **options):
    return [write(1, **options), write(2, **options)]


def second(*lines, first=()):
    """The second node ends with these lines, and the first with an echo."""
    return [[*connected(1), *first, closed(1)], [*connected(2), *lines]]


def outlived(*lines):
    return [trained(1), [*lines, *trained(2)]]


def verbs(call, why):
    return warn(2, f"Call to {call} failed with {why}", "misc/ibvwrap.cc:302")


def connect(node, address, why):
    return warn(
        node, f"socketPollConnect: connect to {address}<40100> returned {why}, exceeded error retry count"
    )


def completion(number, name):
    text = f"with status=IBV_WC_{name}({number}) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_0"
    return warn(2, f"NET/IB: Got completion from peer 10.0.0.1<40100> {text}", "transport/net_ib.cc:2453")


def table(peak, verdict="0 OK"):
    row = f"  1073741824  268435456  float  sum  -1  9000.5  {peak}  {peak}  0  9000.1  {peak}  {peak}  0"
    return [row, f"# Out of bounds values : {verdict}", "# Avg bus bandwidth    : 1.5"]


def diagnostic(speed):
    text = f"net bw: send rank 1 (node02): {speed} Gbit/s, >30% off median 200.0 Gbit/s in comm 0x5eed"
    return f"node01:701 NCCL DIAG [INFO] {text}"


def explained(folder, *files, **options):
    """The report on these lists of lines, one file each."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.log" for number in range(len(files))]
    for path, lines in zip(paths, files, strict=True):
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return explain(paths, **options)


def answer(report):
    """The first error or warning, or else the verdict."""
    return next((finding.id for finding in report.findings if finding.severity != "note"), report.verdict)


LAUNCHED = "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default"
ENDED = "{'train_runtime': 9.5}"
CRASH = [*raised(1, "KeyError: 'labels'"), exited(1)]


def losses(count=5):
    return [f"epoch 1 batch {number} loss {9 / number:.4f}" for number in range(1, count + 1)]
