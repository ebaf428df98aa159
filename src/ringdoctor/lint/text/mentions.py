"""How a file uses a name, apart from setting it. That tells its own variables from those meant for NCCL."""

import re
from collections.abc import Collection

from ringdoctor.lint.limits import MOST_MENTIONS, Refused
from ringdoctor.rules.env.names import WATCHED

_NAME = re.compile(rf"(?<!\w)(?:{WATCHED.pattern})(?!\w)", re.ASCII)
_COMMENT = re.compile(r"(?:^|\s)#")
_PRINTS = re.compile(r"\s*(?:echo|printf|print|log\w*(?:\.\w+)?)\b(?!.*[|>])")
_READ = re.compile(
    r"(?:\$[{(]?[!#]?|(?:get|getenv|pop|environ)[(\[]\s*[\"']|(?:\{\{|\(\()[^})]*|\benv:|envs?\.)$"
)
# Variables chosen by their prefix, as in `env | grep ^NCCL_`, or read under a container's prefix.
_INDIRECT = re.compile(
    r"[\^!]\(?NCCL|NCCL_?\*|startswith\(\(?[\"']NCCL|compgen -\w NCCL|\$\{?\w{1,20}ENV_NCCL_"
)


class Mentions:
    """Finds the names that a file reads, passes on or prints, apart from assigning them."""

    def __init__(self, content: str, assignments: Collection[int]) -> None:
        self.read: set[str] = set()
        """Names whose value the file itself uses."""
        self.named: set[str] = set()
        """Names that appear in code anywhere but in their assignments and in messages."""
        self.printed: set[str] = set()
        self._indirect = bool(_INDIRECT.search(content))
        for number, match in enumerate(_NAME.finditer(content)):
            if number == MOST_MENTIONS:
                raise Refused(f"names variables more than {MOST_MENTIONS:,} times")
            before = content[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
            after = content[match.end() : match.end() + 200].partition("\n")[0]
            if match.start() in assignments or _COMMENT.search(before):
                continue
            if _PRINTS.match(before + after):
                self.printed.add(match[0])
                continue
            self.named.add(match[0])
            if _READ.search(before) and not _is_passed_on(match[0], before, after):
                self.read.add(match[0])

    def may_use(self, name: str) -> bool:
        return self._indirect or name in self.named or name in self.printed


def _is_passed_on(name: str, before: str, after: str) -> bool:
    """The value goes only into the same variable, or this is where it is assigned."""
    same = rf"\b{name}\b[\"'\]]*\s*[=:,]\s*(?:str\()?[\"']?[\w.$({{\[\"' ]*$"
    return bool((name in before and re.search(same, before)) or re.match(r"[\"']\]\s*=[^=]", after))
