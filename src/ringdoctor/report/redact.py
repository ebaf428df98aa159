"""Replace host names and addresses consistently, for a public bug report."""

import contextlib
import hashlib
import ipaddress
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec

from ringdoctor.model.names import fold
from ringdoctor.model.stamp import flags_only

Redactable = TypeVar("Redactable", bound=msgspec.Struct)

_ADDRESSES = (
    r"(?P<mac>(?<![\w:])(?:[0-9a-f]{2}:){5,19}[0-9a-f]{2}(?![\w:]))"
    r"|(?P<v4>(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d))"
    r"|(?P<v6>(?<![\w.])(?:[0-9a-fA-F]{1,4}|(?=::))(?::[0-9a-fA-F]{0,4}){2,7}(?![\w:]|\.\d))"
    r"|(?P<guid>(?<!\w)0x[0-9a-f]{16}(?!\w))"
    r"|(?P<home>/home/[^/\s]+)"
)
_FOLDED = r"(?P<folded>(?<![\w.-])(?:[\w.-]{1,64}\[[\d,-]{1,4096}\])+[\w.-]{0,200})"
# Values under these keys come from a fixed vocabulary, which a node's name may happen to share.
_VOCABULARY = {"id", "severity", "verdict", "verified", "outcome", "backend", "stage", "kind", "launcher"}
_VOCABULARY |= {"scope", "ops", "state"}


class Redactor:
    """Replaces host names, addresses, switches and labels with stand-ins, the same ones each time.

    Addresses keep their common prefixes, so subnets survive and a redacted snapshot gives the same findings.
    """

    def __init__(self, nodes: Mapping[str, Sequence[str]], places: Iterable[Sequence[str]] = ()) -> None:
        self._key = secrets.token_bytes(16)
        self._first_octets: dict[int, int] = {}
        self._names: dict[str, str] = {}
        width = max(2, len(str(len(nodes))))
        for number, node in enumerate(nodes, 1):
            self._learn(node, f"host{number:0{width}}")
        for number, aliases in enumerate(nodes.values(), 1):
            for alias in aliases:
                for name in (alias.partition(".")[0], alias):
                    self._learn(
                        name, f"host{number:0{width}}-name{len(self._names)}", skip=_is_address(alias)
                    )
        for number, place in enumerate(dict.fromkeys(chain.from_iterable(places)), 1):
            self._learn(place, f"place {number}")
        known = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        name = rf"(?P<name>(?<![^\W_])(?:{known})(?![^\W_]))(?P<domain>(?:\.[A-Za-z][\w-]*){{2,}})?"
        self._pattern = re.compile(f"{_ADDRESSES}|{_FOLDED}|{name}")

    def _learn(self, name: str, stand_in: str, skip: bool = False) -> None:
        if name and not skip and not name.startswith("localhost") and not _is_address(name):
            self._names.setdefault(name, stand_in)

    def __call__(self, value: Redactable) -> Redactable:
        redacted: Redactable = self._walk(value)
        return redacted

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, msgspec.Struct):
            if {"taken", "command"} <= set(value.__struct_fields__):  # it can name hosts that took no part
                value = msgspec.structs.replace(value, command=flags_only(value.command))  # type: ignore[attr-defined]
            fields = (name for name in value.__struct_fields__ if name not in _VOCABULARY)
            return msgspec.structs.replace(
                value, **{name: self._walk(getattr(value, name)) for name in fields}
            )
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self._walk, value))
        if isinstance(value, list | tuple):
            return type(value)(map(self._walk, value))
        return value

    def text(self, text: str) -> str:
        return self._pattern.sub(self._replace, text)

    def _replace(self, match: re.Match[str]) -> str:
        if match["name"]:
            return self._names[match["name"]] + (".example" if match["domain"] else "")
        if match["home"]:
            return "/home/user"
        if match["folded"]:
            return self._folded(match[0])
        if match["guid"]:
            return "0x" + self._digest(match[0])[:8].hex()
        if match["mac"]:
            return self._digest(match[0])[: match[0].count(":") + 1].hex(":")
        return self._address(match[0])

    def _folded(self, text: str) -> str:
        from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

        pattern = text.rstrip(".")
        names = []
        if not re.search(r"\d{7}-|-\d{7}", pattern):
            with contextlib.suppress(NodeSetException):
                names = list(islice(NodeSet(pattern, resolver=RESOLVER_NOGROUP), len(self._names) + 1))
        if names and all(name in self._names for name in names):
            return fold(self._names[name] for name in names) + text[len(pattern) :]
        return "[".join(map(self.text, text.split("[")))

    def _address(self, text: str) -> str:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            head, colon, rest = text.partition(":")  # an interface's name may precede an IPv6 address
            return head + colon + self._address(rest) if rest.count(":") > 1 else text
        if address.is_loopback or address.is_unspecified:
            return text
        kept = 8 if address.version == 4 and not address.is_link_local else 16
        bits = f"{int(address):0{address.max_prefixlen}b}"
        rest = "".join(str(int(bits[at]) ^ self._digest(bits[:at])[0] & 1) for at in range(kept, len(bits)))
        top = int(bits[:kept], 2)
        if address.version == 4 and not address.is_link_local:
            # Reserved space, so that nobody takes a stand-in for a real address.
            top = self._first_octets.setdefault(top, 240 + len(self._first_octets) % 15)
        return str(type(address)(int(f"{top:b}{rest}", 2)))

    def _digest(self, text: str) -> bytes:
        return hashlib.blake2s(text.encode(), key=self._key).digest()


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
