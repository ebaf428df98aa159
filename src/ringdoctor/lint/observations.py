"""Facts that only some formats have. Readers put them in `Facts.observations`, and rules judge them."""

from typing import NamedTuple

from ringdoctor.lint.facts import Container, Count, Launch
from ringdoctor.lint.text.placed import Text


class LateDirectives(NamedTuple):
    """Marks `#SBATCH` lines that stand below a command, and names their options."""

    at: int
    options: frozenset[str]


class Directives(NamedTuple):
    """Holds a batch script's lines up to its first command, and directives' words that are no option."""

    lines: list[Text]
    strays: list[Text]


class BashRefuses(NamedTuple):
    """Marks where bash fails to parse a script. `unclosed` is a quote, a bracket, "block" or nothing."""

    at: int
    unclosed: str


class InnerScriptRefused(NamedTuple):
    """Marks where bash fails to parse a script that a command or a manifest holds."""

    at: int


class UnclosedDocument(NamedTuple):
    """Marks a here-document that nothing ends, and that takes in the command which starts the job."""

    at: int
    holds_a_script: bool
    """It starts with `#!`, so all the rest may be meant as its text."""


class SpaceAfterEquals(NamedTuple):
    """Records `NAME= 2` or `NAME=0, 1`, in which the shell takes the number for a command."""

    name: Text


class MissingBackslash(NamedTuple):
    """Marks a command that starts with an option or an unknown word, right after a launch command."""

    at: int


class EscapedSpace(NamedTuple):
    """Marks a backslash before a space in a launch command."""

    at: int


class BadSubstitution(NamedTuple):
    """Marks `${a.b}`, as Hydra writes it, where the shell expands it."""

    at: int


class NoWholeNumber(NamedTuple):
    """Marks a `$((...))` that has a fraction, or a number such as 1e3 or 1_000, among its terms."""

    at: int


class JsonFile(NamedTuple):
    """Holds a here-document that a script writes to a JSON file."""

    text: Text


class RepeatedKey(NamedTuple):
    """Records a key that a YAML mapping has twice, with different values."""

    first: Text
    again: Text


class ExportedCommand(NamedTuple):
    """Marks a launcher's name among the words of `export`."""

    at: int


class ContainerVariables(NamedTuple):
    """Holds a container, and the variables that it starts with."""

    container: Container
    variables: dict[str, Text]


class PodContainer(NamedTuple):
    """Holds the fields of a pod's container that Kubernetes checks or hands on."""

    fields: list[Text]
    command: list[Text]
    """`command` and then `args`. It is empty where the image's entrypoint runs."""
    variables: frozenset[str]
    limits: dict[str, Text]
    requests: dict[str, Text]
    mounts: list[Text]
    volumes: frozenset[str]
    """Those of its pod."""


class PodTemplate(NamedTuple):
    """Holds the fields beside a pod's `spec`, and those inside it."""

    fields: list[Text]
    spec_fields: list[Text]


class Workload(NamedTuple):
    """Holds what Kubernetes or an operator checks of a workload's pods."""

    kind: str
    role: str
    """`Master` or `Worker` in a PyTorchJob."""
    replicas: Text
    restart_policy: Text
    containers: list[Text]
    selector: dict[str, Text]
    labels: dict[str, str]


class NoInstruction(NamedTuple):
    """Marks a line of a Dockerfile that neither is an instruction nor continues one."""

    at: int


class ExportInEnv(NamedTuple):
    """Marks a Dockerfile's `ENV export NAME=value`."""

    at: int


class SetInTheSameEnv(NamedTuple):
    """Records a variable that a Dockerfile's `ENV` expands, and that only the same instruction sets."""

    name: Text


class PodInterfaces(NamedTuple):
    """Holds the names that Multus gives to a pod's further network interfaces."""

    names: frozenset[str]


class AccelerateConfig(NamedTuple):
    """Holds the plain values of accelerate's configuration file."""

    values: dict[str, Text]


class ConfigKeys(NamedTuple):
    """Holds the entries of a file whose keys a launcher's table lists: each section, key and plain value."""

    table: str
    entries: list[tuple[str, Text, Text]]


class Host(NamedTuple):
    """Holds one line of a host file."""

    name: Text
    slots: int | None


class HostFile(NamedTuple):
    """Holds a host file's hosts, and the lines that are none."""

    hosts: list[Host]
    malformed: list[Text]


class NamedHostFile(NamedTuple):
    """Holds the slots of each host in the file that a command names at this offset."""

    at: int
    slots: list[int | None]


class StartedScript(NamedTuple):
    """Holds the code of the Python or shell script that a launch starts, without its comment lines."""

    launch: Launch
    path: Text
    code: str
    unexported: dict[str, int]
    """The variables that the launch file has set by then and has not exported, and where."""

    @property
    def is_python(self) -> bool:
        return self.path.s.endswith(".py")


class SpaceBeforeEquals(NamedTuple):
    """Records `NAME =value` in a shell script."""

    name: Text


class WordAfterExport(NamedTuple):
    """Records `export NAME=value word`, where the word is none of the script's variables."""

    name: Text
    value: Text
    word: Text


class CutCommand(NamedTuple):
    """Marks the backslash at which a launch command ends, although its options go on below."""

    at: int


class ConfLine(NamedTuple):
    """Records one assignment in nccl.conf."""

    line: Text
    name: Text
    written: Text
    """All that follows the =."""
    value: Text
    """The same without quotes, spaces and comment."""
    padded_name: bool
    """`export` or a space stands beside the name."""


class ConfFile(NamedTuple):
    """Holds the assignments of one nccl.conf, in order."""

    lines: list[ConfLine]


class UnquotedYamlValue(NamedTuple):
    """Records a variable's value that has no quotes, in a place where `consumer` takes only strings."""

    consumer: str
    name: Text
    value: Text
    anchored: bool


class PythonNumber(NamedTuple):
    """Records a number or a bool given as a variable's value, in a place that takes only strings."""

    name: Text
    written: Text
    number: float
    shared: bool
    """The same statement assigns it to something else too."""


class MpiSlots(NamedTuple):
    """Records the ranks that an MPIJob's mpirun asks for, and the slots that its workers have."""

    ranks: str
    workers: Count
    slots_per_worker: Count
    has_gpus: bool


class ReplicaGroups(NamedTuple):
    """Holds the variables of the containers that make up one job."""

    variables: dict[str, dict[str, tuple[Text, Text]]]
    """By group and by name, each variable's name and value as they stand in the file."""
    commands: str
