"""A launch file as it was saved, and as the readers see it: with LF, plain spaces and no byte-order mark."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from ringdoctor.lint.limits import LARGEST_FILE, Refused
from ringdoctor.lint.text.masking import masked
from ringdoctor.lint.text.placed import Text
from ringdoctor.model.findings import Evidence
from ringdoctor.model.text import encoding_of, printable

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WIDEST = 160
ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u202f\u3000"


class Edit(NamedTuple):
    """Replaces `old`, which stands at the offset `at`, within one line."""

    at: int
    old: str
    new: str


class Source:
    """Decodes a launch file, turns offsets into lines and columns, and applies edits to its bytes."""

    def __init__(self, name: str, data: bytes) -> None:
        if len(data) > LARGEST_FILE:
            raise Refused(f"is larger than {LARGEST_FILE // 1024**2} MiB")
        self.name, self.data = name, data
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark) or encoding_of(data)
        try:
            saved = data[len(self._mark) :].decode(self._encoding, "surrogateescape")
        except UnicodeDecodeError:
            raise Refused(f"is not valid {self._encoding.upper()} text") from None
        if "\0" in saved.rstrip("\0"):
            raise Refused("is not a text file")
        parts = re.split(r"(\r*\n)" if "\n" in saved else r"(\r)", saved)
        self.lines, self._ends = parts[::2], [*parts[1::2], ""]
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        # The readers mark what is unknown with private-use characters, so the file's own must go.
        content = re.sub("[\ue000-\ue0ff]", "\ufffd", "\n".join(self.lines))
        self.content = re.sub(f"[{ODD_SPACES}]", " ", content)

    @property
    def text(self) -> Text:
        return Text(self.content, range(len(self.content)))

    @property
    def first_carriage_return(self) -> int | None:
        number = next((number for number, end in enumerate(self._ends) if "\r" in end), None)
        return None if number is None else self._starts[number + 1] - 1

    def offset(self, line: int) -> int:
        return self._starts[line - 1]

    def place(self, at: int) -> tuple[int, int]:
        """The line and the column, both from 1."""
        line = min(bisect_right(self._starts, at), len(self.lines))
        return line, at - self._starts[line - 1] + 1

    def evidence(self, at: int, about: Iterable[int]) -> Evidence:
        """The line at this offset, masked but for the words at the offsets in `about`."""
        line, column = self.place(at)
        start = 0 if column < _WIDEST else column - _WIDEST // 4
        margin = min(start, 1000)
        shown = self.lines[line - 1][start - margin : start + _WIDEST + 1].replace("\t", " ")
        origin = self.offset(line) + start - margin
        places = [place - origin for place in about if 0 <= place - origin < len(shown)]
        shown = masked(shown, places)[margin:]
        if len(shown) > _WIDEST:
            shown = shown[:_WIDEST] + "..."
        if start:
            shown = "..." + shown
        return Evidence(printable(shown), file=self.name, line=line, column=column)

    def allows(self, edit: Edit) -> bool:
        """The file has exactly this text there, and it did not come about by expansion or unquoting."""
        return "\n" not in edit.old and self.content.startswith(edit.old, edit.at)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The saved bytes with these edits. Of two that overlap, the later in the file is made."""
        lines, limit = list(self.lines), len(self.content)
        for edit in sorted(set(edits), reverse=True):
            if edit.at + len(edit.old) <= limit:
                line, column = self.place(edit.at)
                old = lines[line - 1]
                lines[line - 1] = old[: column - 1] + edit.new + old[column - 1 + len(edit.old) :]
                limit = edit.at
        saved = "".join(line + end for line, end in zip(lines, self._ends, strict=True))
        return self._mark + saved.encode(self._encoding, "surrogateescape")

    def saved_lines(self) -> list[str]:
        """As `patch` counts them: only LF ends one, and a byte-order mark is part of the first."""
        return re.findall(r"[^\n]*\n|[^\n]+", self.data.decode(self._encoding, "surrogateescape"))
