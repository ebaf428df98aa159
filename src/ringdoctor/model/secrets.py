"""Masks what is recognisably a secret in text that must otherwise stay readable, such as a line of a log."""

import re

HIDDEN = "***"
"""Stands in a snapshot for a value that was not recorded."""

_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:[_-]|api|access|secret)key|[_-]pa(?:ss|t))"
)
_VALUE = r"""(?P<secret>"[^"$\n][^"\n]*|'[^'\n]+|[^\s"'$=-][^\s"']*)"""
_PATTERNS = (
    # A password may hold any sign, and a query an @, so a URL with both loses all that follows its scheme.
    re.compile(r"://(?P<secret>[^\s?@]{0,1000}\?[^\s@]{0,1000}@\S*)"),
    re.compile(r"://(?!/)(?P<secret>\S{1,1000})@"),
    re.compile(r"""://[^\s?]{0,1000}\?(?P<secret>[^\s"']+)"""),
    re.compile(rf"""{_SECRET_NAME}(?:=|["']\]?[ ]?[:=][ ]?){_VALUE}""", re.IGNORECASE),
    re.compile(rf"(?<!\S)-[\w-]{{0,40}}{_SECRET_NAME} +{_VALUE}", re.IGNORECASE),
    re.compile(r"\b(?:Bearer|Basic|login) +(?P<secret>(?=[\w.+/=-]{0,200}\d)\w[\w.+/=-]{15,})"),
)


def without_secrets(text: str) -> str:
    """With stars for URLs' logins and queries, and for values named as secrets. The length is the same."""
    for pattern in _PATTERNS:
        text = pattern.sub(_starred, text)
    return text


def _starred(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    if match.string[start] in "\"'":
        start += 1
    return match.string[match.start() : start] + "*" * (end - start) + match.string[end : match.end()]
