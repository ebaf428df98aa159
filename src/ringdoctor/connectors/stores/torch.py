"""One of torch's own stores. Its keys stay apart from the process group's."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ringdoctor.connectors.stores.base import Unavailable

_MOST_PAYLOADS = 100_000


class TorchStore:
    """Keeps a run's entries in the job's own `torch.distributed` store."""

    hosted = True
    space = "ringdoctor-2"

    def __init__(self, store: Any, label: str, advice: str = "") -> None:
        self.native, self.label, self.advice = store, label, advice
        self._counted: dict[str, int] = defaultdict(int)
        self._awaited: dict[str, list[int]] = defaultdict(list)

    def put(self, key: str, value: bytes) -> None:
        with _translated():
            self.native.set(_key(key), value)

    def get(self, key: str) -> bytes | None:
        with _translated():
            # torch's `get` waits for a missing key. This sets it to nothing if it is missing, and reads it.
            return bytes(self.native.compare_set(_key(key), "", "")) or None

    def push(self, box: str, payload: bytes) -> None:
        with _translated():
            self.native.set(_key(f"{box}/{self.native.add(_key(box), 1)}"), payload)

    def take(self, box: str) -> list[bytes]:
        with _translated():
            count = self.native.add(_key(box), 0)
        if not 0 <= count - self._counted[box] <= _MOST_PAYLOADS - len(self._awaited[box]):
            raise Unavailable("something outside the job has changed its entries", final=True)
        numbers = [*self._awaited[box], *range(self._counted[box] + 1, count + 1)]
        found = {number: self.get(f"{box}/{number}") for number in numbers}
        # A writer takes a number first. One that dies before it writes must not hold up the others.
        self._counted[box], self._awaited[box] = count, [number for number in found if not found[number]]
        for number in filter(found.get, found):
            self.discard(f"{box}/{number}")
        return list(filter(None, found.values()))

    def discard(self, box: str) -> None:
        with contextlib.suppress(RuntimeError):  # not every kind of store can
            self.native.delete_key(_key(box))

    def close(self) -> None:
        """It belongs to the caller."""


def _key(name: str) -> str:
    return f"{TorchStore.space}/{name}"


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        why = str(error).partition("\n")[0].rstrip(".")
        raise Unavailable(f"{why}. Rank 0 or its launcher hosts it, and may have ended", final=True) from None
