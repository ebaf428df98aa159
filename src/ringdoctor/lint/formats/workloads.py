"""The parts of a manifest that make up one job: how many replicas there are, and what each one gets."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ringdoctor.lint.facts import Context, Count, Facts, Loss, LostBy, Resources, Setting
from ringdoctor.lint.formats.yamltree import Node
from ringdoctor.lint.observations import MpiSlots, ReplicaGroups
from ringdoctor.lint.text.placed import UNKNOWN, Text


def roles(document: Node, facts: Facts) -> dict[Node, Context]:
    """Return the context of each group of replicas, and record what the job asks for and sets."""
    spec = document.get("spec")
    if replicas := spec.get("pytorchReplicaSpecs").pairs:
        counts = [
            _count(node.get("replicas")) if node.has("replicas") else Count(1, name.start)
            for name, node in replicas
        ]
        known = list(filter(None, counts))
        fixed = len(known) == len(counts) and not spec.has("elasticPolicy")
        nodes = Count(sum(group.value for group in known), known[-1].at) if fixed else None
        _record_groups({name.s: _main(node) for name, node in replicas}, facts)
        job = Resources("PyTorchJob", replicas[0][0].start, nodes)
        facts.allocations.append(job)
        return {node: Context(job, job, name.s) for name, node in replicas}
    if document.get("kind").s == "TrainJob" and (nodes := _count(spec.get("trainer", "numNodes"))):
        job = Resources("TrainJob", nodes.at, nodes)
        facts.allocations.append(job)
        return {spec: Context(job, job, "pod")}
    if groups := _leader_and_workers(spec, facts) or _skypilot_task(document, facts):
        return groups
    if pods := _pods(document):
        job = Resources(document.get("kind").s, pods.at, pods)
        return {spec: Context(job, job, "pod")}
    if spec.has("mpiReplicaSpecs"):
        _mpi_job(spec, facts)
        return {spec: Context(role="pod")}
    _ray_cluster(spec, facts)
    services = {name.s: node for name, node in document.get("services").pairs if _is_rank(node)}
    _record_groups(services, facts)
    if services:
        return {
            node: Context(background=True, own_loopback=not node.has("network_mode"))
            for node in services.values()
        }
    return {document: Context(role="pod")} if document.has("kind") else {}


def _leader_and_workers(spec: Node, facts: Facts) -> dict[Node, Context]:
    """Read a LeaderWorkerSet, whose leader has the workers' template unless it has its own."""
    group = spec.get("leaderWorkerTemplate")
    if not (size := _count(group.get("size"))):
        return {}
    job = Resources("LeaderWorkerSet", size.at, size)
    facts.allocations.append(job)
    leader, worker = group.get("leaderTemplate"), group.get("workerTemplate")
    if not leader.pairs:
        return {worker: Context(job, job, "pod")}
    first = {
        "leader": leader.get("spec", "containers").items,
        "worker": worker.get("spec", "containers").items,
    }
    _record_groups({role: listed[0] for role, listed in first.items() if listed and size.value > 1}, facts)
    return {leader: Context(job, job, "master"), worker: Context(job, job, "worker")}


def _skypilot_task(document: Node, facts: Facts) -> dict[Node, Context]:
    """Read a SkyPilot task, whose `run` starts on every node."""
    nodes, run = _count(document.get("num_nodes")), document.get("run")
    if not nodes or not run.text:
        return {}
    accelerators = document.get("resources", "accelerators").text or Text()
    each = re.fullmatch(r"[\w-]+:(\d{1,4})", accelerators.s)
    job = Resources(
        "SkyPilot", nodes.at, nodes, gpus_per_node=Count(int(each[1]), accelerators.start) if each else None
    )
    facts.allocations.append(job)
    return {run: Context(job, job, "pod")}


def _pods(document: Node) -> Count | None:
    """How many pods a workload runs side by side, where all of them run one command."""
    kind, spec = document.get("kind").s, document.get("spec")
    if kind == "StatefulSet":
        replicas = _count(spec.get("replicas"))
        return replicas if replicas and replicas.value > 1 else None
    jobs = spec.get("replicatedJobs").items
    if len(jobs) == 1 and jobs[0].get("replicas").s in ("", "1"):
        return _count(jobs[0].get("template", "spec", "completions"))
    return _count(spec.get("completions")) if spec.get("completionMode").s == "Indexed" else None


def _mpi_job(spec: Node, facts: Facts) -> None:
    launcher, worker = (spec.get("mpiReplicaSpecs", role) for role in ("Launcher", "Worker"))
    workers = _count(worker.get("replicas"))
    if workers and workers.value > 1:
        facts.allocations.append(Resources("MPIJob", workers.at, workers))
    command = _command(_main(launcher))
    _mpi_slots(spec, _main(launcher), facts)
    open_mpi = spec.get("mpiImplementation").s in ("", "OpenMPI") and "mpirun" in command
    # A variable on the command line may hold more options.
    hidden = re.search(r"env_list|\benv\b|printenv|(?:^|\s)\"?\$[{(]?\w*(?:ARGS|FLAGS|OPTS|VARS)", command)
    if open_mpi and not hidden and "OMPI_MCA_mca_base_env_list" not in environment(_main(launcher)):
        _record_missing_on_workers(_main(launcher), [_main(worker)], command, LostBy.MPI_JOB, facts)


def _mpi_slots(spec: Node, launcher: Node, facts: Facts) -> None:
    workers, slots = (
        _count(spec.get("mpiReplicaSpecs", "Worker", "replicas")),
        _count(spec.get("slotsPerWorker")),
    )
    command = _command(launcher)
    asked = re.search(r"\s--?np\s+(\d{1,9})(?!\S)", command)
    other_slots = re.search(r"(?i)oversubscribe|\s--?(?:H|host|hostfile)\b", command)
    if not (asked and workers and slots) or other_slots or spec.has("runLauncherAsWorker"):
        return
    facts.observations.append(
        MpiSlots(asked[1], workers, slots, bool(gpus(_main(spec.get("mpiReplicaSpecs", "Worker")))))
    )


def _ray_cluster(spec: Node, facts: Facts) -> None:
    cluster = spec.get("rayClusterSpec") if spec.has("rayClusterSpec") else spec
    head = _main(cluster.get("headGroupSpec"))
    groups = {group.get("groupName").s: _main(group) for group in cluster.get("workerGroupSpecs").items}
    workers = {name: container for name, container in groups.items() if gpus(container)}
    _record_groups({"head": head, **workers} if gpus(head) else workers, facts)
    if workers and not gpus(head):
        _record_missing_on_workers(
            head, list(workers.values()), spec.get("runtimeEnvYAML").s, LostBy.RAY_HEAD, facts
        )


def _record_missing_on_workers(
    home: Node, workers: list[Node], passed: str, cause: LostBy, facts: Facts
) -> None:
    if any(worker.has("envFrom") for worker in workers):
        return
    theirs = {name for worker in workers for name in environment(worker)}
    for name, value in _variables(home):
        if name.s not in theirs and name.s not in passed:
            facts.losses.append(Loss(Setting(name, value), name.start, cause))


def _command(container: Node) -> str:
    parts = (container.get(key) for key in ("entrypoint", "command", "args"))
    return " ".join(node.s for part in parts for node in [part, *part.items])


def environment(container: Node) -> dict[str, Text]:
    """Return a container's variables by name."""
    return {name.s: value for name, value in _variables(container)}


def with_gpus(context: Context, container: Node) -> Context:
    """Return the context with the container's limit of GPUs, if it has one."""
    if not (limit := gpus(container)):
        return context
    job = replace(context.allocation or Resources("pod", limit.at, counts_tasks=False), gpus_per_node=limit)
    return replace(context, allocation=job, step=job if context.step else None)


def _count(node: Node) -> Count | None:
    return Count(node.text.number, node.text.start) if node.text and node.text.number is not None else None


def _main(group: Node) -> Node:
    containers = group.get("template", "spec", "containers").items
    return next((item for item in containers if item.get("name").s == "pytorch"), [*containers, Node()][0])


def gpus(container: Node) -> Count | None:
    """Return a container's limit of GPUs, if it has one."""
    limits = container.get("resourcesPerNode" if container.has("resourcesPerNode") else "resources", "limits")
    limit = _count(limits.get("nvidia.com/gpu")) or _count(limits.get("amd.com/gpu"))
    return limit if limit and limit.value else None


def _is_rank(service: Node) -> bool:
    """A Compose service that is one node of a job, as far as it shows."""
    command = _command(service)
    in_job = re.search(r"--node[-_]rank|--rdzv[-_]endpoint", command) or "MASTER_ADDR" in environment(service)
    return bool(in_job) and not service.has("profiles")


def _variables(container: Node) -> Iterator[tuple[Text, Text]]:
    for listed in (container.get("env"), container.get("environment")):
        for name, node in listed.pairs:
            yield name, _known(node.text, name)
        for item in listed.items:
            if item.text and (match := re.fullmatch(r"(\w+)=(.*)", item.s)):
                yield item.text.group(match, 1), _known(item.text.group(match, 2), item.text)
            elif named := item.text or item.get("name").text:
                yield named, _known(item.get("value").text, named)


def _known(value: Text | None, name: Text) -> Text:
    return value if value and value.s and "$" not in value.s else Text.made(UNKNOWN, name.start)


def _record_groups(containers: dict[str, Node], facts: Facts) -> None:
    if len(containers) < 2 or any(c.has("envFrom") or c.has("env_file") for c in containers.values()):
        return
    found = {role: {name.s: (name, value) for name, value in _variables(c)} for role, c in containers.items()}
    facts.observations.append(ReplicaGroups(found, " ".join(map(_command, containers.values()))))
