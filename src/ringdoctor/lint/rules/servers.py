"""vLLM and SGLang on several GPUs and nodes."""

import math
import re
from collections.abc import Iterator

from ringdoctor.launchers.commands import SERVERS
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.endpoint import LOOPBACK, master_advice
from ringdoctor.lint.rules.shape import visible_gpus
from ringdoctor.lint.text.placed import Text
from ringdoctor.model.names import count
from ringdoctor.rules.env.problem import Problem

_TENSOR, _PIPELINE = ("tensor_parallel_size", "tp_size"), ("pipeline_parallel_size", "pp_size")


def _servers(file: LaunchFile) -> list[Invocation]:
    return [command for command in file.facts.observed(Invocation) if command.tool in SERVERS]


def _address(server: Invocation) -> Text:
    return server.value("master_addr", "dist_init_addr")


def _shows_all(server: Invocation) -> bool:
    return not server.has_hidden_options and not server.get("config")


@rule(Subject.ENDPOINT)
def server_nodes(file: LaunchFile) -> Iterator[Remark]:
    """Report a server's node that has no rank in range, cannot find the first node, or serves by itself."""
    servers = _servers(file)
    for server in servers:
        nodes, rank, address = server.count("nnodes"), server.count("node_rank"), _address(server)
        if not nodes or nodes.value < 2:
            continue
        if rank and rank.value >= nodes.value:
            summary = f"Node rank {rank.value} is out of range: the last node is number {nodes.value - 1}."
            yield Remark(Problem("launch.shape", "error", summary, "Count the nodes from 0."), rank.at)
        elif (
            rank
            and rank.value
            and server.tool == "vllm"
            and _shows_all(server)
            and not server.get("headless")
        ):
            summary = "Without --headless this node starts an engine of its own, and never joins node 0's."
            yield Remark(
                Problem("launch.shape", "warning", summary, "Add --headless."), rank.at, (server.at,)
            )
        is_lost = LOOPBACK.fullmatch(address.s) if address.s else _shows_all(server)
        by_ray = server.value("distributed_executor_backend").s == "ray" or server.get("use_ray")
        if is_lost and len(servers) == 1 and not by_ray and not (rank and rank.value == 0):
            option = "--master-addr" if server.tool == "vllm" else "--dist-init-addr"
            summary = f"Without node 0's address in {option}, each node waits for the others on loopback."
            problem = Problem("launch.endpoint", "warning", summary, master_advice())
            yield Remark(problem, address.start or server.at, (nodes.at,))


@rule(Subject.PER_NODE_COMMANDS)
def servers_disagree(file: LaunchFile) -> Iterator[Remark]:
    """Report one command for each node, where the commands share a rank or name different first nodes."""
    servers = [server for server in _servers(file) if server.count("node_rank")]
    models = {
        server.value("model_path", "model").s + server.value("disaggregation_mode").s for server in servers
    }
    sizes = {server.value("nnodes").number for server in servers}
    if len(servers) < 2 or sizes != {len(servers)} or len(models) > 1 or len({s.at for s in servers}) < 2:
        return
    first, *others = servers
    for server in others:
        ours, theirs, rank = _address(first), _address(server), server.value("node_rank")
        if rank.s == first.value("node_rank").s:
            if all(one.context.background and not one.context.conditional for one in servers):
                summary = f"Two servers have node rank {rank.s}, so they never make up one job."
                problem = Problem("launch.shape", "warning", summary, "Give each node its own rank, from 0.")
                yield Remark(problem, rank.start, (first.at,))
        elif ours.literal and theirs.literal and ours.s != theirs.s and not LOOPBACK.fullmatch(ours.s):
            summary = "The nodes name different addresses for node 0, so each waits at its own."
            problem = Problem("launch.endpoint", "warning", summary, "Give every node the address of node 0.")
            yield Remark(problem, theirs.start, (ours.start,))


@rule(Subject.SHAPE)
def server_gpus(file: LaunchFile) -> Iterator[Remark]:
    """Report a server whose ranks do not fit the GPUs of its nodes."""
    for server in _servers(file):
        sizes = [server.value(*names) for names in (_TENSOR, _PIPELINE) if server.get(*names)]
        nodes = server.value("nnodes").number if server.get("nnodes") else 1
        if not sizes or not nodes or not _shows_all(server) or any(size.number is None for size in sizes):
            continue
        ranks, job = math.prod(size.number or 1 for size in sizes), server.context.allocation
        gpus = visible_gpus(server.environment) or (job.gpus_per_node if job else None)
        # vLLM reaches the other nodes of a Ray cluster by itself.
        on_several = job is not None and job.nodes is not None and job.nodes.value > 1
        by_ray = not server.get("nnodes") and (on_several or re.search(r"(?i)\bray", file.source.content))
        if gpus and not by_ray and ranks > gpus.value * nodes:
            summary = f"{server.tool} starts {ranks} ranks, but it has {count(gpus.value * nodes, 'GPU')}."
            fix = "Make the tensor-parallel size times the pipeline-parallel size fit the GPUs."
            yield Remark(Problem("launch.shape", "warning", summary, fix), sizes[0].start, (gpus.at,))
