"""Where a shell script assigns, expands and otherwise mentions each name."""

import re
from functools import cached_property, lru_cache

from ringdoctor.rules.env.names import typo_distance

MOST_NAMES = 200
_PROVIDED = re.compile(
    r"\W|\d+|_|HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|\w*PATH(?<![A-Z]_PATH)|\w*LIBRARY_PATH|RANDOM|SECONDS|LINENO"
    r"|HOST(?:NAME)?|TMPDIR|\w*SCRATCH\w*|WORK|STORE|PROJECT|[EP]?[UP]ID|OPT(?:ARG|IND)|PIPESTATUS|FUNCNAME|REPLY"
    r"|JOB_(?:ID|NAME)|NSLOTS|DSDIR|WORKDIR|(?:PROJ|MEMBER|WORLD)WORK|CFS|CC|CXX|(?:ROCM|MPICH|MPI|CRAY|OLCF)_(?:PATH|DIR|ROOT)"
    r"|IFS|OSTYPE|TERM|LANG|VIRTUAL_ENV|(?:NODE_|LOCAL_|GROUP_)?RANK|MASTER_(?:ADDR|PORT)|(?:LOCAL_)?WORLD_SIZE"
    r"|(?:BASH|PBS|LSB|LSF|SGE|PJM|COBALT|OMPI|PMIX?|PET|CUDA|CONDA|SKYPILOT|LWS|SM|AZ|AWS|ARNOLD|MLP|MA|VC|HF"
    r"|WANDB|CI|GITHUB|BEAKER|NVIDIA|XDG)_\w+"
)
_PLACE = re.compile(r"(?i)_(?:dir|root|path|folder|file|home)$")
_DECLARED = re.compile(
    r"\b(?:for|select|read|readarray|mapfile|getopts|export|local|declare|typeset|readonly|setenv|unset|let"
    r"|printf -v)\b((?:[ \t]+(?!in\b)(?:[-\w:]{1,80}|\"[^\"\n]{0,200}\"|'[^'\n]{0,200}')){1,40})"
)


def is_provided(name: str) -> bool:
    """Tell whether shells, launchers, schedulers or platforms set the variable."""
    return bool(_PROVIDED.fullmatch(name))


def is_near(one: str, other: str) -> bool:
    """Tell whether two names differ by a slip, and not by a number or a letter that tells them apart."""
    if re.sub(r"\d", "", one) == re.sub(r"\d", "", other):
        return False
    first, second = (name.upper().replace("_", "") for name in (one, other))
    allowed = (len(first) > 4) + (len(first) > 11)
    return typo_distance(first, second, allowed) <= allowed


def is_shortened(one: str, other: str) -> bool:
    """Tell whether two names differ only in that one word is cut short, as ATTN is of ATTENTION."""
    words, theirs = one.upper().split("_"), other.upper().split("_")
    differing = [sorted(pair, key=len) for pair in zip(words, theirs, strict=False) if pair[0] != pair[1]]
    if len(words) != len(theirs) or len(words) < 2 or len(differing) != 1:
        return False
    short, long = differing[0]
    letters = iter(long)
    return len(short) > 2 and long.isalpha() and short[0] == long[0] and all(one in letters for one in short)


def is_alike(one: str, other: str) -> bool:
    """Tell whether two names differ by a slip, or by a word that is cut short."""
    return is_near(one, other) or is_shortened(one, other)


def first_mentions(code: str) -> dict[str, int]:
    """Return the offset at which each word first stands."""
    first: dict[str, int] = {}
    for word in re.finditer(r"\w+", code):
        first.setdefault(word[0], word.start())
    return first


def _stem(name: str) -> str:
    """Return what NNODES, NUM_NODES and node_count have in common."""
    counted = re.sub(r"^(?:NUM_?|N_|N(?=NODE|GPU|PROC))(.+)|(.+)_(?:NUM|COUNT)$", r"#\1\2", name.upper())
    return counted.replace("_", "").rstrip("S")


class Names:
    """Knows how each name occurs in a script and in the files that it sources."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.code = re.sub(r"(?m)(?<!\S)#.*", lambda comment: " " * len(comment[0]), text)

    @cached_property
    def assigned(self) -> dict[str, re.Match[str]]:
        """Return the first assignment of each name that starts a line: `export`, the name and the value."""
        found = re.finditer(r"(?m)(?<!\\\n)^[ \t]*(?:(export +)|readonly +)?([A-Za-z_]\w*)=(.*)", self.code)
        return {match[2]: match for match in reversed(list(found))}

    @cached_property
    def defined(self) -> set[str]:
        """Return the names that anything may give a value. `a=$a`, as in Hydra's overrides, gives none."""
        assigned = re.findall(
            r"(?<![\w$.+-])(\w+)(?:\[[^\]\n]{0,80}\])?\+?=(?!\"?\$\{?\1\}?\"?\s)", self.code
        )
        counted = re.findall(r"\(\( *(\w+) *(?:[-+]?=|\+\+|--)", self.code)
        declared = re.findall(r"\w+", " ".join(_DECLARED.findall(self.code)))
        return {*assigned, *counted, *declared}

    @cached_property
    def expanded(self) -> set[str]:
        sums = " ".join(re.findall(r"\(\(.{0,200}?\)\)|\$\[.{0,200}?\]|\[\[ .{0,200}?\]\]", self.code))
        return {*re.findall(r"\$\{?[#!]?(\w+)", self.code), *re.findall(r"\w+", sums)}

    @cached_property
    def tested(self) -> set[str]:
        """Return the names that the script expects may be unset."""
        with_default = re.findall(r"\$\{(\w+):?[-=?+]", self._text)
        return {*with_default, *re.findall(r"-(?:[zn] +\"?\$\{?|v +)(\w+)", self._text)}

    @cached_property
    def compared(self) -> set[str]:
        """Return the names that a condition compares with a word, as it may a switch of the caller's."""
        in_tests = re.findall(r"\$\{?(\w+)\}?\"? +(?:[=!]?=|\])", self.code)
        return {*in_tests, *re.findall(r"\bcase +\"?\$\{?(\w+)", self.code)}

    @cached_property
    def explained(self) -> set[str]:
        """Return the names that stand anywhere without a `$`, comments included, or that are tested."""
        return {*re.findall(r"(?<![\w$-])(?<!\$\{)\w+", self._text), *self.tested}

    @cached_property
    def documented(self) -> set[str]:
        """Return the names that a comment or a usage message speaks of. Code in a comment is neither."""
        prose = re.findall(
            r"(?m)(?<!\S)#(?! *(?:(?:declare -\w+ |local )?\w+=\S*$|-))(.*)|(?i:usage|export)\b(.*)",
            self._text,
        )
        return set(re.findall(r"(?<![\w$-])(?<!\$\{)\w*[A-Z_]\w*", " ".join(map("".join, prose))))

    @cached_property
    def unused(self) -> list[str]:
        return [name for name in self.assigned if name not in self.expanded][:MOST_NAMES]

    def intended(self, name: str) -> str | None:
        """Return the variable that the file sets, and probably means by this one that it does not set."""
        words = set(name.upper().split("_"))
        for other in self.unused:
            is_local = not self.assigned[other][1] and not is_provided(other)
            theirs = set(other.upper().split("_"))
            is_renamed = (words <= theirs or theirs <= words) and len(words ^ theirs) <= 1
            if is_near(name, other) or (is_local and (is_renamed or is_shortened(name, other))):
                return other
        return self._by_stem.get(_stem(name))

    def left_over(self, name: str) -> str | None:
        """Return a variable that is set in vain and of this one's kind: a list too, or a folder too."""
        is_a_list = f"${{{name}[" in self.code
        for other in self.unused:
            exported, value = self.assigned[other][1], self.assigned[other][3]
            is_a_synonym = _PLACE.sub("", name) == _PLACE.sub("", other)
            if not exported and (is_a_synonym or (is_a_list and value.startswith("("))):
                return other
        return None

    def similar(self, name: str) -> str | None:
        """Return any variable of the file whose name is a slip away from this one."""
        return next((other for other in list(self.assigned)[:MOST_NAMES] if is_alike(name, other)), None)

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        return {_stem(name): name for name in self.assigned}


@lru_cache(maxsize=1)
def names_in(*texts: str) -> Names:
    """Return the names of a script and of the files that it sources."""
    return Names("\n".join(texts))
