"""The result of every command. Encoded as JSON, `Report` is the public format."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ringdoctor.model.exclusion import nodes_to_exclude
from ringdoctor.model.names import count
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.stamp import Stamp

Severity = Literal["error", "warning", "note"]
Verdict = Literal["healthy", "faulty", "unknown"]
Verified = Literal["nccl", "gloo", "probes"]
JobState = Literal["starting", "stuck", "waiting", "busy", "idle", "slowed", "moving", "unclear"]
Settings = dict[str, dict[str, str | None]]
"""Node, then variable, then value. None means: unset it."""

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Evidence(Struct):
    """One observation. Tabs in `text` separate columns, which are aligned within a finding."""

    text: str
    node: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None

    def __post_init__(self) -> None:
        self.text = without_secrets(self.text)


class Finding(Struct, kw_only=True):
    """One cause. In `fix`, lines indented by two spaces are commands or text to paste."""

    id: str
    severity: Severity
    nodes: list[str] = []
    summary: str
    evidence: list[Evidence] = []
    fix: str = ""
    fixed_by: list[str] = []
    """The variables in the report's settings that cure it. Empty where settings cannot."""
    variables: list[str] = []
    """The variables whose values are at fault."""
    cost: str = ""
    """The speed that those settings give up, in a sentence. Empty where they give up none."""
    exclude: list[str] = []
    """The minority of nodes without which the job would not pay that cost."""

    def __post_init__(self) -> None:
        self.summary = without_secrets(self.summary)


class NotChecked(Struct, frozen=True):
    """Something that was not examined, and why."""

    what: str
    why: str


class Claim(Struct, frozen=True):
    """One thing that a command was asked to show, and that `healthy` therefore asserts."""

    what: str
    why_not: str | None = None
    """A whole sentence on why it was not shown. None once it has been."""


class JobSummary(Struct):
    """The job's size and transport, as far as they are known."""

    nccl_version: str | None = None
    hosts: int | None = None
    ranks: int | None = None
    network: str | None = None
    gdr: bool | None = None


class Table(Struct):
    """Rows of text that a report shows beside its findings."""

    title: str
    columns: list[str]
    rows: list[list[str]]


class StackGroup(Struct):
    """The ranks of a running job that have the same stack."""

    ranks: list[int]
    nodes: list[str]
    frames: list[str]
    """Outermost first, each as `train.py:7 in load`."""
    own: str
    """The innermost frame of the user's own code."""


class Matrix(Struct):
    """What was measured between nodes. A pair that is missing from `values` was not measured."""

    title: str
    kind: Literal["reach", "tcp", "nccl"]
    nodes: list[str]
    values: dict[str, dict[str, float]]
    """By source, then target: bytes per second, or for `reach` 1. A failure is 0."""
    typical: float = 1.0
    per_node: dict[str, float] = {}
    """A node's best rate in its worse direction, or for `reach` the share of its pairs that work."""
    flagged: list[tuple[str, str]] = []
    """The pairs behind a finding."""


class Point(Struct):
    """A collective's time and bandwidth at one message size."""

    size: int
    seconds: float
    algbw: float
    busbw: float


class Curve(Struct):
    """A collective by message size, in bytes and bytes per second."""

    kind: str
    scope: Literal["node", "cluster"]
    """`node` is the median node on its own."""
    ranks: int
    points: list[Point]
    expected: float | None = None


class Master(Struct, frozen=True):
    """A rendezvous that every node has reached, and the node that must host it."""

    node: str
    addr: str
    port: int


class Report(Struct, kw_only=True):
    """What a command found: the verdict, the causes, and the settings that cure them."""

    schema: int = 1
    verdict: Verdict = "unknown"
    """Set by `judged`."""
    claims: list[Claim] = []
    caveats: list[str] = []
    """Sentences for the last line that limit the verdict, such as that there was only one machine."""
    findings: list[Finding] = []
    settings: Settings = {}
    verified: Verified | None = None
    not_checked: list[NotChecked] = []
    job: JobSummary = field(default_factory=JobSummary)
    master: Master | None = None
    nodes: dict[str, list[str]] = {}
    """Every node by the name the user gave, with its other names. `--redact` replaces them all."""
    places: dict[str, list[str]] = {}
    """Each node's switches or labels, where `bench` asked for them. `--redact` replaces them too."""
    details: list[str] = []
    """Sentences on what was measured and chosen."""
    state: JobState | None = None
    """What a running job was doing."""
    stacks: list[StackGroup] = []
    """The smallest group first."""
    tables: list[Table] = []
    matrices: list[Matrix] = []
    curves: list[Curve] = []
    exclude: list[str] = []
    """The nodes to leave out of a job, sorted. It comes from `nodes_to_exclude`."""
    machines: dict[str, str] = {}
    """Under Kubernetes, the machine that runs each pod."""
    measured: Stamp | None = None

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def unfixed(self) -> list[Finding]:
        """The errors that remain once `settings` are applied."""
        return [finding for finding in self.errors if not finding.fixed_by]

    @property
    def unproven(self) -> list[str]:
        """For each claim that was not shown, the sentence that says why."""
        return list(dict.fromkeys(claim.why_not for claim in self.claims if claim.why_not))

    def exit_status(self, *, strict: bool = False) -> int:
        """Return 1 for an error. With `strict`, also for a warning or a claim that was not shown."""
        if strict:
            return int(bool(self.unproven) or any(finding.severity != "note" for finding in self.findings))
        return int(bool(self.errors))


def verdict_of(findings: Iterable[Finding], claims: Sequence[Claim] = ()) -> Verdict:
    """Return the verdict of any command, from what it found and what it was asked to show.

    Anything worse than a note is `faulty`. `healthy` needs at least one claim, and all of them shown.
    """
    if any(finding.severity != "note" for finding in findings):
        return "faulty"
    all_shown = bool(claims) and not any(claim.why_not for claim in claims)
    return "healthy" if all_shown else "unknown"


def judged(report: Report) -> Report:
    """Set the report's verdict from its findings and claims, complete its `exclude`, and return it."""
    report.verdict = verdict_of(report.findings, report.claims)
    return with_exclude(report)


def with_exclude(report: Report) -> Report:
    """Add to `exclude` the nodes that the findings show to be unfit machines, and return the report."""
    report.exclude = sorted({*report.exclude, *nodes_to_exclude(report.findings, report.nodes, probed=False)})
    return report


def not_started(report: Report) -> Report:
    """Return the report of a check after which the job was not started."""
    refused = Claim("the job's start", "The job was not started.")
    return judged(replace(report, claims=list(dict.fromkeys([*report.claims, refused]))))


def ignoring(report: Report, ids: Iterable[str]) -> Report:
    """The report without these causes. A family, such as `host`, stands for all of its ids."""
    unwanted = set(ids)
    kept = [f for f in report.findings if not unwanted & {f.id, f.id.partition(".")[0]}]
    if len(kept) == len(report.findings):
        return report
    verdict = verdict_of(kept, report.claims) if report.verdict == "faulty" else report.verdict
    blamed = set(nodes_to_exclude(kept, report.nodes, probed=True))
    exclude = [node for node in report.exclude if node in blamed]
    hidden = NotChecked(count(len(report.findings) - len(kept), "finding"), "hidden by --ignore")
    return replace(
        report, findings=kept, verdict=verdict, exclude=exclude, not_checked=[*report.not_checked, hidden]
    )
