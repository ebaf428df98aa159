"""Lines to events, fast.

A big log repeats a few hundred messages with other numbers. So each line is reduced to its shape, the line
without its hexadecimal digits and other filler. Only one line of a shape is asked whether it could mean
anything. No Python code runs for the lines of a dull shape, nor for those of a shape that has stopped
telling news.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import compress, count, islice

from ringdoctor import messages
from ringdoctor.logs.events import Event, Log
from ringdoctor.logs.read.blocks import LONGEST_QUOTE, TAIL, decoded, last_places, lines_from, split
from ringdoctor.logs.read.endings import Ending, is_grave
from ringdoctor.logs.read.prefixes import Line, peel, unwrap
from ringdoctor.logs.read.series import SHORTEST_SERIES, last_report
from ringdoctor.logs.read.sources import shorten
from ringdoctor.logs.read.wrapping import rejoin
from ringdoctor.messages.details import says
from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.table import Message

MOST_OF_A_SHAPE = 10_000
"""Lines of one shape that are read from a file. Of the rest, the last is."""
_PATIENCE = 400
"""Repetitions in a row, after which only one line in each block is looked at for news."""

_BARREN_COST = 100
"""A line that tells nothing, or only that the job is running, counts as this many."""

_PASTED = 1 << 17
"""A file of fewer bytes may have been copied from a terminal."""

LAST_WORDS = 12
"""Lines of the program's own that are kept from a block's end."""
_MOST_ENDINGS = 32
"""Files whose last lines are searched for a series of progress."""
_MOST_TRACEBACKS = 20
"""Tracebacks that are followed to their exception, and below, the lines that one may have."""
_LONGEST_TRACEBACK = 200

_CACHE_BYTES = 32 << 20
_ROUTINE = {Kind.PROGRESS, Kind.DISTRIBUTED, Kind.FRAMEWORK, Kind.NOT_BEGUN, Kind.NOT_A_NUMBER}
_TIME = re.compile(r"(?:\b[EWIF]|\d{4}-| )(\d\d?)-?(\d\d)[T _](\d\d:\d\d:\d\d)")
_BUILD_FOLDERS = re.compile(r"/\S{1,300}/(?=[\w.]{1,40}:\d{1,5} )")
"""RCCL names the source of a warning by its whole path on the machine that built it."""
_RANK = re.compile(r"\[(?:PG [^\]]{0,80})?[Rr]ank (\d{1,7})\]|\[rank(\d{1,7})\]")


class _Shape:
    """What one file's lines of one shape have told so far."""

    __slots__ = ("left", "matters", "repeats", "told", "unread")

    def __init__(self) -> None:
        self.matters = False
        self.left = MOST_OF_A_SHAPE
        self.repeats = 0
        self.told: set[bytes] = set()
        self.unread: tuple[int, bytes] | None = None

    @property
    def awake(self) -> bool:
        """Whether lines of this shape are still looked at one by one."""
        return self.left > 0 and self.repeats <= _PATIENCE

    def told_of(self, kinds: set[Kind]) -> None:
        """Count a line that held these kinds against the shape's allowance."""
        self.matters = not kinds <= _ROUTINE
        self.left -= 1 if self.matters else _BARREN_COST

    def is_news(self, line: bytes) -> bool:
        """Return whether the line may say something that its shape has not said, and remember it."""
        if self.left <= 0:
            return False
        gist = _gist(line)
        if gist in self.told:
            self.repeats += 1
            return False
        if gist:
            self.told.add(gist)
        self.repeats = 0
        return True


def _gist(line: bytes) -> bytes:
    """Return an INFO line without what differs between a host's processes, channels and communicators."""
    head, info, message = line.partition(b" NCCL INFO ")
    if not info or len(message) > 2000 or message.find(b" NCCL ") >= 0:  # on bytes, `in` is much slower
        return b""
    if (route := message.rpartition(b" via "))[1]:
        message = route[2].partition(b" comm ")[0]
    elif (member := message.partition(b" rank "))[1]:
        message = member[2][:36]
    return head.rsplit(b":", 2)[0].rpartition(b" ")[2][-64:] + b" " + message


class Scanner:
    """Reads one job's files, one after another, and gathers their events in `log`."""

    def __init__(self) -> None:
        self.log = Log()
        self._dull: set[bytes] = set()
        self._ours: set[bytes] = set()
        """The shapes of NCCL's lines and of recognised ones. Others may be the program's last words."""
        self._grave: set[bytes] = set()
        """The shapes of lines at an error's level, whatever they say."""
        self._shapes: dict[bytes, _Shape] = {}
        self._hosts: dict[int, str] = {}
        self._cached = 0
        self._file = ""
        self._speaker: str | None = None
        self._endings_left = _MOST_ENDINGS
        self._tracebacks_left = _MOST_TRACEBACKS

    def read(self, name: str, blocks: Iterable[bytes]) -> None:
        """Read one file, given as blocks of whole lines."""
        self._file, self._speaker = name, None
        lines, ending = 0, Ending()
        for block in blocks:
            may_be_pasted = not lines and len(block) < _PASTED
            lines = self._block(rejoin(block) if may_be_pasted else block, lines, ending)
            if self._cached > _CACHE_BYTES:
                self._catch_up()
                self._dull.clear()
                self._ours.clear()
                self._grave.clear()
                self._cached = 0
        self._catch_up()
        last = ending.last_lines()
        self.log.endings[name] = [(at, raw[:LONGEST_QUOTE]) for at, raw in last if b" NCCL INFO " not in raw]
        self.log.grave[name] = ending.grave_above(last[0][0] if last else 0)
        self._own_progress(last)
        self.log.files[name] = lines

    def _own_progress(self, ending: list[tuple[int, bytes]]) -> None:
        """Note progress at the file's end that the table has no words for."""
        ending = [(number, raw) for number, raw in ending if b"CCL " not in raw and raw.strip()]
        known = self.log.kinds.get(Kind.PROGRESS)
        if len(ending) < SHORTEST_SERIES or not self._endings_left:
            return
        if known and known[-1].file == self._file and known[-1].line >= ending[-1][0]:
            return
        self._endings_left -= 1
        lines = [_first_line(raw) for _, raw in ending]
        at = last_report([line.text[:LONGEST_QUOTE] for line in lines])
        if at is not None and all(row.kind in _ROUTINE for row, _ in messages.matches(lines[at].text)):
            self._add_plain(Kind.PROGRESS, lines[at], ending[at][0])

    def _add_plain(self, kind: Kind, line: Line, number: int) -> None:
        """Add an event for a line that no row of the table matches."""
        text = line.text[:LONGEST_QUOTE]
        self.log.add(Event(kind, {}, text, self._file, number, line.host, line.rank, line.task))

    def _catch_up(self) -> None:
        """Reads the last line of each shape, which shows how far the job got."""
        for number, raw in sorted(shape.unread for shape in self._shapes.values() if shape.unread):
            self._line(raw, number)
        self.log.sampled |= any(shape.matters and shape.left <= 0 for shape in self._shapes.values())
        self._shapes.clear()

    def _block(self, block: bytes, before: int, ending: Ending) -> int:
        """Read a block that follows `before` lines, and return the number of its last line."""
        block, shapes, numbers = split(block, before)
        present = set(shapes)
        last = last_places(shapes, present - self._dull)
        lines = lines_from(block, len(shapes), min([len(shapes) - TAIL, *last.values()]))
        for key in last.keys() - self._shapes.keys():
            self._judge(key, lines[last[key]])
        known = {key: self._shapes[key] for key in last if key in self._shapes}
        for key, shape in known.items():
            shape.unread = (numbers[last[key]], shorten(lines[last[key]]))
            if shape.repeats > _PATIENCE and _gist(shape.unread[1]) not in shape.told:
                shape.repeats = 0
        if awake := {key for key, shape in known.items() if shape.awake}:
            lines = lines_from(block, len(shapes), 0)
            for at in compress(count(), map(awake.__contains__, shapes)):
                shape = known[shapes[at]]
                if shape.is_news(lines[at]):
                    self._cached += 200
                    shape.told_of(kinds := self._line(lines[at], numbers[at]))
                    if kinds:
                        self._ours.add(shapes[at])
                    if Kind.LAST_ERROR in kinds and at + 1 < len(shapes):
                        self._last_error(lines[at + 1], numbers[at + 1])
                    if Kind.TRACEBACK in kinds and self._tracebacks_left:
                        below = slice(at + 1, min(at + _LONGEST_TRACEBACK, len(shapes)))
                        self._exception(lines[below], numbers[below])
                    shape.unread = None if at == last[shapes[at]] else shape.unread
                elif shape.left <= 0:
                    awake.discard(shapes[at])
        if not present <= self._ours:
            self._last_words(shapes, lines, numbers)
        ending.add(block, shapes, numbers, present & self._grave)
        return numbers[-1] - 1

    def _last_words(self, shapes: list[bytes], lines: list[bytes], numbers: Sequence[int]) -> None:
        """Note the program's own last words, which show that it outlived NCCL's start, and how it ended."""
        tail = reversed(range(max(0, len(shapes) - TAIL), len(shapes)))
        texts = ((_text(lines[at]), numbers[at]) for at in tail if shapes[at] not in self._ours)
        words = (pair for pair in texts if any(map(str.isalpha, pair[0])) and not pair[0].startswith("#"))
        for text, number in reversed(list(islice(words, LAST_WORDS))):
            self._add_plain(Kind.OUTPUT, Line(text), number)

    def _judge(self, key: bytes, raw: bytes) -> None:
        """Decide from one line whether its shape can mean anything. Candidates go by words alone."""
        if b"CCL" in raw:
            self._ours.add(key)
        if is_grave(raw):
            self._grave.add(key)
        if any(map(messages.candidates, unwrap(decoded(raw)))):
            self._shapes[key] = _Shape()
            self._cached += 600 + len(raw)
        else:
            self._dull.add(key)
        self._cached += 100 + len(key)

    def _exception(self, lines: list[bytes], numbers: Sequence[int]) -> None:
        """Keep the exception that ends the traceback in these lines, if the table does not know its name."""
        self._tracebacks_left -= 1
        for raw, number in zip(lines, numbers, strict=False):
            line = _first_line(raw)
            if any(row.kind not in messages.DESCRIPTIVE for row, _ in messages.matches(line.text)):
                return
            if says(line.text, "qualified-name"):
                self._add_plain(Kind.EXCEPTION, line, number)
                return

    def _last_error(self, raw: bytes, number: int) -> None:
        """Keep the line below torch's `Last error:` as a warning of NCCL's, if the table does not know it."""
        line, heading = _first_line(raw), self.log.kinds[Kind.LAST_ERROR][-1]
        same_speaker = line.rank == heading.rank and not line.pid
        if same_speaker and " " in line.text and not messages.matches(line.text):
            self._add_plain(Kind.NCCL_WARNING, line, number)

    def _line(self, raw: bytes, number: int) -> set[Kind]:
        """Add a line's events to the log, and return their kinds."""
        kinds = set()
        for printed in unwrap(decoded(raw)):
            for line in peel(printed, self._hosts):
                self.log.has_workers |= line.from_worker
                if line.host and line.pid:
                    self._hosts.setdefault(line.pid, line.host)
                if line.host:
                    self.log.names[line.host] = None
                    self._speaker = line.host
                for message, match in messages.matches(line.text):
                    self.log.add(self._event(message, match, line, printed, number))
                    kinds.add(message.kind)
        return kinds

    def _event(self, message: Message, match: re.Match[str], line: Line, printed: str, number: int) -> Event:
        kind = message.kind
        values = {name: value for name, value in match.groupdict().items() if value}
        start = max(0, min(match.start() - 100, match.end() - LONGEST_QUOTE + 100))
        if line.pid and (folders := _BUILD_FOLDERS.match(line.text)):
            start = max(start, min(folders.end(), match.start()))
        text = line.text[start : start + LONGEST_QUOTE].replace("\t", " ")
        host = values.get("host") or line.host or (self._speaker if kind == Kind.VERSION else None)
        event = Event(
            kind, values, text, self._file, number, host, line.rank, line.task, line.pid, message=message
        )
        is_trouble = kind not in messages.DESCRIPTIVE
        if (is_trouble or not line.pid) and (time := _TIME.search(printed, 0, 200)):
            event.time = f"{time[1]:0>2}-{time[2]} {time[3]}"
        if is_trouble and event.rank is None and (rank := _RANK.search(line.text)):
            event.rank = int(rank[1] or rank[2])
        return event


def _first_line(raw: bytes) -> Line:
    """Return the first line that these bytes hold, without its prefixes."""
    return peel(unwrap(decoded(raw))[0])[0]


def _text(raw: bytes) -> str:
    return " ".join(line.text for printed in unwrap(decoded(raw)) for line in peel(printed))
