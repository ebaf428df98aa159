"""Sizes and rates in words. Collectives are quoted in GB/s, as nccl-tests does, and links in bits."""

import re

from ringdoctor.model.errors import InputError

_PREFIXES = ("", "K", "M", "G", "T")


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if value >= 99.95 or value == 0:
        return f"{value:.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}" if value >= 0.1 else f"{value:.4f}"


def unit_of(rate: float, backend: str) -> tuple[str, float]:
    """The unit that suits a rate in bytes per second, and how many bytes per second it is."""
    if backend != "tcp":
        return "GB/s", 1e9
    return ("Gbit/s", 1e9 / 8) if rate >= 1e9 / 8 else ("Mbit/s", 1e6 / 8)


def rate_text(rate: float, backend: str = "nccl") -> str:
    name, scale = unit_of(rate, backend)
    return f"{figure(rate / scale)} {name}"


def milliseconds(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms"


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{size / (1 << 10 * power):.4g} {_PREFIXES[power]}{'iB' if power else 'B'}"


def parse_size(value: int | str) -> int:
    """`8G`, `64 MiB` or a number of bytes. As in nccl-tests, K is 1,024."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([KMGT])I?)?B?", str(value).strip().upper(), re.ASCII)
    if match is None:
        raise InputError(f"{value!r} is not a size. Write it like 512K, 64M or 8G.")
    return int(float(match[1]) * (1 << 10 * _PREFIXES.index(match[2] or "")))


def share_of_speed(fast: float, slow: float) -> str:
    """Return what is left of a rate in words: `25% of the speed`."""
    percent = 100 * slow / fast
    return f"{percent:.0f}% of the speed" if percent >= 1 else f"{percent:.2g}% of the speed"
