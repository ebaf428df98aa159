"""What the readers find in a file, whatever its format. The rules judge these facts."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from ringdoctor.lint.limits import MOST_EFFORT, MOST_SETTINGS, MOST_UNKNOWN_NAMES, Refused
from ringdoctor.lint.text.placed import Text
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.names import WATCHED

KUBEFLOW = ("PyTorchJob", "TrainJob")
THIS_SCRIPT = "this-script"
"""The value of `$0`."""
UNKNOWN_WRAPPER = "an unknown wrapper"
"""Stands for the scheduler of a step that lint does not know the starter of."""

_Observation = TypeVar("_Observation")


class Count(NamedTuple):
    """Holds a number, and the offset in the file at which it is written."""

    value: int
    at: int


@dataclass(frozen=True)
class Resources:
    """Holds what a scheduler is asked for. None is unknown."""

    scheduler: str
    at: int
    nodes: Count | None = None
    tasks: Count | None = None
    tasks_per_node: Count | None = None
    gpus_per_node: Count | None = None
    export: Text | None = None
    counts_tasks: bool = True
    """False where an option that was not understood may set the number of tasks."""
    gpu_requests: tuple[tuple[str, Count], ...] = ()
    """Each option that says how many GPUs a node gets, with the number that it comes to."""

    @property
    def task_count(self) -> Count | None:
        if self.tasks or not self.nodes or not self.counts_tasks:
            return self.tasks
        if self.tasks_per_node:
            return Count(self.nodes.value * self.tasks_per_node.value, self.tasks_per_node.at)
        return self.nodes


@dataclass
class Setting:
    """Records one assignment to a variable that the rules know or watch."""

    name: Text
    value: Text
    exported: bool = True
    conditional: bool = False
    overridden: bool = False
    """Set again, or unset, before any program could see it."""
    trailing: bool = False
    """Set after the script's last program, which started the job."""
    for_others: bool = False
    """In a file whose variables other files refer to, as Compose's do to those of `.env`."""


class LostBy(Enum):
    """Names what keeps a variable from the ranks. `rules/losses.py` has the words for each."""

    NOT_EXPORTED = auto()
    AFTER_THE_JOB = auto()
    CD = auto()
    SET = auto()
    CONTAINER = auto()
    CLEAN_CONTAINER = auto()
    SSH = auto()
    SUDO = auto()
    SRUN_EXPORT = auto()
    MPIRUN = auto()
    MPI_JOB = auto()
    DEEPSPEED = auto()
    RAY_SUBMIT = auto()
    RAY_HEAD = auto()
    RAY_DRIVER = auto()
    RAY_DRIVER_WITHOUT_ADDRESS = auto()
    DOCKER_RUN_STEP = auto()
    PYTHON_SUBSHELL = auto()
    AFTER_INIT = auto()


class Loss(NamedTuple):
    """Records a variable that does not reach the ranks in time, and the place that keeps it from them."""

    setting: Setting
    at: int
    cause: LostBy
    detail: str = ""
    """The command's name, or the list that srun's --export has."""


class ParseFailure(NamedTuple):
    """Marks the first place at which the file is not valid in its language."""

    at: int
    language: str


class Views(NamedTuple):
    """Holds a script without its comments, here-documents and the insides of its single quotes."""

    expanded: str
    bare: str
    """Without the insides of its double quotes too."""
    text: Text


class Container(NamedTuple):
    """Says what a container is given. `gpus` is None where their number is not written."""

    engine: str
    at: int
    gpus: int | None
    shared_memory: bool
    rdma: bool
    locks_memory: bool
    bridged: bool


@dataclass(frozen=True)
class Context:
    """Says where a command runs."""

    allocation: Resources | None = None
    step: Resources | None = None
    """The srun, mpirun, ssh or unknown wrapper that starts it."""
    role: str = ""
    conditional: bool = False
    looped: bool = False
    background: bool = False
    own_loopback: bool = False
    """In a container that shares no network with the file's other launchers."""
    direct: bool = False
    """Started by srun or Kubernetes itself, with no shell or wrapper between."""
    shells: int = 0
    """How many shells have read it since srun."""
    losses: tuple[Loss, ...] = ()
    container: Container | None = None

    @property
    def in_srun(self) -> bool:
        return self.step is not None and self.step.scheduler == "srun"


class ShellCommand(NamedTuple):
    """Records a simple command that a script runs, expanded, and the offsets between which it is written."""

    at: int
    end: int
    words: list[Text]
    assignments: list[tuple[Text, Text]]
    output: Text | None
    context: Context
    is_written: bool
    """It stands in the file as it is run, and did not come from a variable or a quoted script."""

    def holds_any(self, places: list[int]) -> bool:
        """Tell whether one of these offsets, which are in order, lies in the command."""
        return bisect_left(places, self.at) < bisect_right(places, self.end)


class Unset(NamedTuple):
    """Records a variable that is expanded without a value or a default."""

    name: str
    context: Context


@dataclass
class Launch:
    """Records a command that starts ranks. `options` has torchrun's names, whichever the tool."""

    tool: str
    at: int
    context: Context
    options: dict[str, Text] = field(default_factory=dict)
    arguments: list[Text] = field(default_factory=list)
    environment: dict[str, Text] = field(default_factory=dict)
    program: str = ""
    has_hidden_options: bool = False
    """It may have options that cannot be seen."""
    words: list[Text] = field(default_factory=list)
    """The whole command, from the program's name on."""

    def count(self, option: str) -> Count | None:
        text = self.options.get(option)
        return Count(text.number, text.start) if text and text.number is not None else None

    @property
    def is_job(self) -> bool:
        """Tell whether this is Python, a launcher, or a program that a wrapper starts on the nodes."""
        return self.tool != "program" or self.context.step is not None

    @property
    def static(self) -> bool:
        """Tell whether node ranks are given, and not negotiated at the rendezvous."""
        backend = self.options.get("rdzv_backend")
        return "standalone" not in self.options and (backend is None or backend.s == "static")


@dataclass
class Facts:
    """Collects what the readers find in one file, and refuses a file that costs too much."""

    settings: list[Setting] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    allocations: list[Resources] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    observations: list[object] = field(default_factory=list)
    """Facts that are peculiar to a format, of the classes in `observations.py`."""
    parse_failure: ParseFailure | None = None
    code: Views | None = None
    """The file's own text, if it is a shell script."""
    inner_code: list[Views] = field(default_factory=list)
    """The scripts that a manifest, a here-document or a quoted string holds."""
    commands: list[ShellCommand] = field(default_factory=list)
    escapable: set[int] = field(default_factory=set)
    """The offsets of expansions inside double quotes that a backslash would leave to the next shell."""
    loop_ends: dict[int, int] = field(default_factory=dict)
    """The highest value of each loop over numbers, by the offset at which its variable's value stands."""
    unknown_names: set[str] = field(default_factory=set)
    """Each costs a search for the nearest real name."""
    effort: int = 0
    unset: dict[int, Unset] = field(default_factory=dict)
    """By the offset of the `$`."""
    neighbour: Callable[[str], Text | None] = field(default=lambda path: None)
    """Returns the text of a file that this one names, if it lies in the same folder or below."""
    started: Callable[[str], Text | None] = field(default=lambda path: None)
    """The same for a script that this one starts, which is read but not judged."""
    sourced: list[str] = field(default_factory=list)
    """The text of the files that the script sources."""
    sources_unseen: bool = False
    """It sources or evaluates something that may set any variable."""
    first_exit: int | None = None
    """The offset of the first `exit` that starts a line, outside any function, subshell, branch or loop."""

    @property
    def has_step(self) -> bool:
        """Whether any launch is a step, which srun or the like starts on the job's nodes."""
        return any(launch.context.step for launch in self.launches)

    def assign(
        self, name: Text, value: Text, *, exported: bool = True, conditional: bool = False
    ) -> Setting | None:
        """Record an assignment and return it, or None if no rule watches the name."""
        if not WATCHED.fullmatch(name.s):
            return None
        if len(self.settings) >= MOST_SETTINGS:
            raise Refused(f"sets more than {MOST_SETTINGS:,} variables")
        if name.s not in catalogue():
            self.unknown_names.add(name.s)
        if len(self.unknown_names) > MOST_UNKNOWN_NAMES:
            raise Refused(f"sets more than {MOST_UNKNOWN_NAMES} unknown variables")
        self.settings.append(Setting(name, value, exported, conditional))
        return self.settings[-1]

    def spend(self, characters: int) -> None:
        """Count work against the limit. Variables and functions can multiply a small file's text."""
        self.effort += characters
        if self.effort > MOST_EFFORT:
            raise Refused("expands to more than about 20,000 commands or 16 MiB of text")

    def unparsed(self, at: int, language: str) -> None:
        """Record a failure to parse, unless there is one already."""
        self.parse_failure = self.parse_failure or ParseFailure(at, language)

    def observed(self, kind: type[_Observation]) -> list[_Observation]:
        """Return the observations of one class, in the order in which they were made."""
        return [observation for observation in self.observations if isinstance(observation, kind)]
