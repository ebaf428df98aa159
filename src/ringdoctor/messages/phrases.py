"""Finds the plain text that every match of a pattern holds, so that other lines never meet the pattern.

All patterns are taken as one text: a loop over their characters would slow the start of every command.
"""

import re

_SPECIAL = b".[](){}?*+|^$"
_STAND_INS = bytes(range(0x80, 0x80 + len(_SPECIAL)))
"""Each takes the place of a special character that is escaped, and so is plain."""
_GAP = b"\0"
_TO_PLAIN = bytes.maketrans(b".^$0123456789" + _STAND_INS, _GAP * 13 + _SPECIAL)


def phrases_of(expressions: list[str]) -> list[list[str]]:
    """Return each pattern's runs of plain text outside every group, in lower case and without digits."""
    text = "\n".join(expressions).lower().encode("ascii").replace(b"\\\\", _GAP)
    for special, stand_in in zip(_SPECIAL, _STAND_INS, strict=True):
        text = text.replace(bytes([ord("\\"), special]), bytes([stand_in]))
    text = re.sub(rb"\[[^\]\n]*\]", _GAP, text)
    text = re.sub(rb"\\.", _GAP, text)
    groups = 1
    while groups:  # from the innermost outwards
        text, groups = re.subn(rb"\([^()\n]*\)", _GAP, text)
    if b"|" in text:
        row = text.count(b"\n", 0, text.index(b"|"))
        raise ValueError(f"an alternative outside a group: {expressions[row]}")
    *repeated, rest = re.sub(rb"\{[\d,]*\}\??", b"?", text).replace(b"??", b"?").split(b"?")
    text = _GAP.join([*(part[:-1] for part in repeated), rest])  # a repeated character may be absent
    rows = text.translate(_TO_PLAIN).decode().split("\n")
    return [list(filter(None, row.split("\0"))) for row in rows]
