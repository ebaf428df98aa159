"""GPUs that are sick, absent, cut off from their NVSwitch, or hindered in reaching each other."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import count, listing
from ringdoctor.nccl import devices, environment, filters
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows, setting

_NOT_READY = 802  # CUDA_ERROR_SYSTEM_NOT_READY
_NO_GPUS_WANTED = ("", "-1", "none", "void", "nodevfiles")


def _broken(facts: Facts) -> list[Gpu]:
    return [gpu for gpu in facts.gpus.devices if gpu.fault == "broken"] if facts.gpus else []


def _most_links(context: RuleContext) -> dict[str | None, int]:
    """By kind of GPU, on any node."""
    most: dict[str | None, int] = {}
    for facts in context.facts.values():
        for gpu in devices.visible(facts):
            most[gpu.name] = max(most.get(gpu.name, 0), gpu.nvlinks or 0)
    return most


def _ailments(facts: Facts, most_links: dict[str | None, int]) -> list[str]:
    found = [f"GPU {gpu.index}: {gpu.error}" for gpu in _broken(facts)]
    gpus = devices.visible(facts)
    for gpu in gpus:
        if gpu.ecc_errors:
            found.append(f"GPU {gpu.index}: {count(gpu.ecc_errors, 'uncorrected memory error')}")
        if gpu.repair:
            state = "waits for a reset" if gpu.repair == "pending" else "has failed"
            found.append(f"GPU {gpu.index}: the repair of its memory {state}")
        # A card without a bridge has no links at all, and a job's only GPU needs none.
        most = most_links[gpu.name] if len(gpus) > 1 else 0
        if gpu.nvlinks is not None and gpu.nvlinks < most and (gpu.nvlinks or gpu.fabric == "ready"):
            found.append(f"GPU {gpu.index}: {gpu.nvlinks} of {most} NVLinks are up")
    return found


@rule
def hardware(context: RuleContext) -> Iterator[Result]:
    """Report GPUs that the driver has lost, or that show memory errors or dead NVLinks."""
    most_links = _most_links(context)
    sick = {node: found for node, facts in context.facts.items() if (found := _ailments(facts, most_links))}
    lost = dict.fromkeys(
        node for node in sick if _broken(context.facts[node]) and _misses_a_gpu(context, node)
    )
    for fatal, nodes in ((True, list(lost)), (False, [node for node in sick if node not in lost])):
        if nodes:
            yield Finding(
                id="gpu.hardware",
                severity="error" if fatal else "warning",
                nodes=nodes,
                summary="The driver cannot reach a GPU. A rank that needs it will fail."
                if fatal
                else "GPUs report hardware faults. A job on them can crash, or run slowly.",
                evidence=rows(nodes, lambda node: listing(sick[node])),
                fix=advice.gpu.hardware(context.platform(nodes[0]), nodes),
            )


def _misses_a_gpu(context: RuleContext, node: str) -> bool:
    facts = context.facts[node]
    return "CUDA_VISIBLE_DEVICES" not in facts.env or _unmatched(facts) is not None


def _unmatched(facts: Facts) -> str | None:
    """The entry of CUDA_VISIBLE_DEVICES at which CUDA stops reading."""
    entries = facts.env.get("CUDA_VISIBLE_DEVICES", "").split(",")[len(devices.listed(facts)) :]
    entry = entries[0].strip() if entries else ""
    return None if entry.lower() in _NO_GPUS_WANTED or entry.startswith("MIG-") else entry


@rule
def invalid_ordinal(context: RuleContext) -> Iterator[Result]:
    """Report nodes that show fewer GPUs than they get ranks, or than CUDA_VISIBLE_DEVICES names."""
    request = context.snapshot.request
    seen = {
        node: len(devices.visible(facts))
        for node, facts in context.facts.items()
        if facts.gpus and facts.gpus.devices and not _broken(facts)
    }
    misnamed = [node for node in seen if _unmatched(context.facts[node])]
    ranks = {node: request.placed.get(node) or request.ranks_per_node or 0 for node in seen}
    # A running rank that sees one GPU may have been confined to it, and each of the others to its own.
    crowded = [node for node, gpus in seen.items() if (1 if request.placed else 0) < gpus < ranks[node]]
    nodes = crowded or misnamed
    if not nodes:
        return

    def describe(node: str) -> str:
        facts = context.facts[node]
        present = len(facts.gpus.devices) if facts.gpus else 0
        return (
            f"sees {seen[node]} of {count(present, 'GPU')}\t{setting(facts, 'CUDA_VISIBLE_DEVICES')}".rstrip()
        )

    yield Finding(
        id="gpu.invalid-ordinal",
        severity="error" if crowded or not all(seen[node] for node in nodes) else "warning",
        nodes=nodes,
        summary=(
            f"The job starts {max(ranks[node] for node in crowded)} ranks on nodes that show it fewer GPUs."
            if crowded
            else "CUDA_VISIBLE_DEVICES names a GPU that is not there, and CUDA ignores the list from "
            "there on."
        )
        + ' A rank without a GPU stops with "invalid device ordinal".',
        evidence=rows(nodes, describe),
        fix=advice.gpu.too_many_ranks(min(seen[node] for node in nodes))
        if crowded
        else advice.gpu.NUMBERED_FROM_0,
    )


def _nccl_ran(context: RuleContext) -> bool:
    return context.attempt is not None and context.attempt.backend == "nccl" and context.attempt.passed


@rule
def fabric_manager(context: RuleContext) -> Iterator[Result]:
    """Report NVSwitches that the fabric manager has not set up, unless NCCL ran anyway."""

    def unregistered(facts: Facts) -> list[Gpu]:
        gpus = devices.visible(facts)
        return [gpu for gpu in gpus if gpu.fabric in ("waiting", "failed")] if len(gpus) > 1 else []

    def stops(facts: Facts) -> bool:
        return facts.gpus is not None and facts.gpus.cuda_status == _NOT_READY

    def describe(node: str) -> str:
        states = listing(f"GPU {gpu.index} is {gpu.fabric}" for gpu in unregistered(context.facts[node]))
        return states or f"cuInit returns {_NOT_READY}"

    nodes = [node for node, facts in context.facts.items() if stops(facts) or unregistered(facts)]
    if nodes and not _nccl_ran(context):
        stopped = any(stops(context.facts[node]) for node in nodes)
        effect = 'CUDA stops with "system not yet initialized"' if stopped else "NVLink and NVLS will fail"
        yield Finding(
            id="gpu.nvls",
            severity="error" if stopped else "warning",
            nodes=nodes,
            summary=f"The fabric manager has not set up the NVSwitches. {effect}.",
            evidence=rows(nodes, describe),
            fix=advice.fix("gpu.nvls"),
        )


def detours(facts: Facts) -> str:
    """What sends traffic between this node's GPUs through the CPU's IOMMU."""
    places = [gpu.pci for gpu in devices.visible(facts) if gpu.pci]
    signs = {
        "ACS redirection is on": any(pci.redirected for pci in places),
        "the IOMMU translates the GPUs' addresses": any(pci.translated for pci in places),
    }
    return listing(sign for sign, present in signs.items() if present)


@rule
def peer_access(context: RuleContext) -> Iterator[Result]:
    """Note GPUs whose PCI traffic passes through ACS or the IOMMU, unless NCCL ran anyway."""

    def at_risk(facts: Facts) -> bool:
        over_pci = [
            gpu for gpu in devices.visible(facts) if not gpu.nvlinks and "GeForce" not in (gpu.name or "")
        ]
        if len(over_pci) < 2 or filters.integer(environment.effective(facts).get("NCCL_P2P_DISABLE"), 0):
            return False
        return bool(detours(facts))

    if not _nccl_ran(context) and (
        nodes := [node for node, facts in context.facts.items() if at_risk(facts)]
    ):
        yield Finding(
            id="gpu.p2p",
            severity="note",
            nodes=nodes,
            summary="These GPUs reach each other over PCI, by a way that on some machines hangs collectives.",
            evidence=rows(nodes, lambda node: detours(context.facts[node])),
            fix=advice.gpu.IF_IT_HANGS,
        )
