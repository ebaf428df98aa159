"""Host files, as mpirun and DeepSpeed read them."""

import re

from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.observations import Host, HostFile
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.templates import unfilled

_ENTRY = re.compile(
    r"(?P<host>[^\s=]+)(?:\s+(?:(?:slots|cpu|count)\s*=\s*(?P<slots>\d{1,9})"
    r"|(?:max[-_]slots|slots[-_]max|port|user(?:name)?|ifhn|binding|gpus?)=\S+))*"
)


def read(text: Text, facts: Facts, context: Context) -> None:
    """Record each host with its slots, and the lines that name none."""
    hosts, malformed = [], []
    for line in unfilled(text).lines():
        entry = line[: len(line.s.partition("#")[0])].strip()
        if match := _ENTRY.fullmatch(entry.s):
            hosts.append(Host(entry.group(match, "host"), int(match["slots"]) if match["slots"] else None))
        elif entry.literal and "$" not in entry.s:
            malformed.append(entry)
    if any("slot" in line.s for line in malformed) or (hosts and len(hosts) >= len(malformed)):
        facts.observations.append(HostFile(hosts, malformed))
