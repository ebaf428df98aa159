"""What the lines of a log said, by kind."""

from collections import defaultdict

from msgspec import Struct, field

from ringdoctor.messages.details import says
from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.table import ECHO, Message
from ringdoctor.model.findings import Evidence

MOST_EVENTS = 150_000
"""Past this, each kind keeps its first events and its latest."""
_ALWAYS_KEPT = 500


class Event(Struct, eq=False, gc=False):
    """One message in one line: its kind, the values that its pattern took, and who printed it."""

    kind: Kind
    values: dict[str, str]
    text: str
    file: str
    line: int
    host: str | None = None
    rank: int | None = None
    task: int | None = None
    pid: int | None = None
    time: str | None = None
    """`MM-DD HH:MM:SS`, on the node's own clock."""
    message: Message | None = None
    """The table's row that it matched."""

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    def says(self, detail: str) -> bool:
        """Return whether the line has a detail that `messages/details.tsv` names."""
        return says(self.text, detail)

    @property
    def is_echo(self) -> bool:
        """Whether the table knows the message as the result of a failure elsewhere."""
        return self.message is not None and self.message.cause == ECHO

    @property
    def place(self) -> str:
        """The host, or else the file, which often stands for one."""
        return self.host or self.file

    @property
    def wording(self) -> str:
        """The line's letters, which lines that differ only in their numbers have in common."""
        return "".join(filter(str.isalpha, self.text))

    def follows(self, other: "Event") -> bool:
        """Return whether this stands below `other` in the same file."""
        return self.file == other.file and self.line > other.line

    def quote(self) -> Evidence:
        """Return the line as evidence for a finding."""
        return Evidence(self.text, self.host, self.file, self.line)


class Log(Struct):
    """The events of all of a job's files."""

    kinds: dict[Kind, list[Event]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, int] = {}
    """The number of lines in each."""
    endings: dict[str, list[tuple[int, bytes]]] = {}
    """The last lines of each as they stand, with their numbers."""
    grave: dict[str, list[tuple[int, bytes]]] = {}
    """Above those, the latest lines at an error's level, one of each wording."""
    names: dict[str, None] = {}
    """Every host name met, in order."""
    sampled: bool = False
    """Whether some events were left out, so that nothing may be concluded from an absence."""
    has_workers: bool = False
    """Whether Ray or vLLM marked lines as those of one of its processes."""
    _size: int = 0

    def add(self, event: Event) -> None:
        """Keep an event. Past `MOST_EVENTS` it takes the place of the latest of its kind."""
        events = self.kinds[event.kind]
        if self._size < MOST_EVENTS or len(events) < _ALWAYS_KEPT:
            self._size += 1
            events.append(event)
        else:
            self.sampled = True
            events[-1] = event

    def __call__(self, *kinds: Kind) -> list[Event]:
        """Return the events of these kinds, kind by kind and each in the order read."""
        return [event for kind in kinds for event in self.kinds.get(kind, ())]

    def has(self, *kinds: Kind) -> bool:
        """Return whether there is an event of one of these kinds."""
        return any(self.kinds.get(kind) for kind in kinds)

    def last_lines(self, *kinds: Kind) -> dict[str, int]:
        """Return for each file the last line with such an event."""
        last: dict[str, int] = {}
        for event in self(*kinds):
            last[event.file] = max(event.line, last.get(event.file, 0))
        return last

    def not_followed_by(self, events: list[Event], *kinds: Kind, slack_lines: int = 0) -> list[Event]:
        """Return the events that no later event of `kinds` follows in their file.

        This drops errors that the job survived. Buffered output can land after a fatal error, so events
        within `slack_lines` lines do not count as later.
        """
        last = self.last_lines(*kinds) if events else {}
        return [event for event in events if event.line + slack_lines >= last.get(event.file, 0)]
