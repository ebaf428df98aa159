"""Text from files, nodes and logs, made fit to read and safe to print."""

import codecs
import os
import re
import shlex

from ringdoctor.model.errors import InputError

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[@-Z\\-_])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_PLAIN = re.compile(rb"[^\t\n\r -~]")
# The surrogates stand for C1 codes as single bytes, which a terminal obeys outside UTF-8.
_IN_OUTPUT = re.compile(
    rf"(?P<harmless>\x1b\[[0-9;]{{0,32}}m|\r)|{_ESCAPE.pattern}|{_CONTROL.pattern}|[\udc80-\udc9f]"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def printable(text: str) -> str:
    """Remove terminal escapes and control characters. Tabs and newlines stay."""
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", _ESCAPE.sub("", text)))


def printable_output(data: bytes) -> bytes:
    """A job's output without terminal escapes and control characters. Colours and carriage returns stay."""
    if not _NOT_PLAIN.search(data):
        return data
    text = _IN_OUTPUT.sub(r"\g<harmless>", data.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")


def octal(text: str) -> str:
    """Every byte as an escape, which printf and the quoted names of a patch understand."""
    return "".join(f"\\{byte:03o}" for byte in text.encode(errors="surrogateescape"))


def shell_word(text: str) -> str:
    """Quote text for any POSIX shell, with control characters spelt out so that it is safe to print."""
    return _CONTROL.sub(lambda found: f"'\"$(printf '{octal(found[0])}')\"'", shlex.quote(text))


def encoding_of(start: bytes) -> str:
    """The encoding of a text file, from its first bytes: a byte-order mark, or UTF-16's zero bytes."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:256:2], start[1:256:2]
    if odd and odd.count(0) > 0.8 * len(odd) and 0 not in even:
        return "utf-16-le"
    if odd and even.count(0) > 0.8 * len(even) and 0 not in odd:
        return "utf-16-be"
    return "utf-8"


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), errors="replace")


def read_text(path: str | os.PathLike[str], kind: str, largest: int) -> str:
    """A user's file of at most `largest` bytes. `kind` names it in errors."""
    try:
        with open(path, "rb") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from None
    if len(data) > largest:
        raise InputError(f"{path} is larger than {largest >> 20} MiB, the limit for a {kind}")
    return decode(data)
