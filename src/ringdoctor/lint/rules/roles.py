"""A job's node count, rank, address and port: given in each other's place, or set and not passed on."""

import re
from collections.abc import Iterator
from functools import cache, partial

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.endpoint import ADD_MASTER, NO_MASTER
from ringdoctor.lint.text.names import Names
from ringdoctor.lint.text.placed import Text

_NODES, _PER_NODE, _ALL_RANKS = "the number of nodes", "the ranks of one node", "the ranks of all nodes"
_NODE_RANK, _ADDRESS, _PORT = "the node's rank", "an address", "a port"
_LOCAL_RANK, _RANK, _GPU_LIST = "a rank within its node", "a rank among all nodes", "a list of GPUs"
_NODE_LIST = "a list of nodes"
_NAMES = {
    _NODES: r"(?:SLURM_(?:JOB_)?|SKYPILOT_)?(?:NNODES?|(?:N|NUM)_(?:NODES?|MACHINES)|NODES?_(?:NUM|COUNT))"
    r"|[A-Z]+_NODES|COUNT_NODES?",
    _PER_NODE: r"\w*(?:[GN]PUS?|PROCS?|RANKS)_(?:PER|ON)_NODE|LOCAL_WORLD_SIZE|NPERNODE",
    _ALL_RANKS: r"(?:TOTAL|GLOBAL)_\w*(?:GPUS|PROCS|PROCESSES)",
    _NODE_RANK: r"(?:SKYPILOT_)?(?:NODE|MACHINE)_RANK|SLURM_NODEID",
    _LOCAL_RANK: r"\w*LOCAL_?(?:RANK|ID)|OMPI_\w+_NODE_RANK",
    _GPU_LIST: r"SLURM_(?:STEP|JOB)_GPUS|(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_(?:IDS|LIST)",
    _NODE_LIST: r"SLURM_(?:JOB_)?NODELIST|PBS_NODEFILE",
    _ADDRESS: r"(?:MASTER|MAIN_PROCESS|HEAD(?:_NODE)?)_(?:ADDR|IP)",
    _PORT: r"(?:MASTER|MAIN_PROCESS|HEAD(?:_NODE)?)_PORT",
}
_COUNTED = {
    _PER_NODE: r"[^*]*(?:(?:nvidia-smi|_VISIBLE_DEVICES)[^*]*(?:wc -l|NF)"
    r"|device_count|SLURM_GPUS_ON_NODE)[^*]*",
    _NODES: r"\"?\$\{?SLURM_(?:NNODES|JOB_NUM_NODES)\b[^*]*",
}
_RANKS = ("SLURM_PROCID", "RANK", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_OPTIONS = {
    _NODES: "nnodes",
    _PER_NODE: "nproc_per_node",
    _NODE_RANK: "node_rank",
    _ADDRESS: "master_addr",
    _PORT: "master_port",
}
_TOTALS = ("ntasks", "np", "WORLD_SIZE", "world_size", "world-size")
_OF_NODE_ZERO = r"(?i)(?:(?:node|rank|machine|host)[-_]?[01]|master|head)[^/]*$"
_GIVEN = re.compile(
    r"(?<![\w$-])(?<!\$\{)-{0,2}([A-Za-z][\w-]{3,40})(?:=| +)"
    r"[\"']?\$\{?(\w{1,60})(?::-[\w.]{0,40})?\}?\"?(?![^\s;\"'])"
)


@cache
def _role(name: str) -> str | None:
    plain = name.upper().replace("-", "_")
    return next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, plain)), None)


def _role_by_value(name: str, names: Names) -> str | None:
    """Return what a variable holds, if every value that it gets is counted in the same way."""
    values = re.findall(rf"(?m)^[ \t]*(?:export +)?{name}=(.*)", names.code) if name in names.assigned else []
    found = (
        role for role, pattern in _COUNTED.items() if all(re.fullmatch(pattern, value) for value in values)
    )
    return next(found, None) if values else None


_remark = partial(remark, "launch.shape")


def _has_several_nodes(file: LaunchFile) -> bool:
    counts = [job.nodes for job in file.facts.allocations] + [
        one.count("nnodes") for one in file.facts.launches
    ]
    return any(nodes.value > 1 for nodes in filter(None, counts))


def _counts_all_ranks(name: str, code: str, *, several_nodes: bool) -> bool:
    """Tell whether an option or a variable takes the ranks of all nodes, in a job that may have several."""
    if name == "num_processes":
        return "num_machines" in code or "machine_rank" in code
    is_a_total = name in _TOTALS
    return is_a_total and (several_nodes or "SLURM_NNODES" in code)


@rule(Subject.ENDPOINT)
def one_for_another(file: LaunchFile) -> Iterator[Remark]:
    """Note `--nnodes=$GPUS_PER_NODE`, `MASTER_PORT=$MASTER_ADDR` and the like."""
    code = file.uncommented if file.format in ("shell", "yaml") else ""
    several = _has_several_nodes(file)
    one_node = not several and any(job.nodes for job in file.facts.allocations)
    for match in _GIVEN.finditer(code):
        wanted, given = _role(match[1]), _role(match[2])
        if not given and (wanted or match[1] in (*_TOTALS, "num_processes")):
            given = _role_by_value(match[2], file.names)
        if match[2] == "WORLD_SIZE" and (match[1] == "LOCAL_WORLD_SIZE" or several):
            given = _ALL_RANKS if wanted == _PER_NODE else None  # some platforms count nodes in it
        elif given == _PER_NODE or match[2] == "SLURM_NTASKS_PER_NODE":
            if _counts_all_ranks(match[1], code, several_nodes=several):
                wanted, given = _ALL_RANKS, _PER_NODE
        elif wanted in (_GPU_LIST, _LOCAL_RANK):
            wanted = _LOCAL_RANK
            if match[2] in _RANKS and not one_node:
                given = _RANK
            elif given not in (_NODES, _NODE_RANK, _ALL_RANKS):
                continue
        elif given == _ALL_RANKS and "nnodes" not in code.lower():
            continue
        may_be_a_list = given == _NODE_LIST and not re.search(r"(?i)nnode|num|count|addr", match[1])
        if wanted and given and wanted not in (given, _NODE_LIST) and not may_be_a_list:
            summary = f"{match[1]} takes {wanted}, and {match[2]} seems to be {given}."
            yield _remark("note", summary, "Check that this is the variable that is meant.", match.start(2))


def torchruns(file: LaunchFile) -> list[Launch]:
    """Return the torchrun commands whose options can all be seen, and that no operator completes."""
    launches = file.facts.launches if file.format == "shell" else []
    return [one for one in launches if one.tool == "torchrun" and not one.has_hidden_options]


@rule(Subject.RANKS)
def not_passed(file: LaunchFile) -> Iterator[Remark]:
    """Note a variable such as MASTER_PORT that nothing expands, where torchrun has its own value."""
    launches, names = torchruns(file), file.names
    for name in names.unused if launches else ():
        option, assignment = _OPTIONS.get(_role(name) or ""), names.assigned[name]
        if not option or assignment.start() >= len(file.source.content):
            continue
        launch, value = launches[-1], assignment[3].strip("\"' ")
        given = launch.options.get(option)
        has_rendezvous = launch.options.keys() & {"standalone", "rdzv_endpoint"} or not launch.static
        is_needless = has_rendezvous and option in ("node_rank", "master_addr", "master_port")
        is_alone = "nnodes" not in launch.options or launch.options["nnodes"].s == "1"
        is_needless = is_needless or (is_alone and option in ("node_rank", "master_addr"))
        is_needless = is_needless or (option == "node_rank" and not given)  # `incomplete_torchrun` reports it
        default = {"nnodes": "1", "master_port": "29500"}.get(option)
        if not is_needless and (given is None or given.literal) and value != (given.s if given else default):
            flag = "--" + option.replace("_", "-")
            summary = f"Nothing expands {name}, and torchrun does not read it in place of {flag}."
            yield _remark("note", summary, f'Write {flag}="${name}".', assignment.start(2), launch.at)


@rule(Subject.RANKS)
def incomplete_torchrun(file: LaunchFile) -> Iterator[Remark]:
    """Report torchrun with only a part of what several nodes need, or with SLURM's one task as its ranks."""
    launches = torchruns(file)
    for launch in file.facts.launches:
        ranks = launch.count("nproc_per_node")
        if ranks and ranks.value == 1 and "SLURM_NTASKS_PER_NODE" in file.source.content[ranks.at :][:24]:
            gpus = launch.context.allocation and launch.context.allocation.gpus_per_node
            summary = "SLURM starts one task a node here, so torchrun starts only one rank on each."
            if not gpus or gpus.value > 1:
                yield _remark("warning" if gpus else "note", summary, "Write --nproc-per-node=gpu.", ranks.at)
    for launch in launches if len({one.at for one in launches}) == 1 else ():
        if launch.static and not launch.context.step:
            yield from _by_hand(launch, file)


def _by_hand(launch: Launch, file: LaunchFile) -> Iterator[Remark]:
    nodes, rank = launch.options.get("nnodes", Text()), launch.options.get("node_rank")
    may_be_several = nodes.s and nodes.likely != "1"
    takes_rank_from_outside = "PET_" in file.source.content
    lacks_rank = not takes_rank_from_outside and not re.search("--node.rank", file.source.content)
    has_master = launch.options.keys() & {"master_addr", "rdzv_endpoint"}
    if may_be_several and has_master and lacks_rank and not launch.context.allocation:
        is_sure = "master_addr" in launch.options and "NODE_RANK" in file.names.assigned
        summary = "torchrun does not read NODE_RANK or RANK. Without --node-rank every node is node 0."
        yield _remark("warning" if is_sure else "note", summary, "Add --node-rank.", launch.at, nodes.start)
    elif rank and rank.s == "0" and may_be_several and not re.search(_OF_NODE_ZERO, file.source.name):
        summary = "The node rank is fixed at 0, so each further node needs an edited copy of this file."
        yield _remark("note", summary, 'Take it from outside: "${NODE_RANK:?}".', rank.start, nodes.start)
    elif rank and rank.s != "0" and not nodes.s:
        summary = "torchrun has a node rank but no --nnodes, so it takes this node for the only one."
        yield _remark("warning" if rank.number else "note", summary, "Add --nnodes.", rank.start)


@rule(Subject.ENDPOINT)
def half_of_a_rendezvous(file: LaunchFile) -> Iterator[Remark]:
    """Note torchrun whose options are those of a job on several nodes, but for one."""
    for launch in [] if "PET_" in file.source.content else torchruns(file):
        options, nodes = launch.options, launch.options.get("nnodes", Text())
        address = options.get("rdzv_endpoint") or options.get("master_addr")
        may_be_several = nodes.s and not re.fullmatch(r"1(?::1)?", nodes.s)
        if "standalone" in options and address and may_be_several and not launch.context.step:
            summary = "--standalone replaces this address with a private one, which other nodes cannot join."
            yield remark(
                "launch.endpoint",
                "note",
                summary,
                "Remove one of the two.",
                options["standalone"],
                address.start,
            )
        elif launch.static and may_be_several and not address and not launch.context.allocation:
            rank = options.get("node_rank", Text())
            # A platform that gives the script its rank may give torchrun the address too.
            unset = file.facts.unset.get(rank.start)
            if nodes.literal is None and rank.literal is None and (not unset or unset.name.isdigit()):
                yield remark("launch.endpoint", "note", NO_MASTER, ADD_MASTER, launch.at, nodes.start)
