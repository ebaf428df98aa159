"""GPUs that two ranks would share, and drivers that do not fit."""

import os
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group
from ringdoctor.nccl import devices, environment
from ringdoctor.nccl.version import parse
from ringdoctor.rules.context import Result, RuleContext, rule


@rule
def nodes_taken_for_one(context: RuleContext) -> Iterator[Result]:
    """Report nodes that NCCL would take for one host."""
    clashes = devices.mistaken_for_one(context.snapshot)
    nodes = [node for clash in clashes for node in clash]
    if not nodes:
        return
    facts = context.facts
    twice = devices.listed_twice(context.snapshot, clashes)

    def identity(node: str) -> str:
        override = environment.effective(facts[node]).get("NCCL_HOSTID")
        own = f"host name {facts[node].hostname}\tboot id {facts[node].boot_id or 'unreadable'}"
        return own if override is None else f"NCCL_HOSTID={override}"

    finding = Finding(
        id="gpu.duplicate",
        severity="error" if any(devices.visible(facts[node]) for node in nodes) else "warning",
        nodes=nodes,
        summary=(
            "These names lead to one machine and the same GPUs."
            if twice
            else "NCCL takes these nodes for one."
        )
        + ' It will stop with "Duplicate GPU detected", or try to reach a peer through shared memory.',
        evidence=[Evidence(identity(node), node) for node in nodes],
        fix=advice.gpu.MACHINE_ONCE if twice else "",
    )
    yield context.with_fix(finding, "host-identity")


@rule
def gpu_listed_twice(context: RuleContext) -> Iterator[Result]:
    """Report a CUDA_VISIBLE_DEVICES that names one GPU twice."""
    repeated = {n: f for n, f in context.facts.items() if len(devices.listed(f)) > len(devices.visible(f))}
    if repeated:
        yield Finding(
            id="gpu.duplicate",
            severity="error",
            nodes=list(repeated),
            summary="CUDA_VISIBLE_DEVICES names one GPU twice. Every rank needs a GPU of its own.",
            evidence=[
                Evidence(f"CUDA_VISIBLE_DEVICES={f.env['CUDA_VISIBLE_DEVICES']}", n)
                for n, f in repeated.items()
            ],
            fix=advice.gpu.GPU_ONCE,
        )


@rule
def driver_half_upgraded(context: RuleContext) -> Iterator[Result]:
    """Report a driver whose libraries and kernel module differ, and note GPUs that could not be read."""
    stale = {
        node: f.gpus for node, f in context.facts.items() if f.gpus and f.gpus.fault == "version-mismatch"
    }
    if stale:
        yield Finding(
            id="gpu.driver-mismatch",
            severity="error",
            nodes=list(stale),
            summary="The NVIDIA libraries and the loaded kernel module are of different versions, as "
            "after an "
            "upgrade without a reboot. NCCL cannot start.",
            evidence=[
                Evidence(f"module {gpus.kernel_module or 'unknown'}\tlibrary {gpus.nvml_path}", node)
                for node, gpus in stale.items()
            ],
            fix=advice.gpu.half_upgraded(stale),
        )
    failures = {
        n: f.gpus.error for n, f in context.facts.items() if f.gpus and f.gpus.error and n not in stale
    }
    for error, nodes in group(failures, failures.__getitem__).items():
        yield NotChecked(f"the GPUs on {fold(nodes)}", f"NVML says: {error}")


def _driver_too_old(facts: Facts) -> bool:
    """Minor versions of one major version are compatible, and NVIDIA's compat package bridges major ones."""
    gpus, built_for = facts.gpus, facts.software.cuda
    if not (gpus and gpus.cuda and built_for and gpus.devices):
        return False
    library = os.path.basename(gpus.libcuda_path or "").removeprefix("libcuda.so.")
    bridged = "." in library and library != gpus.driver
    return parse(built_for)[0] > parse(gpus.cuda)[0] and not bridged


@rule
def driver_too_old(context: RuleContext) -> Iterator[Result]:
    """Report a torch that was built for a newer CUDA than the driver supports."""
    old = {node: facts.gpus for node, facts in context.facts.items() if facts.gpus and _driver_too_old(facts)}
    if not old:
        return
    supported = min(parse(gpus.cuda)[0] for gpus in old.values())
    yield Finding(
        id="gpu.driver-mismatch",
        severity="error",
        nodes=list(old),
        summary="torch was built for a newer CUDA than the driver supports, so it will find no GPU.",
        evidence=[
            Evidence(
                f"driver {gpus.driver} supports CUDA {gpus.cuda}\ttorch needs "
                f"{context.facts[node].software.cuda}",
                node,
            )
            for node, gpus in old.items()
        ],
        fix=advice.gpu.old_driver(context.platform(next(iter(old))), supported),
    )


@rule
def partitioned(context: RuleContext) -> Iterator[Result]:
    """Note that MIG instances are not examined."""
    nodes = [node for node, facts in context.facts.items() if devices.uses_mig(facts)]
    if nodes:
        yield NotChecked(f"the GPUs on {fold(nodes)}", "they are MIG instances")
