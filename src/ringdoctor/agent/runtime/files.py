"""Small files of the kernel's. None always means "could not read", never "empty"."""

from __future__ import annotations

import os
import re


def read(path: str, most: int = 1 << 16) -> str | None:
    try:
        with open(path, "rb") as file:
            return file.read(most).decode(errors="replace")
    except OSError:
        return None


def word(path: str) -> str | None:
    text = read(path)
    return None if text is None else text.strip()


def number(path: str) -> int | None:
    try:
        return int(word(path) or "")
    except ValueError:
        return None


def names(folder: str) -> list[str]:
    """A folder's entries, with mlx5_2 before mlx5_10. One that cannot be listed has none."""
    try:
        found = os.listdir(folder)
    except OSError:
        return []
    return sorted(found, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(8), name))
