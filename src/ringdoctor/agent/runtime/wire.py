"""Messages as lines: `@rd1 ADDRESS +|. JSON`, where `+` means that the JSON continues on the next line.

srun keeps lines whole only up to 1,023 bytes and mixes the lines of all tasks, so every line is short and
carries the address of the agent that it is from or for. Other text, such as a login banner, is noise.
"""

from __future__ import annotations

import json
import re
from typing import Any, Dict

Message = Dict[str, Any]

READY = b"@rd1-ready"
EVERYONE = "*"
LONGEST_LINE = 1000
_FRAME = re.compile(rb"@rd1 (\S+) ([+.]) ([^\r\n]*)")


def encode(address: str, message: Message) -> bytes:
    text = json.dumps(message, separators=(",", ":"))
    size = LONGEST_LINE - len(f"@rd1 {address} + ")
    lines = (
        f"@rd1 {address} {'+' if start + size < len(text) else '.'} {text[start : start + size]}\n"
        for start in range(0, len(text), size)
    )
    return "".join(lines).encode()


class Decoder:
    """Puts messages together from their lines, which may be mixed with other agents'."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, list[bytes]] = {}

    def feed(self, line: bytes) -> tuple[str, Message] | None:
        """The address and message that this line completes. Raises ValueError for a garbled one."""
        frame = _FRAME.search(line)
        if frame is None:
            return None
        self._pieces.setdefault(frame[1], []).append(frame[3])
        if frame[2] == b"+":
            return None
        message = json.loads(b"".join(self._pieces.pop(frame[1])))
        if not isinstance(message, dict):
            raise ValueError("a message must be an object")
        return frame[1].decode(), message
