"""The same causes in the words of other versions, libraries and launchers, each beside a look-alike."""

import pytest

from tests.support.logs.writing import (
    answer,
    begun,
    c10d,
    choice,
    connected,
    explained,
    info,
    raised,
    steps,
    timeout,
    trained,
    warn,
)

TCP = {"adapters": None}
FAILED = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error"
BAD_CALL = warn(1, "Cuda failure 1 'invalid argument'", "include/alloc.h:90")
NO_QUEUE = warn(1, "Call to ibv_create_qp failed")
XID = "NVRM: Xid (PCI:0000:1b:00): 145, RLW_RX {} XC0 i0 Link 03"
REMOTE = warn(1, "NET/IB : Got completion with error 11, opcode 2, len 4096, vendor err 137")
LATE = "XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: {}."
JAX = "/env/jax/_src/distributed.py"
OLD = "NET/Plugin : No plugin found, using internal implementation"
NEW = "NET/Plugin: Could not find: libnccl-net.so."
MPI = "  Message:    connect() to {}:1024 failed"
DIFFER = "NET/IB : Local mergedDev mlx5_0 has a different number of devices=1 as remote mlx5_0+mlx5_1 2"


def last_error(text):
    return [FAILED, "Last error:", text]


def aborted(address):
    text = f"socketStartConnect: Connect to {address}<40100> failed : Software caused connection abort"
    return warn(1, text)


def provider(name):
    return [info(1, f"NET/OFI Selected provider is {name} (found 1 nics)"), *trained(1)]


def asked_for_rdma(*says):
    return choice(1, says=says, **TCP)


def in_group(rank, member, number):
    return timeout(rank, number, size=number).replace(f"[Rank {rank}]", f"[Rank {member}]")


def without_gpudirect(*says):
    return trained(1, gdr=False, says=["DMA-BUF is available on GPU device 0", *says])


PAIRS = {
    "no algorithm, before the message named the function": (
        "env.bad-value",
        [warn(1, "Error : no algorithm/protocol available", "enqueue.cc:422"), FAILED],
        [info(1, "NCCL_ALGO set by environment to Ring"), FAILED],
    ),
    "GPUDirect unused, unless the plugin cannot offer it": (
        "rdma.gdr-off",
        without_gpudirect(),
        without_gpudirect("NET/OFI Need to force simple protocol: GDR not supported"),
    ),
    "nvls by its call stack": (
        "gpu.nvls",
        [BAD_CALL, info(1, "transport/nvls.cc:300 -> 1")],
        [BAD_CALL, info(1, "transport.cc:150 -> 1")],
    ),
    "p2p by its call stack": (
        "gpu.p2p",
        [BAD_CALL, info(1, "transport/p2p.cc:300 -> 1")],
        [BAD_CALL, info(1, "transport/p2p.cc:300 -> 1"), *trained(1)],
    ),
    "shm by its call stack": (
        "host.shm",
        [info(1, "transport/shm.cc:110 -> 2"), FAILED],
        [info(1, "misc/socket.cc:110 -> 2"), FAILED],
    ),
    "nvls without its file": (
        "gpu.nvls",
        last_error("Cuda failure 401 'the operation cannot be performed in the present state'"),
        last_error("Cuda failure 999 'unknown error'"),
    ),
    "a warning that torch repeats": (
        "gpu.p2p",
        last_error("P2P is disabled between NVLINK connected GPUs 0 and 1."),
        [info(1, "P2P is disabled between NVLINK connected GPUs 0 and 1."), FAILED],
    ),
    "no code for the gpu": (
        "gpu.driver-mismatch",
        last_error("Cuda failure 'invalid device function'"),
        [info(1, "Cuda failure 'invalid device function'"), FAILED],
    ),
    "nvlink xid": ("gpu.hardware", [XID.format("Fatal")], [XID.format("Nonfatal")]),
    "jax memory": (
        "gpu.out-of-memory",
        ["XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."],
        ["XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.", *steps()],
    ),
    "too few gpus for the test": (
        "gpu.invalid-ordinal",
        ["Invalid number of GPUs: 8 requested but only 4 were found."],
        ["Number of GPUs: 8 requested"],
    ),
    "jax ranks missing": (
        "rendezvous.missing-ranks",
        raised(0, LATE.format("PjRT_Client_Connect"), JAX),
        raised(0, LATE.format("save_checkpoint"), JAX),
    ),
    "a late heartbeat is no missing rank": (
        "rendezvous.missing-ranks",
        ["torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"],
        ["It has failed to send a keep-alive heartbeat due to an error of type RendezvousTimeoutError."],
    ),
    "a stranger on the port": (
        "rendezvous.port-in-use",
        raised(1, "RuntimeError: Stop_waiting response is expected"),
        raised(1, "RuntimeError: Connection reset by peer"),
    ),
    "windows tries every address": (
        "rendezvous.unreachable",
        [c10d("The client socket has failed to connect to [head]:29500 (system error: 10060 - no answer).")],
        [c10d("The client socket has failed to connect to [head]:29500 (system error: 10049 - not valid).")],
    ),
    "versions by their wording": (
        "nccl.version-mismatch",
        [info(1, OLD), info(2, NEW), FAILED],
        [info(1, OLD), info(1, NEW), info(2, OLD), info(2, NEW), FAILED],
    ),
    "a named peer on another network": (
        "rdma.mixed",
        [warn(1, "socketFinalizeAccept from 10.0.0.2<40100>: wrong type 3 != 4")],
        [warn(1, "socketFinalizeAccept from 10.0.0.2<40100>: wrong type 2 != 1")],
    ),
    "merged adapters differ": ("rdma.mixed", [warn(1, DIFFER)], [warn(1, DIFFER), *trained(1)]),
    "the far end of a protection error": ("rdma.gdr-off", [*connected(1), REMOTE], [*trained(1), REMOTE]),
    "a verbs call in another library's words": (
        "rdma.gdr-off",
        ["ibv_reg_mr_iova2 failed with error Bad address"],
        ["ibv_reg_mr_iova2 failed with error Cannot allocate memory"],
    ),
    "efa without its plugin": (
        "plugin.failed",
        [*begun(1, adapters="[0]rdmap16s27:1/RoCE"), NO_QUEUE],
        [*begun(1), NO_QUEUE],
    ),
    "plugin over tcp": ("plugin.failed", provider("tcp;ofi_rxm"), provider("efa")),
    "rdma was asked for": (
        "rdma.no-device",
        asked_for_rdma("NCCL_IB_DISABLE set by environment to 0."),
        asked_for_rdma(),
    ),
    "a server's port name": (
        "rdma.no-device",
        choice(1, first="enp1s0f0np0:10.0.0.1", **TCP),
        choice(1, first="enp1s0f0:10.0.0.1", **TCP),
    ),
    "switched off before any choice": (
        "rdma.disabled",
        [
            info(1, "Bootstrap: Using ib-bond0:10.0.0.1<0>"),
            info(1, "NCCL_IB_DISABLE set by environment to 1."),
        ],
        [info(1, "Bootstrap: Using eth0:10.0.0.1<0>"), info(1, "NCCL_IB_DISABLE set by environment to 1.")],
    ),
    "a masked connection error": (
        "socket.wrong-interface",
        [*begun(1), aborted("192.168.7.2")],
        [*begun(1), aborted("10.0.0.2")],
    ),
    "one address on two hosts": (
        "socket.wrong-interface",
        [*begun(1), *begun(2, first="eth0:10.0.0.1"), aborted("10.0.0.1")],
        [*trained(1), *trained(2, first="eth0:10.0.0.1")],
    ),
    "open mpi's help text": ("socket.wrong-interface", [MPI.format("172.17.0.1")], [MPI.format("10.0.0.2")]),
    "open mpi calls itself": (
        "socket.wrong-interface",
        ["[btl_tcp_endpoint.c:626] received unexpected process identifier [[7,1],2]"],
        ["[btl_tcp_endpoint.c:626] received unexpected process identifier [[7,1],2]", *trained(1)],
    ),
    "open mpi cannot call back": (
        "socket.blocked",
        [
            "A process or daemon was unable to complete a TCP connection",
            "unable to reliably start one or more daemons",
        ],
        ["ORTE was unable to reliably start one or more daemons."],
    ),
    "horovod's interfaces": (
        "socket.wrong-interface",
        ["Exception: Unable to find a set of common task-to-task communication interfaces: []"],
        ["Found a set of common task-to-task communication interfaces: eth0"],
    ),
    "groups count apart": (
        "job.collective-mismatch",
        [in_group(0, 0, 57), in_group(1, 1, 216)],
        [in_group(4, 1, 57), in_group(5, 1, 216)],
    ),
    "accelerate compares shapes": (
        "job.collective-mismatch",
        raised(0, "DistributedOperationException: Cannot apply desired operation due to shape mismatches."),
        raised(0, "RuntimeError: shape mismatch: value tensor cannot be broadcast"),
    ),
    "gloo's errors are not the rank's own": (
        "job.rank-failed",
        raised(0, "RuntimeError: [data/loader.cc:10] bad record"),
        raised(0, "RuntimeError: [third_party/gloo/gloo/transport/tcp/pair.cc:10] Unexpected opcode"),
    ),
    "nccl's errors are not the rank's own": (
        "job.rank-failed",
        raised(0, "HorovodInternalError: bad record"),
        raised(0, "HorovodInternalError: ncclAllReduce failed: invalid argument"),
    ),
    "the program never ran": (
        "job.rank-failed",
        ["train.py: error: unrecognized arguments: --local-rank=0", "ChildFailedError", "exitcode : 2"],
        ["train.py: warning: unrecognized arguments: --local-rank=0", *trained(1)],
    ),
}


@pytest.mark.parametrize(("cause", "fault", "twin"), PAIRS.values(), ids=PAIRS)
def test_the_fault_is_named_and_its_look_alike_is_not(cause, fault, twin, tmp_path):
    report = explained(tmp_path, fault)
    assert answer(report) == cause
    assert report.findings[0].evidence
    assert answer(explained(tmp_path, twin)) != cause


@pytest.mark.parametrize(
    "prefix",
    ["Fri Mar  1 10:20:30 2026[1,3]<stderr>:", "0a1b2c3d [rank=3] || ", "[+  12.500] ", "stderr: ", "│ "],
)
def test_an_error_behind_other_prefixes(prefix, tmp_path):
    finding = explained(tmp_path, [*connected(1), f"{prefix}KeyError: 'labels'"]).findings[0]
    assert finding.evidence[0].text == "KeyError: 'labels'"


def test_an_echo_behind_an_unknown_prefix_is_still_one(tmp_path):
    lines = [f"<job 7> (a) {line}" for line in raised(1, "RuntimeError: Connection reset by peer")]
    assert answer(explained(tmp_path, lines)) == "unknown"


def wrapped(lines, width):
    return [line[at : at + width] for line in lines for at in range(0, len(line), width)]


@pytest.mark.parametrize("width", [80, 100, 120, 160])
def test_lines_that_a_terminal_broke(width, tmp_path):
    lines = wrapped([timeout(0), timeout(1, operation="BROADCAST")], width)
    finding = explained(tmp_path, lines).findings[0]
    assert finding.id == "job.collective-mismatch"
    assert {quote.line for quote in finding.evidence} == {1, len(lines) // 2 + 1}


def test_a_whole_line_is_not_joined_to_the_next(tmp_path):
    finding = explained(tmp_path, [*connected(1), "x" * 200, "KeyError: 'labels'"]).findings[0]
    assert (finding.evidence[0].text, finding.evidence[0].line) == (
        "KeyError: 'labels'",
        len(connected(1)) + 2,
    )


def test_ethernet_nodes_that_stop_before_init_are_not_told_to_get_rdma(tmp_path):
    assert answer(explained(tmp_path, choice(1, **TCP), choice(2, **TCP))) == "unknown"


@pytest.mark.parametrize("name", ["my pc", " 10.0.0.1", "[fd00::1]"])
def test_a_name_that_cannot_be_resolved_may_hold_anything(name, tmp_path):
    line = c10d(
        f"The IPv6 network addresses of ({name}, 29500) cannot be retrieved (gai error: -2 - unknown)."
    )
    assert answer(explained(tmp_path, [line])) == "rendezvous.unresolvable"
