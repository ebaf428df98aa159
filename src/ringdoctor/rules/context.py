"""What a rule gets to look at."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from importlib import import_module

from msgspec.structs import replace

from ringdoctor import rules
from ringdoctor.analysis.fabric import Fabric
from ringdoctor.analysis.reachability import Reach
from ringdoctor.causes.advice import Platform
from ringdoctor.model.findings import Finding, Matrix, NotChecked, Table
from ringdoctor.model.names import fold, group
from ringdoctor.model.plan import Plan, commands
from ringdoctor.model.snapshot import Attempt, Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan import reenable_rdma

_MOST_COMMANDS = 8
_MOST_PLATFORMS = 4


class RuleContext:
    """A snapshot with the plan derived from it, and the views of both that rules share."""

    def __init__(self, snapshot: Snapshot, plan: Plan, reach: Reach, select: Selector) -> None:
        self.snapshot, self.plan, self.reach, self.select = snapshot, plan, reach, select
        self.facts = snapshot.alive
        self.networks = snapshot.networks
        self.settings = plan.settings

    @cached_property
    def fabric(self) -> Fabric:
        """RDMA as the job is configured. It has no nodes where none has adapters or asks for them."""
        return Fabric(self.snapshot)

    @cached_property
    def enabled(self) -> Fabric:
        """Without the settings that keep NCCL from RDMA, so that the faults behind them show too."""
        return reenable_rdma.enable(self.fabric)[0]

    @cached_property
    def stages(self) -> list[tuple[Fabric, Fabric]]:
        """The job's ports, then any that the plan moves it to: each without and with its keys and GIDs."""

        def repaired(fabric: Fabric, *topics: str) -> Fabric:
            changes = {topic: self.plan.changes[topic] for topic in topics if topic in self.plan.changes}
            return fabric.changed(Plan(changes).settings)

        fabrics = dict.fromkeys([self.enabled, repaired(self.enabled, "rdma-idle", "rdma-layer")])
        return [(fabric, repaired(fabric, "rdma-pkey", "rdma-gid")) for fabric in fabrics]

    @cached_property
    def planned(self) -> Fabric:
        return self.fabric.changed(self.settings)

    @cached_property
    def attempt(self) -> Attempt | None:
        """The collective that ran with the plan's settings."""
        for attempt in reversed(self.snapshot.attempts):
            if attempt.settings == self.settings:
                return attempt
        return None

    def platform(self, node: str) -> Platform:
        """Return what advice for this node has to fit."""
        platform, view = Platform.of_node(self.snapshot, node), self.enabled.views.get(node)
        has_efa = view is not None and bool(view.used) and not view.verbs
        return platform._replace(fabric="efa") if has_efa and not platform.fabric else platform

    def advise(self, nodes: Iterable[str], fix: Callable[[str], str]) -> str:
        """Return `fix(node)`: once if it is the same for all nodes, and else for each group of them."""
        fixes = group(nodes, fix)
        if len(fixes) == 1:
            return next(iter(fixes))
        return "\n".join(f"On {fold(where)}: {text}" for text, where in list(fixes.items())[:_MOST_PLATFORMS])

    def with_fix(self, finding: Finding, topic: str) -> Finding:
        """The finding with the plan's change on that topic at the head of its fix, if there is one."""
        change = self.plan.changes.get(topic)
        if change is None:
            return finding
        lines = commands(change.settings, list(self.facts))
        if len(lines) > _MOST_COMMANDS:
            lines[_MOST_COMMANDS - 1 :] = ["# ... `ringdoctor env` prints the lines for every node"]
        fix = [*(f"  {line}" for line in lines), change.reason, finding.fix]
        return replace(
            finding,
            fix="\n".join(filter(None, fix)),
            fixed_by=[*finding.fixed_by, *change.variables],
            cost=f"{finding.cost} {change.cost}".strip(),
        )


Result = Finding | NotChecked | Table | Matrix | str
Rule = Callable[[RuleContext], Iterable[Result]]
RULES: list[Rule] = []

ORDER = (
    "job.collective",
    "socket.coverage",
    "env.live",
    "env",
    "gpu",
    "rdma.gpudirect",
    "host",
    "rdma.plugin",
    "rdma",
    "rendezvous",
    "job.fallbacks",
    "socket",
    "link",
)
"""The order in which rules run, by module or else by package. Reports keep it among equal findings.

Only these are loaded. The rest of `job` judges samples, and `perf` runs after them all.
"""


def rule(function: Rule) -> Rule:
    """Register a function as a rule of `check`."""
    RULES.append(function)
    return function


@cache
def load_rules() -> None:
    """Import the modules that `ORDER` lists, whose rules then register themselves."""
    for name in ORDER:
        module = import_module(f"{rules.__name__}.{name}")
        for member in pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}."):
            import_module(member.name)


def judge(context: RuleContext) -> Iterator[Result]:
    """What every rule in this package says."""
    load_rules()
    for function in sorted(RULES, key=_place_in_order):
        yield from function(context)


def _place_in_order(function: Rule) -> tuple[int, str]:
    module = function.__module__.removeprefix(f"{rules.__name__}.")
    return ORDER.index(module if module in ORDER else module.partition(".")[0]), module
