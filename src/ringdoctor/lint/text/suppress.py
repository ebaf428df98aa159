"""`# ringdoctor: ignore[ID]` comments."""

import re
from collections import defaultdict

from ringdoctor.lint.text.source import Source
from ringdoctor.model.findings import Finding

_COMMENT = re.compile(
    r"#\s*ringdoctor:\s*ignore(-file)?(?![\w-])(?:\s*\[([^\]]*)\]|[ =]+([a-z]+\.[\w.,\s-]+))?"
)
_ALL = "*"
_WHOLE_FILE = 0


class Suppressions:
    """Finds what ignore comments cover: their line, or the next if they stand alone, with continuations."""

    def __init__(self, source: Source) -> None:
        self._ids: dict[int, set[str]] = defaultdict(set)
        pending: set[str] = set()
        first = 1
        for number, line in enumerate(source.lines if "ringdoctor:" in source.content else [], 1):
            if match := _COMMENT.search(line):
                ids = set(re.findall(r"[\w.-]+", match[2] or match[3] or "")) or {_ALL}
                (self._ids[_WHOLE_FILE] if match[1] else pending).update(ids)
            # A comment may be a directive, such as #SBATCH, and so be what a finding points at.
            if line.endswith("\\") or (match and not line[: match.start()].strip()):
                continue
            for covered in range(first, number + 1) if pending else ():
                self._ids[covered] |= pending
            pending, first = set(), number + 1

    def cover(self, finding: Finding) -> bool:
        lines = (_WHOLE_FILE, *(evidence.line or 0 for evidence in finding.evidence))
        names = {_ALL, finding.id, finding.id.partition(".")[0]}
        return any(names & self._ids.get(line, set()) for line in lines)
