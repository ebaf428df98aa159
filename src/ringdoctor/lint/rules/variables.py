"""The `env.*` rules and `rdma.disabled`, applied to what a file sets."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from ringdoctor.lint.facts import Facts, Launch, Loss, LostBy, Setting
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.observations import ContainerVariables, StartedScript
from ringdoctor.lint.rules import losses, renames
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.mentions import Mentions
from ringdoctor.lint.text.source import Edit, Source
from ringdoctor.lint.text.templates import is_placeholder
from ringdoctor.nccl import filters
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.costs import disables_rdma
from ringdoctor.rules.env.judge import judge
from ringdoctor.rules.env.problem import Problem
from ringdoctor.rules.env.values import assignment

_OTHER_FABRIC = re.compile(
    r"FI_PROVIDER|FI_EFA|FI_CXI|\bhsn|ofi-nccl|amazonaws\.com/efa|TCPX|FASTRAK|NCCL_NET_PLUGIN"
)
_EFA = re.compile(r"FI_PROVIDER\W{1,3}efa|FI_EFA_|amazonaws\.com/efa")
_RCCL = re.compile(r"\b(?:RCCL|HSA|ROCR|ROCM|HIP)_[A-Z]")
_HELPER_NAME = re.compile(r"(?:NCCL|GLOO)_(?:IF_?NAME|HCA)")
_NO_RDMA = re.compile(
    r"(?i)(?:\b(?:no|non|without|lacks?)|(?:not|n't) (?:have|support))[-_ ]?(?:an? )?(?:ib\b|infini|rdma\b)"
    r"|ethernet[- ]only|(?:ib|infiniband|rdma) is(?: not |n't | un)available"
)
_ON_PURPOSE = re.compile(
    r"(?i)#.{0,200}\b(?:to|we) (?:disable|turn off) (?:the )?(?:ib|infini ?band|rdma|roce)\b"
    r"|#.{0,200}\b(?:ib|infini ?band|rdma|roce)\b.{0,40}"
    r"(?:n't\b|\bnot\b|broken|issue|problem|hang|fail|unstable)"
)
_DETERMINISM = r"(?i)(?<![a-z])determinis|NONDETERMINISTIC_ALGO\W+0|CUBLAS_WORKSPACE_CONFIG|batch.invariant"
_ONE_NODE = re.compile(r"(?i)nnodes[= ]+[\"']?1\b|--standalone|(?:single|(?<!\d)1)[-_]?(?:node|gpu)\b")
_SEVERAL_NODES = re.compile(r"(?i)host_?file|multi[-_]?node|node[-_]rank|nnodes|num_nodes|\bray\b|SLURM_")


@rule(Subject.VARIABLES)
def variables(file: LaunchFile) -> Iterator[Remark]:
    """Report variables that nothing reads, bad and costly values, and variables that miss the ranks."""
    facts, source = file.facts, file.source
    mentions = Mentions(source.content, {setting.name.start for setting in facts.settings})
    surroundings = _Surroundings(facts, source)
    for setting in facts.settings:
        name, at = setting.name.s, setting.name.start
        value = setting.value.likely
        if value is None or is_placeholder(value) or setting.overridden:
            value = None
        is_shell_local = not setting.exported and (name in mentions.named or not name.isupper())
        is_the_files_own = name in mentions.read or is_shell_local
        for problem in judge(name, value, file.versions):
            unexported_and_mild = not setting.exported and problem.severity == "note"
            # A file that exports a near miss, and never the real name, reads back its own slip.
            stands_in = bool(problem.meant and setting.exported and not surroundings.names_it(problem.meant))
            if problem.id == "env.unknown" and ((is_the_files_own and not stands_in) or unexported_and_mild):
                continue
            if surroundings.asks_for(setting, problem):
                continue
            if problem.rename:
                is_free = not mentions.may_use(name) and problem.rename not in surroundings.names
                yield from _renamed(file, setting, problem, is_free)
            else:
                stays_here = not setting.exported and name not in mentions.named
                harmless = surroundings.is_harmless(setting, value, problem)
                harmless |= (
                    stays_here
                    and problem.id == "env.bad-value"
                    and file.format == "shell"
                    and bool(facts.launches)
                )
                yield Remark(
                    problem._replace(severity="note") if harmless else problem, at, _place_of_value(setting)
                )
        if value is not None:
            yield from surroundings.wrong_network(setting, value)
        if name not in mentions.named:
            yield from surroundings.not_passed_on(setting)
    for loss in facts.losses:
        if loss.setting.name.s not in mentions.read:
            yield from losses.report(loss)


def _renamed(file: LaunchFile, setting: Setting, problem: Problem, is_free: bool) -> Iterator[Remark]:
    """Offer the new name only where every PyTorch and launcher that the file shows would honour it."""
    name, at = setting.name.s, setting.name.start
    if renames.may_run_old_torch(file):
        return
    if renames.forwards_by_prefix(file):
        fix = f"Keep it, or put {problem.rename} in .deepspeed_env: deepspeed forwards only the old name."
        yield Remark(problem._replace(fix=fix), at)
    elif not renames.surely_runs_new_torch(file):
        fix = f"{problem.fix} PyTorch before 2.2 reads only the old name, so --fix needs --torch-version."
        yield Remark(problem._replace(fix=fix), at, _place_of_value(setting))
    elif is_free and problem.rename:
        yield Remark(problem, at, edits=(Edit(at, name, problem.rename),))
    else:
        yield Remark(problem, at, _place_of_value(setting))


def _place_of_value(setting: Setting) -> tuple[int, ...]:
    return (setting.value.start,) if setting.value.s else ()


def _node_count(launch: Launch) -> int | None:
    if nodes := launch.count("nnodes"):
        return nodes.value
    alone = launch.tool == "torchrun" and "nnodes" not in launch.options and not launch.has_hidden_options
    return 1 if alone and not launch.context.role else None


def _asks_for_no_nodes(facts: Facts) -> bool:
    return any(not job.nodes and not job.tasks for job in facts.allocations if job.scheduler == "sbatch")


def _shows_no_other_node(facts: Facts, code: str) -> bool:
    if _SEVERAL_NODES.search(code) or facts.has_step:
        return False
    # Cards without NVLink get this together with NCCL_IB_DISABLE, on one machine.
    return bool(facts.launches) or any(setting.name.s == "NCCL_P2P_DISABLE" for setting in facts.settings)


class _Surroundings:
    """Judges a setting by what the rest of the file says about its job and platform."""

    def __init__(self, facts: Facts, source: Source) -> None:
        self.names = {setting.name.s for setting in facts.settings}
        self._last_launch = max(
            (launch.at for launch in facts.launches if launch.tool != "script"), default=-1
        )
        launchers = [launch for launch in facts.launches if launch.tool in TOOLS]
        counts = list(map(_node_count, launchers))
        asked = [allocation.nodes.value for allocation in facts.allocations if allocation.nodes]
        code = re.sub(r"(?m)^[ \t]*#.*", "", source.content)
        self._several_nodes = any(count and count > 1 for count in [*counts, *asked])
        hints_at_one_node = (
            set(counts) == {1}
            or set(asked) == {1}
            or (_asks_for_no_nodes(facts) and None not in counts)
            or _shows_no_other_node(facts, code)
            or bool(_ONE_NODE.search(f"{PurePath(source.name).stem} {code}"))
        )
        self._likely_one_node = hints_at_one_node and not self._several_nodes
        all_explicit = all("standalone" in launch.options or launch.count("nnodes") for launch in launchers)
        says_one_node = set(counts) == {1} and (all_explicit or set(asked) == {1})
        told = set(re.findall(r"(?m)^(?:export +)?\w*NNODES=(\S*)", code))  # in a file of settings
        says_one_node |= told == {"1"} and not launchers
        self._surely_one_node = says_one_node and not self._several_nodes
        self._other_fabric = bool(_OTHER_FABRIC.search(code))
        self._without_rdma = bool(_NO_RDMA.search(f"{PurePath(source.name).stem} {source.content}"))
        self._without_rdma |= "ethernet" in "/".join(PurePath(source.name).parts[-2:]).lower()
        """Its name or a comment says that the cluster has no RDMA."""
        pods = [
            one.container
            for one in facts.observed(ContainerVariables)
            if one.container.engine == "Kubernetes"
        ]
        asks_for_no_adapter = bool(pods) and not any(pod.rdma for pod in pods)
        lacks_peer_access = any(
            one.name.s == "NCCL_P2P_DISABLE" and one.value.likely == "1" for one in facts.settings
        )
        self._plain_hardware = (asks_for_no_adapter or lacks_peer_access) and "NCCL_IB_HCA" not in self.names
        self._efa, self._rccl = bool(_EFA.search(code)), bool(_RCCL.search(code))
        self._code, self._source = code, source
        self._forked = bool(re.search(r"(?i)msccl|LD_PRELOAD=\S*nccl\S*\.so", code))
        is_named_a_test = re.match(r"tests?[-_]|.*[-_]tests?$", PurePath(source.name).stem)
        self._is_a_test = bool(is_named_a_test and re.search(r"\b(?:assert\w*|expect\w*|FAIL|fail) ", code))
        self._started = [script.code for script in facts.observed(StartedScript)]
        self._benchmark = any(launch.program.endswith("_perf") for launch in facts.launches)
        self._exports_all = bool(re.search(r"\bexport\s+[\"']?\$|\bcompgen\b|\$\{!\w+[@*]\}", code))

    def names_it(self, name: str) -> bool:
        return bool(re.search(rf"\b{name.removeprefix('TORCH_')}\b", self._code.replace("TORCH_", "")))

    def asks_for(self, setting: Setting, problem: Problem) -> bool:
        """Tell whether the cost is that of a fixed order of reduction, in a file that wants determinism."""
        fixes_order = setting.name.s in ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE")
        return problem.id == "env.costly" and fixes_order and bool(re.search(_DETERMINISM, self._code))

    def is_harmless(self, setting: Setting, value: str | None, problem: Problem) -> bool:
        """The file is for a job or a platform on which the problem does no harm, or may not be one."""
        name = setting.name.s
        if self._is_a_test and problem.id == "env.bad-value":
            return True  # it may be wrong on purpose
        if problem.id == "env.unknown" and any(re.search(rf"\b{name}\b", code) for code in self._started):
            return True  # the job's own script reads it
        if problem.id == "env.unknown":
            return setting.for_others and bool(_HELPER_NAME.fullmatch(name))
        if self._forked and name in ("NCCL_ALGO", "NCCL_PROTO"):
            return True  # a fork of NCCL has algorithms of its own
        if name == "NCCL_SOCKET_IFNAME":
            return self._surely_one_node and (value or "").startswith("^")  # any interface serves one node
        if name == "NCCL_IB_HCA":
            return self._without_rdma or self._efa
        # The catalogue's releases and ranges are those of NVIDIA's library, not of AMD's and its plugins.
        bounded = name in catalogue() and catalogue()[name].bounds and (value or "").isdigit()
        return self._rccl and (problem.id == "env.removed" or bool(bounded))

    def wrong_network(self, setting: Setting, value: str) -> Iterator[Remark]:
        name, at = setting.name.s, setting.name.start
        doubtful = setting.conditional or setting.value.literal is None
        if disables_rdma(name, value):
            summary = (
                f"{assignment(name, value)} turns InfiniBand and RoCE off, so nodes that have them use TCP."
            )
            from ringdoctor.causes import advice  # slow to import, and needed only for a finding

            fix = advice.fix("rdma.disabled")
            mild = doubtful or self._likely_one_node or self._without_rdma or self._benchmark
            mild |= self._plain_hardware
            line = self._source.place(at)[0]
            mild |= any(map(_ON_PURPOSE.search, self._source.lines[max(line - 3, 0) : line]))
            mild |= self._other_fabric and name == "NCCL_IB_DISABLE"
            yield Remark(Problem("rdma.disabled", "note" if mild else "warning", summary, fix), at)
        elif (
            name.endswith("_SOCKET_IFNAME") and self._several_nodes and not doubtful and _only_loopback(value)
        ):
            summary = f"{assignment(name, value)} selects loopback, which the job's other nodes cannot reach."
            fix = "Remove it, or name an interface that every node can reach."
            yield Remark(Problem("env.bad-value", "warning", summary, fix), at)
        elif name == "NCCL_SOCKET_IFNAME" and re.fullmatch(
            r"(?:(?:en[ops]?|eth|bond|ib|em)(?:,|$)){2,}", value
        ):
            summary = (
                f"{assignment(name, value)} is no order of preference. It selects all names that start "
                "with one of these, and NCCL meets on the first in the kernel's order."
            )
            fix = "Name the one interface that all nodes share. `ringdoctor check` finds it."
            yield Remark(Problem("env.bad-value", "note", summary, fix), at, _place_of_value(setting))

    def not_passed_on(self, setting: Setting) -> Iterator[Remark]:
        at = setting.name.start
        if not setting.exported and at < self._last_launch and not self._exports_all:
            yield from losses.report(Loss(setting, at, LostBy.NOT_EXPORTED))
        elif setting.trailing and not setting.conditional:
            yield from losses.report(Loss(setting, at, LostBy.AFTER_THE_JOB))


def _only_loopback(value: str) -> bool:
    chosen = filters.parse(value)
    return not chosen.exclude and {entry.name for entry in chosen.entries} == {"lo"}
