"""How much lint reads, and how hard it works, before it refuses a file."""

import re
from itertools import islice

from ringdoctor.model.errors import InputError

LARGEST_FILE = 1024 * 1024
MOST_TOKENS = 120_000
MOST_YAML_NODES = 200_000
DEEPEST = 100
LONGEST_VALUE = 64 * 1024
MOST_SETTINGS = 5000
MOST_MENTIONS = 10_000
MOST_UNKNOWN_NAMES = 200
MOST_NEIGHBOURS = 20
MOST_EFFORT = 16 * LARGEST_FILE

# A comment is one token, as far as no reader has to look into it.
_TOKEN = re.compile(r"^[ \t]*#(?!SBATCH|PBS)[^\n{<$\"'`]*\n?|\w+|[^ \t]", re.MULTILINE)


class Refused(InputError):
    """Says that a file is past a limit. The message is a phrase that follows the file's name."""


def limit_tokens(content: str, verb: str = "has") -> None:
    """Refuse text with too many tokens. The parsers' time and memory follow those, and not its size."""
    if len(content) > MOST_TOKENS and next(islice(_TOKEN.finditer(content), MOST_TOKENS, None), None):
        raise Refused(f"{verb} more than {MOST_TOKENS:,} words, signs and lines")
