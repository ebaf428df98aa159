"""The agent's source as one line, and the short program that starts it from that line."""

from __future__ import annotations

import binascii
import functools
import json
import os
import sys
import zlib

# Valid in Python 2 as well, so that an old interpreter can say what is wrong. The working directory leaves
# the path first, because a project's own `json.py` must not replace the standard one.
LOADER = """import sys
sys.path[:] = [p for p in sys.path if p]
if sys.version_info < (3, 8):
    sys.exit("ringdoctor needs Python 3.8 or newer, and %s is %s" % (sys.executable, sys.version.split()[0]))
import binascii, json, os, zlib
os.write(1, b"\\n@rd1-ready " + sys.argv[1].encode() + b"\\n")
line = sys.stdin.buffer.readline() or sys.exit()
sources = json.loads(zlib.decompress(binascii.a2b_base64(line)))
exec(sources["runtime/boot"], {"__name__": "ringdoctor_boot", "LINE": line, "SOURCES": sources})
"""


def command(python: str, address: str, role: str = "agent") -> list[str]:
    """Prints `wire.READY` and the address, reads `line()` from stdin, then serves requests."""
    return [python, "-u", "-c", LOADER, address, role]


@functools.lru_cache(maxsize=None)
def line() -> bytes:
    received: bytes | None = getattr(sys.modules[__name__.rsplit(".", 2)[0]], "LINE", None)
    if received:
        return received
    package = os.path.dirname(os.path.dirname(__file__))
    sources = {}
    for folder, _, names in sorted(os.walk(package)):
        for name in sorted(names):
            if name.endswith(".py"):
                path = os.path.join(folder, name)
                with open(path, encoding="utf-8") as file:
                    sources[os.path.relpath(path, package)[:-3]] = file.read()
    return binascii.b2a_base64(zlib.compress(json.dumps(sources).encode(), 1))  # higher levels cost 10 ms
