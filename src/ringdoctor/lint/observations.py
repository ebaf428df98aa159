"""Facts that only some formats have. Readers put them in `Facts.observations`, and rules judge them."""

from typing import NamedTuple

from ringdoctor.lint.facts import Count
from ringdoctor.lint.text.placed import Text


class LateDirectives(NamedTuple):
    """Marks `#SBATCH` lines that stand below a command."""

    at: int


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


class ReplicaGroups(NamedTuple):
    """Holds the variables of the containers that make up one job."""

    variables: dict[str, dict[str, tuple[Text, Text]]]
    """By group and by name, each variable's name and value as they stand in the file."""
    commands: str
